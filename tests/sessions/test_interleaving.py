"""Property: a conversation's upstream requests do not depend on the conversations interleaved with it."""

import asyncio
import base64
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.sessions.test_isolation import TEXT_ONLY, create_agent
from tests.support.gearbox import Gearbox
from tests.support.provider import PATHS, FakeProvider, make_error_reply
from tests.support.replies import ScriptedCall, ScriptedReply

COMMANDS = ("/effort off", "/gear fast", "/gear max\nGo on", "/intent direct")
REJECTIONS = {
    "overflow": (400, "This model's maximum context length is 9 tokens"),
    "rate limit": (429, "Rate limit reached"),
    "invalid": (400, "The request is invalid"),
}
ACTIONS = ("text", "image", "hidden call", "client call", *COMMANDS, *REJECTIONS)


@dataclass(frozen=True)
class Scenario:
    protocol: str
    difference: str
    """All that distinguishes the conversations' first requests."""
    has_shared_cache_key: bool
    schedule: list
    """Pairs of a conversation's index and its next action, or "restart"."""


class InterleavedConversation:
    """Its words, call ids and replies are those of every other conversation; only private data differs."""

    def __init__(self, gearbox, scenario, index):
        self.index, self.difference = index, scenario.difference
        options = {
            "session header": {"session": f"s{index}"},
            "API key": {"api_key": f"sk-{index}-0123456789"},
            "tools": {"tools": {"bash": {"type": "object", "title": str(index)}}},
            "system": {"system": f"You are agent {index}."},
        }.get(scenario.difference, {})
        cache_key = "app" if scenario.has_shared_cache_key else None
        self.agent = create_agent(
            gearbox, scenario.protocol, cache_key=cache_key, model=TEXT_ONLY, effort="high", **options
        )
        self.provider, self.step_count = gearbox.provider, 0

    async def run_action(self, action):
        self.step_count += 1
        client, private_data = self.agent, f"private {self.index} {self.step_count}"
        if not client.history:
            opening = {"image": ["hi", private_data.encode()], "text": [private_data]}
            await client.send_message(*opening.get(self.difference, ["hi"]))
        if action in REJECTIONS:
            self.provider.enqueue_replies(make_error_reply(*REJECTIONS[action]))
            await client.send_message("Go on")
            self.provider.script.clear()
            await client.send()
        elif action == "client call":
            self.provider.enqueue_replies(self._build_call("bash", {"command": "ls"}))
            await client.send_message("Run it")
            await client.send_tool_results(private_data)
        elif action in ("image", "hidden call"):
            self.provider.enqueue_replies(*[self._ask_about_image] * (action == "hidden call"))
            await client.send_message("What is this?", private_data.encode())
        else:
            await client.send_message(action if action in COMMANDS else "Go on")

    def _ask_about_image(self, request):
        image_id = re.findall("gearbox-image:[0-9a-f]{12}", request.text)[-1]
        return self._build_call("understand_image", {"image": image_id, "question": "?"})

    def _build_call(self, name, arguments):
        call = ScriptedCall(name, arguments, f"call_{self.step_count}")
        return ScriptedReply(calls=[call], thinking="So.", id=f"call{self.step_count}")


def describe_image(request):
    return base64.b64decode(re.search(r'base64,([^"]+)', request.text)[1]).decode()


async def run_schedule(scenario, schedule):
    """Returns the upstream bodies of each conversation, by its index."""
    provider, reader = await FakeProvider().start(), await FakeProvider().start()
    provider.default, reader.default = ScriptedReply("Done.", id="reply"), describe_image
    conversations, bodies = {}, defaultdict(list)
    with TemporaryDirectory() as directory:
        gearbox = Gearbox(Path(directory), provider)
        try:
            route = {"upstream": {"url": reader.url, "model": "deepseek-flash"}}
            await gearbox.start({"reader": route}, vision={"reader": "reader"})
            for index, action in schedule:
                if action == "restart":
                    await gearbox.restart()
                    continue
                if index not in conversations:
                    conversations[index] = InterleavedConversation(gearbox, scenario, index)
                await conversations[index].run_action(action)
                bodies[index] += [request.body.decode() for request in provider.requests]
                provider.requests.clear()
        finally:
            await gearbox.close()
            await provider.stop()
            await reader.stop()
    return bodies


scenarios = st.builds(
    Scenario,
    st.sampled_from(list(PATHS)),
    st.sampled_from(["session header", "API key", "image", "text", "tools", "system"]),
    st.booleans(),
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([*ACTIONS, "restart"])), min_size=6, max_size=14),
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(scenarios)
@example(Scenario("messages", "image", False, [(0, "hidden call"), (1, "image"), (1, "text"), (0, "text")]))
def test_interleaved_conversation_is_sent_as_it_is_alone(scenario):
    interleaved = asyncio.run(run_schedule(scenario, scenario.schedule))
    for index, bodies in interleaved.items():
        own_schedule = [step for step in scenario.schedule if step[0] == index]
        assert bodies == asyncio.run(run_schedule(scenario, own_schedule))[index]
