"""A fake coding agent that maintains a conversation in any of the three protocols."""

import base64
import json
from dataclasses import dataclass

from tests.support.provider import PATHS
from tests.support.replies import ScriptedCall, read_reply

API_KEY = "sk-client-0123456789"
BASH = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}


@dataclass
class ClientReply:
    """A response as the client received it."""

    status: int
    headers: dict
    data: bytes
    turn: list
    usage: dict | None

    @property
    def applied(self):
        pairs = self.headers["x-gearbox-applied"].split(", ")
        return dict(pair.split("=") for pair in pairs if pair != "none")

    @property
    def error(self):
        return json.loads(self.data)["error"]["message"]

    @property
    def text(self):
        contents = [message.get("content") or "" for message in self.turn]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        texts = [block["text"] for block in blocks if block["type"] in ("text", "output_text")]
        return "".join(texts + [content for content in contents if isinstance(content, str)])

    @property
    def calls(self):
        calls = []
        for message in self.turn:
            blocks = message["content"] if isinstance(message.get("content"), list) else []
            calls += [
                ScriptedCall(block["name"], block["input"], block["id"])
                for block in blocks
                if block["type"] == "tool_use"
            ]
            for call in message.get("tool_calls", ()):
                calls.append(
                    ScriptedCall(
                        call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"]
                    )
                )
            if "call_id" in message:
                calls.append(
                    ScriptedCall(message["name"], json.loads(message["arguments"]), message["call_id"])
                )
        return calls


class FakeClient:
    def __init__(self, gearbox, protocol, *, session="s1", model="deepseek-flash", effort=None, **options):
        self.gearbox, self.protocol = gearbox, protocol
        self.history, self.last_reply = [], None
        self.system = options.get("system", "You are a coding agent.")
        self.base = options.get("base", "")
        self.tools = options.get("tools", {"bash": BASH})
        self.fields = {
            "model": model,
            "stream": options.get("stream", True),
            **_build_effort_fields(protocol, effort),
        }
        self.fields |= {"max_tokens": 4096} if protocol == "messages" else {}
        self.headers = (
            {"x-api-key": API_KEY} if protocol == "messages" else {"authorization": f"Bearer {API_KEY}"}
        )
        self.headers |= ({"x-gearbox-session": session} if session else {}) | options.get("headers", {})

    def body(self):
        body = dict(self.fields)
        if self.protocol == "chat":
            body |= {"stream_options": {"include_usage": True}} if body["stream"] else {}
            body["messages"] = [{"role": "system", "content": self.system}] * bool(self.system) + self.history
        else:
            system, history = (
                ("system", "messages") if self.protocol == "messages" else ("instructions", "input")
            )
            body |= ({system: self.system} if self.system else {}) | {history: self.history}
        tools = [_build_tool(self.protocol, name, schema) for name, schema in self.tools.items()]
        return body | ({"tools": tools} if tools else {})

    def add_message(self, *parts):
        """Appends a user message. Each of `parts` is a text, a PNG image (`bytes`) or a raw block."""
        is_plain_text = len(parts) == 1 and isinstance(parts[0], str) and self.protocol != "messages"
        self.history.append(
            {"role": "user", "content": parts[0] if is_plain_text else list(map(self.block, parts))}
        )

    def block(self, part):
        if isinstance(part, dict):
            return part
        if isinstance(part, str):
            return {"type": "input_text" if self.protocol == "responses" else "text", "text": part}
        data = base64.b64encode(part).decode()
        url = f"data:image/png;base64,{data}"
        return {
            "messages": {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": data},
            },
            "chat": {"type": "image_url", "image_url": {"url": url}},
            "responses": {"type": "input_image", "image_url": url},
        }[self.protocol]

    def add_tool_results(self, *outputs, is_error=False):
        """Appends one result for each call in `last_reply`. A list output holds texts and images."""
        outputs = [
            list(map(self.block, output)) if isinstance(output, list) else output for output in outputs
        ]
        pairs = [(call.id, output) for call, output in zip(self.last_reply.calls, outputs, strict=True)]
        if self.protocol == "messages":
            error_field = {"is_error": True} if is_error else {}
            blocks = [
                {"type": "tool_result", "tool_use_id": call_id, "content": output, **error_field}
                for call_id, output in pairs
            ]
            self.history.append({"role": "user", "content": blocks})
        elif self.protocol == "chat":
            self.history += [
                {"role": "tool", "tool_call_id": call_id, "content": output} for call_id, output in pairs
            ]
        else:
            self.history += [
                {"type": "function_call_output", "call_id": call_id, "output": output}
                for call_id, output in pairs
            ]

    async def send_message(self, *parts):
        self.add_message(*parts)
        return await self.send()

    async def send_tool_results(self, *outputs, is_error=False):
        self.add_tool_results(*outputs, is_error=is_error)
        return await self.send()

    def post(self, data=None, **headers):
        url = f"{self.gearbox.url}{self.base}/v1{PATHS[self.protocol]}"
        headers = {"content-type": "application/json", **self.headers, **headers}
        return self.gearbox.http.post(url, data=data or json.dumps(self.body()).encode(), headers=headers)

    async def send(self, keep=True):
        """Sends the history. If `keep` is false, the reply is not appended, as when a client retries."""
        async with self.post() as response:
            data = await response.read()
        turn, usage = read_reply(self.protocol, data) if response.ok else ([], None)
        reply = ClientReply(response.status, response.headers, data, turn, usage)
        if keep and response.ok:
            self.history, self.last_reply = self.history + turn, reply
        return reply


def _build_tool(protocol, name, schema):
    if protocol == "messages":
        return {"name": name, "description": "A tool", "input_schema": schema}
    function = {"name": name, "description": "A tool", "parameters": schema}
    return {"type": "function", **({"function": function} if protocol == "chat" else function)}


def _build_effort_fields(protocol, level):
    if not level:
        return {}
    if protocol == "messages":
        enabled_fields = {"thinking": {"type": "enabled"}, "output_config": {"effort": level}}
        return {"thinking": {"type": "disabled"}} if level == "off" else enabled_fields
    level = "none" if level == "off" else level
    return {"reasoning_effort": level} if protocol == "chat" else {"reasoning": {"effort": level}}
