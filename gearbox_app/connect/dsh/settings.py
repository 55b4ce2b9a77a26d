"""Reads DSH's settings files with DSH's precedence rules, and lists the providers that they define."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gearbox_app.config_editor import files
from gearbox_app.config_editor.document import YamlDocument
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.yaml_text import KeyPath
from gearbox_app.connect.dsh.patch_document import PatchDocument
from gearbox_app.connect.dsh.url_switch import UrlSwitch, get_environment_url
from proxy.messages.quirks import ProtocolName
from proxy.protocols.registry import PROTOCOLS

DEFAULTS = tomllib.loads(Path(__file__).with_name("settings.toml").read_text(encoding="utf-8"))
DEEPSEEK_HOST: str | None = urlsplit(DEFAULTS["url"]).hostname
PATCH_FILE = "cordis.patch.yml"
LEGACY_FILE = "settings.yaml"
BUILT_IN_PROVIDER = "deepseek-official"
SHARED_KEY_VARIABLE = "DEEPSEEK_API_KEY"
"""The default key of both the built-in provider and web search."""

BUILT_IN_ROW, _CUSTOM_ROW, MODEL_ROW = "llm-deepseek", "llm-pi-ai", "agent-default-model"
_MINIMAL_BUNDLE = "@deepseek-ai/dsh-sdk-minimal"
_WEB_BUNDLE = "@deepseek-ai/dsh-web-app"
_PROTOCOLS: dict[str, ProtocolName] = {
    "anthropic-messages": "messages",
    "openai-completions": "chat",
    "openai-responses": "responses",
}


@dataclass
class DshProvider:
    """One provider's effective settings in one profile."""

    profile: str
    name: str
    document: YamlDocument
    """The file that holds the effective settings."""
    key_path: KeyPath
    url: str | None = None
    """None if the URL is DeepSeek's default or is unknown."""
    protocol: ProtocolName = "messages"
    unsupported_reason: str | None = None
    """The reason that the provider cannot be connected."""
    inherited: dict[str, object] = field(default_factory=dict)
    """Settings from defaults and plugins. A row that `connect` writes hides them, so it must repeat them."""
    unlisted_models: list[str] = field(default_factory=list)
    """Text-only models that the provider serves although its settings may not list them."""
    switch: UrlSwitch | None = None
    """Set if `$DEEPSEEK_BASE_URL` selects its base URL. It has no cases before `connect`."""

    def get_setting(self, *keys: str) -> Any:
        return self.document.get((*self.key_path, *keys))

    def complete_url(self, url: str) -> str:
        """Returns the base URL `url` with the `/v1` that DSH appends to it for Messages."""
        url = url.strip().rstrip("/")
        is_complete = self.name == BUILT_IN_PROVIDER and url.endswith("/v1")
        return url if is_complete or PROTOCOLS[self.protocol].base_url_suffix else f"{url}/v1"

    def get_key_variable(self) -> object:
        default = self.inherited.get(
            "apiKeyEnv", SHARED_KEY_VARIABLE if self.name == BUILT_IN_PROVIDER else None
        )
        return self.get_setting("apiKeyEnv") or default


def get_patch_name(profile: str) -> str:
    return f"profiles/{profile}/{PATCH_FILE}"


def _get_version_defaults(version: str | None) -> dict[str, Any]:
    """Returns `DEFAULTS` with the values that differ in `version`. None counts as the newest version."""
    if version is None:
        return DEFAULTS
    release = [int(number) for number in re.findall(r"\d+", version)[:3]]
    return DEFAULTS | next((entry for entry in DEFAULTS["older"] if release < entry["before"]), {})


