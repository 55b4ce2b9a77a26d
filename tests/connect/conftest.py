import pytest
from ruamel.yaml import YAML

from gearbox_app.connect.dsh.url_switch import UrlSwitch
from tests.cli.commands import invoke_cli


class ConnectHarness:
    """A DSH home and a Gearbox config, neither of which exists at first. Nothing is started."""

    base_url = "http://127.0.0.1:4327"

    def __init__(self, directory):
        self.directory, self.dsh_home, self.config = (
            directory,
            directory / "dsh-home",
            directory / "config.yaml",
        )

    def get_patch_path(self, profile="web"):
        return self.dsh_home / (f"profiles/{profile}" if profile else "") / "cordis.patch.yml"

    def write_patch(self, text, profile="web"):
        self.get_patch_path(profile).parent.mkdir(parents=True, exist_ok=True)
        self.get_patch_path(profile).write_bytes(text.encode())

    def get_row(self, row_id="llm-deepseek", profile="web"):
        rows = YAML(typ="safe").load(self.get_patch_path(profile).read_text(encoding="utf-8-sig"))
        return {row.get("id"): row.get("config") for row in rows}[row_id]

    def evaluate_setting(self, key="baseURL", row_id="llm-deepseek", profile="web"):
        """Returns the value of a setting in the current environment."""
        setting = self.get_row(row_id, profile)[key]
        switch = UrlSwitch.parse(setting)
        return switch.evaluate() if switch else setting

    def read_files(self):
        return {path: path.read_bytes() for path in self.directory.rglob("*") if path.is_file()}

    def run_command(self, command, *options):
        return invoke_cli(command, "dsh", "--config", self.config, *options)

    def connect(self, *options, command="connect"):
        result = self.run_command(command, *options)
        assert result.status == 0, result
        return result.stdout

    def disconnect(self, *options):
        return self.connect(*options, command="disconnect")


@pytest.fixture
def dsh_setup(tmp_path):
    return ConnectHarness(tmp_path)
