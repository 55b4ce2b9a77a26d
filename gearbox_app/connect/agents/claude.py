"""Claude Code."""

import json
import os
import shlex
import sys
from pathlib import Path

from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.json_document import parse_json
from gearbox_app.connect import address
from gearbox_app.connect.agents.agent import (
    Agent,
    HomeFiles,
    Settings,
    build_hook_settings,
    build_markdown_commands,
    get_setting,
    merge_settings,
    read_settings,
)
from gearbox_app.connect.launcher import ClientProvider, Endpoint, Launch, UnknownProviderError, split_option
from proxy.providers.credentials import PLACEHOLDER_KEY

_API_URL = "https://api.anthropic.com"
_CLOUD_VARIABLES = tuple(f"CLAUDE_CODE_USE_{name}" for name in ("BEDROCK", "VERTEX", "FOUNDRY"))
_HEADERS_VARIABLE = "ANTHROPIC_CUSTOM_HEADERS"
_MODEL_ROLES = ("opus", "sonnet", "haiku")
_MANAGED_DIRECTORIES = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": "C:/Program Files/ClaudeCode",
}


class ClaudeCode(Agent):
    name, title = "claude", "Claude Code"
    install_command = "npm install --global @anthropic-ai/claude-code"
    model_options = ("--model",)
    settings_name = "settings.json"

    @property
    def home(self) -> Path:
        return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")

    def list_settings_files(self) -> list[Path]:
        if self.is_user_scope:
            return super().list_settings_files()
        paths = {
            "user": self.home / self.settings_name,
            "project": Path.cwd() / ".claude/settings.json",
            "local": Path.cwd() / ".claude/settings.local.json",
        }
        sources = split_option(self.arguments, "--setting-sources")[0]
        return [path for name, path in paths.items() if not sources or name in sources[-1]]

    def load_settings(self) -> Settings:
        return merge_settings(super().load_settings(), self._load_option_settings())

    def find_provider(self, model: str | None) -> ClientProvider:
        state_file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
        settings = merge_settings(read_settings(state_file), self.load_settings())
        environment = os.environ | get_setting(settings, dict, "env")
        for variable in _CLOUD_VARIABLES:
            if str(environment.get(variable, "")).lower() not in ("", "0", "false"):
                raise UnknownProviderError(f"${variable} selects a cloud API that Gearbox does not support")
        url = str(environment.get("ANTHROPIC_BASE_URL") or _API_URL).rstrip("/")
        model = environment.get("ANTHROPIC_MODEL") or get_setting(settings, str, "model")
        key_prefix = None
        if url == _API_URL:
            # Claude Code knows the limits of these models.
            model, key_prefix = None, "sk-ant-"
        elif not get_setting(settings, str, "env", "ANTHROPIC_BASE_URL"):
            key_prefix = str(
                environment.get("ANTHROPIC_AUTH_TOKEN") or environment.get("ANTHROPIC_API_KEY", "")
            )
        return ClientProvider("", f"{url}/v1", "messages", default_model=model, key_prefix=key_prefix)

    def build_settings(self, endpoint: Endpoint) -> Settings:
        environment = {"ANTHROPIC_BASE_URL": endpoint.base_url, "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"}
        settings: Settings = {"env": environment}
        if endpoint.model:
            environment["ANTHROPIC_MODEL"] = endpoint.model
        if endpoint.context_window:
            environment["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(endpoint.context_window)
        if endpoint.headers:
            user_environment = os.environ | get_setting(self.load_settings(), dict, "env")
            lines = str(user_environment.get(_HEADERS_VARIABLE, "")).splitlines()
            lines = [line for line in lines if line.partition(":")[0] not in endpoint.headers]
            lines += [f"{name}: {value}" for name, value in endpoint.headers.items()]
            environment[_HEADERS_VARIABLE] = "\n".join(lines)
        if not endpoint.provider:
            # This variable overrides a sign-in, and unlike ANTHROPIC_API_KEY it needs no confirmation.
            environment["ANTHROPIC_AUTH_TOKEN"] = PLACEHOLDER_KEY
            environment |= dict.fromkeys(("ANTHROPIC_API_KEY", *_CLOUD_VARIABLES), "")
            if endpoint.model and endpoint.model not in _MODEL_ROLES:
                for role in _MODEL_ROLES:
                    environment[f"ANTHROPIC_DEFAULT_{role.upper()}_MODEL"] = endpoint.model
        if "statusLine" not in self.load_settings():
            # Claude Code runs the command in a POSIX shell, on Windows too. -P ignores the project's modules.
            command = Path(sys.executable).as_posix(), "-P", "-m", "gearbox_app", "statusline"
            arguments = "--data-dir", endpoint.data_directory.as_posix()
            settings["statusLine"] = {"type": "command", "command": shlex.join((*command, *arguments))}
        return settings

    def build_command_files(self) -> dict[str, str]:
        front_matter = "disable-model-invocation: true\n"
        return build_markdown_commands("commands", front_matter=front_matter, reserved_name="effort")

    def build_home_files(self, endpoint: Endpoint, start_command: list[str] | None) -> HomeFiles:
        settings = self.build_settings(endpoint) | build_hook_settings(start_command)
        # The server inherits `env` through the hook, so `env` must not hide the route's key.
        for variable in endpoint.upstream.key_variables if endpoint.upstream else ():
            if settings["env"].pop(variable, None) is not None and start_command:
                self._check_inherited_key(variable, endpoint)
        return {self.settings_name: settings}

    def build_launch(self, endpoint: Endpoint, directory: Path) -> Launch:
        managed_file = Path(
            _MANAGED_DIRECTORIES.get(sys.platform, "/etc/claude-code"), "managed-settings.json"
        )
        if get_setting(read_settings(managed_file), str, "env", "ANTHROPIC_BASE_URL"):
            raise SettingsError(f"{managed_file} sets ANTHROPIC_BASE_URL, which Gearbox cannot override")
        settings_file, plugin = directory / "settings.json", directory / "plugin"
        # Claude Code reads only one --settings option.
        settings = merge_settings(self._load_option_settings(), self.build_settings(endpoint))
        files = {plugin / path: text for path, text in self.build_command_files().items()}
        files[plugin / ".claude-plugin/plugin.json"] = json.dumps({"name": "gearbox"})
        files[settings_file] = json.dumps(settings)
        arguments = split_option(self.arguments, "--settings")[1]
        return Launch([f"--settings={settings_file}", f"--plugin-dir={plugin}", *arguments], files=files)

    def _check_inherited_key(self, variable: str, endpoint: Endpoint) -> None:
        """Raises `SettingsError` if the server would read another host's key from `variable`."""
        environment = get_setting(self.load_settings(), dict, "env")
        url = get_setting(environment, str, "ANTHROPIC_BASE_URL")
        if not (url and environment.get(variable) and endpoint.upstream):
            return
        is_gearbox_url = address.get_relative_path(url, endpoint.server_url) is not None
        if not is_gearbox_url and address.get_relative_path(url, str(endpoint.upstream.origin)) is None:
            raise SettingsError(
                f"{self.home / self.settings_name} sets {variable} for another host, and a server that "
                f"{self.title} starts would send that key to {endpoint.upstream.origin}; "
                "name another variable in the route's `upstream.api_key_env`"
            )

    def _load_option_settings(self) -> Settings:
        values = split_option(self.arguments, "--settings")[0]
        if not values or values[-1].lstrip().startswith("{"):
            return parse_json(values[-1] if values else "", "--settings")
        if not Path(values[-1]).is_file():
            raise SettingsError(f"--settings: there is no file {values[-1]}")
        return read_settings(Path(values[-1]))
