import pytest


async def patch_settings(gearbox, *changes, route="default", **headers):
    url = f"{gearbox.url}/gearbox/api/settings/{route}"
    async with gearbox.http.patch(url, json={"changes": changes}, headers=headers) as response:
        return response.status, await response.json()


def make_change(key, value, **was):
    return {"key": key.split("."), "value": value, **was}


def get_values(form):
    return {".".join(field["key"]): field["value"] for field in form["routes"]["default"]["defaults"]}


async def test_every_offered_choice_can_be_saved(gearbox):
    await gearbox.start()
    fields = (await gearbox.get("settings"))["routes"]["default"]["defaults"]
    assert len(fields) == 12
    for field in fields:
        key = ".".join(field["key"])
        other_value = 7 if isinstance(field["value"], int) else "default"
        for choice in (*(field["choices"] or [other_value]), field["value"]):
            status, form = await patch_settings(gearbox, make_change(key, choice))
            assert (status, get_values(form)[key]) == (200, choice)


async def test_change_applies_to_the_next_request(gearbox, provider):
    client = (await gearbox.start()).create_client("chat", model="mine")
    await client.send_message("Hello")
    await patch_settings(
        gearbox, make_change("models.mine.efforts", ["low", "max"]), make_change("effort.default", "low")
    )
    await client.send_message("Again")
    assert [request.effort for request in provider.requests] == [None, "low"]


@pytest.mark.parametrize(
    ("changes", "options", "status"),
    [
        ([make_change("upstream.url", "http://127.0.0.1:1")], {}, 400),
        ([make_change("gear.default", {"file": "x"})], {}, 400),
        ([make_change("gear.default", "fast\nupstream: {}")], {}, 400),
        ([make_change("gear.default", "fast")] * 201, {}, 400),
        ([], {}, 400),
        ([make_change("gear.default", "fast", was="max")], {}, 409),
        ([make_change("gear.default", "fast")], {"route": "new"}, 404),
        ([make_change("gear.default", "fast")], {"Origin": "http://127.0.0.1:1"}, 403),
    ],
)
async def test_rejected_change_leaves_the_file_unchanged(gearbox, changes, options, status):
    original_bytes = (await gearbox.start()).config_file.read_bytes()
    actual_status, body = await patch_settings(gearbox, *changes, **options)
    assert actual_status == status
    assert body["error"]["message"]
    assert gearbox.config_file.read_bytes() == original_bytes


@pytest.mark.parametrize("text", ["", "routes: ["])
async def test_invalid_config_file_is_not_edited(gearbox, text):
    (await gearbox.start()).config_file.write_text(text)
    status, body = await patch_settings(gearbox, make_change("gear.default", "fast"))
    assert status == 409
    assert "config.yaml:1" in body["error"]["message"]
    assert gearbox.config_file.read_text() == text
    assert get_values(body)["gear.default"] == "off"
