"""Finds config mistakes that are valid by the schema, but would send prompts or keys to the wrong host."""

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches

from yarl import URL

from proxy.config.schema import RouteOptions, UpstreamOptions
from proxy.providers.catalogue import load_providers

type Problem = tuple[tuple[str, ...], str]
"""A key path below the route, and the error message."""


class _Blank(str):
    """An empty string with an identity of its own."""


BLANK = _Blank()
"""The value of a YAML key that is followed by nothing, as opposed to an explicit `null`."""

_MISSING_PROVIDER = "add `provider` or `url` to `upstream` (`provider: deepseek` if DeepSeek is intended)"
_DEEPSEEK_MODEL = re.compile(r"deepseek-[^/:]+", re.IGNORECASE)
# DeepSeek also serves Claude's model names.
_DEEPSEEK_PATTERN = re.compile(r"deepseek|claude|[*?[]", re.IGNORECASE)
_NON_GLOB_SYNTAX = re.compile(r"[,|]|^[\s^]|[\s$]$")
_DEEPSEEK_WORDS = frozenset({"deepseek", "ds", "dsh"})
_NEUTRAL_WORDS = frozenset(
    {"my", "our", "own", "team", "work", "llm", "model", "route", "gearbox", "upstream"}
)
_UNCATALOGUED_VENDORS = frozenset(
    {"aws", "azure", "bedrock", "claude", "cohere", "github", "glm", "google", "groq", "hf", "huggingface"}
    | {"litellm", "local", "mistral", "moonshot", "qwen", "together", "vertex", "xai", "zhipu"}
)


def find_missing_values(name: str, route: object) -> Iterator[Problem]:
    """Checks the YAML of a route, since keys without a value are dropped before validation."""
    if not isinstance(route, Mapping):
        if not route and name != "default":
            yield (), "the route is empty; give it an `upstream`, or {} for DeepSeek"
        return
    upstream = route.get("upstream", {})
    if upstream is None or upstream is BLANK:
        yield ("upstream",), f"has no value; indent its keys below it, or {_MISSING_PROVIDER}"
    for path, mapping in ((), route), (("upstream",), upstream):
        for key, value in mapping.items() if isinstance(mapping, Mapping) else ():
            if value is BLANK and ":" in str(key):
                # Only the part before the colon is shown, since the rest may be a pasted key.
                yield path, f"a space is missing after `{str(key).partition(':')[0]}:`"
            elif path and value is BLANK and key not in UpstreamOptions.model_fields:
                yield (
                    path,
                    f"has a key without a value; valid keys are {', '.join(UpstreamOptions.model_fields)}",
                )
            elif path and (value is BLANK or _is_null_destination(mapping, key)):
                yield (*path, key), "has no value; give one, or delete the key"


def find_wrong_destinations(name: str, route: RouteOptions) -> Iterator[Problem]:
    upstream = route.upstream
    if upstream.provider or upstream.url:
        for variable in upstream.key_variables:
            yield from _check_key_vendor(upstream, variable)
    else:
        for path, evidence in _find_other_vendors(name, route):
            yield path, f"{evidence}, but the route defaults to DeepSeek; {_MISSING_PROVIDER}"
    for pattern in filter(_NON_GLOB_SYNTAX.search, route.match):
        yield ("match",), f"{pattern!r} is not a glob pattern; write a list such as [glm-*, local-*]"


def find_misspelled_defaults(names: Collection[str]) -> list[str]:
    """The route names that were evidently meant as `default`, if no route has that name."""
    if "default" in names:
        return []
    candidates = (name for name in names if len(name) <= len("default") + 1)
    return [name for name in candidates if get_close_matches(name.lower(), ["default"], cutoff=0.8)]


def _is_null_destination(upstream: Mapping[str, object], key: object) -> bool:
    """Whether `key` is the only destination key, and null. Both as null is how a tool writes the defaults."""
    return [name for name in ("provider", "url") if name in upstream] == [key] and upstream[str(key)] is None


def _find_other_vendors(name: str, route: RouteOptions) -> Iterator[Problem]:
    model, key_file = route.upstream.model, route.upstream.api_key_file
    if key_file and _is_other_vendor_variable(re.sub(r"\W", "_", key_file.stem)):
        yield ("upstream", "api_key_file"), f"{key_file} appears to hold another provider's key"
    for variable in filter(_is_other_vendor_variable, route.upstream.key_variables):
        yield ("upstream", "api_key_env"), f"${variable} appears to hold another provider's key"
    if model and not _DEEPSEEK_MODEL.fullmatch(model):
        yield ("upstream", "model"), f"{model!r} is not a model of DeepSeek's API"
    if not model:
        for pattern in route.match:
            if not _DEEPSEEK_PATTERN.match(pattern):
                yield ("match",), f"{pattern!r} matches no model of DeepSeek's API"
        if name.lower() in {*load_providers(), *_UNCATALOGUED_VENDORS} - {"claude", "deepseek"}:
            yield (), f"the name {name!r} indicates another provider"


def _is_other_vendor_variable(variable: str) -> bool:
    words = set(variable.lower().split("_"))
    if words & _DEEPSEEK_WORDS:
        return False
    is_vendor_style = variable.upper().endswith("_API_KEY") and not words & _NEUTRAL_WORDS
    return is_vendor_style or bool(words & {*load_providers(), *_UNCATALOGUED_VENDORS})


def _check_key_vendor(upstream: UpstreamOptions, variable: str) -> Iterator[Problem]:
    """A mirror or a local server may take any provider's key, but a provider's host takes only its own."""
    url = upstream.url or next(iter(load_providers()[str(upstream.provider)].urls.values()))
    host = URL(url).host
    key_vendors, host_vendors = set(), set()
    for name, provider in load_providers().items():
        vendor = name.partition("-")[0]
        if provider.key_env and provider.key_env == variable:
            key_vendors.add(vendor)
        if provider.key_env and host in (URL(base).host for base in provider.urls.values()):
            host_vendors.add(vendor)
    if key_vendors and host_vendors and key_vendors.isdisjoint(host_vendors):
        yield (
            ("upstream", "api_key_env"),
            f"${variable} is the key variable of {min(key_vendors)}, but requests go to {host}; "
            "correct the provider, or put this host's key in another variable",
        )
