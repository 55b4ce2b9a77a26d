"""Strict fakes on the fake provider: OpenAI's Responses and Chat APIs, and a Chat-only server."""

from dataclasses import replace

from aiohttp import web

from tests.support.openai import chat, chat_only, responses
from tests.support.replies import ScriptedReply
from tests.support.strict_fake import StrictFake
from tests.support.validation import InvalidRequest, require


class _StrictServer(StrictFake):
    """Each accepted request takes the next reply of `script`, or gets "Done." if `script` is empty."""

    def handle_request(self, request):
        if request.protocol not in self.validators:
            return _build_error(InvalidRequest(f"Invalid URL ({request.method} {request.path})", status=404))
        try:
            self.validate_request(request)
        except InvalidRequest as error:
            self.rejections.append(str(error))
            return _build_error(error)
        self.accepted.append(request)
        return self.convert_reply(self.script.popleft() if self.script else ScriptedReply("Done."))

    def validate_request(self, request):
        self.validators[request.protocol](request.json)

    def convert_reply(self, reply):
        return reply


class FakeOpenAI(_StrictServer):
    validators = {"chat": chat.validate_request, "responses": responses.validate_request}

    def validate_request(self, request):
        has_key = request.headers.get("authorization", "").startswith("Bearer ")
        require(has_key, "Missing bearer or basic authentication in header", status=401)
        super().validate_request(request)

    def convert_reply(self, reply):
        return _EncryptedReply(**vars(reply)) if type(reply) is ScriptedReply else reply


class FakeChatServer(_StrictServer):
    validators = {"chat": chat_only.validate_request}


def _build_error(error):
    fields = {
        "message": str(error),
        "type": "invalid_request_error",
        "param": error.param,
        "code": error.code,
    }
    return web.json_response({"error": fields}, status=error.status)


class _EncryptedReply(ScriptedReply):
    """OpenAI returns reasoning only on Responses, as a summary and as encrypted content."""

    def body(self, protocol, request):
        if protocol == "chat":
            return ScriptedReply.body(replace(self, thinking=""), protocol, request)
        body = super().body(protocol, request)
        if self.thinking:
            item = body["output"][0]
            del item["content"]
            if (request.get("reasoning") or {}).get("summary"):
                item["summary"] = [{"type": "summary_text", "text": self.thinking}]
            if "reasoning.encrypted_content" in (request.get("include") or ()):
                item["encrypted_content"] = responses.encrypt_reasoning(self.thinking)
        return body
