"""The description of a coding agent that is configured by settings files."""

import json
import re
import shlex
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar

from gearbox_app.config_editor import files
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.json_document import JsonDocument, parse_json
from gearbox_app.config_editor.structured_document import StructuredDocument
from gearbox_app.config_editor.toml_document import TomlDocument, parse_toml
from gearbox_app.connect.launcher import Endpoint, Launcher
from proxy.messages.chat_commands import STATUS_COMMAND
from proxy.providers.credentials import KEY_ORIGIN_HEADER

type Settings = dict[str, Any]
type HomeFiles = dict[str, Settings | str]
"""The settings to merge into a file, or its whole text, by its path relative to the client's home."""

PROVIDER_NAME = "gearbox"
"""The provider that Gearbox adds to a client's settings."""

COMMAND_DESCRIPTIONS = {
    STATUS_COMMAND: "Show this session's Gearbox settings, or change one",
    "gear": "Set this session's gear",
    "effort": "Set this session's reasoning effort",
    "intent": "Set this session's intent",
}

_KEY_ORIGIN = re.compile(rf'{KEY_ORIGIN_HEADER}\W+(https?://[^"\\\s]+)')


class Agent(Launcher):
    """`run` applies `build_settings` and `build_command_files` once, and `connect` saves them."""

    settings_name: ClassVar[str]
    """The file in `home` to which the result of `build_settings` belongs."""
    hook_note: ClassVar[str] = ""
    """What the user must do before the hook that starts the server runs."""

    def __init__(
        self,
        arguments: Sequence[str] = (),
        *,
        is_user_scope: bool = False,
        file_texts: Mapping[Path, str | None] | None = None,
    ) -> None:
        """`is_user_scope` ignores the project's settings. `file_texts` replaces the text of those files."""
        super().__init__(arguments)
        self.is_user_scope, self._file_texts = is_user_scope, file_texts or {}

    @property
    @abstractmethod
    def home(self) -> Path:
        """The directory of the user's settings."""

    def list_settings_files(self) -> list[Path]:
        """Lists the files that the client merges, in ascending order of precedence."""
        return [self.home / self.settings_name]

    def load_settings(self) -> Settings:
        return self.read_files(*self.list_settings_files())

    def list_key_origins(self) -> list[str]:
        return _KEY_ORIGIN.findall(json.dumps(self.load_settings(), default=str))

    def read_files(self, *paths: Path) -> Settings:
        """Merges the settings of `paths`, in ascending order of precedence."""
        texts = self._file_texts
        return merge_settings(
            *(_parse_file(path, texts[path]) if path in texts else read_settings(path) for path in paths)
        )

    @abstractmethod
    def build_settings(self, endpoint: Endpoint) -> Settings:
        """Returns the settings that point the client at `endpoint`, to be merged over the user's."""

    def build_command_files(self) -> dict[str, str]:
        """Returns the text of each chat command's file, by its path relative to `home`."""
        return {}

    @abstractmethod
    def build_home_files(self, endpoint: Endpoint, start_command: list[str] | None) -> HomeFiles:
        """Returns what `connect` saves. The client must run `start_command` before it calls a model."""

    def require_model(self, endpoint: Endpoint) -> str:
        if not endpoint.model:
            raise SettingsError(
                f"{self.title} needs a model name; give --model, or set `upstream.model` in the route"
            )
        return endpoint.model


def build_command_template(name: str, placeholder: str = "$ARGUMENTS") -> str:
    return f"/{name} {placeholder}" if name == STATUS_COMMAND else f"/{STATUS_COMMAND} {name} {placeholder}"


def build_markdown_commands(
    directory: str, placeholder: str = "$ARGUMENTS", front_matter: str = "", reserved_name: str = ""
) -> dict[str, str]:
    """`reserved_name` is a built-in command of the client, which keeps its meaning."""
    # Without `name`, Claude Code accepts a plugin's command only with the plugin's prefix.
    return {
        f"{directory}/{name}.md": (
            f"---\nname: {name}\ndescription: {description}\n{front_matter}---\n"
            f"{build_command_template(name, placeholder)}\n"
        )
        for name, description in COMMAND_DESCRIPTIONS.items()
        if name != reserved_name
    }


def build_hook_settings(start_command: list[str] | None) -> Settings:
    """Claude Code, Codex and Qwen Code share this format."""
    if not start_command:
        return {}
    return {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": shlex.join(start_command)}]}]}
    }


def build_start_script(start_command: list[str], export_source: str) -> str:
    """Returns a JavaScript module. `export_source` can call `ensureServer()`."""
    source = Path(__file__).with_name("autostart.js").read_text(encoding="utf-8")
    definition = f"const ensureServer = () => startGearbox({json.dumps(start_command)});"
    return f"{source}\n{definition}\n\n{export_source}\n"


def read_settings(path: Path) -> Settings:
    """Parses TOML, or JSON with comments. A missing or empty file has no settings."""
    return _parse_file(path, files.read_text(path) if path.is_file() else None)


def open_document(path: Path, text: str) -> StructuredDocument:
    return TomlDocument(path, text) if path.suffix == ".toml" else JsonDocument(path, text)


def _parse_file(path: Path, text: str | None) -> Settings:
    return (parse_toml if path.suffix == ".toml" else parse_json)(text or "", str(path))


def merge_settings(*layers: Mapping[str, Any]) -> Settings:
    """Merges mappings recursively. Any other value of a later layer replaces the earlier one."""
    merged: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            is_mergeable = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge_settings(merged[key], value) if is_mergeable else value
    return merged


def get_setting[T](settings: object, value_type: type[T], *key_path: str) -> T:
    """Returns the value at `key_path`, or an empty `value_type` if it is missing or has another type."""
    value = reduce(lambda node, key: node.get(key) if isinstance(node, dict) else None, key_path, settings)
    return value if isinstance(value, value_type) else value_type()


def omit_none(**values: object) -> Settings:
    return {key: value for key, value in values.items() if value is not None}
