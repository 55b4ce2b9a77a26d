"""The config's options, except those that stages declare."""

import re
from datetime import date
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PrivateAttr,
    StringConstraints,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from yarl import URL

from proxy.config.errors import suggest_name
from proxy.config.options import AnyCase, Editable, Effort, Options, StageOptions, read_text
from proxy.config.rules import Rule
from proxy.messages.quirks import ProtocolName
from proxy.providers.api_keys import KeyFile, parse_key_file, restrict_to_owner
from proxy.providers.catalogue import load_providers
from proxy.providers.prices import Price
from proxy.providers.request_extras import VARIABLE_REFERENCE

RouteName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding", "connection", "upgrade")
_CONVERSATION_FIELDS = ("model", "messages", "input", "system", "instructions", "tools", "stream")


def _format_scalar(value: object) -> object:
    """YAML reads an unquoted `2025-04-01`, `1` or `true` as a date, a number or a boolean."""
    return str(value).lower() if isinstance(value, int | float | date) else value


_Text = Annotated[str, BeforeValidator(_format_scalar)]


class Listen(Options):
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address to bind. If it is not loopback, requests need the token. A change requires a restart."""
    port: int = Field(default=4327, ge=0, le=65535)
    """The TCP port to bind. A change requires a restart."""
    names: list[str] = []
    """Additional DNS names that Gearbox accepts in the `Host` header."""


class Retention(Options):
    days: int = Field(default=30, ge=1)
    """The number of days for which Gearbox keeps request records and stored images."""
    idle_session_days: int = Field(default=365, ge=1)
    """The number of days for which Gearbox keeps an idle session's settings, pinned edits and title."""
    requests: int = Field(default=200_000, ge=1)
    """The maximum number of request records that Gearbox keeps."""
    evidence_mb: int = Field(default=20, ge=1)
    """The size in megabytes at which Gearbox rotates `evidence.jsonl`. It keeps three older files."""


