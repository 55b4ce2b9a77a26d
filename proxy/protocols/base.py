"""The interface of a protocol adapter. The defaults are the behaviour that Chat and Responses share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import ClassVar

from msgspec import Raw

from proxy.messages.documents import DocumentKind
from proxy.messages.parts import ImageSource, LocalReply, Role, ToolCall, ToolDefinition, ToolResult
from proxy.messages.quirks import ProtocolName, Quirks
from proxy.protocols.content import append_text
from proxy.protocols.reply import ReplyDecoder, ReplyEncoder
from proxy.protocols.request import RequestCodec
from proxy.protocols.rounds import RoundMerger
from proxy.protocols.stream_errors import format_stream_error
from proxy.protocols.usage import UsageAccumulator
from proxy.utils.exact_json import Json, encode_json

ROLES: dict[str, Role] = {
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
    "system": "system",
    "developer": "system",
}
QUOTA_ERROR_CODE = "insufficient_quota"
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class ProtocolAdapter(ABC):
    name: ClassVar[ProtocolName]
    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    system_field: ClassVar[str | None] = None
    text_type: ClassVar[str] = "text"
    reply_id_prefix: ClassVar[str]
    first_event_name: ClassVar[bytes] = b""
    """The event that has the input token count, if other events may precede it."""
    stream_end: ClassVar[bytes] = b""
    """The `[DONE]` event, if the protocol has one."""
    version_headers: ClassVar[Mapping[str, str]] = {}
    """The headers that a translated request needs."""
    base_url_suffix: ClassVar[str] = "/v1"
    """The end of a client's base URL. Empty if the client appends the API version itself."""
    visible_thinking_fields: ClassVar[Json] = {}
    """The fields without which a translated request gets no thinking in its reply."""
    is_claude_native: ClassVar[bool] = False
    """A gateway passes requests to Claude unchanged, so Claude's rules for thinking and roles apply."""
    has_error_flag: ClassVar[bool] = False
    """A tool result has `is_error`."""
    has_hints: ClassVar[bool] = True
    """A translation may write optional fields, such as `prompt_cache_key`."""
    has_files_api: ClassVar[bool] = False
    """Gearbox reads the uploads that are sent to this protocol's Files API."""
    document_kinds: ClassVar[tuple[DocumentKind, ...]] = ("pdf", "url")
    """The documents that a translation can send as files."""
    has_block_markers: ClassVar[bool] = True
    """Cache markers go on content blocks, not only in the top-level field."""
    has_server_history: ClassVar[bool] = False
    """The provider can store a reply, which a later request names in `previous_response_id`."""
    accepts_string_history: ClassVar[bool] = False
    writes_developer_role: ClassVar[bool] = False
    """A translation gives the system prompt the role `developer`."""
    restricts_effort_with_tools: ClassVar[bool] = False
    """Some models reject an effort level in a request that has tools."""
    min_output_tokens: ClassVar[int] = 1
    call_id_fields: ClassVar[tuple[str, str]] = "id", "tool_call_id"
    """The fields that have the call's ID in a call and in its result."""

    request_codec: RequestCodec
    reply_decoder_type: ClassVar[type[ReplyDecoder]]
    reply_encoder_type: ClassVar[type[ReplyEncoder]]
    usage_accumulator_type: ClassVar[type[UsageAccumulator]]
    round_merger_type: ClassVar[type[RoundMerger]]

    # HTTP

    def matches_path(self, path: str) -> bool:
        """Return whether `path`, which follows the base URL, is this protocol's model endpoint."""
        return path == self.path

    def build_auth_headers(self, api_key: str, provider_name: str) -> dict[str, str]:
        return {"authorization": f"Bearer {api_key}"}

    def find_billing_header(self, raw_fields: Mapping[str, Raw]) -> bytes | None:
        """Return Claude Code's billing line, if the system prompt has one."""
        return None

    def remove_billing_header(self, fields: Json) -> Json:
        return fields

    # Reading history

    def get_role(self, message: Json) -> Role:
        return ROLES.get(message.get("role", ""), "user")

    @abstractmethod
    def get_call_ids(self, message: Json) -> list[str]:
        """Return the IDs of the calls in `message` without decoding their arguments."""

    @abstractmethod
    def get_calls(self, message: Json) -> list[ToolCall]: ...

    @abstractmethod
    def get_results(self, message: Json) -> list[ToolResult]: ...

    @abstractmethod
    def decode_tool(self, tool: Json) -> ToolDefinition: ...

    # Editing history

    def insert_text(self, message: Json, position: int, text: str) -> None:
        content = message.get("content")
        if isinstance(content, list):
            content.insert(position, {"type": self.text_type, "text": text})
        else:
            message["content"] = append_text(content, text, self.text_type)

    def add_results(self, following: list[Json], results: Iterable[ToolResult]) -> list[Json]:
        """Return the messages `following` an assistant turn, with `results` after the client's results."""
        count = next(
            (n for n, message in enumerate(following) if self.get_role(message) != "tool"), len(following)
        )
        return [*following[:count], *map(self.encode_result, results), *following[count:]]

    @abstractmethod
    def encode_result(self, result: ToolResult) -> Json: ...

    def encode_result_for(self, call: Json, result: ToolResult) -> Json:
        """Return `result` with the item type that answers `call`."""
        return self.encode_result(result)

    def split_results(self, following: list[Json]) -> tuple[list[Json], list[Json]]:
        """Return the results in the messages `following` an assistant turn, and the remaining messages."""
        results: list[Json] = []
        others: list[Json] = []
        for message in following:
            is_result = self.get_role(message) == "tool" and message.get(self.call_id_fields[1]) is not None
            (results if is_result and message.get("execution") != "server" else others).append(message)
        return results, others

    def join_results(self, results: list[Json], others: list[Json]) -> list[Json]:
        """This is the inverse of `split_results`, with `results` first."""
        return results + others

    def add_call_signature(self, message: Json) -> bool:
        """Add Gemini's placeholder signature to an unsigned turn. Return whether `message` changed."""
        return False

    def encode_tool(self, tool: ToolDefinition) -> Json:
        return self.request_codec.encode_tool(tool)

    @abstractmethod
    def encode_image(self, source: ImageSource) -> Json: ...

    @abstractmethod
    def get_call_items(self, turn: list[Json]) -> list[Json]:
        """Return the mutable list that contains the calls: `turn` itself or a list inside it."""

    @abstractmethod
    def get_call_name(self, item: Json) -> str | None:
        """Return the tool name of an item from `get_call_items`, or None if it is not a call."""

    @abstractmethod
    def remove_earlier_rounds(self, turn: list[Json], earlier: list[Json]) -> list[Json]:
        """Return `turn` without the leading text and thinking that came from `earlier` rounds."""

    @abstractmethod
    def remove_thinking(self, message: Json) -> Json | None:
        """Return `message` without thinking, or None if it has no other content."""

    def add_reasoning(self, message: Json, field: str) -> bool:
        """Add blank reasoning to a tool-call turn that has none. Return whether `message` changed."""
        return False

    def needs_system_adaptation(self, roles: list[str], quirks: Quirks) -> bool:
        """Return whether the model rejects the system messages of a step whose messages have `roles`."""
        return False

    def adapt_system_messages(self, step: list[Json], quirks: Quirks) -> list[Json]:
        return step

    def load_deferred_tools(self, tools: Raw) -> Raw:
        return tools

    # Replies

    def create_round_merger(self, internal_tools: Collection[str]) -> RoundMerger:
        return self.round_merger_type(internal_tools)

    def encode_local_reply(self, reply: LocalReply) -> Json:
        return self.reply_encoder_type({}).encode_local_reply(reply, self.reply_id_prefix)

    def get_event_body(self, event: Json) -> Json:
        """Return the object that has the reply's ID, model and usage. `event` may be a complete reply."""
        return event

    def is_failure(self, event: Json) -> bool:
        """Return whether `event`, or a complete reply, reports a provider error."""
        return event.get("type") == "error" or bool(event.get("error"))

    @abstractmethod
    def get_turn(self, reply: Json) -> list[Json]:
        """Return the history messages that represent `reply`."""

    @abstractmethod
    def split_reply(self, reply: Json) -> Iterator[Json]: ...

    @abstractmethod
    def assemble_reply(self, events: list[Json]) -> Json:
        """Return the complete reply for `events`. This is the inverse of `split_reply`."""

    @abstractmethod
    def is_final_event(self, event: Json) -> bool: ...

    def is_complete(self, event: Json) -> bool:
        """Return whether the reply is complete at `event`, even if the usual final event does not follow."""
        return self.is_final_event(event)

    def is_complete_before_done(self, event: Json) -> bool:
        """Return whether the reply is complete if `[DONE]` follows `event`."""
        return bool(self.stream_end)

    def encode_event(self, event: Json) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode_json(event))

    def encode_error_event(self, status: int, message: str, code: str | None = None) -> bytes:
        message = format_stream_error(status, message)
        return self.encode_event({"type": "error", **self.build_error(status, message, code)})

    def build_error(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> Json:
        kind = ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        # Codex reads `type` to tell an exhausted quota from a rate limit.
        kind = code if code == QUOTA_ERROR_CODE else kind
        return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def drop_leading(items: list[Json], earlier: list[Json], get_key: Callable[[Json], str]) -> list[Json]:
    """Return `items` without the leading items whose keys occur in `earlier` in the same order."""
    remaining = map(get_key, earlier)
    return items[next((n for n, item in enumerate(items) if get_key(item) not in remaining), len(items)) :]
