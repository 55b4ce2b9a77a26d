"""Deterministic conversations that produce every stored name and every generated prompt text.

A scenario drives Gearbox over HTTP and returns its client with the next request prepared, or None if only
the stored state matters. `capture.py` records what Gearbox sends upstream for that request.
"""

import asyncio
import json
import re
from collections import deque
from functools import partial
from itertools import count, product

from tests.support.client import BASH
from tests.support.provider import PATHS, make_error_reply
from tests.support.replies import ScriptedCall, ScriptedReply

READER_MODEL = "vision-reader"
DSH_HEADERS = {"user-agent": "deepseek-harness/0.2.1"}
PAIR_UPSTREAMS = {
    **{f"deepseek-{protocol}": ("deepseek", protocol, "deepseek-v4-pro") for protocol in PATHS},
    "anthropic": ("anthropic", "messages", "claude-sonnet-4-6"),
    "gemini": ("gemini", "chat", "gemini-3.5-flash"),
    "openai": ("openai", "responses", "gpt-5.5"),
}
"""The provider, protocol and model of each route. DeepSeek's model is text-only; the others sign thinking."""


def build_routes():
    stages = {"sections": [{"name": "rules", "text": "Be brief."}], "vision": {"reader": "reader"}}
    routes = {
        name: {"upstream": {"provider": provider, "protocols": [protocol]}, **stages}
        for name, (provider, protocol, _) in PAIR_UPSTREAMS.items()
    }
    # The short gear text keeps the samples small. The protocol pairs use the built-in text.
    stages["gear"] = {"fast": {"text": "Work fast."}}
    return routes | {
        "default": stages,
        "reader": {"upstream": {"model": READER_MODEL}, "models": {READER_MODEL: {"images": True}}},
        "plans": {"plans": {"mode": "on"}},
        "diverting": {"intent": {"strategy": "direct", "routes": {"direct": "secondary"}}},
        "primary": {"fallback": ["secondary"]},
        "secondary": {"upstream": {"model": "deepseek-v4-pro"}},
        "generic": {"upstream": {"provider": None, "protocols": ["chat", "messages"]}, **stages},
    }


class SignedReply(ScriptedReply):
    """A reply with the opaque reasoning state that OpenAI and Gemini require back."""

    def body(self, protocol, request):
        body = super().body(protocol, request)
        if protocol == "responses":
            body["output"][0]["encrypted_content"] = f"encrypted-{self.id}"
        elif protocol == "chat":
            call = body["choices"][0]["message"]["tool_calls"][0]
            call["extra_content"] = {"google": {"thought_signature": f"signature-{self.id}"}}
        return body


class CacheWriteReply(ScriptedReply):
    """A reply whose usage has the count of cache-write tokens that only Messages reports."""

    def body(self, protocol, request):
        body = super().body(protocol, request)
        if protocol == "messages":
            body["usage"]["cache_creation_input_tokens"] = 50
        return body


class ScenarioContext:
    """Scripts the provider for one scenario, with reply and call IDs that depend only on `name`."""

    def __init__(self, gearbox, name):
        self.gearbox, self.name = gearbox, name
        self.replies, self.reader_replies = deque(), deque()
        self._counter = count(1)
        gearbox.provider.default = self._get_reply

    def create_agent(self, protocol, route="default", **options):
        return self.gearbox.create_client(protocol, **{"session": self.name, "base": f"/r/{route}"} | options)

    def build_reply(self, text="", calls=(), reply_type=CacheWriteReply):
        reply_id = f"{self.name}-{next(self._counter)}"
        calls = [ScriptedCall(*call, f"call_{reply_id}_{index}") for index, call in enumerate(calls)]
        return reply_type(text, calls, "Thinking." if calls else "", id=reply_id)

    def build_image_question(self, request, other_calls=()):
        arguments = {"image": re.search("gearbox-image:[0-9a-f]{12}", request.text)[0], "question": "Colour?"}
        return self.build_reply("Looking.", [("understand_image", arguments), *other_calls])

    def _get_reply(self, request):
        if request.json["model"] == READER_MODEL:
            reply = self.reader_replies.popleft() if self.reader_replies else "A red dialog"
        else:
            reply = self.replies.popleft() if self.replies else self.build_reply(f"Answer in {self.name}.")
        return reply(request) if callable(reply) else reply


async def send_message(client, *parts):
    reply = await client.send_message(*parts)
    assert reply.status == 200, reply.data


