import base64

import aiohttp
import pytest

DSH = {"user-agent": "deepseek-harness/0.2.1"}
IMAGE = bytes(range(256)) + b"\r\n--\r\n\n"


async def upload_image(gearbox, name="dsh-0123456789abcdef-01234567.png"):
    form = aiohttp.FormData()
    form.add_field("file", IMAGE, filename=name, content_type="image/png")
    async with gearbox.http.post(f"{gearbox.url}/v1/files", data=form) as response:
        return response.status, (await response.json()).get("id")


@pytest.mark.parametrize(
    ("routes", "options"),
    [
        ({}, {"upstream": {"provider": None}}),
        ({}, {"upstream": {"protocols": ["chat"]}}),
        ({"b": {"match": ["glm-*"]}}, {}),
        ({"b": {}}, {"rules": [{"when": {"subagent": True}, "route": "b"}]}),
        ({"b": {}}, {"intent": {"routes": {"direct": "b"}}}),
    ],
)
async def test_upload_is_rejected_unless_route_is_certain(gearbox, provider, routes, options):
    await gearbox.start(routes, **options)
    assert await upload_image(gearbox) == (404, None) and not provider.uploads
    assert await upload_image(gearbox, "another-clients.png") == (200, "file-0")


async def test_fallback_receives_uploaded_image_inline(gearbox, provider, second_provider):
    _, file_id = await upload_image(await gearbox.start())
    await gearbox.configure({"b": {"upstream": {"url": second_provider.url}}}, fallback=["b"])
    await provider.stop()
    client = gearbox.create_client("messages", headers=DSH)
    await client.send_message({"type": "image", "source": {"type": "file", "file_id": file_id}})
    assert (
        base64.b64decode(second_provider.last_request.history[0]["content"][0]["source"]["data"])
        == provider.uploads[file_id]
        == IMAGE
    )
    reply = await client.send_message(
        {"type": "image", "source": {"type": "file", "file_id": "file-unknown"}}
    )
    assert reply.status == 400 and "file not found" in reply.error
