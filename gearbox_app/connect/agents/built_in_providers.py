"""The providers that OpenCode and pi have built in under the same name, and that Gearbox can forward to."""

import os
from collections.abc import Collection
from typing import NamedTuple

from gearbox_app.connect.agents.agent import Settings, get_setting
from gearbox_app.connect.launcher import UnknownProviderError
from proxy.messages.quirks import ProtocolName


class BuiltInProvider(NamedTuple):
    url: str
    protocol: ProtocolName
    key_variable: str
    key_prefix: str | None = None
    """Set if users often put another host's key in `key_variable`."""


BUILT_IN_PROVIDERS = {
    "anthropic": BuiltInProvider("https://api.anthropic.com/v1", "messages", "ANTHROPIC_API_KEY", "sk-ant-"),
    "openai": BuiltInProvider("https://api.openai.com/v1", "responses", "OPENAI_API_KEY"),
    "deepseek": BuiltInProvider("https://api.deepseek.com", "chat", "DEEPSEEK_API_KEY"),
    "moonshotai": BuiltInProvider("https://api.moonshot.ai/v1", "chat", "MOONSHOT_API_KEY"),
    "openrouter": BuiltInProvider("https://openrouter.ai/api/v1", "chat", "OPENROUTER_API_KEY"),
}


def split_model(model: str, provider_names: Collection[str]) -> tuple[str, str]:
    """Splits `PROVIDER/MODEL`. The provider is empty if the prefix is part of the model's name."""
    prefix, separator, name = model.partition("/")
    return (prefix, name) if separator and prefix in {*provider_names, *BUILT_IN_PROVIDERS} else ("", model)


def find_only_provider(custom_names: Collection[str], credentials: Settings) -> str:
    """Returns the provider of a client that has no default model, if only one provider is set up."""
    names = {*custom_names, *credentials}
    names |= {name for name, provider in BUILT_IN_PROVIDERS.items() if os.environ.get(provider.key_variable)}
    if len(names) != 1:
        raise UnknownProviderError("it has no default model (--model PROVIDER/MODEL selects one)")
    return names.pop()


def check_credentials(name: str, credentials: Settings) -> None:
    """`credentials` is the client's `auth.json`. Only Anthropic's sign-in uses the host of its API."""
    if name != "anthropic" and get_setting(credentials, str, name, "type") == "oauth":
        raise UnknownProviderError(
            f"the sign-in token of {name!r} is meant for a host that the client selects"
        )
