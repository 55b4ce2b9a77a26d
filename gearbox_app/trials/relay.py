"""The only endpoint that the sandbox can reach. It forwards DSH's model calls to the meter."""

import asyncio
import socket
from contextlib import suppress

import aiohttp
from aiohttp import web

from gearbox_app.trials import TrialError
from gearbox_app.trials.budget import BudgetExceededError
from gearbox_app.trials.meter import Meter

MAX_BODY_BYTES = 64 * 2**20
DRAIN_TIMEOUT_SECONDS = 2

_FORWARDED_HEADER_PREFIXES = (
    "user-agent",
    "accept",
    "anthropic-",
    "x-deepseek-harness-session-id",
    "x-deepseek-harness-compact",
)


class Relay:
    def __init__(self, meter: Meter) -> None:
        self.fatal_error: asyncio.Future[TrialError] = asyncio.get_running_loop().create_future()
        """Resolves to an error when the episode must stop immediately."""
        self.upstream_error: str | None = None
        """The error of the last call, if it failed for a reason that is not attributable to the arm."""
        self.has_response = False
        """Whether any call has received a complete, successful response."""
        self._meter = meter
        self._pending_calls: set[asyncio.Task[None]] = set()
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_post("/v1/messages", self._handle_request)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=DRAIN_TIMEOUT_SECONDS)

    async def start_server(self, listener: socket.socket) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()

    async def close(self, drain: bool) -> None:
        """Stops the server and returns when every call is charged.

        If `drain` is true, pending calls have `DRAIN_TIMEOUT_SECONDS` to finish before they are cancelled.
        """
        if drain and self._pending_calls:
            await asyncio.wait(self._pending_calls, timeout=DRAIN_TIMEOUT_SECONDS)
        for call in self._pending_calls:
            call.cancel()
        await asyncio.gather(*self._pending_calls, return_exceptions=True)
        await self._runner.cleanup()

    async def _handle_request(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(status=502)
        call = asyncio.create_task(self._forward_request(request, await request.read(), response))
        self._pending_calls.add(call)
        call.add_done_callback(self._pending_calls.discard)
        await call
        return response

    async def _forward_request(self, request: web.Request, body: bytes, response: web.StreamResponse) -> None:
        headers = {
            name: value
            for name, value in request.headers.items()
            if name.lower().startswith(_FORWARDED_HEADER_PREFIXES)
        }
        try:
            async with self._meter.send_request(
                request.headers["x-deepseek-harness-session-id"], headers, body
            ) as upstream_response:
                response.set_status(upstream_response.status)
                response.content_type = upstream_response.content_type
                error_body = b""
                async for chunk in upstream_response.content.iter_any():
                    error_body += b"" if upstream_response.ok else chunk
                    # DSH disconnects at the last event. The usage is known only if the relay reads the
                    # response to its end.
                    with suppress(ConnectionError):
                        await response.prepare(request)
                        await response.write(chunk)
                self._record_status(upstream_response.status, error_body)
        except BudgetExceededError as budget_error:
            if not self.fatal_error.done():
                self.fatal_error.set_result(budget_error)
        except aiohttp.ClientError as error:
            self.upstream_error = f"the connection failed ({type(error).__name__})"
            if request.transport:
                # DSH retries after an aborted connection, but not after a stream that ends normally.
                request.transport.abort()

    def _record_status(self, status: int, error_body: bytes) -> None:
        # After one successful response, a request that the provider rejects as invalid counts as a failure of
        # the episode.
        is_attributable_to_arm = status < 400 or (self.has_response and status in (400, 413, 422))
        self.upstream_error = (
            None
            if is_attributable_to_arm
            else f"status {status}: {error_body[:500].decode(errors='replace')}"
        )
        self.has_response |= status < 400
