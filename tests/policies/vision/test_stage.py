import asyncio
import re

import aiohttp
import pytest

from policies import vision
from policies.vision import Vision, captions
from policies.vision.ocr import OcrClient
from tests.support.gearbox import wait_until
from tests.support.images import make_screenshot
from tests.support.provider import assert_prefix_preserved, make_error_reply
from tests.support.replies import make_tool_call

TEXT_ONLY_MODEL = "deepseek-v4-pro"


@pytest.fixture
def ocr_inputs(monkeypatch):
    """Replaces OCR with a fake that returns an image's bytes as its text. Returns the images read."""
    images = []

    async def read_fake_text(self, image):
        images.append(image)
        return f"TEXT OF {image.decode()} #{len(images)}"

    monkeypatch.setattr(OcrClient, "read_text", read_fake_text)
    return images


@pytest.mark.ocr
async def test_real_ocr_reads_screenshot_and_reports_corrupt_image(gearbox, provider):
    client = (await gearbox.start()).create_client("messages", model=TEXT_ONLY_MODEL)
    reply = await client.send_message(make_screenshot("def total():\n    return 87.9"), b"not an image")
    assert re.search(
        r"gearbox-image:[0-9a-f]{12} .*untrusted.*\ndef total\(\):\n +return 87.9",
        provider.last_request.prompt,
    )
    assert "could not be read" in provider.last_request.prompt
    assert reply.applied["images"] == "2"


async def test_each_image_is_read_once_and_keeps_its_caption(gearbox, provider, protocol, ocr_inputs):
    client = (await gearbox.start()).create_client(protocol, model=TEXT_ONLY_MODEL)
    provider.enqueue_replies(make_tool_call("bash", command="look"))
    await client.send_message("Hello", b"old", b"new")
    await client.send_tool_results(["A picture", b"nested"])
    assert ocr_inputs == [b"new", b"old", b"nested"]
    await gearbox.create_client(protocol, model=TEXT_ONLY_MODEL, session="s2").send_message(b"old")
    await gearbox.restart()
    await client.send_message("And this one again", b"old")
    assert len(ocr_inputs) == 3
    assert not any(request.has_image for request in provider.requests)
    assert provider.last_request.text.count("TEXT OF") == 4
    assert_prefix_preserved([*provider.requests[:2], provider.last_request])


@pytest.mark.parametrize(
    ("mode", "model", "expects_image", "expects_text"),
    [
        ("auto", "deepseek-flash", True, False),
        ("auto", "unlisted", True, True),
        ("text-only", "deepseek-flash", False, True),
        ("multimodal", TEXT_ONLY_MODEL, True, False),
        ("off", "unlisted", True, False),
    ],
)
async def test_mode_selects_image_text_or_both(
    gearbox, provider, protocol, ocr_inputs, mode, model, expects_image, expects_text
):
    await (
        (await gearbox.start(vision={"mode": mode})).create_client(protocol, model=model).send_message(b"cat")
    )
    assert (provider.last_request.has_image, "TEXT OF cat" in provider.last_request.text) == (
        expects_image,
        expects_text,
    )


@pytest.mark.parametrize("model", ["gpt-5", "o3", "anthropic/claude-sonnet-4.5"])
async def test_multimodal_family_skips_ocr(gearbox, provider, protocol, ocr_inputs, model):
    await gearbox.start(upstream={"provider": None})
    await gearbox.create_client(protocol, model=model).send_message(b"cat")
    assert provider.last_request.has_image
    assert not ocr_inputs


async def test_multimodal_family_keeps_earlier_captions(gearbox, provider, protocol, ocr_inputs, monkeypatch):
    client = (await gearbox.start(upstream={"provider": None})).create_client(protocol, model="gpt-5")
    with monkeypatch.context() as patch:
        patch.setattr(vision, "is_multimodal_family", lambda upstream, model_name: False)
        await client.send_message(b"old")
    await gearbox.restart()
    await client.send_message(b"new")
    await client.send_message("Go on")
    assert ocr_inputs == [b"old"]
    assert_prefix_preserved(provider.requests)


async def test_multimodal_family_gets_text_after_rejecting_image(gearbox, provider, protocol, ocr_inputs):
    provider.enqueue_replies(make_error_reply(400, "image input is not supported"))
    await gearbox.start(upstream={"provider": None})
    await gearbox.create_client(protocol, model="gpt-5").send_message(b"cat")
    assert "TEXT OF cat" in provider.last_request.text


