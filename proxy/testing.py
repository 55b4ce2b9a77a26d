"""Runs one stage on one request, in any protocol, without a server or a socket.

    exchange = await make_exchange(MyStage(), "Hello", tmp_path, protocol="messages")
    result = await run_stage(exchange)
    assert "my text" in result.upstream_views[0].system_prompt

Exchanges with the same `data_dir` belong to one session. Each reloads the session from the store, so a test
with several requests also tests that the stage's state survives a restart.
"""

import secrets
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from multidict import CIMultiDict

from proxy.config.schema import build_config_model
from proxy.gateway.client_request import ClientRequest
from proxy.gateway.context import RequestContext
from proxy.gateway.gateway import Gateway
from proxy.gateway.live_config import LiveConfig
from proxy.gateway.reply_callbacks import read_completed_reply
from proxy.gateway.trace import RequestTrace, RouteResult
from proxy.messages.parts import LocalReply, ToolCall, Usage
from proxy.messages.quirks import ProtocolName, Quirks
from proxy.pipeline.exchange import Exchange, SessionDivertedError
from proxy.pipeline.reply import CompletedReply, Reply
from proxy.pipeline.route import Route
from proxy.pipeline.stage import Stage, get_stages, load_installed_stages
from proxy.pipeline.target import Target
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.registry import PROTOCOLS
from proxy.protocols.translation import Translator
from proxy.providers.overrides import CapabilityOverrides
from proxy.providers.recording_transport import BufferedResponse, RecordingTransport
from proxy.providers.transport import HttpRequest
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.exact_json import Json, decode_json, encode_json
from proxy.wire.parse_cache import ParseCache
from proxy.wire.view import View

_INPUT_PROTOCOL: ProtocolName = "chat"
"""The format of the messages and fields that `make_exchange` takes."""
_DEFAULT_ROUTE = {"upstream": {"url": "http://upstream.invalid"}}


class StageResult(NamedTuple):
    status: int
    body: bytes
    """The response body that the client would receive."""
    reply: CompletedReply | None
    """The parsed `body`, or None if it is an error."""
    upstream_bodies: list[Json]
    """The body of each model call, in order. It is empty if the stage replied locally."""
    upstream_views: list[View]
    """The same requests in the protocol-neutral form that stages read."""
    route: str
    """The name of the route that served the request, which is `default` unless the stage diverted it."""


class _TestGateway(Gateway):
    trace: RequestTrace
    stage_key: str

    def __init__(self, data_dir: Path) -> None:
        self.model_replies: deque[str | ToolCall] = deque()
        self.recorder = RecordingTransport(self._build_response)
        super().__init__(LiveConfig(data_dir / "absent.yaml"), data_dir, self.recorder)

    def _build_response(self, request: HttpRequest) -> BufferedResponse:
        protocol, body = _get_protocol(request), decode_json(b"".join(request.chunks))
        content = self.model_replies.popleft() if self.model_replies else "Done."
        text, calls = (content, ()) if isinstance(content, str) else ("", (content,))
        local_reply = LocalReply(secrets.token_hex(12), body["model"], Usage(), text, "", calls)
        reply = Reply.from_json(protocol, protocol.encode_local_reply(local_reply), bool(body.get("stream")))
        return BufferedResponse([cast(bytes, reply.body)], reply.streamed)

    def create_exchange(self, context: RequestContext) -> Exchange:
        context.selection = self.router.select_route(
            context.routes,
            context.client_request.route,
            (),
            context.session,
            context.build_rule_input(self.token_estimator),
        )
        return context.create_exchange(
            Target(context.primary_route, context.view, CapabilityOverrides()), self
        )

    async def run_exchange(self, context: RequestContext, exchange: Exchange) -> Reply:
        stages = [stage for stage in get_stages(exchange.route) if stage.key == self.stage_key]
        try:
            return await self.sender.run_exchange(context, self.trace, exchange, stages)
        except SessionDivertedError:
            diverted = self.create_exchange(context)
            assert diverted.route is not exchange.route, "The stage diverted to a route that it cannot reach"
            return await self.run_exchange(context, diverted)


