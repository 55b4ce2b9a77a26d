"""Finds declarations of installed stages that are invalid or that conflict with each other."""

import re
from collections.abc import Iterable, Iterator

from proxy.config.options import Setting, StageOptions
from proxy.config.schema import RouteOptions
from proxy.messages.chat_commands import STATUS_COMMAND


def find_key_conflicts(stage_types: Iterable[type[StageOptions]]) -> Iterator[str]:
    owners = dict.fromkeys(RouteOptions.model_fields, "a route option")
    for stage_type in stage_types:
        label = f"stage {stage_type.__module__}.{stage_type.__name__}"
        if not (key := getattr(stage_type, "key", None)):
            yield f"{label} has no `key`"
        elif key in owners:
            yield f"{label} has the key {key!r}, which belongs to {owners[key]}"
        else:
            owners[key] = label


def find_invalid_settings(route: RouteOptions) -> Iterator[tuple[str, str]]:
    """Yields a stage's key and a message. Stages may share a setting if they declare the same choices."""
    declared: dict[str, tuple[str, Setting]] = {}
    commands = {STATUS_COMMAND: "Gearbox"}
    for stage in route.stages:
        for name, setting in stage.settings().items():
            if name in declared:
                owner, first = declared[name]
                if set(setting.choices) != set(first.choices):
                    yield stage.key, f"stage {owner!r} already declares setting {name!r} with other choices"
                continue
            declared[name] = stage.key, setting
            command = (setting.command or name).lower()
            if name == "expected_revision":
                yield stage.key, f"setting {name!r} has a name that the sessions API reserves"
            elif setting.default not in setting.choices:
                yield stage.key, f"the default of setting {name!r} is not one of its choices"
            elif not re.fullmatch(r"[\w-]+", command):
                yield stage.key, f"setting {name!r} needs a `command` of letters, digits, `_` and `-`"
            elif command_owner := commands.get(command):
                yield (
                    stage.key,
                    f"setting {name!r} needs another `command`: {command_owner} has /{command}",
                )
            commands.setdefault(command, f"stage {stage.key!r}")
