import pytest
from playwright.async_api import expect

from tests.admin.browser import get_button, get_select, refresh_page

pytestmark = pytest.mark.browser

CONFIG = """\
# Kept
routes:
  default:
    upstream:
      url: {url}  # Also kept
    gear:
      default: off  # And this
    effort:
      max: high
"""


async def test_form_validates_saves_and_preserves_other_content(gearbox, provider, open_page):
    file, text = gearbox.config_file, CONFIG.format(url=provider.url)
    file.write_text(text)
    await gearbox.launch()
    page = await open_page(gearbox, "#settings")
    status, output = page.get_by_role("status"), page.get_by_label("Maximum output tokens")

    await get_select(page, "Gear").select_option("fast")
    await get_select(page, "Minimum effort").select_option("max")
    await page.get_by_label("Model name or pattern").fill("qwen3.5")
    await page.keyboard.press("Enter")
    await get_select(page, "Accepts images").select_option("no")
    await output.press_sequentially("8k")
    await refresh_page(page)
    await get_button(page, "Save").click()
    await expect(get_select(page, "Minimum effort")).to_have_accessible_description(
        "min (max) is above max (high)"
    )
    await expect(get_select(page, "Minimum effort")).to_be_focused()
    await expect(output).to_have_attribute("aria-invalid", "true")
    assert file.read_text() == text

    await output.fill("8000")
    await get_select(page, "Minimum effort").select_option("off")
    file.write_text(text := text.replace("default: off", "default: max") + "# Added concurrently\n")
    await get_button(page, "Save").click()
    await expect(status).to_contain_text("file was modified")
    await expect(get_select(page, "Gear")).to_have_value("max")
    assert file.read_text() == text

    await get_select(page, "Gear").select_option("fast")
    await get_select(page, "Effort levels").select_option("selected below")
    await page.get_by_role("checkbox", name="low").check()
    await output.press("Enter")
    await expect(status).to_have_text("Saved and applied.")
    model = [
        "models:",
        "  qwen3.5:",
        "    images: false",
        "    max_output: 8000",
        "    efforts:",
        "      - low",
    ]
    added = "".join(f"    {line}\n" for line in model)
    assert file.read_text() == text.replace("default: max", "default: fast").replace(
        "# Added", f"{added}# Added"
    )
    applied = (
        await gearbox.create_client("chat", model="qwen3.5", effort="high").send_message("Hello")
    ).applied
    assert (applied["gear"], applied["effort"]) == ("fast", "low")

    file.write_text("routes: [")
    await gearbox.services.config.reload()
    await refresh_page(page)
    await expect(page.get_by_role("alert")).to_contain_text("not valid YAML")