async def make_exchange(
    stage: Stage,
    messages: str | Sequence[Json],
    data_dir: Path,
    *,
    protocol: ProtocolName = "chat",
    settings: Mapping[str, str] | None = None,
    routes: Mapping[str, Json] | None = None,
    headers: Mapping[str, str] | None = None,
    **fields: Any,
) -> Exchange:
    """Returns the exchange that `stage` would receive. Pass it to `run_stage`, which closes its resources.

    `messages` (or one user prompt) and `fields`, such as `tools` or `stream`, are in Chat Completions format
    and are translated to `protocol`. `settings` are stored in the session. `routes` is the config's key of
    that name; the request uses the route `default`.
    """
    route_options = {"default": {}, **(routes or {})}
    # The other stages do not run, but they declare settings that `stage` may read.
    other_types = [other for other in load_installed_stages() if other.key != stage.key]
    config = build_config_model((*other_types, type(stage))).model_validate(
        {
            "routes": {
                name: _DEFAULT_ROUTE | options | {stage.key: stage} for name, options in route_options.items()
            }
        }
    )
    body = encode_json(_build_body(messages, fields, protocol))
    gateway = _TestGateway(data_dir)
    gateway.stage_key = stage.key
    gateway.config.routes = {name: Route(name, options) for name, options in config.routes.items()}
    route = gateway.config.routes["default"]
    client_request = ClientRequest(route, CIMultiDict({"x-gearbox-session": "test", **(headers or {})}))
    gateway.trace = RequestTrace(client_request, PROTOCOLS[protocol])
    context = await gateway.parse_request(gateway.trace, ChunkedBytes(body))
    exchange = gateway.create_exchange(context)
    if settings:
        await exchange.update_settings(settings)
    return exchange


async def run_stage(exchange: Exchange, *model_replies: str | ToolCall) -> StageResult:
    """Runs the stage of `exchange`. Model calls get `model_replies` in order, and then the text "Done.".

    Raises `AssertionError` if the stage raised, where the gateway would skip the stage.
    """
    gateway = cast(_TestGateway, exchange.services)
    gateway.model_replies.extend(model_replies)
    trace = gateway.trace
    try:
        assert trace.context
        reply = await gateway.run_exchange(trace.context, exchange)
        route_name = trace.context.primary_route.name
        completed = await read_completed_reply(reply, trace.protocol) if reply.ok else None
        body = await reply.read()
        trace.result = RouteResult(route_name, reply.answered_by)
        trace.delivery.status, trace.delivery.outcome = reply.status, "ok" if reply.ok else "failed"
        await gateway.sessions.commit(exchange.session)
    finally:
        gateway.finalize_request(trace)
        await gateway.close()
    for (_, stage_key), failure in gateway.stage_failures.items():
        raise AssertionError(f"Stage {stage_key!r} {failure}")
    bodies, views = [], []
    for request in gateway.recorder.requests:
        bodies.append(decode_json(data := b"".join(request.chunks)))
        views.append(await View.read(ParseCache(), _get_protocol(request), ChunkedBytes(data), {}))
    return StageResult(reply.status, body, completed, bodies, views, route_name)


def _build_body(messages: str | Sequence[Json], fields: Json, protocol: ProtocolName) -> Json:
    history = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
    fields = {"model": "test-model", **fields}
    if protocol == _INPUT_PROTOCOL:
        return {**fields, "messages": history}
    translator, tools = Translator(_INPUT_PROTOCOL, protocol, Quirks()), fields.pop("tools", None)
    system_messages = [history.pop(0)] if history and history[0]["role"] == "system" else []
    body, leading_messages = translator.translate_fields(fields, system_messages)
    if tools:
        body["tools"] = translator.translate_tools(tools)
    return {
        **body,
        PROTOCOLS[protocol].history_field: leading_messages + translator.translate_messages(history),
    }


def _get_protocol(request: HttpRequest) -> ProtocolAdapter:
    return next(protocol for protocol in PROTOCOLS.values() if request.url.path.endswith(protocol.path))
