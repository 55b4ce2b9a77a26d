"""The request and response bodies of the management API, shared by the server and its clients.

The API also returns types that lower layers define (`Record`, `Stats`), and `RouteStatus` of the trials.
The field docstrings generate the tables of docs/api.md.
"""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from proxy.messages.effort import EffortLevel
from proxy.records.health import CallHealth, Failure
from proxy.sessions.statistics import TurnTotals, WorkTotals
from proxy.sessions.usage_totals import UsageTotals
from proxy.utils.reasons import ReasonCode

MAX_OPTION_CHANGES = 200

AlertKind = Literal["outage", "failover", "key", "reader", "budget", "config", "stage"]
OptionValue = str | bool | int | float | list[str | dict[str, object]] | None
SessionPatch = dict[str, str | int | None]
"""New values by setting name, and optionally `route` and `expected_revision`. None restores the default."""


class FieldError(Struct):
    key: tuple[str, ...]
    """The `key` of the change that was rejected."""
    message: str
    """The cause, in English."""
    message_code: ReasonCode | None = None
    """The code of `message`."""


class ApiError(Struct, omit_defaults=True):
    message: str
    """The cause, in English."""
    message_code: ReasonCode | None = None
    """The code of `message`, if it has one."""
    type: str | None = None
    """The kind of error, such as `stale_revision`."""
    fields: list[FieldError] | None = None
    """In a response to a settings change: the changes that caused the error."""


class ErrorResponse(Struct):
    error: ApiError


class AccessState(Struct):
    has_token: bool
    """Whether the request has the token."""
    is_token_required: bool
    """Whether every client needs the token."""


class SessionMetrics(WorkTotals, kw_only=True):
    turns: int
    """The number of user messages."""


class SessionState(Struct, kw_only=True):
    id: str
    """The session ID."""
    revision: int
    """Increases by 1 with each change of a setting."""
    settings: dict[str, str] = {}
    """The effective value of every setting that the route's stages declare."""
    gear: str
    """The gear setting."""
    effort: str
    """The effort setting."""
    strategy: str
    """The intent strategy setting."""
    intent: str | None
    """The intent that was selected for the first task."""
    title: str | None
    """The session's title."""
    parent: str | None
    """The ID of the parent session, for a subagent or a branch."""
    is_subagent: bool = False
    """Whether `parent` started this session as a subagent, and so includes it in its `metrics`."""
    route: str | None
    """The route whose defaults apply."""
    selected_route: str = "default"
    """The route that the user selected. With `default`, the base URL, `match` and the rules select it."""
    cache_warning: str | UnsetType = UNSET
    """In the response to a `PATCH` of `route`: that the next request will miss the provider's cache."""
    model: str | None
    """The model of the last request."""
    client: str | None = None
    """The detected client."""
    subagent_count: int | UnsetType = UNSET
    """The number of subagents, at any depth. Only `GET sessions` includes it."""
    effort_sent: str | None
    """The effort in the last upstream request."""
    updated: float | None
    """The time of the last request."""
    metrics: SessionMetrics
    """The totals of the session. Model calls, tokens and cost include those of its subagents."""
    own_usage: UsageTotals = field(default_factory=UsageTotals)
    """The model calls, tokens and cost without subagents. Use it for a sum over sessions."""
    turns: list[TurnTotals] | UnsetType = UNSET
    """The totals of the last 50 turns. Only `GET sessions/ID` includes them."""


class DeletedSessions(Struct):
    deleted: list[str]
    """The IDs of the session and its subagents."""


class SettingSpec(Struct):
    default: str
    """The value for a session that has not set one."""
    choices: tuple[str, ...]
    """The valid values."""


class StageHealth(Struct):
    state: Literal["applied", "off", "unavailable"]
    """Whether the stage is active on the route."""
    reason: str
    """The explanation of `state`, in English."""
    reason_code: ReasonCode | None = None
    """The code of `reason`."""


class KeyHealth(Struct):
    label: str
    """The name of the key's environment variable, or `FILE:LINE`."""
    state: Literal["ready", "missing", "rate_limited", "exhausted", "rejected"]
    """`missing` is an unset variable. The last three are cooldowns, after a 429, a 402 and a 401."""
    cooldown_until: float | None = None
    """The time at which the cooldown ends."""
    health: CallHealth = CallHealth()
    """The calls that were sent with the key."""


class RouteBudget(Struct):
    daily_usd: float | None
    """The route's daily limit."""
    session_usd: float | None
    """The route's limit for each session."""
    charged_today_usd: float
    """The amount that counts against `daily_usd`. It includes estimates for calls without usage."""
    is_exhausted: bool
    """Whether the daily limit is reached."""
    unpriced_model: str | None = None
    """A model whose calls the budget refuses, because it has no price."""


class Alert(Struct):
    route: str
    """The name of the affected route."""
    kind: AlertKind
    """What needs attention."""
    message: str
    """The condition, in English."""
    message_code: ReasonCode | None
    """The code of `message`."""


