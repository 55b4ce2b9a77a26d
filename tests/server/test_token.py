"""When a server on loopback requires its token."""

import asyncio
import os
import socket
import sys

import pytest

from proxy.gateway.live_config import LiveConfig
from proxy.server import access
from proxy.server.peer import get_peer_uid
from tests.cli.commands import run_cli

TOKEN = "token/0123456789"
OTHER_UID = 54321
SESSIONS_PATH = "/gearbox/api/sessions"

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="the peer's uid is checked only on Linux")
requires_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0,
    reason="running a client under another uid needs root on Linux",
)
CLIENT_SCRIPT = """
import encodings.idna, http.client, os, sys
uid, host, port, path = sys.argv[1:]
os.setuid(int(uid))
connection = http.client.HTTPConnection(host, int(port))
connection.request("GET", path, headers={"Host": "localhost"})
print(connection.getresponse().status)
"""


async def get_status_as(uid, host, port, path):
    command = sys.executable, "-c", CLIENT_SCRIPT, str(uid), host, str(port), path
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return int((await process.communicate())[0])


async def get_status(gearbox, url):
    async with gearbox.http.get(url) as response:
        return response.status


@requires_root
@pytest.mark.parametrize(
    ("bind_host", "client_host"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("::1", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("127.0.0.2", "127.0.0.2"),
    ],
)
async def test_only_another_user_needs_the_token(gearbox_process, bind_host, client_host):
    gearbox_process.arguments = "--host", bind_host
    await gearbox_process.start()
    token = (gearbox_process.data_dir / "token").read_text()
    assert await get_status_as(0, client_host, gearbox_process.port, SESSIONS_PATH) == 200
    assert await get_status_as(OTHER_UID, client_host, gearbox_process.port, SESSIONS_PATH) == 401
    assert (
        await get_status_as(OTHER_UID, client_host, gearbox_process.port, f"/t/{token}{SESSIONS_PATH}") == 200
    )
    assert token not in gearbox_process.log.read_text()


@requires_root
async def test_non_root_owner_needs_no_token(gearbox, monkeypatch):
    await gearbox.start()
    monkeypatch.setattr(os, "geteuid", lambda: OTHER_UID)
    assert await get_status_as(OTHER_UID, "127.0.0.1", gearbox.port, SESSIONS_PATH) == 200
    assert await get_status_as(OTHER_UID + 1, "127.0.0.1", gearbox.port, SESSIONS_PATH) == 401


@requires_linux
def test_closed_peer_socket_has_no_uid():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            addresses = client.getsockname(), client.getpeername()
            assert get_peer_uid(*addresses) == os.geteuid()
        assert get_peer_uid(*addresses) is None


@requires_linux
def test_listener_is_not_mistaken_for_the_peer():
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert get_peer_uid(server.getsockname(), server.getsockname()) is None


@requires_linux
async def test_unknown_uid_is_rejected_after_one_lookup_per_connection(gearbox, monkeypatch):
    lookups = []
    monkeypatch.setattr(access, "get_peer_uid", lambda *addresses: lookups.append(addresses))
    await gearbox.start()
    for _ in range(3):
        async with gearbox.http.get(gearbox.url + SESSIONS_PATH) as response:
            assert response.status == 401
            await response.read()
    assert len(lookups) == 1


@requires_linux
def test_token_is_required_where_the_kernel_has_no_lookup(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "is_peer_lookup_available", lambda: False)
    access_control = access.create_access_control(LiveConfig(tmp_path / "config.yaml"), "127.0.0.1", tmp_path)
    assert access_control.required_token == (tmp_path / "token").read_text()


async def test_environment_token_is_required_on_loopback(gearbox_process, protocol):
    gearbox_process.env = {"GEARBOX_TOKEN": TOKEN}
    await gearbox_process.start()
    assert (await gearbox_process.create_client(protocol).send_message("Hello")).status == 401
    assert (
        await gearbox_process.create_client(protocol, headers={"x-gearbox-token": TOKEN}).send_message(
            "Hello"
        )
    ).status == 200


@pytest.mark.slow
async def test_commands_and_dashboard_use_environment_token(gearbox_process):
    gearbox_process.env = {"GEARBOX_TOKEN": TOKEN}
    await gearbox_process.start()
    assert await get_status(gearbox_process, f"{gearbox_process.base_url}/") == 200
    assert (await run_cli("sessions")).status == 0
    findings = (await run_cli("doctor", "--json", "--config", gearbox_process.config_file)).stdout
    assert "runs at" in findings
    assert "needs its token" not in findings


@pytest.mark.parametrize("is_running", [True, False])
async def test_connect_writes_a_base_url_with_the_token(gearbox_process, tmp_path, monkeypatch, is_running):
    gearbox_process.env = {"GEARBOX_TOKEN": TOKEN}
    await gearbox_process.start()
    if not is_running:
        (gearbox_process.data_dir / "address").unlink()
        monkeypatch.setenv("GEARBOX_TOKEN", TOKEN)
    await run_cli("connect", "dsh", "--config", gearbox_process.config_file, "--port", gearbox_process.port)
    assert gearbox_process.base_url in (tmp_path / "dsh-home/profiles/web/cordis.patch.yml").read_text()
