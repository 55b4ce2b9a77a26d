"""Completes the options of `gearbox route add` from the saved route, the environment and the terminal."""

import asyncio
import sys
from typing import NamedTuple, cast

import typer

from gearbox_app.cli.options import redirect_log_to_stderr
from gearbox_app.cli.terminal import escape_control_characters, print_lines
from gearbox_app.route_management import probes
from gearbox_app.route_management.drafts import find_key_variable, resolve_draft, validate_spec
from gearbox_app.route_management.models import RouteDraft, UpstreamSpec
from proxy.config.schema import UpstreamOptions
from proxy.messages.quirks import ProtocolName
from proxy.providers.catalogue import load_providers
from proxy.providers.request_extras import read_variable

MAX_PRINTED_MODELS = 40


class AddOptions(NamedTuple):
    provider: str | None
    url: str | None
    model: str | None
    protocols: list[str] | None
    api_key: str | None


def is_interactive() -> bool:
    return sys.stdin.isatty()


def build_draft(name: str, options: AddOptions, saved: UpstreamOptions | None) -> RouteDraft:
    """At the same origin, an omitted option keeps its saved value."""
    should_prompt = options.api_key is None and is_interactive()
    spec = UpstreamSpec(options.provider, options.url)
    if not (spec.provider or spec.url):
        if saved and (saved.provider or saved.url):
            spec = UpstreamSpec(saved.provider, saved.url)
        elif should_prompt:
            print_lines(f"Providers: {', '.join(sorted(load_providers()))}")
            answer = typer.prompt("Provider or base URL").strip()
            spec = UpstreamSpec(url=answer) if "/" in answer else UpstreamSpec(answer)
    upstream = validate_spec(spec)
    kept = saved if saved and saved.origin == upstream.origin else UpstreamOptions()
    spec.provider = spec.provider or kept.provider
    spec.model = options.model or kept.model
    spec.protocols = cast("list[ProtocolName] | None", options.protocols) or kept.protocols
    draft = RouteDraft(spec, api_key=options.api_key)
    variable = find_key_variable(upstream)
    if variable and read_variable(variable) and not (kept.key_source or kept.headers):
        draft.key_mode = "environment"
    if should_prompt:
        _prompt_for_key_and_model(name, draft, saved)
    return draft


def run_model_call(name: str, options: UpstreamOptions, model: str | None = None) -> bool:
    """Prints the result, and returns whether the call succeeded."""
    redirect_log_to_stderr()
    result = asyncio.run(probes.call_model(name, options, model))
    if result.error_message:
        typer.echo(escape_control_characters(f"The route {name} failed: {result.error_message}"), err=True)
    else:
        print_lines(f"The route {name} works: {result.models[0]} answered at {options.base_url}")
    return not result.error_message


def _prompt_for_key_and_model(name: str, draft: RouteDraft, saved: UpstreamOptions | None) -> None:
    default_source = resolve_draft(draft, saved).key_source or "none"
    question = f"API key (Enter for {default_source})"
    draft.api_key = typer.prompt(question, default="", show_default=False, hide_input=True).strip() or None
    if not draft.upstream.model:
        listing = asyncio.run(probes.fetch_models(name, resolve_draft(draft, saved)))
        print_lines(*(f"  {model}" for model in listing.models[:MAX_PRINTED_MODELS]))
        if listing.error_message:
            print_lines(f"The models cannot be listed: {listing.error_message}")
        elif len(listing.models) > MAX_PRINTED_MODELS:
            print_lines(f"  and {len(listing.models) - MAX_PRINTED_MODELS} more")
        draft.upstream.model = typer.prompt("Model (Enter for the client's)", default="", show_default=False)
    options = resolve_draft(draft, saved)
    if typer.confirm("Test it with one model call?", default=True) and not run_model_call(name, options):
        typer.confirm("Save it anyway?", abort=True)
