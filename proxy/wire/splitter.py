"""Splits a request body into its top-level fields and its messages, a window at a time.

msgspec gives each value's exact bytes but no offsets, and cannot stop halfway. Each split offset is
therefore a candidate, which is correct if msgspec accepts the bytes before it.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

import msgspec
from msgspec import Raw

from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.errors import RequestError
from proxy.utils.exact_json import JSON_DECODE_ERRORS, build_json_error, replace_lone_surrogates
from proxy.utils.limits import MAX_MESSAGES, MAX_PARTS, MAX_VALUES, build_limit_error, has_too_many_values

Span = tuple[int, Raw]
"""A message and its offset in the body."""

WINDOW_BYTES = 2**17
EMPTY_HISTORY = Raw(b"[]")

_MAX_CANDIDATES = 100
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode
_MESSAGE_BOUNDARY = re.compile(
    rb'}\s{0,99},\s{0,99}{\s{0,99}"(?:role|content|call_id|type": ?"(?:function_call|reasoning|message))'
)


class BodySplitter:
    """Skips the bytes from `history_offset` to `resume_offset`, whose messages are already parsed."""

    def __init__(
        self, body: ChunkedBytes, history_field: str, history_offset: int = 0, resume_offset: int = 0
    ) -> None:
        self.fields: dict[str, Raw] = {}
        """In the client's order, once `is_finished`. `EMPTY_HISTORY` replaces the list of messages."""
        self.has_lone_surrogates = False
        """Whether any lone surrogate was decoded as U+FFFD."""
        self.is_finished = False
        self._body = body
        self._history_field = history_field
        self.history_offset = history_offset or self._find_history_offset()
        """The offset after the history's `[`, or 0 if it has no messages."""
        self._position = resume_offset or self.history_offset

    def iter_windows(self, known_suffix_size: int = 0) -> Iterator[list[Span]]:
        """Yield the messages of each window, so that the caller can run other tasks in between.

        If the history ends `known_suffix_size` bytes before the body does, `fields` stays empty.
        """
        window_size = WINDOW_BYTES
        while self.history_offset and self._body.size - self._position > window_size + window_size // 4:
            spans = self._split_window(window_size)
            window_size = WINDOW_BYTES if spans else 2 * window_size
            yield spans
        self.is_finished = True
        end = self._body.size - known_suffix_size
        has_known_suffix = known_suffix_size and end > self._position
        yield (has_known_suffix and self._split_until(end)) or self._split_remainder()

    def _find_history_offset(self) -> int:
        size = WINDOW_BYTES // 16
        while True:
            text = self._body.read(0, size)
            for match in islice(_compile_history_start(self._history_field).finditer(text), _MAX_CANDIDATES):
                with suppress(*JSON_DECODE_ERRORS):
                    self._decode_text(_decode_fields, text[: match.end()] + b"]}")
                    return match.end()
            if size >= self._body.size:
                return 0
            size *= 4

    def _split_window(self, window_size: int) -> list[Span]:
        start = self._position + window_size
        match = _MESSAGE_BOUNDARY.search(self._body.read(start, start + min(window_size, WINDOW_BYTES)))
        return self._split_until(start + match.start() + 1) if match else []

    def _split_until(self, end: int) -> list[Span]:
        """Return no messages unless one ends at offset `end`."""
        unread = self._body.get_views(self._position, end)
        try:
            messages, text = self._decode_text(
                _decode_list, b"".join((b"[", self._get_placeholder(), *unread, b"]"))
            )
        except JSON_DECODE_ERRORS:
            return []
        return self._locate_messages(text, 1, messages)

    def _split_remainder(self) -> list[Span]:
        body = self._body
        parts: list[bytes | memoryview] = [*body.get_views(0, self.history_offset), self._get_placeholder()]
        parts += body.get_views(self._position, body.size)
        try:
            self.fields, text = self._decode_text(_decode_fields, b"".join(parts))
        except JSON_DECODE_ERRORS as error:
            raise self._build_syntax_error(error) from None
        if len(self.fields) > MAX_PARTS:
            raise build_limit_error(MAX_PARTS, "top-level fields")
        history = self.fields.get(self._history_field, EMPTY_HISTORY)
        if self.history_offset and text.startswith(history, self.history_offset - 1):
            self.fields[self._history_field] = EMPTY_HISTORY
            return self._locate_messages(text, self.history_offset, _decode_list(history))
        if self.history_offset or not re.fullmatch(rb'\[\s*]|null|".*', history, re.DOTALL):
            raise self._build_history_error()
        return []

    def _get_placeholder(self) -> bytes:
        """Return the list item that replaces the messages already parsed."""
        return b"{}" if self._position > self.history_offset else b""

    def _locate_messages(self, text: bytes, position: int, messages: list[Raw]) -> list[Span]:
        """`position` is the offset of the history's first item in `text`."""
        skipped = len(self._get_placeholder())
        if len(messages) - bool(skipped) > MAX_MESSAGES:
            raise build_limit_error(MAX_MESSAGES, "messages")
        position += skipped
        shift, spans = self._position - position, []
        for message in messages[bool(skipped) :]:
            start = text.find(b"{", position)
            if start < 0 or not text.startswith(message, start):
                raise self._build_history_error()
            position = start + len(message)
            spans.append((start + shift, message))
        self._position = position + shift
        return spans

    def _decode_text[T](self, decode: Callable[[bytes], T], text: bytes) -> tuple[T, bytes]:
        if has_too_many_values(text):
            raise build_limit_error(MAX_VALUES, "JSON values")
        try:
            return decode(text), text
        except msgspec.DecodeError:
            if (replaced_text := replace_lone_surrogates(text)) == text:
                raise
        value, self.has_lone_surrogates = decode(replaced_text), True
        return value, replaced_text

    def _build_syntax_error(self, error: Exception) -> RequestError:
        try:
            _decode_fields(replace_lone_surrogates(bytes(self._body)))
        except JSON_DECODE_ERRORS as whole_body_error:
            error = whole_body_error
        return build_json_error(error)

    def _build_history_error(self) -> RequestError:
        return RequestError(
            f"`{self._history_field}` must be a list of objects, given once and written without escapes"
        )


@cache
def _compile_history_start(history_field: str) -> re.Pattern[bytes]:
    return re.compile(rb'"%b"\s*:\s*\[(?=\s*{)' % history_field.encode())
