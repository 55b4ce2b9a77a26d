"""Generates coding-agent conversations: 25 tools, and steps of reasoning, a tool call and source code."""

import json
import random
import sysconfig
from functools import cache
from itertools import count
from pathlib import Path

import orjson

from tests.support.client import BASH, ClientReply, FakeClient
from tests.support.replies import ScriptedCall, ScriptedReply, read_reply

_conversation_ids = count()


@cache
def load_source_text():
    """Return source code from Python's standard library, which is available on every machine."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return "".join(file.read_text(encoding="utf-8") for file in files[:60])


class WorkloadConversation(FakeClient):
    query = ""

    def __init__(self, protocol, has_session_id=True, dumps=orjson.dumps):
        self.number, self.dumps = next(_conversation_ids), dumps
        self.random = random.Random(self.number)
        tools = {"bash": BASH | {"properties": {"command": {}, "description": {}}}} | {
            f"tool_{index}": self.build_schema() for index in range(24)
        }
        super().__init__(
            None,
            protocol,
            session=f"bench-{self.number}" if has_session_id else None,
            model="deepseek-v4-pro",
            effort="high",
            system=self.sample_text(2600),
            tools=tools,
            headers={"user-agent": "deepseek-harness/0.2.1", "anthropic-version": "2023-06-01"},
        )
        self.add_message(f"Fix the crash in parser {self.number}")

    def sample_text(self, size):
        start = self.random.randrange(len(load_source_text()) - size)
        return load_source_text()[start : start + size]

    def build_schema(self):
        properties = {name: {"type": "string", "description": self.sample_text(190)} for name in "abc"}
        return {"type": "object", "properties": properties, "required": ["a"]}

    def append_reply(self, data):
        turn, _ = read_reply(self.protocol, data)
        self.history += turn
        self.last_reply = ClientReply(200, {}, data, turn, None)

    def append_step(self, size=300, output=None):
        reply = ScriptedReply(
            calls=[ScriptedCall("bash", {"command": f"cat parser_{len(self.history)}.py"})],
            thinking=f"先看看 → {self.sample_text(size // 8)}",
        )
        self.append_reply(json.dumps(reply.body(self.protocol, self.fields)).encode())
        self.add_tool_results(self.sample_text(size) if output is None else output)

    def grow_to_size(self, size):
        """Append steps of about 4 KB until the body has about `size` bytes."""
        while (remaining_bytes := size - len(self.encode_body())) > 2000:
            for _ in range(max(remaining_bytes // 5500, 1)):
                self.append_step(min(remaining_bytes, 3200))
        return self

    def encode_body(self):
        return self.dumps(self.body())