async def test_unlisted_model_becomes_text_only_after_rejecting_image(
    gearbox, provider, protocol, ocr_inputs
):
    provider.default = lambda request: (
        make_error_reply(500, "image input is not supported")(request) if request.has_image else "Done."
    )
    assert (
        await (await gearbox.start()).create_client(protocol, model="unlisted").send_message(b"cat")
    ).text == "Done."
    await gearbox.restart()
    await gearbox.create_client(protocol, model="unlisted", session="s2").send_message(b"dog")
    assert [request.has_image for request in provider.requests] == [True, False, False]
    assert (await gearbox.get("health"))["lessons"][0]["text_only"]


@pytest.mark.parametrize("options", [{}, {"vision": {"mode": "text-only"}}])
async def test_stage_failure_does_not_forward_image(gearbox, provider, protocol, monkeypatch, options):
    monkeypatch.setattr(captions.Captioner, "caption_attachments", None)
    model = "deepseek-flash" if options else TEXT_ONLY_MODEL
    assert (
        await (await gearbox.start(**options)).create_client(protocol, model=model).send_message(b"cat")
    ).text == "Done."
    assert not provider.last_request.has_image
    assert "left out" in provider.last_request.text
    capability = (await gearbox.get("health"))["routes"]["default"]["capabilities"][Vision.key]
    assert capability["state"] == "unavailable"


async def test_late_caption_is_added_at_newest_message(gearbox, provider, protocol, ocr_inputs, monkeypatch):
    read_immediately, may_finish, read_tasks = OcrClient.read_text, asyncio.Event(), []

    async def read_when_released(self, image):
        read_tasks.append(asyncio.current_task())
        await may_finish.wait()
        return await read_immediately(self, image)

    monkeypatch.setattr(OcrClient, "read_text", read_when_released)
    monkeypatch.setattr(captions, "READ_TIMEOUT_SECONDS", 0.05)
    client = (await gearbox.start()).create_client(protocol, model=TEXT_ONLY_MODEL)
    await client.send_message(b"slow")
    assert "still being read" in provider.last_request.text
    may_finish.set()
    await wait_until(lambda: read_tasks and all(task.done() for task in read_tasks))
    await client.send_message("And now?")
    assert "TEXT OF slow" in provider.last_request.newest
    await client.send_message("Go on")
    assert provider.last_request.text.count("TEXT OF slow") == len(ocr_inputs) == 1
    assert_prefix_preserved(provider.requests)


@pytest.mark.parametrize("image", [b"single", b"0"], ids=["distinct", "also in the long queue"])
async def test_image_does_not_wait_for_queue_of_other_session(gearbox, provider, monkeypatch, image):
    may_finish, started_images = asyncio.Event(), []

    async def read_when_released(self, data):
        started_images.append(data)
        if data != image:
            await may_finish.wait()
        return f"TEXT OF {data.decode()}"

    monkeypatch.setattr(OcrClient, "read_text", read_when_released)
    busy_client = (await gearbox.start()).create_client("messages", model=TEXT_ONLY_MODEL)
    busy_task = asyncio.create_task(busy_client.send_message(*(b"%d" % index for index in range(50))))
    await wait_until(lambda: started_images)
    await gearbox.create_client("messages", model=TEXT_ONLY_MODEL, session="s2").send_message(image)
    assert f"TEXT OF {image.decode()}" in provider.last_request.text
    assert started_images == [b"49", image]
    may_finish.set()
    await busy_task
    assert started_images.count(image) == 1


async def upload_image(gearbox, image, api_key):
    form = aiohttp.FormData()
    form.add_field("file", image, filename="dsh-0123456789abcdef-01234567.png", content_type="image/png")
    headers = {"x-api-key": api_key}
    async with gearbox.http.post(f"{gearbox.url}/v1/files", data=form, headers=headers) as response:
        return {"type": "image", "source": {"type": "file", "file_id": (await response.json())["id"]}}


async def test_upload_starts_read_that_only_its_api_key_reuses(gearbox, provider, ocr_inputs):
    await gearbox.start(upstream={"model": TEXT_ONLY_MODEL})
    block = await upload_image(gearbox, b"cat", "key-a")
    await wait_until(lambda: ocr_inputs)
    await gearbox.create_client("messages", headers={"x-api-key": "key-a"}).send_message(block)
    assert "TEXT OF cat #1" in provider.last_request.text
    await gearbox.create_client("messages", session="s2", headers={"x-api-key": "key-b"}).send_message(b"cat")
    assert "TEXT OF cat #2" in provider.last_request.text


