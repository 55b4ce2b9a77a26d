"""Writes a sample of the store's current format: `python -m tests.sessions.make_sample`.

Run it once for each new format. The samples of released formats are never written again.
"""

import asyncio
import json
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from proxy.storage.migrations import MIGRATIONS
from proxy.storage.store import FILE_NAME
from tests.support.gearbox import Gearbox
from tests.support.provider import PATHS, FakeProvider
from tests.support.replies import ScriptedCall, ScriptedReply

SAMPLE_DIRECTORY = Path(__file__).parent / f"samples/format-{len(MIGRATIONS)}"


def ask_about_image(request):
    image = re.search("gearbox-image:[0-9a-f]{12}", request.text)[0]
    return ScriptedReply(
        "Looking.", [ScriptedCall("understand_image", {"image": image, "question": "What colour?"})], "Hm."
    )


async def run_conversation(gearbox, protocol):
    """Leaves one of each kind of pin, and returns the next request with what it must become."""
    client = gearbox.create_client(
        protocol, model="deepseek-v4-pro", session=None if protocol == "chat" else protocol
    )
    gearbox.provider.enqueue_replies(
        f"A {protocol} dialog", ask_about_image, "Red", ScriptedReply("It is red.", thinking="So.")
    )
    await client.send_message("Fix the crash in this dialog", protocol.encode())
    await client.send_message("/gear fast")
    await client.send_message("/effort max\nGo on")
    sent = gearbox.provider.last_request.json
    client.add_message("And on")
    return {"protocol": protocol, "headers": client.headers, "request": client.body(), "last_sent": sent}


async def main(directory):
    provider = await FakeProvider().start()
    gearbox, reader_routes = Gearbox(directory, provider), {"eyes": {"upstream": {"model": "deepseek-flash"}}}
    await gearbox.start(
        reader_routes, sections=[{"name": "rules", "text": "Be brief."}], vision={"reader": "eyes"}
    )
    conversations = [await run_conversation(gearbox, protocol) for protocol in PATHS]
    sample = {"conversations": conversations, "sessions": await gearbox.get("sessions")}
    sample["records"] = await gearbox.get_records()
    await gearbox.close()
    await provider.stop()
    SAMPLE_DIRECTORY.mkdir(parents=True)
    (SAMPLE_DIRECTORY / "expected.json").write_text(
        json.dumps(sample, ensure_ascii=False) + "\n", encoding="utf-8"
    )
    with closing(sqlite3.connect(gearbox.data_dir / FILE_NAME)) as database:
        database.execute("VACUUM INTO ?", (str(SAMPLE_DIRECTORY / FILE_NAME),))


with tempfile.TemporaryDirectory() as temporary:
    asyncio.run(main(Path(temporary)))
