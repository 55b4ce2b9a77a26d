"""Plans the changes that send the requests of DSH's providers through Gearbox."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.yaml_text import KeyPath
from gearbox_app.connect import address
from gearbox_app.connect.dsh.images import enable_images
from gearbox_app.connect.dsh.plugin_install import plan_plugin
from gearbox_app.connect.dsh.search_key import SEARCH_KEY_VARIABLE, choose_search_key, uses_default_key
from gearbox_app.connect.dsh.settings import (
    BUILT_IN_PROVIDER,
    DEEPSEEK_HOST,
    DEFAULTS,
    LEGACY_FILE,
    PATCH_FILE,
    SHARED_KEY_VARIABLE,
    DshHome,
    DshProvider,
)
from gearbox_app.connect.dsh.url_switch import UNSET, UrlSwitch, get_environment_url, normalize_url
from gearbox_app.connect.journal import Journal
from gearbox_app.connect.plan import ConnectPlan
from proxy.config.schema import UpstreamOptions
from proxy.protocols.registry import PROTOCOLS


def overrides_environment(provider: DshProvider, journal: Journal, home: Path) -> bool:
    """Returns whether version 0.1.0 gave the built-in provider a literal base URL where it had none."""
    if provider.name != BUILT_IN_PROVIDER or provider.switch:
        return False
    file_name = provider.document.path.relative_to(home).as_posix()
    return journal.has_added(file_name, (*provider.key_path, "baseURL"), provider.url)


class DshPlanner:
    def __init__(self, plan: ConnectPlan, home: DshHome) -> None:
        self._plan, self._home, self._routes = plan, home, plan.routes
        self._is_config_known = not plan.options.url

    def plan_changes(self) -> None:
        plan, home, profile = self._plan, self._home, self._plan.options.profile
        providers = {name: list(home.list_providers(name)) for name in home.select_profiles(profile)}
        legacy_providers = list(home.list_legacy_providers())
        all_providers = list(chain(*providers.values(), legacy_providers))
        for provider in all_providers:
            if overrides_environment(provider, plan.journal, home.path):
                provider.switch = self._recover_switch(str(provider.url))
            self._connect_provider(provider)
        for name in providers:
            self._protect_search_key([*providers[name], *legacy_providers], home.list_search_rows(name))
        if all(provider.unsupported_reason for provider in all_providers):
            raise SettingsError("\n".join(["no provider could be connected", *plan.notes]))
        for path in home.path / PATCH_FILE, home.path / LEGACY_FILE:
            if profile and any(document.path == path for document in plan.changes):
                raise SettingsError(f"{path} sets a provider for every profile; omit --profile")
        plan_plugin(plan, home, providers)
        # If there is no profile yet, all the default profiles are created.
        missing_profiles = sorted(set(DEFAULTS["profiles"]) - set(providers))
        if missing_profiles and plan.summaries and not profile:
            plan.add_note(
                f"a profile that DSH creates later ({', '.join(missing_profiles)}) needs `connect` again"
            )

    def _connect_provider(self, provider: DshProvider) -> None:
        try:
            url = None if provider.unsupported_reason else self._build_base_url(provider)
        except ValueError:
            url, provider.unsupported_reason = (
                None,
                "its base URL must be http(s), with no credentials or query",
            )
        if url is None:
            self._plan.add_note(
                f"{provider.name} in {provider.profile} is not connected: {provider.unsupported_reason}"
            )
            return
        setting = url.to_setting() if isinstance(url, UrlSwitch) else url
        if provider.get_setting("baseURL") != setting:
            self._set_value(provider, ("baseURL",), setting)
            new_url = (url.evaluate() if isinstance(url, UrlSwitch) else url) or "DeepSeek"
            self._add_summary(
                provider, " -> ".join(map(address.redact_token, (provider.url or "DeepSeek", new_url)))
            )
        self._write_inherited_settings(provider)
        if provider.name != BUILT_IN_PROVIDER and not (
            provider.get_setting("models") or provider.unlisted_models
        ):
            self._plan.add_note(
                f"list the text-only models of {provider.name} in DSH to have their images read"
            )
        if model_names := enable_images(provider, partial(self._set_value, provider)):
            self._add_summary(provider, f"images are forwarded for {', '.join(model_names)}")

    def _recover_switch(self, url: str) -> UrlSwitch:
        """Returns the switch for the literal `url` that version 0.1.0 wrote where DSH had none."""
        original_url = self._routes.get_original_url(self._find_route(url) or "default")
        return UrlSwitch({normalize_url(original_url or UNSET): url})

    def _protect_search_key(self, providers: list[DshProvider], search_rows: Iterable[DshProvider]) -> None:
        connected_providers = [provider for provider in providers if not provider.unsupported_reason]
        choice = choose_search_key(connected_providers, self._plan.base_url, self._takes_deepseek_key)
        if choice == SHARED_KEY_VARIABLE:
            return
        setting = choice.to_setting() if isinstance(choice, UrlSwitch) else choice
        for row in search_rows:
            if (
                not uses_default_key(row.get_setting() or row.inherited)
                or row.get_setting("apiKeyEnv") == setting
            ):
                continue
            self._set_value(row, ("apiKeyEnv",), setting)
            self._write_inherited_settings(row)
            self._add_summary(row, f"{SHARED_KEY_VARIABLE} is sent only if it is a DeepSeek key")
            if not isinstance(choice, UrlSwitch) or choice.evaluate() == SEARCH_KEY_VARIABLE:
                self._plan.add_note(f"for DSH's web search, put a DeepSeek key in {SEARCH_KEY_VARIABLE}")

    def _takes_deepseek_key(self, url: str) -> bool:
        """Returns False if the `$DEEPSEEK_API_KEY` of a DSH that uses `url` belongs to another host."""
        name = self._find_route(url)
        if upstream_url := self._routes.get_original_url(name) if name else url:
            return urlsplit(upstream_url).hostname == DEEPSEEK_HOST
        if not name or not (route := self._routes.configured.get(name)):
            return False
        has_other_key = route.has_own_key and SHARED_KEY_VARIABLE not in route.upstream.key_variables
        return route.upstream.is_deepseek or has_other_key

    def _find_foreign_key_host(self) -> str | None:
        """Returns the host to which the default route forwards a client's key, unless it is DeepSeek."""
        route = self._routes.configured["default"]
        return None if route.upstream.is_deepseek or route.has_own_key else route.upstream.origin.host

    def _find_route(self, url: str) -> str | None:
        """Returns the route that `url` names, or None if `url` does not point to Gearbox."""
        path = self._plan.find_gearbox_path(url)
        return None if path is None else address.get_route_name(path) or "default"

    def _build_base_url(self, provider: DshProvider) -> str | UrlSwitch:
        base_url = self._plan.base_url
        if provider.switch is None:
            return base_url + self._build_path(provider, provider.url)
        # A URL without a case bypasses Gearbox, so the key that comes with it reaches no other host.
        environment_url = get_environment_url()
        sources: dict[str, str | None] = {normalize_url(environment_url or UNSET): environment_url}
        sources |= provider.switch.cases
        if UNSET in sources or (self._is_config_known and not self._find_foreign_key_host()):
            sources.setdefault(UNSET, None)
            if self._takes_deepseek_key(base_url):
                sources.setdefault(DEFAULTS["url"], None)
        return UrlSwitch({case: base_url + self._build_path(provider, url) for case, url in sources.items()})

    def _build_path(self, provider: DshProvider, url: str | None) -> str:
        """Returns the path that replaces `url`: the route, and `/v1` where DSH does not append it."""
        if url is None:
            if self._is_config_known and (host := self._find_foreign_key_host()):
                self._plan.add_note(
                    f"the default route sends DSH's DeepSeek key to {host}, unless it has `api_key_env`"
                )
            return ""
        if (path := self._plan.find_gearbox_path(url)) is not None:
            return self._resolve_name_conflict(path)
        url, suffix = provider.complete_url(url), PROTOCOLS[provider.protocol].base_url_suffix
        is_built_in = provider.name == BUILT_IN_PROVIDER
        url = str(UpstreamOptions(url=url).url)  # Raises ValueError if no route can have this URL.
        if self._is_config_known and self._routes.is_default_upstream(url, provider.protocol):
            return suffix
        route_name, provider_name = ("dsh", "deepseek") if is_built_in else (provider.name, provider.name)
        return f"/r/{self._routes.add_route(route_name, url, provider.protocol, provider_name)}{suffix}"

    def _resolve_name_conflict(self, path: str) -> str:
        name = address.get_route_name(path)
        if name and (new_name := self._routes.resolve_name_conflict(name)) != name:
            self._plan.add_note(
                f"this config's route {name!r} has another upstream, so DSH uses {new_name!r}"
            )
            return f"/r/{new_name}{path.removeprefix(f'/r/{name}')}"
        return path

    def _write_inherited_settings(self, provider: DshProvider) -> None:
        for key, value in provider.inherited.items():
            if provider.get_setting(key) is None:
                self._set_value(provider, (key,), value)

    def _set_value(self, provider: DshProvider, key_path: KeyPath, value: object) -> None:
        self._plan.set_value(provider.document, (*provider.key_path, *key_path), value)

    def _add_summary(self, provider: DshProvider, text: str) -> None:
        self._plan.add_summary(provider.document, f"{provider.name}: {text}")
