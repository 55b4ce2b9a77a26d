"""Encodes and decodes model replies in each protocol, independently of Gearbox's code."""

import json
from dataclasses import dataclass, field
from itertools import count

_id_counter = count(1)


@dataclass
class ScriptedCall:
    name: str
    arguments: dict
    id: str = field(default_factory=lambda: f"call_{next(_id_counter)}")


@dataclass
class ScriptedReply:
    """A model reply. `usage` is the (uncached, cached, output) token counts, or None to omit usage."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    usage: tuple | None = (100, 900, 20)
    id: str = field(default_factory=lambda: f"reply{next(_id_counter)}")

    def body(self, protocol, request):
        return _BODY_BUILDERS[protocol](self, request)

    def events(self, protocol, request):
        """Returns the encoded SSE events of the reply."""
        events = _EVENT_BUILDERS[protocol](self.body(protocol, request))
        if protocol == "chat":
            return [f"data: {json.dumps(event)}\n\n".encode() for event in events] + [b"data: [DONE]\n\n"]
        return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def make_tool_call(name, /, **arguments):
    """Returns a reply with one tool call and the thinking that DeepSeek requires in the history."""
    return ScriptedReply(calls=[ScriptedCall(name, arguments)], thinking="Next step.")


def _split_in_half(text):
    return [part for part in (text[: len(text) // 2], text[len(text) // 2 :]) if part]


def _build_messages_body(reply, request):
    content = [{"type": "thinking", "thinking": reply.thinking, "signature": f"sig-{reply.id}"}] * bool(
        reply.thinking
    )
    content += [{"type": "text", "text": reply.text}] * bool(reply.text)
    content += [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        for call in reply.calls
    ]
    keys = "input_tokens", "cache_read_input_tokens", "output_tokens"
    return {
        "id": f"msg_{reply.id}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "usage": dict(zip(keys, reply.usage or (), strict=False)),
    }


def _build_messages_events(body):
    usage = dict(body["usage"])
    final_usage = {"output_tokens": usage.pop("output_tokens")} if usage else {}
    start_message = {
        **body,
        "content": [],
        "stop_reason": None,
        "usage": usage | dict.fromkeys(final_usage, 1),
    }
    yield {"type": "message_start", "message": start_message}
    for index, block in enumerate(body["content"]):
        type_name = block["type"]
        if type_name == "tool_use":
            start = {**block, "input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": part}
                for part in _split_in_half(json.dumps(block["input"]))
            ]
        else:
            start = {"type": type_name, type_name: ""}
            deltas = [
                {"type": f"{type_name}_delta", type_name: part} for part in _split_in_half(block[type_name])
            ]
            deltas += [{"type": "signature_delta", "signature": block.get("signature")}] * (
                type_name == "thinking"
            )
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": final_usage}
    yield {"type": "message_stop"}


def _build_chat_body(reply, request):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in reply.calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
    body = {
        "id": f"chatcmpl-{reply.id}",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
    }
    if reply.usage:
        fresh, cached, output = reply.usage
        totals = {
            "prompt_tokens": fresh + cached,
            "completion_tokens": output,
            "total_tokens": sum(reply.usage),
        }
        body["usage"] = totals | {"prompt_tokens_details": {"cached_tokens": cached}}
    return body | {"choices": [choice]}


def _build_chat_events(body):
    common_fields = {key: body[key] for key in ("id", "created", "model")} | {
        "object": "chat.completion.chunk"
    }
    (choice,) = body["choices"]
    message, deltas = choice["message"], [{"role": "assistant"}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: part} for part in _split_in_half(message.get(name) or "")]
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        )
        parts = _split_in_half(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in parts]
    yield from (
        common_fields | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas
    )
    yield common_fields | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if "usage" in body:
        yield common_fields | {"choices": [], "usage": body["usage"]}


def _build_responses_body(reply, request):
    reasoning_item = {
        "id": f"rs_{reply.id}",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": reply.thinking}],
    }
    text = {
        "id": f"msg_{reply.id}",
        "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
    }
    output = [{"type": "reasoning", **reasoning_item}] * bool(reply.thinking)
    output += [{"type": "message", "role": "assistant", "status": "completed", **text}] * bool(reply.text)
    for call in reply.calls:
        function = {"call_id": call.id, "name": call.name, "arguments": json.dumps(call.arguments)}
        output.append({"type": "function_call", "id": f"fc_{call.id}", **function})
    body = {"id": f"resp_{reply.id}", "object": "response", "created_at": 1, "model": request["model"]}
    if reply.usage:
        fresh, cached, output_tokens = reply.usage
        totals = {
            "input_tokens": fresh + cached,
            "output_tokens": output_tokens,
            "total_tokens": sum(reply.usage),
        }
        body["usage"] = totals | {"input_tokens_details": {"cached_tokens": cached}}
    return body | {"status": "completed", "output": output, "tools": request.get("tools", [])}


def _build_responses_events(body):
    events = [("created", {"response": {**body, "status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(body["output"]):
        position = {"output_index": index, "item_id": item["id"]}
        empty = {"arguments": ""} if "arguments" in item else {"content": []}
        events.append(("output_item.added", {"output_index": index, "item": item | empty}))
        events += [
            ("function_call_arguments.delta", position | {"delta": part})
            for part in _split_in_half(item.get("arguments", ""))
        ]
        for part in item.get("content", ()):
            position["content_index"] = 0
            events.append(("content_part.added", position | {"part": {**part, "text": ""}}))
            events += [
                (f"{part['type']}.delta", position | {"delta": piece})
                for piece in _split_in_half(part["text"])
            ]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": body}))
    return [
        {"type": f"response.{type_name}", "sequence_number": number, **fields}
        for number, (type_name, fields) in enumerate(events)
    ]


_BODY_BUILDERS = {
    "messages": _build_messages_body,
    "chat": _build_chat_body,
    "responses": _build_responses_body,
}
_EVENT_BUILDERS = {
    "messages": _build_messages_events,
    "chat": _build_chat_events,
    "responses": _build_responses_events,
}


def read_reply(protocol, data):
    """Returns the history messages and the usage in `data`, a streamed or non-streamed response body."""
    if data.lstrip().startswith(b"{"):
        body = json.loads(data)
    else:
        lines = [
            line[5:] for line in data.splitlines() if line.startswith(b"data:") and b"[DONE]" not in line[:13]
        ]
        body = _EVENT_MERGERS[protocol]([json.loads(line) for line in lines])
    if protocol == "messages":
        return [{"role": "assistant", "content": body["content"]}], body["usage"]
    return body["output"] if protocol == "responses" else [body["choices"][0]["message"]], body.get("usage")


def _merge_messages_events(events):
    assert [event["type"] for event in events].count("message_start") == 1
    assert events[-1]["type"] == "message_stop"
    content, usage = [], {}
    for event in events:
        usage |= event.get("message", event).get("usage", {})
        if event["type"] == "content_block_start":
            assert event["index"] == len(content)
            content.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            ((name, part),) = (item for item in event["delta"].items() if item[0] != "type")
            content[event["index"]][name] = content[event["index"]].get(name, "") + part
    for block in content:
        if "partial_json" in block:
            block["input"] = json.loads(block.pop("partial_json"))
    return {"content": content, "usage": usage}


def _merge_chat_events(events):
    choices = [choice for event in events for choice in event["choices"]]
    assert sum(bool(choice.get("finish_reason")) for choice in choices) == 1
    message, calls = {"role": "assistant", "content": None}, {}
    for delta in (choice["delta"] for choice in choices):
        for name in ("content", "reasoning_content"):
            if delta.get(name):
                message[name] = (message.get(name) or "") + delta[name]
        if delta.get("reasoning_details"):
            message.setdefault("reasoning_details", []).extend(delta["reasoning_details"])
        for call in delta.get("tool_calls", ()):
            if (index := call.pop("index")) in calls:
                calls[index]["function"]["arguments"] += call["function"]["arguments"]
            else:
                assert index == len(calls)
                calls[index] = call
    message |= {"tool_calls": list(calls.values())} if calls else {}
    return {"choices": [{"message": message}], "usage": events[-1].get("usage")}


def _merge_responses_events(events):
    assert events[-1]["type"] == "response.completed"
    done_events = [event for event in events if event["type"] == "response.output_item.done"]
    assert [event["output_index"] for event in done_events] == list(range(len(done_events)))
    assert [event["item"] for event in done_events] == events[-1]["response"]["output"]
    return events[-1]["response"]


_EVENT_MERGERS = {
    "messages": _merge_messages_events,
    "chat": _merge_chat_events,
    "responses": _merge_responses_events,
}
