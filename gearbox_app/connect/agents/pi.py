"""The pi coding agent."""

import json
import os
from pathlib import Path

from gearbox_app.connect.agents.agent import (
    PROVIDER_NAME,
    Agent,
    HomeFiles,
    Settings,
    build_markdown_commands,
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
from gearbox_app.connect.launcher import ClientProvider, Endpoint, Launch, UnknownProviderError, split_option
from proxy.messages.quirks import ProtocolName
from proxy.providers.credentials import PLACEHOLDER_KEY

_PROTOCOLS: dict[str, ProtocolName] = {
    "openai-completions": "chat",
    "anthropic-messages": "messages",
    "openai-responses": "responses",
}
# An extension has to state the limits. These are pi's defaults for models.json.
_DEFAULT_CONTEXT_WINDOW = 128_000
_DEFAULT_MAX_OUTPUT = 16_384
_SUBCOMMANDS = ("auth", "config", "install", "list", "mcp", "remove", "uninstall", "update")


class Pi(Agent):
    name, title = "pi", "pi"
    install_command = "npm install --global @earendil-works/pi-coding-agent"
    model_options = ("--model",)
    settings_name = "models.json"

    @property
    def home(self) -> Path:
        directories = split_option(self.arguments, "--agent-dir")[0]
        directory = directories[-1] if directories else os.environ.get("PI_CODING_AGENT_DIR")
        return Path(directory or "~/.pi/agent").expanduser()

    def find_provider(self, model: str | None) -> ClientProvider:
        entries = get_setting(self.load_settings(), dict, "providers")
        credentials = read_settings(self.home / "auth.json")
        project_files = [] if self.is_user_scope else [Path(".pi/settings.json")]
        defaults = self.read_files(self.home / "settings.json", *project_files)
        names = split_option(self.arguments, "--provider")[0]
        name, model = (names[-1], model) if names else split_model(model or "", {*entries, *credentials})
        default_name = get_setting(defaults, str, "defaultProvider")
        name = name or default_name or find_only_provider(entries, credentials)
        check_credentials(name, credentials)
        entry, built_in = get_setting(entries, dict, name), BUILT_IN_PROVIDERS.get(name)
        models = {get_setting(item, str, "id"): item for item in get_setting(entry, list, "models")}
        model = model or (get_setting(defaults, str, "defaultModel") if name == default_name else None)
        model = model or next(iter(models), None)
        entry = entry | get_setting(models, dict, model or "")
        url, api = get_setting(entry, str, "baseUrl").rstrip("/"), get_setting(entry, str, "api")
        protocol = built_in.protocol if built_in and not api else _PROTOCOLS.get(api)
        if url and (api or name).startswith("anthropic"):
            url += "/v1"
        url = url or (built_in.url if built_in else "")
        if not url or not protocol:
            raise UnknownProviderError(f"the provider {name!r} has no `baseUrl` with a supported `api`")
        return ClientProvider(name, url, protocol, model)

    def build_settings(self, endpoint: Endpoint) -> Settings:
        # Gearbox ignores a repeated /v1, so this URL also serves `anthropic-messages`.
        entry: Settings = {"baseUrl": f"{endpoint.base_url}/v1"}
        if endpoint.provider:
            return {"providers": {endpoint.provider.name: entry | {"headers": dict(endpoint.headers)}}}
        model = {
            "id": self.require_model(endpoint),
            "name": endpoint.model,
            "reasoning": True,
            "input": ["text", "image"],
            "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
            "contextWindow": endpoint.context_window or _DEFAULT_CONTEXT_WINDOW,
            "maxTokens": endpoint.max_output or _DEFAULT_MAX_OUTPUT,
            # Without these, pi sends fields that only OpenAI is known to accept.
            "compat": {
                "supportsStore": False,
                "supportsDeveloperRole": False,
                "maxTokensField": "max_tokens",
            },
        }
        entry |= {"api": "openai-completions", "apiKey": PLACEHOLDER_KEY, "models": [model]}
        return {"providers": {PROVIDER_NAME: entry}}

    def build_command_files(self) -> dict[str, str]:
        return build_markdown_commands("prompts")

    def build_home_files(self, endpoint: Endpoint, start_command: list[str] | None) -> HomeFiles:
        settings = self.build_settings(endpoint)
        [(name, entry)] = settings["providers"].items()
        for model in get_setting(self.load_settings(), list, "providers", name, "models"):
            if endpoint.provider and get_setting(model, str, "baseUrl") and model.get("id") == endpoint.model:
                # The model's URL overrides the provider's, and the other models must keep their host.
                settings = {"providers": {name: {"models": [merge_settings(model, entry)]}}}
        files: HomeFiles = {"extensions/gearbox.js": _build_extension(endpoint, name, None)}
        if start_command:
            export_source = 'export default (pi) => pi.on("before_agent_start", ensureServer);'
            files["extensions/gearbox-start.js"] = build_start_script(start_command, export_source)
        defaults = omit_none(defaultProvider=name, defaultModel=endpoint.model)
        return files | {self.settings_name: settings, "settings.json": defaults}

    def build_launch(self, endpoint: Endpoint, directory: Path) -> Launch:
        # pi recognizes a subcommand only as the first argument, and none of them calls a model.
        if self.arguments and self.arguments[0] in _SUBCOMMANDS:
            return Launch(self.arguments)
        [(name, entry)] = self.build_settings(endpoint)["providers"].items()
        extension = directory / "gearbox.js"
        files = {directory / path: text for path, text in self.build_command_files().items()}
        files[extension] = _build_extension(endpoint, name, entry)
        arguments = ["--extension", str(extension), "--prompt-template", str(directory / "prompts")]
        if endpoint.model:
            arguments += "--provider", name, "--model", endpoint.model
        return Launch([*arguments, *split_option(self.arguments, "--provider")[1]], files=files)


def _build_extension(endpoint: Endpoint, name: str, provider: Settings | None) -> str:
    """`provider` is None if models.json has the provider's settings."""
    options = {
        "name": name,
        "provider": provider,
        "modelId": endpoint.model,
        "contextWindow": endpoint.context_window,
    }
    source = Path(__file__).with_name("pi_extension.js").read_text(encoding="utf-8")
    return f"{source}\nexport default (pi) => registerGearbox(pi, {json.dumps(options)});\n"
