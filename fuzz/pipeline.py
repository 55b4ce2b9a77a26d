"""Fuzz targets that run every stage on mutated requests, provider responses and chat commands."""

import json
import secrets
from functools import cache

from fuzz.harness import FuzzHarness
from proxy.providers.recording_transport import BufferedResponse
from tests.support.client import ClientReply, FakeClient
from tests.support.provider import PATHS
from tests.support.replies import ScriptedCall, ScriptedReply, read_reply

PROTOCOLS = list(PATHS)
DSH_HEADERS = {"user-agent": "deepseek-harness/1"}
SESSION_LOG = {
    "session": {"parentSession": "parent"},
    "events": [
        {
            "type": "user/message",
            "data": {"source": {"kind": "plugin"}, "content": [{"type": "text", "text": "A notice"}]},
        }
    ],
}
USER_MESSAGES = (
    "Fix the failing test",
    "/gear fast\nFix it",
    "This is an automatically generated checkpoint <compacted-summary>So far</compacted-summary>",
    "Your parent agent id is 7",
    "You are now acting as a compaction engine",
)
BASH_CALL = ScriptedCall("bash", {"command": "pytest"}, "call_bash")
PLAN_CALL = ScriptedCall(
    "plan_ahead", {"steps": [{"id": "a", "tool": "bash", "arguments": {"command": "ls"}}]}, "call_plan"
)
IMAGE_CALL = ScriptedCall("understand_image", {"image": "gearbox-image:0", "question": "What?"}, "call_look")

get_harness = cache(FuzzHarness)


def fuzz_requests(fuzz_input):
    """Check that any JSON request gets status 200 or 4xx, and that each upstream body is valid JSON."""
    protocol, upstream = fuzz_input.pick_value(PROTOCOLS), fuzz_input.pick_value(PROTOCOLS)
    client = _make_client(fuzz_input, protocol)
    client.add_message(fuzz_input.pick_value(USER_MESSAGES), *[b"image"] * (fuzz_input.consume_int(8) == 1))
    for _ in range(fuzz_input.consume_int(3)):
        turn, _ = read_reply(
            protocol, _encode_reply(ScriptedReply("Looking", [BASH_CALL], "Hm", id="a"), protocol)
        )
        client.history, client.last_reply = client.history + turn, ClientReply(200, {}, b"", turn, None)
        client.add_tool_results("1 passed")
        if fuzz_input.consume_int(2):
            client.add_message(fuzz_input.pick_value(USER_MESSAGES))
    body = fuzz_input.mutate_json(
        client.body() | ({"dsh_session_log": SESSION_LOG} if fuzz_input.consume_int(2) else {})
    )
    responses = [BufferedResponse([_encode_reply(ScriptedReply("Done", id="b"), upstream)]) for _ in range(4)]
    status, _ = get_harness().send_request(
        protocol, upstream, json.dumps(body).encode(), responses, client.headers
    )
    assert status == 200 or 400 <= status < 500, status
    for upstream_body in get_harness().upstream_bodies:
        json.loads(upstream_body)


def fuzz_replies(fuzz_input):
    """Check that any provider response is relayed, translated or reported as a 502."""
    _send_mutated_replies(fuzz_input, [ScriptedReply("Looking", [BASH_CALL], "Hm", id="a")])


def fuzz_rounds(fuzz_input):
    """Check the same as `fuzz_replies` when the model calls internal tools and the rounds are merged."""
    first_reply = ScriptedReply(
        "Looking",
        fuzz_input.pick_value(([IMAGE_CALL], [BASH_CALL, PLAN_CALL], [PLAN_CALL, BASH_CALL, IMAGE_CALL])),
        "Hm",
        id="a",
    )
    _send_mutated_replies(
        fuzz_input,
        [first_reply, ScriptedReply("Done", fuzz_input.pick_value(([], [BASH_CALL], [IMAGE_CALL])), id="b")],
    )


