"""Runs real DSH, configured only by `gearbox connect dsh`. Every possible upstream is on loopback."""

import asyncio
import os
import sys
from pathlib import Path

import pytest
from deepseek_harness import DeepSeekHarness

from tests.support.client import API_KEY
from tests.support.dsh import APIS, DshSession, build_environment
from tests.support.images import make_screenshot
from tests.support.replies import make_tool_call

pytestmark = [pytest.mark.dsh, pytest.mark.slow]


@pytest.fixture
def env(tmp_path, second_provider):
    """`connect` clears the base URL. The proxy keeps a request for DeepSeek on loopback."""
    (tmp_path / "workspace").mkdir()
    proxy = {"HTTPS_PROXY": second_provider.url.removesuffix("/v1"), "NO_PROXY": "127.0.0.1"}
    return build_environment(tmp_path, second_provider.url) | {"MY_KEY": "sk-mine-0123456789"} | proxy


@pytest.fixture
def run_headless(tmp_path, env):
    async def run_headless():
        pipe, program = asyncio.subprocess.PIPE, Path(sys.executable).with_name("dsh")
        process = await asyncio.create_subprocess_exec(
            *(program, "--profile", "headless", "Say hello"),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            cwd=tmp_path / "workspace",
            env=os.environ | env,
        )
        stdout, stderr = await process.communicate()
        assert process.returncode == 0, stderr.decode()
        return stdout.decode().strip()

    return run_headless


@pytest.fixture
def run_sdk(tmp_path, env, second_provider):
    second_provider.default = "Directly."

    async def run_sdk(*parts, **options):
        harness = DeepSeekHarness(
            cwd=str(tmp_path / "workspace"),
            dsh_home=env["DSH_HOME"],
            env=env,
            initialize_timeout_seconds=120,
            **options,
        )
        try:
            client = await asyncio.to_thread(DshSession, harness, tmp_path / "workspace")
            return (await client.run(*parts)).final_response
        finally:
            await asyncio.to_thread(harness.close)

    return run_sdk


@pytest.fixture
def connect_dsh(env):
    async def connect_dsh(dsh_setup, gearbox, *options):
        dsh_setup.connect(*options or ("--port", gearbox.port))
        env["DEEPSEEK_BASE_URL"] = os.environ.get("DEEPSEEK_BASE_URL", "")
        await gearbox.services.config.reload()

    return connect_dsh


async def test_new_home_connects_and_disconnects(
    connect_dsh, env, dsh_setup, gearbox, second_provider, run_headless
):
    second_provider.default, gearbox.token = "Directly.", "SECRET"
    await gearbox.start()
    await connect_dsh(dsh_setup, gearbox, "--url", f"{gearbox.url}/t/SECRET")
    assert await run_headless() == "Done."
    assert not second_provider.requests
    dsh_setup.disconnect()
    env["DEEPSEEK_BASE_URL"] = second_provider.url
    assert await run_headless() == "Directly."


async def test_existing_profile_sends_same_request(
    connect_dsh, dsh_setup, gearbox, provider, second_provider, run_headless
):
    await gearbox.start(intent={"strategy": "off"})
    await run_headless()
    before = dsh_setup.get_patch_path("headless").read_bytes()
    await connect_dsh(dsh_setup, gearbox)
    await run_headless()
    (direct,), (proxied,) = (
        [request for request in p.requests if request.tools] for p in (second_provider, provider)
    )
    for field in ("model", "system", "tools", "thinking", "output_config", "max_tokens"):
        assert proxied.json[field] == direct.json[field]
    dsh_setup.disconnect()
    assert dsh_setup.get_patch_path("headless").read_bytes() == before


@pytest.mark.parametrize("file", ["profiles/headless/cordis.patch.yml", "settings.yaml"])
async def test_user_base_url_keeps_traffic_and_key(
    connect_dsh, dsh_setup, gearbox, provider, second_provider, run_headless, file
):
    dsh_setup.write_patch("[]\n", "headless")
    row = "llm-deepseek:" if file == "settings.yaml" else "- id: llm-deepseek\r\n  config:"
    (dsh_setup.dsh_home / file).write_bytes(
        f"\ufeff# Mine\r\n{row}\r\n    baseURL: {second_provider.url}/custom\r\n".encode()
    )
    await gearbox.start()
    await connect_dsh(dsh_setup, gearbox)
    await run_headless()
    assert {(request.path, request.headers["x-api-key"]) for request in second_provider.requests} == {
        ("/v1/custom/v1/messages", API_KEY)
    }
    assert not provider.requests
    assert {record["route"] for record in await gearbox.get_records()} == {"dsh"}
    dsh_setup.disconnect()
    assert dsh_setup.get_row(profile="headless")["baseURL"] == f"{second_provider.url}/custom"


@pytest.mark.parametrize("profile", ["sdk", "sdk-minimal"])
async def test_image_for_text_only_model_reaches_gearbox(
    connect_dsh, dsh_setup, gearbox, provider, run_sdk, profile
):
    await gearbox.start()
    await connect_dsh(dsh_setup, gearbox)
    image = make_screenshot("Disk quota exceeded")
    assert await run_sdk("Look", image, model="deepseek-v4-pro", profile=profile) == "Done."
    assert "Disk quota exceeded" in provider.last_request.text
    assert not provider.last_request.has_image