class RouteHealth(Struct, kw_only=True):
    provider: str = ""
    """The name of the catalogue entry."""
    urls: dict[str, str]
    """The upstream's base URL for each protocol that it supports."""
    model: str | None = None
    """The model that replaces the client's."""
    key: str | None
    """The name of the first environment variable that holds an API key."""
    key_source: str | None = None
    """The variables or the file that hold the route's keys, for display."""
    keys: list[KeyHealth] = []
    """The state of each of the route's keys."""
    problem: str | None
    """Why the route cannot send requests, in English."""
    problem_code: ReasonCode | None = None
    """The code of `problem`."""
    match: list[str] = []
    """The route's model name patterns."""
    fallback: list[str] = []
    """The route's fallback routes."""
    cooling: bool = False
    """Whether the route is in a cooldown after a failure."""
    upstream: CallHealth = CallHealth()
    """The model calls to the route's upstream."""
    reader: CallHealth | None = None
    """The calls that read an image, if the route has served as a reader."""
    failover: str | None = None
    """While `upstream` is failing, the fallback route that served its last request."""
    budget: RouteBudget | None = None
    """The route's limits and today's spending, if it has a budget."""
    settings: dict[str, SettingSpec] = {}
    """The session settings that the route's stages declare, by name."""
    capabilities: dict[str, StageHealth] = {}
    """The state of each stage, by key."""


class PublicHealth(Struct):
    """The health response for a caller who is not the owner."""

    status: Literal["ok", "degraded"]
    """`degraded` if there is a problem or a stage has failed."""
    version: str
    """The version of Gearbox."""


class Health(PublicHealth):
    """The defaults let a client decode a `PublicHealth` body as this type."""

    config: str = ""
    """The path of the main config file."""
    data_dir: str = ""
    """The path of the data directory."""
    problems: dict[str, str] = {}
    """Error messages by component: `config`, `store`, `evidence` or `batches`."""
    routes: dict[str, RouteHealth] = {}
    """The routes, by name."""
    alerts: list[Alert] = []
    """The conditions that need attention. Each is listed only while its cause persists."""
    failing_sessions: dict[str, Failure] = {}
    """The failure of each session whose last request failed, by session ID, for at most 200 sessions."""
    lessons: list[dict[str, object]] = []
    """The learned overrides. Each has `upstream`, `model`, `expires` and the overridden capabilities."""


class EditableOption(Struct):
    key: tuple[str, ...]
    """The key path below the route, such as `["gear", "default"]`."""
    value: object
    """The current value."""
    choices: tuple[object, ...] | None
    """The valid values, if they are enumerable."""


class RouteSettings(Struct):
    file: str
    """The config file that defines the route."""
    read_only: bool
    """Whether `file` is read-only."""
    defaults: list[EditableOption]
    """The editable options of the route's stages."""
    models: dict[str, dict[str, object]]
    """The editable capabilities of each entry in the route's `models`."""
    options: list[EditableOption]
    """`match`, `fallback`, `rules`, `sections`, the budgets and each gear's effort."""
    warnings: list[FieldError]
    """The saved options that have no effect, or an unexpected one."""


class SettingsResponse(Struct):
    levels: tuple[EffortLevel, ...]
    """The effort levels, in ascending order."""
    routes: dict[str, RouteSettings]
    """The routes, by name."""
    error: ApiError | UnsetType = UNSET
    """Present if the changes were rejected."""


class OptionChange(Struct, frozen=True, forbid_unknown_fields=True):
    key: tuple[str, ...]
    """The key path below the route."""
    value: OptionValue
    """The new value. None removes the key."""
    was: OptionValue | UnsetType = UNSET
    """Optional: the expected current value. If the file has another, nothing is written."""


class SettingsPatch(Struct, forbid_unknown_fields=True):
    changes: Annotated[list[OptionChange], Meta(min_length=1, max_length=MAX_OPTION_CHANGES)]


class PinnedText(Struct):
    text: str
    """The text that Gearbox sends."""
    withdrawn_text: str | None
    """The earlier text that `text` cancels."""


class CaptureEntry(Struct):
    id: int
    """The number in the paths of the captured request."""
    time: float
    """The `time` of the request's record."""
    too_large: bool
    """Whether the bodies exceeded the memory limit and were not kept."""


class CaptureState(Struct):
    enabled: bool
    """Whether the session's requests are being captured."""
    requests: list[CaptureEntry]
    """The captured requests, the oldest first."""


class BodyChange(Struct):
    path: str
    change: str
    before: str | None
    after: str | None


class CaptureDiff(Struct, kw_only=True):
    was_sent: bool
    """False if Gearbox answered or refused the request without calling a provider."""
    identical: bool
    """Whether the provider received the client's bytes."""
    changes: list[BodyChange]
    """The first 500 differences, as `gearbox explain` reports them. Values end after 20,000 characters."""
    omitted_changes: int
    """The number of differences that `changes` excludes."""
    file_name: str
    """The name of the download."""
    command: str
    """The `gearbox explain` command for the download."""


class StartRunRequest(Struct, forbid_unknown_fields=True):
    model: str | None = None
    """As `--model` of `gearbox improve start`."""
    effort: str | None = None
    """As `--effort`."""
    budget: float | None = None
    """As `--budget`. It must be above 0."""

    def __post_init__(self) -> None:
        if self.budget is not None and self.budget <= 0:
            raise ValueError("`budget` must be above 0")
        if not f"{self.model}{self.effort}".isprintable():
            raise ValueError("`model` and `effort` must be printable text")