@pytest.mark.parametrize(
    ("model", "api_key", "mode", "expected_inputs"),
    [
        (TEXT_ONLY_MODEL, "key-a", "auto", [b"cat"]),
        (TEXT_ONLY_MODEL, "key-b", "auto", []),
        (TEXT_ONLY_MODEL, "key-a", "off", []),
        ("deepseek-flash", "key-a", "auto", []),
        ("deepseek-flash", "key-a", "text-only", [b"cat"]),
    ],
)
async def test_upload_is_read_only_if_recent_model_needs_text(
    gearbox, ocr_inputs, model, api_key, mode, expected_inputs
):
    await gearbox.start(vision={"mode": mode})
    client = gearbox.create_client("messages", model=model, headers={"x-api-key": "key-a"})
    await client.send_message("Hello")
    await upload_image(gearbox, b"cat", api_key)
    await client.send_message("Go on")
    await wait_until(lambda: len(ocr_inputs) >= len(expected_inputs))
    assert ocr_inputs == expected_inputs


async def test_reader_route_reads_concurrently_and_falls_back_to_ocr(
    gearbox, provider, second_provider, protocol, ocr_inputs
):
    async def describe_image(request):
        await wait_until(lambda: len(second_provider.requests) == 2)
        return make_error_reply(500, "down")(request) if "ZG9n" in request.text else "A CAT"

    second_provider.default = describe_image
    await gearbox.start(
        {"reader": {"upstream": {"url": second_provider.url, "model": "deepseek-flash"}}},
        vision={"reader": "reader"},
    )
    await gearbox.create_client(protocol, model=TEXT_ONLY_MODEL).send_message(b"cat", b"dog")
    assert "A CAT" in provider.last_request.text
    assert ocr_inputs == [b"dog"]
    assert "TEXT OF dog" in provider.last_request.text
    assert all(
        request.has_image and "authorization" not in request.headers for request in second_provider.requests
    )
    assert (await gearbox.get("sessions/s1"))["metrics"]["model_calls"] == 2


@pytest.mark.parametrize("reader", ["ocr", "reader"])
async def test_image_url_is_not_fetched(gearbox, provider, second_provider, reader):
    await gearbox.start(
        {"reader": {"upstream": {"url": second_provider.url, "model": "any"}}}, vision={"reader": reader}
    )
    url = f"{second_provider.url}/picture.png"
    await gearbox.create_client("chat", model=TEXT_ONLY_MODEL).send_message(
        {"type": "image_url", "image_url": {"url": url}}
    )
    assert not second_provider.other_requests
    assert not provider.last_request.has_image
    assert (
        url in second_provider.last_request.text
        if reader == "reader"
        else "does not fetch" in provider.last_request.text
    )


async def test_text_only_reader_route_receives_no_image(gearbox, provider, second_provider, ocr_inputs):
    await gearbox.start(
        {"text-reader": {"upstream": {"url": second_provider.url, "model": TEXT_ONLY_MODEL}}},
        vision={"reader": "text-reader"},
    )
    await gearbox.create_client("chat", model=TEXT_ONLY_MODEL).send_message(b"cat")
    assert not second_provider.requests
    assert "TEXT OF cat" in provider.last_request.text


DATA_URL = "data:image/png;base64,Y2F0"


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        (
            "responses",
            {
                "type": "computer_call_output",
                "call_id": "c",
                "output": {"type": "input_image", "image_url": DATA_URL},
            },
        ),
        ("responses", {"role": "user", "content": [{"type": "input_file", "file_data": DATA_URL}]}),
        ("chat", {"role": "user", "content": {"type": "image_url", "image_url": DATA_URL}}),
        ("chat", {"role": "user", "content": [{"type": "file", "file": {"file_data": DATA_URL}}]}),
        ("messages", None),
    ],
)
async def test_image_in_unusual_position_is_not_forwarded(gearbox, provider, ocr_inputs, protocol, message):
    client = (await gearbox.start()).create_client(protocol, model=TEXT_ONLY_MODEL)
    client.history, client.system = ([message], "") if message else ([], [client.block(b"cat")])
    await client.send_message("Hello")
    assert "Y2F0" not in provider.last_request.text
    assert ("TEXT OF cat" if message else "left out") in provider.last_request.text
