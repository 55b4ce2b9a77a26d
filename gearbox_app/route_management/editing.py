"""Lists, saves and removes routes and their key files. The functions block."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from msgspec import UNSET
from pydantic import TypeAdapter, ValidationError

from gearbox_app.api_models import OptionChange
from gearbox_app.config_editor.route_edits import EditError, RouteFile, open_route_file
from gearbox_app.route_management.drafts import build_field_error, resolve_draft
from gearbox_app.route_management.models import (
    ProviderSummary,
    RouteDraft,
    RouteListing,
    RouteSummary,
    UpstreamSpec,
)
from proxy.config.errors import format_unknown_route
from proxy.config.schema import Config, RouteName, UpstreamOptions
from proxy.providers.api_keys import format_key_file
from proxy.providers.catalogue import load_providers
from proxy.providers.request_extras import read_variable
from proxy.utils.atomic_file import write_atomically
from proxy.utils.reasons import make_reason

KEY_DIRECTORY = "keys"


def list_routes(config: Config) -> RouteListing:
    providers = {
        name: ProviderSummary(
            next(iter(provider.urls.values())),
            provider.key_env or None,
            bool(provider.key_env and read_variable(provider.key_env)),
        )
        for name, provider in sorted(load_providers().items())
    }
    routes = {name: summarize_upstream(route.upstream) for name, route in config.routes.items()}
    return RouteListing(routes, providers)


def summarize_upstream(options: UpstreamOptions) -> RouteSummary:
    has_extras = bool(options.headers or options.query or options.extra_body)
    return RouteSummary(UpstreamSpec.from_options(options), options.base_url, options.key_source, has_extras)


def get_saved_upstream(config: Config, name: str) -> UpstreamOptions | None:
    return config.routes[name].upstream if name in config.routes else None


def save_route(config_path: Path, name: str, draft: RouteDraft) -> UpstreamOptions:
    """Creates the route or replaces its upstream, and returns the saved options."""
    _validate_name(name)
    with open_route_file(config_path, name) as file:
        saved = get_saved_upstream(file.config, name)
        _check_precondition(draft, saved)
        options, new_key_path = resolve_draft(draft, saved), None
        if draft.api_key is not None and options.key_file:
            text = format_key_file(options.key_file.keys, options.origin)
            own_path = _find_own_key_file(file.config, name)
            if saved and own_path and saved.origin == options.origin:
                # The config is validated first, so that a rejected edit keeps the old key.
                options = options.model_copy(update={"api_key_file": saved.api_key_file})
                file.save_changes(list(_list_changes(saved, options)))
                write_atomically(own_path, text.encode(), mode=0o600)
                return options
            # With a new file, a reload never combines one origin with the key of another.
            relative_path = _choose_key_path(file, name)
            new_key_path = config_path.parent / relative_path
            new_key_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(new_key_path, text.encode(), mode=0o600)
            options = options.model_copy(update={"api_key_file": relative_path})
        try:
            file.save_changes(list(_list_changes(saved, options)))
        except BaseException:
            if new_key_path:
                new_key_path.unlink()
            raise
        if saved and saved.api_key_file != options.api_key_file:
            _delete_own_key_file(file.config, name)
        return options


def remove_route(config_path: Path, name: str) -> None:
    with open_route_file(config_path, name) as file:
        if name not in file.config.routes:
            raise EditError(format_unknown_route(name, file.config.routes))
        if name == "default":
            raise EditError(
                make_reason(
                    "routes.remove_default",
                    "Without the route 'default', requests would go to DeepSeek; change its upstream instead",
                )
            )
        if references := list(_find_references(file.config, name)):
            raise EditError(
                make_reason(
                    "routes.in_use",
                    "The route is in use; first remove it from {keys}",
                    keys=", ".join(references),
                )
            )
        file.remove_route()
        _delete_own_key_file(file.config, name)


def _validate_name(name: str) -> None:
    try:
        TypeAdapter(RouteName).validate_python(name)
    except ValidationError:
        reason = make_reason(
            "routes.invalid_name",
            "A route name has letters, digits and ._- and starts with a letter or digit",
        )
        raise build_field_error("name", reason) from None


def _check_precondition(draft: RouteDraft, saved: UpstreamOptions | None) -> None:
    if draft.was is None and saved:
        reason = make_reason("routes.exists", "A route with this name exists")
        raise EditError(reason, {("name",): reason})
    if draft.was not in (UNSET, saved and UpstreamSpec.from_options(saved)):
        raise EditError(
            make_reason("routes.modified", "The route was changed elsewhere. Save again to overwrite it")
        )


def _list_changes(saved: UpstreamOptions | None, options: UpstreamOptions) -> Iterator[OptionChange]:
    """Additions come first, so that `upstream` never becomes empty and loses its comments."""
    old_values = (saved or UpstreamOptions()).model_dump(mode="json")
    new_values = options.model_dump(mode="json")
    if options.api_key_file:
        new_values["api_key_file"] = options.api_key_file.as_posix()
    for name, value in sorted(new_values.items(), key=lambda item: not item[1]):
        if value and isinstance(value, dict):
            removed_names = old_values[name].keys() - value.keys()
            yield from (OptionChange(("upstream", name, key), None) for key in removed_names)
        elif value != old_values[name]:
            yield OptionChange(("upstream", name), value or None)


def _find_references(config: Config, name: str) -> Iterator[str]:
    for other_name, route in config.routes.items():
        used_names = {"fallback": route.fallback, "rules": [rule.route for rule in route.rules]}
        used_names |= {stage.key: list(stage.routes_used()) for stage in route.stages}
        if other_name != name:
            yield from (f"{other_name}.{key}" for key, names in used_names.items() if name in names)


def _list_key_paths(config: Config) -> list[Path]:
    key_files = (route.upstream.key_file for route in config.routes.values())
    return [key_file.path.resolve() for key_file in key_files if key_file]


def _find_own_key_file(config: Config, name: str) -> Path | None:
    """Returns the route's key file if Gearbox wrote it and no other route uses it."""
    key_file = config.routes[name].upstream.key_file if name in config.routes else None
    if key_file and key_file.origin and _list_key_paths(config).count(key_file.path.resolve()) == 1:
        return key_file.path
    return None


def _delete_own_key_file(config: Config, name: str) -> None:
    if path := _find_own_key_file(config, name):
        path.unlink(missing_ok=True)


def _choose_key_path(file: RouteFile, name: str) -> Path:
    directory, used_paths = file.config_path.parent, _list_key_paths(file.config)
    paths = (Path(KEY_DIRECTORY, name if index == 1 else f"{name}-{index}") for index in count(1))
    return next(
        path
        for path in paths
        if not (directory / path).exists(follow_symlinks=False)
        and (directory / path).resolve() not in used_paths
    )
