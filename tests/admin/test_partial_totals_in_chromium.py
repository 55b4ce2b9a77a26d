import pytest
from playwright.async_api import expect

from tests.admin.browser import get_metric
from tests.support.provider import send_stream
from tests.support.replies import ScriptedReply

pytestmark = pytest.mark.browser


@pytest.mark.parametrize(
    ("locale", "cost_label", "suffix"), [("en-US", "Cost", " (partial)"), ("zh-CN", "费用", "（不完整）")]
)
async def test_partial_totals_are_marked(gearbox, provider, open_page, locale, cost_label, suffix):
    client = (await gearbox.start({"spare": {}}, fallback=["spare"])).create_client("chat")
    provider.enqueue_replies(
        lambda request: send_stream(request, [], end="reset"), ScriptedReply("Done.", usage=(100, 300, 20))
    )
    await client.send_message("Hello")

    page = await open_page(gearbox, locale=locale)
    await expect(page.locator(".chart strong")).to_contain_text([f"420{suffix}", f"75%{suffix}", suffix])
    await expect(get_metric(page, cost_label)).to_contain_text([suffix])
    await page.get_by_role("link", name="Hello").click()
    await expect(page.locator(".turn > summary")).to_contain_text(f"420{suffix}")
    await expect(get_metric(page, cost_label)).to_contain_text([suffix, suffix])
    cause_text = "the reply was truncated" if locale == "en-US" else "回复被截断"
    await expect(page.locator(".attempts li")).to_contain_text([cause_text, "spare"])
