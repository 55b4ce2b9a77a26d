"""The statistics of a session. They are saved in batches, so a crash may lose the latest changes."""

import time

from msgspec import Struct, field
from msgspec.structs import replace

from proxy.messages.parts import Usage
from proxy.sessions.last_request import LastRequest
from proxy.sessions.usage_totals import UsageTotals

MAX_RECENT_TURNS = 50


class WorkTotals(UsageTotals, kw_only=True):
    """Totals for a session or for one turn. A total is None until something is known of it."""

    steps: int = 0
    """Responses to user messages and to tool results, from the model or a plan."""
    tool_calls: int = 0
    """Tool calls, counted when their results arrive."""
    planned_steps: int = 0
    """Steps that a plan answered, each of which avoided a model call."""
    verified: bool = False
    """Whether a command looked like a test, build, lint or type check. Its result is not known."""
    wall_seconds: float = 0
    """The time from the start of each turn to its last response."""
    cache_misses: int = 0
    """Requests whose record has a `cache_miss`."""


class TurnTotals(WorkTotals, kw_only=True):
    started: float
    """The time of the turn's first request."""


class CachedPrefix(Struct, frozen=True):
    """The properties of a session's last request that determine a prompt cache hit."""

    message_count: int = field(name="length")
    position_hash: int = field(name="anchor")
    prefix_hash: int = field(name="fingerprint")
    system_hash: int = field(name="system")
    tools_hash: int = field(name="tools")
    client_effort: str
    client_model: str
    target: str
    effort: str
    added_system_hash: int = field(name="our_system")
    internal_tool_count: int = field(name="our_tools")
    foreign_thinking_end: int | None = None
    """None in a session that was stored in format 1."""


class CacheEntry(Struct, frozen=True):
    """The provider's cache entry for a session's last request."""

    refreshed_at: float
    ttl_seconds: int | None
    token_count: int | None
    """None if the reply reported no input tokens."""


class SessionStatistics(Struct):
    created: float = field(default_factory=time.time)
    updated: float = 0
    title: str | None = None
    route: str | None = None
    """The route that supplies the defaults of the session's settings."""
    home_route: str | None = None
    """The route to which `/route default` returns."""
    has_server_history: bool = False
    """Whether the last main request continued a history that the provider stores."""
    model: str | None = None
    client: str | None = None
    prefix: CachedPrefix | None = None
    last_request: LastRequest | None = None
    """Set on arrival, if the client sends no session id."""
    cache_entry: CacheEntry | None = None
    usage: Usage | None = None
    """Token usage of the last upstream response; local replies repeat it."""
    counted_step: int = 0
    counted_turn: int = 0
    counted_plan: int = 0
    """The position hashes of the last counted step, turn and planned step, so that a retry is not counted."""
    turns: int = 0
    recent_turns: list[TurnTotals] = []
    total: WorkTotals = field(default_factory=WorkTotals)
    """This session's own requests."""
    subagent_usage: UsageTotals = field(default_factory=UsageTotals)
    """The model calls of this session's subagents, at any depth."""
    counts: dict[str, int] = {}
    """The counters of stages, by name."""
    charged_usd: float | None = None
    """The amount that counts against a budget. Unlike `total.cost`, it includes subagents and estimates."""

    def get_charge(self) -> float:
        """A session from store format 1 has only `total.cost`."""
        return (self.total.cost or 0) if self.charged_usd is None else self.charged_usd

    @property
    def total_with_subagents(self) -> WorkTotals:
        totals = replace(self.total)
        totals.add_usage(self.subagent_usage)
        return totals
