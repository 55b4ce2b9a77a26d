"""A store that fails takes no request with it, and loses nothing that it acknowledged."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from proxy.storage import migrations, store
from tests.support.provider import assert_prefix_preserved


def test_migrations_run_once_and_whole():
    database = sqlite3.connect(":memory:")
    steps = "CREATE TABLE a (x); INSERT INTO a VALUES (1)", "ALTER TABLE a ADD y DEFAULT 2"
    migrations.apply_migrations(database, steps[:1])
    with pytest.raises(sqlite3.OperationalError):
        migrations.apply_migrations(database, (*steps, "DELETE FROM a; NONSENSE"))
    migrations.apply_migrations(database, steps)
    assert database.execute("SELECT * FROM a").fetchall() == [(1, 2)]


def test_newer_format_is_rejected_unmodified(tmp_path):
    with closing(sqlite3.connect(tmp_path / store.FILE_NAME)) as database:
        database.execute("PRAGMA user_version = 99")
    before = (tmp_path / store.FILE_NAME).read_bytes()
    with pytest.raises(migrations.NewerFormatError, match=r"format 99.*upgrade"):
        store.Store(tmp_path)
    assert (tmp_path / store.FILE_NAME).read_bytes() == before


@pytest.mark.parametrize("retained_bytes", [0, 4096])
async def test_corrupt_store_is_renamed(gearbox, retained_bytes):
    client = (await gearbox.start()).create_client("chat")
    await client.send_message("/gear fast\nHello")
    await gearbox.stop()
    file = gearbox.data_dir / store.FILE_NAME
    broken = file.read_bytes()[:retained_bytes].ljust(file.stat().st_size, b"?")
    file.write_bytes(broken)
    await gearbox.launch()
    assert (await client.send_message("Go on")).text == "Done."
    assert "corrupt" in (await gearbox.get("health"))["problems"]["store"]
    assert broken in [aside.read_bytes() for aside in gearbox.data_dir.glob("*.corrupt-*")]
    assert (await gearbox.patch(gear="max"))[0] == 200


async def test_deleted_store_is_recreated_from_memory(gearbox, provider):
    client = (await gearbox.start()).create_client("chat")
    await client.send_message("/gear fast\nHello")
    for file in gearbox.data_dir.glob(f"{store.FILE_NAME}*"):
        file.unlink()
    await gearbox.stop()
    await gearbox.launch()
    await client.send_message("Go on")
    assert "gear=fast" in client.last_reply.headers["x-gearbox-applied"]
    assert_prefix_preserved(provider.requests)


@pytest.mark.parametrize("restored", [False, True])
async def test_without_its_own_folder_no_switch_is_acknowledged(gearbox, tmp_path, restored):
    client = (await gearbox.start()).create_client("chat")
    await client.send_message("/gear fast\nHello")
    gearbox.data_dir.rename(tmp_path / "moved")
    if restored:
        shutil.copytree(tmp_path / "moved", gearbox.data_dir)
    await gearbox.services.store.check()
    assert ("replaced" if restored else "No such") in (await gearbox.get("health"))["problems"]["store"]
    assert (await gearbox.patch(gear="max"))[0] == 503
    assert (await client.send_message("Go on")).text == "Done."


@pytest.mark.parametrize(
    ("fault", "cure"),
    [("max_page_count = 1", "max_page_count = 99999"), ("query_only = 1", "query_only = 0")],
)
async def test_while_it_cannot_be_written_requests_flow_and_nothing_is_acknowledged(
    gearbox, provider, fault, cure
):
    async def execute_pragma(text):
        await gearbox.services.store.read(lambda database: database.execute(f"PRAGMA {text}").fetchall())

    client = (await gearbox.start(sections=[{"name": "a", "text": "RULES " * 9000}])).create_client("chat")
    await execute_pragma(fault)
    assert (await client.send_message("Hello")).text == "Done."
    health = await gearbox.get("health")
    assert health["status"] == "degraded" and "cannot be written" in health["problems"]["store"]
    if "query_only" in fault:
        assert (await gearbox.patch(gear="max"))[0] == 503
        assert "Nothing was changed" in (await client.send_message("/gear max")).text
        assert (await gearbox.get("sessions/s1"))["gear"] == "off"
    await execute_pragma(cure)
    await client.send_message("Go on")
    assert (await gearbox.get("health"))["status"] == "ok"
    await gearbox.restart()
    await client.send_message("And on")
    assert_prefix_preserved(provider.requests)


async def test_read_only_store_provides_pins(gearbox, provider, monkeypatch):
    def raise_error(path):
        raise PermissionError("read-only file system")

    client = (await gearbox.start()).create_client("chat")
    await client.send_message("/gear fast\nHello")
    monkeypatch.setattr(store, "_connect", raise_error)
    await gearbox.restart()
    await client.send_message("Go on")
    assert_prefix_preserved(provider.requests)
    assert "read-only" in (await gearbox.get("health"))["problems"]["store"]
    assert (await gearbox.patch(gear="max"))[0] == 503
