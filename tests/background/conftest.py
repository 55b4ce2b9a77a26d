import json
import os
import sys

import pytest

from tests.cli.commands import run_cli


class Workstation:
    """A config and a data directory with no running server. `default` is a loopback provider."""

    def __init__(self, directory, provider):
        self.directory, self.provider = directory, provider
        self.config_file, self.data_dir = directory / "config.yaml", directory / "data"
        self.write_config()

    def write_config(self, routes=None, **upstream):
        default = {"upstream": {"url": self.provider.url, "protocols": ["chat"], **upstream}}
        self.write_routes({"default": default, **(routes or {})})

    def write_routes(self, routes):
        self.config_file.write_text(json.dumps({"listen": {"port": 0}, "routes": routes}))

    @property
    def url(self):
        return (self.data_dir / "address").read_text()

    def install_program(self, name, source):
        path = self.directory / "bin" / name
        path.write_text(f"#!{sys.executable}\n{source}")
        path.chmod(0o755)


@pytest.fixture
async def workstation(tmp_path, provider, monkeypatch):
    workstation = Workstation(tmp_path, provider)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("GEARBOX_CONFIG", str(workstation.config_file))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    yield workstation
    await run_cli("stop", "--force")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home directory, with no client's variable set and an empty working directory."""
    prefixes = "ANTHROPIC_", "CLAUDE_", "CODEX_", "OPEN", "MOONSHOT_", "PI_", "QWEN_", "XDG_"
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(name)
    for name in ("home", "project/.git"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "home"
