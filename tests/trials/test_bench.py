"""Tests the `gearbox bench` command with real DSH and a scripted model."""

import asyncio
import json
import signal
from dataclasses import replace

import psutil
import pytest

from gearbox_app.trials.arms import Arm
from gearbox_app.trials.bench import Bench
from gearbox_app.trials.report import build_notes
from gearbox_app.trials.runner import ProviderOutageError
from gearbox_app.trials.task import load_tasks
from tests.support.gearbox import wait_until
from tests.support.provider import make_error_reply
from tests.support.replies import make_tool_call
from tests.trials.samples import activate_instruction, invoke_cli, is_alive, reply_as_coder, write_tasks

pytestmark = pytest.mark.sandbox


async def test_bench_resumes_after_interrupt(start_command, provider, gearbox, tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-the-users-key")
    provider.default = reply_as_coder
    provider.enqueue_replies(
        reply_as_coder, reply_as_coder, reply_as_coder, lambda request: asyncio.Event().wait()
    )
    arguments = "bench", "--arms=off,max", "--limit=1", f"--tasks={write_tasks(tmp_path, 3)}", "--json"

    first_process = await start_command(*arguments)
    await wait_until(lambda: len(provider.requests) == 4, timeout_seconds=60)
    workers = psutil.Process(first_process.pid).children(recursive=True)
    first_process.send_signal(signal.SIGINT)
    partial_report = json.loads((await first_process.communicate())[0])
    assert (first_process.returncode, [arm["runs"] for arm in partial_report["arms"].values()]) == (
        130,
        [1, 0],
    )
    assert partial_report["charged"] > partial_report["arms"]["off"]["cost"]
    await wait_until(lambda: not any(map(is_alive, workers)))

    second_process = await start_command(*arguments, f"--html={tmp_path / 'report.html'}")
    output, progress = await second_process.communicate()
    report = json.loads(output)
    assert (second_process.returncode, len(provider.requests)) == (0, 7)
    assert b"2/2" in progress
    assert report["verdict"] == {"max": "inconclusive"}
    for arm in report["arms"].values():
        assert (arm["runs"], arm["passed"], arm["steps"], arm["model_calls"]) == (1, 1, 3, 3)
        assert (arm["fresh_tokens"], arm["cached_tokens"], arm["output_tokens"]) == (300, 2700, 60)
        assert arm["cost"] == pytest.approx((300 * 0.3 + 2700 * 0.006 + 60 * 1.2) / 1e6)
    assert report["charged"] == pytest.approx(partial_report["charged"] + report["arms"]["max"]["cost"])
    assert [request.effort for request in provider.requests] == ["high"] * 3 + ["low"] * 4
    assert {request.headers["x-api-key"] for request in provider.requests} == {"sk-the-users-key"}
    assert "max against off" in (tmp_path / "report.html").read_text()
    assert not [
        *gearbox.data_dir.glob("*.db"),
        *gearbox.data_dir.glob("bench/*.json"),
        *tmp_path.glob("dsh-home"),
    ]


async def test_cap_stops_model_with_unknown_price_and_usage(start_command, provider, gearbox):
    gearbox.write_config(upstream={"provider": None, "protocols": ["chat"]})
    provider.default = lambda request: replace(
        make_tool_call("bash", description="Look", command="ls"), usage=None
    )
    process = await start_command("bench", "--limit=1", "--budget=2.5", "--model=nameless", "--json")
    report = json.loads((await process.communicate())[0])
    assert process.returncode == 3
    assert 0 < report["charged"] <= 2.5
    assert 0 < len(provider.requests) < 10
    assert "no `price`" in report["stopped"]


async def test_rejected_key_stops_bench_without_failing_tasks(start_command, provider):
    provider.default = make_error_reply(401, "That key is wrong")
    process = await start_command("bench", "--limit=5")
    output, error_output = await process.communicate()
    assert (process.returncode, output, len(provider.requests)) == (1, b"", 1)
    assert b"status 401" in error_output
    assert b"That key is wrong" in error_output


async def test_always_rejected_task_is_dropped_except_during_outage(make_trial_config, provider, tmp_path):
    trial_config, tasks = make_trial_config(), load_tasks(write_tasks(tmp_path, 2))

    async def run_bench():
        bench = Bench(trial_config, {"a": Arm(), "b": Arm()}, tasks, repeats=1, cap=5)
        await bench.run(lambda: None)
        return bench.build_report()

    provider.default = make_error_reply(403, "Forbidden")
    for task in ("task-00", "task-01"):
        with pytest.raises(ProviderOutageError, match=f"task '{task}': status 403"):
            await run_bench()

    provider.default = lambda request: (
        make_error_reply(403, "Filtered")(request) if "task-00" in request.text else "Done."
    )
    report = await run_bench()
    assert report.dropped == {"task-00": "status 403"}
    assert [episode.task for episode in report.episodes] == ["task-01"] * 2
    assert "unfinished" not in report.reason["b"]
    assert "'task-00' is excluded" in build_notes(report)[0]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["--arms=off"], "at least two"),
        (["--arms=off,OFF"], "twice"),
        (["--arms=off,fast+max"], "sets the lever 'gear' twice"),
        (["--arms=off,turbo"], "Arm 'turbo': gear.default"),
        (["--arms=off,intnet=direct"], "did you mean 'intent'"),
        (["--arms=off,learned"], "needs a value"),
        (["--arms=learned=off,max+learned=on"], "no instruction is learned for deepseek-flash at effort low"),
        (["--route=defualt"], "did you mean 'default'"),
        (["--route=keyed"], "$NO_SUCH_KEY, which is not set"),
        (["--effort=medium"], "DSH has no effort"),
        (["--budget=nan"], "above 0"),
        (["--html=/no/such/directory/page.html"], "does not exist"),
    ],
)
async def test_invalid_options_are_rejected_before_any_model_call(
    gearbox, provider, arguments, expected_error
):
    gearbox.write_config({"keyed": {"upstream": {"api_key_env": "NO_SUCH_KEY"}}})
    activate_instruction(gearbox, "Be brief.")
    result = await invoke_cli(gearbox, "bench", "--limit=1", *arguments)
    assert result.exit_code in (1, 2)
    assert expected_error in result.output
    assert not provider.requests