class DshHome:
    """A DSH home. Edits to its documents stay in memory."""

    def __init__(self, path: Path, version: str | None = None) -> None:
        """`version` is that of the installed DSH, and selects the default models."""
        self.path, self.version = path, version
        self.defaults = _get_version_defaults(version)
        self._documents: dict[str, YamlDocument] = {}

    def list_profiles(self) -> list[str]:
        profile_files = [*self.path.glob("profiles/*/package.json"), *self.path.glob(get_patch_name("*"))]
        return sorted({path.parent.name for path in profile_files})

    def select_profiles(self, profile: str | None) -> list[str]:
        # DSH creates its default profiles on first use, and keeps an existing settings file.
        if profile is None:
            return self.list_profiles() or list(DEFAULTS["profiles"])
        known_profiles = sorted({*self.list_profiles(), *DEFAULTS["profiles"]})
        if profile not in known_profiles:
            raise SettingsError(
                f"{self.path} has no profile {profile!r}; choose from {', '.join(known_profiles)}"
            )
        return [profile]

    def load_document(self, name: str) -> YamlDocument:
        if name not in self._documents:
            path, is_patch = self.path / name, name.endswith(PATCH_FILE)
            text = files.read_text(path)
            document = PatchDocument(path, "[]\n" if text is None else text, merge_keys=False)
            if is_patch and not isinstance(document.get(()), list):
                raise SettingsError(f"{path} must be a YAML list; DSH does not start otherwise")
            self._documents[name] = document
        return self._documents[name]

    def list_providers(self, profile: str) -> Iterator[DshProvider]:
        document, key_path = self._locate_row(profile, MODEL_ROW)
        default_provider, model = self.get_selection(profile)
        if default_provider == "deepseek-account":
            unsupported_reason = (
                "DSH sends an account's sign-in to DeepSeek alone; choose a model with an API key"
            )
            yield DshProvider(
                profile, default_provider, document, key_path, unsupported_reason=unsupported_reason
            )

        provider = _read_built_in_provider(profile, *self._locate_row(profile, BUILT_IN_ROW))
        if not provider.url and not provider.switch:
            provider.url, provider.switch = get_environment_url(), UrlSwitch({})
        provider.inherited = {"models": self.defaults["models"]}
        provider.protocol = self.defaults["protocol"]
        if provider.get_setting() is None:
            self._inherit_from_bundles(provider)
        if profile.startswith("sdk"):
            provider.unlisted_models.append(DEFAULTS["sdk_model"])
        if default_provider == BUILT_IN_PROVIDER and isinstance(model, str):
            provider.unlisted_models.append(model)
        yield provider
        yield from _read_custom_providers(profile, *self._locate_row(profile, _CUSTOM_ROW))

    def get_selection(self, profile: str) -> tuple[str, str | None]:
        """Returns the provider and the model of a new session. None is DSH's default model."""
        document, key_path = self._locate_row(profile, MODEL_ROW)
        return document.get((*key_path, "provider")) or BUILT_IN_PROVIDER, document.get((*key_path, "model"))

    def list_legacy_providers(self) -> Iterator[DshProvider]:
        """Yields the providers whose base URL DSH will merge into the next profile that starts."""
        document = self.load_document(LEGACY_FILE)
        built_in = _read_built_in_provider(LEGACY_FILE, document, (BUILT_IN_ROW,))
        for provider in built_in, *_read_custom_providers(LEGACY_FILE, document, (_CUSTOM_ROW,)):
            if provider.get_setting("baseURL"):
                yield provider

    def list_all_providers(self, profile: str | None = None) -> Iterator[DshProvider]:
        """Yields the providers of the existing profiles, or only of `profile`, and of the legacy file."""
        for name in self.list_profiles():
            if profile in (None, name):
                yield from self.list_providers(name)
        yield from self.list_legacy_providers()

    def list_search_rows(self, profile: str) -> Iterator[DshProvider]:
        """Yields the rows that configure web search, with the settings that the profile's plugins provide."""
        if _MINIMAL_BUNDLE in self._list_bundles(profile):
            return
        for row in DEFAULTS["search_rows"]:
            provider = DshProvider(profile, row, *self._locate_row(profile, row))
            if provider.get_setting() is None:
                self._inherit_from_bundles(provider)
            yield provider

    def _locate_row(self, profile: str, row: str) -> tuple[YamlDocument, KeyPath]:
        """Returns the location of the effective config. A row in the home's file hides the profile's row."""
        key_path, home_document = (row, "config"), self.load_document(PATCH_FILE)
        return home_document if home_document.get_depth(key_path) == len(key_path) else self.load_document(
            get_patch_name(profile)
        ), key_path

    def has_web_page(self, profile: str) -> bool:
        return profile == "web" or _WEB_BUNDLE in self._list_bundles(profile)

    def _list_bundles(self, profile: str) -> list[str]:
        path = self.path / "profiles" / profile / "package.json"
        manifest = YamlDocument(path, (files.read_text(path) or "").expandtabs())
        return manifest.get(("dsh", "profile", "bundles")) or [f"@deepseek-ai/dsh-{profile}"]

    def _inherit_from_bundles(self, provider: DshProvider) -> None:
        bundles = self._list_bundles(provider.profile)
        if _MINIMAL_BUNDLE in bundles:
            provider.inherited |= DEFAULTS["sdk_minimal"]
        for bundle in bundles:
            patch = self.load_document(f"profiles/{provider.profile}/node_modules/{bundle}/{PATCH_FILE}")
            provider.inherited |= patch.get(provider.key_path) or {}
        if "baseURL" in provider.inherited:
            provider.unsupported_reason = (
                "a plugin sets its base URL; copy that into the profile's settings first"
            )


def _read_built_in_provider(profile: str, document: YamlDocument, key_path: KeyPath) -> DshProvider:
    provider = DshProvider(profile, BUILT_IN_PROVIDER, document, key_path)
    _read_url(provider)
    return provider


def _read_custom_providers(profile: str, document: YamlDocument, row: KeyPath) -> Iterator[DshProvider]:
    providers = document.get((*row, "providers"))
    for name in providers if isinstance(providers, dict) else ():
        provider = DshProvider(profile, name, document, (*row, "providers", name))
        defaults = DEFAULTS["providers"].get(name, {})
        api = str(provider.get_setting("api") or defaults.get("api"))
        provider.protocol = _PROTOCOLS.get(api, "messages")
        provider.unlisted_models = defaults.get("text_only", [])
        _read_url(provider)
        if not provider.url and not provider.unsupported_reason:
            provider.url = defaults.get("url")
            if not provider.url:
                provider.unsupported_reason = (
                    "its address is built into DSH; set its `baseURL` and `api` first"
                )
            elif not provider.get_setting("apiKeyEnv"):
                provider.unsupported_reason = "it may use an account's sign-in; set its `apiKeyEnv` first"
        if api not in _PROTOCOLS:
            provider.unsupported_reason = (
                provider.unsupported_reason or f"its `api` must be one of {', '.join(_PROTOCOLS)}"
            )
        yield provider


def _read_url(provider: DshProvider) -> None:
    url = provider.get_setting("baseURL")
    if switch := UrlSwitch.parse(url):
        provider.url, provider.switch = switch.evaluate(), switch
    elif isinstance(url, str | None) and not provider.get_setting("__jsExpr"):
        provider.url = url
    else:
        provider.unsupported_reason = (
            "its base URL is computed when DSH starts; replace it with a literal URL first"
        )
