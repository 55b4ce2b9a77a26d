"""Writes docs/images/dashboard.png from scripted traffic: `python -m tests.admin.make_screenshot`."""

import asyncio
import random
import shutil
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace
from playwright.async_api import async_playwright

from tests.admin.conftest import CHROMIUM_ARGUMENTS
from tests.admin.traffic import create_claude_client
from tests.support.gearbox import Gearbox
from tests.support.provider import FakeProvider
from tests.support.replies import ScriptedCall, ScriptedReply

IMAGE = Path(__file__).parents[2] / "docs/images/dashboard.png"
TASKS = (
    # The session ID, the subagent ID, the gear, the number of steps and the task.
    ("notes", None, "off", 14, "Summarize the changes since the last release"),
    ("pool", None, "max", 22, "Why does the connection pool leak under load?"),
    ("export", None, "fast", 16, "Add CSV export to the orders page"),
    ("export", "search", "fast", 8, "Find the code that serializes orders"),
)


async def send_traffic(gearbox):
    """Spreads the requests over the current day by replacing `time.time`."""
    rng, get_real_time = random.Random(0), time.time
    local_time = time.localtime()
    step_seconds = (local_time.tm_hour * 60 + local_time.tm_min) * 40 / sum(task[3] for task in TASKS)
    remaining_steps = sum(task[3] for task in TASKS)
    time.time = lambda: get_real_time() - remaining_steps * step_seconds
    writer = gearbox.services.record_writer
    add_record = writer.add
    # The arrival time of a record comes from a reference to the real function.
    writer.add = lambda record: add_record(replace(record, time=time.time()))
    try:
        for session_id, agent_id, gear, step_count, task in TASKS:
            client = create_claude_client(gearbox, session_id, agent_id, model="deepseek-v4-pro")
            await gearbox.patch(session_id, gear=gear)
            cached_tokens = 0
            for index in range(step_count):
                remaining_steps -= 1
                usage = (
                    rng.randrange(1000, 6000) if index else 14_000,
                    cached_tokens,
                    rng.randrange(200, 1500),
                )
                cached_tokens += usage[0]
                call = ScriptedCall("bash", {"command": f"pytest tests/test_{index}.py"})
                gearbox.provider.enqueue_replies(ScriptedReply(calls=[call], thinking="Next.", usage=usage))
                await (client.send_tool_results("passed") if index else client.send_message(task))
    finally:
        time.time, writer.add = get_real_time, add_record


async def write_screenshot(directory):
    provider = await FakeProvider().start()
    gearbox = await Gearbox(directory, provider).start()
    await send_traffic(gearbox)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )
        page = await browser.new_page(locale="en-US", viewport={"width": 1240, "height": 862})
        await page.goto(gearbox.url)
        await page.locator(".chart").first.wait_for()
        await page.screenshot(path=IMAGE)
    await gearbox.close()
    await provider.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(write_screenshot(Path(temporary_directory)))
