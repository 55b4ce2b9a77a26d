"""Translates between Messages, Chat Completions and Responses, with no I/O and nothing stored.

The translator connects one adapter's decoders to another adapter's encoders.
"""

from proxy.messages.parts import TextPart
from proxy.messages.quirks import ProtocolName, Quirks
from proxy.protocols.call_ids import CallIds
from proxy.protocols.decisions import get_decision
from proxy.protocols.field_decisions import check_fields
from proxy.protocols.marker_translation import copy_markers
from proxy.protocols.pairing import pair_calls
from proxy.protocols.reasoning_state import remove_foreign_states
from proxy.protocols.registry import PROTOCOLS
from proxy.protocols.reply import ReplyDecoder, ReplyEncoder
from proxy.protocols.request import DEFAULT_HEAD_OPTIONS, HeadOptions, join_text, order_history
from proxy.protocols.stop_sequences import StopSequenceFilter
from proxy.utils.errors import (
    MALFORMED_JSON_ERRORS,
    RequestError,
    UpstreamReplyError,
    build_malformed_reply_error,
    report_malformed_request,
)
from proxy.utils.exact_json import Json

_STOP_FIELDS = ("stop", "stop_sequences")
REPLY_FIELDS = ("model", "stream_options", *_STOP_FIELDS)
"""The request fields that affect a translated reply."""


class StreamTranslator:
    """Translates one streamed reply. It ignores input after the reply has finished or failed."""

    def __init__(self, decoder: ReplyDecoder) -> None:
        self._decoder = decoder
        self._encoder = decoder.encoder

    @property
    def is_finished(self) -> bool:
        """The client's terminal event has been produced."""
        return self._encoder.stop is not None

    @property
    def has_failed(self) -> bool:
        """The provider reported an error, and the client's error event has been produced."""
        return self._encoder.has_failed

    @property
    def is_buffering(self) -> bool:
        """The encoder has content that it cannot emit until an open tool call ends."""
        return self._encoder.index + 1 < len(self._encoder.blocks) and not self.has_failed

    def build_body(self) -> Json:
        """Return the whole reply for a client that did not request a stream."""
        return self._encoder.build_finished_body()

    def feed(self, data: bytes) -> list[Json]:
        """Return the client's events for the `data` of one provider event."""
        encoder = self._encoder
        if encoder.stop or encoder.has_failed or not data:
            return []
        if data.startswith(b"[DONE]"):
            return self.close(is_done=True)
        events = encoder.events = []
        try:
            self._decoder.decode_event(data)
        except MALFORMED_JSON_ERRORS as error:
            raise build_malformed_reply_error(error) from error
        return events

    def close(self, is_done: bool = False) -> list[Json]:
        """Return the final events after the provider's stream has ended without a transport error."""
        if self.is_finished or self.has_failed:
            return []
        events = self._encoder.events = []
        try:
            if is_done:
                self._decoder.decode_done()
            else:
                self._decoder.decode_end()
        except MALFORMED_JSON_ERRORS as error:
            raise build_malformed_reply_error(error) from error
        if not (self.is_finished or self.has_failed):
            raise UpstreamReplyError("The provider's stream ended before its reply did")
        return events


class Translator:
    """Translates requests from the client's protocol to the upstream's, and replies in reverse."""

    def __init__(self, client: ProtocolName, upstream: ProtocolName, quirks: Quirks) -> None:
        if client == upstream:
            raise RequestError(f"There is no translation from {client} to {upstream}")
        self._client, self._upstream = PROTOCOLS[client], PROTOCOLS[upstream]
        self._source, self._target = self._client.request_codec, self._upstream.request_codec
        self._quirks = quirks
        self.call_ids: CallIds | None = None
        """The IDs of the calls before the messages or the reply that are translated next.

        If it is None, the messages may be any fragment of a history, so calls are not paired.
        """

    def translate_fields(
        self, fields: Json, system: list[Json], options: HeadOptions = DEFAULT_HEAD_OPTIONS
    ) -> tuple[Json, list[Json]]:
        """Return the upstream's top-level fields and the leading messages of its history.

        `fields` is without history and tools; `system` is the system messages that open the client's history.
        """
        with report_malformed_request("field"):
            if options.removes_billing_header:
                fields = self._client.remove_billing_header(fields)
            check_fields(self._client.name, self._upstream.name, fields)
            settings = self._source.decode_settings(fields)
            settings.uses_instructions = options.uses_instructions
            if options.cache_key:
                settings.hints["prompt_cache_key"] = options.cache_key
            prompts = order_history(map(self._source.decode_message, system), late_system=True)
            settings.system = join_text([TextPart(settings.system), *(p for m in prompts for p in m.parts)])
            return self._target.encode_fields(settings, self._quirks)

    def translate_tools(self, tools: list[Json]) -> list[Json]:
        with report_malformed_request("tool"):
            return [self._target.encode_tool(self._source.decode_tool(tool)) for tool in tools]

    def translate_messages(self, messages: list[Json]) -> list[Json]:
        """Translate part of a history. Splitting it before an assistant turn does not change the result."""
        with report_malformed_request("message"):
            neutral = map(self._source.decode_message, messages)
            if self._quirks.cache_markers:
                neutral = map(copy_markers, messages, neutral, strict=True)
            ordered_messages = order_history(neutral, self._quirks.late_system)
            if self.call_ids:
                ordered_messages = pair_calls(ordered_messages, self.call_ids, self._quirks)
            for message in ordered_messages:
                remove_foreign_states(message, self._quirks.state_owner)
            return [
                item
                for message in ordered_messages
                for item in self._target.encode_message(message, self._quirks)
            ]

    def translate_reply(self, body: Json, fields: Json | None = None) -> Json:
        """Return the client's reply for the upstream's successful, unstreamed `body`."""
        if error := body.get("error"):
            raise UpstreamReplyError(f"The provider sent an error in place of a reply: {error}")
        encoder = self._create_encoder(fields or {})
        try:
            self._upstream.reply_decoder_type(encoder).decode_body(body)
        except MALFORMED_JSON_ERRORS as error:
            raise build_malformed_reply_error(error) from error
        return encoder.build_finished_body()

    def create_stream_translator(self, fields: Json) -> StreamTranslator:
        """`fields` holds the client's `REPLY_FIELDS`."""
        return StreamTranslator(self._upstream.reply_decoder_type(self._create_encoder(fields)))

    def _create_encoder(self, fields: Json) -> ReplyEncoder:
        encoder = self._client.reply_encoder_type(fields)
        encoder.history_call_ids, encoder.state_owner = self.call_ids or (), self._quirks.state_owner
        is_stop_omitted = any(name in self._quirks.omitted_fields for name in _STOP_FIELDS)
        for name in _STOP_FIELDS:
            decision = get_decision(self._client.name, "fields", name)
            stop = fields.get(name) or ()
            sequences = list(map(str, stop if isinstance(stop, list | tuple) else [stop]))
            # `normalize_fields` may remove a sequence that has only whitespace.
            is_removed = is_stop_omitted or any(map(str.isspace, sequences))
            if sequences and (is_removed or decision.get_action(self._upstream.name) == "emulated"):
                encoder.stop_filter = StopSequenceFilter(sequences)
        return encoder
