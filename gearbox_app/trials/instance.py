"""A private Gearbox instance with routes for each arm, isolated from the user's sessions and records."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from gearbox_app.trials import TrialError, child, json_file
from gearbox_app.trials.arms import Arm
from gearbox_app.trials.trial_config import TrialConfig
from policies.learned.active_runs import RunOutcome, get_history_path
from proxy.config.errors import ConfigError
from proxy.config.loader import load_config
from proxy.config.paths import ADDRESS_FILE
from proxy.pipeline.stage import load_installed_stages

DEFAULT_ROUTE = "default"


def write_config(
    trial_config: TrialConfig, arms: Mapping[str, Arm], directory: Path
) -> tuple[Path, dict[str, str]]:
    """Writes the config file and returns its path and each arm's route name.

    The first arm replaces the default route, so that no route keeps the default DeepSeek upstream.
    """
    config_path, route_names = directory / "config.yaml", {}
    routes: dict[str, object] = {}
    for index, (name, arm) in enumerate(arms.items()):
        route = route_names[name] = f"arm-{index}" if index else DEFAULT_ROUTE
        routes |= trial_config.build_arm_routes(arm, route)
        json_file.write_json(config_path, {"routes": routes})
        try:
            load_config(config_path, load_installed_stages())
        except ConfigError as error:
            # The user wrote neither the file nor the `routes.NAME` prefix of the key.
            details = (f"{'.'.join(map(str, item.key[2:]))}: {item.message}" for item in error.problems)
            raise TrialError(f"Arm {name!r}: {'; '.join(details)}") from None
        runs = [
            RunOutcome(id=1, status="activated", binding=binding, candidate=text)
            for binding, text in arm.instructions
        ]
        json_file.write_json(get_history_path(directory, route), {"runs": runs})
    return config_path, route_names


@asynccontextmanager
async def run_instance(config_path: Path) -> AsyncIterator[str]:
    """Starts the instance and yields its base URL. Its data directory is the parent of `config_path`."""
    directory, log_path, address_path = (
        str(config_path.parent),
        config_path.with_name("serve.log"),
        config_path.with_name(ADDRESS_FILE),
    )
    address_options = ("--host", "127.0.0.1", "--port", "0")
    process = await child.spawn_process(
        ["serve", *address_options, "--config", str(config_path), "--data-dir", directory], log_path
    )
    try:
        yield await child.wait_until_started(
            process, log_path, lambda: address_path.read_text() if address_path.exists() else None
        )
    finally:
        await child.stop_process(process)
