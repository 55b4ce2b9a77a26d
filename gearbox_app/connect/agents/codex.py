"""Codex. It has no custom commands."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from gearbox_app.config_editor.files import SettingsError
from gearbox_app.connect import address
from gearbox_app.connect.agents.agent import (
    PROVIDER_NAME,
    Agent,
    HomeFiles,
    Settings,
    build_hook_settings,
    get_setting,
    merge_settings,
    omit_none,
)
from gearbox_app.connect.launcher import ClientProvider, Endpoint, Launch, UnknownProviderError, split_option
from proxy.providers.credentials import PLACEHOLDER_KEY

_API_URL = "https://api.openai.com/v1"
_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_URLS_BY_LOGIN_STATUS = {
    b"logged in using chatgpt": _CHATGPT_URL,
    b"api key configured": _API_URL,
    b"logged in using an api key": _API_URL,
}
# An API key and a sign-in token (a JWT), so that neither reaches the host of the other after a new login.
_KEY_PREFIXES = {_API_URL: "sk-", _CHATGPT_URL: "eyJ"}
_BARE_KEY = re.compile(r"[\w-]+")
_BYPASS_OPTIONS = ("--oss", "--cloud", "--remote")
_BUILT_IN_PROVIDER = "openai"
_TOKEN_VARIABLE = "GEARBOX_TOKEN"


class Codex(Agent):
    name, title = "codex", "Codex"
    install_command = "npm install --global @openai/codex"
    model_options = ("--model", "-m")
    settings_name = "config.toml"
    hook_note = "open `codex` and trust the new hook; until then, run `gearbox start` yourself"

    @property
    def home(self) -> Path:
        return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")

    def list_settings_files(self) -> list[Path]:
        profiles = split_option(self.arguments, "--profile", "-p")[0]
        user_files = [] if "--ignore-user-config" in self.arguments else super().list_settings_files()
        profile_files = [self.home / f"{name}.config.toml" for name in profiles]
        return [Path("/etc/codex/config.toml"), *user_files, *profile_files]

    def load_settings(self) -> Settings:
        overrides = split_option(self.arguments, "--config", "-c")[0]
        return merge_settings(super().load_settings(), *map(_parse_override, overrides))

    def find_provider(self, model: str | None) -> ClientProvider:
        for option in _BYPASS_OPTIONS:
            if option in (argument.partition("=")[0] for argument in self.arguments):
                raise SettingsError(f"With {option}, Codex would bypass Gearbox; omit that option")
        settings = self.load_settings()
        name = get_setting(settings, str, "model_provider") or _BUILT_IN_PROVIDER
        if name != _BUILT_IN_PROVIDER:
            if not (url := get_setting(settings, str, "model_providers", name, "base_url")):
                raise UnknownProviderError(f"the provider {name!r} has no `base_url`")
            return ClientProvider(name, url, "responses", default_model=get_setting(settings, str, "model"))
        url, credentials = self._find_openai_credentials()
        shell_key = None if url in _KEY_PREFIXES else os.environ["OPENAI_API_KEY"]
        if not shell_key:
            url = get_setting(settings, str, "openai_base_url") or url
        key_prefix = shell_key or _KEY_PREFIXES.get(url)
        return ClientProvider(name, url, "responses", settings=credentials, key_prefix=key_prefix)

    def build_settings(self, endpoint: Endpoint) -> Settings:
        provider, entry = endpoint.provider, dict[str, object](base_url=f"{endpoint.base_url}/v1")
        if provider and provider.name != _BUILT_IN_PROVIDER:
            name = provider.name
        else:
            # A built-in provider cannot be edited.
            name = PROVIDER_NAME
            credentials = provider.settings if provider else {"experimental_bearer_token": PLACEHOLDER_KEY}
            entry |= {"name": "Gearbox", "wire_api": "responses", **credentials}
        return {
            "model_provider": name,
            "model_providers": {
                name: entry | {"supports_websockets": False, "http_headers": dict(endpoint.headers)}
            },
            **omit_none(model=endpoint.model, model_context_window=endpoint.context_window),
        }

    def build_home_files(self, endpoint: Endpoint, start_command: list[str] | None) -> HomeFiles:
        files: HomeFiles = {self.settings_name: self.build_settings(endpoint)}
        return files | {"hooks.json": build_hook_settings(start_command)} if start_command else files

    def build_launch(self, endpoint: Endpoint, directory: Path) -> Launch:
        # Other users can read a command line, so the token is passed in the environment.
        token_segment = address.find_token_segment(endpoint.server_url) or ""
        server_url = endpoint.server_url.removesuffix(token_segment)
        settings, environment = self.build_settings(replace(endpoint, server_url=server_url)), {}
        if token_segment:
            entry = settings["model_providers"][settings["model_provider"]]
            entry["env_http_headers"] = {"x-gearbox-token": _TOKEN_VARIABLE}
            environment[_TOKEN_VARIABLE] = unquote(token_segment.removeprefix("/t/"))
        # The last -c option for a key applies, so the user's options must precede Gearbox's.
        overrides, arguments = split_option(self.arguments, "--config", "-c")
        options = [
            part for override in (*overrides, *_format_overrides(settings)) for part in ("-c", override)
        ]
        return Launch([*options, *arguments], environment)

    def _find_openai_credentials(self) -> tuple[str, Settings]:
        """Returns the URL that the credentials are meant for, and the provider settings that select them."""
        if os.environ.get("CODEX_API_KEY"):
            return _API_URL, {"env_key": "CODEX_API_KEY"}
        # The sign-in may be in the system's keyring, which only Codex can read.
        status = b""
        if program := shutil.which(self.name):
            command = program, "login", "status"
            result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
            status = (result.stdout + result.stderr).lower()
        for text, url in _URLS_BY_LOGIN_STATUS.items():
            if text in status:
                return url, {"requires_openai_auth": True}
        if os.environ.get("OPENAI_API_KEY"):
            # Codex reads neither variable, so the key was set for a program that reads both.
            url = os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
            return url or _API_URL, {"env_key": "OPENAI_API_KEY"}
        raise UnknownProviderError("it has no ChatGPT sign-in or API key (`codex login` adds one)")


def _parse_override(override: str) -> Settings:
    """Parses `dotted.key=value`. As in Codex, a value that is not TOML is a string."""
    key, _, text = override.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text.strip()
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return dict(value)


def _format_overrides(settings: Settings, prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        # Codex splits an option's key at every dot, so any other name must be quoted in an inline table.
        if isinstance(value, dict) and all(map(_BARE_KEY.fullmatch, value)):
            yield from _format_overrides(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={_format_value(value)}"


def _format_value(value: object) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return "{" + ", ".join(f"{_format_value(key)}={_format_value(item)}" for key, item in value.items()) + "}"
