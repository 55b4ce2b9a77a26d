"""The supported clients. Connectors are imported on demand, so that `gearbox --help` is fast."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gearbox_app.connect.connector import Connector
    from gearbox_app.connect.launcher import Launcher

CONNECTORS = {
    "dsh": "gearbox_app.connect.dsh.connector:DshConnector",
}
"""The clients that have their own connector. The launcher of any other client is an `Agent`."""
LAUNCHERS = {
    "dsh": "gearbox_app.connect.dsh.launch:DshLauncher",
    "claude": "gearbox_app.connect.agents.claude:ClaudeCode",
    "codex": "gearbox_app.connect.agents.codex:Codex",
    "opencode": "gearbox_app.connect.agents.opencode:OpenCode",
    "pi": "gearbox_app.connect.agents.pi:Pi",
    "qwen": "gearbox_app.connect.agents.qwen:QwenCode",
}
_AGENT_CONNECTOR = "gearbox_app.connect.agents.connector:AgentConnector"


def create_connector(client_name: str) -> Connector:
    connector: Connector = (
        resolve_name(CONNECTORS[client_name])()
        if client_name in CONNECTORS
        else resolve_name(_AGENT_CONNECTOR)(resolve_name(LAUNCHERS[client_name]))
    )
    return connector


def create_launcher(client_name: str, arguments: Sequence[str]) -> Launcher:
    launcher: Launcher = resolve_name(LAUNCHERS[client_name])(arguments)
    return launcher
