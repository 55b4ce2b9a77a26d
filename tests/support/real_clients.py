"""Runs real coding agents against a loopback URL, headless or in tmux.

Each client gets an empty home directory, a dummy key and no telemetry. Mark a test with the client's
name, and with `tmux` if it calls `open_terminal`.
"""

import asyncio
import json
import os
import shutil
import signal
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, CompletedProcess
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from tests.support.client import API_KEY

TIMEOUT_SECONDS = 120


class RealClient:
    """Edit `environment` and `settings` before a run. `url` is Gearbox's base URL, without `/v1`."""

    program = ""
    headless_arguments = ()
    ready_text = ""
    """A text that the terminal shows when the client accepts input."""

    def __init__(self, directory, url, model="test-model"):
        assert urlsplit(url).hostname == "127.0.0.1", f"url must be on loopback, but is {url}"
        self.home, self.workspace = directory / f"{self.program}-home", directory / "workspace"
        self.home.mkdir(exist_ok=True)
        self.workspace.mkdir(exist_ok=True)
        self.environment = {"HOME": str(self.home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        self.settings = {}
        self.configure(url, model)

    async def run(self, *arguments):
        """Runs one headless turn, and returns a `CompletedProcess` with text output."""
        self.write_settings()
        return await self.run_command(self.program, *self.headless_arguments, *arguments)

    @asynccontextmanager
    async def open_terminal(self, *arguments):
        """Yields a `Terminal` that runs the interactive client on a tmux server of its own."""
        self.write_settings()
        # A socket path has a limit of about 100 bytes, which pytest's `tmp_path` can exceed.
        with TemporaryDirectory() as socket_directory:
            terminal = Terminal(self, Path(socket_directory, "tmux"))
            command = "env", shutil.which(self.program), *arguments
            await terminal.run_tmux("new-session", "-d", "-x", "200", "-y", "60", *command)
            try:
                await terminal.wait_for_text(self.ready_text)
                yield terminal
            finally:
                await terminal.run_tmux("kill-server")

    async def run_command(self, *command):
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self.workspace,
            env=self.environment,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )
        try:
            stdout, stderr = await asyncio.wait_for(process.communicate(), TIMEOUT_SECONDS)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return CompletedProcess(command, process.returncode, stdout.decode(), stderr.decode())

    def write_home_file(self, relative_path, text):
        path = self.home / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class Terminal:
    def __init__(self, client, socket_path):
        self._client, self._socket_path = client, socket_path

    async def run_tmux(self, *arguments):
        result = await self._client.run_command("tmux", "-f", os.devnull, "-S", self._socket_path, *arguments)
        return result.stdout

    async def read_screen(self):
        return await self.run_tmux("capture-pane", "-p", "-J")

    async def send_keys(self, *keys):
        await self.run_tmux("send-keys", *keys)

    async def submit_text(self, text):
        await self.send_keys("-l", "--", text)
        await self.wait_for_text(text.strip()[-30:])
        # Codex treats an Enter directly after fast input as part of a paste.
        await asyncio.sleep(0.5)
        await self.send_keys("Enter")

    async def wait_for_text(self, text, seconds=60):
        """Returns the screen once it contains `text`."""
        screen = ""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while text not in (screen := await self.read_screen()):
                    await asyncio.sleep(0.2)
        assert text in screen, f"{text!r} did not appear within {seconds} s. The screen is:\n{screen}"
        return screen


class ClaudeCode(RealClient):
    program, headless_arguments, ready_text = "claude", ("-p",), "Claude Code v"

    def configure(self, url, model):
        self.environment |= {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": API_KEY,
            "ANTHROPIC_MODEL": model,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [API_KEY[-20:]], "rejected": []},
            "projects": {str(self.workspace): {"hasTrustDialogAccepted": True}},
        }
        self.write_home_file(".claude.json", json.dumps(state))

    def write_settings(self):
        self.write_home_file(".claude/settings.json", json.dumps(self.settings))


class Codex(RealClient):
    """The keys of `settings` are dotted TOML keys."""

    program, headless_arguments, ready_text = "codex", ("exec", "--skip-git-repo-check"), "OpenAI Codex"

    def configure(self, url, model):
        self.environment["TEST_API_KEY"] = API_KEY
        self.settings = {
            "model": model,
            "model_provider": "test",
            "model_providers.test.name": "test",
            "model_providers.test.base_url": f"{url}/v1",
            "model_providers.test.env_key": "TEST_API_KEY",
            "model_providers.test.wire_api": "responses",
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            "feedback.enabled": False,
            # These two features download their catalogues.
            "features.plugins": False,
            "features.apps": False,
            # The daemon would outlive the test and look for updates.
            "features.daemon_auto_start": False,
            "features.daemon_updates": False,
            # Without this entry, Codex offers a newer model before it accepts input.
            'notice.model_migrations."gpt-5.5"': "gpt-6-sol",
            f'projects."{self.workspace}".trust_level': "trusted",
        }

    def write_settings(self):
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in self.settings.items()]
        self.write_home_file(".codex/config.toml", "".join(lines))


class OpenCode(RealClient):
    program, headless_arguments, ready_text = "opencode", ("run",), "Ask anything"

    def configure(self, url, model):
        for feature in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"):
            self.environment[f"OPENCODE_DISABLE_{feature}"] = "1"
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": API_KEY},
            "models": {model: {}},
        }
        self.settings = {"provider": {"test": provider}, "model": f"test/{model}", "share": "disabled"}

    def write_settings(self):
        self.write_home_file(".config/opencode/opencode.json", json.dumps(self.settings))


class Pi(RealClient):
    """`settings` is the content of models.json."""

    program, headless_arguments, ready_text = "pi", ("-p",), "escape"

    def configure(self, url, model):
        self.environment |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}
        provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": API_KEY}
        self.settings = {"providers": {"test": provider | {"models": [{"id": model}]}}}
        defaults = {"defaultProvider": "test", "defaultModel": model}
        self.write_home_file(".pi/agent/settings.json", json.dumps(defaults))

    def write_settings(self):
        self.write_home_file(".pi/agent/models.json", json.dumps(self.settings))


class QwenCode(RealClient):
    program, headless_arguments, ready_text = "qwen", ("-p",), "Type your message"

    def configure(self, url, model):
        self.environment |= {"TEST_API_KEY": API_KEY, "QWEN_CODE_MODELS_DEV": "off"}
        self.settings = {
            "modelProviders": {"openai": [{"id": model, "baseUrl": f"{url}/v1", "envKey": "TEST_API_KEY"}]},
            "model": {"name": model},
            "security": {"auth": {"selectedType": "openai"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False},
        }

    def write_settings(self):
        self.write_home_file(".qwen/settings.json", json.dumps(self.settings))
