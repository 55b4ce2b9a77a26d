"""A mock provider with minimal overhead: it parses no JSON and sends precomputed responses.

The base path selects the mode: `/burst`, `/paced` (2 ms an event), `/slow` (20 ms), `/unstreamed` or `/plan`.
"""

import asyncio
import json
import re
import ssl
import sys

import uvloop

from tests.support.provider import PATHS
from tests.support.replies import ScriptedCall, ScriptedReply

EVENT_COUNT = 500
EVENT_INTERVALS = {"paced": 0.002, "slow": 0.02}
FIRST_EVENT_INTERVAL = 0.003
"""The delay after the first event, so that time to first byte excludes reading the other 499 events."""

STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
REQUEST = {"model": "deepseek-v4-pro"}


def encode_chunks(events):
    return [b"%x\r\n%b\r\n" % (len(event), event) for event in (*events, b"")]


def build_stream(protocol):
    events = ScriptedReply("wordword").events(protocol, REQUEST)
    text_index = next(index for index, event in enumerate(events) if b'"word"' in event)
    return encode_chunks(
        [*events[:text_index], *[events[text_index]] * (EVENT_COUNT - len(events)), *events[text_index:]]
    )


def build_plan_stream(protocol):
    steps = [
        {"id": f"s{index}", "tool": "bash", "arguments": {"command": f"make {index}"}} for index in range(8)
    ]
    reply = ScriptedReply(
        calls=[ScriptedCall("bash", {"command": "make"}), ScriptedCall("plan_ahead", {"steps": steps})],
        thinking="A plan.",
    )
    return encode_chunks(reply.events(protocol, REQUEST))


def build_json_response(protocol):
    body = json.dumps(ScriptedReply("word" * EVENT_COUNT).body(protocol, REQUEST)).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )


STREAMS = {protocol: build_stream(protocol) for protocol in PATHS}
STREAM_TAILS = {protocol: b"".join(events[1:]) for protocol, events in STREAMS.items()}
JSON_RESPONSES = {protocol: build_json_response(protocol) for protocol in PATHS}


class MockProvider(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.head, self.remaining_bytes = transport, b"", None

    def data_received(self, data):
        if self.remaining_bytes is None:
            self.head, separator, data = (self.head + data).partition(b"\r\n\r\n")
            if not separator:
                return
            length = re.search(rb"(?i)content-length: *(\d+)", self.head)
            self.remaining_bytes = int(length[1]) if length else 0
        self.remaining_bytes -= len(data)
        if self.remaining_bytes <= 0:
            path, self.head, self.remaining_bytes = self.head.split()[1].decode(), b"", None
            self.send_response(
                path.split("/")[1], next((name for name, suffix in PATHS.items() if suffix in path), "chat")
            )

    def send_response(self, reply_mode, protocol):
        if reply_mode == "unstreamed":
            self.transport.write(JSON_RESPONSES[protocol])
        elif reply_mode == "plan":
            self.transport.write(STREAM_HEAD + b"".join(build_plan_stream(protocol)))
        else:
            self.transport.write(STREAM_HEAD + STREAMS[protocol][0])
            self.schedule_events(
                EVENT_INTERVALS.get(reply_mode, FIRST_EVENT_INTERVAL),
                iter(STREAMS[protocol][1:] if reply_mode in EVENT_INTERVALS else [STREAM_TAILS[protocol]]),
            )

    def schedule_events(self, interval, events):
        def write_event():
            if not self.transport.is_closing() and (event := next(events, None)):
                self.transport.write(event)
                self.schedule_events(interval, events)

        asyncio.get_running_loop().call_later(interval, write_event)


async def main(port, certificate=None):
    context = None
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
    server = await asyncio.get_running_loop().create_server(
        MockProvider, "127.0.0.1", int(port), ssl=context, backlog=2048
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
