"""The endpoints of the inspector: a session's pinned text, and its captured requests."""

import asyncio
import json
import shlex

from aiohttp import web
from msgspec import UNSET

from gearbox_app.admin.json_http import build_json_response
from gearbox_app.api_models import BodyChange, CaptureDiff, CaptureEntry, CaptureState, PinnedText
from gearbox_app.diagnostics.differences import find_differences
from proxy.gateway.captures import CapturedRequest
from proxy.pipeline.pins import PINS
from proxy.server.app_keys import ACCESS_CONTROL, GATEWAY
from proxy.sessions.identity import normalize_session_id
from proxy.utils.errors import ConflictError, NotFoundError

MAX_CHANGES = 500
MAX_VALUE_LENGTH = 20_000

_SESSION_PATH = "/gearbox/api/sessions/{id:[^/]+}"

routes = web.RouteTableDef()


@routes.get(f"{_SESSION_PATH}/pins")
async def list_pins(request: web.Request) -> web.Response:
    session = await request.app[GATEWAY].sessions.get_session(_get_session_id(request))
    texts = {}
    for pins in session.get_state(PINS).values():
        text_by_slot: dict[str, str] = {}
        for pin in pins:
            slot = pin.instruction.slot
            withdrawn_text = text_by_slot.get(slot) if pin.previous_withdrawal else None
            texts[pin.id] = PinnedText(pin.text, withdrawn_text or None)
            text_by_slot[slot] = pin.instruction.text
    return build_json_response(texts)


@routes.get(f"{_SESSION_PATH}/capture")
async def get_capture(request: web.Request) -> web.Response:
    """Needs no token, because the response has no content of a request."""
    return _build_capture_response(request)


def _build_capture_response(request: web.Request) -> web.Response:
    requests = request.app[GATEWAY].captures.sessions.get(_get_session_id(request))
    entries = [
        CaptureEntry(captured.id, captured.time, captured.client_body is None) for captured in requests or ()
    ]
    return build_json_response(CaptureState(requests is not None, entries))


@routes.put(f"{_SESSION_PATH}/capture")
async def start_capture(request: web.Request) -> web.Response:
    request.app[ACCESS_CONTROL].require_token(request)
    request.app[GATEWAY].captures.start_capture(_get_session_id(request))
    return _build_capture_response(request)


@routes.delete(f"{_SESSION_PATH}/capture")
async def stop_capture(request: web.Request) -> web.Response:
    request.app[ACCESS_CONTROL].require_token(request)
    request.app[GATEWAY].captures.stop_capture(_get_session_id(request))
    return _build_capture_response(request)


@routes.get(f"{_SESSION_PATH}/capture/{{number}}")
async def get_diff(request: web.Request) -> web.Response:
    captured, client_body = _find_captured_request(request)
    return build_json_response(await asyncio.to_thread(_build_diff, captured, client_body))


@routes.get(f"{_SESSION_PATH}/capture/{{number}}/request")
async def download_request(request: web.Request) -> web.Response:
    captured, client_body = _find_captured_request(request)
    response = build_json_response(None)
    response.body = client_body
    response.headers["Content-Disposition"] = f'attachment; filename="{_get_file_name(captured)}"'
    return response


def _get_session_id(request: web.Request) -> str:
    return normalize_session_id(request.match_info["id"])


def _find_captured_request(request: web.Request) -> tuple[CapturedRequest, bytes]:
    """Returns the request that the path names, and its `client_body`."""
    request.app[ACCESS_CONTROL].require_token(request)
    for captured in request.app[GATEWAY].captures.sessions.get(_get_session_id(request), ()):
        if str(captured.id) == request.match_info["number"] and captured.client_body is not None:
            return captured, captured.client_body
    raise NotFoundError("The request is not in this session's capture")


def _get_file_name(captured: CapturedRequest) -> str:
    return f"request-{captured.id}.json"


def _build_diff(captured: CapturedRequest, client_body: bytes) -> CaptureDiff:
    file_name, upstream_body = _get_file_name(captured), captured.upstream_body
    command = ["gearbox", "explain", file_name, "--protocol", captured.protocol]
    command += "--route", captured.base_route
    for name, value in captured.headers.items():
        command += "--header", f"{name}: {value}"
    try:
        before, after = json.loads(client_body), json.loads(upstream_body or client_body)
        differences = list(find_differences(before, after))
        changes = [
            BodyChange(
                _format_value(item.path) or "",
                item.change,
                _format_value(item.before),
                _format_value(item.after),
            )
            for item in differences[:MAX_CHANGES]
        ]
    except RecursionError, ValueError:
        raise ConflictError("The request cannot be compared, because its JSON cannot be decoded") from None
    return CaptureDiff(
        was_sent=upstream_body is not None,
        identical=upstream_body == client_body,
        changes=changes,
        omitted_changes=len(differences) - len(changes),
        file_name=file_name,
        command=shlex.join(command),
    )


def _format_value(value: object) -> str | None:
    if value is UNSET:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=1)
    suffix = "…" if len(text) > MAX_VALUE_LENGTH else ""
    # A lone surrogate cannot be encoded in the response.
    return text[:MAX_VALUE_LENGTH].encode(errors="replace").decode() + suffix
