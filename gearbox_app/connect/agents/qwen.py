"""Qwen Code. It loads commands only from the user's and the project's directories."""

import json
import os
import re
import sys
from pathlib import Path

from gearbox_app.config_editor import files
from gearbox_app.connect.agents.agent import (
    Agent,
    HomeFiles,
    Settings,
    build_hook_settings,
    build_markdown_commands,
    get_setting,
    merge_settings,
    omit_none,
    read_settings,
)
from gearbox_app.connect.launcher import ClientProvider, Endpoint, Launch, UnknownProviderError, split_option
from proxy.messages.quirks import ProtocolName
from proxy.providers.credentials import PLACEHOLDER_KEY

_SYSTEM_VARIABLE = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
_DEFAULTS_VARIABLE = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_KEY_VARIABLE = "GEARBOX_CLIENT_KEY"
_SYSTEM_DIRECTORIES = {"darwin": "/Library/Application Support/QwenCode", "win32": "C:/ProgramData/qwen-code"}
_PROTOCOLS: dict[str, ProtocolName] = {
    "openai": "chat",
    "openai-responses": "responses",
    "anthropic": "messages",
}
_DOTENV_LINE = re.compile(r"""^\s*(?:export\s+)?(\w+)[ \t]*=[ \t]*["']?([^\s"'#]*)""", re.MULTILINE)


class QwenCode(Agent):
    name, title = "qwen", "Qwen Code"
    install_command = "npm install --global @qwen-code/qwen-code"
    model_options = ("--model", "-m")
    settings_name = "settings.json"

    @property
    def home(self) -> Path:
        return Path(os.environ.get("QWEN_HOME") or "~/.qwen").expanduser()

    def list_settings_files(self) -> list[Path]:
        project_files = [Path.cwd() / ".qwen/settings.json"] if self._reads_project() else []
        return [_get_defaults_file(), self.home / self.settings_name, *project_files, _get_system_file()]

    def find_provider(self, model: str | None) -> ClientProvider:
        settings = self.load_settings()
        environment = get_setting(settings, dict, "env") | self._load_dotenv() | dict(os.environ)
        auth = get_setting(settings, dict, "security", "auth")
        auth_type = self._get_option("--auth-type") or get_setting(auth, str, "selectedType") or "openai"
        if not (protocol := _PROTOCOLS.get(auth_type)):
            raise UnknownProviderError(f"the authentication type {auth_type!r} selects its own host")
        prefix = auth_type.partition("-")[0].upper()
        entries = get_setting(settings, list, "modelProviders", auth_type)
        saved_model, saved_url = (get_setting(settings, str, "model", key) for key in ("name", "baseUrl"))
        model = model or saved_model or environment.get(f"{prefix}_MODEL")
        entries = [entry for entry in entries if get_setting(entry, str, "id") == model]
        entries.sort(key=lambda entry: entry.get("baseUrl") != saved_url)
        if entries:
            entry, url = entries[0], get_setting(entries[0], str, "baseUrl")
        else:
            generation_config = get_setting(settings, dict, "model", "generationConfig")
            entry = {"envKey": f"{prefix}_API_KEY", "generationConfig": generation_config}
            url = self._get_option("--openai-base-url") or environment.get(f"{prefix}_BASE_URL", "")
            url = url or get_setting(auth, str, "baseUrl")
        is_url_variable = "$" in url or not (entries or url == get_setting(auth, str, "baseUrl"))
        key = environment.get(entry.get("envKey") or f"{prefix}_API_KEY") or get_setting(auth, str, "apiKey")
        url = re.sub(r"\$\{?(\w+)}?", lambda match: str(environment.get(match[1], "")), url).rstrip("/")
        if not url:
            raise UnknownProviderError(f"neither its settings nor ${prefix}_BASE_URL name a base URL")
        if auth_type == "anthropic":
            url = f"{url.removesuffix('/v1')}/v1"
        if entry.get("wireApi") == "responses":
            protocol = _PROTOCOLS["openai-responses"]
        return ClientProvider(
            auth_type, url, protocol, model, entry, key_prefix=key if is_url_variable else None
        )

    def build_settings(self, endpoint: Endpoint) -> Settings:
        provider, model, url = endpoint.provider, self.require_model(endpoint), f"{endpoint.base_url}/v1"
        auth_type = provider.name if provider else "openai"
        generation_config = omit_none(
            modalities={"image": True},
            customHeaders={"x-gearbox-session": "${session_id}", **endpoint.headers},
            contextWindowSize=endpoint.context_window,
        )
        entry = merge_settings(
            provider.settings if provider else {"envKey": _KEY_VARIABLE},
            {"id": model, "baseUrl": url, "generationConfig": generation_config},
        )
        entries = get_setting(self.load_settings(), list, "modelProviders", auth_type)
        other_entries = [other for other in entries if get_setting(other, str, "id") != model]
        settings: Settings = {
            "modelProviders": {auth_type: [entry, *other_entries]},
            "model": {"name": model, "baseUrl": url},
            "security": {"auth": {"selectedType": auth_type}},
            "outboundCorrelation": {"allowDynamicHeaderValues": True},
        }
        return settings if provider else settings | {"env": {_KEY_VARIABLE: PLACEHOLDER_KEY}}

    def build_command_files(self) -> dict[str, str]:
        return build_markdown_commands("commands", placeholder="{{args}}", reserved_name="effort")

    def build_home_files(self, endpoint: Endpoint, start_command: list[str] | None) -> HomeFiles:
        return {self.settings_name: self.build_settings(endpoint) | build_hook_settings(start_command)}

    def build_launch(self, endpoint: Endpoint, directory: Path) -> Launch:
        # Only the system settings override both the user's and the project's.
        settings = merge_settings(read_settings(_get_system_file()), self.build_settings(endpoint))
        settings_file = directory / "settings.json"
        environment = {_SYSTEM_VARIABLE: str(settings_file), _DEFAULTS_VARIABLE: str(_get_defaults_file())}
        arguments = split_option(self.arguments, "--auth-type", "--openai-base-url")[1]
        return Launch(
            [f"--model={endpoint.model}", *arguments], environment, {settings_file: json.dumps(settings)}
        )

    def _get_option(self, name: str) -> str:
        return next(reversed(split_option(self.arguments, name)[0]), "")

    def _reads_project(self) -> bool:
        """With folder trust on, a possibly untrusted project must not select the host of the user's key."""
        settings = self.read_files(self.home / self.settings_name, _get_system_file())
        return not (self.is_user_scope or get_setting(settings, bool, "security", "folderTrust", "enabled"))

    def _load_dotenv(self) -> dict[str, str]:
        """Returns the variables of the first `.env` file in Qwen Code's search order."""
        directories = (Path.cwd(), *Path.cwd().parents) if self._reads_project() else ()
        paths = [directory / name for directory in directories for name in (".qwen/.env", ".env")]
        for path in (*paths, self.home / ".env", Path.home() / ".env"):
            if path.is_file():
                return dict(_DOTENV_LINE.findall(files.read_text(path) or ""))
        return {}


def _get_system_file() -> Path:
    directory = _SYSTEM_DIRECTORIES.get(sys.platform, "/etc/qwen-code")
    return Path(os.environ.get(_SYSTEM_VARIABLE) or f"{directory}/settings.json")


def _get_defaults_file() -> Path:
    return Path(os.environ.get(_DEFAULTS_VARIABLE) or _get_system_file().with_name("system-defaults.json"))
