import pytest
from playwright.async_api import expect

from tests.admin.browser import get_select
from tests.support.recipes import start_recipe

pytestmark = pytest.mark.browser


async def test_route_menu_moves_session(gearbox, second_provider, open_page):
    agent = (await start_recipe(gearbox, "Switching a session", second_provider)).create_client("chat")
    await agent.send_message("Hello")
    page = await open_page(gearbox)
    await get_select(page, "Route").select_option("deep")
    await expect(page.get_by_role("status")).to_contain_text("will miss the provider's cache")
    await agent.send_message("Go on")
    assert len(second_provider.requests) == 1
