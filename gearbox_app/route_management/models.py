"""The bodies of the route endpoints. A response never contains a key."""

from typing import Literal, Self

from msgspec import UNSET, Struct, UnsetType

from proxy.config.schema import UpstreamOptions
from proxy.messages.quirks import ProtocolName


class UpstreamSpec(Struct, forbid_unknown_fields=True):
    """The upstream options that a caller may set. None of them names a file or a variable."""

    provider: str | None = None
    url: str | None = None
    protocols: list[ProtocolName] | None = None
    model: str | None = None

    @classmethod
    def from_options(cls, options: UpstreamOptions) -> Self:
        provider = options.provider or (None if options.url else "deepseek")
        return cls(provider, options.url, options.protocols, options.model)


class RouteDraft(Struct, forbid_unknown_fields=True):
    upstream: UpstreamSpec
    key_mode: Literal["keep", "environment", "none"] = "keep"
    """Applies without `api_key`. `keep` applies only at the same origin; `environment` is the provider's."""
    api_key: str | None = None
    """One key on each line."""
    was: UpstreamSpec | UnsetType | None = UNSET
    """The expected saved upstream, or None if the route must be new."""


class RouteSummary(Struct):
    upstream: UpstreamSpec
    base_url: str
    key_source: str | None
    has_extras: bool
    """Whether the route has `headers`, `query` or `extra_body`, which another origin does not receive."""


class ProviderSummary(Struct):
    base_url: str
    key_variable: str | None
    is_key_variable_set: bool


class RouteListing(Struct):
    routes: dict[str, RouteSummary]
    providers: dict[str, ProviderSummary]


class ProbeResult(Struct):
    error_message: str | None = None
    status: int | None = None
    """The HTTP status, if there was a response."""
    models: list[str] = []
    """The listed models, or the model that was called."""
