"""The object through which a stage reads a request, declares edits or replies locally."""

import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, NamedTuple, NoReturn

from proxy.messages.documents import Document
from proxy.messages.edits import Edit, HideLine
from proxy.messages.effort import EffortLevel
from proxy.messages.parts import Image, ImageSource, LocalReply, ToolCall, ToolDefinition, Usage
from proxy.pipeline.pins import Instruction
from proxy.pipeline.reply import Reply, ReplyCallback
from proxy.pipeline.route import Route
from proxy.pipeline.services import CallOrigin, Services
from proxy.pipeline.target import Target
from proxy.protocols.registry import PROTOCOLS
from proxy.sessions.route_moves import ROUTE_MOVES, USER_REASON, RouteMove
from proxy.sessions.session import Session
from proxy.sessions.settings import SessionSettings
from proxy.sessions.state import StateKey, StateMap
from proxy.sessions.state_keys import CAPTIONS, DIVERSIONS, EFFORTS
from proxy.utils.errors import RequestError
from proxy.utils.reasons import Reason
from proxy.wire.changes import sanitize_value
from proxy.wire.view import View

ToolHandler = Callable[[ToolCall, Sequence[ToolCall]], Awaitable[str]]
"""Runs a call to an internal tool. The second argument is the same reply's calls to client tools."""

PINNED_TOOLS = StateKey("gearbox.tools", dict[str, ToolDefinition])
"""The internal tools of a conversation by name, for each pin key."""

ImageMode = Literal["untouched", "image", "both", "text"]
"""The form of each image. After a rejection, `image` falls back to text; `untouched` does not."""


class ToolError(Exception):
    """Raised by a handler. The model gets the message as the call's error."""


class SessionDivertedError(Exception):
    """The session now belongs to another route, where the request starts again."""


class RouteSelectedError(SessionDivertedError):
    """The user has selected a route, which may be the current one."""


class MessageEdit(NamedTuple):
    message: int
    edit: Edit


class InternalTool(NamedTuple):
    tool: ToolDefinition
    handler: ToolHandler


class DryRunResult(NamedTuple):
    effort: str | None = None
    """The effort level that the provider would be asked for."""
    cache_miss_reason: str | None = None
    """Why the request would miss the provider's cache."""