def append_irregular_turn(client):
    """Appends the content for which a translation generates text or IDs."""
    call_id = "functions.bash:0"
    if client.protocol == "messages":
        call = {"type": "tool_use", "id": "toolu_search", "name": "bash", "input": {}}
        reference = {"type": "tool_reference", "tool_name": "bash"}
        result = {"type": "tool_result", "tool_use_id": "toolu_search", "content": [reference]}
        changes = [{"type": kind, "tool": {"name": "bash"}} for kind in ("tool_removal", "tool_addition")]
        client.history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        client.history.append({"role": "system", "content": changes})
    elif client.protocol == "chat":
        call = {"id": call_id, "type": "function", "function": {"name": "bash", "arguments": '{"comm'}}
        client.history.append({"role": "assistant", "content": None, "tool_calls": [call]})
        client.history.append({"role": "tool", "tool_call_id": call_id, "content": "Invalid"})
    else:
        call = {"type": "function_call", "call_id": call_id, "name": "bash", "arguments": '{"comm'}
        client.history += [call, {"type": "function_call_output", "call_id": call_id, "output": "Invalid"}]
    role = "system" if client.protocol == "messages" else "developer"
    client.history.append({"role": role, "content": "The sandbox is read-only."})


async def run_protocol_pair(context, protocol, route):
    provider_name, _, model = PAIR_UPSTREAMS[route]
    is_text_only = provider_name == "deepseek"
    client = context.create_agent(protocol, route, model=model, effort="high" if is_text_only else None)
    calls = [("bash", {"command": "ls"}), ("bash", {"command": "screenshot"})]
    if is_text_only:
        # One round that the client never receives, then one that mixes the internal call with the client's.
        context.replies += (
            context.build_image_question,
            partial(context.build_image_question, other_calls=calls),
        )
        if protocol == "messages":
            client.system = [client.block(client.system), client.block(b"logo")]
    else:
        context.replies.append(context.build_reply("Checking.", calls, SignedReply))
    await send_message(client, "Fix the crash in this dialog: é 中", b"dialog")
    client.add_tool_results("No such file", [b"screenshot"], is_error=True)
    append_irregular_turn(client)
    await send_message(client, "Continue")
    await send_message(client, "/gear max" if is_text_only else "/effort low")
    await send_message(client, "Continue again")
    client.add_message("Finish")
    return client


async def run_settings_change(context):
    client = context.create_agent("chat", "secondary")
    await send_message(client, "/gear fast\nFix the crash in the parser")
    await send_message(client, "/strategy direct\nContinue")
    await send_message(client, "/gear max\nContinue again")
    client.add_message("Finish")
    return client


async def run_without_id(context, protocol, images=(), turn_count=2):
    client = context.create_agent(protocol, session=None, model="deepseek-v4-pro")
    await send_message(client, f"/gear fast\nHello from {context.name}", *images)
    for index in range(1, turn_count):
        await send_message(client, f"Message {index} of {context.name}")
    client.add_message("Finish")
    return client


async def run_system_prompt_change(context):
    client = await run_without_id(context, "chat")
    client.system = "You are a coding agent. The date has changed."
    return client


async def run_truncation(context):
    client = await run_without_id(context, "messages", turn_count=4)
    client.history[:3] = [{"role": "user", "content": "A summary by the client"}]
    return client


async def run_compaction(context, turn_count):
    client = await run_without_id(context, "messages")
    client.history.pop()
    context.replies.append(summary := context.build_reply(f"The summary of {context.name}."))
    await send_message(client, "You are now acting as a compaction engine.")
    client.history = []
    checkpoint = f"<compacted-summary>{summary.text}</compacted-summary>"
    client.add_message(f"This is an automatically generated checkpoint.\n{checkpoint}")
    for _ in range(turn_count):
        await client.send()
        client.add_message("Continue")
    return client


async def run_server_history(context):
    client = context.create_agent("responses", session=None, model="deepseek-v4-pro", stream=False)
    context.replies.append(partial(context.build_image_question, other_calls=[("bash", {"command": "ls"})]))
    await send_message(client, "Describe this", b"chart")
    client.fields["previous_response_id"] = json.loads(client.last_reply.data)["id"]
    client.history = []
    client.add_tool_results("README.md")
    return client


async def run_local_reply_id(context):
    client = context.create_agent("responses", stream=False)
    for text in ("Hello", "/gear fast"):
        await send_message(client, text)
        client.fields["previous_response_id"] = json.loads(client.last_reply.data)["id"]
        client.history = []
    client.add_message("Finish")
    return client


async def run_subagent(context):
    await send_message(context.create_agent("messages", session="parent"), "/gear fast\nDelegate")
    client = context.create_agent("messages", headers=DSH_HEADERS)
    client.fields["dsh_session_log"] = {"session": {"parentSession": "parent", "origin": "subagent"}}
    await send_message(client, "Hello")
    client.add_message("Finish")
    return client


async def run_hashed_id(context):
    client = context.create_agent("chat", session="x" * 300)
    await send_message(client, "/gear fast\nHello")
    client.add_message("Finish")
    return client


async def run_plan(context, protocol, step_count):
    """Stops after `step_count` of the 3 planned steps."""
    conditions = [{"contains": "ok"}, {"exit_code": 2, "equals": "no"}, {"json": {"path": "a", "value": 1}}]
    outputs = ["ok\n", "no\n[exit code: 2]", '{"a": 1}', "done"]
    steps = [
        {"id": f"step{index}", "tool": "bash", "arguments": {"command": f"make {index}"}, "when": condition}
        for index, condition in enumerate(conditions)
    ]
    client = context.create_agent(protocol, "plans", headers=DSH_HEADERS, effort="high", tools={"bash": BASH})
    context.replies.append(
        context.build_reply("", [("bash", {"command": "ls"}), ("plan_ahead", {"steps": steps})])
    )
    await send_message(client, "Hello")
    for output in outputs[:step_count]:
        assert "plans" in (await client.send_tool_results(output)).applied
    client.add_tool_results(outputs[step_count])
    return client


