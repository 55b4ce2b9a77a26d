"""Chooses the parts of a translated request's top-level fields that depend on its session."""

from hashlib import sha256

from proxy.pipeline.exchange import Exchange
from proxy.pipeline.target import Target
from proxy.protocols.registry import PROTOCOLS
from proxy.protocols.request import HeadOptions
from proxy.sessions.state_keys import LAYOUT_VERSIONS

LAYOUT_VERSION = 2
"""A conversation that began under store format 1 has no stored version, and keeps its cached layout."""


def save_layout_version(exchange: Exchange) -> None:
    if exchange.first_sight:
        exchange.session.get_state(LAYOUT_VERSIONS)[exchange.pin_key] = LAYOUT_VERSION


def accepts_cache_key(target: Target) -> bool:
    """Whether a translation for `target` may write `prompt_cache_key`."""
    is_openai_translation = target.is_translated and PROTOCOLS[target.protocol].has_hints
    return is_openai_translation and "prompt_cache_key" in target.quirks.accepted_hints


def choose_head_options(exchange: Exchange) -> HeadOptions:
    """Also adds the resulting changes to `exchange.applied`."""
    view, target, session_id = exchange.view, exchange.target, exchange.session.root_id
    if not target.is_translated:
        return HeadOptions()
    is_format_1 = target.is_format_1

    billing_header = view.protocol.find_billing_header(view.fields.raw)
    # `cch` changes with every request, so a line that has it leaves no cached prefix to keep.
    removes_billing_header = billing_header is not None and (not is_format_1 or b"cch=" in billing_header)
    if removes_billing_header:
        exchange.applied["billing-header"] = "removed"

    cache_key = None
    if (
        accepts_cache_key(target)
        and session_id
        and not is_format_1
        and not view.fields.get_field("prompt_cache_key")
    ):
        # A branch uses its root's ID, so that the shared prefix reaches the same cache.
        # The hash hides the client's ID from the provider, and fits OpenAI's limit of 64 characters.
        cache_key = sha256(session_id.encode()).hexdigest()[:32]
        exchange.applied["cache-key"] = "session"
    return HeadOptions(cache_key, removes_billing_header, uses_instructions=is_format_1)
