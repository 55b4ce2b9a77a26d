import copy
import json

import deepseek_recipe as recipe
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.messages.quirks import Quirks
from proxy.protocols.translation import Translator
from proxy.utils.errors import RequestError
from tests.protocols.replies import PAIRS

each_pair = pytest.mark.parametrize(("client", "upstream"), PAIRS)
DEEPSEEK = Quirks(developer_role=False, reasoning_required=True)
SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "number"}}}
FUNCTION = {"name": "bash", "description": "Runs it", "parameters": SCHEMA}
TOOLS = {
    "messages": {"name": "bash", "description": "Runs it", "input_schema": SCHEMA},
    "chat": {"type": "function", "function": FUNCTION},
    "responses": {"type": "function", **FUNCTION, "strict": False},
}
URL = "data:image/png;base64,aGk="
IMAGES = {
    "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}},
    "chat": {"type": "image_url", "image_url": {"url": URL}},
    "responses": {"type": "input_image", "image_url": URL, "detail": "auto"},
}


def make_text(text):
    return {"type": "text", "text": text}


def make_user_message(content):
    return {"role": "user", "content": content}


def translate_messages(client, upstream, messages, **quirks):
    return Translator(client, upstream, Quirks(**quirks)).translate_messages(messages)


def make_tool_step(protocol, thinking="Hmm", results=("one", "two"), prefix="c"):
    """A turn of parallel calls and their results, as a client of `protocol` sends it."""
    pairs = [(f"{prefix}{number}", result) for number, result in enumerate(results)]
    call = {"name": "bash", "arguments": '{"z":"它","a":1}'}
    if protocol == "messages":
        blocks = [{"type": "thinking", "thinking": thinking, "signature": ""}] if thinking else []
        blocks += [
            {"type": "tool_use", "id": id, "name": "bash", "input": {"z": "它", "a": 1}} for id, _ in pairs
        ]
        result_items = [{"type": "tool_result", "tool_use_id": id, "content": result} for id, result in pairs]
        return [{"role": "assistant", "content": blocks}, make_user_message(result_items)]
    if protocol == "chat":
        calls = [{"id": id, "type": "function", "function": call} for id, _ in pairs]
        turn = {"role": "assistant", "content": "", "tool_calls": calls}
        result_items = [{"role": "tool", "tool_call_id": id, "content": result} for id, result in pairs]
        return [turn | {"reasoning_content": thinking} if thinking else turn, *result_items]
    reasoning = {
        "type": "reasoning",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": thinking}],
    }
    return [
        *([reasoning] if thinking else []),
        *({"type": "function_call", "call_id": id, **call} for id, _ in pairs),
        *({"type": "function_call_output", "call_id": id, "output": result} for id, result in pairs),
    ]


def build_request(client, upstream, history):
    """A whole request as the upstream gets it. The same protocol twice leaves it as the client sent it."""
    fields = {"model": "DeepSeek-V4.1-Flash", "stream": True}
    fields["max_output_tokens" if client == "responses" else "max_tokens"] = 99
    system = [{"role": "system", "content": "Be brief."}]
    if client == "messages":
        fields["system"], system = "Be brief.", []
    tools = [TOOLS[client]]
    if client != upstream:
        translator = Translator(client, upstream, DEEPSEEK)
        fields, system = translator.translate_fields(fields, system)
        tools, history = translator.translate_tools(tools), translator.translate_messages(history)
    return fields | {"tools": tools, "input" if upstream == "responses" else "messages": system + history}


def render_prompt(protocol, body):
    """What DeepSeek's own validator and template make of a request."""
    kinds = {
        "messages": recipe.MessagesRequest,
        "chat": recipe.ChatCompletionRequest,
        "responses": recipe.ResponsesRequest,
    }
    options = recipe.ConversionOptions(reasoning_content_behavior=recipe.ReasoningContentBehavior.Reject)
    converted = kinds[protocol](json.loads(msgspec.json.encode(body))).convert(options)
    return recipe.DeepseekV41Encoding().render_conversation(converted.conversation).prompt


