"""Tests the dashboard with a third-party stage, and with reasons that have no code."""

import shutil
from pathlib import Path
from typing import Annotated, Literal

import pytest
from playwright.async_api import expect

from proxy.config.options import Editable
from proxy.pipeline.stage import Capability, Setting, Stage, load_installed_stages
from tests.admin.browser import get_button, get_select

pytestmark = pytest.mark.browser

FORMAT_1_STORE = Path(__file__).parents[1] / "sessions/samples/format-1/gearbox.db"


class Tone(Stage):
    """A stage that gives plain strings as its reasons."""

    key = "tone"

    default: Annotated[Literal["plain", "Formal"], Editable] = "plain"
    max_words: Annotated[int, Editable] = 100
    is_strict: Annotated[bool, Editable] = False
    url: str = ""

    async def __call__(self, exchange, forward):
        exchange.aside[self.key] = f"the tone is {exchange.setting('tone')}"
        return await forward()

    def settings(self):
        return {"tone": Setting(self.default, ("plain", "Formal"))}

    def health(self, route, services):
        return Capability("applied", "always ready")


@pytest.fixture
def tone_stage(monkeypatch):
    stage_types = (*load_installed_stages(), Tone)
    for module in ("proxy.gateway.live_config", "gearbox_app.config_editor.route_edits"):
        monkeypatch.setattr(f"{module}.load_installed_stages", lambda: stage_types)


async def test_declared_setting_can_be_changed(tone_stage, gearbox, open_page):
    client = (await gearbox.start()).create_client("chat")
    await client.send_message("Hello")
    page = await open_page(gearbox, "#session=s1", locale="zh-CN")
    await expect(get_select(page, "tone")).to_have_value("plain")
    async with page.expect_response(lambda response: response.request.method == "PATCH"):
        await get_select(page, "tone").select_option("Formal")
    await client.send_message("Again")

    await expect(page.locator(".request").first).to_contain_text("the tone is Formal")
    await expect(page.locator(".request").first).to_contain_text("挡位已关闭")
    await expect(get_select(page, "tone")).to_have_value("Formal")
    await page.get_by_role("link", name="路由", exact=True).click()
    await expect(page.get_by_text("always ready")).to_be_visible()


async def test_editable_options_can_be_saved(tone_stage, gearbox, open_page):
    page = await open_page(await gearbox.start(), "#settings")
    await get_select(page, "tone.default").select_option("Formal")
    await get_select(page, "tone.is_strict").select_option("true")
    await page.get_by_label("tone.max_words").fill("50")
    await expect(page.get_by_label("tone.url")).to_have_count(0)
    await get_button(page, "Save").click()
    await expect(page.get_by_role("status")).to_have_text("Saved and applied.")
    saved_stage = gearbox.services.config.routes["default"].options.tone
    assert saved_stage == Tone(default="Formal", max_words=50, is_strict=True)


async def test_validation_errors_are_translated(gearbox, open_page):
    page = await open_page(await gearbox.start(effort={"max": "high"}), "#settings", locale="zh-CN")
    await get_select(page, "最低推理强度").select_option("max")
    await page.get_by_label("模型名称或通配符").fill("qwen3.5")
    await page.keyboard.press("Enter")
    await page.get_by_label("最大输出 Token 数").fill("0")
    await get_button(page, "保存").click()
    await expect(page.locator(".note.error")).to_have_text(
        ["最低强度（最高）高于最高强度（高）", "不能小于 1"]
    )


async def test_format_1_record_shows_its_english_reason(gearbox, open_page):
    gearbox.data_dir.mkdir(exist_ok=True)
    shutil.copy(FORMAT_1_STORE, gearbox.data_dir)
    await gearbox.start(top={"retention": {"days": 36500, "idle_session_days": 36500}})
    record = next(record for record in await gearbox.get_records() if record["aside"])
    page = await open_page(gearbox, f"#session={record['session']}", locale="zh-CN")
    await expect(page.locator(".timeline")).to_contain_text(next(iter(record["aside"].values())))
