"""Derives a learned override, with its scope, from a provider rejection that names its cause."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from proxy.gateway.prepare import PreparedRequest
from proxy.messages.documents import Document
from proxy.messages.effort import RequestedEffort
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.errors import ProviderError, find_context_window
from proxy.providers.overrides import CapabilityOverrides
from proxy.providers.scopes import Scope, has_wording, is_model_fact, select_scope
from proxy.sessions.state import StateKey
from proxy.wire.caching.plan import list_client_markers
from proxy.wire.tool_maps import is_flattening_untried

ACCEPTED_MARKERS = StateKey("gearbox.accepted_markers", bool)
"""By target key: the target has accepted a request of the session that had cache markers."""

_SET_FIELDS = (
    "omitted_fields",
    "rejected_efforts",
    "rejected_fields",
    "rejected_images",
    "rejected_documents",
)


class Override(NamedTuple):
    scope: Scope
    changes: dict[str, Any]
    """Values for fields of `CapabilityOverrides`."""


def apply_overrides(
    base: CapabilityOverrides, overrides: Iterable[Override], *scopes: Scope
) -> CapabilityOverrides:
    """Return `base` with those of `overrides` whose scope is in `scopes`."""
    for scope, changes in overrides:
        if scope in scopes:
            unions = {
                name: tuple(sorted({*getattr(base, name), *changes[name]}))
                for name in _SET_FIELDS
                if name in changes
            }
            base = replace(base, **changes | unions)
    return base


def derive_overrides(error: ProviderError, prepared: PreparedRequest) -> list[Override]:
    """The overrides that may get the request accepted; empty if there are none.

    One that changes the prompt has at least session scope, because later steps must keep that prefix.
    """
    view, options = prepared.context.view, prepared.options
    persistent_scope: Scope = "model" if is_model_fact(error) else "session"
    match error.cause:
        case "effort":
            return _derive_effort_overrides(error, prepared)
        case "output_limit" if error.limit and error.limit < (options.max_output or error.limit + 1):
            return _derive_output_overrides(error, error.limit, prepared)
        case "document" if documents := list_sent_documents(prepared):
            # A model that accepts PDF files may reject another format, or a file in another role.
            is_general = all(
                item.kind == "pdf" and view.transcript.messages[item.message].role == "user"
                for item in documents
            )
            return [Override(persistent_scope if is_general else "session", {"no_documents": True})]
        case "image" if list_sent_documents(prepared) and not (
            view.images and prepared.exchange.images in ("image", "both") and has_wording(error, "image")
        ):
            # The error is about an unnamed block type, or about the page images of a PDF file.
            return [Override("session", {"no_documents": True})]
        case "image" if view.images and prepared.exchange.images in ("image", "both"):
            # Multimodal models also reject an image in a message of another role.
            is_user_only = all(
                view.transcript.messages[image.message].role == "user" for image in view.images
            )
            return [Override(persistent_scope if is_user_only else "session", {"text_only": True})]
        case "other" if has_wording(error, "missing_file"):
            return _drop_missing_documents(error, prepared)
        case "tools" if not prepared.target.is_translated and is_flattening_untried(view, options.quirks):
            # The error may be about one tool of this client, so it is no fact about the model.
            return [Override("session", {"function_tools_only": True})]
        case "tools" if prepared.edits.tools:
            return [Override(persistent_scope, {"no_internal_tools": True})]
        case "role" if options.quirks.developer_role and _has_developer_role(prepared):
            return [Override(persistent_scope, {"no_developer_role": True})]
        case "surrogate" if options.quirks.lone_surrogates and view.transcript.has_lone_surrogates:
            # A property of the provider's JSON parser. It changes no request that would be accepted.
            return [Override("model", {"no_lone_surrogates": True})]
        case "cache_markers" if _has_markers(prepared):
            # The same wording is used for a marker that one client put on the wrong block.
            return [drop_markers(prepared)]
        case "reasoning" if not options.pad_reasoning:
            # It depends on this conversation's history and effort.
            return [Override("session", {"needs_reasoning": True})]
        case "field" if (
            error.field and prepared.target.is_translated and PROTOCOLS[options.protocol].has_hints
        ):
            return [Override(persistent_scope, {"rejected_fields": (error.field,)})]
        case "signature" if view.transcript.step_starts:
            history_end = view.message_count, view.transcript.messages[-1].position_hashes[-1]
            return [Override("session", {"foreign_thinking": history_end})]
        case _:
            return []


def list_sent_documents(prepared: PreparedRequest) -> list[Document]:
    """The documents that the provider received as files."""
    exchange = prepared.exchange
    return [document for document in exchange.view.documents if not exchange.needs_document_text(document)]


def drop_effort(prepared: PreparedRequest, scope: Scope) -> list[Override]:
    """Fall back from a stage's effort to the client's, and from the client's to none."""
    client_effort = prepared.context.view.effort
    if prepared.options.effort == "omitted" or not (
        prepared.chosen_effort or client_effort != RequestedEffort()
    ):
        return []
    rejected = {prepared.chosen_effort or client_effort.label}
    if prepared.target.rewrites_effort and prepared.chosen_effort == client_effort.level:
        rejected.add(client_effort.label)  # which would be written identically
    return [Override(scope, {"rejected_efforts": tuple(rejected)})]


