"""The capabilities of each provider and its models. The values are in catalogue.toml."""

import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import asdict, replace

from proxy.messages.effort import EffortLevel
from proxy.messages.quirks import ForcedTool, ProtocolName, Quirks, Sampling, SystemMessages
from proxy.providers.prices import Price, find_price, load_prices


class Model(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The capabilities of one model. None means unknown."""

    images: bool | None = None
    documents: bool | None = None
    """Whether it accepts a PDF file as a content block."""
    efforts: tuple[EffortLevel, ...] | None = None
    """The distinct effort levels. Empty for a model that accepts no effort field."""
    aliases: dict[str, EffortLevel] = {}
    """Other values that the provider accepts, and the level that each means."""
    dialects: dict[ProtocolName, str] = {}
    thinking_types: tuple[str, ...] | None = None
    """Which of `enabled`, with its required `budget_tokens`, and `adaptive` it accepts on Messages."""
    max_output: int | None = None
    context_window: int | None = None
    """The maximum number of input and output tokens."""
    price: Price | None = None
    """From prices.toml, or from a route's config."""
    min_cacheable_tokens: int | None = None
    """The provider does not cache a shorter prompt."""
    cache_ttl_seconds: int | None = None
    """How long an unused prompt stays cached at most, unless the request asks for longer."""
    binds_thinking: bool = False
    """A thinking block is valid only after the exact prefix that it was generated for."""
    cache_markers: bool | None = None
    """Whether it caches a prompt only up to a `cache_control` marker."""
    system_messages: SystemMessages | None = None
    """Where it accepts a system message in a Messages history."""
    sampling: Sampling | None = None
    """When it accepts `temperature`, `top_p`, `top_k` and penalties, if not always."""
    forced_tool: ForcedTool | None = None
    """When it accepts a `tool_choice` that forces a call."""
    prefill: bool | None = None
    """Whether it continues a final assistant message on Messages."""
    unsupported_fields: tuple[str, ...] = ()
    """The optional fields that a translation omits."""
    protocols: tuple[ProtocolName, ...] | None = None
    """Narrows the provider's protocols for a request that has tools."""


_FIELD_DEFAULTS = asdict(Model())
_UNLISTED_MODEL = Model(dialects={protocol: protocol for protocol in get_args(ProtocolName)})


class Provider(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of the catalogue."""

    name: str
    urls: dict[ProtocolName, str] = {}
    """The base URL of each supported protocol. The first is the preferred translation target."""
    quirks: Quirks = Quirks()
    has_fixed_protocols: bool = False
    """Whether a route's `url` supports only the protocols of `urls`. Otherwise it supports all three."""
    added_protocols: tuple[ProtocolName, ...] = ()
    """The protocols that version 0.1.0 translated. A conversation that began with it stays translated."""
    has_model_list: bool = False
    """Whether Gearbox reads model capabilities from its `/models` endpoint."""
    files_api: bool = False
    key_env: str | None = None
    """The conventional environment variable for its API key."""
    models: dict[str, Model] = {}
    """Capabilities by lower-case globs, separated by `|`."""
    prices: dict[str, Price] = {}
    """Its entries in prices.toml, or those of the provider that it is `like`."""

    def get_model(self, name: str) -> Model:
        """Merges the entries that match `name`. A later entry overrides an earlier one."""
        model, name = _UNLISTED_MODEL, name.lower()
        for globs, entry in self.models.items():
            if any(fnmatchcase(name, glob) for glob in globs.split("|")):
                fields = {
                    field: value for field, value in asdict(entry).items() if value != _FIELD_DEFAULTS[field]
                }
                model = replace(model, **fields | {"dialects": model.dialects | entry.dialects})
        # A narrower glob may have removed the level that a family's alias means.
        aliases = {word: level for word, level in model.aliases.items() if level in (model.efforts or ())}
        return replace(model, price=find_price(self.prices, name), aliases=aliases)


GENERIC = Provider(name="generic")


@cache
def load_providers() -> Mapping[str, Provider]:
    """Every provider by name."""
    tables = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text(encoding="utf-8"))
    for name, table in tables.items():
        base = tables[table.pop("like")] if "like" in table else {}
        prices = load_prices().get(name) or base.get("prices", {})
        tables[name] = base | table | {"name": name, "prices": prices}
    return msgspec.convert(tables, dict[str, Provider])