async def test_sdk_default_model_receives_image(connect_dsh, dsh_setup, gearbox, provider, run_sdk):
    await gearbox.start()
    await connect_dsh(dsh_setup, gearbox)
    assert await run_sdk("Look", make_screenshot("Disk quota exceeded")) == "Done."
    assert provider.last_request.has_image


@pytest.mark.parametrize("api", list(APIS)[1:])
async def test_custom_provider_keeps_upstream_and_key(
    connect_dsh, dsh_setup, gearbox, provider, second_provider, run_sdk, api
):
    url = second_provider.url.removesuffix("/v1") if api == "anthropic-messages" else second_provider.url
    provider_source = f"{{api: {api}, baseURL: '{url}', apiKeyEnv: MY_KEY, models: [{{id: m1}}]}}"
    dsh_setup.write_patch(
        f"- id: llm-pi-ai\n  config:\n    providers:\n      mine: {provider_source}\n", "sdk"
    )
    await gearbox.start()
    await connect_dsh(dsh_setup, gearbox)
    await run_sdk("Look", make_screenshot("Disk quota exceeded"), provider="mine", model="m1")
    request = second_provider.last_request
    assert request.protocol == APIS[api]
    assert request.path.count("/v1") == 1
    assert not provider.requests
    assert "sk-mine-0123456789" in str(request.headers)
    assert "Disk quota exceeded" in request.text


async def test_script_base_url_bypasses_gearbox(
    connect_dsh, dsh_setup, gearbox, provider, second_provider, run_sdk
):
    await gearbox.start()
    await connect_dsh(dsh_setup, gearbox)
    await run_sdk("Hello", base_url=second_provider.url, api_key="sk-script-0123456789")
    assert second_provider.last_request.headers["x-api-key"] == "sk-script-0123456789"
    assert not provider.requests


async def test_environment_base_url_at_connect_uses_gearbox(
    connect_dsh, dsh_setup, gearbox, second_provider, run_sdk, monkeypatch
):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", second_provider.url)
    await gearbox.start()
    await connect_dsh(dsh_setup, gearbox)
    await run_sdk("Hello", base_url=f"{second_provider.url}/")
    assert second_provider.last_request.headers["x-api-key"] == API_KEY
    assert {record["route"] for record in await gearbox.get_records()} == {"dsh"}


@pytest.mark.parametrize("search_key", [None, "sk-search-0123456789"])
async def test_web_search_never_gets_a_script_key(
    connect_dsh, dsh_setup, gearbox, second_provider, run_sdk, env, search_key
):
    env |= {"DEEPSEEK_SEARCH_API_KEY": search_key} if search_key else {}
    await gearbox.start(upstream={"api_key_env": "ROUTE_KEY"})
    await connect_dsh(dsh_setup, gearbox)
    second_provider.enqueue_replies(make_tool_call("web_search", queries=["weather"]))
    await run_sdk("Search", base_url=second_provider.url, api_key="sk-script-0123456789")
    search_keys = [
        request.headers["x-api-key"] for request in second_provider.requests if "/search/" in request.path
    ]
    assert search_keys == ([search_key] if search_key else [])
    assert search_key or "DEEPSEEK_SEARCH_API_KEY" in second_provider.last_request.newest


async def test_web_search_keeps_a_deepseek_key(
    connect_dsh, dsh_setup, gearbox, provider, second_provider, run_sdk, monkeypatch
):
    monkeypatch.setenv("ROUTE_KEY", "sk-route-0123456789")
    await gearbox.start(upstream={"api_key_env": "ROUTE_KEY"})
    await connect_dsh(dsh_setup, gearbox)
    provider.enqueue_replies(make_tool_call("web_search", queries=["weather"]))
    await run_sdk("Search")
    assert [request.headers["x-api-key"] for request in second_provider.requests] == [API_KEY]


async def test_dsh_ignores_merge_keys(connect_dsh, dsh_setup, gearbox, second_provider, run_sdk):
    dsh_setup.write_patch(
        f"- id: llm-deepseek\n  config:\n    <<: {{baseURL: '{second_provider.url}/merged'}}\n", "sdk"
    )
    await run_sdk("Hello")
    assert second_provider.last_request.path == "/v1/messages"
    await gearbox.start()
    await connect_dsh(dsh_setup, gearbox)
    assert await run_sdk("Hello") == "Done."


async def test_launch_hint_starts_dsh_on_default_home(dsh_setup, gearbox, env, tmp_path, monkeypatch):
    user_home = tmp_path / "user's home"
    monkeypatch.setenv("HOME", str(user_home))
    monkeypatch.delenv("DSH_HOME")
    await gearbox.start()
    export_command = dsh_setup.connect("--port", gearbox.port).splitlines()[-1].split("`")[1]
    process = await asyncio.create_subprocess_exec(
        *(
            "sh",
            "-c",
            f'{export_command}; exec "$0" --profile headless Hello',
            Path(sys.executable).with_name("dsh"),
        ),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        cwd=tmp_path / "workspace",
        env=os.environ | env | {"HOME": str(user_home), "DSH_HOME": "", "DEEPSEEK_BASE_URL": ""},
    )
    assert (await process.communicate())[0].strip() == b"Done."
    assert await gearbox.get_records()
