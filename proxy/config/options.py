"""Base classes and types for the options of the proxy and of every stage."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from proxy.messages.effort import EffortLevel

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
"""Accepts a choice in any letter case: `Annotated[Literal["on", "off"], AnyCase]`."""

Effort = Annotated[EffortLevel, AnyCase]
EffortOrInherit = Annotated[Literal["inherit", EffortLevel], AnyCase]


class Editable:
    """Lets the settings API and the dashboard change an option: `Annotated[int, Editable]`.

    Never mark an option that holds a URL, a key variable or a file path.
    """


class Options(BaseModel):
    """A mapping in the config. Unknown keys are errors, and a field's docstring is its reference entry."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)


def list_editable_fields(options_type: type[Options]) -> list[str]:
    return [name for name, info in options_type.model_fields.items() if Editable in info.metadata]


class Setting(NamedTuple):
    """A value that a user can change for one session."""

    default: str
    choices: tuple[str, ...]
    command: str | None = None
    """The name of its chat command, if that differs from the setting's name."""

    def find_choice(self, text: str) -> str | None:
        """Returns the choice that equals `text`, ignoring case and surrounding whitespace."""
        return next((choice for choice in self.choices if choice.lower() == text.strip().lower()), None)


class StageOptions(Options):
    """The base class of `Stage`: what a stage declares through its options, without running."""

    key: ClassVar[str]

    def settings(self) -> dict[str, Setting]:
        """The session settings that this stage declares, by name. The API and chat commands offer them."""
        return {}

    def routes_used(self) -> Iterable[str]:
        """The route names in the options. The loader reports any that does not exist."""
        return ()

    def list_diversion_routes(self) -> Iterable[str]:
        """The routes to which the stage may divert a new session. The loader checks them for cycles."""
        return ()

    def diverts(self) -> bool:
        """Whether the stage may move a session to another route."""
        return False


@dataclass
class LoadContext:
    """The validation context: the config's directory, and the prompt and key files that were read."""

    directory: Path
    files: list[Path] = field(default_factory=list)

    def watch_file(self, file: Path) -> Path:
        """Resolves `file` against `directory`. A change to the file then reloads the config."""
        try:
            self.files.append(self.directory / file.expanduser())
        except RuntimeError:
            raise ValueError(f"{file} begins with a home directory that does not exist") from None
        return self.files[-1]


class Prompt(Options):
    """Prompt text, inline or in a file."""

    text: str | None = None
    """The prompt text."""
    file: Path | None = Field(default=None)
    """The path of a UTF-8 file that contains the text, relative to the main config file."""
    _content: str | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _load_content(self, info: ValidationInfo) -> Self:
        if self.text is not None and self.file:
            raise ValueError("give `text` or `file`, not both")
        if self.file and info.context:
            self._content = read_text(info.context.watch_file(self.file)).strip()
        elif self.text is not None:
            self._content = self.text.strip()
        return self

    @cached_property  # pydantic is slow to read a private attribute
    def content(self) -> str | None:
        return self._content


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
