"""The errors that Gearbox reports over HTTP. Each class fixes the status and a machine-readable code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

MALFORMED_JSON_ERRORS = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)
"""The exceptions raised by code that reads JSON with an unexpected structure."""


class GearboxError(Exception):
    """The message names the cause and is safe to send to the client."""

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"


class RequestError(GearboxError):
    """Gearbox cannot serve the client's request."""

    status = 400
    code = "invalid_request"


class AuthenticationError(RequestError):
    status = 401
    code = "unauthenticated"


class BudgetError(RequestError):
    """A spending limit forbids a model call. The message quotes no prompt."""

    status = 402
    code = "budget_exceeded"


class ForbiddenError(RequestError):
    status = 403
    code = "forbidden"


class NotFoundError(RequestError):
    status = 404
    code = "not_found"


class RequestTimeoutError(RequestError):
    status = 408
    code = "request_timeout"


class ConflictError(RequestError):
    status = 409
    code = "conflict"


class RequestTooLargeError(RequestError):
    status = 413
    code = "request_too_large"


class UnsupportedEncodingError(RequestError):
    status = 415
    code = "unsupported_encoding"


class RoutingError(RequestError):
    """A stage selected a route that the session cannot use."""

    status = 500
    code = "routing_failed"


class OverloadedError(RequestError):
    status = 503
    code = "overloaded"


class UpstreamConnectError(GearboxError):
    """The upstream sent no response."""

    status = 502
    code = "upstream_unreachable"


class UpstreamTimeoutError(UpstreamConnectError):
    status = 504
    code = "upstream_timeout"


class UpstreamReplyError(GearboxError):
    """The upstream's response is truncated or violates its protocol."""

    status = 502
    code = "invalid_upstream_reply"

    @property
    def cause(self) -> str:
        """The message without the detail after its colon, which may quote the response."""
        return str(self).partition(":")[0]


class StoreError(Exception):
    """A database operation failed."""


@contextmanager
def report_malformed_request(element: str) -> Iterator[None]:
    """Convert an error from JSON with an unexpected structure to a `RequestError` that names `element`."""
    try:
        yield
    except MALFORMED_JSON_ERRORS as error:
        raise RequestError(f"The request has a malformed {element}: {format_cause(error)}") from error


@contextmanager
def report_malformed_reply() -> Iterator[None]:
    """Convert an error from JSON with an unexpected structure to an `UpstreamReplyError`."""
    try:
        yield
    except MALFORMED_JSON_ERRORS as error:
        raise build_malformed_reply_error(error) from error


def build_malformed_reply_error(error: Exception) -> UpstreamReplyError:
    return UpstreamReplyError(f"The provider's reply is malformed: {format_cause(error)}")


def format_cause(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
