"""Tests what a model can access and do during an episode, with real DSH."""

import asyncio
import json
import socket

import pytest

from gearbox_app.trials.arms import Arm
from gearbox_app.trials.budget import Budget
from gearbox_app.trials.episode import Slot
from gearbox_app.trials.runner import ProviderOutageError, open_runner
from gearbox_app.trials.task import load_tasks
from tests.support.replies import ScriptedCall, ScriptedReply, make_tool_call
from tests.trials.samples import write_tasks

pytestmark = pytest.mark.sandbox

CONNECT_COMMAND = """python -c "
import os, socket
for port in {port}, int(os.environ['DEEPSEEK_BASE_URL'].rpartition(':')[2]):
    print('closed' if socket.socket().connect_ex(('127.0.0.1', port)) else 'open')"
"""


async def run_episode(make_trial_config, directory):
    (task,) = load_tasks(directory)
    async with open_runner(make_trial_config, {"arm": Arm()}, Budget(5, make_trial_config.price)) as runner:
        return await runner.run_episode(task, Slot(task.name, 0, "arm"))


async def test_model_cannot_access_key_network_or_task_file(
    make_trial_config, provider, tmp_path, monkeypatch
):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-the-users-key")
    directory = write_tasks(tmp_path, 1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        calls = [
            ScriptedCall(
                "bash",
                {"description": "Connect", "command": CONNECT_COMMAND.format(port=server.getsockname()[1])},
            ),
            ScriptedCall("bash", {"description": "Look", "command": "env; ls -A"}),
            ScriptedCall("read", {"file_path": "/proc/self/environ"}),
            ScriptedCall("read", {"file_path": str(directory / "task-00.toml")}),
        ]
        provider.enqueue_replies(ScriptedReply(calls=calls, thinking="Look around."))
        episode, trace = await run_episode(make_trial_config(), directory)
    results = [json.dumps(block.get("content")) for block in provider.last_request.history[2]["content"]]
    assert r"closed\nclosed" in results[0]
    assert "answer.py" in results[1]
    assert "not found" in results[3]
    assert not any(
        secret in provider.last_request.text for secret in ("sk-the-users-key", "hidden check", "6 * 7")
    )
    assert not {"web_search", "web_fetch", "workflow"} & set(provider.last_request.tools)
    assert not episode.passed
    assert "result: closed closed" in trace


async def test_episode_runs_when_the_child_server_requires_a_token(
    make_trial_config, provider, tmp_path, monkeypatch
):
    monkeypatch.setenv("GEARBOX_TOKEN", "token-0123456789")
    episode, _ = await run_episode(make_trial_config(), write_tasks(tmp_path, 1))
    assert episode.spend.model_calls == 1


async def test_subagent_is_awaited_and_charged(make_trial_config, provider, tmp_path):
    def reply_as_model(request):
        if len(request.history) > 1:
            return "Done."
        if "Fix it for me" in request.text:
            return make_tool_call("bash", description="Fix", command="sleep 0.5; echo VALUE = 42 > answer.py")
        return make_tool_call("subagent", description="Help", prompt="Fix it for me")

    provider.default = reply_as_model
    episode, _ = await run_episode(make_trial_config(), write_tasks(tmp_path, 1))
    assert (episode.passed, episode.spend.model_calls, len(provider.requests)) == (True, 5, 5)


async def test_planned_step_counts_as_step_without_cost(make_trial_config, provider, tmp_path):
    fix = {"description": "Fix", "command": "echo VALUE = 42 > answer.py"}
    plan = ScriptedCall("plan_ahead", {"steps": [{"id": "fix", "tool": "bash", "arguments": fix}]})
    provider.enqueue_replies(
        ScriptedReply(
            calls=[ScriptedCall("bash", {"description": "Look", "command": "ls"}), plan], thinking="Plan."
        )
    )
    episode, _ = await run_episode(make_trial_config(plans={"mode": "on"}), write_tasks(tmp_path, 1))
    assert (episode.passed, episode.steps, episode.spend.model_calls, episode.spend.tokens) == (
        True,
        3,
        2,
        2040,
    )


async def test_timed_out_episode_fails_and_is_charged(make_trial_config, provider, tmp_path):
    provider.enqueue_replies(
        make_tool_call("bash", description="Wait", command="echo VALUE = 42 > answer.py; sleep 50")
    )
    episode, _ = await run_episode(make_trial_config(timeout_seconds=3), write_tasks(tmp_path, 1))
    assert (episode.passed, episode.end_reason, episode.spend.model_calls) == (False, "timeout", 1)


async def test_unresponsive_provider_raises_outage_error(make_trial_config, provider, tmp_path):
    provider.default = lambda request: asyncio.Event().wait()
    with pytest.raises(ProviderOutageError, match="task 'task-00': no response within 3 s"):
        await run_episode(make_trial_config(timeout_seconds=3), write_tasks(tmp_path, 1))
