"""Lists the members of each protocol as the installed `openai` and `anthropic` SDKs declare them."""

from functools import cache
from types import UnionType
from typing import Annotated, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from anthropic import types as messages
from anthropic.types import beta as messages_beta
from openai.types import beta, chat, responses
from openai.types.chat import chat_completion, chat_completion_assistant_message_param, chat_completion_chunk


def list_variants(annotation):
    """Return the leaves of `annotation`, without unions, containers and qualifiers."""
    annotation = getattr(annotation, "__value__", annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Required, NotRequired):
        return list_variants(arguments[0])
    if origin is Literal:
        return list(arguments)
    if origin in (Union, UnionType) or (arguments and origin is not dict):
        return [variant for argument in arguments for variant in list_variants(argument)]
    return [annotation]


@cache
def get_fields(variant):
    if hasattr(variant, "model_fields"):
        variant.model_rebuild()
        return {name: field.annotation for name, field in variant.model_fields.items()}
    return get_type_hints(variant) if hasattr(variant, "__total__") else {}


def list_field_variants(annotations, name):
    fields = [get_fields(variant) for annotation in annotations for variant in list_variants(annotation)]
    return [variant for field in fields if name in field for variant in list_variants(field[name])]


def list_values(annotations, name="type"):
    return {value for value in list_field_variants(annotations, name) if isinstance(value, str)}


def list_field_names(annotations, prefix=""):
    return {
        prefix + name for item in annotations for leaf in list_variants(item) for name in get_fields(leaf)
    }


def list_request_fields(requests, nested_names):
    nested = (list_field_names(list_field_variants(requests, name), f"{name}.") for name in nested_names)
    return list_field_names(requests).union(*nested)


def list_messages_members():
    requests = [messages.MessageCreateParams, messages_beta.MessageCreateParams]
    blocks = list_field_variants(list_field_variants(requests, "messages"), "content")
    results = [block for block in blocks if list_values([block]) == {"tool_result"}]
    replies = [messages.Message, messages_beta.BetaMessage]
    events = [messages.RawMessageStreamEvent, messages_beta.BetaRawMessageStreamEvent]
    return {
        "fields": list_request_fields(requests, ["output_config"]),
        "content": list_values(blocks + list_field_variants(results, "content")),
        "tools": list_values(list_field_variants(requests, "tools")),
        "output": list_values(list_field_variants(replies, "content")),
        "events": list_values(events + list_field_variants(events, "delta")),
        "stop_reasons": list_values(replies, "stop_reason"),
    }


def list_chat_members():
    requests = [chat.CompletionCreateParams]
    history = list_field_variants(requests, "messages")
    assistant = chat_completion_assistant_message_param.ChatCompletionAssistantMessageParam
    return {
        "fields": list_request_fields(requests, []),
        "content": list_values(list_field_variants(history, "content"))
        | list_field_names([assistant], "message."),
        "tools": list_values(list_field_variants(requests, "tools")),
        "output": list_field_names([chat.ChatCompletionMessage]),
        "events": list_field_names([chat_completion_chunk.ChoiceDelta]),
        "stop_reasons": list_values([chat_completion.Choice, chat_completion_chunk.Choice], "finish_reason"),
    }


def list_responses_members():
    requests = [responses.ResponseCreateParams, beta.ResponseCreateParams]
    replies = [responses.Response, beta.BetaResponse]
    items = list_field_variants(requests, "input")
    message_items = [item for item in items if list_values([item]) == {"message"}]
    return {
        "fields": list_request_fields(requests, ["reasoning", "text"]),
        "content": list_values(items + list_field_variants(message_items, "content")),
        "tools": list_values(list_field_variants(requests, "tools")),
        "output": list_values(list_field_variants(replies, "output")),
        "events": list_values([responses.ResponseStreamEvent, beta.BetaResponseStreamEvent]),
        "stop_reasons": list_values(replies, "status")
        | list_values(list_field_variants(replies, "incomplete_details"), "reason"),
    }


@cache
def list_sdk_members():
    """Return the names by protocol and by category."""
    return {
        "messages": list_messages_members(),
        "chat": list_chat_members(),
        "responses": list_responses_members(),
    }
