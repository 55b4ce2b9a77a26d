"""A strict provider accepts each translation of a generated conversation, and the prompt only grows.

For each target, each client feature occurs alone and in `$GEARBOX_ACCEPTANCE_EXAMPLES` random conversations
(default 1). A failure lists each distinct problem, with a file that has a conversation that shows it.
"""

import json
import os
import re

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from proxy.protocols.forced_tool import ANY_TOOL, read_forced_tool
from tests.support.claude import FakeClaude
from tests.support.claude.prompt import list_blocks
from tests.support.conversations import generate_conversations, list_features
from tests.support.openai import FakeChatServer, FakeOpenAI
from tests.support.provider import PATHS
from tests.support.replies import ScriptedCall, ScriptedReply

EXAMPLES_PER_FEATURE = int(os.environ.get("GEARBOX_ACCEPTANCE_EXAMPLES", "1"))
FAKES = {"anthropic": FakeClaude, "openai": FakeOpenAI, "vllm": FakeChatServer}
TARGETS = [
    ("messages", "anthropic", "claude-sonnet-4-5"),
    ("messages", "anthropic", "claude-opus-5-5"),
    ("responses", "openai", "gpt-5.5"),
    ("responses", "openai", "gpt-4.1"),
    ("chat", "openai", "gpt-5.1"),
    ("chat", "vllm", "local-model"),
]


def list_conversations(protocol, model):
    conversations = []
    for feature in list_features(protocol):
        examples = draw_examples(
            generate_conversations(protocol, required_features=[feature], max_features=3),
            f"{model} {feature}",
        )
        conversations += examples
    return conversations


def draw_examples(strategy, seed_text):
    examples = []

    # The first example of Hypothesis is the minimal one, which has no other feature.
    @seed(seed_text)
    @settings(
        max_examples=EXAMPLES_PER_FEATURE + 1,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect_example(example):
        examples.append(example)

    collect_example()
    return examples


def split_prompt(request):
    """Returns the tools and the rest of the prompt, as lists without cache markers."""
    if request.protocol == "messages":
        blocks = [(block.role, block.value) for block in list_blocks(request.json)]
        return [block for block in blocks if block[0] == "tools"], [
            block for block in blocks if block[0] != "tools"
        ]
    body = json.loads(
        request.body,
        object_hook=lambda fields: {
            name: fields[name] for name in fields if name != "prompt_cache_breakpoint"
        },
    )
    return body.get("tools", []), [body.get("instructions"), *body.get("input", body.get("messages"))]


async def find_problem(gearbox, fake, protocol, conversation, session_id):
    headers = {
        "authorization": "Bearer dummy",
        "anthropic-version": "2023-06-01",
        "x-gearbox-session": session_id,
    }
    previous_tools, previous_history = None, []
    for body in conversation.requests:
        fake.rejections.clear()
        gearbox.provider.requests.clear()
        fake.script.clear()
        if forced_tool := read_forced_tool(body.get("tool_choice")):
            name = "read_file" if forced_tool == ANY_TOOL else forced_tool
            fake.script.append(ScriptedReply(calls=[ScriptedCall(name, {})]))
        async with gearbox.http.post(
            f"{gearbox.url}/v1{PATHS[protocol]}", json=body, headers=headers
        ) as response:
            text = await response.text()
        if fake.rejections:
            return f"The provider rejected the request: {fake.rejections[0]}"
        if not response.ok:
            return f"Gearbox responded with status {response.status}: {text}"
        tools, history = split_prompt(gearbox.provider.last_request)
        if history[: len(previous_history)] != previous_history:
            return "The history does not extend the previous history"
        # A provider without tool search can only get a discovered tool in `tools`.
        if previous_tools not in (None, tools) and "deferred_tool" not in conversation.features:
            return "The tools differ from the previous tools"
        previous_tools, previous_history = tools, history
    missing_texts = [
        text for text in conversation.required_texts if text not in gearbox.provider.last_request.text
    ]
    return f"The translation omits {missing_texts[0]!r}" if missing_texts else None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("client_protocol", "upstream_protocol", "provider_name", "model"),
    [(protocol, *target) for protocol in PATHS for target in TARGETS if target[0] != protocol],
)
async def test_each_translation_is_accepted(
    gearbox, provider, tmp_path, client_protocol, upstream_protocol, provider_name, model
):
    fake = FAKES[provider_name](provider)
    await gearbox.start(
        upstream={"provider": provider_name, "protocols": [upstream_protocol], "model": model}
    )
    conversations = sorted(
        list_conversations(client_protocol, model), key=lambda example: len(example.features)
    )

    reports = {}
    for index, conversation in enumerate(conversations):
        problem = await find_problem(gearbox, fake, client_protocol, conversation, f"s{index}")
        if problem and (kind := re.sub(r"\d+", "N", problem)) not in reports:
            file = tmp_path / f"conversation-{index}.json"
            file.write_text(json.dumps(conversation.requests, indent=1))
            reports[kind] = f"{problem}\n    features: {sorted(conversation.features)}, requests: {file}"

    if reports:
        pytest.fail("\n".join(reports.values()), pytrace=False)
