"""Simulates a provider: replies or fails as each request's script specifies, and validates requests."""

import asyncio
import json
import random
import re
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from tests.support.provider import make_error_reply
from tests.support.replies import ScriptedCall, ScriptedReply

SCRIPT_HEADER = "x-script"
REPLY_KINDS = ("text", "text", "call", "call", "plan", "image tool")
FAULTS = (
    "reset",
    "reset midway",
    "early end",
    "garbage",
    "not HTTP",
    "bad chunk",
    "429",
    "503",
    "stall",
    "trickle",
)
CONVERSATION_TAG = re.compile(r"conversation-\d+")

_PADDING = b": " + b"." * 2**19 + b"\n\n"


@dataclass
class RequestScript:
    """Specifies the reply and the fault for one request."""

    tag: str
    number: int
    reply_kind: str
    fault: str | None
    is_padded: bool
    """Whether the response exceeds the socket buffers, so that a slow client causes backpressure."""
    is_completed: bool = False
    """Whether the provider sent the end of its last response."""
    prompt: tuple | None = None
    """The top-level fields and the history of the last upstream request."""

    @property
    def id(self):
        return f"{self.tag}-{self.number}"


class FaultInjector:
    def __init__(self, provider, report):
        self._provider, self._report = provider, report
        provider.default = self._handle_request
        self.scripts = {}
        """The current script of each conversation, by tag."""
        self.cached_prompts = {}
        """The prompt that each conversation's next request must extend, by tag."""

    async def _handle_request(self, request):
        self._provider.requests.clear()
        if SCRIPT_HEADER not in request.headers:
            return "A picture."  # a subrequest from the vision stage
        tag = request.headers[SCRIPT_HEADER].rpartition("-")[0]
        script = self.scripts[tag]
        if script.id != request.headers[SCRIPT_HEADER]:
            return make_error_reply(503, "The client has disconnected")(request)
        body_text = request.body.decode()
        self._report.record_check(
            "session",
            set(CONVERSATION_TAG.findall(body_text)) == {tag},
            f"{script.id} contains another conversation's text",
        )
        is_internal_round = f'"look-{script.id}"' in body_text
        self._check_prefix(script, request, is_internal_round)
        rng, reply = random.Random(script.id), _build_reply(script, body_text, is_internal_round)
        is_last_round = script.reply_kind != "image tool" or is_internal_round
        fault = script.fault if is_last_round or rng.random() < 0.5 else None
        self._report.counts[f"provider: {fault or 'no fault'}"] += 1
        self._report.counts["internal tool rounds"] += is_internal_round
        if fault in ("429", "503"):
            return make_error_reply(int(fault), "Try later", **{"Retry-After": "1"})(request)
        if fault in ("reset", "not HTTP"):
            request.request.transport.write(rng.randbytes(200) if fault == "not HTTP" else b"")
            request.request.transport.abort()
            return web.Response()
        return await _send_response(request, reply, script, fault, rng, is_last_round)

    def _check_prefix(self, script, request, is_internal_round):
        fields = {name: value for name, value in request.json.items() if value is not request.history}
        script.prompt = fields, request.history
        if cached_prompt := self.cached_prompts.get(script.tag):
            cached_fields, cached_history = cached_prompt
            changed = [name for name in cached_fields | fields if cached_fields.get(name) != fields.get(name)]
            changed += [
                f"message {index}"
                for index, message in enumerate(cached_history)
                if [message] != request.history[index : index + 1]
            ]
            self._report.record_check(
                "prefix", not changed, f"{script.id} changes {changed[:3]} of {len(cached_history)} messages"
            )
        if not is_internal_round:  # a retry restarts without the internal round
            self.cached_prompts[script.tag] = script.prompt


def _build_reply(script, body_text, is_internal_round):
    def make_bash_arguments(name):
        return {"description": "Check", "command": f"{name} {script.tag}"}

    calls = []
    if script.reply_kind in ("call", "plan"):
        calls.append(ScriptedCall("bash", make_bash_arguments("ls"), f"bash-{script.id}"))
    if script.reply_kind == "plan":
        steps = [{"id": "test", "tool": "bash", "arguments": make_bash_arguments("pytest")}]
        calls.append(ScriptedCall("plan_ahead", {"steps": steps}, f"plan-{script.id}"))
    if script.reply_kind == "image tool" and not is_internal_round:
        arguments = {
            "image": re.search(r"gearbox-image:[0-9a-f]{12}", body_text)[0],
            "question": "What is it?",
        }
        calls.append(ScriptedCall("understand_image", arguments, f"look-{script.id}"))
        return ScriptedReply("", calls, "Let me look.", id=f"first-{script.id}")
    return ScriptedReply(f"Reply {script.id}.", calls, "Hm.", id=script.id)


async def _send_response(request, reply, script, fault, rng, is_last_round):
    if request.json.get("stream"):
        parts = reply.events(request.protocol, request.json)
        parts[1:1] = [_PADDING] * script.is_padded
    else:
        body = json.dumps(reply.body(request.protocol, request.json)).encode()
        parts = [body[start : start + 64] for start in range(0, len(body), 64)]
    # A Chat reply is complete three events before the stream ends, so the fault must come earlier.
    fault_index = rng.randint(1, len(parts) - 3)
    if fault in ("reset midway", "early end", "garbage", "bad chunk"):
        tail = rng.randbytes(100) + b"\n\ndata: {]\n\n" if fault == "garbage" else parts[fault_index][:20]
        parts[fault_index:] = [tail]
    else:
        script.is_completed = is_last_round
    if not request.json.get("stream") and fault in (None, "garbage", "early end"):
        return web.Response(body=b"".join(parts), content_type="application/json")
    response = web.StreamResponse()
    response.content_type = "text/event-stream" if request.json.get("stream") else "application/json"
    with suppress(ConnectionError):
        await response.prepare(request.request)
        for index, part in enumerate(parts):
            if fault == "stall" and index == fault_index:
                await asyncio.sleep(rng.uniform(0.1, 1))
            split_offset = rng.randint(1, len(part)) if fault == "trickle" else len(part)
            await response.write(part[:split_offset])
            if split_offset < len(part):
                await asyncio.sleep(0.005)
                await response.write(part[split_offset:])
    if fault == "bad chunk" and request.request.transport:
        await asyncio.sleep(0.005)
        with suppress(AttributeError):  # the connection may have closed during the sleep
            request.request.transport.write(b"zz\r\n")
    if fault == "reset midway" and request.request.transport:
        request.request.transport.abort()
    return response
