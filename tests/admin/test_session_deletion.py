import base64
import json

import pytest

from proxy.messages.parts import ImageSource
from tests.admin.traffic import MODELS, create_claude_client, delete_session, hold_reply_open


def find_files_with_text(gearbox, text):
    files = (path for path in gearbox.data_dir.rglob("*") if path.is_file())
    return {path.name for path in files if text.encode() in path.read_bytes()}


async def count_rows(gearbox, table):
    query = f"SELECT count(*) FROM {table}"
    return await gearbox.services.store.read(lambda database: database.execute(query).fetchone()[0])


async def test_no_file_keeps_the_session_or_its_subagents(gearbox):
    await gearbox.start()
    parent = create_claude_client(gearbox, "private-id")
    await parent.send_message("private-title")
    await create_claude_client(gearbox, "private-id", "private-agent").send_message("private-task")
    await gearbox.create_client("chat", session="public-id").send_message("Hello")
    await gearbox.get_records()
    evidence = (gearbox.data_dir / "evidence.jsonl").read_bytes()
    for name in ("evidence.jsonl.3", "server.log", "server.log.1"):
        (gearbox.data_dir / name).write_bytes(evidence)
    await parent.send_message("This record is not flushed yet")

    _, body = await delete_session(gearbox, "private-id")
    assert len(body["deleted"]) == 2
    assert find_files_with_text(gearbox, "private-") == set()
    assert len(find_files_with_text(gearbox, "public-id")) == 5
    log_lines = (gearbox.data_dir / "server.log").read_text().splitlines()
    assert [json.loads(line).get("session") for line in log_lines] == [None, None, "public-id"]
    await gearbox.restart()
    assert [session["id"] for session in await gearbox.get("sessions")] == ["public-id"]


async def test_lookup_keys_no_longer_identify_the_session(gearbox):
    client = (await gearbox.start()).create_client("chat", session=None)
    await client.send_message("/gear fast\nHello")
    await client.send_message("Go on")
    [deleted] = await gearbox.get("sessions")
    await delete_session(gearbox, deleted["id"])
    assert await count_rows(gearbox, "marks") == 0
    await client.send_message("Once more")
    assert deleted["id"] not in [session["id"] for session in await gearbox.get("sessions")]


async def test_image_is_deleted_with_its_last_session(gearbox):
    await gearbox.start({"eyes": {"upstream": {"model": "deepseek-flash"}}}, vision={"reader": "eyes"})
    for session_id in "ab":
        client = gearbox.create_client("chat", session=session_id, model="deepseek-v4-pro")
        await client.send_message("Look", b"image content")
    await delete_session(gearbox, "a")
    assert await count_rows(gearbox, "images") == 1
    await delete_session(gearbox, "b")
    assert find_files_with_text(gearbox, base64.b64encode(b"image content").decode()) == set()


async def test_image_text_is_not_kept_in_memory(gearbox):
    await gearbox.start({"eyes": {"upstream": {"model": "deepseek-flash"}}}, vision={"reader": "eyes"})
    for caption in ("First caption", "Second caption"):
        gearbox.provider.enqueue_replies(caption)
        await gearbox.create_client("chat", model="deepseek-v4-pro").send_message("Look", b"image content")
        assert caption in gearbox.provider.last_request.text
        await delete_session(gearbox, "s1")


async def test_uploaded_image_is_deleted(gearbox):
    await gearbox.start()
    for file_id in ("file-1", "file-2"):
        await gearbox.services.images.save_image(f"file:{file_id}", 0, ImageSource("base64", "AAAA"))
    block = {"type": "image", "source": {"type": "file", "file_id": "file-1"}}
    await gearbox.create_client("messages").send_message("Look", block)
    await delete_session(gearbox, "s1")
    assert await gearbox.services.images.find_image("file:file-1", 0) is None
    assert await gearbox.services.images.find_image("file:file-2", 0)


@pytest.mark.parametrize("limit", ["session_usd", "daily_usd"])
async def test_totals_and_budgets_do_not_change(gearbox, limit):
    client = (await gearbox.start(models=MODELS, budget={limit: 1})).create_client("chat")
    await client.send_message("Hello")
    stats = await gearbox.get("stats?since=today")
    await delete_session(gearbox, "s1")
    await gearbox.restart()
    assert (await gearbox.get("stats?since=today"))["total"] == stats["total"]
    assert (await client.send_message("Go on")).status == 402


async def test_request_in_progress_does_not_restore_the_session(gearbox):
    client = (await gearbox.start()).create_client("chat", session="private-id")
    async with hold_reply_open(client, "private-title"):
        await delete_session(gearbox, "private-id")
    assert (await gearbox.get("stats"))["total"]["model_calls"] == 1
    assert await gearbox.get("sessions") == []
    assert find_files_with_text(gearbox, "private-") == set()


async def test_unknown_session_is_not_found(gearbox):
    assert (await delete_session(await gearbox.start(), "unknown"))[0] == 404
