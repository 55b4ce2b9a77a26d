"""One reply as each protocol's provider would send it, and as each official client would assemble it."""

import json
from dataclasses import dataclass, field
from itertools import permutations, zip_longest

import anthropic.types
import msgspec
import openai
from anthropic.lib.streaming._messages import accumulate_event
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from proxy.messages.quirks import Quirks
from proxy.protocols.translation import Translator

PAIRS = list(permutations(["messages", "chat", "responses"], 2))
MESSAGES_EVENT = TypeAdapter(anthropic.types.RawMessageStreamEvent)
RESPONSES_EVENT = TypeAdapter(ResponseStreamEvent)


@dataclass
class ReplyContent:
    thinking: str = ""
    text: str = ""
    calls: list = field(default_factory=list)
    """Each is an id, a name and arguments."""
    is_truncated: bool = False
    usage: tuple = (100, 60, 7)
    """The whole prompt, its cached part, and the output."""


def split_text(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def dump_json(value):
    return json.dumps(value, ensure_ascii=False)


def merge_event_lists(event_lists, interleave):
    rows = zip_longest(*event_lists) if interleave else event_lists
    return [event for row in rows for event in row if event]


def make_chunk(finish=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {"id": "r1", "model": "m", "created": 1, "choices": choices}


def make_call_chunk(index=None, id=None, name=None, arguments=None, **extra_fields):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **extra_fields}
    return make_chunk(tool_calls=[{key: value for key, value in call.items() if value is not None}])


def make_chat_reply(content, size, interleave):
    prompt, cached, output = content.usage
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    finish = "length" if content.is_truncated else "tool_calls" if content.calls else "stop"
    calls = [
        {"id": id, "function": {"name": name, "arguments": dump_json(args)}}
        for id, name, args in content.calls
    ]
    message = {"content": content.text, "reasoning_content": content.thinking, "tool_calls": calls}
    body = make_chunk() | {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
    event_lists = [
        [
            make_call_chunk(index, id, name, ""),
            *(
                make_call_chunk(index, "", "", text_fragment)
                for text_fragment in split_text(dump_json(args), size)
            ),
        ]
        for index, (id, name, args) in enumerate(content.calls)
    ]
    return body, [
        make_chunk(role="assistant", content=""),
        *(
            make_chunk(reasoning_content=text_fragment, content=None)
            for text_fragment in split_text(content.thinking, size)
        ),
        *(make_chunk(content=text_fragment) for text_fragment in split_text(content.text, size)),
        *merge_event_lists(event_lists, interleave),
        make_chunk(finish),
        make_chunk() | {"choices": [], "usage": usage},
    ]


def make_block_events(index, start, deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def make_messages_reply(content, size, interleave):
    def make_deltas(kind, name, text):
        return [{"type": kind, name: text_fragment} for text_fragment in split_text(text, size)]

    blocks, events = [], []

    def add(block, empty_fields, deltas):
        events.extend(make_block_events(len(blocks), block | empty_fields, deltas))
        blocks.append(block)

    if content.thinking:
        add(
            {"type": "thinking", "thinking": content.thinking, "signature": "c2ln+/="},
            {"thinking": "", "signature": ""},
            make_deltas("thinking_delta", "thinking", content.thinking)
            + make_deltas("signature_delta", "signature", "c2ln+/="),
        )
    if content.text:
        add(
            {"type": "text", "text": content.text},
            {"text": ""},
            make_deltas("text_delta", "text", content.text),
        )
    for id, name, args in content.calls:
        block = {"type": "tool_use", "id": id, "name": name, "input": args}
        add(
            block,
            {"input": {}},
            make_deltas("input_json_delta", "partial_json", dump_json(args) if args else ""),
        )
    prompt, cached, output = content.usage
    usage = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": 0}
    start = {"id": "r1", "model": "m", "content": [], "usage": usage}
    stop = {
        "stop_reason": "max_tokens" if content.is_truncated else "tool_use" if content.calls else "end_turn"
    }
    return start | stop | {"content": blocks, "usage": usage | {"output_tokens": output}}, [
        {"type": "message_start", "message": start},
        {"type": "ping"},
        *events,
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": output, "input_tokens": None}},
        {"type": "message_stop"},
    ]


def make_responses_reply(content, size, interleave):
    items = []

    def add(item, empty_fields, kind, text):
        index_fields = {"output_index": len(items)}
        items.append(item)
        return [
            {"type": "response.output_item.added", **index_fields, "item": item | empty_fields},
            *(
                {"type": f"response.{kind}.delta", **index_fields, "delta": text_fragment}
                for text_fragment in split_text(text, size)
            ),
            {"type": "response.output_item.done", **index_fields, "item": item},
        ]

    events = []
    if content.thinking:
        summary = [{"type": "summary_text", "text": content.thinking}]
        item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "whole"}
        events += add(
            item, {"summary": [], "encrypted_content": "wh"}, "reasoning_summary_text", content.thinking
        )
    if content.text:
        item = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": content.text}],
        }
        events += add(item, {"content": []}, "output_text", content.text)
    event_lists = []
    for id, name, args in content.calls:
        item = {
            "type": "function_call",
            "id": "fc_1",
            "call_id": id,
            "name": name,
            "arguments": dump_json(args),
        }
        event_lists.append(add(item, {"arguments": ""}, "function_call_arguments", dump_json(args)))
    prompt, cached, output = content.usage
    start = {"id": "r1", "model": "m", "created_at": 1, "status": "in_progress", "output": [], "error": None}
    body = start | {
        "status": "incomplete" if content.is_truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if content.is_truncated else None,
        "output": items,
        "usage": {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached},
            "output_tokens": output,
        },
    }
    return body, [
        {"type": "response.created", "response": start},
        *events,
        *merge_event_lists(event_lists, interleave),
        {"type": f"response.{body['status']}", "response": body},
    ]


