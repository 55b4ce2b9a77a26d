"""Finds files that were evidently meant as config, but have a name that Gearbox does not read."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from proxy.config.paths import DEFAULT_CONFIG_NAME, get_default_config_file, list_route_files

_CONFIG_STEMS = ("config", "configuration", "gearbox", "settings", "routes", "default")
# Notepad appends .txt. Backups such as .yaml.bak and samples such as .example.yaml do not match.
_CONFIG_SUFFIX = re.compile(r"(\.(ya?ml|yam|ymal|yaml?l|json|toml|conf))+(\.txt)?\s*", re.IGNORECASE)


def find_misnamed_files(config: Path) -> Iterator[tuple[Path, str]]:
    """Each such file with an error message. Ignoring one would leave the default route at DeepSeek."""
    siblings = _list_directory(config.parent)
    if config.name == DEFAULT_CONFIG_NAME and not os.path.lexists(config):
        for file in siblings:
            if _has_config_name(file):
                yield file, f"Gearbox does not read this file; rename it to {config.name}"
    elif config == get_default_config_file() and (duplicate := config.with_suffix(".yml")) in siblings:
        yield duplicate, f"Gearbox reads only {config.name}; merge this file into it"

    routes_directory = config.parent / "routes"
    if not routes_directory.exists():
        for directory in siblings:
            if directory.name.lower() in ("route", "routes") and any(directory.glob("*.y*ml")):
                yield directory, "Gearbox does not read this directory; rename it to routes"
    elif not os.access(routes_directory, os.R_OK | os.X_OK) and routes_directory.is_dir():
        yield routes_directory, "cannot read this directory: permission denied"
    loaded_stems = {file.stem for file in list_route_files(config)}
    for file in _list_directory(routes_directory):
        stem, suffix = _split_name(file)
        is_route = _CONFIG_SUFFIX.fullmatch(suffix) or file.name.lower() in ("default", "default.txt")
        if is_route and stem and loaded_stems.isdisjoint((stem, file.stem)) and file.is_file():
            yield file, f"Gearbox does not read this file; rename it to {stem}.yaml"


def _has_config_name(file: Path) -> bool:
    stem, suffix = _split_name(file)
    if _CONFIG_SUFFIX.fullmatch(suffix):
        return bool(get_close_matches(stem.strip().lower(), _CONFIG_STEMS, cutoff=0.8))
    return file.name.lower() in ("config", "config.txt") and file.is_file()


def _split_name(file: Path) -> tuple[str, str]:
    stem, dot, suffix = file.name.partition(".")
    return stem, dot + suffix


def _list_directory(directory: Path) -> list[Path]:
    return sorted(directory.glob("*"))