@each_pair
def test_translation_preserves_rendered_prompt(client, upstream):
    def history(protocol):
        answer = {"role": "assistant", "content": "Done"}
        return [
            make_user_message("Go"),
            *make_tool_step(protocol),
            answer,
            make_user_message("Again"),
            *make_tool_step(protocol, "More", ["three"], "d"),
        ]

    translated = render_prompt(upstream, build_request(client, upstream, history(client)))
    assert translated == render_prompt(upstream, build_request(upstream, upstream, history(upstream)))
    assert all(text in translated for text in ("Be brief.", "Runs it", "More", "它", "three"))


@each_pair
def test_missing_reasoning_is_padded_only_if_required(client, upstream):
    history = [make_user_message("Go"), *make_tool_step(client, thinking="")]
    assert "two" in render_prompt(upstream, build_request(client, upstream, history))
    plain = json.dumps(translate_messages(client, upstream, history))
    assert "reasoning" not in plain
    assert "thinking" not in plain


@each_pair
def test_unsigned_thinking_is_dropped_if_signature_is_required(client, upstream):
    assert "Hmm" not in json.dumps(
        translate_messages(
            client, upstream, make_tool_step(client), signed_thinking=True, reasoning_required=True
        )
    )


texts = st.text("ab 它\n", max_size=4)


@each_pair
@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    step_specs=st.lists(
        st.tuples(
            texts,
            st.lists(texts, min_size=1, max_size=3),
            st.lists(st.sampled_from(["user", "system"]), max_size=2),
        ),
        max_size=4,
    )
)
def test_stepwise_translation_equals_full_translation(client, upstream, step_specs):
    steps = [[make_user_message("Go")]] + [
        make_tool_step(client, thinking, results, f"c{number}_")
        + [{"role": role, "content": "Note"} for role in roles]
        for number, (thinking, results, roles) in enumerate(step_specs)
    ]
    history = [message for step in steps for message in step]
    before = copy.deepcopy(history)
    translator = Translator(client, upstream, DEEPSEEK)
    assert [
        message for step in steps for message in translator.translate_messages(step)
    ] == translator.translate_messages(history)
    assert history == before
    assert render_prompt(upstream, build_request(client, upstream, history)).count("Note") == sum(
        len(roles) for *_, roles in step_specs
    )


@pytest.mark.parametrize("client", ["messages", "responses"])
def test_tool_step_translates_to_chat(client):
    assert translate_messages(client, "chat", make_tool_step(client)) == make_tool_step("chat")
    assert (
        translate_messages(client, "chat", make_tool_step(client), reasoning_field="reasoning")[0][
            "reasoning"
        ]
        == "Hmm"
    )


@pytest.mark.parametrize("client", ["chat", "responses"])
def test_results_form_one_message_after_calls(client):
    *turn, last = make_tool_step(client)
    translated = translate_messages(client, "messages", [*turn, make_user_message("Wait"), last])
    assert translated == [
        *make_tool_step("messages", results=[[make_text("one")], [make_text("two")]]),
        make_user_message([make_text("Wait")]),
    ]


@pytest.mark.parametrize("client", ["messages", "responses"])
def test_images_in_results_follow_all_tool_messages(client):
    _, first, second, images = translate_messages(
        client, "chat", make_tool_step(client, results=[[IMAGES[client]], "two"])
    )
    assert (first["role"], second["role"], images["role"]) == ("tool", "tool", "user")
    assert "image follows" in first["content"]
    assert "c0" in images["content"][0]["text"]
    assert images["content"][1]["image_url"]["url"] == URL


def test_result_images_stay_inline_if_supported():
    messages, responses = (make_tool_step(name, "", [[IMAGES[name]]]) for name in ("messages", "responses"))
    assert translate_messages("messages", "responses", messages) == responses
    assert translate_messages("responses", "messages", responses) == messages


@each_pair
def test_inline_image_is_translated(client, upstream):
    [message] = translate_messages(client, upstream, [make_user_message([IMAGES[client]])])
    expected = IMAGES[upstream]
    if (client, upstream) == ("responses", "chat"):
        expected = {"type": "image_url", "image_url": {"url": URL, "detail": "auto"}}
    assert message["content"] == [expected]


