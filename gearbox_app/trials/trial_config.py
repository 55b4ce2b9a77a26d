"""The configuration under trial: one of the user's routes, a model and an effort level."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, RootModel

from gearbox_app.trials import TrialError
from gearbox_app.trials.arms import DSH_EFFORTS, LEVER_OPTIONS, Arm
from gearbox_app.trials.sandbox import Sandbox, find_sdk_directories
from policies.loops import Loops
from proxy.config.errors import ConfigError, format_unknown_route, suggest_name
from proxy.config.loader import load_config
from proxy.config.options import Prompt
from proxy.pipeline.route import Route
from proxy.pipeline.stage import load_installed_stages
from proxy.providers.prices import Price
from proxy.providers.transport import is_loopback

DSH_MODEL = "deepseek-flash"
DSH_KEY_VARIABLE = "DEEPSEEK_API_KEY"

# These options could start an improvement run, or send a request to a route that the arm does not have.
_EXCLUDED_OPTIONS = (
    ("match",),
    ("fallback",),
    ("budget",),  # A trial has a spending cap of its own.
    ("intent", "routes"),
    ("vision", "reader"),
    ("learned", "auto"),
)


def load_routes(config_path: Path) -> dict[str, Route]:
    try:
        routes = load_config(config_path, load_installed_stages()).routes
    except ConfigError as error:
        raise TrialError(str(error)) from None
    return {name: Route(name, options) for name, options in routes.items()}


def find_route(config_path: Path, name: str) -> Route:
    if name not in (routes := load_routes(config_path)):
        raise TrialError(format_unknown_route(name, routes))
    return routes[name]


def write_config_snapshot(routes: Mapping[str, Route], path: Path) -> None:
    """Writes a config file for `routes` that does not depend on the config or prompt files on disk."""
    options_by_name = {name: _serialize_route(route) for name, route in routes.items()}
    path.write_text(json.dumps({"routes": options_by_name}, ensure_ascii=False), encoding="utf-8")


def select_key_variable(route: Route, main_route: Route | None = None) -> str | None:
    """Returns the environment variable that supplies the API key for trials, or None if `route` needs none.

    DSH's default key is a DeepSeek key, so it is used only for DeepSeek and loopback upstreams. A route that
    a trial uses in addition to `main_route` gets it only at DeepSeek's host or at the origin of `main_route`.
    """
    upstream, is_local = route.options.upstream, is_loopback(route.upstream.origin.host or "")
    if upstream.key_source:
        if key_error := route.get_missing_key_error():
            raise TrialError(key_error.message)
        return None
    can_use_dsh_key = route.upstream.is_deepseek or upstream.provider == "deepseek" or is_local
    if main_route and not route.upstream.is_deepseek:
        has_same_origin = route.upstream.origin == main_route.upstream.origin
        can_use_dsh_key &= has_same_origin and select_key_variable(main_route) is not None
    variable = DSH_KEY_VARIABLE if can_use_dsh_key else None
    if variable and os.environ.get(variable, "").strip():
        return variable
    # A self-hosted server may need no key.
    if upstream.url or is_local:
        return None
    cause = f"${variable} is not set" if variable else "it has no `api_key_env`"
    raise TrialError(f"Route {route.name!r} needs a key for trials, and {cause}")


@dataclass(frozen=True)
class TrialConfig:
    route: Route
    client_model: str
    effort: str
    """The effort that DSH requests. The route may override it and `client_model`."""
    timeout_seconds: float
    data_dir: Path
    key_variable: str | None
    sandbox: Sandbox
    routes: Mapping[str, Route] = field(default_factory=dict)
    """The user's routes. If it is empty, trials use only `route`, without rules or escalation."""

    @classmethod
    async def create_checked(
        cls,
        route: Route,
        model: str | None,
        effort: str,
        timeout_seconds: float,
        data_dir: Path,
        hidden_directories: list[Path],
    ) -> Self:
        """Raises `TrialError` unless `effort` is valid and the sandbox, SDK and API key are available."""
        if (effort := effort.strip().lower()) not in DSH_EFFORTS:
            raise TrialError(f"DSH has no effort {effort!r}; {suggest_name(effort, DSH_EFFORTS)}")
        sandbox = Sandbox([*hidden_directories, data_dir])
        await sandbox.check_support()
        if not find_sdk_directories():
            raise TrialError(
                "Trials need DSH's SDK. Install Gearbox with its `dsh` extra: pip install '.[dsh]'"
            )
        return cls(
            route, model or DSH_MODEL, effort, timeout_seconds, data_dir, select_key_variable(route), sandbox
        )

    @property
    def model(self) -> str:
        return self.get_model_name(self.route)

    @property
    def price(self) -> Price | None:
        return self.get_price(self.route)

    def get_model_name(self, route: Route) -> str:
        return route.upstream.model or self.client_model

    def get_price(self, route: Route) -> Price | None:
        return route.upstream.get_model(self.get_model_name(route)).price

    def list_arm_routes(self, arm: Arm) -> list[Route]:
        """Returns the route on which `arm` starts, followed by those that it can reach."""
        routes = [self._find_route(arm.levers["route"]) if "route" in arm.levers else self.route]
        for route in routes:
            names = [rule.route for rule in route.options.rules if self._has_rules(arm)]
            for name in filter(None, (*names, self._get_escalation_name(arm, route))):
                if all(other.name != name for other in routes):
                    routes.append(self.routes[name])
        return routes

    def list_prices(self, arms: Iterable[Arm]) -> dict[str, Price | None]:
        """Returns the price of each route that `arms` can reach, by the user's name for it."""
        return {route.name: self.get_price(route) for arm in arms for route in self.list_arm_routes(arm)}

    def get_private_names(self, arm: Arm, name: str) -> dict[str, str]:
        """Maps the user's name of each route of `arm` to its name in the private instance."""
        routes = self.list_arm_routes(arm)
        return {route.name: f"{name}-{index}" if index else name for index, route in enumerate(routes)}

    def build_arm_routes(self, arm: Arm, name: str) -> dict[str, dict[str, Any]]:
        """Returns the options of each of `list_arm_routes` in config-file form. The first is named `name`."""
        routes, names = self.list_arm_routes(arm), self.get_private_names(arm, name)
        return {names[route.name]: self._build_route_options(arm, route, names) for route in routes}

    def _build_route_options(self, arm: Arm, route: Route, names: Mapping[str, str]) -> dict[str, Any]:
        options = _serialize_route(route)
        for *stage, key in _EXCLUDED_OPTIONS:
            (options.get(stage[0], {}) if stage else options).pop(key, None)
        if (rules := options.pop("rules", None)) and self._has_rules(arm):
            options["rules"] = [rule | {"route": names[rule["route"]]} for rule in rules]
        options.get("loops", {}).pop("escalate_to", None)
        if escalation_name := self._get_escalation_name(arm, route):
            options.setdefault("loops", {})["escalate_to"] = names[escalation_name]
        is_main = route.name == self.route.name
        if key_variable := self.key_variable if is_main else select_key_variable(route, self.route):
            options.setdefault("upstream", {})["api_key_env"] = key_variable
        for lever, value in arm.levers.items():
            if lever in LEVER_OPTIONS:
                options.setdefault(lever, {})[LEVER_OPTIONS[lever]] = value
        return options

    def _has_rules(self, arm: Arm) -> bool:
        return bool(self.routes) and arm.levers.get("rules") != "off"

    def _get_escalation_name(self, arm: Arm, route: Route) -> str | None:
        lever_value, loops = arm.levers.get("escalate"), _get_loop_options(route)
        if not self.routes or "off" in (lever_value, arm.levers.get("loops", loops.mode)):
            return None
        return self._find_route(lever_value).name if lever_value is not None else loops.escalate_to

    def _find_route(self, lever_value: str) -> Route:
        """`parse_arms` removes the letter case and the whitespace of a name."""
        for name, route in self.routes.items():
            if "".join(name.lower().split()) == lever_value:
                return route
        raise TrialError(f"--arms: {format_unknown_route(lever_value, self.routes)}")


