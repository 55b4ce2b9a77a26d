"""Loads the config files, and reports each error with its file, line and key."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, RootModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import MarkedYAMLError

from proxy.config.destinations import (
    BLANK,
    find_missing_values,
    find_misspelled_defaults,
    find_wrong_destinations,
)
from proxy.config.errors import (
    ConfigError,
    ConfigProblem,
    KeyPath,
    build_file_error,
    format_unknown_route,
    suggest_name,
)
from proxy.config.misnamed import find_misnamed_files
from proxy.config.options import LoadContext, StageOptions, read_text
from proxy.config.paths import list_route_files
from proxy.config.route_cycles import find_rule_cycles
from proxy.config.schema import Config, build_config_model
from proxy.config.stage_checks import find_invalid_settings, find_key_conflicts
from proxy.utils.reasons import Reason


class _Constructor(RoundTripConstructor):
    """Distinguishes a key without a value from an explicit `null`."""


_Constructor.add_constructor("tag:yaml.org,2002:null", lambda _, node: None if node.value else BLANK)


def load_config(
    path: Path,
    stage_types: tuple[type[StageOptions], ...],
    context: LoadContext | None = None,
    drafts: Mapping[Path, str] | None = None,
) -> Config:
    """Loads `path` and the `routes/` directory beside it. `drafts` maps a file to its unsaved text."""
    if misnamed := [ConfigProblem(file, 1, (), message) for file, message in find_misnamed_files(path)]:
        raise ConfigError(*misnamed)
    if conflicts := [ConfigProblem(path, 1, (), message) for message in find_key_conflicts(stage_types)]:
        raise ConfigError(*conflicts)
    documents = _Documents(path, drafts or {})
    model = build_config_model(stage_types)
    try:
        config = model.model_validate(documents.merge_files(), context=context or LoadContext(path.parent))
    except ValidationError as error:
        problems = [(item["loc"], _format_validation_error(model, item)) for item in error.errors()]
    else:
        problems = list(documents.find_problems()) or [
            *(list(_find_unknown_routes(config)) or find_rule_cycles(config)),
            *_check_destinations(config),
            *_check_settings(config),
        ]
    if problems:
        raise ConfigError(*(documents.locate_problem(key_path, message) for key_path, message in problems))
    return config


class _Documents:
    """The parsed YAML files, with their line numbers."""

    def __init__(self, path: Path, drafts: Mapping[Path, str]) -> None:
        self._path = path
        self._main = (_parse_file(path, drafts) or {}) if path in drafts or _may_exist(path) else {}
        self._routes: dict[str, tuple[Path, Any]] = {}
        inline_routes = self._main.get("routes")
        for file in list_route_files(path):
            if file.stem in self._routes or (isinstance(inline_routes, dict) and file.stem in inline_routes):
                raise build_file_error(file, f"route {file.stem!r} is defined twice; keep one")
            # A route without `upstream` means DeepSeek, so a truncated file must not count as a route.
            if (route := _parse_file(file, drafts)) is None:
                raise build_file_error(file, "the file is empty; give it an `upstream`, or {} for DeepSeek")
            self._routes[file.stem] = file, route

    def merge_files(self) -> Any:
        merged = _to_builtin_types(self._main)
        inline_routes = self._main.get("routes") or {}
        if isinstance(inline_routes, dict):
            routes = {
                "default": {},
                **inline_routes,
                **{name: document for name, (_, document) in self._routes.items()},
            }
            merged["routes"] = {str(name): _to_builtin_types(route or {}) for name, route in routes.items()}
        return merged

    def find_problems(self) -> Iterator[tuple[KeyPath, str]]:
        """The errors that `merge_files` hides from validation."""
        routes = {
            **(self._main.get("routes") or {}),
            **{name: document for name, (_, document) in self._routes.items()},
        }
        for name in find_misspelled_defaults(list(map(str, routes))):
            yield ("routes", name), "requests without /r/NAME would go to DeepSeek; rename it to `default`"
        for name, route in routes.items():
            for key_path, message in find_missing_values(name, route):
                yield ("routes", name, *key_path), message

    def locate_problem(self, key_path: KeyPath, message: Reason | str) -> ConfigProblem:
        file, node, relative_path, line = self._path, self._main, key_path, 0
        if len(key_path) > 1 and key_path[0] == "routes" and key_path[1] in self._routes:
            (file, node), relative_path = self._routes[str(key_path[1])], key_path[2:]
        for step in relative_path:
            if step not in (getattr(getattr(node, "lc", None), "data", None) or ()):
                break
            node, line = node[step], node.lc.data[step][0]
        return ConfigProblem(file, line + 1, tuple(step for step in key_path if step != "[key]"), message)


def _may_exist(file: Path) -> bool:
    """Unlike `Path.exists`, true for a dangling symlink and for a file in an unreadable directory."""
    try:
        file.lstat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _parse_file(file: Path, drafts: Mapping[Path, str]) -> Any:
    yaml = YAML()
    yaml.Constructor = _Constructor
    try:
        document = yaml.load(text := drafts[file] if file in drafts else read_text(file))
    except MarkedYAMLError as error:
        # The full message quotes the line, which may contain an API key.
        problem = str(error.problem).partition(" with value")[0]
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "\xa0" in "".join(text.split("\n")[max(line - 2, 0) : line]):
            problem += "; this line or the one before has a no-break space, as text from a web page may"
        raise build_file_error(file, f"not valid YAML: {problem}", line) from None
    except Exception as error:  # ruamel also raises built-in exceptions, as for a mapping used as a key
        raise build_file_error(file, str(error)) from None
    if document is BLANK:
        return None
    if not isinstance(document, dict | None):
        raise build_file_error(file, "expected `key: value` lines at the top level")
    return document


def _to_builtin_types(node: Any) -> Any:
    """Converts ruamel's types to built-in ones, and drops the keys that have no value."""
    if isinstance(node, dict):
        return {
            str(key): _to_builtin_types(value)
            for key, value in node.items()
            if value is not None and value is not BLANK
        }
    if isinstance(node, list):
        return [_to_builtin_types(item) for item in node]
    return None if node is BLANK else node


