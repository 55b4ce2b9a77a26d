"""The interface through which plans learn what a client's tools do and whether a call succeeded."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal

from msgspec import Struct

from proxy.messages.parts import Arguments, ToolDefinition, ToolResult

ResultFormat = Literal["shell", "terminal", "command", "read", "write", "edit", "grep", "todo"]
"""Stored with each plan."""
UnknownOutcome = Literal[
    "tool-error", "denied", "background-job", "truncated", "marker", "not-text", "unknown-result"
]


class ToolOutcome(Struct, frozen=True):
    """The result of a call that ran to completion."""

    exit_code: int
    """0 for a tool that is not a command."""
    text: str
    has_line_numbers: bool = False

    @property
    def output(self) -> str:
        """The command's output or the file's content, without line numbers."""
        if not self.has_line_numbers:
            return self.text
        return "\n".join([line.partition(": ")[2] for line in self.text.rstrip("\n").split("\n")])


class ToolDialect(ABC):
    """A subclass describes one client's tools."""

    requires_error_flag: ClassVar[bool] = False
    """Whether the results show success only in a protocol that has `is_error`."""
    result_formats: ClassVar[Mapping[str, ResultFormat]]
    """By tool name."""
    privileged_arguments: ClassVar[tuple[str, ...]] = ()
    """The arguments with which a call requests more permissions."""
    display_arguments: ClassVar[tuple[str, ...]] = ("description",)
    markers: ClassVar[Mapping[str, UnknownOutcome]] = {}
    """Texts with which the client reports that a result is incomplete."""

    def is_plannable(self, name: str, arguments: Arguments) -> bool:
        """Return whether the call cannot prompt the user, start an agent or request more permissions."""
        return name in self.result_formats and not any(map(arguments.get, self.privileged_arguments))

    def remove_display_arguments(self, arguments: Arguments) -> Arguments:
        """Return `arguments` without those that have no effect on the call."""
        return {name: value for name, value in arguments.items() if name not in self.display_arguments}

    def get_result_format(self, tool: ToolDefinition, arguments: Arguments) -> ResultFormat | None:
        """Return None if the result of the call does not distinguish success from failure."""
        return self.result_formats.get(tool.name)

    def parse_result(self, result_format: ResultFormat, result: ToolResult) -> ToolOutcome | UnknownOutcome:
        """Return the outcome, or the reason why `result` does not show one."""
        if result.text is None:
            return "not-text"
        reason = next((reason for marker, reason in self.markers.items() if marker in result.text), None)
        return reason or self.parse_text(result_format, result.text, result.is_error)

    @abstractmethod
    def parse_text(
        self, result_format: ResultFormat, text: str, is_error: bool
    ) -> ToolOutcome | UnknownOutcome:
        """Like `parse_result`, for a text that has none of `markers`."""