def _get_loop_options(route: Route) -> Loops:
    return next(stage for stage in route.options.stages if isinstance(stage, Loops))


@dataclass(frozen=True)
class TrialOptions:
    """The command-line options that `gearbox bench` and `gearbox improve start` share."""

    config_path: Path
    route: str
    model: str | None
    effort: str
    timeout_seconds: float
    data_dir: Path

    async def create_config(self, route: Route, tasks_directory: Path) -> TrialConfig:
        hidden_directories = [tasks_directory, self.config_path.parent]
        return await TrialConfig.create_checked(
            route, self.model, self.effort, self.timeout_seconds, self.data_dir, hidden_directories
        )


def _serialize_route(route: Route) -> dict[str, Any]:
    options = _serialize_options(route.options)
    assert isinstance(options, dict)
    if key_file := route.upstream.key_file:  # The new config is in another directory.
        options["upstream"]["api_key_file"] = str(key_file.path)
    return options


def _serialize_options(value: object) -> object:
    """Converts `value` to config-file form.

    Prompt files are inlined, so that editing one during a run cannot change an arm.
    """
    match value:
        case RootModel():
            return _serialize_options(value.root)
        case BaseModel():
            fields = type(value).model_fields
            explicit_fields = {
                fields[key].alias or key: getattr(value, key) for key in sorted(value.model_fields_set)
            }
            if isinstance(value, Prompt) and value.file:
                explicit_fields |= {"file": None, "text": value.content}
            return _serialize_options(explicit_fields)
        case dict():
            return {key: _serialize_options(item) for key, item in value.items()}
        case list() | tuple():
            return [_serialize_options(item) for item in value]
        case Path():
            return str(value)
    return value
