"""Relays any other request, such as `/v1/embeddings`, and keeps a copy of DSH's image uploads."""

import asyncio
import email.policy
import time
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial

import msgspec
from aiohttp import web

from proxy.clients.registry import detect_client, is_image_upload
from proxy.gateway.accounting import build_relay_record
from proxy.gateway.attempts import build_relay_attempts
from proxy.gateway.budgets import build_scope
from proxy.gateway.charges import estimate_relay_charge
from proxy.gateway.client_request import ClientRequest
from proxy.gateway.first_content import limit_first_byte
from proxy.gateway.gateway import Gateway
from proxy.gateway.trace import RelayTrace
from proxy.messages.parts import ImageSource
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.stage import announce_upload
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.api_keys import ApiKey
from proxy.providers.availability import is_unavailable
from proxy.providers.credentials import filter_reply_headers
from proxy.providers.errors import classify_error
from proxy.providers.transport import HttpRequest
from proxy.records.record import format_applied
from proxy.server import paths
from proxy.server.bodies import read_body, write_reply
from proxy.server.model_listing import LIST_PATH, build_listing_reply
from proxy.server.passthrough_routing import route_request
from proxy.server.token_counting import (
    COUNT_PATHS,
    build_estimate_reply,
    is_endpoint_missing,
    serves_protocol,
)
from proxy.sessions.session import Session
from proxy.utils.errors import (
    GearboxError,
    NotFoundError,
    UpstreamConnectError,
    UpstreamReplyError,
)
from proxy.utils.exact_json import encode_json, replace_lone_surrogates
from proxy.wire.extra_body import merge_extra_body
from proxy.wire.model_references import RawRequest

_UNBILLED_PATH_SUFFIXES = ("/count_tokens", "/input_tokens", "tokenize", ":countTokens", "/moderations")


class _Upload(msgspec.Struct):
    id: str


async def handle_passthrough(
    gateway: Gateway, client_request: ClientRequest, path: str, request: web.Request
) -> web.StreamResponse:
    trace = RelayTrace(
        paths.detect_protocol(request).name, client_request.route.name, detect_client(request.headers).name
    )
    delivery = trace.delivery
    content_type, body = request.headers.get("Content-Type", ""), bytes(await read_body(request))
    raw_request, delivery.start = (
        RawRequest(path, client_request.query, content_type, body),
        time.perf_counter(),
    )
    may_be_billed = request.method == "POST" and not path.endswith(_UNBILLED_PATH_SUFFIXES)
    try:
        route, raw_request = await route_request(gateway, client_request, request.method, raw_request, trace)
        client_request = replace(client_request, query=raw_request.query)
        if request.method == "GET" and path.rstrip("/") == LIST_PATH:
            open_reply = partial(
                _open_reply, gateway, client_request, client_request.route, raw_request, "GET"
            )
            reply = await build_listing_reply(gateway, client_request.route, open_reply, trace)
            return await write_reply(request, reply, delivery)
        is_count = request.method == "POST" and path in COUNT_PATHS
        serve_request = _count_tokens if is_count else _forward_request
        async with _apply_budgets(gateway, route, trace, len(body)) if may_be_billed else nullcontext():
            return await serve_request(gateway, client_request, route, raw_request, request, trace)
    except GearboxError as error:
        # The message may quote the request, so it is not recorded.
        delivery.status, delivery.outcome, delivery.error = (
            error.status,
            "failed",
            "The request was not relayed",
        )
        raise
    finally:
        if trace.model:
            gateway.record_writer.add(build_relay_record(trace, may_be_billed))


@asynccontextmanager
async def _apply_budgets(
    gateway: Gateway, route: Route, trace: RelayTrace, request_bytes: int
) -> AsyncIterator[None]:
    """Checks and charges a relayed model call, such as `embeddings`."""
    if not trace.model:
        yield
        return
    session = await gateway.sessions.get_session(trace.session) if trace.session else Session("")
    scope = build_scope(session, gateway.config.routes, trace.route_names)
    await gateway.budgets.check_limits(scope, route, trace.model)
    try:
        yield
    finally:
        call_count = sum(attempt.billable for attempt in build_relay_attempts(trace, may_be_billed=True))
        charge = estimate_relay_charge(route.upstream, trace.model, request_bytes)
        gateway.budgets.add_charge(scope, call_count * charge)


async def _count_tokens(
    gateway: Gateway,
    client_request: ClientRequest,
    route: Route,
    raw_request: RawRequest,
    request: web.Request,
    trace: RelayTrace,
) -> web.StreamResponse:
    """An upstream's failure is relayed only if it would also fail the model call."""
    reply = None
    if serves_protocol(route, trace.protocol, trace.model or ""):
        try:
            async with _open_reply(gateway, client_request, route, raw_request, "POST", trace) as reply:
                body = await reply.read()
            can_fall_back = route.options.fallback and is_unavailable(reply.status, reply.provider_error)
            if can_fall_back or is_endpoint_missing(reply, body):
                reply = None
        except UpstreamConnectError, UpstreamReplyError:
            if not route.options.fallback:
                raise
            reply = None
    reply = reply or await build_estimate_reply(raw_request.path, raw_request.body, trace)
    return await write_reply(request, reply, trace.delivery)


