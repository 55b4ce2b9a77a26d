"""Tests health, the inspector and the start of an improvement run, in both languages and at two widths."""

import asyncio
import json

import pytest
from playwright.async_api import expect

from gearbox_app.trials.improve.history import HistoryFile
from tests.admin.browser import get_button, refresh_page
from tests.admin.test_dashboard import read_translations
from tests.admin.tokens import TOKEN, exempt_owner_from_token
from tests.support.provider import make_error_reply
from tests.support.replies import make_tool_call

pytestmark = pytest.mark.browser

MARKUP = "<img src=x> is overloaded"


class Screen:
    def __init__(self, open_page, locale, width):
        self._open_page, self._locale, self._width = open_page, locale, width
        self._translations = read_translations() if locale == "zh-CN" else None

    def translate(self, english, *values):
        return (json.loads(self._translations[english]) if self._translations else english).format(*values)

    async def open_view(self, gearbox, view):
        viewport = {"width": self._width, "height": 900}
        self.page = await self._open_page(gearbox, view, locale=self._locale, viewport=viewport)
        return self.page

    async def click_button(self, english, *values):
        await get_button(self.page, self.translate(english, *values)).last.click()

    async def assert_no_overflow(self):
        assert await self.page.evaluate("document.documentElement.scrollWidth") <= self._width


@pytest.fixture(params=[("en-US", 1280), ("en-US", 380), ("zh-CN", 1280), ("zh-CN", 380)], ids=str)
def screen(request, open_page):
    return Screen(open_page, *request.param)


async def test_outage_is_shown_until_it_ends(gearbox, provider, screen, monkeypatch):
    monkeypatch.setenv("KEY_A", "route-key-0123456789")
    await gearbox.start(upstream={"api_key_env": "KEY_A"}, budget={"daily_usd": 20})
    client = gearbox.create_client("chat")
    provider.enqueue_replies("Hi.", make_error_reply(503, MARKUP))
    await client.send_message("Hello")
    await client.send_message("Go on")
    page = await screen.open_view(gearbox, "#")
    await expect(page.locator(".session-failure")).to_contain_text(f"HTTP 503 · {MARKUP}")
    await screen.assert_no_overflow()
    await page.get_by_role("link", name=screen.translate("Provider outage")).click()
    await expect(page.locator(".route-health li")).to_contain_text(["50%", "KEY_A", "$20.00"])
    await screen.assert_no_overflow()

    await client.send()
    await refresh_page(page)
    await expect(page.locator(".connection-status")).to_have_text(screen.translate("Live"))
    await expect(page.locator(".route-health .notice")).to_have_count(0)


async def test_steps_are_explained_and_captured(gearbox, provider, screen, monkeypatch):
    exempt_owner_from_token(monkeypatch)
    client = (await gearbox.start(gear={"default": "fast"})).create_client("chat", effort="high")
    provider.enqueue_replies(make_tool_call("bash", command="ls"))
    await client.send_message("List the files")
    await client.send_tool_results("a.txt")
    await client.send_message("Go on")
    next(message for message in client.history if message["role"] == "tool")["content"] = "b.txt"
    await client.send_message("And on")
    page = await screen.open_view(gearbox, "#session=s1")
    await expect(page.locator(".cache-miss")).to_contain_text(
        screen.translate("The client made this change.")
    )
    await screen.click_button("Step {0}", 2)
    await expect(page.locator(".request:focus")).to_contain_text(
        screen.translate("tool results: {0}", "bash")
    )

    await screen.click_button("Start capture")
    await page.locator("#token").fill(TOKEN)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")
    await screen.click_button("Start capture")
    await expect(get_button(page, screen.translate("Stop capture"))).to_be_visible()
    await gearbox.patch(gear="max", effort="low")
    await client.send_message("Finish")
    await screen.click_button("Compare")
    step = page.locator(".request").first
    await expect(step).to_contain_text(f"{screen.translate('high')} → {screen.translate('low')}")
    await expect(step.locator(".request-diff")).to_contain_text("reasoning_effort")
    await step.locator(".text-changes summary").click()
    await step.locator(".attempts summary").click()
    await expect(step.get_by_text(screen.translate("Withdrawn:"))).to_be_visible()
    async with page.expect_download() as download:
        await page.get_by_role("link", name=screen.translate("Download")).click()
    assert json.loads((await (await download.value).path()).read_text())["reasoning_effort"] == "high"
    await screen.assert_no_overflow()
    await screen.click_button("Stop capture")
    await expect(page.locator(".captured-request")).to_have_count(0)


@pytest.mark.sandbox
async def test_run_starts_with_the_shown_cap_and_the_active_config(gearbox, provider, screen):
    provider.default = lambda request: asyncio.Event().wait()
    await gearbox.start({"damaged": {}}, learned={"budget": 2.5}, upstream={"model": "deepseek-v4-pro"})
    damaged_path = HistoryFile(gearbox.data_dir, "damaged").path
    damaged_path.parent.mkdir()
    damaged_path.write_text("{")
    gearbox.config_file.write_text("routes: [")
    page = await screen.open_view(gearbox, "#routes")
    await expect(page.get_by_role("article", name="damaged").locator(".learned")).to_contain_text(
        "is corrupt"
    )
    await screen.click_button("Start a run…")
    await expect(page.locator(".start-run .notice")).to_contain_text("$2.50")
    await page.locator("[name=budget]").fill("1.5")
    await expect(page.locator(".start-run .notice")).to_contain_text("$1.50")
    await screen.assert_no_overflow()
    await screen.click_button("Start the run")
    await expect(page.locator(".progress")).to_be_visible(timeout=60_000)
    run = (await gearbox.get("improve"))["routes"]["default"]["running"]
    assert run["budget"] == 1.5
    assert run["binding"]["model"] == "deepseek-v4-pro"
