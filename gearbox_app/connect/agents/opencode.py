"""OpenCode."""

import json
import os
import re
from pathlib import Path

from gearbox_app.config_editor.json_document import parse_json
from gearbox_app.connect.agents.agent import (
    COMMAND_DESCRIPTIONS,
    PROVIDER_NAME,
    Agent,
    HomeFiles,
    Settings,
    build_command_template,
    build_start_script,
    get_setting,
    merge_settings,
    omit_none,
    read_settings,
)
from gearbox_app.connect.agents.built_in_providers import (
    BUILT_IN_PROVIDERS,
    check_credentials,
    find_only_provider,
    split_model,
)
from gearbox_app.connect.launcher import ClientProvider, Endpoint, Launch, UnknownProviderError
from proxy.messages.quirks import ProtocolName
from proxy.providers.credentials import PLACEHOLDER_KEY

_CONTENT_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_FILE_NAMES = ("opencode.json", "opencode.jsonc")
_CHAT_PACKAGE = "@ai-sdk/openai-compatible"
_PROTOCOLS: dict[str, ProtocolName] = {
    _CHAT_PACKAGE: "chat",
    "@ai-sdk/anthropic": "messages",
    "@ai-sdk/openai": "responses",
}
# The packages of these built-in providers read the variable if the settings have no base URL.
_URL_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}
_DEFAULT_MAX_OUTPUT = 32_000


