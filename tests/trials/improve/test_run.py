"""Tests `gearbox improve` with real DSH and a scripted model."""

import asyncio
import json
from functools import partial

import psutil
import pytest

from gearbox_app.trials import TrialError
from gearbox_app.trials.improve import run as run_module
from gearbox_app.trials.improve.gate import Gate
from gearbox_app.trials.improve.history import HistoryFile, Run, RunHistory
from gearbox_app.trials.task import BUILT_IN_TASKS_DIRECTORY, load_tasks
from gearbox_app.trials.trial_config import find_route
from policies.learned.binding import Binding
from policies.learned.options import LearnedOptions, get_learned_options
from tests.support.gearbox import wait_until
from tests.support.replies import ScriptedReply
from tests.trials.samples import (
    PROPOSED_INSTRUCTION,
    activate_instruction,
    invoke_cli,
    is_alive,
    reply_as_coder,
    write_tasks,
)

pytestmark = pytest.mark.sandbox

BINDING = Binding("upstream", "model", "high")


async def test_instruction_is_learned_served_and_rolled_back(
    make_trial_config, gearbox, provider, tmp_path, monkeypatch
):
    # Two TEST tasks keep this test short but cannot exclude any decrease in pass rate, so the margin is
    # widened. test_gate.py tests the real margin.
    monkeypatch.setattr(run_module, "Gate", partial(Gate, margin=2))
    provider.default, tasks = reply_as_coder, load_tasks(write_tasks(tmp_path, 4))
    trial_config = make_trial_config()
    activate_instruction(gearbox, "The incumbent.")

    run = await run_module.run_improvement(
        trial_config, tasks, LearnedOptions(rounds=1, repeats=1), "command", lambda run: None
    )

    assert (run.status, run.incumbent, run.candidate) == ("activated", "The incumbent.", PROPOSED_INSTRUCTION)
    assert run.test.cost.estimate == pytest.approx(2 / 3)
    calls = {phase: cost.spend.model_calls for phase, cost in run.phases.items()}
    assert calls == {"train": 3, "propose": 1, "validation": 5, "test": 10}
    assert sum(cost.charged for cost in run.phases.values()) == pytest.approx(run.charged)
    (proposal,) = (request for request in provider.requests if not request.tools)
    assert [task.name for task in tasks if task.name in proposal.text] == run.split.train
    assert "call bash" in proposal.text
    trial_requests = [request for request in provider.requests if request.tools]
    assert all(
        (PROPOSED_INSTRUCTION in request.system) != ("The incumbent." in request.system)
        for request in trial_requests
    )

    await gearbox.launch()
    await gearbox.create_client("messages", effort="high").send_message("Hello")
    assert provider.last_request.system.endswith(PROPOSED_INSTRUCTION)
    assert PROPOSED_INSTRUCTION in (await invoke_cli(gearbox, "improve", "status")).output
    assert (await invoke_cli(gearbox, "improve", "rollback")).exit_code == 0
    status = json.loads((await invoke_cli(gearbox, "improve", "status", "--json")).output)
    assert [active["text"] for active in status["active"]] == ["The incumbent."]
    assert [run["status"] for run in status["runs"]] == ["rolled-back", "activated"]


async def test_cancel_stops_workers_and_keeps_incumbent(start_command, gearbox, provider):
    activate_instruction(gearbox, "The incumbent.")
    provider.default = lambda request: asyncio.Event().wait()
    process = await start_command("improve", "start", "--json")
    await wait_until(lambda: provider.requests, timeout_seconds=60)
    workers = psutil.Process(process.pid).children(recursive=True)
    assert "cancel it first" in (await invoke_cli(gearbox, "improve", "rollback")).output

    assert (await invoke_cli(gearbox, "improve", "cancel")).exit_code == 0

    await wait_until(lambda: provider.last_request.closed.is_set() and not any(map(is_alive, workers)))
    run = json.loads((await process.communicate())[0])
    assert (process.returncode, run["status"]) == (130, "cancelled")
    assert run["phases"]["train"]["charged"] == run["charged"] > 0
    spend = run["phases"]["train"]["spend"]
    assert (spend["model_calls"], spend["output_tokens"], spend["cost"]) == (1, None, None)
    assert [
        run.id for run in HistoryFile(gearbox.data_dir, "default").read_history().get_active_runs().values()
    ] == [1]


async def test_run_over_budget_keeps_incumbent(make_trial_config, gearbox, provider):
    activate_instruction(gearbox, "The incumbent.")
    run = await run_module.run_improvement(
        make_trial_config(),
        load_tasks(BUILT_IN_TASKS_DIRECTORY),
        LearnedOptions(budget=0.001),
        "command",
        lambda run: None,
    )
    assert (run.status, run.charged, provider.requests) == ("over-budget", 0, [])
    assert (
        HistoryFile(gearbox.data_dir, "default").read_history().get_instruction(run.binding)
        == "The incumbent."
    )


async def test_run_stops_after_train_if_projected_cost_exceeds_budget(
    make_trial_config, provider, tmp_path, monkeypatch
):
    monkeypatch.setattr(run_module, "Gate", partial(Gate, margin=2))
    provider.default = ScriptedReply("Done.", usage=(100_000, 0, 20))
    tasks = load_tasks(write_tasks(tmp_path, 4))
    run = await run_module.run_improvement(
        make_trial_config(), tasks, LearnedOptions(budget=0.2), "command", lambda run: None
    )
    assert (run.status, run.candidate, len(provider.requests)) == ("over-budget", None, 1)
    assert "16 more episodes at $0.0300" in run.reason
    assert "budget of about $0.55" in run.reason


async def test_plan_run_rejects_too_few_tasks(gearbox, provider, tmp_path):
    gearbox.write_config(learned={"tasks": write_tasks(tmp_path, 10).name})
    with pytest.raises(TrialError, match="6 TEST tasks are too few"):
        run_module.plan_run(
            RunHistory(),
            BINDING,
            load_tasks(get_learned_options(find_route(gearbox.config_file, "default")).tasks),
        )


def test_each_test_attempt_tightens_gate_until_it_is_impassable():
    tasks, history = load_tasks(BUILT_IN_TASKS_DIRECTORY), RunHistory()
    with pytest.raises(TrialError, match="earlier runs"):
        for index in range(1, 100):
            split, gate = run_module.plan_run(history, BINDING, tasks)
            assert gate.attempt_number == index
            history.runs.append(
                Run(id=index, status="cancelled", binding=BINDING, split=split, candidate="x")
            )
            history.runs.append(Run(id=index, status="rejected", binding=BINDING, split=split))
    assert all(run.split == history.runs[0].split for run in history.runs)
    assert run_module.plan_run(history, Binding("upstream", "another", "high"), tasks)[1].attempt_number == 1
