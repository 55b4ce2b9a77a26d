"""Runs the whole pipeline in this process without sockets; stub responses replace the provider."""

import asyncio
import json
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

from multidict import CIMultiDict

from proxy.gateway.client_request import ClientRequest
from proxy.gateway.gateway import Gateway
from proxy.gateway.live_config import LiveConfig
from proxy.gateway.trace import RequestTrace
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.recording_transport import RecordingTransport
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.errors import RequestError, UpstreamConnectError, UpstreamReplyError

STAGES = {
    "sections": [{"name": "rules", "text": "Answer in English."}],
    "gear": {"default": "max"},
    "vision": {"mode": "text-only", "reader": "chat"},
    "plans": {"mode": "on"},
}


class FuzzHarness:
    """Provides one route for each protocol, named after it, whose upstream supports only that protocol."""

    def __init__(self):
        self._directory = TemporaryDirectory()
        directory, self._loop = Path(self._directory.name), asyncio.new_event_loop()
        upstream = {"provider": "deepseek", "url": "http://127.0.0.1:9/v1"}
        routes = {name: {"upstream": upstream | {"protocols": [name]}, **STAGES} for name in PROTOCOLS}
        (directory / "config.yaml").write_text(json.dumps({"routes": {"default": routes["chat"], **routes}}))
        self._transport = RecordingTransport(self._pop_response)
        self._gateway = Gateway(LiveConfig(directory / "config.yaml"), directory, self._transport)

    @property
    def upstream_bodies(self):
        return [b"".join(request.chunks) for request in self._transport.requests]

    def _pop_response(self, request):
        if not self._replies:
            raise UpstreamConnectError("the stub responses are exhausted")
        return self._replies.popleft()

    def send_request(self, protocol, upstream, body, replies, headers=()):
        """Return the status and the body (None if truncated). Errors that would cause a 500 propagate."""
        self._transport.requests, self._replies = [], deque(replies)
        return self._loop.run_until_complete(
            self._run_request(protocol, upstream, body, CIMultiDict(headers))
        )

    async def _run_request(self, protocol, upstream, body, headers):
        gateway = self._gateway
        trace = RequestTrace(ClientRequest(gateway.config.routes[upstream], headers), PROTOCOLS[protocol])
        gateway.stage_failures.clear()
        try:
            reply = await gateway.handle_request(trace, ChunkedBytes(body))
            try:
                return reply.status, await reply.read()
            except UpstreamReplyError:
                return reply.status, None
        except RequestError as error:
            return error.status, str(error).encode(errors="replace")
        finally:
            gateway.finalize_request(trace)
            await gateway.flush()
            assert not gateway.stage_failures, gateway.stage_failures
            assert not gateway.store.error_message, gateway.store.error_message