async def _forward_request(
    gateway: Gateway,
    client_request: ClientRequest,
    route: Route,
    raw_request: RawRequest,
    request: web.Request,
    trace: RelayTrace,
) -> web.StreamResponse:
    path, data = raw_request.path, raw_request.body
    is_upload = request.method == "POST" and path == "/files" and is_image_upload(request.headers, data)
    if is_upload and not _accepts_uploads(gateway, route):
        raise NotFoundError("This route accepts images inline, not as uploads")
    image = (
        await asyncio.to_thread(_parse_uploaded_image, raw_request.content_type, data) if is_upload else None
    )
    if image:
        credential_hash = await gateway.sessions.hash_credential(client_request.get_api_key())
        announce_upload(image, credential_hash, route, gateway)
    async with _open_reply(gateway, client_request, route, raw_request, request.method, trace) as reply:
        if image and reply.status < 400:
            with suppress(msgspec.DecodeError):
                file_id = msgspec.json.decode(await reply.read(), type=_Upload).id
                await gateway.images.save_image(f"file:{file_id}", credential_hash, image)
        return await write_reply(request, reply, trace.delivery)


@asynccontextmanager
async def _open_reply(
    gateway: Gateway,
    client_request: ClientRequest,
    route: Route,
    raw_request: RawRequest,
    method: str,
    trace: RelayTrace,
) -> AsyncIterator[Reply]:
    query = client_request.build_query(route)
    url = route.upstream.build_url(trace.protocol, raw_request.path, query, trace.model or "")
    body = _edit_body(raw_request, route, trace)

    async def send_request(key: ApiKey | None) -> Reply:
        headers = client_request.build_headers(route, trace.protocol, key)
        async with limit_first_byte(route, trace.transmissions):
            response = await gateway.transport.send(
                HttpRequest(method, url, headers, [body], trace.transmissions)
            )
        responses.callback(response.release)
        reply = Reply(response.status, filter_reply_headers(response.headers), response.iter_chunks())
        # Content from the provider must not run with the dashboard's origin.
        reply.headers["Content-Security-Policy"] = "sandbox"
        reply.headers["x-gearbox-applied"] = format_applied(trace.applied)
        if response.status >= 300:
            reply.provider_error = classify_error(reply.status, await client_request.read_error(reply, route))
        return reply

    session = await gateway.sessions.get_session(trace.session) if trace.session else None
    with ExitStack() as responses:
        yield await gateway.key_pools.send_with_keys(route.upstream, send_request, session)


def _edit_body(request: RawRequest, route: Route, trace: RelayTrace) -> bytes:
    """Removes private fields, and merges `extra_body` into a model call such as `embeddings`."""
    prefixes, extra_body = route.upstream.withheld_field_prefixes, route.upstream.extras.encoded_body
    if prefixes or extra_body:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            fields = msgspec.json.decode(replace_lone_surrogates(request.body), type=dict[str, msgspec.Raw])
            edited = {name: value for name, value in fields.items() if not name.startswith(prefixes)}
            if extra_body and "model" in fields and not request.path.endswith(_UNBILLED_PATH_SUFFIXES):
                merge_extra_body(edited, extra_body)
                trace.applied["extra_body"] = "merged"
            return request.body if edited == fields else encode_json(edited)
    return request.body


def _accepts_uploads(gateway: Gateway, route: Route) -> bool:
    """An upload names no session or model, so its conversation must be certain to use the same account."""
    may_match = route.name == "default" and any(
        other.options.match for other in gateway.config.routes.values() if other is not route
    )
    may_divert = route.options.rules or any(stage.diverts() for stage in route.options.stages)
    # A rule or the user can move a session to any route.
    may_change_origin = any(
        other.upstream.origin != route.upstream.origin for other in gateway.config.routes.values()
    )
    return (
        route.upstream.provider.files_api
        and any(PROTOCOLS[name].has_files_api for name in route.upstream.urls)
        and not may_match
        and not may_divert
        and not may_change_origin
        and len(route.upstream.usable_keys) <= 1
    )


def _parse_uploaded_image(content_type: str, form: bytes) -> ImageSource | None:
    header = f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace")
    for part in email.message_from_bytes(header + form, policy=email.policy.HTTP).walk():
        if part.get_filename() and isinstance(content := part.get_payload(decode=True), bytes):
            return ImageSource("base64", b64encode(content).decode(), part.get_content_type())
    return None
