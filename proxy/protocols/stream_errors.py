"""Names an HTTP status in an error event, because some clients search its text to decide on a retry."""

from proxy.utils.exact_json import Json

_STATUS_BY_LABEL = {
    "insufficient_quota": 402,
    "billing": 402,
    "rate_limit": 429,
    "overloaded": 529,
    "authentication": 401,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
    "context_length": 400,
    "invalid": 400,
    "badrequest": 400,
    "content_filter": 400,
    "policy": 400,
}
"""Each key is a substring of an error's `code` or `type`. The first match applies."""


def infer_status(error: Json) -> int:
    """Return the status with which the provider would have sent `error` before the stream began."""
    code = str(error.get("code"))
    if len(code) == 3 and code.isdecimal() and code[0] in "45":
        return int(code)
    labels = f"{code} {error.get('type')}".lower()
    return next((status for label, status in _STATUS_BY_LABEL.items() if label in labels), 502)


def format_stream_error(status: int, message: str) -> str:
    """Append `status` to `message` if a retry may succeed."""
    return f"{message} (HTTP {status})" if status == 429 or status >= 500 else message
