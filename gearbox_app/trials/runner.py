"""Runs episodes.

Each runs real DSH in a new sandboxed workspace against a private Gearbox instance, and then runs the
verifier.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from gearbox_app.trials import TrialError, instance
from gearbox_app.trials.agent import SandboxedAgent, TurnResult
from gearbox_app.trials.arms import Arm
from gearbox_app.trials.budget import Budget
from gearbox_app.trials.episode import Episode, Slot
from gearbox_app.trials.meter import Meter
from gearbox_app.trials.pricing import build_pricings
from gearbox_app.trials.relay import Relay
from gearbox_app.trials.task import Task, open_workspace
from gearbox_app.trials.trial_config import TrialConfig
from gearbox_app.trials.verifier import verify_workspace


class ProviderOutageError(TrialError):
    """The provider gave no usable response during an episode."""

    def __init__(self, route: str, task: str, error_message: str) -> None:
        super().__init__(f"Route {route!r} is not responding on task {task!r}: {error_message}")
        self.kind = error_message.partition(":")[0]
        """The error without the provider's message, which may contain a request ID."""


@dataclass(frozen=True)
class EpisodeRunner:
    trial_config: TrialConfig
    budget: Budget
    http: aiohttp.ClientSession
    routes: dict[str, str]
    arms: Mapping[str, Arm]

    def create_meter(self, arm: str) -> Meter:
        config, route_name = self.trial_config, self.routes[arm]
        pricings = build_pricings(config.list_prices(self.arms.values()))
        names = config.get_private_names(self.arms[arm], route_name)
        return Meter(self.http, route_name, self.budget, {names[name]: pricings[name] for name in names})

    async def run_episode(
        self, task: Task, slot: Slot, meter: Meter | None = None
    ) -> tuple[Episode, list[str]]:
        """Runs `task` and returns the episode and its trace.

        An outage or an exceeded budget raises an error, because neither is evidence about the arm.
        """
        meter = meter or self.create_meter(slot.arm)
        async with open_workspace(task.files) as workspace:
            turn = await self._run_turn(task, workspace, Relay(meter))
            if not meter.spend.model_calls and turn.end_reason != "completed":
                raise TrialError(f"DSH ended ({turn.end_reason}) before it had called the model")
            passed = turn.end_reason != "timeout" and await verify_workspace(
                self.trial_config.sandbox, task, workspace
            )
        episode = Episode(
            task=slot.task,
            repeat=slot.repeat,
            arm=slot.arm,
            passed=passed,
            end_reason=turn.end_reason,
            wall_seconds=turn.wall_seconds,
            steps=turn.step_count,
            spend=meter.spend,
        )
        return episode, turn.trace

    async def _run_turn(self, task: Task, workspace: Path, relay: Relay) -> TurnResult:
        trial_config = self.trial_config
        agent = SandboxedAgent(
            trial_config.sandbox, trial_config.client_model, trial_config.effort, trial_config.timeout_seconds
        )
        turn_task = asyncio.create_task(agent.run_turn(task.prompt, workspace, relay.start_server))
        try:
            await asyncio.wait((turn_task, relay.fatal_error), return_when=asyncio.FIRST_COMPLETED)
        finally:
            is_finished = turn_task.done()
            turn_task.cancel()
            await asyncio.wait([turn_task])
            await relay.close(drain=is_finished)
        if relay.fatal_error.done():
            raise relay.fatal_error.result()
        turn = turn_task.result()
        if relay.upstream_error and turn.end_reason != "completed":
            raise ProviderOutageError(trial_config.route.name, task.name, relay.upstream_error)
        if turn.end_reason == "timeout" and not relay.has_response:
            raise ProviderOutageError(
                trial_config.route.name, task.name, f"no response within {trial_config.timeout_seconds:g} s"
            )
        return turn


@asynccontextmanager
async def open_runner(
    trial_config: TrialConfig, arms: Mapping[str, Arm], budget: Budget
) -> AsyncIterator[EpisodeRunner]:
    with TemporaryDirectory(prefix="gearbox-trial-") as directory:
        config_path, routes = await asyncio.to_thread(
            instance.write_config, trial_config, arms, Path(directory)
        )
        async with (
            instance.run_instance(config_path) as url,
            aiohttp.ClientSession(f"{url}/", timeout=aiohttp.ClientTimeout()) as http,
        ):
            yield EpisodeRunner(trial_config, budget, http, routes, arms)
