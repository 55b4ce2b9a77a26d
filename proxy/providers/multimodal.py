"""Recognizes the multimodal model families of multimodal.toml under any gateway's name for them."""

import re
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path

import msgspec
from yarl import URL

from proxy.providers.catalogue import load_providers
from proxy.providers.upstream import Upstream

_NAME_START = re.compile(r"(?<![a-z0-9])(?=[a-z])")
_VARIANT_SUFFIX = re.compile(r"[:@][^/]*$")
"""Such as OpenRouter's `:online` or Vertex AI's `@20250805`."""


class _Families(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    excluded_providers: list[str]
    aliased_families: list[str]
    aliased_family_providers: list[str]
    families: list[str]
    exceptions: list[str]


@lru_cache(maxsize=64)
def is_multimodal_family(upstream: Upstream, model_name: str) -> bool:
    """Whether `model_name` on `upstream` belongs to a family that accepts images."""
    data, provider_names = _load_families(), _list_provider_names(upstream)
    if provider_names.intersection(data.excluded_providers) or _matches_any(model_name, data.exceptions):
        return False
    return _matches_any(model_name, data.families) or (
        provider_names.issubset(data.aliased_family_providers)
        and _matches_any(model_name, data.aliased_families)
    )


@cache
def _load_families() -> _Families:
    return msgspec.toml.decode(Path(__file__).with_name("multimodal.toml").read_bytes(), type=_Families)


def _list_provider_names(upstream: Upstream) -> set[str]:
    """Includes each provider whose origin the route's `url` has, because `provider` is optional."""
    return {upstream.provider.name} | {
        name
        for name, provider in load_providers().items()
        if any(URL(url).origin() == upstream.origin for url in provider.urls.values())
    }


def _matches_any(model_name: str, globs: list[str]) -> bool:
    full_name = model_name[-200:].lower()  # The client chooses the name, and the cost is quadratic.
    return any(
        fnmatchcase(name[start.start() :], glob)
        for name in {full_name, _VARIANT_SUFFIX.sub("", full_name)}
        for start in _NAME_START.finditer(name)
        for glob in globs
    )
