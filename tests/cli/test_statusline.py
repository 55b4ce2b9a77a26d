import asyncio
import json

from typer.testing import CliRunner

from gearbox_app.cli import app
from gearbox_app.statusline import format_status_line
from tests.cli.commands import run_cli, run_process
from tests.cli.test_help import SLOW_IMPORTS
from tests.support.provider import make_error_reply


async def start_gearbox(gearbox, *arguments, **options):
    await gearbox.start(*arguments, **options)
    (gearbox.data_dir / "address").write_text(gearbox.url)


async def test_line_describes_session_from_stdin(gearbox):
    await start_gearbox(gearbox, upstream={"model": "deepseek-flash"})
    await gearbox.create_client("chat").send_message("Hello")
    await gearbox.patch("other", gear="max")
    result = await asyncio.to_thread(
        CliRunner().invoke, app, "statusline", json.dumps({"session_id": "other"})
    )
    assert result.stdout.endswith("Gearbox | gear max\n")
    assert (await run_cli("statusline")).stdout == "deepseek-flash | gear off | $0.0001 | cache 90%\n"


async def test_line_names_fallback_model(gearbox, provider, second_provider):
    backup = {"upstream": {"url": second_provider.url, "model": "backup-model"}}
    await start_gearbox(gearbox, {"backup": backup}, fallback=["backup"])
    provider.default = make_error_reply(503, "Overloaded")
    await gearbox.create_client("chat").send_message("Hello")
    assert (await run_cli("statusline", "--session", "s1")).stdout.startswith("backup-model | ")


async def test_command_imports_no_slow_module(gearbox):
    await start_gearbox(gearbox)
    result = await run_process("statusline", "--session", "s1", python=("-X", "importtime"))
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert result.stdout == "Gearbox | gear off\n"
    assert not loaded & {*SLOW_IMPORTS, "typer", "pydantic"}


async def test_stopped_server_is_reported_with_status_zero(closed_port):
    assert await run_cli("statusline", "--port", closed_port) == (0, "Gearbox is not running\n", "")


def test_partial_totals_are_marked():
    metrics = {"cost": 2, "unpriced_calls": 1, "cached_tokens": 1, "fresh_tokens": 3}
    session = {"gear": "max", "metrics": metrics | {"calls_without_cached_tokens": 1}}
    assert format_status_line(session, "m") == "m | gear max | $2.00 (partial) | cache 25% (partial)"