async def run_late_reading(context):
    client = context.create_agent("chat", model="deepseek-v4-pro")
    context.reader_replies += make_error_reply(500, "Unavailable"), "The late text"
    await send_message(client, {"type": "image_url", "image_url": {"url": "https://images.invalid/late.png"}})
    async with asyncio.timeout(20):
        while not any(
            (record["purpose"], record["outcome"], record["session"]) == ("reader", "ok", context.name)
            for record in await context.gearbox.get_records()
        ):
            await asyncio.sleep(0.01)
    await send_message(client, "Continue")
    # The rewind removes the pinned note, so the text must come from the stored reading.
    del client.history[-2:]
    client.add_message("Continue differently")
    return client


async def run_route_change(context, route, replies=()):
    client = context.create_agent("chat", route)
    context.replies += replies
    await send_message(client, "Hello")
    client.add_message("Finish")
    return client


async def run_learned_instruction(context):
    client = context.create_agent("messages", effort="high")
    await send_message(client, "Hello")
    client.add_message("Finish")
    return client


async def run_rejection(context, message, protocol="chat", route="generic", is_continued=True, **options):
    """The provider rejects one request with `message`, and Gearbox stores an override."""
    client = context.create_agent(protocol, route, **{"model": context.name, "effort": "high"} | options)
    client.fields["max_tokens"] = 4096
    if context.name == "override-role":
        client.history.append({"role": "developer", "content": "Use tabs."})
    context.replies += context.build_reply("", [("bash", {"command": "ls"})]), make_error_reply(400, message)
    await send_message(client, "Hello", *[b"photo"] * (context.name == "override-image"))
    assert (await client.send_tool_results("A lone surrogate: \ud800")).status == 200
    client.add_message("Finish")
    return client if is_continued else None


def bind_rejection(message, **options):
    return partial(run_rejection, message=message, **options)


SCENARIOS = {
    **{
        f"{protocol}-to-{route}": partial(run_protocol_pair, protocol=protocol, route=route)
        for protocol, route in product(PATHS, PAIR_UPSTREAMS)
    },
    **{f"no-id-{protocol}": partial(run_without_id, protocol=protocol) for protocol in PATHS},
    **{f"no-id-image-{name}": partial(run_without_id, protocol=name, images=[b"photo"]) for name in PATHS},
    "no-id-first-reply": partial(run_without_id, protocol="chat", turn_count=1),
    "no-id-new-system-prompt": run_system_prompt_change,
    "no-id-truncated": run_truncation,
    "no-id-at-compaction": partial(run_compaction, turn_count=0),
    "no-id-after-compaction": partial(run_compaction, turn_count=2),
    "no-id-server-history": run_server_history,
    "settings-change": run_settings_change,
    "local-reply-id": run_local_reply_id,
    "subagent": run_subagent,
    "hashed-id": run_hashed_id,
    "plan-unstarted": partial(run_plan, protocol="responses", step_count=0),
    "plan-pending": partial(run_plan, protocol="messages", step_count=2),
    "plan-finished": partial(run_plan, protocol="chat", step_count=3),
    "late-reading": run_late_reading,
    "diverted": partial(run_route_change, route="diverting"),
    "fallback": partial(run_route_change, route="primary", replies=[make_error_reply(503, "Busy")]),
    "learned-instruction": run_learned_instruction,
    "override-role": bind_rejection("Unknown variant developer, expected one of system, user"),
    "override-surrogate": bind_rejection("Lone leading surrogate in hex escape"),
    "override-reasoning": bind_rejection("reasoning_content is missing"),
    "override-signature": bind_rejection("Invalid signature in thinking block", protocol="messages"),
    "override-field": bind_rejection(
        "Unsupported parameter: max_tokens", protocol="messages", route="gemini"
    ),
    "override-dialect": bind_rejection(
        "thinking.type.enabled is not supported for this model. "
        "Use thinking.type.adaptive and output_config.effort to control thinking behavior.",
        protocol="messages",
    ),
    "override-levels": bind_rejection("reasoning_effort must be one of: low, medium"),
    "override-chat-tools": bind_rejection(
        "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
    ),
    "override-tools": bind_rejection("Tool names must be unique", route="plans", is_continued=False),
    # Format 1 also stored these three after one request's own mistake, so an upgrade may discard them.
    "override-image": bind_rejection("Image input is not supported", is_continued=False),
    "override-effort": bind_rejection("Unknown parameter: reasoning_effort", is_continued=False),
    "override-limit": bind_rejection(
        "This model supports at most 2048 completion tokens", is_continued=False
    ),
}