def _format_validation_error(model: type[BaseModel], error: Mapping[str, Any]) -> Reason | str:
    match error["type"]:
        case "extra_forbidden":
            return (
                f"unknown key; {suggest_name(error['loc'][-1], _list_valid_keys(model, error['loc'][:-1]))}"
            )
        case "model_type" | "dict_type":
            return "expected `key: value` pairs here"
        case "value_error":
            # A validator may raise `ValueError(reason)`.
            cause = error["ctx"]["error"]
            return next((arg for arg in cause.args if isinstance(arg, Reason)), str(cause))
        case error_type:
            params = {name: str(value) for name, value in error.get("ctx", {}).items()}
            return Reason(f"validation.{error_type}", params, error["msg"])


def _list_valid_keys(annotation: Any, key_path: KeyPath) -> list[str]:
    """The valid keys of the mapping at `key_path`."""
    if isinstance(annotation, type) and issubclass(annotation, RootModel):
        annotation = annotation.model_fields["root"].annotation
    if type(None) in get_args(annotation):
        annotation = get_args(annotation)[0]
    if not key_path:
        return list(annotation.model_fields)
    child_type = (
        get_args(annotation)[-1]
        if get_origin(annotation)
        else annotation.model_fields[key_path[0]].annotation
    )
    return _list_valid_keys(child_type, key_path[1:])


def _check_destinations(config: Config) -> Iterator[tuple[KeyPath, str]]:
    for name, route in config.routes.items():
        for key_path, message in find_wrong_destinations(name, route):
            yield ("routes", name, *key_path), message


def _check_settings(config: Config) -> Iterator[tuple[KeyPath, str]]:
    for name, route in config.routes.items():
        for stage_key, message in find_invalid_settings(route):
            yield ("routes", name, stage_key), message


def _find_unknown_routes(config: Config) -> Iterator[tuple[KeyPath, str]]:
    for name, route in config.routes.items():
        references = [("fallback", other) for other in route.fallback]
        references += [(stage.key, other) for stage in route.stages for other in stage.routes_used()]
        for index, rule in enumerate(route.rules):
            if rule.route not in config.routes:
                yield (
                    ("routes", name, "rules", index, "route"),
                    format_unknown_route(rule.route, config.routes),
                )
        for key, route_name in references:
            if route_name not in config.routes:
                yield ("routes", name, key), format_unknown_route(route_name, config.routes)
