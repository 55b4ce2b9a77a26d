import asyncio
import sys
from subprocess import PIPE

import pytest

from gearbox_app.trials.sandbox import Sandbox
from gearbox_app.trials.trial_config import TrialConfig, find_route


@pytest.fixture
async def start_command(gearbox):
    """Returns a function that starts `gearbox ARGUMENTS` with a config for the fake provider."""
    processes = []
    gearbox.write_config()

    async def start_process(*arguments):
        argv = [*map(str, arguments), f"--config={gearbox.config_file}"]
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "gearbox_app", *argv, stdout=PIPE, stderr=PIPE
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.fixture
def make_trial_config(gearbox):
    """Returns a function that builds a `TrialConfig` from options for the default route."""

    def make_config(routes=None, *, timeout_seconds=60, **options):
        gearbox.write_config(routes, **options)
        route = find_route(gearbox.config_file, "default")
        return TrialConfig(
            route, "deepseek-flash", "high", timeout_seconds, gearbox.data_dir, None, Sandbox()
        )

    return make_config
