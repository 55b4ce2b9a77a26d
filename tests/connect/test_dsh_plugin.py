"""Tests the plugin in real DSH's web page, in Chromium. Every possible upstream is on loopback."""

import json
import re
import shutil
import sys
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from gearbox_app.connect.dsh.program import find_program
from tests.admin.browser import get_button, get_gear_radio, get_select
from tests.support.dsh import build_environment
from tests.support.dsh_web import open_composer, send_message, start_web_server

pytestmark = [pytest.mark.dsh, pytest.mark.browser, pytest.mark.slow]

FAST_INSTRUCTION = "Working pace: fast"


@pytest.fixture
def open_dsh(tmp_path, second_provider):
    """The proxy keeps a request for DeepSeek on loopback."""
    env = build_environment(tmp_path, second_provider.url) | {
        "HOME": str(tmp_path),
        "HTTPS_PROXY": second_provider.url.removesuffix("/v1"),
        "NO_PROXY": "127.0.0.1",
    }
    del env["DEEPSEEK_BASE_URL"]

    @asynccontextmanager
    async def open_dsh(*command):
        async with (
            start_web_server(command or (find_program(), "web"), tmp_path, env) as url,
            open_composer(url, tmp_path / "workspace") as page,
        ):
            yield page

    return open_dsh


async def run_turn(page, provider, text):
    """Returns the turn's upstream request."""
    provider.default = lambda request: f"Answer to {text}" if request.tools else "Title"
    await send_message(page, text)
    await page.get_by_text(f"Answer to {text}").wait_for()
    return [request for request in provider.requests if request.tools][-1]


async def test_composer_controls_the_session(dsh_setup, gearbox, provider, open_dsh):
    gearbox.token = "SECRET"
    await gearbox.start()
    dsh_setup.connect("--url", f"{gearbox.url}/t/SECRET", "--profile", "web")
    async with open_dsh() as page:
        await (
            page.get_by_role("radiogroup", name="Gear").get_by_role("radio", checked=True).press("ArrowRight")
        )
        await get_select(page, "Effort").select_option("low")
        await get_select(page, "Intent").select_option("direct")
        request = await run_turn(page, provider, "the first task")
        assert FAST_INSTRUCTION in request.system
        assert request.effort == "low"
        await expect(page.get_by_text("sent: Low")).to_be_visible()

        gearbox.http.headers["x-gearbox-token"] = "SECRET"
        (session,) = await gearbox.get("sessions")
        assert session["intent"] == "direct"
        async with page.expect_popup() as popup:
            await page.get_by_role("link", name=re.compile(r"cost \$0\.0+\d+ · cache 90% · no check")).click()
        dashboard = await popup.value
        await expect(get_gear_radio(dashboard, "fast")).to_be_checked()
        await get_gear_radio(dashboard, "max").check()
        await page.bring_to_front()
        await expect(get_gear_radio(page, "Max")).to_be_checked()

        await get_button(page, "About the gears").press("Enter")
        await expect(page.get_by_text("Adds no instruction about pace")).to_be_visible()
        await page.keyboard.press("Escape")

        await gearbox.stop()
        await expect(page.get_by_text("Gearbox is not running.")).to_be_visible()
        await expect(get_gear_radio(page, "Max")).to_be_disabled()
        gearbox.token = "ROTATED"
        await gearbox.launch()
        await expect(page.get_by_text("Gearbox rejected the token.")).to_be_visible()

    # DSH has reformatted the file, and added a row of its own.
    dsh_setup.disconnect()
    assert re.findall(r"id: (\S+)", dsh_setup.get_patch_path().read_text()) == ["ui-settings-general"]


@pytest.mark.parametrize("api", ["openai-completions", "anthropic-messages"])
async def test_custom_provider_uses_its_route_and_branches(dsh_setup, gearbox, provider, open_dsh, api):
    base_url = f"{gearbox.provider.url}/custom"
    custom = {"api": api, "baseURL": base_url, "apiKeyEnv": "DEEPSEEK_API_KEY", "models": [{"id": "m1"}]}
    rows = {
        "llm-pi-ai": {"providers": {"mine": custom}},
        "agent-default-model": {"provider": "mine", "model": "m1"},
    }
    dsh_setup.write_patch(json.dumps([{"id": row, "config": config} for row, config in rows.items()]))
    await gearbox.start()
    dsh_setup.connect("--port", gearbox.port)
    await gearbox.services.config.reload()
    async with open_dsh() as page:
        await get_button(page, "Account menu").click()
        await page.get_by_role("menuitem", name="Settings").click()
        await get_button(page, "Gearbox").click()
        await get_select(page.get_by_role("dialog"), "Gear").select_option("max")
        await page.keyboard.press("Escape")
        await expect(get_gear_radio(page, "Max")).to_be_checked()
        assert "max" in (dsh_setup.directory / "routes/mine.yaml").read_text()

        await get_gear_radio(page, "Fast").check()
        parent_request = await run_turn(page, provider, "the first task")
        assert FAST_INSTRUCTION in parent_request.system

        parent_id = (await gearbox.get("sessions"))[0]["id"]
        async with page.expect_response(lambda response: is_branch_call(response, parent_id)):
            await get_button(page, "Branch into a new conversation").click()
        await expect(get_gear_radio(page, "Fast")).to_be_checked()
        branch_request = await run_turn(page, provider, "the second task")
        assert branch_request.system == parent_request.system
        assert (await gearbox.get("sessions"))[0]["parent"] == parent_id


def is_branch_call(response, parent_id):
    if not response.url.endswith("/gearbox.call"):
        return False
    return response.request.post_data_json.get("sessionId", parent_id) != parent_id


async def test_dsh_starts_without_the_gearbox_installation(dsh_setup, open_dsh, unused_tcp_port):
    dsh_setup.connect("--port", unused_tcp_port, "--profile", "web")
    dsh_setup.write_patch(dsh_setup.get_patch_path().read_text().replace(sys.executable, "/deleted/python"))
    async with open_dsh() as page:
        await expect(
            page.get_by_text("python does not exist; run `gearbox connect dsh` again")
        ).to_be_visible()


async def test_dsh_starts_without_the_plugin_files(dsh_setup, gearbox, provider, open_dsh):
    await gearbox.start()
    dsh_setup.connect("--port", gearbox.port, "--profile", "web")
    shutil.rmtree(dsh_setup.dsh_home / "gearbox-plugin")
    async with open_dsh() as page:
        await run_turn(page, provider, "the task")
    assert "gearbox" not in (dsh_setup.directory / "dsh.log").read_text()
