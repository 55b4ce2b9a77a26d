"""Sample tasks, episodes and a scripted model for the trial tests."""

import asyncio

import psutil
from typer.testing import CliRunner

from gearbox_app.cli import app
from gearbox_app.trials.episode import Episode, Spend
from gearbox_app.trials.improve.history import HistoryFile, Run
from policies.learned.binding import Binding
from tests.support.replies import make_tool_call

PROPOSED_INSTRUCTION = "Do not list files that the task names."

TASK_TEMPLATE = """
prompt = "Make {name} answer 42."
verifier = "from answer import VALUE; assert VALUE == 42  # hidden check"
[files]
"answer.py" = "VALUE = 0"
[solution]
"answer.py" = "VALUE = 6 * 7"
"""


def write_tasks(parent, count):
    directory = parent / "tasks"
    directory.mkdir(exist_ok=True)
    for index in range(count):
        (directory / f"task-{index:02}.toml").write_text(TASK_TEMPLATE.format(name=f"task-{index:02}"))
    return directory


def make_episode(task, arm, *, repeat=0, passed=True, cost=1.0, wall_seconds=10.0, spend=None):
    spend = spend or Spend(
        model_calls=3, output_tokens=int(cost * 1000), cost=cost, min_cost=cost, max_cost=cost
    )
    return Episode(
        task=str(task), repeat=repeat, arm=arm, passed=passed, wall_seconds=wall_seconds, steps=3, spend=spend
    )


def make_arm_episodes(name, tasks=30, *, failing=(), **metrics):
    return [make_episode(task, name, passed=task not in failing, **metrics) for task in range(tasks)]


def reply_as_coder(request):
    """Solves the sample tasks as a scripted model.

    It makes one unnecessary tool call unless its system prompt contains `PROPOSED_INSTRUCTION`, which it also
    proposes.
    """
    if not request.tools:
        return f"I see a needless listing. <instruction>{PROPOSED_INSTRUCTION}</instruction>"
    commands = ["ls"] * (PROPOSED_INSTRUCTION not in request.system) + ["echo VALUE = 42 > answer.py"]
    step_index = sum(message["role"] == "assistant" for message in request.history)
    return (
        make_tool_call("bash", description="Work", command=commands[step_index])
        if step_index < len(commands)
        else "Done."
    )


def activate_instruction(gearbox, text, *, route="default", model="deepseek-flash", effort="high"):
    """Adds an activated run with the instruction `text` to the history of `route`."""
    binding = Binding(gearbox.provider.url, model, effort)
    with HistoryFile(gearbox.data_dir, route).edit_history() as history:
        history.runs.append(
            Run(id=len(history.runs) + 1, status="activated", binding=binding, candidate=text)
        )


async def invoke_cli(gearbox, *arguments):
    """Runs a CLI command in this process. The command must not run an episode."""
    argv = [*map(str, arguments), f"--config={gearbox.config_file}"]
    return await asyncio.to_thread(CliRunner().invoke, app, argv)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
