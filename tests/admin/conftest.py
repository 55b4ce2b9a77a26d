import shutil

import pytest
from playwright.async_api import async_playwright, expect

CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]

expect.set_options(timeout=10_000)


@pytest.fixture
async def open_page():
    """Opens a tab. The test fails if a page throws, violates its CSP or requests another origin."""
    errors = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )

        async def open_page(gearbox, view="", **options):
            base = f"{gearbox.url}/t/{gearbox.token}/" if gearbox.token else f"{gearbox.url}/"
            page = await browser.new_page(**{"locale": "en-US", **options})
            page.on("pageerror", errors.append)
            page.on("console", lambda message: "Security Policy" in message.text and errors.append(message))
            page.on("request", lambda request: request.url.startswith(base) or errors.append(request.url))
            await page.goto(base + view)
            return page

        yield open_page
        await browser.close()
    assert not errors
