"""Resolves a caller's draft to upstream options, and decides which saved secrets it may use."""

from pathlib import Path
from typing import Any

from msgspec.structs import asdict
from pydantic import ValidationError
from yarl import URL

from gearbox_app.config_editor.route_edits import InvalidEditError
from gearbox_app.route_management.models import RouteDraft, UpstreamSpec
from proxy.config.schema import UpstreamOptions
from proxy.providers.api_keys import KeyFile, parse_key_file
from proxy.providers.catalogue import load_providers
from proxy.providers.credentials import KEY_HEADERS
from proxy.utils.reasons import Reason, make_reason

_ORIGIN_BOUND_OPTIONS = ("headers", "query", "extra_body")
_INVALID_KEY = make_reason("routes.invalid_key", "Paste only the key, without a name, quotes or spaces")


def resolve_draft(draft: RouteDraft, saved: UpstreamOptions | None) -> UpstreamOptions:
    """A pasted key is only in the result's `key_file`, in memory."""
    options = validate_spec(draft.upstream)
    fields: dict[str, Any] = {"first_byte_timeout": saved.first_byte_timeout} if saved else {}
    key_file = None
    keeps_key = draft.api_key is None and draft.key_mode == "keep"
    if saved and saved.origin == options.origin:
        fields |= {name: getattr(saved, name) for name in _ORIGIN_BOUND_OPTIONS}
        if keeps_key:
            fields |= {"api_key_env": saved.api_key_env, "api_key_file": saved.api_key_file}
            key_file = saved.key_file
        else:  # A key header would override the new key.
            fields["headers"] = {
                name: value for name, value in saved.headers.items() if name.lower() not in KEY_HEADERS
            }
    if draft.api_key is not None:
        key_file = _parse_pasted_key(draft.api_key)
        fields["api_key_file"] = key_file.path
    elif draft.key_mode == "environment":
        if not (variable := find_key_variable(options)):
            raise build_field_error(
                "key_mode",
                make_reason("routes.foreign_variable", "A provider's variable is used only at its own URL"),
            )
        fields["api_key_env"] = variable
    return options.model_copy(update=fields).with_key_file(key_file)


def validate_spec(spec: UpstreamSpec) -> UpstreamOptions:
    if not (spec.provider or spec.url):
        raise build_field_error("url", make_reason("routes.no_upstream", "Choose a provider or enter a URL"))
    model = (spec.model or "").strip() or None
    if model and not model.isprintable():
        raise build_field_error("model", "The model name contains a control character")
    try:
        return UpstreamOptions.model_validate(asdict(spec) | {"model": model})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise build_field_error(name, f"`{name}`: {problem['msg'].removeprefix('Value error, ')}") from None


def find_key_variable(options: UpstreamOptions) -> str | None:
    """Returns the catalogue entry's variable, if `options` has that entry's own URL."""
    provider = load_providers().get(options.provider or "")
    if provider and (not options.url or URL(options.url) in map(URL, provider.urls.values())):
        return provider.key_env or None
    return None


def build_field_error(field_name: str, reason: Reason | str) -> InvalidEditError:
    return InvalidEditError(reason, {(field_name,): reason})


def _parse_pasted_key(text: str) -> KeyFile:
    try:
        return parse_key_file(Path("pasted"), text)
    except ValueError:
        raise build_field_error("api_key", _INVALID_KEY) from None
