"""No text, image reading or setting of one conversation reaches another."""

import asyncio
import base64
import copy
import json
import re
import shutil
from pathlib import Path

import aiohttp
import pytest

from policies.vision import captions
from policies.vision.ocr import OcrClient
from tests.support.client import BASH
from tests.support.provider import assert_prefix_preserved
from tests.support.replies import ScriptedCall, ScriptedReply

TEXT_ONLY = "deepseek-v4-pro"


def create_agent(gearbox, protocol, api_key="sk-first-0123456789", cache_key=None, session=None, **options):
    client = gearbox.create_client(protocol, session=session, **options)
    set_api_key(client, api_key)
    client.fields |= {"prompt_cache_key": cache_key} if cache_key else {}
    return client


def set_api_key(client, api_key):
    is_messages = client.protocol == "messages"
    client.headers |= {"x-api-key": api_key} if is_messages else {"authorization": f"Bearer {api_key}"}


def clone_agent(client):
    clone = copy.copy(client)
    clone.history = copy.deepcopy(client.history)
    return clone


async def get_session_ids(gearbox):
    return [record["session"] for record in await gearbox.get_records() if record["purpose"] != "reader"]


def ask_about_image(request):
    image_id = re.findall("gearbox-image:[0-9a-f]{12}", request.text)[-1]
    return ScriptedReply(
        calls=[ScriptedCall("understand_image", {"image": image_id, "question": "?"})], thinking="Hm."
    )


async def start_with_reader(gearbox, reader_provider):
    route = {"upstream": {"url": reader_provider.url, "model": "deepseek-flash"}}
    await gearbox.start({"reader": route}, vision={"reader": "reader"})


@pytest.fixture
def fake_ocr(monkeypatch):
    """Returns an event that must be set for an image to be read."""
    is_enabled = asyncio.Event()
    is_enabled.set()

    async def read_image(self, image):
        await is_enabled.wait()
        return f"TEXT OF {image.decode()}"

    monkeypatch.setattr(OcrClient, "read_text", read_image)
    return is_enabled


@pytest.mark.parametrize("restart", [False, True])
async def test_hidden_tool_result_stays_with_its_image(gearbox, provider, second_provider, protocol, restart):
    await start_with_reader(gearbox, second_provider)
    second_provider.enqueue_replies("A dialog", "FIRST SECRET", "A dialog")
    provider.enqueue_replies(ask_about_image)
    first, second = (create_agent(gearbox, protocol, model=TEXT_ONLY) for _ in range(2))
    await first.send_message("What is this?", b"first")
    await second.send_message("What is this?", b"second")
    await first.send_message("Go on")
    assert "FIRST SECRET" in provider.last_request.text
    if restart:
        await gearbox.restart()
    await second.send_message("Go on")
    assert "FIRST SECRET" not in provider.last_request.text


async def test_branch_with_another_image_gets_no_hidden_tool_result(
    gearbox, provider, second_provider, protocol
):
    await start_with_reader(gearbox, second_provider)
    second_provider.enqueue_replies("A dialog", "FIRST SECRET", "A dialog")
    provider.enqueue_replies("Hello.", ask_about_image)
    parent = create_agent(gearbox, protocol, model=TEXT_ONLY)
    await parent.send_message("Hi")
    branch = clone_agent(parent)
    await parent.send_message("What is this?", b"first")
    await branch.send_message("What is this?", b"second")
    await branch.send_message("Go on")
    assert "FIRST SECRET" not in provider.last_request.text
    await parent.send_message("Go on")
    assert "FIRST SECRET" in provider.last_request.text


@pytest.mark.parametrize("greeting_count", [0, 1])
async def test_late_reading_stays_with_its_image(
    gearbox, provider, protocol, fake_ocr, monkeypatch, greeting_count
):
    monkeypatch.setattr(captions, "READ_TIMEOUT_SECONDS", 0.05)
    first = create_agent(await gearbox.start(), protocol, model=TEXT_ONLY)
    for _ in range(greeting_count):
        await first.send_message("Hi")
    second = clone_agent(first)
    fake_ocr.clear()
    await first.send_message("Read it", b"first")
    fake_ocr.set()
    await first.send_message("Go on")
    assert "TEXT OF first" in provider.last_request.newest
    # The first request that Gearbox sees of this history.
    second.add_message("Read it", b"other")
    second.history += first.history[len(second.history) :]
    await second.send_message("More")
    assert "TEXT OF first" not in provider.last_request.text