def test_image_url_is_translated():
    chat = [make_user_message([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}])]
    messages = [
        make_user_message([{"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}])
    ]
    assert translate_messages("chat", "messages", chat) == messages
    assert translate_messages("messages", "chat", messages) == chat


@pytest.mark.parametrize(
    ("result_text", "expected"), [("denied", "Error: denied"), ("Error: denied", "Error: denied")]
)
def test_error_result_gets_one_prefix(result_text, expected):
    result = {"type": "tool_result", "tool_use_id": "a", "content": result_text, "is_error": True}
    assert translate_messages("messages", "chat", [make_user_message([result, make_text("Next")])]) == [
        {"role": "tool", "tool_call_id": "a", "content": expected},
        make_user_message("Next"),
    ]


def test_late_system_message_depends_on_quirk():
    added = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "plan"}}
    history = [
        {"role": "system", "content": [make_text("New prompt"), added]},
        {"role": "system", "content": []},
    ]
    text = "New prompt\n\nThe tool `plan` is now available."
    assert translate_messages("messages", "chat", history, late_system=True) == [
        {"role": "system", "content": text}
    ]
    assert translate_messages("messages", "chat", history) == [
        make_user_message(f"<system>\n{text}\n</system>")
    ]


def test_leading_system_messages_are_joined():
    system = [
        {"role": "developer", "content": "B"},
        {"role": "system", "content": [{"type": "input_text", "text": "C"}]},
    ]
    translated = Translator("responses", "chat", Quirks()).translate_fields({"instructions": "A"}, system)
    assert translated == ({}, [{"role": "system", "content": "A\n\nB\n\nC"}])


def test_arguments_keep_exact_text():
    arguments = '{"z":"它","a":1.10,"n":123456789012345678901234567890}'
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": arguments}
    messages = translate_messages("responses", "messages", [call])
    assert messages[0]["content"][0]["input"]["a"] == msgspec.Raw(b"1.10")
    assert translate_messages("messages", "responses", messages) == [call]


def test_invalid_history_is_repaired_for_anthropic():
    call = {"id": "functions.bash:0", "function": {"name": "bash", "arguments": '{"x":'}}
    history = [
        {"role": "assistant", "content": "\n", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "functions.bash:0", "content": ""},
        {"role": "assistant", "content": None},
    ]
    [use], [result] = (message["content"] for message in translate_messages("chat", "messages", history))
    assert use["id"] == result["tool_use_id"]
    assert use["id"].isidentifier()
    assert use["input"] == {"invalid_json": '{"x":'}


@each_pair
def test_tools_keep_schema_order_and_are_not_strict(client, upstream):
    tool = TOOLS[client] | {"cache_control": {"type": "ephemeral"}, "defer_loading": True}
    assert json.dumps(Translator(client, upstream, Quirks()).translate_tools([tool])) == json.dumps(
        [TOOLS[upstream]]
    )


@pytest.mark.parametrize(
    ("client", "message", "cause"),
    [
        ("messages", make_user_message([{"type": "tool_result"}]), "'tool_use_id' is missing"),
        ("messages", make_user_message([make_text(7)]), "malformed message"),
        ("responses", {"type": "item_reference", "id": "x"}, "item_reference"),
        ("responses", "hello", "malformed message"),
    ],
)
def test_untranslatable_content_is_named_in_error(client, message, cause):
    with pytest.raises(RequestError, match=cause):
        translate_messages(client, "messages" if client == "chat" else "chat", [message])


@each_pair
def test_server_tool_is_named_in_error(client, upstream):
    with pytest.raises(RequestError, match="web_search"):
        Translator(client, upstream, Quirks()).translate_tools([{"type": "web_search", "name": "search"}])


def test_translation_to_same_protocol_is_rejected():
    with pytest.raises(RequestError, match="chat to chat"):
        Translator("chat", "chat", Quirks())
