"""Tests a short fault run, and corruption of the store and the config while Gearbox runs."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from benchmarks.faults.fault_injector import FAULTS
from benchmarks.faults.report import CHECKS
from benchmarks.faults.runner import FaultRunner
from proxy.config import watcher
from proxy.config.errors import ConfigError
from proxy.config.loader import load_config
from proxy.gateway.live_config import LiveConfig
from proxy.pipeline.stage import load_installed_stages
from proxy.storage.store import FILE_NAME
from tests.support.gearbox import wait_until
from tests.support.provider import assert_prefix_preserved, make_error_reply


@pytest.mark.slow
async def test_fault_run_passes_every_check(tmp_path):
    report = await FaultRunner(tmp_path, requests=900, conversations=18, kills=2, seed=1).run_conversations()
    assert not report.failures
    expected_counters = ["kills", "internal tool rounds", "planned steps"]
    expected_counters += [f"provider: {fault}" for fault in FAULTS] + [f"checked {name}" for name in CHECKS]
    assert not [name for name in expected_counters if not report.counts[name]]
    assert report.counts["replies accepted"] > report.counts["requests"] / 2


@pytest.mark.parametrize("corrupt_value", [b'{"cut', b'"\xff"', b"[[7]]", 7])
@pytest.mark.parametrize("column", ["sessions.progress", "pins.value", "lessons.lesson"])
async def test_undecodable_row_is_skipped(gearbox, provider, column, corrupt_value):
    client = (await gearbox.start()).create_client("chat", effort="high")
    provider.enqueue_replies(make_error_reply(400, "reasoning_effort must be one of low, medium"))
    await client.send_message("/gear fast\nHello")
    await gearbox.stop()
    with closing(sqlite3.connect(gearbox.data_dir / FILE_NAME)) as database, database:
        assert database.execute("UPDATE {} SET {} = ?".format(*column.split(".")), (corrupt_value,)).rowcount
        database.execute(
            "UPDATE requests SET record = ?", (corrupt_value if corrupt_value == b'{"cut' else b"",)
        )
    await gearbox.launch()
    reply = await client.send_message("Go on")
    assert reply.text == "Done."
    assert not gearbox.services.stage_failures
    assert reply.applied.get("gear") == (None if column == "pins.value" else "fast")
    assert "damaged" in (await gearbox.get("health"))["problems"]["store"]
    assert len(await gearbox.get("sessions")) == len(await gearbox.get_records()) == 1


@pytest.mark.slow
async def test_store_overwritten_in_use_is_rebuilt_from_memory(gearbox_process, provider):
    client = (await gearbox_process.start()).create_client("chat", session=None)
    await client.send_message("/gear fast\nHello")
    await client.send_message("Go on")
    await gearbox_process.get_records()
    for name in (FILE_NAME, f"{FILE_NAME}-wal"):
        with (gearbox_process.data_dir / name).open("r+b") as file:
            file.write(b"?" * (gearbox_process.data_dir / name).stat().st_size)
    await wait_until(lambda: list(gearbox_process.data_dir.glob("*.corrupt-*")))
    assert len(await gearbox_process.get("sessions")) <= 1
    assert "corrupt" in (await gearbox_process.get("health"))["problems"]["store"]
    await gearbox_process.get_records()
    await gearbox_process.restart()
    assert (await client.send_message("And on")).applied["gear"] == "fast"
    assert_prefix_preserved(provider.requests)


@pytest.mark.parametrize("is_inherited", [False, True])
async def test_commit_does_not_revert_a_pending_settings_write(gearbox, is_inherited):
    sessions, defaults = (await gearbox.start()).services.sessions, {"gear": "off"}
    session = parent = await sessions.get_session("parent")
    await sessions.update_settings(parent, {"gear": "fast"}, defaults)
    if is_inherited:
        (session := await sessions.get_session("child")).inherit_state(parent, shares_history=True)
    update_task = asyncio.create_task(sessions.update_settings(session, {"gear": "max"}, defaults))
    for _ in range(2):  # yield until update_task has queued its write
        await asyncio.sleep(0)
    await asyncio.gather(update_task, sessions.commit(session))
    await gearbox.restart()
    assert (await gearbox.get(f"sessions/{session.id}"))["gear"] == "max"


async def test_flush_loop_continues_after_a_failed_batch(gearbox, monkeypatch):
    services, observed = (await gearbox.start()).services, []
    background_task = asyncio.create_task(services.run_flush_loop())
    monkeypatch.setattr(services.record_writer.metrics, "observe", lambda record: 1 / 0)
    await gearbox.create_client("chat").send_message("Hello")
    await wait_until(lambda: services.flush_error)
    monkeypatch.setattr(services.record_writer.metrics, "observe", observed.append)
    await gearbox.create_client("chat").send_message("Hello")
    await wait_until(lambda: observed)
    background_task.cancel()
    assert "ZeroDivisionError" in (await gearbox.get("health"))["problems"]["batches"]


@pytest.mark.parametrize(
    "text",
    [
        'routes: {default: {sections: [{name: a, file: "a\\0b"}]}}',
        "routes: {default: {sections: [{name: a, file: ~no-such-user/a.md}]}}",
        "{[{}]: 1}",
    ],
)
async def test_config_watcher_survives_invalid_edits(gearbox, monkeypatch, text):
    monkeypatch.setattr(watcher, "POLL_INTERVAL_SECONDS", 0.01)
    config = (await gearbox.start()).services.config
    background_task = asyncio.create_task(config.watch())
    gearbox.config_file.write_text(text)
    await wait_until(lambda: config.error_message, timeout_seconds=5)
    with pytest.raises(ConfigError, match=r"config\.yaml:1: "):
        LiveConfig(gearbox.config_file)
    gearbox.write_config(gear={"default": "max"})
    await wait_until(lambda: config.routes["default"].defaults["gear"] == "max", timeout_seconds=5)
    background_task.cancel()


def test_yaml_error_names_a_no_break_space(tmp_path):
    (tmp_path / "config.yaml").write_text("listen:\n  host:\xa0localhost\n  port: 1\n", encoding="utf-8")
    with pytest.raises(ConfigError, match=r"config\.yaml:3: .*no-break space"):
        load_config(tmp_path / "config.yaml", load_installed_stages())


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# upstream: later\n"])
def test_empty_route_file_is_rejected(tmp_path, text):
    (tmp_path / "routes").mkdir()
    (tmp_path / "routes/local.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=r"local\.yaml:1: the file is empty"):
        load_config(tmp_path / "config.yaml", load_installed_stages())
