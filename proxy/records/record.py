"""The account of one request."""

import time as clock
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct, field

from proxy.messages.parts import Usage
from proxy.messages.purpose import Purpose
from proxy.messages.quirks import ProtocolName
from proxy.sessions.usage_totals import UsageTotals
from proxy.utils.reasons import Reason, ReasonCode, get_reason_code

Cause = Literal["client", "user", "fallback", "refusal", "provider"]


class CacheMiss(Struct, frozen=True):
    """A request that did not extend the one before it, or did and got no cached tokens."""

    where: str
    """`upstream`, `effort`, `tools`, `system` or `message N`, counted from 0 in the client's history. It is
    `messages` just after a restart, and `prefix` if nothing changed."""
    cause: Cause
    """What changed the request. It is `provider` if nothing changed."""
    tokens: int | None
    """The tokens of the previous prompt that the provider did not report as cached."""
    cost: float | None
    """The cost of `tokens` above the cached price."""


class Attempt(Struct, kw_only=True):
    """One HTTP request to a provider. None is unknown."""

    route: str
    """The route that was tried."""
    model: str
    """The model that was tried."""
    key: str | None = None
    """The label of the route's key that was sent. None for the client's own key."""
    status: int | None = None
    """None if no response headers arrived."""
    cause: str | None = None
    """None on success. Without a response: `unreachable`, `disconnected`, `timeout` or `left`. After a 200:
    `cut`, `left`, `error_in_reply`, or `discarded` if Gearbox could not use the response. Otherwise the kind
    of rejection, such as `effort`, `overflow` or `other`."""
    billable: bool
    """The provider accepted the request, or it was sent and no response arrived."""
    fresh_tokens: int | None = None
    """This attempt's uncached input tokens."""
    cached_tokens: int | None = None
    """This attempt's cached input tokens."""
    output_tokens: int | None = None
    """This attempt's output tokens."""
    cost: float | None = None
    """This attempt's cost."""
    start_ms: float
    """The start, measured from the end of the client's request body."""
    first_byte_ms: float | None = None
    """The time from the start to the first byte of an accepted response's body."""
    duration_ms: float
    """The duration of the attempt."""

    def set_usage(self, usage: Usage, cost: float | None) -> None:
        self.fresh_tokens = None if usage.fresh is None else usage.fresh + (usage.written or 0)
        self.cached_tokens, self.output_tokens, self.cost = usage.cached, usage.output, cost
        for sub_call in usage.sub_calls:
            self.fresh_tokens = (self.fresh_tokens or 0) + (sub_call.fresh or 0) + (sub_call.written or 0)
            self.cached_tokens = (self.cached_tokens or 0) + (sub_call.cached or 0)
            self.output_tokens = (self.output_tokens or 0) + (sub_call.output or 0)

    def to_totals(self) -> UsageTotals:
        if not self.billable:
            return UsageTotals()
        return UsageTotals(
            model_calls=1,
            fresh_tokens=self.fresh_tokens,
            cached_tokens=self.cached_tokens,
            output_tokens=self.output_tokens,
            cost=self.cost,
            unpriced_calls=int(self.cost is None),
            calls_without_usage=int(self.fresh_tokens is None or self.output_tokens is None),
            calls_without_cached_tokens=int(self.cached_tokens is None),
        )


class TextChange(Struct, frozen=True):
    """A change to the text that Gearbox has pinned in the prompt. It contains none of that text."""

    change: Literal["added", "withdrawn", "erased"]
    """`withdrawn` appends a notice that cancels earlier text. `erased` removes text from the prompt."""
    slot: str
    """The kind of text, such as `gear` or `section`."""
    message: int | None
    """The index of the message that has the text, or None for the system prompt."""
    pin: str
    """The ID of the text in `GET sessions/ID/pins`."""


class Record(UsageTotals, kw_only=True):
    """None is unknown."""

    time: float = field(default_factory=clock.time)
    """The time of the request."""
    session: str | None = None
    """The session ID."""
    turn: int | None = None
    """The turn's number in the session, counted from 1."""
    step: int | None = None
    """The step's number in the session, counted from 1. A failed request has the number of its retry."""
    message_count: int | None = None
    """The number of messages in the client's request."""
    tool_results: list[str] = []
    """The names of the tools whose results are new in the request, at most 20."""
    route: str
    """The route that served the request."""
    rule: str | None = None
    """What selected the route, if not the base URL, `match` or `intent.routes`: a rule such as
    `default.rules.0`, `user` for a switch, or a stage's reason."""
    model: str | None = None
    """The model that the provider's response names, or else the requested one."""
    client: str | None = None
    """The detected client."""
    protocol: ProtocolName
    """The client's protocol."""
    upstream_protocol: ProtocolName | None = None
    """The protocol of the upstream request."""
    purpose: Purpose | None = None
    """`classifier` is a client's safety check, and `auxiliary` any other request with a prompt of its own.
    `side` is a request that the conversation does not keep, such as a side question."""
    status: int | None = None
    """The HTTP status that the client received."""
    outcome: Literal["ok", "failed", "cut", "left"] = "failed"
    """`cut` means that the provider disconnected, and `left` that the client did. A response
    that ends with a failure reason, such as `insufficient_system_resource`, is `failed`."""
    error: str | None = None
    """The cause of a failure."""
    answered_by: Literal["model", "gearbox", "plan"] | None = "model"
    """What produced the response."""
    applied: dict[str, str] = {}
    """The changes that Gearbox made, as in `x-gearbox-applied`."""
    aside: dict[str, str] = {}
    """Why a stage changed nothing, in English, by stage key."""
    aside_codes: dict[str, ReasonCode] = {}
    """The codes of the reasons in `aside`."""
    text_changes: list[TextChange] = []
    """The pinned text that this request added or withdrew."""
    client_effort: str | None = None
    """The effort in the client's request, if it has one."""
    effort: str | None = None
    """The effort in the upstream request."""
    attempts: list[Attempt] = []
    """The HTTP requests to providers. It is None in a record stored by 0.1.0."""
    retries: int = 0
    """The number of attempts that followed a failed one."""
    refusals: list[str] = []
    """The causes of the provider rejections that were retried."""
    first_byte_ms: float | None = None
    """The time from the end of the request body to the first byte of the response."""
    overhead_ms: float | None = None
    """The part of the wait for the reply's headers that was not spent waiting for the provider."""
    total_ms: float | None = None
    """The time from the end of the request body to the end of the response."""
    cache_miss: CacheMiss | None = None
    """Set if the request missed the provider's cache."""

    def set_skip_reasons(self, reasons: Mapping[str, Reason | str]) -> None:
        self.aside = {key: str(reason) for key, reason in reasons.items()}
        self.aside_codes = {key: code for key, reason in reasons.items() if (code := get_reason_code(reason))}

    def set_attempts(self, attempts: Iterable[Attempt]) -> None:
        """Also derives `retries` and the usage totals from `attempts`."""
        self.attempts = list(attempts)
        self.retries = sum(attempt.cause is not None for attempt in self.attempts[:-1])
        for attempt in self.attempts:
            self.add_usage(attempt.to_totals())
        if not self.model_calls and self.answered_by in ("gearbox", "plan"):
            self.fresh_tokens = self.cached_tokens = self.output_tokens = self.cost = 0


def format_applied(applied: dict[str, str]) -> str:
    """Returns the value of the `x-gearbox-applied` header."""
    return ", ".join([f"{name}={value}" for name, value in applied.items()]) or "none"
