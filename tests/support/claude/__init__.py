"""A strict fake of Claude on the fake provider: Anthropic's API on Messages, and OpenRouter's on Chat."""

import json
from dataclasses import dataclass
from itertools import pairwise

from aiohttp import web

from tests.support.claude.models import MODELS
from tests.support.claude.openrouter import convert_request
from tests.support.claude.prompt import CacheUsage, PromptCache, list_blocks
from tests.support.claude.rules import compute_signature, validate_request
from tests.support.replies import ScriptedReply
from tests.support.strict_fake import StrictFake
from tests.support.validation import InvalidRequest, require


@dataclass
class AcceptedRequest:
    body: dict
    """The request body in the Messages format, even if it arrived as Chat."""
    usage: CacheUsage

    @property
    def markers(self):
        """The marker on each block that has one, by the path of the block."""
        return {block.path: block.markers[-1] for block in list_blocks(self.body) if block.markers}


class FakeClaude(StrictFake):
    """Each accepted request that has tools takes the next reply of `script`. Any other gets "Done."."""

    def __init__(self, provider):
        super().__init__(provider)
        self.cache = PromptCache()

    def handle_request(self, request):
        if request.protocol not in ("messages", "chat"):
            return _build_error(404, "not_found_error", "Not found")
        try:
            body = _read_request(request)
        except InvalidRequest as error:
            self.rejections.append(str(error))
            return _build_error(400, "invalid_request_error", str(error))
        usage = self.cache.process_request(body, MODELS[body["model"]].min_cached_tokens)
        self.accepted.append(AcceptedRequest(body, usage))
        reply = self.script.popleft() if self.script and body.get("tools") else ScriptedReply("Done.")
        return _SignedReply(reply, usage, compute_signature(body, reply.thinking, list_blocks(body)))


def assert_prompts_are_cached(requests):
    """Asserts that each request after the first reads the whole previous prompt from the cache."""
    assert len(requests) > 1
    expected = [earlier.usage.prompt_tokens for earlier, _ in pairwise(requests)]
    actual = [request.usage.read_tokens for request in requests[1:]]
    assert actual == expected, f"read {actual} tokens from the cache, expected {expected}"


def _read_request(request):
    if request.protocol == "chat":
        require(request.headers.get("authorization"), "No auth credentials found")
        body, betas = convert_request(request.json), set()
    else:
        require(request.headers.get("x-api-key"), "x-api-key header is required")
        require(
            request.headers.get("anthropic-version") == "2023-06-01", "anthropic-version: header is required"
        )
        body, betas = request.json, set(request.headers.get("anthropic-beta", "").replace(",", " ").split())
    validate_request(body, betas)
    return body


def _build_error(status, kind, message):
    return web.json_response({"type": "error", "error": {"type": kind, "message": message}}, status=status)


class _SignedReply(ScriptedReply):
    def __init__(self, reply, usage, signature):
        uncached_tokens = usage.prompt_tokens - usage.read_tokens
        super().__init__(reply.text, reply.calls, reply.thinking, (uncached_tokens, usage.read_tokens, 20))
        self._written_tokens = usage.written_tokens
        self._signature = signature

    def body(self, protocol, request):
        body = super().body(protocol, request)
        if protocol == "chat":
            body["usage"]["prompt_tokens_details"]["cache_write_tokens"] = self._written_tokens
            message = body["choices"][0]["message"]
            if message.pop("reasoning_content", None):
                message |= self._build_reasoning()
            return body
        body["usage"]["input_tokens"] -= self._written_tokens
        body["usage"]["cache_creation_input_tokens"] = self._written_tokens
        if self.thinking:
            body["content"][0]["signature"] = self._signature
        return body

    def events(self, protocol, request):
        events = super().events(protocol, request)
        if protocol == "chat" and self.thinking:
            chunk = json.loads(events[0].removeprefix(b"data: "))
            chunk["choices"][0]["delta"] = self._build_reasoning()
            events.insert(1, f"data: {json.dumps(chunk)}\n\n".encode())
        return events

    def _build_reasoning(self):
        detail = {"type": "reasoning.text", "text": self.thinking, "signature": self._signature, "index": 0}
        return {"reasoning": self.thinking, "reasoning_details": [detail | {"format": "anthropic-claude-v1"}]}