@pytest.mark.parametrize(
    "options", [{"api_key": "sk-second-0123456789"}, {"tools": {"shell": BASH}}, {}], ids=str
)
async def test_command_after_the_same_greeting_affects_one_conversation(gearbox, provider, protocol, options):
    await gearbox.start()
    first = create_agent(gearbox, protocol, effort="high")
    second = create_agent(gearbox, protocol, effort="high", **options)
    await first.send_message("hi")
    await second.send_message("hi")
    await first.send_message("/effort off")
    await gearbox.restart()
    await second.send_message("Go on")
    assert provider.last_request.effort == "high"
    await first.send_message("Go on")
    assert provider.last_request.effort == "off"


async def test_different_tool_output_under_one_call_id_separates_sessions(gearbox, provider, protocol):
    await gearbox.start()
    provider.enqueue_replies(
        *[ScriptedReply(calls=[ScriptedCall("bash", {"command": "ls"}, "call_0")], thinking="So.")] * 2
    )
    first, second = create_agent(gearbox, protocol), create_agent(gearbox, protocol)
    await first.send_message("List")
    await second.send_message("List")
    await first.send_tool_results("a long list of files")
    await first.send_message("/gear fast")
    await second.send_tool_results("no files")
    assert "gear" not in (await second.send_message("Go on")).applied


@pytest.mark.parametrize("output", ["output " * 100, "ok"], ids=["shorter", "longer"])
async def test_placeholder_for_tool_output_keeps_the_session(gearbox, provider, protocol, output):
    client = create_agent(await gearbox.start(), protocol)
    provider.default = lambda request: ScriptedReply(
        calls=[ScriptedCall("bash", {"command": "ls"})], thinking="So."
    )
    await client.send_message("List")
    for _ in range(3):
        result_index = len(client.history)
        await client.send_tool_results(output)
        result = client.history[result_index]
        result = result["content"][0] if protocol == "messages" else result
        result["output" if protocol == "responses" else "content"] = "[Old tool output was cleared]"
    assert len(set(await get_session_ids(gearbox))) == 1


@pytest.mark.slow
async def test_placeholders_keep_the_session_in_a_long_conversation(gearbox, provider):
    client = create_agent(await gearbox.start(), "chat")
    provider.default = lambda request: ScriptedReply(
        calls=[ScriptedCall("bash", {"command": "ls"})], thinking="So."
    )
    await client.send_message("List")
    for _ in range(190):
        result_index = len(client.history)
        await client.send_tool_results("ok")
        client.history[result_index]["content"] = "[cleared]"
    assert len(set(await get_session_ids(gearbox))) == 1


async def test_much_longer_tool_output_is_another_conversation(gearbox, provider):
    first = create_agent(await gearbox.start(), "chat")
    provider.enqueue_replies(ScriptedReply(calls=[ScriptedCall("bash", {"command": "ls"})], thinking="So."))
    await first.send_message("List")
    await first.send_tool_results("ok")
    second = clone_agent(first)
    second.history[-2]["content"] = "file " * 1000
    await second.send_message("/gear fast")
    assert "gear" not in (await first.send_message("Go on")).applied


@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_first_conversation_keeps_a_shared_cache_key(gearbox, provider, protocol):
    await gearbox.start()
    first, second = (create_agent(gearbox, protocol, cache_key="app", effort="high") for _ in range(2))
    await first.send_message("One task")
    await second.send_message("Another task")
    await first.send_message("/effort off")
    await gearbox.restart()
    await second.send_message("Go on")
    assert provider.last_request.effort == "high"
    await first.send_message("Go on")
    session_ids = await get_session_ids(gearbox)
    assert session_ids[::2] == ["app"] * 3
    assert session_ids[1] == session_ids[3] != "app"


