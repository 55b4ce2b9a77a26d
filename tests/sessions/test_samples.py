"""What was stored in any format opens whole. `make_sample.py` makes the samples."""

import json
import shutil
from pathlib import Path

import pytest

from proxy.storage.migrations import MIGRATIONS
from proxy.storage.store import FILE_NAME


@pytest.mark.parametrize("format", range(1, len(MIGRATIONS) + 1))
async def test_stored_conversation_keeps_upstream_prefix(gearbox, provider, format):
    directory = Path(__file__).with_name("samples") / f"format-{format}"
    expected = json.loads((directory / "expected.json").read_text(encoding="utf-8"))
    gearbox.data_dir.mkdir()
    shutil.copy(directory / FILE_NAME, gearbox.data_dir)
    # No stage is configured, so all that the provider gets comes from the store.
    await gearbox.start(top={"retention": {"days": 36500}})

    for stored, now in zip(expected["records"], await gearbox.get_records(), strict=True):
        assert stored.items() <= now.items()
    for stored, now in zip(expected["sessions"], await gearbox.get("sessions"), strict=True):
        assert stored.pop("metrics").items() <= now["metrics"].items() and stored.items() <= now.items()
    for conversation in expected["conversations"]:
        client, last = (
            gearbox.create_client(conversation["protocol"], session=None),
            conversation["last_sent"],
        )
        async with client.post(
            json.dumps(conversation["request"]).encode(), **conversation["headers"]
        ) as response:
            assert response.status == 200
        key = "input" if "input" in last else "messages"
        assert provider.last_request.json | {key: provider.last_request.history[: len(last[key])]} == last
    assert (await gearbox.get("health"))["status"] == "ok"
