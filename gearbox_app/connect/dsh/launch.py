"""The `Launcher` for DSH. It changes DSH's settings in memory, and passes the changed rows as a `--patch`."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gearbox_app.config_editor.yaml_text import KeyPath
from gearbox_app.connect import address
from gearbox_app.connect.dsh import plugin_install
from gearbox_app.connect.dsh.connector import DshConnector
from gearbox_app.connect.dsh.images import enable_images
from gearbox_app.connect.dsh.patch_document import PLUGIN_ENTRY, PLUGIN_ROW, PatchDocument
from gearbox_app.connect.dsh.program import find_program, read_version
from gearbox_app.connect.dsh.search_key import SEARCH_KEY_VARIABLE, uses_default_key
from gearbox_app.connect.dsh.settings import (
    BUILT_IN_PROVIDER,
    BUILT_IN_ROW,
    DEEPSEEK_HOST,
    MODEL_ROW,
    SHARED_KEY_VARIABLE,
    DshHome,
    DshProvider,
    get_patch_name,
)
from gearbox_app.connect.launcher import (
    ClientProvider,
    Endpoint,
    Launch,
    Launcher,
    UnknownProviderError,
    split_option,
)
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.credentials import PLACEHOLDER_KEY

type Row = dict[str, Any]

_PLACEHOLDER_VARIABLE = "GEARBOX_PLACEHOLDER_KEY"


class DshLauncher(Launcher):
    name, title = "dsh", "DSH"
    install_command = "uv tool install deepseek-harness-runtime-bin==0.2.1rc2"

    def __init__(self, arguments: Sequence[str] = ()) -> None:
        super().__init__(arguments)
        if self.arguments and not self.arguments[0].startswith("-") and self.arguments[0] != "plugin":
            self.arguments.insert(0, "--profile")  # `dsh NAME` is short for `dsh --profile NAME`.
        self._profile = ["web", *split_option(self.arguments, "--profile")[0]][-1]
        self._home = DshHome(DshConnector().home, read_version(find_program()))

    def find_provider(self, model: str | None) -> ClientProvider:
        providers = self._list_providers()
        name, selected_model = self._home.get_selection(self._profile)
        owners = [other.name for other in providers.values() if model and _has_model(other, model)]
        name = owners[0] if owners and name not in owners else name
        if not (provider := providers.get(name)):
            raise UnknownProviderError(
                f"the settings of the profile {self._profile!r} do not define {name!r}"
            )
        if provider.unsupported_reason:
            raise UnknownProviderError(provider.unsupported_reason)
        url = provider.complete_url(provider.url or self._home.defaults["url"])
        return ClientProvider(name, url, provider.protocol, model or selected_model)

    def build_launch(self, endpoint: Endpoint, directory: Path) -> Launch:
        environment = {"DSH_HOME": str(self._home.path), _PLACEHOLDER_VARIABLE: PLACEHOLDER_KEY}
        if self.arguments[:1] == ["plugin"]:  # This subcommand calls no model, and takes no patch.
            return Launch(self.arguments, environment)
        patch_file, providers = directory / "gearbox.patch.yml", self._list_providers()
        provider = (
            providers[endpoint.provider.name] if endpoint.provider else self._create_provider(patch_file)
        )
        rows = [
            *self._build_search_rows(endpoint, provider, list(providers.values())),
            *self._build_provider_rows(endpoint, provider),
            *self._build_plugin_rows(endpoint, provider),
        ]
        other_arguments = split_option(self.arguments, "--profile")[1]
        other_arguments += ["--no-open"] if self._replaces_browser_launcher() else []
        arguments = ["--profile", self._profile, "--patch", str(patch_file), *other_arguments]
        return Launch(arguments, environment, {patch_file: json.dumps(rows, indent=1)})

    def _replaces_browser_launcher(self) -> bool:
        """This version's Python package cannot open a browser. Like DSH, the plugin opens none over SSH."""
        return (
            (self._home.version, self._profile) == (plugin_install.WORKAROUND_VERSION, "web")
            and "--no-open" not in self.arguments
            and not (os.environ.get("SSH_CONNECTION") or os.environ.get("SSH_TTY"))
        )

    def _list_providers(self) -> dict[str, DshProvider]:
        providers = {provider.name: provider for provider in self._home.list_providers(self._profile)}
        # DSH merges the legacy file into the profile when it starts.
        for legacy in self._home.list_legacy_providers():
            if provider := providers.get(legacy.name):
                provider.url, provider.unsupported_reason = legacy.url, legacy.unsupported_reason
        return providers

    def _create_provider(self, patch_file: Path) -> DshProvider:
        """Returns a built-in provider that has none of the user's credentials."""
        defaults = self._home.defaults
        return DshProvider(
            self._profile,
            BUILT_IN_PROVIDER,
            PatchDocument(patch_file, "[]\n"),
            (BUILT_IN_ROW, "config"),
            protocol=defaults["protocol"],
            inherited={"apiKeyEnv": _PLACEHOLDER_VARIABLE, "models": defaults["models"]},
        )

    def _build_provider_rows(self, endpoint: Endpoint, provider: DshProvider) -> Iterator[Row]:
        set_value = partial(_set_value, provider)
        set_value(("baseURL",), endpoint.base_url + PROTOCOLS[provider.protocol].base_url_suffix)
        for key, value in provider.inherited.items():
            if provider.get_setting(key) is None:
                set_value((key,), value)
        if model := endpoint.model:
            if provider.get_setting("models") and not _has_model(provider, model):
                set_value(("models", model), _build_model_entry(endpoint))
            if self._home.get_selection(self._profile) != (provider.name, model):
                yield {"id": MODEL_ROW, "config": {"provider": provider.name, "model": model}}
        elif self._home.get_selection(self._profile)[0] != provider.name:
            yield {
                "id": MODEL_ROW,
                "config": {"provider": provider.name, "model": self._home.defaults["models"][0]["id"]},
            }
        enable_images(provider, set_value)
        yield {"id": provider.key_path[0], "config": provider.document.get(provider.key_path[:2])}

    def _build_search_rows(
        self, endpoint: Endpoint, provider: DshProvider, providers: list[DshProvider]
    ) -> Iterator[Row]:
        """Makes web search read another variable if `$DEEPSEEK_API_KEY` may be another host's key."""
        urls = [
            other.url
            for other in providers
            if other.url and other.get_key_variable() == SHARED_KEY_VARIABLE
            if address.get_relative_path(other.url, endpoint.server_url) is None
        ]
        if upstream := endpoint.upstream:
            client_variable = provider.get_key_variable() if endpoint.provider else SHARED_KEY_VARIABLE
            if not upstream.key_file and SHARED_KEY_VARIABLE in (
                upstream.key_variables or [str(client_variable)]
            ):
                urls += upstream.urls.values()
        if all(urlsplit(url).hostname == DEEPSEEK_HOST for url in urls):
            return
        for row in self._home.list_search_rows(self._profile):
            if uses_default_key(config := row.get_setting() or row.inherited):
                yield {"id": row.name, "config": config | {"apiKeyEnv": SEARCH_KEY_VARIABLE}}

    def _build_plugin_rows(self, endpoint: Endpoint, provider: DshProvider) -> Iterator[Row]:
        if self._home.load_document(get_patch_name(self._profile)).get(PLUGIN_ENTRY):
            yield {"id": PLUGIN_ROW, "disabled": True}  # The installed copy may name another server.
        config: Row = {
            "url": endpoint.server_url,
            "routes": {provider.name: endpoint.route},
            "headers": {endpoint.route: dict(endpoint.headers)},
        }
        if self._replaces_browser_launcher():
            config["browserCommand"] = [sys.executable, "-I", "-m", "webbrowser"]
        row = plugin_install.build_plugin_row(f"{PLUGIN_ROW}-run", plugin_install.SOURCE_DIRECTORY, config)
        yield {"insert": [row]}
        if plugin_install.needs_workaround(self._home, self._profile):
            yield {"id": plugin_install.WORKAROUND_ROW, "disabled": plugin_install.WORKAROUND_SETTING}


def _set_value(provider: DshProvider, key_path: KeyPath, value: object) -> None:
    provider.document.set_value((*provider.key_path, *key_path), value)


def _has_model(provider: DshProvider, model: str) -> bool:
    entries = provider.get_setting("models") or provider.inherited.get("models")
    return isinstance(entries, list) and any(
        isinstance(entry, dict) and entry.get("id") == model for entry in entries
    )


def _build_model_entry(endpoint: Endpoint) -> Row:
    entry: Row = {"id": endpoint.model}
    if window := endpoint.context_window:
        # DSH subtracts the output limit from the window, and its default limit exceeds many windows.
        entry |= {"contextWindow": window, "maxTokens": min(endpoint.max_output or window, window // 4)}
    return entry
