import json
import os
import time

import pytest

from proxy.providers.api_keys import parse_key_file
from tests.support.provider import make_error_reply
from tests.support.real_clients import ClaudeCode
from tests.support.recipes import read_recipe

KEYS = {f"KEY_{letter}": f"sk-pool-secret-{letter}" for letter in "ABC"}
KEY_A, KEY_B, KEY_C = KEYS.values()
POOL = {"api_key_env": ["KEY_A", "KEY_B"]}


@pytest.fixture(autouse=True)
def _set_key_variables(monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)


def get_key(request):
    return request.headers["authorization"].removeprefix("Bearer ")


def list_keys(provider):
    return list(map(get_key, provider.requests))


async def get_key_states(gearbox):
    keys = (await gearbox.get("health"))["routes"]["default"]["keys"]
    return [{name: key[name] for name in ("label", "state", "cooldown_until")} for key in keys]


async def test_recipe_spreads_sessions_and_reads_the_key_file(gearbox, provider, tmp_path):
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/glm").write_bytes(f"\ufeff# Team\r\n\r\n {KEY_C} # mine\r\n".encode())
    await gearbox.start(read_recipe("keys.md", "Key pools"))
    first, second = (gearbox.create_client("chat", session=name) for name in ("s1", "s2"))
    for client in (first, second, second, first, gearbox.create_client("chat", base="/r/glm")):
        await client.send_message("Hello")
    assert list_keys(provider) == [KEY_A, KEY_B, KEY_B, KEY_A, KEY_C]


@pytest.mark.parametrize("status", [401, 402, 429])
async def test_rejection_moves_the_session_before_fallback(
    gearbox, provider, second_provider, protocol, streamed, status
):
    await gearbox.start(
        {"spare": {"upstream": {"url": second_provider.url}}}, fallback=["spare"], upstream=POOL
    )
    provider.enqueue_replies(make_error_reply(status, "No", **{"Retry-After": "0"}))
    client = gearbox.create_client(protocol, stream=streamed)
    assert (await client.send_message("Hello")).text == "Done."
    await client.send_message("Again")
    assert list_keys(provider) == [KEY_A, KEY_B, KEY_B]
    assert not second_provider.requests


async def test_affinity_survives_a_kill_and_a_pool_edit(gearbox_process, provider):
    gearbox = await gearbox_process.start(upstream={"api_key_env": "KEY_B"})
    client = gearbox.create_client("chat")
    await client.send_message("Hello")
    await gearbox.stop()
    gearbox.write_config(upstream={"api_key_env": ["KEY_C", "KEY_A", "KEY_B"]})
    await gearbox.restart()
    await client.send_message("Again")
    assert list_keys(provider) == [KEY_B, KEY_B]
    assert not any(
        b"pool-secret" in file.read_bytes() for file in (gearbox.log, *gearbox.data_dir.glob("*.*"))
    )


async def test_subagent_uses_the_key_of_its_parent(gearbox, provider):
    await gearbox.start(upstream=POOL)
    for agent_headers in ({}, {"x-claude-code-agent-id": "child"}):
        headers = {"x-claude-code-session-id": "s1", "user-agent": "claude-cli/2.1.0", **agent_headers}
        await gearbox.create_client("messages", session=None, headers=headers).send_message("Search")
    assert list_keys(provider) == [KEY_A, KEY_A]


async def test_cooldown_follows_retry_after(gearbox, provider):
    await gearbox.start(upstream=POOL)
    provider.enqueue_replies(make_error_reply(429, "Slow down", **{"Retry-After": "7200"}))
    for name in ("s1", "s2", "s3"):
        await gearbox.create_client("chat", session=name).send_message("Hello")
    assert list_keys(provider) == [KEY_A, KEY_B, KEY_B, KEY_B]
    assert await get_key_states(gearbox) == [
        {
            "label": "KEY_A",
            "state": "rate_limited",
            "cooldown_until": pytest.approx(time.time() + 7200, abs=600),
        },
        {"label": "KEY_B", "state": "ready", "cooldown_until": None},
    ]


