import asyncio
from urllib.parse import urlsplit

import aiohttp
import pytest
from filelock import FileLock

from tests.cli.commands import run_cli, run_process
from tests.support.gearbox import wait_until

pytestmark = pytest.mark.slow


async def send_request(url):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    async with (
        aiohttp.ClientSession() as http,
        http.post(f"{url}/v1/chat/completions", json=body) as response,
    ):
        return response.status


async def test_concurrent_starts_share_one_server(workstation):
    results = await asyncio.gather(*(run_process("start") for _ in range(3)))
    assert sorted(result.stdout for result in results) == [
        *[f"Gearbox is already running at {workstation.url}\n"] * 2,
        f"Gearbox started at {workstation.url}\n",
    ]
    assert await send_request(workstation.url) == 200
    assert (workstation.data_dir / "server.log").read_text().count("is ready") == 1


async def test_status_follows_start_and_stop(workstation, provider):
    assert (await run_cli("status")).status == 1
    await run_process("start")
    assert f"route default -> {provider.url}" in (await run_cli("status")).stdout
    assert (await run_cli("stop")).stdout == "Gearbox stopped\n"
    assert (await run_cli("status")).status == 1
    assert (await run_cli("stop")).stdout == "Gearbox is not running\n"


@pytest.mark.parametrize("is_forced", [False, True])
async def test_stop_waits_for_open_request_unless_forced(workstation, provider, is_forced):
    release = asyncio.Event()

    async def reply_after_release(request):
        await release.wait()
        return "Done."

    provider.enqueue_replies(reply_after_release)
    await run_process("start")
    request = asyncio.create_task(send_request(workstation.url))
    await wait_until(lambda: provider.requests)
    stop = asyncio.create_task(run_process("stop"))
    await wait_until(lambda: "stopping" in (workstation.data_dir / "server.log").read_text())
    if is_forced:
        await run_process("stop", "--force")
    release.set()
    [outcome] = await asyncio.gather(request, return_exceptions=True)
    assert (outcome == 200) != is_forced
    assert (await stop).stdout == "Gearbox stopped\n"


async def test_stale_address_does_not_stop_another_server(workstation, gearbox_process, tmp_path):
    gearbox_process.data_dir = tmp_path / "other-data"
    await gearbox_process.start()
    workstation.data_dir.mkdir()
    (workstation.data_dir / "address").write_text(gearbox_process.url)
    assert (await run_cli("stop")).stdout == "Gearbox is not running\n"
    assert (await run_cli("status")).status == 1
    assert await send_request(gearbox_process.url) == 200


async def test_failed_start_reports_cause(workstation, provider):
    result = await run_process("start", "--port", urlsplit(provider.url).port)
    assert "already in use" in result.error_line


async def test_start_rejects_running_server_with_other_config(workstation, tmp_path):
    await run_process("start")
    other_config = tmp_path / "other.yaml"
    other_config.write_text(workstation.config_file.read_text())
    assert f"not {other_config}" in (await run_cli("start", "--config", other_config)).error_line


async def test_older_server_is_reported(gearbox, monkeypatch):
    monkeypatch.setattr("gearbox_app.admin.health_api.VERSION", "0.0.1")
    monkeypatch.setattr("gearbox_app.background.server.CONTROL_TIMEOUT_SECONDS", 0.1)
    await gearbox.start()
    (gearbox.data_dir / "address").write_text(gearbox.url)
    with FileLock(gearbox.data_dir / "lock"):
        assert "is version 0.0.1" in (await run_cli("status")).stdout
        assert "is version 0.0.1" in (await run_cli("start", "--config", gearbox.config_file)).stderr
        assert "ignores `stop`" in (await run_cli("stop")).error_line


async def test_open_passes_token_to_browser_only(workstation, monkeypatch):
    urls = []
    monkeypatch.setattr("webbrowser.open", lambda url: urls.append(url) or True)
    await run_process("start")
    result = await run_cli("open")
    token = (workstation.data_dir / "token").read_text()
    assert urls == [f"{workstation.url}/t/{token}/"]
    assert token not in result.stdout
