"""Runs `gearbox` as a user would."""

import asyncio
import json
import socket
import sys
from contextlib import contextmanager
from typing import NamedTuple

import structlog
from typer.testing import CliRunner

from gearbox_app.cli import app


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def error_line(self):
        """Asserts that the command failed with one line on stderr and no other output, and returns it."""
        assert (self.status, self.stdout, self.stderr.count("\n")) == (1, "", 1), self
        return self.stderr


def invoke_cli(*arguments):
    """Runs the CLI with `color=True`, so that escape sequences are kept as on a terminal."""
    logging = structlog.get_config()
    # A server in the test's process would log into the command's output.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    try:
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, color=True)
    finally:
        structlog.configure(**logging)
    return CommandResult(result.exit_code, result.stdout, result.stderr)


async def run_cli(*arguments):
    """Runs the CLI in a thread, so that the test's servers can respond."""
    return await asyncio.to_thread(invoke_cli, *arguments)


async def run_process(*arguments, python=()):
    pipe = asyncio.subprocess.PIPE
    command = sys.executable, *python, "-m", "gearbox_app", *map(str, arguments)
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(), 60)
    finally:
        if process.returncode is None:
            process.kill()
    return CommandResult(process.returncode, stdout.decode(), stderr.decode())


@contextmanager
def reserve_closed_port():
    """Yields a port that refuses connections. It stays bound, so that no other process can take it."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield reserved_socket.getsockname()[1]
