"""Runs real DSH's web interface, and opens it in Chromium."""

import asyncio
import os
import re
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.admin.conftest import CHROMIUM_ARGUMENTS

# Without a network interface, Chromium reports that it is offline, and DSH's page then does not connect.
FORCE_ONLINE = "Object.defineProperty(Navigator.prototype, 'onLine', { get: () => true })"


@asynccontextmanager
async def start_web_server(command, directory, env):
    """Runs `command`, which must end in DSH's web arguments, and yields the URL that it prints."""
    log = directory / "dsh.log"
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *(*command, "--no-open", "--port", "0"),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=directory,
            env=os.environ | env,
        )
    try:
        while not (match := re.search(r"http://\S+\?token=\S+", log.read_text())):
            assert process.returncode is None, log.read_text()
            await asyncio.sleep(0.1)
        yield match[0]
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


@asynccontextmanager
async def open_composer(url, workspace):
    """Yields a page that shows an empty chat in the new directory `workspace`."""
    workspace.mkdir()
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )
        page = await browser.new_page(locale="en-US")
        page.set_default_timeout(60_000)
        await page.add_init_script(FORCE_ONLINE)
        await page.goto(url)
        for name in "Continue", "Add workspace", "Edit path":
            await page.get_by_role("button", name=name).first.click()
        await page.keyboard.press("ControlOrMeta+a")
        await page.keyboard.type(f"{workspace}\n")
        await page.get_by_role("button", name="Open", exact=True).click()
        await page.get_by_role("button", name="Select model").wait_for()
        yield page
        await browser.close()


async def send_message(page, text):
    await page.get_by_role("textbox").last.click()
    await page.keyboard.type(text)
    await page.keyboard.press("Enter")
