import asyncio

import pytest
from playwright.async_api import expect

from gearbox_app.trials.episode import Spend
from gearbox_app.trials.improve.history import HistoryFile, PhaseCost, Run
from tests.admin.browser import get_button, get_gear_radio, get_metric, refresh_page
from tests.policies.plans.builders import make_step, start_plan
from tests.support.provider import make_error_reply
from tests.support.replies import ScriptedReply, make_tool_call
from tests.trials.samples import activate_instruction

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror="document.title=1"> & </h3>#?%2F'


async def test_markup_is_escaped_and_unknown_is_not_zero_under_a_token(gearbox, provider, open_page):
    gearbox.token = "token-0123456789"
    page = await open_page(await gearbox.start())
    await expect(page.get_by_text(f"connect dsh --url {gearbox.url}/t/{gearbox.token}")).to_be_visible()
    provider.default = ScriptedReply("Done.", usage=None)
    client = gearbox.create_client("chat", session=MARKUP, model=MARKUP, base=f"/t/{gearbox.token}")
    await client.send_message(MARKUP)
    await client.send_message("/gear fast")
    await page.reload()
    await expect(page.locator(".chart strong")).to_have_text(["unknown"] * 3)

    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.get_by_role("heading", level=2).first).to_have_text(MARKUP)
    await expect(get_metric(page, "Cost")).to_have_text(["unknown", "$0.00", "unknown"])
    await expect(page.locator(".request").last).to_contain_text(f"default · {MARKUP}")
    await expect(page.locator("main img")).to_have_count(0)
    async with page.expect_response(lambda response: response.request.method == "PATCH"):
        await get_gear_radio(page, "max").click()
    assert (await client.send_message("Go on")).applied["gear"] == "max"


async def test_timeline_lists_each_request(gearbox, provider, open_page):
    client = (await gearbox.start({"spare": {}}, fallback=["spare"])).create_client("messages", effort="high")
    provider.enqueue_replies(
        make_tool_call("bash", command="pytest"),
        "Fixed.",
        ScriptedReply("Done.", usage=(1200, 0, 30)),
        make_error_reply(503, "down"),
    )
    await client.send_message("Fix the crash")
    await client.send_tool_results("1 passed")
    await gearbox.patch(effort="low")
    await client.send_message("Go on")
    await client.send_message("And on")

    page = await open_page(gearbox, "#session=s1")
    await expect(page.locator(".turn > summary")).to_contain_text(["Turn 3", "cache misses: 1", "check run"])
    fallback_request, effort_request = page.locator(".request").first, page.locator(".request").nth(1)
    await expect(fallback_request).to_contain_text("retries: 1")
    await expect(fallback_request).to_contain_text("fallback: spare")
    await expect(effort_request).to_contain_text(
        "This follows from your change of a setting. Tokens billed again: 1,000."
    )
    await expect(get_metric(effort_request, "Fresh")).to_have_text("1,200")
    await effort_request.get_by_text("Skipped").click()
    await expect(page.locator(".chart rect.fresh")).to_have_count(4)

    await client.send_message("Once more")
    await refresh_page(page)
    await expect(page.locator(".request")).to_have_count(5)
    await expect(page.get_by_text("the gear is off").nth(2)).to_be_visible()

    for _ in range(100):
        await client.send(keep=False)
    await page.reload()
    await get_button(page, "Show more").click()
    await expect(page.locator(".request")).to_have_count(105)


async def test_planned_steps_are_model_calls_avoided(gearbox, open_page):
    client = await start_plan(gearbox, make_step("a"), make_step("b"))
    for _ in range(3):
        await client.send_tool_results("fine\n")
    page = await open_page(gearbox)
    await expect(get_metric(page, "Model calls avoided")).to_have_text(["2", "2"])
    await page.get_by_role("link", name="Build it").click()
    await expect(page.locator(".plans dd")).to_have_text(["2", "1", "2", "0", "0"])
    await expect(page.get_by_text("plan ended × 1")).to_be_visible()
    await expect(page.get_by_text("Planned step, no model call")).to_have_count(2)


async def test_every_view_is_chinese_dark_and_fits_a_narrow_window(gearbox, open_page):
    await gearbox.start({"local": {"upstream": {"api_key_env": "UNSET"}}}, models={"m" * 90: {"efforts": []}})
    await gearbox.create_client("chat").send_message("x" * 200)
    narrow = {"width": 380, "height": 700}
    page = await open_page(gearbox, locale="zh-CN", color_scheme="dark", viewport=narrow)
    views = {
        "#": "挡位说明",
        "#session=s1": "第 1 轮",
        "#routes": "密钥来自 $UNSET",
        "#settings": "图片读取方式",
    }
    for view, text in views.items():
        await page.goto(f"{gearbox.url}/{view}")
        await expect(page.get_by_text(text)).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") <= narrow["width"]
    await expect(page.get_by_role("link", name="需要处理")).to_be_visible()
    await expect(page.locator("html")).to_have_attribute("lang", "zh-CN")
    await expect(page.locator("html")).to_have_css("background-color", "rgb(16, 20, 19)")


async def test_run_is_cancelled_and_instruction_is_rolled_back(gearbox, open_page):
    activate_instruction(await gearbox.start(), MARKUP)
    history_file, costs = (
        HistoryFile(gearbox.data_dir, "default"),
        PhaseCost(4, 0.5, Spend(model_calls=9, cost=None)),
    )
    with history_file.hold_run_lock():
        with history_file.edit_history() as record:
            record.runs.append(Run(id=2, phase="train", episodes=4, max_episodes=80, phases={"train": costs}))
        page = await open_page(gearbox, "#routes")
        page.on("dialog", lambda dialog: dialog.accept())
        await expect(page.get_by_text("Run 2, train: 4 of at most 80 episodes")).to_be_visible()
        await page.get_by_text("Run 2", exact=True).click()
        await expect(page.get_by_role("row", name="train 4 9 0 0 0 unknown $0.50")).to_be_visible()
        await get_button(page, "Cancel the run").click()
        async with asyncio.timeout(10):
            while not history_file.cancel_path.exists():
                await asyncio.sleep(0.02)
    await expect(page.locator(".active blockquote")).to_have_text(MARKUP)
    await get_button(page, "Roll back").click()
    await expect(page.get_by_text("None is active")).to_be_visible()
    assert history_file.read_history().runs[0].status == "rolled-back"
