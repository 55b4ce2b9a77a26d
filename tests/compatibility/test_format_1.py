"""Tests that format 1 data loads completely and that its conversations keep their upstream prefix.

A failure here means that an upgrade loses users' data or their cached prompts. Do not regenerate the sample.
"""

import json

import pytest

from tests.cli.commands import invoke_cli
from tests.compatibility import sample_files
from tests.compatibility.capture import run_scenarios, send_request, start_gearbox
from tests.compatibility.sample_files import (
    FORMAT_1_DIRECTORY,
    list_key_paths,
    list_stored_names,
    read_sample,
)
from tests.support.gearbox import Gearbox

CONVERSATIONS = json.loads(read_sample(FORMAT_1_DIRECTORY / "conversations.json"))
CONNECT_FILES = json.loads(read_sample(FORMAT_1_DIRECTORY / "connect.json"))
CACHE_HINT_ROUTES = ("anthropic",)
"""These providers get cache markers, which are not part of the prompt."""


@pytest.fixture
async def upgraded_gearbox(gearbox):
    sample_files.install_improve_file(gearbox)
    sample_files.restore_store(gearbox)
    await start_gearbox(gearbox)
    return gearbox


def remove_cache_hints(body):
    """Returns `body` without cache hints. A marker needs a block, so a `system` string becomes one."""
    fields = json.loads(
        body, object_hook=lambda item: {k: v for k, v in item.items() if k != "cache_control"}
    )
    if isinstance(fields.get("system"), str):
        fields["system"] = [{"type": "text", "text": fields["system"]}]
    return json.dumps(fields, indent=1)


def remove_system_messages(body):
    """The sample's model rejects system messages, so they were never cached. They are now sent as text."""
    fields = json.loads(body)
    fields["messages"] = [
        message
        for message in fields["messages"]
        if message["role"] != "system" and '"<system>' not in json.dumps(message)
    ]
    return json.dumps(fields)


def select_expected_keys(actual, expected):
    """Returns `actual` without the keys that a later release has added, at any depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_expected_keys(actual[key], expected[key]) for key in expected if key in actual}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_expected_keys, actual, expected, strict=True))
    return actual


@pytest.mark.parametrize("name", CONVERSATIONS)
async def test_conversation_continues_with_same_upstream_bytes(upgraded_gearbox, name):
    expected = dict(CONVERSATIONS[name]["expected"])
    actual = await send_request(upgraded_gearbox, CONVERSATIONS[name]["request"])
    normalize_body = remove_cache_hints if expected["route"] in CACHE_HINT_ROUTES else str
    actual_bodies, expected_bodies = actual.pop("upstream_bodies"), expected.pop("upstream_bodies")
    if name == "messages-to-anthropic":
        actual_bodies = map(remove_system_messages, actual_bodies)
        expected_bodies = map(remove_system_messages, expected_bodies)
    assert list(map(normalize_body, actual_bodies)) == list(map(normalize_body, expected_bodies))
    assert actual == expected
    assert (await upgraded_gearbox.get("health"))["status"] == "ok"


@pytest.mark.parametrize("path", ["sessions", "requests", "improve"])
async def test_api_returns_every_stored_value(upgraded_gearbox, provider, path):
    expected = json.loads(read_sample(FORMAT_1_DIRECTORY / "api.json", provider.url))[path]
    assert select_expected_keys(await upgraded_gearbox.get(path), expected) == expected


async def test_stored_name_is_migrated_or_still_written(gearbox, provider, tmp_path):
    """Decoding ignores an unknown name, so a rename without a migration raises no error."""
    sample_files.install_improve_file(gearbox)
    sample_files.restore_store(gearbox)
    format_1_names = list_stored_names(gearbox.data_dir)
    await start_gearbox(gearbox)
    unmigrated_names = format_1_names & list_stored_names(gearbox.data_dir)

    current_gearbox = Gearbox(tmp_path / "current", provider)
    try:
        sample_files.install_improve_file(current_gearbox)
        await start_gearbox(current_gearbox)
        await run_scenarios(current_gearbox)
    finally:
        await current_gearbox.close()
    assert unmigrated_names - list_stored_names(current_gearbox.data_dir) == set()


async def test_rollback_keeps_every_key_of_improve_file(gearbox):
    path = sample_files.install_improve_file(gearbox)
    expected = json.loads(path.read_text(encoding="utf-8"))
    await start_gearbox(gearbox)
    async with gearbox.http.post(f"{gearbox.url}/gearbox/api/improve/default/rollback") as response:
        assert response.status == 200
    actual = json.loads(path.read_text(encoding="utf-8"))
    expected["runs"][-1] |= {"status": "rolled-back", "rolled_back": actual["runs"][-1]["rolled_back"]}
    assert select_expected_keys(actual, expected) == expected


@pytest.mark.parametrize("later_edit", ["", "- id: later\n"], ids=["unedited", "edited"])
def test_disconnect_undoes_stored_connect_journal(tmp_path, later_edit):
    for name, text in CONNECT_FILES["after"].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        text = text.replace("{ROOT}", tmp_path.as_posix()) + later_edit * (name in CONNECT_FILES["before"])
        (tmp_path / name).write_bytes(text.encode())
    assert invoke_cli("disconnect", "dsh", "--config", tmp_path / "config.yaml").status == 0
    paths = [path for path in tmp_path.rglob("*") if path.is_file()]
    actual = {path.relative_to(tmp_path).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    assert actual == {name: text + later_edit for name, text in CONNECT_FILES["before"].items()}


def test_connect_writes_every_key_of_stored_journal(tmp_path):
    for name, text in CONNECT_FILES["before"].items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(text.encode())
    assert invoke_cli("connect", "dsh", "--config", tmp_path / "config.yaml").status == 0
    name = "dsh-home/gearbox-connect.json"
    expected = json.loads(CONNECT_FILES["after"][name].replace("{ROOT}", tmp_path.as_posix()))
    actual = json.loads((tmp_path / name).read_text(encoding="utf-8"))
    assert set(list_key_paths(expected)) - set(list_key_paths(actual)) == set()