class UpstreamOptions(Options):
    provider: Annotated[str | None, AnyCase] = None
    """A provider in the catalogue. The default is `deepseek`, or a generic server if `url` is set."""
    url: str | None = None
    """The base URL. Gearbox appends `/messages`, `/chat/completions` or `/responses` to it."""
    protocols: list[Annotated[ProtocolName, AnyCase]] | None = Field(default=None, min_length=1)
    """The protocols that the upstream supports; Gearbox translates a request in any other to the first.
    The default is the provider's list. With a `url` it is all three, except for `anthropic`."""
    api_key_env: str | list[str] | None = None
    """The environment variable that contains the API key, or a list of them for a key pool. By default,
    Gearbox forwards the client's key."""
    api_key_file: Path | None = None
    """A file with one API key on each line, relative to the main config file. It replaces `api_key_env`."""
    model: str | None = None
    """The model name that Gearbox sends instead of the client's."""
    headers: dict[str, _Text] = Field(default={}, repr=False)
    """Headers for every request to the upstream. A value may contain `${ENV_NAME}`."""
    query: dict[str, _Text] = Field(default={}, repr=False)
    """Query parameters for every request to the upstream. A value may contain `${ENV_NAME}`."""
    extra_body: dict[str, JsonValue] = Field(default={}, repr=False)
    """Fields that Gearbox merges into the body of each model call, over the client's."""
    first_byte_timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The seconds to wait for a reply's first content. Gearbox then tries the fallback, or returns 504."""

    _key_file: KeyFile | None = PrivateAttr(default=None)

    @property
    def key_file(self) -> KeyFile | None:
        return self._key_file

    def with_key_file(self, key_file: KeyFile | None) -> Self:
        """Returns a copy with keys that need not be on disk."""
        options = self.model_copy()
        options._key_file = key_file
        return options

    @property
    def base_url(self) -> str:
        """`url`, or else the provider's first. All URLs of a provider have one origin."""
        return self.url or next(iter(load_providers()[self.provider or "deepseek"].urls.values()))

    @property
    def origin(self) -> str:
        url = URL(self.base_url)
        return str(url.origin().with_port(None) if url.is_default_port() else url.origin())

    @property
    def key_variables(self) -> tuple[str, ...]:
        names = self.api_key_env or ()
        return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))

    @property
    def key_source(self) -> str | None:
        """The variables or the file that contain the keys, for display."""
        if self.api_key_file:
            return str(self.api_key_file)
        return ", ".join(f"${name}" for name in self.key_variables) or None

    @field_validator("api_key_env", mode="before")
    @classmethod
    def _validate_key_variables(cls, value: object) -> object:
        names = value if isinstance(value, list) else [value]
        if not names:
            raise ValueError("must name at least one environment variable")
        if any(isinstance(name, str) and "," in name for name in names):
            raise ValueError("write several environment variables as a list, such as [KEY_A, KEY_B]")
        is_valid = all(isinstance(name, str) and _VARIABLE_NAME.fullmatch(name) for name in names)
        if value is not None and not is_valid:
            raise ValueError("must be the name of an environment variable, not the key itself")
        return value

    @field_validator("api_key_file")
    @classmethod
    def _validate_key_file(cls, file: Path | None) -> Path | None:
        if file and re.fullmatch(r"sk-[\w-]{16,}", str(file)):
            raise ValueError("must be the path of a file, not the key itself")
        return file

    @model_validator(mode="after")
    def _load_key_file(self, info: ValidationInfo) -> Self:
        if self.api_key_file and self.api_key_env:
            raise ValueError("give `api_key_env` or `api_key_file`, not both")
        if self.api_key_file and info.context:
            path = info.context.watch_file(self.api_key_file).absolute()
            try:
                self._key_file = parse_key_file(path, read_text(path)).bind_to_origin(self.origin)
                restrict_to_owner(path)
            except ValueError as error:
                # After a config error the previous config would stay active, with the removed keys.
                self._key_file = KeyFile(path, error_message=str(error))
        return self

    @field_validator("headers")
    @classmethod
    def _validate_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a header name may contain only letters, digits and `-_.`")
            if name.lower() in _FRAMING_HEADERS:
                raise ValueError(f"Gearbox sets the header {name!r} itself")
        return headers

    @field_validator("headers", "query")
    @classmethod
    def _validate_values(cls, values: dict[str, str]) -> dict[str, str]:
        for name, value in values.items():
            if not value.isprintable():
                raise ValueError(f"the value of {name!r} contains a line break or a control character")
            if "${" in VARIABLE_REFERENCE.sub("", value):
                raise ValueError(f"the value of {name!r} has a `${{` that does not begin `${{ENV_NAME}}`")
        return values

    @field_validator("extra_body")
    @classmethod
    def _validate_extra_body(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := [name for name in _CONVERSATION_FIELDS if name in fields]:
            raise ValueError(f"must not set `{reserved[0]}`, which Gearbox takes from the client's request")
        return fields

    @field_validator("provider")
    @classmethod
    def _validate_provider(cls, name: str | None) -> str | None:
        if name is not None and name not in load_providers():
            raise ValueError(f"unknown provider {name!r}; {suggest_name(name, load_providers())}")
        return name

    @field_validator("url")
    @classmethod
    def _validate_url(cls, text: str | None) -> str | None:
        if text is None:
            return None
        url = URL(text.strip())
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("must start with http:// or https:// and name a host")
        if url.user or url.password or url.query_string or url.fragment:
            raise ValueError(
                "must contain no credentials, query or fragment; use `api_key_env` or `query` instead"
            )
        base = str(url).rstrip("/")
        for suffix in ("/messages", "/chat/completions", "/responses"):
            if base.endswith(suffix):
                raise ValueError(f"remove the final {suffix}, which Gearbox appends")
        return base


class Prices(Options):
    input: float = Field(ge=0)
    """US dollars per million uncached input tokens."""
    cached: float = Field(ge=0)
    """US dollars per million cached input tokens."""
    output: float = Field(ge=0)
    """US dollars per million output tokens."""


class ModelOverride(Options):
    images: Annotated[bool | None, Editable] = None
    """Whether the model accepts images."""
    documents: bool | None = None
    """Whether the model accepts PDF files. If it does not, Gearbox sends each document's text."""
    efforts: Annotated[list[Effort] | None, Editable] = None
    """The effort levels that the model accepts."""
    max_output: Annotated[int | None, Editable] = Field(default=None, ge=1)
    """The maximum output limit, in tokens, that the model accepts."""
    context_window: int | None = Field(default=None, ge=1)
    """The maximum number of input and output tokens of one model call."""
    cache_markers: bool | None = None
    """Whether Gearbox adds `cache_control` markers to requests. By default it adds them for the models that
    are known to need them, and when it translates a request for a generic Messages server."""
    price: Prices | None = None
    """The model's token prices."""

    def get_model_fields(self) -> dict[str, object]:
        """The fields of the catalogue's `Model` that this entry replaces."""
        fields = self.model_dump(exclude={"efforts", "price"}, exclude_none=True)
        if self.efforts is not None:
            fields |= {"efforts": tuple(self.efforts), "aliases": {}}
        if price := self.price:
            fields["price"] = Price(price.input, price.cached, price.output, cache_write=price.input)
        return fields


class BudgetOptions(Options):
    session_usd: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The US dollars that one session may spend, with its subagents and on all routes."""
    daily_usd: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The US dollars that the route's requests may spend on one local day, whichever route serves them."""

    @property
    def has_limit(self) -> bool:
        return self.session_usd is not None or self.daily_usd is not None


class RouteOptions(Options):
    upstream: UpstreamOptions = UpstreamOptions()
    """The server that receives the route's requests."""
    match: list[str] = []
    """Model name patterns, such as `glm-*`. This route receives the default route's requests that match."""
    rules: list[Rule] = []
    """Rules that send this route's requests to other routes, after `match`. The first that applies wins."""
    fallback: list[str] = []
    """The routes that Gearbox tries after a connection error, timeout, exhausted quota, 429 or 5xx."""
    models: dict[str, ModelOverride] = {}
    """Model capabilities that override the catalogue, by name or pattern. The most specific one applies."""
    budget: BudgetOptions = BudgetOptions()
    """Spending limits. When one is reached, Gearbox returns 402 instead of calling a model."""

    @cached_property
    def stages(self) -> tuple[StageOptions, ...]:
        return tuple(value for _, value in self if isinstance(value, StageOptions))


class Config(Options):
    listen: Listen = Listen()
    """The address on which Gearbox accepts connections."""
    retention: Retention = Retention()
    """Limits on the data that Gearbox stores."""
    routes: dict[RouteName, RouteOptions] = {}
    """The routes, by name. `default` receives every request that selects no other route."""


@cache
def build_config_model(stage_types: tuple[type[StageOptions], ...]) -> type[Config]:
    """`Config`, with one more key in each route for each stage."""
    stage_fields: dict[str, Any] = {
        stage.key: (stage, Field(default_factory=stage, description=stage.__doc__)) for stage in stage_types
    }
    route = create_model("Route", __base__=RouteOptions, **stage_fields)
    routes = dict[RouteName, route], Config.model_fields["routes"]
    return create_model("Gearbox", __base__=Config, routes=routes)