async def test_concurrent_conversations_with_one_cache_key_are_separate(gearbox):
    await gearbox.start()
    await asyncio.gather(
        *(create_agent(gearbox, "chat", cache_key="app").send_message(f"Task {n}") for n in range(4))
    )
    assert len(set(await get_session_ids(gearbox))) == 4


async def test_patch_of_an_unused_cache_key_applies_to_its_first_conversation(gearbox):
    await (await gearbox.start()).patch("app", gear="fast")
    assert (await create_agent(gearbox, "chat", cache_key="app").send_message("Hello")).applied[
        "gear"
    ] == "fast"


async def test_compaction_under_a_cache_key_keeps_the_session(gearbox):
    client = create_agent(await gearbox.start(), "chat", cache_key="app")
    for text in ("One", "Two", "Three", "Four"):
        await client.send_message(text)
    client.history[:3] = [{"role": "user", "content": "A summary"}]
    await client.send_message("Five")
    assert set(await get_session_ids(gearbox)) == {"app"}


@pytest.mark.parametrize(
    "options", [{"session": "s1"}, {"cache_key": "s1", "headers": {"x-session-affinity": "s1"}}], ids=str
)
async def test_session_header_outlasts_a_new_token_and_a_new_history(gearbox, protocol, options):
    client = create_agent(await gearbox.start(), protocol, **options)
    await client.send_message("Hello")
    set_api_key(client, "refreshed-0123456789")
    await client.send_message("Go on")
    client.history = []
    await client.send_message("A summary")
    assert set(await get_session_ids(gearbox)) == {"s1"}


async def test_equal_summaries_under_two_api_keys_stay_separate(gearbox, protocol):
    await gearbox.start()
    agents = [create_agent(gearbox, protocol, api_key=f"sk-{n}-0123456789") for n in range(2)]
    for client, task in zip(agents, ("/gear fast\nOne task", "/gear max\nAnother task"), strict=True):
        await client.send_message(task)
        await client.send_message("You are now acting as a compaction engine")
        client.history = []
    checkpoint = "This is an automatically generated checkpoint <compacted-summary>Done.</compacted-summary>"
    assert [(await client.send_message(checkpoint, "Go on")).applied["gear"] for client in agents] == [
        "fast",
        "max",
    ]


async def test_reply_id_is_not_found_under_another_api_key(gearbox, provider):
    await gearbox.start()
    provider.enqueue_replies(ScriptedReply("Hi", id="first"))
    await create_agent(gearbox, "responses").send_message("/gear max\nHello")
    second = create_agent(gearbox, "responses", api_key="sk-second-0123456789")
    second.fields["previous_response_id"] = "resp_first"
    assert "gear" not in (await second.send_message("Go on")).applied


async def test_id_of_a_local_reply_continues_its_session(gearbox):
    client = create_agent(await gearbox.start(), "responses", cache_key="app")
    reply_id = re.search(rb"resp_gearbox_\w+", (await client.send_message("/gear max")).data)[0].decode()
    client.history, client.fields["previous_response_id"] = [], reply_id
    assert (await client.send_message("Hello")).applied["gear"] == "max"


async def test_conversation_field_identifies_the_session(gearbox):
    await gearbox.start()
    for conversation in ("conv_1", "conv_2", {"id": "conv_1"}):
        client = create_agent(gearbox, "responses", cache_key="app")
        client.fields["conversation"] = conversation
        await client.send_message("Hello")
    assert [id == "app" for id in await get_session_ids(gearbox)] == [True, False, True]


async def test_reading_of_a_url_is_not_shared(gearbox, provider, second_provider):
    await start_with_reader(gearbox, second_provider)
    second_provider.enqueue_replies("FIRST SCREEN", "SECOND SCREEN")
    image = {"type": "image_url", "image_url": {"url": f"{second_provider.url}/latest.png"}}
    for session in ("s1", "s2"):
        await create_agent(gearbox, "chat", session=session, model=TEXT_ONLY).send_message(image)
    assert "SECOND SCREEN" in provider.last_request.text