class OpenCode(Agent):
    name, title = "opencode", "OpenCode"
    install_command = "npm install --global opencode-ai"
    model_options = ("--model", "-m")
    settings_name = "opencode.json"

    @property
    def home(self) -> Path:
        return _get_xdg_directory("XDG_CONFIG_HOME", ".config")

    def list_settings_files(self) -> list[Path]:
        home_files = [self.home / name for name in ("config.json", *_FILE_NAMES)]
        if self.is_user_scope:
            return [*home_files, *(Path.home() / ".opencode" / name for name in _FILE_NAMES)]
        project_directories: list[Path] = []
        if not os.environ.get("OPENCODE_DISABLE_PROJECT_CONFIG"):
            for directory in (Path.cwd(), *Path.cwd().parents):
                project_directories.insert(0, directory)
                if (directory / ".git").exists():
                    break
        directories = [
            *project_directories,
            *(directory / ".opencode" for directory in (*reversed(project_directories), Path.home())),
            *_list_variable_paths("OPENCODE_CONFIG_DIR"),
        ]
        return [
            *home_files,
            *_list_variable_paths("OPENCODE_CONFIG"),
            *(directory / name for directory in directories for name in _FILE_NAMES),
        ]

    def load_settings(self) -> Settings:
        return merge_settings(
            super().load_settings(), {} if self.is_user_scope else _load_variable_settings()
        )

    def find_provider(self, model: str | None) -> ClientProvider:
        settings = self.load_settings()
        entries = get_setting(settings, dict, "provider")
        credentials = read_settings(_get_xdg_directory("XDG_DATA_HOME", ".local/share") / "auth.json")
        default_name, _, default_model = _expand_variables(get_setting(settings, str, "model")).partition("/")
        if not default_name:
            state = read_settings(_get_xdg_directory("XDG_STATE_HOME", ".local/state") / "model.json")
            recent = next(iter(get_setting(state, list, "recent")), None)
            default_name, default_model = (get_setting(recent, str, key) for key in ("providerID", "modelID"))
        name, model = split_model(model or "", {*entries, *credentials})
        name = name or default_name or find_only_provider(entries, credentials)
        check_credentials(name, credentials)
        entry, built_in = entries.get(name), BUILT_IN_PROVIDERS.get(name)
        url_setting = get_setting(entry, str, "options", "baseURL") or get_setting(entry, str, "api")
        key_setting = get_setting(entry, str, "options", "apiKey")
        if not url_setting and built_in and name in _URL_VARIABLES:
            url_setting = f"{{env:{_URL_VARIABLES[name]}}}"
            stored_key = get_setting(credentials, str, name, "key")
            key_setting = key_setting or stored_key or f"{{env:{built_in.key_variable}}}"
        url, key = map(_expand_variables, (url_setting, key_setting))
        key_prefix = key if key and url != url_setting and not key.startswith("{file:") else None
        if built_in and not url:
            url, key_prefix = built_in.url, built_in.key_prefix
        package = get_setting(entry, str, "npm")
        protocol = built_in.protocol if built_in and not package else _PROTOCOLS.get(package or _CHAT_PACKAGE)
        if not url or not protocol:
            raise UnknownProviderError(f"the provider {name!r} has no `baseURL` with a supported protocol")
        model = model or default_model or next(iter(get_setting(entry, dict, "models")), None)
        return ClientProvider(name, url, protocol, model, key_prefix=key_prefix)

    def build_settings(self, endpoint: Endpoint) -> Settings:
        user_settings, model = self.load_settings(), self.require_model(endpoint)
        name = endpoint.provider.name if endpoint.provider else PROVIDER_NAME
        model_entry: Settings = {"attachment": True}
        if not get_setting(user_settings, list, "provider", name, "models", model, "modalities", "input")[1:]:
            model_entry["modalities"] = {"input": ["text", "image"], "output": ["text"]}
        if endpoint.context_window:
            max_output = endpoint.max_output or min(_DEFAULT_MAX_OUTPUT, endpoint.context_window // 4)
            model_entry["limit"] = {"context": endpoint.context_window, "output": max_output}
        options = {"baseURL": f"{endpoint.base_url}/v1", "headers": dict(endpoint.headers)}
        entry: Settings = {"options": options, "models": {model: model_entry}}
        if not endpoint.provider:
            entry |= {"name": "Gearbox", "npm": _CHAT_PACKAGE}
            entry["options"]["apiKey"] = PLACEHOLDER_KEY
        commands = {
            command: {"description": description, "template": build_command_template(command)}
            for command, description in COMMAND_DESCRIPTIONS.items()
            if command not in get_setting(user_settings, dict, "command")
        }
        enabled_names = get_setting(user_settings, list, "enabled_providers")
        return omit_none(
            provider={name: entry},
            model=f"{name}/{model}",
            command=commands,
            enabled_providers=[*enabled_names, name] if enabled_names and name not in enabled_names else None,
        )

    def build_home_files(self, endpoint: Endpoint, start_command: list[str] | None) -> HomeFiles:
        # opencode.jsonc overrides opencode.json.
        name = "opencode.jsonc" if (self.home / "opencode.jsonc").exists() else self.settings_name
        files: HomeFiles = {name: self.build_settings(endpoint)}
        if start_command:
            export_source = 'export const GearboxPlugin = async () => ({ "chat.message": ensureServer });'
            files["plugins/gearbox-start.js"] = build_start_script(start_command, export_source)
        return files

    def build_launch(self, endpoint: Endpoint, directory: Path) -> Launch:
        settings = merge_settings(_load_variable_settings(), self.build_settings(endpoint))
        return Launch(self.arguments, {_CONTENT_VARIABLE: json.dumps(settings)})


def _load_variable_settings() -> Settings:
    return parse_json(os.environ.get(_CONTENT_VARIABLE, ""), f"${_CONTENT_VARIABLE}")


def _expand_variables(text: str) -> str:
    return re.sub(r"\{env:([^}]+)}", lambda match: os.environ.get(match[1], ""), text)


def _list_variable_paths(variable: str) -> list[Path]:
    return [Path(value)] if (value := os.environ.get(variable)) else []


def _get_xdg_directory(variable: str, default: str) -> Path:
    """OpenCode uses these directories on macOS and Windows too."""
    return Path(os.environ.get(variable) or Path.home() / default, "opencode")
