"""Limits on the number of items in a request. Each item costs event loop time, whatever its size."""

from proxy.utils.errors import RequestTooLargeError

MAX_MESSAGES = 100_000
MAX_PARTS = 10_000
"""Applies separately to top-level fields, blocks in one message, images and texts that begin with a slash."""
MAX_BLOCKS = 500_000
MAX_VALUES = 1_000_000
MAX_LONE_SURROGATES = 100_000

_NON_DELIMITERS = bytes(set(range(256)) - set(b",[{"))
_SLICE_BYTES = 2**18


def build_limit_error(limit: int, item_name: str) -> RequestTooLargeError:
    return RequestTooLargeError(f"The request has more than {limit:,} {item_name}")


def has_too_many_values(text: bytes) -> bool:
    """Count without decoding, since a JSON value of 3 bytes takes about 100 bytes of memory."""
    remaining_count = (
        2 * MAX_VALUES
    )  # A value has at most two delimiters: a leading comma and an opening bracket.
    if len(text) <= remaining_count or _count_delimiters(text) <= remaining_count:
        return False
    text, in_string = text.replace(b"\\\\", b"").replace(b'\\"', b""), 0
    for start in range(0, len(text), _SLICE_BYTES):
        parts = text[start : start + _SLICE_BYTES].split(b'"')
        remaining_count -= _count_delimiters(b"".join(parts[in_string::2]))
        in_string = (in_string + len(parts) - 1) % 2
        if remaining_count < 0:
            return True
    return False


def _count_delimiters(text: bytes) -> int:
    return len(text.translate(None, _NON_DELIMITERS))