def make_provider_reply(upstream, content, size=3, interleave=False):
    """The provider's body, and its events."""
    return {"chat": make_chat_reply, "messages": make_messages_reply, "responses": make_responses_reply}[
        upstream
    ](content, size, interleave)


def open_stream(client, upstream):
    return Translator(client, upstream, Quirks()).create_stream_translator(
        {"model": "asked", "stream_options": {"include_usage": True}}
    )


def feed_events(stream, events):
    translated = [out for event in events for out in stream.feed(json.dumps(event).encode())]
    return json.loads(msgspec.json.encode(translated))


def translate_events(client, upstream, events):
    stream = open_stream(client, upstream)
    translated = feed_events(stream, events) + stream.close()
    assert stream.is_finished
    return translated


def assemble_with_sdk(client, events):
    """Validate each event with the official SDK, and return the reply that the SDK assembles."""
    if client == "chat":
        state = ChatCompletionStreamState()
        for event in events:
            state.handle_chunk(ChatCompletionChunk.model_validate(event))
        return state.current_completion_snapshot.to_dict()
    if client == "responses":
        state = ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
        streamed_texts = {}
        for event in events:
            for sdk_event in state.handle_event(RESPONSES_EVENT.validate_python(event)):
                if sdk_event.type.endswith(".delta"):
                    streamed_texts[sdk_event.item_id] = (
                        streamed_texts.get(sdk_event.item_id, "") + sdk_event.delta
                    )
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        # This client takes its result from the last event, so the deltas are compared with that here.
        for item in events[-1]["response"]["output"]:
            parts = item.get("content") or item.get("summary") or []
            assert streamed_texts.get(item["id"], "") == item.get(
                "arguments", "".join(part["text"] for part in parts)
            )
        return events[-1]["response"]
    check_blocks(events)
    snapshot, buffers = None, {}
    for event in events:
        event = MESSAGES_EVENT.validate_python(event)
        snapshot = accumulate_event(event=event, current_snapshot=snapshot, json_bufs=buffers)
    return snapshot.to_dict()


def check_blocks(events):
    """Assert DSH's requirements for a Messages stream, which go beyond the official types."""
    start, *middle, delta, stop = events
    assert [start["type"], delta["type"], stop["type"]] == ["message_start", "message_delta", "message_stop"]
    assert all(
        type(count) is int for count in [*start["message"]["usage"].values(), *delta["usage"].values()]
    )
    assert delta["delta"]["stop_reason"] in ("end_turn", "tool_use", "max_tokens", "stop_sequence")
    index, is_open = 0, False
    for event in middle:
        assert event["index"] == index
        assert is_open == (event["type"] != "content_block_start")
        is_open = event["type"] != "content_block_stop"
        index += not is_open
    assert not is_open


def parse_client_body(client, body):
    """A client's body, validated by the official types, as a `ReplyContent`."""
    if client == "chat":
        reply = ChatCompletion.model_validate(body)
        message, usage = reply.choices[0].message, reply.usage
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments))
            for call in message.tool_calls or ()
        ]
        is_truncated = reply.choices[0].finish_reason == "length"
        assert is_truncated or reply.choices[0].finish_reason == ("tool_calls" if calls else "stop")
        counts = usage and (
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
            usage.completion_tokens,
        )
        return ReplyContent(
            getattr(message, "reasoning_content", ""), message.content or "", calls, is_truncated, counts
        )
    if client == "responses":
        reply = Response.model_validate(body)
        thinking = "".join(
            part.text for item in reply.output if item.type == "reasoning" for part in item.summary
        )
        calls = [
            (i.call_id, i.name, json.loads(i.arguments)) for i in reply.output if i.type == "function_call"
        ]
        usage = reply.usage
        counts = usage and (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)
        return ReplyContent(thinking, reply.output_text, calls, reply.status == "incomplete", counts)
    reply = anthropic.types.Message.model_validate(body)
    thinking, text = (
        "".join(getattr(block, kind, "") for block in reply.content) for kind in ("thinking", "text")
    )
    calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
    is_truncated = reply.stop_reason == "max_tokens"
    assert is_truncated or reply.stop_reason == ("tool_use" if calls else "end_turn")
    usage = reply.usage
    prompt = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    return ReplyContent(
        thinking, text, calls, is_truncated, (prompt, usage.cache_read_input_tokens, usage.output_tokens)
    )


def translate_and_parse(client, upstream, events):
    return parse_client_body(client, assemble_with_sdk(client, translate_events(client, upstream, events)))


def get_history_items(client, body):
    """The history that a client appends for a reply."""
    if client == "responses":
        return body["output"]
    return [
        body["choices"][0]["message"]
        if client == "chat"
        else {"role": "assistant", "content": body["content"]}
    ]
