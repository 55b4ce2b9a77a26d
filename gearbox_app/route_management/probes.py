"""Lists an upstream's models and makes one minimal model call, whether or not the route is saved."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from multidict import CIMultiDict

from gearbox_app.route_management.models import ProbeResult
from proxy.config.schema import RouteOptions, UpstreamOptions
from proxy.gateway.client_request import ClientRequest
from proxy.gateway.gateway import Gateway
from proxy.gateway.live_config import LiveConfig
from proxy.gateway.trace import RequestTrace
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.protocols.model_listing import select_listing_protocol
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.aiohttp_transport import AiohttpTransport
from proxy.providers.model_list import parse_model_list
from proxy.providers.transport import HttpRequest
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.errors import MALFORMED_JSON_ERRORS, GearboxError

TIMEOUT_SECONDS = 40
MAX_OUTPUT_TOKENS = 16
MAX_MESSAGE_LENGTH = 400

_PROBE_ROUTE = "probe"
_PROBE_CONFIG = {"routes": {"default": {"intent": {"strategy": "off"}}}}


async def fetch_models(name: str, options: UpstreamOptions) -> ProbeResult:
    return await _run_probe(name, options, _request_models)


async def call_model(name: str, options: UpstreamOptions, model: str | None = None) -> ProbeResult:
    """Calls `model`, else the route's model, else the first that the upstream lists. No fallback applies."""
    if not (model := model or options.model):
        listing = await fetch_models(name, options)
        if not listing.models:
            cause = listing.error_message or "it is empty"
            return ProbeResult(f"Name a model, since the model list is unavailable: {cause}", listing.status)
        model = listing.models[0]
    return await _run_probe(name, options.model_copy(update={"model": model}), _request_completion)


async def _run_probe(
    name: str, options: UpstreamOptions, probe: Callable[[Route], Awaitable[ProbeResult]]
) -> ProbeResult:
    route = Route(name, RouteOptions().model_copy(update={"upstream": options}))
    if key_error := route.get_missing_key_error():
        return ProbeResult(str(key_error))
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            result = await probe(route)
    except GearboxError as error:
        result = ProbeResult(str(error))
    except TimeoutError:
        result = ProbeResult(f"{route.upstream.origin} did not respond in {TIMEOUT_SECONDS} s")
    if result.error_message:
        message = ClientRequest(route, CIMultiDict()).redact(
            result.error_message.encode(errors="replace"), route
        )
        result.error_message = message.decode()[:MAX_MESSAGE_LENGTH]
    return result


async def _request_models(route: Route) -> ProbeResult:
    upstream, client_request = route.upstream, ClientRequest(route, CIMultiDict())
    protocol = select_listing_protocol("chat", upstream.urls)
    key = next(iter(upstream.usable_keys), None)
    headers = client_request.build_headers(route, protocol, key, is_translated=True)
    url = upstream.build_url(protocol, "/models", client_request.build_query(route))
    transport = AiohttpTransport()
    try:
        response = await transport.send(HttpRequest("GET", url, headers, []))
        try:
            body = await Reply(response.status, CIMultiDict(), response.iter_chunks()).read()
        finally:
            response.release()
    finally:
        await transport.close()
    with suppress(*MALFORMED_JSON_ERRORS):
        if response.status == 200:
            return ProbeResult(status=200, models=list(await asyncio.to_thread(parse_model_list, body)))
    return _build_failure(response.status, body, "a model list")


async def _request_completion(route: Route) -> ProbeResult:
    """A temporary gateway sends the call, so that it is translated and adapted like a client's."""
    chat, model = PROTOCOLS["chat"], route.upstream.model or ""
    request = {
        "model": model,
        "messages": [{"role": "user", "content": "Reply with OK."}],
        route.upstream.provider.quirks.max_tokens_field: MAX_OUTPUT_TOKENS,
    }
    with TemporaryDirectory(prefix="gearbox-") as directory:
        config = await asyncio.to_thread(_create_probe_config, Path(directory), route.options.upstream)
        gateway = Gateway(config, Path(directory))
        trace = RequestTrace(ClientRequest(config.routes[_PROBE_ROUTE], CIMultiDict()), chat)
        try:
            reply = await gateway.handle_request(trace, ChunkedBytes(json.dumps(request).encode()))
            body = await reply.read()
        finally:
            for call in trace.calls:
                call.close()
            await gateway.close()
    with suppress(*MALFORMED_JSON_ERRORS):
        if reply.ok and chat.get_turn(json.loads(body)):
            return ProbeResult(status=reply.status, models=[model])
    return _build_failure(reply.status, body, "a model reply")


def _create_probe_config(directory: Path, options: UpstreamOptions) -> LiveConfig:
    (path := directory / "config.yaml").write_text(json.dumps(_PROBE_CONFIG))
    config = LiveConfig(path)
    config.set_temporary_routes({_PROBE_ROUTE: options})
    return config


def _build_failure(status: int, body: bytes, expected_content: str) -> ProbeResult:
    message = f"the response is not {expected_content}; check the URL, which often ends in /v1"
    with suppress(*MALFORMED_JSON_ERRORS):
        error = json.loads(body)["error"]
        message = error if isinstance(error, str) else str(error["message"])
    return ProbeResult(f"HTTP {status}: {message}", status)
