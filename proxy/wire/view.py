"""The protocol-neutral view of a request that stages read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Self

from proxy.clients import registry
from proxy.clients.adapter import SessionLog
from proxy.clients.tool_dialect import ToolDialect
from proxy.messages.documents import Document, DocumentSource
from proxy.messages.parts import Image, ImageSource, Step, ToolCall, ToolDefinition, UserText
from proxy.messages.purpose import Purpose
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.content import (
    find_document_slots,
    find_image_slots,
    get_blocks,
    get_image_source,
    get_text,
)
from proxy.protocols.documents import get_document_source
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.errors import RequestError
from proxy.utils.exact_json import Json, encode_json
from proxy.wire.index_entries import InlineEffort, SpecialKind, count_before
from proxy.wire.outline import TranscriptOutline
from proxy.wire.parse_cache import ParseCache
from proxy.wire.parser import get_first_line
from proxy.wire.transcript import Transcript


class View:
    """Decodes the client's JSON on demand. A position is an index into the history."""

    _cached_content: tuple[int, Sequence[Json]] = -1, ()

    def __init__(self, transcript: Transcript, headers: Mapping[str, str]) -> None:
        fields, messages, step_starts = transcript.fields, transcript.messages, transcript.step_starts
        self.transcript = transcript
        self.fields = fields
        self.protocol = transcript.protocol
        self.client_adapter = registry.detect_client(headers)
        self.client = self.client_adapter.name
        self.session_id = registry.get_header_session_id(headers) or fields.session_id
        if (
            not self.session_id
            and fields.cache_key
            and registry.is_session_cache_key(self.client_adapter, headers, fields.cache_key)
        ):
            self.session_id = fields.cache_key
        self.credential_hash = 0
        """A salted hash of the client's API key, or 0 if it sent none. The gateway sets it."""
        self.model = fields.model
        self.streamed = fields.streamed
        self.effort = fields.effort
        kinds = [special.kind for special in transcript.special_messages]
        self.has_tools = fields.has_tools or "tools" in kinds
        self.previous_response_id = fields.previous_response_id
        """The response that the request continues, if the provider stores the history."""
        self.has_server_history = fields.has_server_history
        """Whether the provider stores the history, so that the request holds only new messages."""
        self.message_count = len(messages)
        self.newest_step = step_starts[-1] if step_starts else 0
        """The index of the last assistant turn. The messages after that turn are new to the model."""
        self.images: list[Image] = transcript.images
        self.documents: list[Document] = transcript.documents
        self.command_texts: list[UserText] = transcript.command_texts
        self.inline_efforts: list[InlineEffort] = transcript.efforts
        self.leading_system_count = next(
            (index for index, message in enumerate(messages) if message.role != "system"), len(messages)
        )
        self.local_answers = {
            special.message: special.command
            for special in transcript.special_messages
            # In Responses, a model's tool calls are further items of the turn.
            if special.kind == "local" and transcript.get_turn_end(special.message) == special.message + 1
        }
        """The index of each reply that Gearbox wrote, with the command that it answers."""
        has_prefill = bool(step_starts) and messages[-1].role == "assistant"
        has_model_reply = len(step_starts) - has_prefill > len(self.local_answers)
        self.opening = not (has_model_reply or "checkpoint" in kinds or fields.has_server_history)
        """Whether no model has replied yet, so that an edit cannot invalidate the provider's cache."""
        self.newest_checkpoint = max(self.find_special_messages("checkpoint")) if "checkpoint" in kinds else 0
        """The index of the last compaction's summary. A user text before it is never new."""
        outline = TranscriptOutline(transcript, headers, lambda: self.system_prompt)
        self.purpose = registry.classify_request(outline)
        if self.purpose in (Purpose.MAIN, Purpose.SIDE):
            if "compaction" in kinds and max(self.find_special_messages("compaction")) >= self.newest_step:
                self.purpose = Purpose.COMPACTION
            elif "side" in kinds and self.client_adapter.is_coding_agent:
                self.purpose = Purpose.SIDE
        identity = self.client_adapter.identify_request(outline, self.session_id)
        self.session_id = identity.session_id
        self.parent_session_id = identity.parent_session_id
        """For a subagent, the ID of the session that started it, if the client sends one."""
        self.is_subagent = identity.is_subagent or outline.is_delegated
        """Whether another agent, not the user, wrote the task."""
        self.cache_key = "" if self.session_id else fields.cache_key
        """A `prompt_cache_key` that several conversations may share."""
        self.string_input: Transcript | None = None
        """The original request, if its history was a string that `transcript` has as a message."""

    @classmethod
    async def read(
        cls,
        parse_cache: ParseCache,
        protocol: ProtocolAdapter,
        body: ChunkedBytes,
        headers: Mapping[str, str],
    ) -> Self:
        transcript = await parse_cache.parse(protocol, body)
        history = transcript.fields.raw.get(protocol.history_field, b"")
        if transcript.messages or bytes(memoryview(history)[:1]) != b'"':
            return cls(transcript, headers)
        if not protocol.accepts_string_history:
            raise RequestError(f"`{protocol.history_field}` must be a list of objects")
        expanded_fields = {
            **transcript.fields.raw,
            **transcript.private_fields,
            protocol.history_field: [{"role": "user", "content": history}],
        }
        view = cls(await parse_cache.parse(protocol, ChunkedBytes(encode_json(expanded_fields))), headers)
        view.string_input = transcript
        return view

    @property
    def is_auxiliary(self) -> bool:
        """Whether the client's request has a prompt of its own, and gets only what the upstream needs."""
        if self.purpose is Purpose.COMPACTION:
            return self.client_adapter.flattens_compactions and not self.has_tools
        if self.purpose is Purpose.SIDE:
            return not self.has_tools
        return self.purpose in (Purpose.TITLE, Purpose.CLASSIFIER, Purpose.AUXILIARY)

    @property
    def replays_edits(self) -> bool:
        """Whether the request shares the conversation's cached prefix, and so gets its pinned edits."""
        return self.purpose.replays_edits and not self.is_auxiliary

    @property
    def tool_dialect(self) -> ToolDialect | None:
        """None if the client's tool results do not show success in this protocol."""
        dialect = self.client_adapter.tools
        return (
            None if dialect and dialect.requires_error_flag and not self.protocol.has_error_flag else dialect
        )

    @property
    def is_coding_agent(self) -> bool:
        """Whether the client is a known coding agent, or offers a shell or a file-editing tool."""
        return bool(
            self.client_adapter.is_coding_agent
            or self.fields.offers_coding_tool
            or [*self.find_special_messages("coding_tools")]
        )

    @cached_property
    def log(self) -> SessionLog | None:
        """The session log in the request's private fields, if it has one."""
        return registry.parse_session_log(self.transcript.private_fields)

    @cached_property
    def delegated_from(self) -> int | None:
        """The index at which a subagent's own history begins. The user wrote no text after it."""
        first = next(self.find_special_messages("delegation"), None)
        return None if first is None else self.transcript.get_step_bounds(first)[0]

    @property
    def summary(self) -> str | None:
        """The text with which a compaction replaced the earlier history."""
        first = next(self.find_special_messages("checkpoint"), None)
        if first is None:
            return None
        text = get_text(self.transcript.parse_message(first)["content"])
        return registry.find_summary(text) or ""

    def find_special_messages(self, kind: SpecialKind) -> Iterator[int]:
        return (special.message for special in self.transcript.special_messages if special.kind == kind)

    @cached_property
    def system_prompt_index(self) -> int | None:
        """The first leading system message with content. A message that lists tools may precede it."""
        return next(
            (
                index
                for index in range(self.leading_system_count)
                if "content" in self.transcript.parse_message(index)
            ),
            None,
        )

    @cached_property
    def system_prompt(self) -> str:
        content = self.protocol.system_field and self.fields.get_field(self.protocol.system_field)
        if not content and self.system_prompt_index is not None:
            content = self.transcript.parse_message(self.system_prompt_index)["content"]
        try:
            return get_text(content)
        except AttributeError, KeyError, TypeError:
            return ""

    @property
    def system_digest(self) -> int:
        return self.get_system_digest(without_billing_header=False)

    def get_system_digest(self, *, without_billing_header: bool) -> int:
        """Hash the top-level system prompt and the leading system messages."""
        fields, count = self.fields, self.leading_system_count
        digest = (
            fields.system_digest_without_billing_header if without_billing_header else fields.system_digest
        )
        return digest ^ (self.transcript.prefix_hashes[count - 1] if count else 0)

    @property
    def tools(self) -> dict[str, ToolDefinition]:
        return self.fields.tools

    def humans(self, start: int = 0, end: int | None = None) -> list[UserText]:
        """Return the texts that the user wrote in the messages from `start` to `end`."""
        texts = self.get_user_texts(start, end)
        if texts and self._injected_first_lines:
            return [user_text for user_text in texts if not self.is_injected(user_text)]
        return texts

    def get_user_texts(self, start: int = 0, end: int | None = None) -> list[UserText]:
        """Like `humans`, but ignores `log`, so a message has the same texts in every request."""
        texts = self.transcript.user_texts
        return texts[count_before(texts, start) : None if end is None else count_before(texts, end)]

    def iter_user_texts_before(self, end: int) -> Iterator[UserText]:
        """Iterate over `get_user_texts(0, end)` in reverse, without copying it."""
        texts = self.transcript.user_texts
        return map(texts.__getitem__, reversed(range(count_before(texts, end))))

    def text(self, human: UserText) -> str:
        return self.get_block_text(human.message, human.block)

    def get_block_text(self, message: int, block: int) -> str:
        """Return "" for a block that has no text."""
        # Without the cache, a message would be parsed once for each of its blocks.
        if self._cached_content[0] != message:
            self._cached_content = message, get_blocks(self.transcript.parse_message(message)["content"])
        return str(self._cached_content[1][block].get("text", ""))

    def is_injected(self, user_text: UserText) -> bool:
        """Return whether `log` shows that the client wrote `user_text`, although no pattern matched it."""
        # Comparing first lines avoids parsing the messages of the history again.
        is_candidate = user_text.first_line in self._injected_first_lines
        return is_candidate and self.log is not None and self.text(user_text) in self.log.injected_texts

    @cached_property
    def _injected_first_lines(self) -> set[str]:
        return {get_first_line(text.strip()) for text in self.log.injected_texts} if self.log else set()

    def get_image_sources(self, images: Iterable[Image]) -> dict[str, ImageSource]:
        """Return the source of each image by its digest. Each message is parsed once."""
        sources = {}
        for message in {image.message for image in images}:
            slots = find_image_slots(self.transcript.parse_message(message))
            indexed = self.images[count_before(self.images, message) : count_before(self.images, message + 1)]
            for image, (parent, position) in zip(indexed, slots, strict=True):
                sources[image.digest] = get_image_source(parent[position])
        return sources

    def get_document_sources(self, documents: Iterable[Document]) -> dict[str, DocumentSource]:
        """Return the source of each document by its digest. Each message is parsed once."""
        sources = (
            get_document_source(parent[position])
            for message in {document.message for document in documents}
            for parent, position in find_document_slots(self.transcript.parse_message(message))
        )
        return {source.digest: source for source in sources}

    def get_calls(self, start: int) -> list[ToolCall]:
        """Return the tool calls of the assistant turn that begins at `start`."""
        turn = map(self.transcript.parse_message, range(start, self.transcript.get_turn_end(start)))
        return [call for message in turn for call in self.protocol.get_calls(message)]

    def steps(self, start: int) -> Iterator[Step]:
        """Yield each assistant turn from index `start` on, with its tool results."""
        while start < self.message_count:
            turn_end, end = self.transcript.get_turn_end(start), self.transcript.get_step_bounds(start)[1]
            results, interrupted = [], False
            for message in map(self.transcript.parse_message, range(turn_end, end)):
                message_results = self.protocol.get_results(message)
                results += message_results
                if self.protocol.get_role(message) != "tool":
                    interrupted |= (
                        len(get_blocks(message.get("content"))) != len(message_results) or not message_results
                    )
            yield Step(self.get_calls(start), results, interrupted)
            start = end
