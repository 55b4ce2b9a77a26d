"""A request's top-level fields. They seldom change, so the steps of a conversation share one instance."""

import re
import secrets
from functools import cached_property
from typing import Any

from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from proxy.clients.coding_tools import has_coding_tool
from proxy.clients.registry import get_body_session_id
from proxy.messages.parts import ToolDefinition
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.cache_markers import MARKER_FIELD, find_marked
from proxy.protocols.effort import EFFORT_FIELDS, read_effort
from proxy.protocols.server_tools import list_server_tools
from proxy.utils.exact_json import JSON_DECODE_ERRORS, Json, build_json_error, decode_json, encode_json

_LOCAL_ID_PREFIX = re.compile("^resp_gearbox_[0-9a-f]{8}")
_LIST_OF_OBJECTS = re.compile(rb"\[\s*{")


class RequestFields:
    def __init__(self, protocol: ProtocolAdapter, raw: dict[str, Raw]) -> None:
        self.protocol = protocol
        # Without a copy, each value would keep the whole decoded buffer in memory.
        self.raw = {name: value.copy() for name, value in raw.items()}
        self.model = self._get_string("model")
        self.streamed = self.get_field("stream") is True
        self.effort = read_effort(self.get_fields(EFFORT_FIELDS))
        self.cache_key = self._get_string("prompt_cache_key")
        self.session_id = get_body_session_id(self.get_field)
        previous_id = self.raw_previous_response_id = self._get_string("previous_response_id")
        self.previous_response_id = _LOCAL_ID_PREFIX.sub("", previous_id)
        self.position_seed = digest(previous_id.encode()) if previous_id else 0
        """Distinguishes equal histories that continue different responses."""
        conversation = self.get_field("conversation")
        self.has_server_history = bool(self.previous_response_id or conversation)
        conversation_id = conversation.get("id") if isinstance(conversation, dict) else conversation
        self.conversation_id = conversation_id if isinstance(conversation_id, str) else ""
        self.has_multiple_choices = self.get_field("n") not in (None, 1)
        self.has_tools = bool(_LIST_OF_OBJECTS.match(raw.get("tools", b"")))
        self.tools_digest = digest(raw.get("tools", b""))
        self.system_digest = digest(raw.get(protocol.system_field or "", b""))
        self._has_tool_cache: dict[str, bool] = {}

    def is_same(self, raw: dict[str, Raw]) -> bool:
        return raw == self.raw and list(raw) == list(self.raw)

    def create_local_reply_id(self) -> str:
        """Return an ID that embeds the provider's last response ID, since the provider lacks this reply."""
        return f"gearbox_{secrets.token_hex(4)}{self.previous_response_id}"

    def get_field(self, name: str) -> Any:
        raw = self.raw.get(name)
        try:
            return None if raw is None else decode_json(raw)
        except JSON_DECODE_ERRORS as error:
            raise build_json_error(error, f"`{name}`") from None

    def get_fields(self, names: tuple[str, ...]) -> Json:
        return {name: self.get_field(name) for name in names if name in self.raw}

    @cached_property
    def tools(self) -> dict[str, ToolDefinition]:
        raw_tools = self.get_field("tools") if self.has_tools else []
        tools = (self.protocol.decode_tool(tool) for tool in raw_tools if isinstance(tool, dict))
        return {tool.name: tool for tool in tools if isinstance(tool.name, str)}

    @cached_property
    def server_tools(self) -> tuple[str, ...]:
        """The type of each tool that the provider runs."""
        return list_server_tools(self.protocol.name, self.get_fields(("tools", "web_search_options")))

    @cached_property
    def has_only_server_tools(self) -> bool:
        return bool(self.server_tools) and len(self.server_tools) >= len(
            self.get_field("tools") if self.has_tools else ()
        )

    @cached_property
    def offers_coding_tool(self) -> bool:
        return self.has_tools and has_coding_tool(self.get_field("tools"))

    @cached_property
    def system_digest_without_billing_header(self) -> int:
        """Valid only if the `system` field has a billing header."""
        return digest(encode_json(self.protocol.remove_billing_header(self.get_fields(("system",)))))

    @cached_property
    def block_markers(self) -> list[Json]:
        """The cache markers on the tools and on the top-level system prompt."""
        blocks = find_marked([self.get_field("tools"), self.get_field(self.protocol.system_field or "")])
        return [block[MARKER_FIELD] for block in blocks]

    def has_tool(self, name: str) -> bool:
        if name not in self._has_tool_cache:
            self._has_tool_cache[name] = (
                name.encode() in bytes(self.raw.get("tools", b"")) and name in self.tools
            )
        return self._has_tool_cache[name]

    def _get_string(self, name: str) -> str:
        value = self.get_field(name)
        return value if isinstance(value, str) else ""
