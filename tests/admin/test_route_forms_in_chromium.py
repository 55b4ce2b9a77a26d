"""Tests the guide, the route form and the settings lists, in both languages and at both widths."""

import os
from pathlib import Path

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.admin.browser import get_button, get_select, refresh_page
from tests.admin.test_dashboard import read_translations
from tests.support.provider import make_error_reply

pytestmark = pytest.mark.browser

KEY = "sk-pasted-0123456789"
SPARE_ROUTES = {"spare": {"upstream": {"model": "deepseek-flash"}}}


@pytest.fixture(params=[("en-US", 1280), ("zh-CN", 375), ("en-US", 375), ("zh-CN", 1280)], ids=str)
def variant(request):
    locale, width = request.param
    return {"locale": locale, "viewport": {"width": width, "height": 800}}


@pytest.fixture
def translate(variant):
    phrases = read_translations()
    return lambda text: phrases[text].strip('"') if variant["locale"] == "zh-CN" else text


async def check_layout(page, name):
    """Also saves a screenshot if $SCREENSHOT_DIRECTORY is set."""
    if directory := os.environ.get("SCREENSHOT_DIRECTORY"):
        suffix = await page.evaluate("`${navigator.language}-${innerWidth}`")
        await page.screenshot(path=Path(directory, f"{name}-{suffix}.png"), full_page=True)
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_route_is_tested_saved_and_removed(gearbox, provider, open_page, variant, translate):
    gearbox.token = "token-0123456789"
    page = await open_page(await gearbox.start(), "#guide", **variant)
    status = page.get_by_role("status")
    await expect(page.locator(".destinations")).to_contain_text(provider.url.removesuffix("/v1"))
    await expect(page.locator(".client-list")).to_contain_text("gearbox run codex")
    await check_layout(page, "guide")

    await page.get_by_role("link", name=translate("Add a route")).click()
    for name, value in (("name", "cheap"), ("url", provider.url), ("api_key", KEY)):
        await page.locator(f"#route-{name}").fill(value)
    provider.enqueue_replies(
        lambda _: web.json_response({"data": [{"id": "small"}, {"id": "large"}]}),
        make_error_reply(401, "No credit"),
    )
    await get_button(page, translate("List models")).click()
    await get_select(page, translate("Listed models")).select_option("small")
    await get_button(page, translate("Test with one call")).click()
    await expect(status).to_contain_text("No credit")
    await get_button(page, translate("Test with one call")).click()
    await expect(status).to_contain_text(translate("Not saved yet."))
    await check_layout(page, "route")
    await get_button(page, translate("Save")).click()
    await expect(page.locator("#route-key_mode")).to_have_value("keep")
    await expect(status).to_contain_text(translate("Saved and applied."))
    await gearbox.create_client("chat", base=f"/t/{gearbox.token}/r/cheap").send_message("Hello")
    assert provider.last_request.headers["Authorization"] == f"Bearer {KEY}"
    assert provider.last_request.json["model"] == "small"

    await page.locator("#route-url").fill("http://127.0.0.1:1/v1")
    await expect(page.locator("fieldset .notice.warning")).to_contain_text(provider.url)
    await get_button(page, translate("Discard")).click()
    page.on("dialog", lambda dialog: dialog.accept())
    await get_button(page, translate("Remove")).click()
    await expect(page.get_by_role("article")).to_have_count(1)
    await check_layout(page, "routes")
    assert "cheap" not in gearbox.config_file.read_text()


async def test_routing_options_are_saved_with_warnings(gearbox, open_page, variant, translate):
    page = await open_page(await gearbox.start(SPARE_ROUTES), "#settings", **variant)
    for label in ("Add a fallback", "Add a rule", "Add a rule", "Add a section"):
        await get_button(page, translate(label)).click()
    await page.locator("#section-0-name").fill("style")
    await page.locator("#section-0-text").fill("Be brief: # 简洁\n${HOME}")
    await page.get_by_label(translate("USD per day")).press_sequentially("1.05")
    await page.get_by_label(translate("Repeats before a stop")).fill("20")
    await get_select(page, translate("At the stop")).select_option('"spare"')
    await get_select(page, translate("Effort in the fast gear")).select_option("high")
    await get_select(page, translate("Image reader")).select_option("spare")
    await get_button(page, translate("Save")).click()
    await expect(page.get_by_role("status")).to_have_text(
        translate("Saved, but see the warnings beside the fields.")
    )
    await expect(page.locator(".list-field .note.warning")).to_contain_text("2")
    await check_layout(page, "settings")
    options = gearbox.services.config.current.routes["default"]
    assert options.fallback == ["spare"]
    assert [rule.when.purpose for rule in options.rules] == ["title", "title"]
    assert options.sections.root[0].text == "Be brief: # 简洁\n${HOME}"
    assert options.budget.daily_usd == 1.05
    assert (options.loops.stop_after, options.loops.escalate_to) == (20, "spare")
    assert options.gear.fast.effort == "high"
    assert options.vision.reader == "spare"


@pytest.mark.parametrize("reaches_server", [True, False])
async def test_lost_reply_is_reported_truthfully(gearbox, open_page, reaches_server):
    async def drop_reply(route):
        if reaches_server:
            await route.fetch()
        await route.abort()

    page = await open_page(await gearbox.start(), "#settings")
    await page.route("**/settings/default", drop_reply)
    await page.get_by_label("USD per day").fill("3")
    await get_button(page, "Save").click()
    await refresh_page(page)
    expected_text = "Saved and applied." if reaches_server else "may or may not be saved"
    await expect(page.get_by_role("status")).to_contain_text(expected_text)
    await expect(page.get_by_label("USD per day")).to_have_value("3")


async def test_unsaved_edit_survives_a_route_switch(gearbox, open_page):
    page = await open_page(await gearbox.start(SPARE_ROUTES), "#settings")
    await page.get_by_label("USD per day").fill("3")
    await get_select(page, "Route").select_option("spare")
    await expect(page.get_by_label("USD per day")).to_have_value("")
    await get_select(page, "Route").select_option(label="default (unsaved)")
    await expect(page.get_by_label("USD per day")).to_have_value("3")


async def test_selected_route_survives_reload_and_back(gearbox, open_page):
    page = await open_page(await gearbox.start(SPARE_ROUTES), "#settings")
    await get_select(page, "Route").select_option("spare")
    await page.reload()
    await expect(get_select(page, "Route")).to_have_value("spare")
    await page.go_back()
    await expect(get_select(page, "Route")).to_have_value("default")


async def test_invalid_sort_uses_the_default_order(gearbox, open_page):
    await (await gearbox.start()).create_client("chat").send_message("Parser task")
    page = await open_page(gearbox, "#sessions&sort=invalid")
    await expect(page.get_by_role("link", name="Parser task")).to_be_visible()
    await expect(page.get_by_label("Sort order")).to_have_value("")


async def test_header_reports_a_budget_that_refuses_calls(gearbox, open_page):
    await gearbox.start(upstream={"model": "unlisted"}, budget={"daily_usd": 5})
    await gearbox.create_client("chat").send_message("Hello")
    page = await open_page(gearbox, "#routes")
    await expect(page.locator(".connection-status.warning")).to_have_text("Blocked by a budget")
    await expect(page.get_by_text("refuses model unlisted, which has no price")).to_be_visible()


async def test_route_form_asks_for_the_token(gearbox, open_page):
    page = await open_page(await gearbox.start(), "#route")
    await expect(page.get_by_label("Or paste the token")).to_be_visible()
    await check_layout(page, "sign-in")
