"""The base class of the client adapters. Its defaults describe a client with no special behaviour."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

from msgspec import Raw

from proxy.clients.tool_dialect import ToolDialect
from proxy.messages.purpose import Purpose

type Headers = Mapping[str, str]
type FieldGetter = Callable[[str], Any]
"""Decodes the top-level request field of the given name, or returns None."""

InjectedKind = Literal["compaction", "side", "checkpoint", "delegation", "quoting", "notice"]
"""In order of precedence. After `quoting`, the rest of the message is another agent's output.

A `side` text follows a copy of the history, in a request that the conversation does not keep.
"""

GEARBOX_SESSION_HEADER = "x-gearbox-session"


class PrivateData(NamedTuple):
    """The fields and headers in which a client reports to its vendor. Only `host` may receive them."""

    host: str
    field_prefix: str
    headers: tuple[str, ...]
    label: str
    """The name of the fields under `dropped` in `x-gearbox-applied`."""


class TerminalError(NamedTuple):
    """The status and the error code with which a client shows a message and does not retry."""

    status: int
    code: str


class SessionLog(NamedTuple):
    """Facts that a client states in its private fields, and that its messages only suggest."""

    parent_session_id: str | None = None
    injected_texts: frozenset[str] = frozenset()
    whole_prompts: frozenset[str] = frozenset()
    """The prompts that the user submitted with no other text block."""


class Identity(NamedTuple):
    """The conversation that a request belongs to. An ID is None if the client sends none."""

    session_id: str | None
    parent_session_id: str | None = None
    is_subagent: bool = False

    @classmethod
    def from_agent_id(cls, session_id: str | None, agent_id: str, parent_agent_id: str | None = None) -> Self:
        """Return the identity of a subagent that sends the `session_id` of the main conversation."""
        if not session_id:
            return cls(None, is_subagent=True)
        parent_id = f"{session_id}.{parent_agent_id}" if parent_agent_id else session_id
        return cls(f"{session_id}.{agent_id}", parent_id, is_subagent=True)


class RequestOutline(Protocol):
    """The part of a request that determines its purpose and its conversation."""

    headers: Headers
    has_tools: bool
    message_count: int
    has_assistant_turn: bool
    is_delegated: bool
    """Whether the history has an injected text of the kind `delegation`."""
    is_short: bool
    """Whether the request has no tools and at most two messages, so that decoding it is cheap."""

    @property
    def system_prompt(self) -> str: ...

    @property
    def has_title_schema(self) -> bool:
        """Whether the reply must be a JSON object whose only property is `title`."""

    def get_field(self, name: str) -> Any: ...

    def has_tool(self, name: str) -> bool: ...

    def read_system(self) -> bytes:
        """Return the undecoded JSON of the system prompt."""

    def read_system_start(self) -> bytes:
        """Return the first few hundred bytes of `read_system`."""

    def hash_task(self) -> str:
        """Return a hash of the message that gives a subagent its task."""


class ClientAdapter:
    """What Gearbox knows about one client. Header names and user agents are in lower case."""

    name: ClassVar[str] = "other"
    """The value of `view.client` and of the record's `client`."""

    # Detection.
    user_agents: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the `User-Agent` header."""
    identifying_headers: ClassVar[tuple[str, ...]] = ()

    def matches_request(self, headers: Headers) -> bool:
        is_own_agent = headers.get("user-agent", "").lower().startswith(self.user_agents)
        return is_own_agent or any(map(headers.__contains__, self.identifying_headers))

    # The following members apply to requests that matched this adapter.
    is_coding_agent: ClassVar[bool] = True
    tools: ClassVar[ToolDialect | None] = None
    """None if tool results do not show success, so that plans are unavailable."""
    uses_session_id_as_cache_key: ClassVar[bool] = False
    forks_subagents: ClassVar[bool] = False
    """Whether a subagent's history can begin with its parent's, under another session ID."""
    merges_prompts: ClassVar[bool] = False
    """Whether consecutive prompts become the text blocks of one message."""
    wraps_attachments: ClassVar[bool] = False
    """Whether `injected_texts` matches every attached file, so that any other text is a prompt."""
    resends_system_prompt: ClassVar[bool] = False
    """Whether each later system message with text is a complete new system prompt."""
    loads_tools_by_message: ClassVar[bool] = False
    """Whether system messages make deferred tools available."""

    reports_repeated_calls: ClassVar[bool] = False
    """Whether the client tells the model when it repeats a single tool call."""
    budget_error: ClassVar[TerminalError | None] = None
    """Replaces a budget's 402, if the client retries that status."""
    always_sends_tools: ClassVar[bool] = False
    """Whether a single request without tools, in a conversation that has tools, is auxiliary."""
    flattens_compactions: ClassVar[bool] = False
    """Whether a compaction without tools has another system prompt, and so shares no cached prefix."""
    was_recognized_by_history: ClassVar[bool] = False
    """Whether a conversation under way may be stored under a generated ID, as version 0.1.0 did."""
    command_wrapper_prefixes: ClassVar[tuple[str, ...]] = ()
    """The start of the text block that precedes the expansion of a custom command."""
    purposes_by_prompt: ClassVar[Mapping[str, Purpose]] = {}
    """By the start of the system prompt, which must need no JSON escapes."""

    def identify_request(self, request: RequestOutline, session_id: str | None) -> Identity:
        """`session_id` is from the `session_headers` or the `get_session_id` of any adapter."""
        return Identity(session_id)

    def format_missing_upload(self, file_id: str) -> str | None:
        """Return the error message that makes the client upload `file_id` again, if there is one."""
        return None

    # The following members apply to every request, since an intermediate proxy may replace the user agent.
    session_headers: ClassVar[tuple[str, ...]] = ()
    cache_key_headers: ClassVar[tuple[str, ...]] = ()
    """A `prompt_cache_key` is a session ID if one of these headers repeats it."""
    injected_texts: ClassVar[Mapping[InjectedKind, tuple[str, ...]]] = {}
    """Regular expressions that match the start of user-role text that the client wrote."""
    volatile_texts: ClassVar[tuple[str, ...]] = ()
    """Regular expressions for text that the client adds to a tool result, and that differs in each run."""
    queued_prompt_markers: ClassVar[tuple[bytes, ...]] = ()
    """The words with which a notice quotes a message that the user sent during a turn."""
    summary_tags: ClassVar[tuple[str, str] | None] = None
    """The opening and closing tags around the summary in a `checkpoint` text."""
    private_data: ClassVar[PrivateData | None] = None

    def get_session_id(self, get_field: FieldGetter) -> str | None:
        """Return the session ID in the request body. A session header takes precedence."""
        return None

    def classify_request(self, request: RequestOutline) -> Purpose | None:
        """Return the purpose of `request` if it is one of this client's auxiliary requests."""
        if not (self.purposes_by_prompt and self.matches_request(request.headers)):
            return None
        system_start = request.read_system_start()
        for prompt, purpose in self.purposes_by_prompt.items():
            if f'"{prompt}'.encode() in system_start:
                return purpose
        return None

    def parse_session_log(self, private_fields: Mapping[str, Raw]) -> SessionLog | None:
        return None

    def is_image_upload(self, headers: Headers, form_data: bytes) -> bool:
        """Return whether `form_data` is an image that the client will refer to by file ID."""
        return False
