"""Implements `RequestOutline`, from which client adapters determine a request's purpose and conversation."""

from collections.abc import Callable
from typing import Any

from proxy.clients.adapter import Headers
from proxy.wire.transcript import Transcript

_SYSTEM_START_BYTES = 300


class TranscriptOutline:
    def __init__(
        self, transcript: Transcript, headers: Headers, get_system_prompt: Callable[[], str]
    ) -> None:
        self._transcript = transcript
        self._get_system_prompt = get_system_prompt
        self._delegation_index = next(
            (special.message for special in transcript.special_messages if special.kind == "delegation"), None
        )
        self.headers = headers
        self.has_tools = transcript.fields.has_tools
        self.message_count = len(transcript.messages)
        self.has_assistant_turn = bool(transcript.step_starts)
        self.is_delegated = self._delegation_index is not None
        self.is_short = not self.has_tools and self.message_count <= 2

    @property
    def system_prompt(self) -> str:
        return self._get_system_prompt()

    @property
    def has_title_schema(self) -> bool:
        match self.get_field("output_config") or self.get_field("text"):
            case {"format": {"schema": {"properties": dict(properties)}}}:
                return list(properties) == ["title"]
        return False

    def get_field(self, name: str) -> Any:
        return self._transcript.fields.get_field(name)

    def has_tool(self, name: str) -> bool:
        return self._transcript.fields.has_tool(name)

    def read_system(self) -> bytes:
        return self._read_system(self._transcript.body.size)

    def read_system_start(self) -> bytes:
        return self._read_system(_SYSTEM_START_BYTES)

    def hash_task(self) -> str:
        transcript, index = self._transcript, self._delegation_index
        if index is None and transcript.user_texts:
            index = transcript.user_texts[0].message
        return f"{0 if index is None else transcript.messages[index].tail_hash:016x}"

    def _read_system(self, max_bytes: int) -> bytes:
        transcript = self._transcript
        if raw := transcript.fields.raw.get(transcript.protocol.system_field or ""):
            return bytes(memoryview(raw)[:max_bytes])
        if not transcript.messages or (first := transcript.messages[0]).role != "system":
            return b""
        return bytes(transcript.body.read(first.start, min(first.end, first.start + max_bytes)))