_VALID_COMMAND_VALUES = {
    "/gear": (" max", " off"),
    "/effort": (" max", " off", "\tlow "),
    "/intent": (" direct", " off"),
    "/gearbox": ("",),
}


def fuzz_commands(fuzz_input):
    """Check that a chat command is never sent upstream, whatever text surrounds it."""
    protocol, upstream = fuzz_input.pick_value(PROTOCOLS), fuzz_input.pick_value(PROTOCOLS)
    client = _make_client(fuzz_input, protocol)
    for _ in range(1 + fuzz_input.consume_int(4)):
        name = fuzz_input.pick_value(("/gear", "/GEAR", "/effort", "/intent", "/gearbox"))
        value = fuzz_input.pick_value(_VALID_COMMAND_VALUES[name.lower()])
        suffix = fuzz_input.pick_value(("", "\n", "\r\nGo on", f"\n{fuzz_input.consume_text()}")).replace(
            "/", ""
        )
        # An invalid value makes a longer message ordinary text, so it is generated only on its own.
        arguments = fuzz_input.pick_value((value + suffix, value + suffix, "", " turbo"))
        command = fuzz_input.pick_value(("", " ", "\n")) + name + arguments
        line = name + value  # beside other text, a block with more lines is an attachment
        client.add_message(
            *fuzz_input.pick_value(([command], ["Hello"], [line, "More"], ["<system-reminder>", command]))
        )
        responses = [BufferedResponse([_encode_reply(ScriptedReply("Done", id="b"), upstream)])]
        client.fields["stream"] = False
        status, data = get_harness().send_request(
            protocol, upstream, json.dumps(client.body()).encode(), responses, client.headers
        )
        assert status == 200, data
        for upstream_body in get_harness().upstream_bodies:
            assert not any(
                marker in upstream_body.lower() for marker in (b"/gear", b"/effort", b"/intent", b"[gearbox]")
            )
        client.history += read_reply(protocol, data)[0]


def _send_mutated_replies(fuzz_input, scripted_replies):
    protocol, upstream = fuzz_input.pick_value(PROTOCOLS), fuzz_input.pick_value(PROTOCOLS)
    client = _make_client(fuzz_input, protocol)
    client.add_message("Hello")
    mutated_reply, streamed = (
        fuzz_input.pick_value(scripted_replies),
        client.fields["stream"] != (fuzz_input.consume_int(8) == 1),
    )
    responses = []
    for scripted_reply in scripted_replies:
        mutate = fuzz_input.mutate_json if scripted_reply is mutated_reply else lambda value: value
        if streamed:
            payloads = [
                event.partition(b"data: ")[2] for event in scripted_reply.events(upstream, client.fields)
            ]
            events = mutate([json.loads(payload) for payload in payloads if payload[:1] == b"{"])
            data = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
            data += b"data: [DONE]\n\n" * (upstream == "chat")
        else:
            data = json.dumps(mutate(scripted_reply.body(upstream, client.fields))).encode()
        data = fuzz_input.mutate_bytes(data) if fuzz_input.consume_int(4) == 1 else data
        responses.append(BufferedResponse(fuzz_input.split_chunks(data), streamed))
    status, _ = get_harness().send_request(
        protocol, upstream, json.dumps(client.body()).encode(), responses, client.headers
    )
    assert status in (200, 502), status


def _make_client(fuzz_input, protocol):
    session, headers = (
        fuzz_input.pick_value((secrets.token_hex(8), None)),
        fuzz_input.pick_value((DSH_HEADERS, {})),
    )
    options = {
        "effort": fuzz_input.pick_value((None, "high", "off")),
        "stream": fuzz_input.pick_value((True, False)),
    }
    return FakeClient(None, protocol, session=session, headers=headers, **options)


def _encode_reply(scripted_reply, protocol):
    return json.dumps(scripted_reply.body(protocol, {"model": "m"})).encode()