def drop_markers(prepared: PreparedRequest) -> Override:
    """Once a target has accepted the session's markers, their rejection is about one request only."""
    was_accepted = prepared.target.key in prepared.context.session.get_state(ACCEPTED_MARKERS)
    return Override("request" if was_accepted else "session", {"no_cache_markers": True})


async def save_marker_acceptance(prepared: PreparedRequest) -> None:
    """Call this after the provider has accepted `prepared`."""
    context, target = prepared.context, prepared.target
    accepted = context.session.get_state(ACCEPTED_MARKERS)
    if target.key in accepted or target.overrides.no_cache_markers or context.view.purpose != "main":
        return
    if _has_markers(prepared):
        accepted[target.key] = True
        await context.sessions.commit(context.session)


def _drop_missing_documents(error: ProviderError, prepared: PreparedRequest) -> list[Override]:
    """Replace the documents whose file ID `error` names. A client uploads a missing image again itself."""
    uploads = [document for document in list_sent_documents(prepared) if document.kind == "file"]
    sources = prepared.context.view.get_document_sources(uploads)
    digests = tuple(upload.digest for upload in uploads if sources[upload.digest].value in error.message)
    return [Override("session", {"rejected_documents": digests})] if digests else []


def _has_markers(prepared: PreparedRequest) -> bool:
    return bool(prepared.edits.markers or list_client_markers(prepared.context.view))


def _has_developer_role(prepared: PreparedRequest) -> bool:
    """A translation to Responses gives the system prompt that role."""
    is_written = prepared.target.is_translated and PROTOCOLS[prepared.options.protocol].writes_developer_role
    return is_written or b'"developer"' in bytes(prepared.context.view.transcript.body)


def _derive_effort_overrides(error: ProviderError, prepared: PreparedRequest) -> list[Override]:
    options, overrides, view = prepared.options, prepared.target.overrides, prepared.context.view
    is_budget_error = has_wording(error, "budget")
    scope = "request" if is_budget_error else select_scope(error)
    is_in_dialect = options.effort != "as sent" and error.dialect == options.dialect
    if error.dialect and not is_in_dialect and error.dialect != overrides.dialect:
        return [Override("model" if scope == "model" else "session", {"dialect": error.dialect})]
    if (
        is_budget_error
        and PROTOCOLS[options.protocol].is_claude_native
        and overrides.dialect != "anthropic-budget"
    ):
        # That dialect writes a `budget_tokens` that is valid beside `max_tokens`.
        return [Override("request", {"dialect": "anthropic-budget"})]

    level = view.effort.level if options.effort == "as sent" else options.effort
    # An invalid value, or a valid level in the wrong field, is a client error.
    is_level_rejected = level is not None and (
        level not in error.levels if error.levels else error.cannot_disable and level == "off"
    )
    rejects_every_level = not (error.levels or error.dialect or error.cannot_disable)
    if scope == "model" and not (is_level_rejected or (level and rejects_every_level)):
        scope = "session"
    if (
        error.levels == ("off",)
        and PROTOCOLS[options.protocol].restricts_effort_with_tools
        and view.has_tools
    ):
        return [Override(scope, {"no_effort_with_chat_tools": True})]
    if level and error.levels and error.levels != overrides.efforts:
        return [Override(scope, {"efforts": error.levels})]
    levels = prepared.target.model.efforts or ()
    if error.cannot_disable and "off" in levels and len(levels) > 1:
        return [Override(scope, {"efforts": tuple(other for other in levels if other != "off")})]
    return drop_effort(prepared, scope)


def _derive_output_overrides(error: ProviderError, limit: int, prepared: PreparedRequest) -> list[Override]:
    if is_model_fact(error):
        return [Override("model", {"max_output": limit})]
    is_request_error = has_wording(error, "prompt_dependent") or has_wording(error, "conditional")
    overrides = [Override("request", {"max_output": limit})]
    # The session remembers only a value that is too large for every prompt, to save a rejection per step.
    requested = prepared.target.requested_output
    threshold = find_context_window(error) if is_request_error else requested
    if threshold and requested and requested >= threshold > limit:
        overrides.append(Override("session", {"output_fallback": (threshold, limit)}))
    return overrides
