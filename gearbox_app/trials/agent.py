"""Runs one turn of real DSH in the sandbox and reads its events."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import orjson

from gearbox_app.trials import TrialError
from gearbox_app.trials.sandbox import Sandbox, build_script_command, find_sdk_directories

MAX_OUTPUT_TOKENS = 32_768
"""The output limit of each model call.

With DSH's default of 256,000, the maximum cost of one call would be a large part of the spending cap.
"""

_MAX_EXCERPT_CHARACTERS = 240


class _ContentBlock(msgspec.Struct):
    type: str
    text: str = ""
    name: str = ""
    arguments: str = ""


class _Message(msgspec.Struct):
    content: list[_ContentBlock] = []


class _EventData(msgspec.Struct):
    message: _Message = msgspec.field(default_factory=_Message)
    reason: str = ""


class _Event(msgspec.Struct):
    type: str
    data: _EventData = msgspec.field(default_factory=_EventData)


@dataclass
class TurnResult:
    end_reason: str = "crashed"
    wall_seconds: float = 0
    step_count: int = 0
    trace: list[str] = field(default_factory=list)
    """One short line for the task prompt and for each assistant text, tool call and tool result."""


@dataclass(frozen=True)
class SandboxedAgent:
    sandbox: Sandbox
    model: str
    effort: str | None
    timeout_seconds: float

    async def run_turn(
        self, prompt: str, workspace: Path, start_relay: Callable[[socket.socket], Awaitable[None]]
    ) -> TurnResult:
        """Runs `prompt` in `workspace`.

        `start_relay` receives the listening socket that DSH uses as its provider's address.
        """
        parent_socket, child_socket = socket.socketpair()
        job = {"prompt": prompt, "model": self.model, "effort": self.effort, "max_tokens": MAX_OUTPUT_TOKENS}
        environment = {
            "sdk": find_sdk_directories(),
            "inner_command": self.sandbox.inner_command,
            "channel": child_socket.fileno(),
        }
        with parent_socket, child_socket:
            async with self.sandbox.run_command(
                build_script_command("drive"), workspace, [child_socket.fileno()]
            ) as process:
                assert process.stdin and process.stdout and process.stderr
                process.stdin.write(orjson.dumps(job | environment))
                process.stdin.close()
                if not await process.stdout.readline():
                    error_output = (await process.stderr.read()).decode(errors="replace").strip()
                    raise TrialError(f"DSH did not start in the sandbox: {error_output[-1500:]}")
                # The child sent the descriptor before its first output line, so this call does not block.
                _, (descriptor,), _, _ = socket.recv_fds(parent_socket, 1, 1)
                await start_relay(socket.socket(fileno=descriptor))
                return await self._read_events(
                    process.stdout, TurnResult(trace=[f"task: {_format_excerpt(prompt)}"])
                )

    async def _read_events(self, events: asyncio.StreamReader, turn: TurnResult) -> TurnResult:
        start_time = time.monotonic()
        try:
            async with asyncio.timeout(self.timeout_seconds):
                async for line in events:
                    event = msgspec.json.decode(line, type=_Event)
                    if event.type == "done":
                        turn.end_reason = event.data.reason
                        break
                    turn.step_count += event.type == "assistant/message"
                    turn.trace += filter(
                        None, (_format_trace_line(event, block) for block in event.data.message.content)
                    )
        except TimeoutError:
            turn.end_reason = "timeout"
        turn.wall_seconds = time.monotonic() - start_time
        return turn


def _format_trace_line(event: _Event, block: _ContentBlock) -> str | None:
    if block.type == "tool-call":
        return f"call {block.name}: {_format_excerpt(block.arguments)}"
    if block.type == "text" and block.text.strip():
        return f"{'result' if event.type == 'tool/result' else 'said'}: {_format_excerpt(block.text)}"
    return None


def _format_excerpt(text: str) -> str:
    """Keeps the start and the end of `text`, because an exit code or a test summary comes last."""
    text, half_length = " ".join(text.split()), _MAX_EXCERPT_CHARACTERS // 2
    return (
        text
        if len(text) <= _MAX_EXCERPT_CHARACTERS
        else f"{text[:half_length]} [{len(text) - _MAX_EXCERPT_CHARACTERS} more] {text[-half_length:]}"
    )
