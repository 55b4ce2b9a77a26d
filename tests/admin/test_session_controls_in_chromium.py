import asyncio

import pytest
from playwright.async_api import expect

from tests.admin.browser import get_gear_radio, get_metric, get_select, refresh_page, set_hidden
from tests.support.dsh import start_dsh
from tests.support.provider import assert_prefix_preserved

pytestmark = pytest.mark.browser


async def test_hidden_tab_stops_polling_and_stale_revision_is_rejected(gearbox, provider, open_page):
    agent = (await gearbox.start()).create_client("messages", effort="high")
    await agent.send_message("Fix the crash")
    first, second = await open_page(gearbox), await open_page(gearbox)
    await expect(get_gear_radio(second, "off")).to_be_checked()
    await set_hidden(second)
    fetched_urls = []
    second.on(
        "request", lambda request: request.resource_type == "fetch" and fetched_urls.append(request.url)
    )

    async with first.expect_response(lambda response: response.request.method == "PATCH"):
        await get_gear_radio(first, "fast").click()
    for _ in range(2):
        await first.wait_for_event("request", lambda request: request.url.endswith("health"))
    assert not fetched_urls

    await get_gear_radio(second, "max").click()
    await expect(second.get_by_role("status")).to_contain_text("changed elsewhere")
    await expect(get_gear_radio(second, "fast")).to_be_checked()
    await agent.send_message("Go on")
    assert "pace: fast" in provider.last_request.text
    assert "pace: max" not in provider.last_request.text
    await set_hidden(second, False)
    await expect(get_metric(second, "Turns")).to_have_text("2")

    await gearbox.stop()
    await get_select(second, "Effort").select_option("low")
    await expect(second.get_by_role("status")).to_contain_text("not responding")
    await expect(get_select(second, "Effort")).to_have_value("inherit")


async def test_keyboard_navigation_survives_polling(gearbox, open_page):
    older, newer = (await gearbox.start()).create_client("chat"), gearbox.create_client("chat", session="s2")
    await older.send_message("Older")
    await newer.send_message("Newer")
    page = await open_page(gearbox)
    await expect(page.get_by_role("heading", level=3)).to_have_text(["Newer", "Older"])
    await get_select(page, "Sort order").focus()
    # The title comes first, then the gear and the effort.
    for key in (*["Tab"] * 2, "ArrowRight", "ArrowRight", "Tab", "Space"):
        await page.keyboard.press(key)
    await expect(page.locator("select:open")).to_have_count(1)

    await older.send_message("More")
    await refresh_page(page)
    await expect(get_metric(page, "Turns")).to_have_text(["1", "2"])
    await expect(page.locator("select:open")).to_have_count(1)
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    async with asyncio.timeout(10):
        while (state := await gearbox.get("sessions/s2"))["effort"] != "low":
            await asyncio.sleep(0.02)
    assert state["gear"] == "max"
    await expect(get_select(page, "Effort").first).to_be_focused()

    for key in ("Shift+Tab", "Shift+Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("heading", name="Turn 1")).to_be_visible()


@pytest.mark.dsh
async def test_chat_command_in_real_dsh_updates_the_page(gearbox, provider, open_page, tmp_path):
    page = await open_page(await gearbox.start())
    await expect(page.get_by_text(f"gearbox connect dsh --port {gearbox.port}")).to_be_visible()
    async with start_dsh(tmp_path, gearbox.url) as agent:
        await agent.run("Fix the crash in the parser")
        await expect(get_gear_radio(page, "off")).to_be_checked()
        await agent.run("/gear fast")
        await expect(get_gear_radio(page, "fast")).to_be_checked()
        assert len(provider.requests) == 1
        await agent.run("Go on")
    assert_prefix_preserved(provider.requests)
    await page.get_by_role("link", name="Fix the crash in the parser").click()
    await expect(page.locator(".request")).to_contain_text(["gear: fast", "Answered by Gearbox", "intent"])
    await expect(page.get_by_text("cache miss")).to_have_count(0)