class Exchange:
    """One attempt at one target. Declarations take effect only when the request is sent."""

    def __init__(
        self,
        *,
        view: View,
        session: Session,
        settings: SessionSettings,
        route: Route,
        move: RouteMove | None,
        target: Target,
        services: Services,
        origin: CallOrigin,
        pin_key: str,
        first_sight: bool,
        save_settings: Callable[[Mapping[str, str]], Awaitable[None]],
    ) -> None:
        self.view = view
        self.session = session
        self.route = route
        """The conversation's primary route. After a fallback, `target.route` differs from it."""
        self._move = move
        self.target = target
        self.services = services
        self.origin = origin
        """The `origin` argument for `services.call_route`."""
        self.pin_key = pin_key
        """A key for per-route state. It stays the same if the route is renamed or the session is moved."""
        self.first_sight = first_sight
        """Whether the conversation is new to this route. Declare text that must never change then."""
        self._settings = settings
        self._save_settings = save_settings
        self.applied: dict[str, str] = {}
        """The changes, for `x-gearbox-applied` and the record. Values must contain no prompt text."""
        self.aside: dict[str, Reason | str] = {}
        """Why a stage changed nothing, by its key."""
        self.effort: EffortLevel | None = None
        """Replaces the client's effort."""
        self.suggested_effort: EffortLevel | None = None
        """A preferred level, which the effort stage uses unless the session has its own."""
        self.images: ImageMode = "text" if target.model.images is False else "untouched"
        self.declarations: list[Instruction | MessageEdit | InternalTool | ReplyCallback] = []
        self.pinned_tools = self.session.get_state(PINNED_TOOLS).get(pin_key, {})
        self.round_usage = Usage()
        """For an internal tool's handler: the usage of the model call that called the tool."""
        self.is_dry_run = False
        self.dry_run_result = DryRunResult()

    @property
    def binding(self) -> str:
        """Identifies the target's route, upstream and model. A rename of `route` does not change it."""
        route_key = self.pin_key if self.target.route is self.route else self.target.route.name
        return f"{route_key} {self.target.key}"

    @property
    def captions(self) -> StateMap[str]:
        """The text for each image and document, by digest. Set each value once: the provider caches it."""
        return self.session.get_state(CAPTIONS)

    @property
    def cached_effort(self) -> str | None:
        """The effort level with which the target has cached the conversation."""
        return self.session.get_state(EFFORTS).get(self.target.key)

    def setting(self, name: str) -> str:
        """Returns the session's value of the setting `name`, or else the route's default."""
        return self._settings.values.get(name) or self.route.defaults[name]

    async def update_settings(self, changes: Mapping[str, str]) -> None:
        """Applies `changes` to this and all later requests. Raises `StoreError` if they cannot be stored."""
        await self._save_settings(changes)
        self._settings = self.session.settings

    def task(self) -> str | None:
        """Returns the user's first prompt, without a leading chat command."""
        message_edits = {item for item in self.declarations if isinstance(item, MessageEdit)}
        for user_text in self.view.humans():
            is_command = MessageEdit(user_text.message, HideLine(user_text.block)) in message_edits
            if not (is_command and user_text.is_single_line):
                text = self.view.text(user_text)
                return text.lstrip().partition("\n")[2] if is_command else text
        return None

    def needs_document_text(self, document: Document) -> bool:
        """Whether the target gets the caption of `document` instead of the file."""
        target = self.target
        if target.model.documents is False or document.digest in target.overrides.rejected_documents:
            return True
        if not target.is_translated:
            return False
        # Some servers drop a file silently, so a translation sends one only if the model is known to read it.
        return not (
            target.model.documents
            and document.kind in PROTOCOLS[target.protocol].document_kinds
            and self.view.transcript.messages[document.message].role in ("user", "tool")
        )

    async def get_uploaded_image(self, image: Image) -> ImageSource | None:
        """Returns the stored copy of an image that the request references by file ID."""
        source = await self.services.images.find_image(f"file:{image.file_id}", self.view.credential_hash)
        if not source and (message := self.view.client_adapter.format_missing_upload(image.file_id or "")):
            raise RequestError(message)
        return source

    def instruct(
        self,
        slot: str,
        text: str,
        *,
        order: int = 100,
        version: str = "on",
        withdrawal: str = "",
        only_here: bool = False,
    ) -> None:
        """Keeps `text` active for the rest of the conversation, whether or not it is declared again.

        Declaring another `version` in the same `slot` adds the previous `withdrawal` and the new text at
        the newest message. With `only_here`, the text is sent to no other route, upstream or model.
        """
        binding = self.binding if only_here else None
        self.declarations.append(Instruction(slot, version, text, order, withdrawal, binding))

    def withdraw(self, slot: str, *, erase: bool = False) -> None:
        """Ends an instruction with its withdrawal text. `erase` removes it instead, with a cache miss."""
        self.declarations.append(Instruction(slot, erase=erase and not self.target.model.binds_thinking))

    def note(self, slot: str, text: str) -> None:
        """Pins `text` at the newest message, unless the conversation already has a note in `slot`."""
        self.declarations.append(Instruction(slot, "on", text, is_persistent=False))

    def edit(self, message: int, edit: Edit) -> None:
        """The edit is not pinned. To keep the cache, declare it on every later request too."""
        self.declarations.append(MessageEdit(message, edit))

    def offer(self, tool: ToolDefinition, handler: ToolHandler) -> None:
        """Adds an internal tool, which the client never sees. Declare it on every request."""
        self.declarations.append(InternalTool(tool, handler))

    def is_tool_available(self, name: str) -> bool:
        """Whether a declared tool reaches the model. The first request fixes a conversation's tools."""
        fields = self.view.fields
        if self.target.overrides.no_internal_tools or fields.has_multiple_choices or fields.has_tool(name):
            return False
        return name in self.pinned_tools or (self.view.opening and self.first_sight)

    def can_divert(self, route: str) -> bool:
        """A session is diverted once at most."""
        is_fixed = self._move and self._move.reason in ("diverted", USER_REASON)
        is_diverted = self.session.get_state(DIVERSIONS) or is_fixed
        return not is_diverted and route != self.route.name and self.view.purpose == "main"

    def divert(self, route: str) -> NoReturn:
        """Moves the session to `route` permanently, and restarts the request there."""
        if self._move:
            self.move_session(route, "diverted")
        self.session.get_state(DIVERSIONS)[self.route.name] = route
        raise SessionDivertedError

    def can_move_session(self, route: str) -> bool:
        """False for an auxiliary request, and if only the current provider has the history."""
        destination = self.origin.routes.get(route)
        if not destination or destination is self.route or self.view.purpose != "main":
            return False
        return not self.view.has_server_history or destination.upstream.origin == self.route.upstream.origin

    def move_session(self, route: str, reason: str) -> NoReturn:
        """Moves the session to `route` with its pinned edits, and restarts the request there.

        `reason` is a short identifier, such as the stage's key. Each later record has it as its `rule`.
        The calling stage's state writes are kept.
        """
        previous_routes = (*(self._move.previous_routes if self._move else ()), self.route.name)
        move = RouteMove(route, sanitize_value(reason), previous_routes, self.session.id)
        self.session.get_state(ROUTE_MOVES)[previous_routes[0]] = move
        raise SessionDivertedError

    def on_reply(self, callback: ReplyCallback) -> None:
        """Calls `callback` after the model's reply is complete. Declare it before `forward()`.

        It is not called for a local reply, or for a reply that fails or is truncated.
        """
        self.declarations.append(callback)

    async def dry_run(self, forward: Callable[[], Awaitable[Reply]]) -> DryRunResult:
        """Runs the later stages without sending the request, and discards their state writes."""
        was_dry_run, self.is_dry_run, self.dry_run_result = self.is_dry_run, True, DryRunResult()
        try:
            await forward()
        finally:
            self.is_dry_run = was_dry_run
        return self.dry_run_result

    def answer(
        self, text: str = "", *, calls: Sequence[ToolCall] = (), reasoning: str = "", id: str = ""
    ) -> Reply:
        """Returns a local reply, for which no model is called. One with `calls` counts as a planned step."""
        view, response_id = self.view, None
        if view.protocol.has_server_history and not calls:
            id = view.fields.create_local_reply_id()
            response_id = f"resp_{id}"
        # Clients decide when to compact from the last usage that they received.
        usage = self.session.statistics.usage or Usage()
        local_reply = LocalReply(
            id or secrets.token_hex(12), view.model, usage, text, reasoning, tuple(calls)
        )
        reply = Reply.from_json(view.protocol, view.protocol.encode_local_reply(local_reply), view.streamed)
        reply.answered_by, reply.response_id = "plan" if calls else "gearbox", response_id
        return reply

    def reject(self, status: int, message: str) -> Reply:
        """Returns an error reply in the client's protocol. No model is called and no fallback is tried."""
        if not 400 <= status <= 599:
            raise ValueError(f"status must be between 400 and 599, not {status}")
        reply = Reply.from_error(self.view.protocol, status, message)
        reply.answered_by = "gearbox"
        return reply
