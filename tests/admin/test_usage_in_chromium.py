import csv
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from tests.admin.browser import get_button, get_metric
from tests.admin.screens import assert_fits_viewport, get_translator, on_every_screen
from tests.admin.traffic import add_record

pytestmark = pytest.mark.browser

# Its UTC offset is not a whole number of hours.
TIME_ZONE = "Australia/Darwin"


@on_every_screen
async def test_periods_use_the_local_time_of_the_browser(gearbox, open_page, screen):
    await gearbox.start()
    midnight = datetime.now(ZoneInfo(TIME_ZONE)).replace(hour=0, minute=0, second=0, microsecond=0)
    add_record(gearbox, midnight.timestamp(), client="codex", model="m" * 120)
    add_record(gearbox, midnight.timestamp(), client="codex", outcome="left", cost=None, unpriced_calls=1)
    add_record(gearbox, midnight.timestamp() - 1, cost=2)
    add_record(gearbox, (midnight - timedelta(40)).timestamp(), cost=4)
    page, translate = await open_page(gearbox, timezone_id=TIME_ZONE, **screen), get_translator(screen)
    await page.get_by_role("link", name=translate("Usage"), exact=True).click()

    cost, partial_cost = get_metric(page, translate("Cost")), translate("{0} (partial)")
    await expect(cost).to_have_text(partial_cost.format("$1.00"))
    await expect(get_metric(page, translate("Failed"))).to_have_text("0")
    await expect(get_metric(page, translate("Stopped"))).to_have_text("1")
    await expect(page.get_by_role("table", name=translate("By client"))).to_contain_text("Codex$1.00")
    await assert_fits_viewport(page)
    cost_box = await page.locator(".breakdown .amount").first.bounding_box()
    assert cost_box["x"] + cost_box["width"] <= page.viewport_size["width"]

    await page.get_by_role("link", name=translate("Yesterday")).click()
    await expect(cost).to_have_text("$2.00")
    await page.get_by_label(translate("First day")).fill(str((midnight - timedelta(40)).date()))
    await expect(cost).to_have_text("$6.00")
    await page.reload()
    await expect(cost).to_have_text("$6.00")
    await page.go_back()
    await expect(cost).to_have_text("$2.00")
    await page.get_by_role("link", name=translate("This month")).click()
    await expect(cost).to_have_text(partial_cost.format("$1.00" if midnight.day == 1 else "$3.00"))


async def test_csv_has_no_formula_and_no_zero_for_an_unknown_cost(gearbox, open_page):
    await gearbox.start()
    expected_cells = {"=1+1": "'=1+1", " @A1": "' @A1", "a;-1": "a;'-1", 'a,"模型"': 'a,"模型"'}
    for model in expected_cells:
        add_record(gearbox, datetime.now().timestamp(), model=model, cost=None, unpriced_calls=1)
    page = await open_page(gearbox, "#usage")
    async with page.expect_download() as download:
        await get_button(page, "Export CSV").click()
    text = (await (await download.value).path()).read_text(encoding="utf-8-sig")
    rows = list(csv.DictReader(text.splitlines()))
    assert {row["model"] for row in rows} == set(expected_cells.values())
    assert {(row["cost"], row["unpriced_calls"]) for row in rows} == {("", "1")}
