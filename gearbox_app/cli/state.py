"""`gearbox sessions`, `gear` and `stats`, which call the management API."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearbox_app.cli.options import (
    ConfigOption,
    DataDirOption,
    JsonOption,
    PortOption,
    UrlOption,
    check_address_options,
    exit_with_error,
    resolve_config_path,
)
from gearbox_app.cli.terminal import escape_control_characters, format_table, print_json, print_lines

if TYPE_CHECKING:
    from gearbox_app.diagnostics.api_client import ApiClient


def list_sessions(
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The maximum number of sessions.")] = 20,
    search: Annotated[
        str,
        typer.Option(metavar="TEXT", help="Only sessions with these words in the title, ID, model or route."),
    ] = "",
    delete: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Delete everything stored for a session and its subagents."),
    ] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    port: PortOption = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """List the sessions, the latest first. A session's cost includes that of its subagents."""
    from proxy.sessions.formatting import format_cost

    if delete == "":
        raise typer.BadParameter("is empty", param_hint="--delete")
    if delete and search:
        raise typer.BadParameter("cannot be combined with --search", param_hint="--delete")
    with _open_client(url, port, config, data_dir) as client:
        if delete:
            result, raw_json = client.delete_session(delete)
            return (
                print_json(raw_json)
                if as_json
                else print_lines(*(f"Deleted session {id}" for id in result.deleted))
            )
        sessions, raw_json = client.list_sessions(limit, search)
    if as_json:
        return print_json(raw_json)
    heading = "ID", "LAST ACTIVE", "GEAR", "EFFORT", "INTENT", "MODEL", "STEPS", "COST", "PARENT", "TITLE"
    rows = [
        (
            *(
                session.id,
                _format_time(session.updated) if session.updated else "never",
                session.gear,
                session.effort,
                session.intent or session.strategy,
            ),
            *(
                session.model,
                session.metrics.steps,
                format_cost(session.metrics),
                session.parent or "",
                session.title or "",
            ),
        )
        for session in sessions
    ]
    empty_message = "No session matches the search." if search else "There are no sessions yet."
    return print_lines(*format_table([heading, *rows]) if rows else [empty_message])


def set_gear(
    name: Annotated[str | None, typer.Argument(metavar="[GEAR]", help="off, fast or max.")] = None,
    session: Annotated[
        str | None, typer.Option(help="The session ID. Default: the latest that is not a subagent.")
    ] = None,
    effort: Annotated[str | None, typer.Option(help="A level from off to max, or inherit.")] = None,
    strategy: Annotated[str | None, typer.Option(help="auto, inspect-first, direct or off.")] = None,
    route: Annotated[str | None, typer.Option(help="The route to move the session to, or default.")] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    port: PortOption = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Show or switch a session's gear, effort, intent strategy and route.

    The value `default` restores the route's default.
    """
    if session == "":
        raise typer.BadParameter("is empty", param_hint="--session")
    values = {"gear": name, "effort": effort, "strategy": strategy, "route": route}
    changes = {
        key: None if value.lower() == "default" else value
        for key, value in values.items()
        if value is not None
    }
    with _open_client(url, port, config, data_dir) as client:
        state, raw_json = client.update_session(session or client.find_latest_session_id(), changes)
    if as_json:
        return print_json(raw_json)
    print_lines(
        f"Session {state.id}" + (f": {state.title}" if state.title else ""),
        f"Gear {state.gear}, effort {state.effort}, intent {state.strategy}"
        + (f", route {state.route}." if route else "."),
        *([state.cache_warning] if state.cache_warning else []),
    )
    return None if state.updated else print_lines("Note: no request has used this session ID yet.")


def show_stats(
    hours: Annotated[float, typer.Option(min=0, help="Only the last HOURS hours. 0 means no limit.")] = 0,
    since: Annotated[
        str | None,
        typer.Option(metavar="today|DATE", help="The start: today, yesterday, or an ISO 8601 date or time."),
    ] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    port: PortOption = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Show requests, tokens and cost by route and model."""
    from proxy.sessions.formatting import format_cost, format_token_counts

    with _open_client(url, port, config, data_dir) as client:
        stats, raw_json = client.get_stats(hours, since)
    if as_json:
        return print_json(raw_json)
    if not stats.models:
        return print_lines("No requests are on record" + (" for that time." if hours or since else " yet."))
    heading = "ROUTE", "MODEL", "REQUESTS", "FAILED", "STOPPED", "CALLS", "AVOIDED", "MISSES"
    rows = [
        (
            *(
                route,
                model,
                totals.requests,
                totals.failed,
                totals.stopped,
                totals.model_calls,
                totals.model_calls_avoided,
                totals.cache_misses,
            ),
            *format_token_counts(totals),
            format_cost(totals),
        )
        for route, model, totals in (
            *((entry.route, entry.model, entry) for entry in stats.models),
            ("Total", "", stats.total),
        )
    ]
    print_lines(
        f"Since {_format_time(stats.since)}",
        *format_table([(*heading, "FRESH", "CACHED", "OUTPUT", "COST"), *rows]),
    )
    if call_count := stats.total.calls_without_usage:
        print_lines(f"Model calls with missing token counts: {call_count:,}.")
    return None


@contextmanager
def _open_client(
    url: str | None, port: int | None, config: Path | None, data_dir: Path | None
) -> Iterator[ApiClient]:
    from gearbox_app.diagnostics.api_client import ApiClient, ApiClientError, find_server_url
    from proxy.config.paths import get_data_directory

    check_address_options(url, port)
    try:
        yield ApiClient(find_server_url(url, port, get_data_directory(data_dir), resolve_config_path(config)))
    except ApiClientError as error:
        exit_with_error(escape_control_characters(str(error)))


def _format_time(timestamp: float) -> str:
    import time

    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))
