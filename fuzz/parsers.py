"""Fuzz targets that compare one parser with a simpler reference parse of the same bytes."""

import asyncio
import json
import re
from typing import get_args
from unittest.mock import patch

from proxy.clients.dsh.tools import DshTools
from proxy.clients.tool_dialect import ResultFormat, ToolOutcome, UnknownOutcome
from proxy.messages.parts import ToolResult
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.errors import classify_error
from proxy.utils import sse
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.errors import RequestError
from proxy.wire import splitter as document
from proxy.wire.parse_cache import ParseCache

STREAM_PARTS = (b"\n", b"\n\n", b"\r\n", b"\r\n\r\n", b"\r\r", b"data:", b"data: {}", b": ping", b"event: a")
MESSAGE_TEXTS = ("a", '"messages":[{', '},{"role"', '}],"x":[{', "é😀\\", "\ud800")
RESULT_PARTS = (
    *("\n", "[exit code: 1]", "[Command finished with exit code 0]", "[sandbox: no]", "(no output)", "1: a"),
    *("<path>a</path>\n<type>file</type>\n<content>\n", "(End of file - total 1 lines)\n</content>"),
)
ERROR_FRAGMENTS = (
    *("reasoning_effort", " must be one of ", "low, high", "image", " not supported", "max_tokens", "8192"),
    *("maximum context length is ", " tokens", '{"error": {"message": "', '"}}', "thinking", "٣"),
)

_run_coroutine = asyncio.new_event_loop().run_until_complete


def fuzz_events(fuzz_input):
    """Check that chunk boundaries neither lose bytes nor change the events of a stream."""
    data = b"".join(
        fuzz_input.pick_value((*STREAM_PARTS, fuzz_input.consume_bytes(1)))
        for _ in range(fuzz_input.consume_int(24))
    )
    splitter = sse.EventSplitter()
    segments = [*map(splitter.feed, fuzz_input.split_chunks(data)), splitter.get_remainder()]
    assert b"".join(segments) == data == b"".join(sse.split_events(data))
    payloads = [payload for segment in segments for payload in sse.get_payloads(segment) if payload]
    assert payloads == list(filter(None, sse.get_payloads(data)))


def fuzz_bodies(fuzz_input):
    """Check that an incremental, windowed parse equals both an uncached parse and `json.loads`."""
    parse_cache, history = ParseCache(), []
    dump_options = fuzz_input.pick_value(({}, {"indent": 1}, {"separators": (",", ":")}))
    for _ in range(1 + fuzz_input.consume_int(4)):
        roles = [fuzz_input.pick_value(("user", "assistant")) for _ in range(fuzz_input.consume_int(6))]
        history = history + [
            {"role": role, "content": fuzz_input.pick_value(MESSAGE_TEXTS)} for role in roles
        ]
        fields = [("model", "m"), ("decoy", {"messages": history[:2]})]
        fields.insert(fuzz_input.consume_int(3), ("messages", history))
        data = fuzz_input.mutate_bytes(
            json.dumps(fuzz_input.mutate_json(dict(fields)), **dump_options).encode()
        )
        with patch.object(document, "WINDOW_BYTES", 16 + fuzz_input.consume_int(64)):
            incremental = _parse_body(parse_cache, fuzz_input.split_chunks(data))
        assert incremental == _parse_body(ParseCache(), [data])
        if incremental is not None:
            expected = json.loads(data.decode(errors="replace")).get("messages")
            assert incremental[0] == (expected if isinstance(expected, list) else [])


def fuzz_results(fuzz_input):
    """Check that a command is parsed as successful only if its result shows no other exit status."""
    text = "".join(
        fuzz_input.pick_value((*RESULT_PARTS, fuzz_input.consume_text()))
        for _ in range(fuzz_input.consume_int(8))
    )
    result_format = fuzz_input.pick_value(get_args(ResultFormat))
    outcome = DshTools().parse_result(result_format, ToolResult("call", text))
    if isinstance(outcome, ToolOutcome):
        assert len(outcome.output) <= len(text)
        assert "[sandbox:" not in text
        assert outcome.exit_code or not re.search(r"\[exit code: [1-9]", text)
    else:
        assert outcome in get_args(UnknownOutcome)


def fuzz_provider_errors(fuzz_input):
    """Check that every error body is classified, and that its message can be encoded for the client."""
    message = "".join(
        fuzz_input.pick_value((*ERROR_FRAGMENTS, fuzz_input.consume_text()))
        for _ in range(fuzz_input.consume_int(10))
    )
    error = fuzz_input.mutate_json(
        {"error": {"message": message, "param": "tools", "metadata": {"raw": message}}}
    )
    body = fuzz_input.mutate_bytes(fuzz_input.pick_value((json.dumps(error), message)).encode())
    provider_error = classify_error(fuzz_input.pick_value((400, 422, 404, 500)), body)
    assert len(provider_error.message.encode()) <= 3 * len(body)
    assert provider_error.limit is None or provider_error.limit > 0


def _parse_body(parse_cache, chunks):
    """Return the messages and their index, or None if the parser rejects the body."""
    try:
        parsed = _run_coroutine(parse_cache.parse(PROTOCOLS["chat"], ChunkedBytes(*chunks)))
    except RequestError:
        return None
    messages = [json.loads(parsed.body.read(message.start, message.end)) for message in parsed.messages]
    return messages, parsed.messages, parsed.prefix_hashes, parsed.user_texts, parsed.fields.raw
