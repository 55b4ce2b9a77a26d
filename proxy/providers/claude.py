"""Applies Anthropic's catalogue entry to a Claude model that a gateway serves."""

import re
from functools import lru_cache
from hashlib import sha256

from msgspec.structs import replace

from proxy.messages.effort import LEVEL_WORDS, get_nearest_level
from proxy.messages.quirks import ProtocolName, Quirks
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.catalogue import GENERIC, Model, load_providers
from proxy.providers.upstream import Upstream

_GATEWAY_PROVIDERS = ("generic", "openrouter")
"""Other providers accept Claude's model names as aliases for their own models."""
_CLAUDE_NAME = re.compile(r"(?<![a-z0-9])claude-[a-z0-9.-]+")


@lru_cache(maxsize=64)
def resolve_model(upstream: Upstream, model_name: str, *, applies_limits: bool = False) -> Model:
    """The model's capabilities, with Claude's where the route's config and the catalogue have none.

    Without `applies_limits`, it adds only the effort levels, and every other level counts as an alias.
    That suits an untranslated OpenAI request, whose values the gateway maps to Claude's itself.
    """
    model, claude = upstream.get_model(model_name), _find_claude_model(upstream, model_name)
    if not claude:
        return model
    if applies_limits:
        return replace(
            model,
            efforts=claude.efforts if model.efforts is None else model.efforts,
            max_output=model.max_output or claude.max_output,
            min_cacheable_tokens=claude.min_cacheable_tokens,
            cache_ttl_seconds=claude.cache_ttl_seconds,
            thinking_types=claude.thinking_types,
            dialects=model.dialects | {"messages": claude.dialects["messages"]},
        )
    if model.efforts is not None or not claude.efforts:
        return model
    aliases = {
        word: get_nearest_level(level, claude.efforts)
        for word, level in LEVEL_WORDS.items()
        if word not in claude.efforts
    }
    return replace(model, efforts=claude.efforts, aliases=aliases)


@lru_cache(maxsize=64)
def resolve_quirks(
    upstream: Upstream, model_name: str, protocol: ProtocolName, is_translated: bool
) -> Quirks:
    """The provider's quirks plus those that depend on the model, which may be Claude on a gateway."""
    quirks, is_native = upstream.provider.quirks, PROTOCOLS[protocol].is_claude_native
    model, claude = upstream.get_model(model_name), _find_claude_model(upstream, model_name)
    # A generic server may serve another model under Claude's name, so its thinking stays until a rejection.
    if claude and upstream.provider is not GENERIC:
        quirks = replace(quirks, signed_thinking=is_native)
    cache_markers = model.cache_markers
    if cache_markers is None:
        # A generic Messages server may serve Claude under an alias, and an OpenAI client adds no markers.
        may_be_claude = (
            is_translated and is_native and upstream.provider is GENERIC and not upstream.is_deepseek
        )
        cache_markers = bool(claude) or may_be_claude
    system_messages = (claude or model).system_messages if is_native else None
    if is_translated:
        limits = claude or model
        quirks = replace(
            quirks,
            strict_schemas=quirks.strict_schemas or bool(claude and is_native),
            sampling=limits.sampling,
            forced_tool=limits.forced_tool or "always",
            prefill=limits.prefill is not False,
            omitted_fields=limits.unsupported_fields,
            state_owner=sha256(f"{upstream.provider.name} {upstream.url}".encode()).hexdigest()[:8],
        )
    return replace(quirks, cache_markers=cache_markers, system_messages=system_messages or "any")


def _find_claude_model(upstream: Upstream, model_name: str) -> Model | None:
    """Gateways add a prefix or a suffix, and write versions with a dot: `anthropic/claude-opus-4.6:beta`."""
    is_gateway = upstream.provider.name in _GATEWAY_PROVIDERS and not upstream.is_deepseek
    match = _CLAUDE_NAME.search(model_name.lower()) if is_gateway else None
    return load_providers()["anthropic"].get_model(match[0].replace(".", "-")) if match else None
