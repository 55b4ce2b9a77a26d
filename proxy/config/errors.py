"""Config errors, and the messages for unknown names."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from proxy.utils.reasons import Reason

type KeyPath = tuple[str | int, ...]


class ConfigProblem(NamedTuple):
    file: Path
    line: int
    key: KeyPath
    """From the root of the merged config, such as `("routes", "default", "gear")`. Empty for a whole file."""
    message: Reason | str

    def __str__(self) -> str:
        key = f"{'.'.join(map(str, self.key))}: " if self.key else ""
        return f"{self.file}:{self.line}: {key}{self.message}"


class ConfigError(Exception):
    """Its text has one line for each problem: `file:line: key: message`."""

    def __init__(self, *problems: ConfigProblem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def build_file_error(file: Path, message: str, line: int = 1) -> ConfigError:
    return ConfigError(ConfigProblem(file, line, (), message))


def format_unknown_route(name: str, route_names: Iterable[str]) -> str:
    return f"Gearbox has no route {name!r}; {suggest_name(name, route_names)}"


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    candidates = list(valid_names)
    matches = get_close_matches(name.lower(), candidates, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(candidates)}"
