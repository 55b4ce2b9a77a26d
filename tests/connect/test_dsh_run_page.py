"""`gearbox run dsh`, with no arguments for DSH but its port, opens a page whose controls work."""

import asyncio
import os
import sys

import pytest

from tests.admin.browser import get_gear_radio
from tests.background.conftest import workstation  # noqa: F401
from tests.connect.test_dsh_plugin import FAST_INSTRUCTION, run_turn
from tests.support.dsh import build_environment
from tests.support.dsh_web import open_composer
from tests.support.gearbox import wait_until

pytestmark = [pytest.mark.dsh, pytest.mark.browser, pytest.mark.slow]


@pytest.mark.usefixtures("workstation")
async def test_run_opens_page_in_browser(tmp_path, provider):
    browser, url_file = tmp_path / "browser", tmp_path / "url"
    browser.write_text(f'#!/bin/sh\necho "$1" >> "{url_file}"\n')
    browser.chmod(0o755)
    environment = os.environ | build_environment(tmp_path, provider.url)
    environment |= {"HOME": str(tmp_path), "BROWSER": str(browser), "SSH_CONNECTION": "", "SSH_TTY": ""}
    command = sys.executable, "-m", "gearbox_app", "run", "dsh", "--", "--port", "0"
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.DEVNULL, cwd=tmp_path, env=environment
    )
    try:
        await wait_until(lambda: url_file.exists() and url_file.read_text(), 120)
        async with open_composer(url_file.read_text().strip(), tmp_path / "workspace") as page:
            await get_gear_radio(page, "Fast").check()
            assert FAST_INSTRUCTION in (await run_turn(page, provider, "the task")).system
        assert len(url_file.read_text().splitlines()) == 1
    finally:
        process.terminate()
        await process.wait()
