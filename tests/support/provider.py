"""A scripted loopback provider that serves all three protocols."""

import asyncio
import inspect
import json
from collections import deque
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise

from aiohttp import web

from tests.support.replies import ScriptedReply

PATHS = {"messages": "/messages", "chat": "/chat/completions", "responses": "/responses"}


class RecordedRequest:
    """A request as the provider received it."""

    def __init__(self, request, body):
        self.request, self.body = request, body
        self.method, self.path, self.headers = request.method, request.raw_path, request.headers
        self.protocol = next((name for name, path in PATHS.items() if request.path.endswith(path)), None)
        self.closed = asyncio.Event()
        """Set if the connection closed before the reply was complete."""

    @cached_property
    def json(self):
        return json.loads(self.body)

    @property
    def text(self):
        return json.dumps(self.json, ensure_ascii=False)

    @property
    def history(self):
        return self.json["input" if self.protocol == "responses" else "messages"]

    @property
    def system(self):
        first_message = self.history[0]
        leading_prompt = (
            first_message["content"] if first_message.get("role") in ("system", "developer") else ""
        )
        content = self.json.get("system") or self.json.get("instructions") or leading_prompt
        return content if isinstance(content, str) else "\n\n".join(block["text"] for block in content)

    @property
    def newest(self):
        return json.dumps(self.history[-1], ensure_ascii=False)

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.json.get("tools", ())]

    @property
    def effort(self):
        body = self.json
        if body.get("thinking", {}).get("type") == "disabled":
            return "off"
        level = body.get("reasoning_effort") or body.get("output_config", body.get("reasoning", {})).get(
            "effort"
        )
        return "off" if level == "none" else level

    @property
    def has_image(self):
        return any(
            f'"type": "{block_type}"' in self.text for block_type in ("image", "image_url", "input_image")
        )

    @cached_property
    def prompt(self):
        """The prompt as DeepSeek renders it. Raises if DeepSeek would reject the request."""
        import deepseek_recipe as recipe

        request_types = {"messages": recipe.MessagesRequest, "chat": recipe.ChatCompletionRequest}
        options = recipe.ConversionOptions(reasoning_content_behavior=recipe.ReasoningContentBehavior.Reject)
        body = self.json | {
            "model": "DeepSeek-V4-Pro" if "pro" in self.json["model"] else "DeepSeek-V4.1-Flash"
        }
        converted = request_types.get(self.protocol, recipe.ResponsesRequest)(body).convert(options)
        return recipe.DeepseekV41Encoding().render_conversation(converted.conversation).prompt


def assert_prefix_preserved(requests):
    """Asserts that each rendered prompt extends the previous prompt up to its last assistant marker."""
    assert len(requests) > 1
    for earlier, later in pairwise(requests):
        cached_prefix = earlier.prompt[: earlier.prompt.rindex("<｜Assistant｜>")]
        assert later.prompt[: len(cached_prefix)] == cached_prefix


def make_error_reply(status, body, **headers):
    """Returns a script step that responds with `status`. `body` is raw bytes or an error message."""
    data = body if isinstance(body, bytes) else json.dumps({"error": {"message": body}}).encode()
    return lambda request: web.Response(
        status=status, body=data, content_type="application/json", headers=headers
    )


async def send_stream(request, chunks, end="clean"):
    """Writes each bytes chunk and awaits each other chunk. `end="reset"` then aborts the connection."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request.request)
    for chunk in chunks:
        await (response.write(chunk) if isinstance(chunk, bytes) else chunk)
    if end == "reset":
        await asyncio.sleep(0.05)
        request.request.transport.abort()
    return response


class FakeProvider:
    """Answers each request with the next step of `script`, or with `default` if `script` is empty.

    A step is a `ScriptedReply`, a reply text, or a function that takes the `RecordedRequest` and returns
    either of those or an aiohttp response.
    """

    def __init__(self):
        self.script = deque()
        self.default = "Done."
        self.requests = []
        """The requests to model endpoints."""
        self.other_requests = []
        self.uploads = {}

    def enqueue_replies(self, *steps):
        self.script.extend(steps)

    @property
    def last_request(self):
        return self.requests[-1]

    async def start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def stop(self):
        await self._runner.cleanup()

    async def _handle(self, request):
        if request.method == "POST" and request.path.endswith("/files"):
            return await self._upload(request)
        upstream_request = RecordedRequest(request, await request.read())
        (self.requests if upstream_request.protocol else self.other_requests).append(upstream_request)
        step = self.script.popleft() if self.script else self.default
        try:
            step = step(upstream_request) if callable(step) else step
            step = await step if inspect.isawaitable(step) else step
        except asyncio.CancelledError:
            upstream_request.closed.set()
            raise
        if isinstance(step, web.StreamResponse):
            return step
        if not upstream_request.protocol:
            return web.json_response({"path": upstream_request.path})
        reply = ScriptedReply(step) if isinstance(step, str) else step
        if upstream_request.json.get("stream"):
            return await send_stream(
                upstream_request, reply.events(upstream_request.protocol, upstream_request.json)
            )
        return web.json_response(reply.body(upstream_request.protocol, upstream_request.json))

    async def _upload(self, request):
        file, file_id = (await request.post())["file"], f"file-{len(self.uploads)}"
        data = self.uploads[file_id] = file.file.read()
        metadata = {"mime_type": file.content_type, "size_bytes": len(data), "filename": file.filename}
        created_at = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"  # DSH uploads a file again if it is old
        return web.json_response({"id": file_id, "type": "file", "created_at": created_at, **metadata})
