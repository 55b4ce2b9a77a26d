import pytest
from playwright.async_api import expect

from tests.admin.browser import get_button, get_select, refresh_page
from tests.admin.screens import PHONE, assert_fits_viewport, get_translator, on_every_screen
from tests.admin.traffic import create_claude_client, hold_reply_open

pytestmark = pytest.mark.browser


def get_titles(page):
    return page.get_by_role("heading", level=3)


@on_every_screen
async def test_search_filters_and_page_survive_back_and_reload(gearbox, open_page, screen):
    await gearbox.start()
    await create_claude_client(gearbox, "a").send_message("Fix the parser")
    for index in range(13):
        await gearbox.create_client("chat", session=f"s{index}").send_message(f"Task {index}")
    page, translate = await open_page(gearbox, **screen), get_translator(screen)
    await page.get_by_role("link", name=translate("Next page")).click()
    await expect(get_titles(page)).to_contain_text(["Task 0", "Fix the parser"])
    await assert_fits_viewport(page)

    await page.get_by_role("searchbox").press_sequentially("task")
    await expect(get_titles(page)).to_have_count(12)
    await page.keyboard.type(" 12")
    await expect(get_titles(page)).to_have_text(["Task 12"])
    await get_select(page, translate("Filter by client")).select_option("claude")
    await expect(page.get_by_text(translate("No session matches."))).to_be_visible()

    await page.reload()
    await expect(page.get_by_role("searchbox")).to_have_value("task 12")
    await expect(get_select(page, translate("Filter by client"))).to_have_value("claude")
    await page.go_back()
    await expect(get_titles(page)).to_have_text(["Task 12"])
    await page.go_back()
    await expect(get_titles(page)).to_have_text(["Task 0", "Fix the parser"])
    await get_select(page, translate("Sort order")).select_option("oldest")
    await expect(get_titles(page).first).to_have_text("Fix the parser")


@on_every_screen
async def test_subagent_is_nested_and_deleted_with_its_parent(gearbox, open_page, screen):
    await gearbox.start()
    await create_claude_client(gearbox, "a").send_message("Delegate")
    await create_claude_client(gearbox, "a", "agent").send_message("Explore")
    page, translate = await open_page(gearbox, **screen), get_translator(screen)
    await expect(get_titles(page)).to_have_text(["Delegate"])
    await page.get_by_role("button", expanded=False).click()
    await expect(get_titles(page.locator(".subagents"))).to_have_text(["Explore"])
    await assert_fits_viewport(page)

    page.once("dialog", lambda dialog: dialog.dismiss())
    await get_button(page, translate("Delete")).first.click()
    assert len(await gearbox.get("sessions")) == 2
    page.once("dialog", lambda dialog: dialog.accept())
    await get_button(page, translate("Delete")).first.click()
    await expect(get_titles(page)).to_have_count(0)
    assert await gearbox.get("sessions") == []

    await page.goto(f"{gearbox.url}/#session=a")
    await expect(page.get_by_role("heading", name=translate("Session not found"))).to_be_visible()


async def test_rows_keep_their_order_on_a_touch_screen(gearbox, open_page):
    await (await gearbox.start()).create_client("chat").send_message("Older")
    page = await open_page(gearbox, **PHONE)
    await expect(get_titles(page)).to_have_text(["Older"])
    initial_box = await get_titles(page).bounding_box()
    async with hold_reply_open(gearbox.create_client("chat", session="s2"), "Streaming"):
        await refresh_page(page)
        await expect(get_titles(page)).to_have_text(["Older", "Streaming"])
    assert await get_titles(page).first.bounding_box() == initial_box
    await get_button(page, "Update the list").tap()
    await expect(get_titles(page)).to_have_text(["Streaming", "Older"])
