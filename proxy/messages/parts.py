"""The protocol-neutral parts of a conversation."""

from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct

from proxy.messages.documents import Document, DocumentSource
from proxy.utils.exact_json import Json

Role = Literal["system", "user", "assistant", "tool"]
Arguments = dict[str, Any]
Schema = dict[str, Any]


class TextPart(Struct, frozen=True, tag=True):
    text: str
    marker: Json | None = None
    """The client's `cache_control` value. A translation sets it only for a model that accepts markers."""


class ImagePart(Struct, frozen=True, tag=True):
    url: str
    """A `data:` URL if the image is inline."""
    detail: str | None = None
    marker: Json | None = None


class DocumentPart(Struct, frozen=True, tag=True):
    source: DocumentSource
    """An inline PDF file or a URL."""
    marker: Json | None = None


ContentPart = TextPart | ImagePart | DocumentPart


class ThinkingPart(Struct, frozen=True):
    text: str
    encoded_state: str = ""
    """The opaque state that the client sent back. See `protocols.reasoning_state`."""


# The next three types are stored and hashed. `omit_defaults` keeps the translation fields out of that JSON.
class ToolDefinition(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str | None
    schema: Schema
    strict: bool | None = None


class ToolCall(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: Arguments | None
    """None if the model wrote anything but a JSON object, or if `raw_arguments` is set."""
    raw_arguments: str = ""
    """The undecoded arguments. Only a translation sets this, because it must keep their exact text."""
    marker: Json | None = None


class ToolResult(Struct, frozen=True, omit_defaults=True):
    call_id: str
    text: str | None
    """None unless the result contains only text."""
    is_error: bool = False
    content: tuple[ContentPart, ...] = ()
    """The result's blocks in order. Only a translation sets this."""
    marker: Json | None = None


Part = ContentPart | ThinkingPart | ToolCall | ToolResult


class Message(Struct):
    role: Role
    parts: list[Part]


class Step(Struct, frozen=True):
    """One assistant turn and the tool results that the client sent for it."""

    calls: list[ToolCall]
    results: list[ToolResult]
    interrupted: bool
    """The client also sent a user message, a notice or a new system prompt."""


class UserText(Struct, frozen=True, order=True, gc=False):
    """A text block that the user typed, as opposed to one that the client injected."""

    message: int
    block: int
    position_hash: int
    first_line: str
    """Truncated to 200 characters."""
    is_single_line: bool
    is_indented: bool = False
    """The first line begins with a tab or with more than one space."""


class Image(Struct, frozen=True, gc=False):
    message: int
    digest: str
    file_id: str | None = None
    """Set if the request refers to an uploaded file."""

    @property
    def id(self) -> str:
        return f"gearbox-image:{self.digest[:12]}"


Attachment = Image | Document


class ImageSource(Struct, frozen=True):
    kind: Literal["base64", "url", "file"]
    value: str
    media_type: str = "image/png"

    @property
    def digest(self) -> str:
        return sha256(self.value.encode()).hexdigest()

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.value}" if self.kind == "base64" else self.value


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens of one model call. `fresh`, `cached` and `written` do not overlap; None is unknown."""

    fresh: int | None = None
    cached: int | None = None
    written: int | None = None
    output: int | None = None
    written_1h: int = 0
    """The part of `written` that is cached for one hour."""
    reasoning: int = 0
    """The part of `output` that is thinking."""
    web_searches: int = 0
    service_tier: str | None = None
    """As the provider names it. Anthropic's fast mode is `fast`."""
    region: str | None = None
    reported_cost: float | None = None
    """US dollars, if the provider states what it charged."""
    sub_calls: tuple[Usage, ...] = ()
    """Server-side model calls, such as a compaction, that are billed in addition to these counts."""
    model: str | None = None
    """The model of a sub-call, if it names one."""

    @property
    def prompt_tokens(self) -> int:
        return (self.fresh or 0) + (self.cached or 0) + (self.written or 0)


class LocalReply(Struct, frozen=True):
    """A reply that Gearbox writes itself."""

    id: str
    model: str
    usage: Usage
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
