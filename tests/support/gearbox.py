"""Runs Gearbox for one test, in the test's process or as a subprocess."""

import asyncio
import json
import os
import sys
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from gearbox_app.serve import build_app
from proxy.config.paths import ADDRESS_FILE
from proxy.gateway.gateway import Gateway
from proxy.gateway.live_config import LiveConfig
from proxy.server.access import AccessControl
from proxy.server.app import create_runner
from tests.support.client import FakeClient


async def wait_until(condition, timeout_seconds=20):
    async with asyncio.timeout(timeout_seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


class Gearbox:
    def __init__(self, directory, provider):
        self.config_file, self.data_dir = directory / "config.yaml", directory / "data"
        self.provider = provider
        self.port = 0
        self.token = None
        self.http = aiohttp.ClientSession()
        self.running = False

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def write_config(self, routes=None, top=None, **default_options):
        """Writes the config. Each upstream defaults to the fake provider with `provider: deepseek`."""
        routes = {"default": default_options, **(routes or {})}
        for name, route in routes.items():
            upstream = {"provider": "deepseek", "url": self.provider.url, **route.get("upstream", {})}
            routes[name] = {**route, "upstream": upstream}
        self.config_file.write_text(json.dumps({"routes": routes, **(top or {})}, indent=1))

    async def start(self, routes=None, **default_options):
        self.write_config(routes, **default_options)
        await self.launch()
        return self

    async def configure(self, routes=None, **default_options):
        self.write_config(routes, **default_options)
        await self.services.config.reload()
        assert not self.services.config.error_message

    async def restart(self):
        await self.stop()
        await self.http.close()
        self.http = aiohttp.ClientSession()
        await self.launch()

    async def launch(self):
        self.data_dir.mkdir(exist_ok=True)
        self.services = Gateway(LiveConfig(self.config_file), self.data_dir)
        await self.services.load_state()
        app = build_app(self.services, AccessControl(self.services.config, self.token))
        self._runner = create_runner(app, drain_seconds=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port, self.running = self._runner.addresses[0][1], True

    async def stop(self):
        self.running = False
        await self._runner.cleanup()
        await self.services.close()

    async def close(self):
        await self.http.close()
        if self.running:
            await self.stop()

    def create_client(self, protocol, **options):
        return FakeClient(self, protocol, **options)

    async def get(self, path):
        async with self.http.get(f"{self.url}/gearbox/api/{path}") as response:
            assert response.ok, await response.text()
            return await response.json()

    async def patch(self, session="s1", **changes):
        async with self.http.patch(f"{self.url}/gearbox/api/sessions/{session}", json=changes) as response:
            return response.status, await response.json()

    async def get_records(self):
        """Returns the records, oldest first."""
        return (await self.get("requests?limit=1000"))[::-1]


class GearboxProcess(Gearbox):
    """Runs `gearbox serve` as a subprocess. `stop` sends it SIGKILL."""

    arguments = ()
    env = None

    async def launch(self):
        address_file, self.log = self.data_dir / ADDRESS_FILE, self.config_file.with_name("log.txt")
        address_file.unlink(missing_ok=True)
        options = "--config", self.config_file, "--data-dir", self.data_dir, "--port", str(self.port)
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "gearbox_app", "serve", *options, *self.arguments),
                stdout=log,
                stderr=log,
                env=os.environ | (self.env or {}),
            )
        self.running = True
        await wait_until(
            lambda: (
                self.process.returncode is not None or (address_file.exists() and address_file.read_text())
            )
        )
        assert self.process.returncode is None, self.log.read_text()
        self.base_url = address_file.read_text()
        self.port = urlsplit(self.base_url).port

    async def stop(self):
        self.running = False
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
