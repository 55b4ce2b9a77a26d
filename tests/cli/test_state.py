import pytest
from yarl import URL

from tests.cli.commands import run_cli, run_process
from tests.support.provider import make_error_reply
from tests.support.replies import ScriptedReply


@pytest.fixture
async def run_command(gearbox):
    await gearbox.start()
    return lambda *arguments: run_cli(*arguments, "--port", gearbox.port)


async def test_sessions_are_listed_latest_first(gearbox, run_command):
    assert (await run_command("sessions")).stdout == "There are no sessions yet.\n"
    await gearbox.create_client("chat", session="older").send_message("Fix the crash in the parser")
    await gearbox.create_client("messages", session="newer").send_message("写一个函数")

    _, first, second = (await run_command("sessions")).stdout.splitlines()
    assert first.startswith("newer")
    assert first.endswith("写一个函数")
    assert "$0.0001" in first
    assert second.startswith("older")
    assert "inspect-first" in second
    assert (await run_command("sessions", "--json")).json == await gearbox.get("sessions")
    assert len((await run_command("sessions", "--json", "--limit", 1)).json) == 1


async def test_gear_applies_to_next_request_of_latest_session(gearbox, provider, run_command):
    await gearbox.create_client("chat", session="older").send_message("One")
    client = gearbox.create_client("chat", session="newer")
    await client.send_message("Two")

    assert (
        await run_command("gear", "FAST")
    ).stdout == "Session newer: Two\nGear fast, effort inherit, intent auto.\n"
    await client.send_message("Go on")
    assert "pace: fast" in provider.last_request.newest
    assert (await gearbox.get("sessions/older"))["gear"] == "off"


async def test_subagent_is_not_latest_session(gearbox, run_command):
    await gearbox.create_client("messages", session="parent").send_message("Delegate")
    child = gearbox.create_client("messages", session="child")
    child.fields["dsh_session_log"] = {"session": {"origin": "subagent", "parentSession": "parent"}}
    await child.send_message("Look around")
    assert (await gearbox.get("sessions"))[0]["id"] == "child"
    assert (await run_command("gear", "--json")).json["id"] == "parent"


@pytest.mark.parametrize("session_id", ["plain", "a/b?c=d#e %41", "会话", ".."])
async def test_session_option_sets_and_resets_settings(gearbox, run_command, session_id):
    await gearbox.create_client("chat", session=session_id).send_message("One")
    await gearbox.create_client("chat", session="later").send_message("Two")
    state = (
        await run_command(
            "gear", "max", "--session", session_id, "--effort", "high", "--strategy", "off", "--json"
        )
    ).json
    assert [state[key] for key in ("id", "title", "gear", "effort", "strategy")] == [
        session_id,
        "One",
        "max",
        "high",
        "off",
    ]
    assert "Gear off, effort high" in (await run_command("gear", "default", "--session", session_id)).stdout


async def test_invalid_input_is_reported_and_changes_nothing(gearbox, run_command):
    assert "no session yet" in (await run_command("gear", "fast")).error_line
    await gearbox.create_client("chat").send_message("One")
    assert "off, fast, max" in (await run_command("gear", "turbo", "--effort", "low")).error_line
    assert (await run_command("gear", "fast", "--session", "")).status == 2
    assert (
        "no request has used this session ID" in (await run_command("gear", "fast", "--session", "s2")).stdout
    )
    assert (await gearbox.get("sessions/s1"))["revision"] == 0


async def test_stats_distinguish_unknown_from_zero(gearbox, provider, run_command):
    assert "No requests" in (await run_command("stats")).stdout
    provider.enqueue_replies(ScriptedReply("Hi", usage=(1000, 9000, 500)), ScriptedReply("Hi", usage=None))
    await gearbox.create_client("chat").send_message("One")
    await gearbox.create_client("chat", session="s2", model="unlisted").send_message("Two")

    lines = (await run_command("stats", "--hours", 1)).stdout.splitlines()
    rows = {line.split()[1]: line.split()[-4:] for line in lines[2:4]}
    assert rows == {"deepseek-flash": ["1,000", "9,000", "500", "$0.0010"], "unlisted": ["unknown"] * 4}
    assert "missing token counts: 1" in lines[5]
    assert (await run_command("stats", "--json")).json["total"] == (await gearbox.get("stats"))["total"]
    assert "unknown" in (await run_command("sessions")).stdout.splitlines()[1]


async def test_control_characters_are_escaped(gearbox, run_command):
    title = "[bold]a[/oops] :smile: \x1b[2J\x1b]0;x\x07\x9b\u202e z"
    await gearbox.create_client("chat", session="[red]id", model="m\x1b[31m").send_message(title)
    for command in (["sessions"], ["gear"], ["stats"], ["sessions", "--json"]):
        result = await run_command(*command)
        assert result.status == 0
        assert result.stdout.replace("\n", "").isprintable()
    output = (await run_command("sessions")).stdout
    assert "[red]id" in output
    assert r"[bold]a[/oops] :smile: \x1b[2J" in output
    assert (await run_command("sessions", "--json")).json[0]["title"] == title


async def test_title_outside_code_page_is_escaped(gearbox, run_command, monkeypatch):
    await gearbox.create_client("chat").send_message("写 it")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert (await run_process("sessions", "--port", gearbox.port)).stdout.endswith("\\u5199 it\n")


async def test_server_lookup_order_is_url_port_data_directory_config(gearbox, closed_port):
    await gearbox.start()
    config, address = ("--config", gearbox.config_file), gearbox.data_dir / "address"
    gearbox.write_config(top={"listen": {"port": gearbox.port}})
    assert (await run_cli("stats", *config)).status == 0

    address.write_text(f"http://127.0.0.1:{closed_port}/t/SECRET")
    error_line = (await run_cli("stats", *config)).error_line
    assert f"No Gearbox is running at http://127.0.0.1:{closed_port}" in error_line
    assert "SECRET" not in error_line
    assert (await run_cli("stats", *config, "--data-dir", gearbox.data_dir / "other")).status == 0
    assert (await run_cli("stats", "--port", gearbox.port)).status == 0
    assert (await run_cli("stats", "--url", f"{gearbox.url}/v1/")).status == 0
    assert "--url must look like" in (await run_cli("stats", "--url", "nonsense")).error_line


async def test_token_comes_from_url_data_directory_or_environment(gearbox, monkeypatch):
    gearbox.token = "SECRET"
    await gearbox.start()
    assert "needs its token" in (await run_cli("sessions", "--port", gearbox.port)).error_line
    assert (await run_cli("sessions", "--url", f"{gearbox.url}/t/SECRET/")).status == 0
    with monkeypatch.context() as patch:
        patch.setenv("GEARBOX_TOKEN", "SECRET")
        assert (await run_cli("sessions", "--port", gearbox.port)).status == 0
    (gearbox.data_dir / "address").write_text(f"{gearbox.url}/t/SECRET")
    assert (await run_cli("sessions", "--port", gearbox.port)).status == 0


async def test_http_proxy_is_not_used(run_command, second_provider, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, str(URL(second_provider.url).origin()))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert (await run_command("sessions")).status == 0
    assert not second_provider.other_requests


async def test_other_program_on_port_gives_one_line_error(second_provider):
    second_provider.enqueue_replies("Any JSON", make_error_reply(404, b"<html>"))
    for _ in range(2):
        assert (
            "is not Gearbox"
            in (await run_cli("sessions", "--port", URL(second_provider.url).port)).error_line
        )