async def test_moved_sessions_take_the_keys_in_turn(gearbox, second_provider):
    await gearbox.start({"deep": {"upstream": POOL | {"url": second_provider.url}}})
    for name in ("s1", "s2"):
        client = gearbox.create_client("chat", session=name)
        await client.send_message("Hello")
        await client.send_message("/route deep\nGo on")
    assert list_keys(second_provider) == [KEY_A, KEY_B]


async def test_success_ends_a_cooldown(gearbox, provider):
    await gearbox.start(upstream=POOL)
    first, second = (gearbox.create_client("chat", session=name) for name in ("s1", "s2"))
    provider.enqueue_replies(*[make_error_reply(402, "Insufficient Balance")] * 2)
    await first.send_message("Hello")
    await first.send()
    assert [key["state"] for key in await get_key_states(gearbox)] == ["ready", "exhausted"]
    await second.send_message("Hello")
    assert list_keys(provider) == [KEY_A, KEY_B, KEY_A, KEY_A]


async def test_exhausted_pool_falls_back(gearbox, provider, second_provider):
    await gearbox.start(
        {"spare": {"upstream": {"url": second_provider.url}}}, fallback=["spare"], upstream=POOL
    )
    provider.enqueue_replies(make_error_reply(429, "Slow down"), make_error_reply(401, "Invalid key"))
    assert (await gearbox.create_client("chat").send_message("Hello")).applied["fallback"] == "spare"


async def test_error_contains_no_key(gearbox, provider, protocol):
    await gearbox.start(upstream=POOL)
    provider.default = make_error_reply(401, f"Invalid: {KEY_A} {KEY_B}")
    reply = await gearbox.create_client(protocol).send_message("Hello")
    assert reply.status == 401
    assert b"pool-secret" not in reply.data


async def test_relayed_request_tries_the_next_key(gearbox, provider):
    await gearbox.start(upstream=POOL)
    provider.enqueue_replies(make_error_reply(429, "Slow down"))
    async with gearbox.http.post(f"{gearbox.url}/v1/embeddings", json={"model": "m"}) as response:
        assert response.status == 200
    assert list(map(get_key, provider.other_requests)) == [KEY_A, KEY_B]


async def test_key_file_is_reloaded(gearbox, provider, tmp_path):
    key_file, client = tmp_path / "pool", gearbox.create_client("chat")
    await gearbox.start(upstream={"api_key_file": "pool"})
    assert "cannot read" in (await client.send_message("Hello")).error
    key_file.write_text(KEY_C)
    await gearbox.services.config.reload()
    await client.send()
    assert list_keys(provider) == [KEY_C]
    assert os.name != "posix" or key_file.stat().st_mode & 0o077 == 0
    assert KEY_C not in json.dumps(await gearbox.get("health"))
    key_file.unlink()
    await gearbox.services.config.reload()
    assert (await client.send_message("Again")).status == 401


@pytest.mark.parametrize("line", ["MY_KEY=secret", '"secret"', "secret,other", "my secret", "secret\u200b"])
def test_malformed_line_is_reported_without_its_text(tmp_path, line):
    with pytest.raises(ValueError, match="line 2 of") as error:
        parse_key_file(tmp_path.parent / "pool", f"{KEY_A}\n{line}")
    assert "secret" not in str(error.value)


def reject_first_key(request):
    return make_error_reply(429, "Slow down")(request) if get_key(request) == KEY_A else "Pooled."


@pytest.mark.claude
async def test_real_claude_code_gets_the_reply_of_the_next_key(gearbox, provider, tmp_path):
    await gearbox.start(upstream=POOL)
    provider.default = reject_first_key
    assert "Pooled." in (await ClaudeCode(tmp_path, gearbox.url).run("Hello")).stdout
    assert list_keys(provider)[:2] == [KEY_A, KEY_B]


@pytest.mark.dsh
async def test_real_dsh_stays_on_the_next_key(gearbox, provider, tmp_path):
    from tests.support.dsh import start_dsh

    await gearbox.start(upstream=POOL)
    provider.default = reject_first_key
    async with start_dsh(tmp_path, gearbox.url) as dsh:
        await dsh.run("Hello")
        await gearbox.restart()
        await dsh.run("Again")
    assert [get_key(request) for request in provider.requests if request.tools] == [KEY_A, KEY_B, KEY_B]
