"""Keeps another provider's key away from DSH's web search, which sends `$DEEPSEEK_API_KEY` to DeepSeek."""

from collections.abc import Callable, Iterable

from gearbox_app.connect.dsh.settings import DEFAULTS, SHARED_KEY_VARIABLE, DshProvider
from gearbox_app.connect.dsh.url_switch import UNSET, UrlSwitch

SEARCH_KEY_VARIABLE = "DEEPSEEK_SEARCH_API_KEY"


def choose_search_key(
    providers: Iterable[DshProvider], base_url: str, takes_deepseek_key: Callable[[str], bool]
) -> str | UrlSwitch:
    """Returns the `apiKeyEnv` for the web search of a profile with these connected `providers`."""
    choice: str | UrlSwitch = SHARED_KEY_VARIABLE
    for provider in providers:
        if provider.get_key_variable() != SHARED_KEY_VARIABLE:
            continue
        setting = provider.get_setting("baseURL")
        if switch := UrlSwitch.parse(setting):
            destinations = {UNSET: DEFAULTS["url"], DEFAULTS["url"]: DEFAULTS["url"], base_url: base_url}
            urls = [
                url for url, target in (destinations | switch.cases).items() if takes_deepseek_key(target)
            ]
            choice = UrlSwitch(dict.fromkeys(urls, SHARED_KEY_VARIABLE), SEARCH_KEY_VARIABLE)
        elif not (isinstance(setting, str) and takes_deepseek_key(setting)):
            return SEARCH_KEY_VARIABLE
    return choice


def uses_default_key(config: object) -> bool:
    """Returns whether a search row's `config` sends DeepSeek the key that DSH or `connect` chose."""
    if not isinstance(config, dict):
        return config is None
    if config.keys() & {"baseURL", "apiKey", "__jsExpr"}:
        return False
    variable = config.get("apiKeyEnv")
    return variable in (None, SHARED_KEY_VARIABLE) or UrlSwitch.parse(variable) is not None
