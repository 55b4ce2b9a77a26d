import pytest
from playwright.async_api import expect

pytestmark = pytest.mark.browser

TOKEN = "token/0123456789"


@pytest.mark.parametrize(
    ("locale", "width", "error_text"), [("en-US", 1280, "not correct"), ("zh-CN", 375, "令牌不正确")]
)
async def test_only_the_correct_token_signs_in(gearbox, open_page, locale, width, error_text):
    gearbox.token = TOKEN
    await gearbox.start()
    gearbox.token = None
    page = await open_page(gearbox, "#routes", locale=locale, viewport={"width": width, "height": 800})
    await page.locator("#token").fill("incorrect")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("status")).to_contain_text(error_text)
    await page.locator("#token").fill(TOKEN)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("article", name="default")).to_be_visible()