async def test_upload_is_readable_only_with_its_api_key(gearbox, provider, fake_ocr):
    await gearbox.start()
    form = aiohttp.FormData()
    form.add_field("file", b"secret", filename="dsh-0.png", content_type="image/png")
    owner = create_agent(gearbox, "messages", session="s1", model=TEXT_ONLY)
    async with gearbox.http.post(f"{gearbox.url}/v1/files", data=form, headers=owner.headers) as response:
        image = {"type": "image", "source": {"type": "file", "file_id": (await response.json())["id"]}}
    await owner.send_message(image)
    assert "TEXT OF secret" in provider.last_request.text
    await create_agent(
        gearbox, "messages", "sk-second-0123456789", session="s2", model=TEXT_ONLY
    ).send_message(image)
    assert "TEXT OF secret" not in provider.last_request.text


async def test_api_key_is_not_stored(gearbox):
    api_key = "sk-private-0123456789"
    await create_agent(await gearbox.start(), "chat", api_key).send_message("Hello")
    await gearbox.stop()
    stored = b"".join(path.read_bytes() for path in gearbox.data_dir.iterdir() if path.is_file())
    assert api_key.encode() not in stored
    assert base64.b64encode(api_key.encode()) not in stored


async def test_session_is_recognized_after_the_store_is_replaced(gearbox, provider):
    client = create_agent(await gearbox.start(), "chat")
    await client.send_message("/gear fast\nHello")
    for path in gearbox.data_dir.glob("gearbox.db*"):
        path.unlink()
    await gearbox.restart()
    await client.send_message("Go on")
    assert_prefix_preserved(provider.requests)


async def test_patched_branch_inherits_its_unset_settings(gearbox):
    await (await gearbox.start()).create_client("messages").send_message("Hello")
    await gearbox.patch("s1", gear="fast", effort="low", strategy="direct")
    await gearbox.patch("branch", effort="max", strategy="auto")
    branch = gearbox.create_client("messages", session="branch")
    branch.fields["dsh_session_log"] = {"session": {"parentSession": "s1"}}
    await branch.send_message("Hello")
    state = await gearbox.get("sessions/branch")
    assert (state["gear"], state["effort"], state["strategy"]) == ("fast", "max", "auto")


async def start_with_format_1_sample(gearbox):
    """Returns the next request of the sample's conversation that has no session id."""
    directory = Path(__file__).with_name("samples") / "format-1"
    gearbox.data_dir.mkdir()
    shutil.copy(directory / "gearbox.db", gearbox.data_dir)
    await gearbox.start(top={"retention": {"days": 36500}})
    conversations = json.loads((directory / "expected.json").read_text(encoding="utf-8"))["conversations"]
    return next(item["request"] for item in conversations if item["protocol"] == "chat")


async def post_body(client, body):
    async with client.post(json.dumps(body).encode()) as response:
        response.raise_for_status()
        await response.read()


async def test_format_1_session_belongs_to_the_first_api_key_that_continues_it(gearbox, provider):
    body = await start_with_format_1_sample(gearbox)
    for api_key in ("sk-first-0123456789", "sk-second-0123456789", "sk-first-0123456789"):
        await post_body(create_agent(gearbox, "chat", api_key), body)
    assert ["understand_image" in request.text for request in provider.requests] == [True, False, True]


async def test_format_1_lookup_keys_do_not_match_a_request_with_a_cache_key(gearbox, provider):
    body = await start_with_format_1_sample(gearbox)
    await post_body(create_agent(gearbox, "chat"), body | {"prompt_cache_key": "app"})
    assert "understand_image" not in provider.last_request.text


async def test_session_without_lookup_keys_is_continued_under_its_cache_key(gearbox, provider):
    """A session header leaves the state that a `prompt_cache_key` left in format 1."""
    client = create_agent(await gearbox.start(), "chat", cache_key="app", session="app")
    await client.send_message("Hello")
    await client.send_message("/gear fast\nGo on")
    del client.headers["x-gearbox-session"]
    await client.send_message("More")
    assert_prefix_preserved(provider.requests)
