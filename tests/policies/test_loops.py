import itertools
import json

import pytest

from tests.support.images import make_screenshot
from tests.support.provider import assert_prefix_preserved
from tests.support.recipes import read_recipe
from tests.support.replies import make_tool_call

STOP_TEXT, NOTE_TEXT = "[Gearbox] This turn was stopped", "returned the same results"
LIMITS = {"note_after": 2, "stop_after": 4}


def build_step(name="bash", result="same", **arguments):
    return name, arguments, result


LIST_FILES = build_step(command="ls")


async def run_steps(client, provider, steps, prompt="Fix it"):
    """Returns the last reply: Gearbox's stop message, or the model's text after all of `steps`."""
    provider.script.clear()
    provider.enqueue_replies(*(make_tool_call(name, **arguments) for name, arguments, _ in steps))
    reply = await client.send_message(prompt)
    for *_, result in steps:
        if not reply.calls:
            break
        reply = await client.send_tool_results(result)
    provider.script.clear()
    return reply


async def test_default_guard_notes_once_and_stops(gearbox, provider, protocol, streamed):
    client = (await gearbox.start()).create_client(protocol, stream=streamed)
    reply = await run_steps(client, provider, [LIST_FILES] * 20)
    assert reply.text.startswith(STOP_TEXT)
    assert reply.applied["loops"] == "stopped"
    assert [request.text.count(NOTE_TEXT) for request in provider.requests] == [0] * 5 + [1] * 7


async def test_next_message_continues_without_the_stop_message(gearbox, provider, protocol):
    client = (await gearbox.start(loops=LIMITS)).create_client(protocol)
    await run_steps(client, provider, [LIST_FILES] * 4)
    await gearbox.restart()
    await gearbox.configure(loops={"mode": "off"}, commands={"enabled": False})
    assert (await client.send_message("Go on")).text == "Done."
    await gearbox.configure(loops=LIMITS)
    assert (await run_steps(client, provider, [LIST_FILES] * 3)).text == "Done."
    assert "[Gearbox]" not in provider.last_request.text
    assert_prefix_preserved(provider.requests)


async def test_count_survives_retries_and_restarts(gearbox, provider, protocol):
    client = (await gearbox.start(loops=LIMITS)).create_client(protocol)
    provider.default = lambda request: make_tool_call("bash", command="ls")
    await client.send_message("Fix it")
    stops = []
    for _ in range(4):
        client.add_tool_results("same")
        stops.append(STOP_TEXT in (await client.send(keep=False)).text)
        await gearbox.restart()
        stops.append(STOP_TEXT in (await client.send()).text)
    assert stops == [False] * 6 + [True] * 2
    assert provider.last_request.text.count(NOTE_TEXT) == 1


@pytest.mark.parametrize(("length", "expected_count"), [(1, 4), (2, 8), (3, 12), (4, 21)])
async def test_cycle_of_up_to_three_steps_is_stopped(gearbox, provider, length, expected_count):
    client = (await gearbox.start(loops=LIMITS)).create_client("chat")
    await run_steps(client, provider, [build_step(command=f"ls {index}") for index in range(length)] * 5)
    assert len(provider.requests) == expected_count
    assert provider.last_request.text.count(NOTE_TEXT) == (length < 4)


WAITING_CYCLES = [
    [build_step("job_output", job_id="bash-1", wait=True)],
    [build_step("list_agents")],
    [build_step("TaskOutput", task_id="b1")],
    [build_step("BashOutput", bash_id="b1")],
    [build_step("Read", file_path="/tmp/tasks/b1.output")],
    [build_step("write_stdin", session_id=1, chars="")],
    [build_step("wait_agent", targets=["a"])],
    [build_step("exec_command", cmd="sleep 30 && ls dist")],
    [build_step("shell", command=["bash", "-lc", "sleep 5"])],
    [build_step("run_shell_command", command="gh run view 7")],
    [build_step("pwsh", command="Start-Sleep 5")],
    [build_step("Bash", command="cd app && tail -n 20 build.log")],
    [build_step(command="tmux capture-pane -p")],
    [build_step(command="grep -c DONE build.log")],
    [build_step(command="lsof -i :3000")],
    [build_step(command="gh api repos/a/b/actions/runs/1")],
    [build_step(command="aws cloudformation describe-stacks --stack-name app")],
    [build_step(command="sleep 10"), LIST_FILES],
    [build_step("mcp__ci__get_build", '{"status": "running"}', id=7)],
]
PRODUCTIVE_STEPS = [
    [build_step("read", file_path="a.py", offset=index) for index in range(9)],
    [build_step("write_stdin", f"page {index}", chars="f") for index in range(9)],
    [build_step("add_task", description=f"Task {index}") for index in range(9)],
    [build_step("screenshot", [make_screenshot(str(index))]) for index in range(6)],
    [
        step
        for index in range(6)
        for step in (
            build_step("Edit", new_string=str(index)),
            build_step("Bash", "1 failed", command="pytest"),
        )
    ],
]


@pytest.mark.parametrize("steps", [cycle * 5 for cycle in WAITING_CYCLES] + PRODUCTIVE_STEPS)
async def test_waiting_and_progress_are_not_repeats(gearbox, provider, steps):
    client = (await gearbox.start(loops=LIMITS)).create_client("messages")
    assert (await run_steps(client, provider, steps)).text == "Done."
    assert NOTE_TEXT not in provider.last_request.text


@pytest.mark.parametrize(
    "steps",
    [
        [
            build_step(result=template.replace("N", str(index)), command="ls", description=f"Try {index}")
            for index in range(4)
        ]
        for template in (
            "Chunk ID: aN\nWall time: 0.N seconds\nProcess exited with code 0\nOutput:\na",
            "Exit Code: 0\nProcess Group PGID: 10N",
            "a\n\n<system-reminder>N tokens left</system-reminder>",
            "Output too large. Full output saved to: /tmp/N.txt",
        )
    ]
    + [
        [build_step(command="grep -rn sleep src")] * 4,
        [build_step(command="grep -rn console.log src")] * 4,
        [build_step(command="grep -n 'console.log' app.js")] * 4,
        [build_step("write", file_path="a.sh", content="sleep 5")] * 4,
        [build_step("screenshot", [make_screenshot("0")])] * 4,
    ],
)
async def test_repeat_is_detected(gearbox, provider, protocol, steps):
    client = (await gearbox.start(loops=LIMITS)).create_client(protocol)
    assert STOP_TEXT in (await run_steps(client, provider, steps)).text


@pytest.mark.parametrize(
    ("template", "is_stopped"),
    [("ls()", True), ("ls(N)", False), ("await tools.write_stdin({session_id: 1})", False)],
)
async def test_custom_tool_is_compared_by_its_input(gearbox, template, is_stopped):
    client = (await gearbox.start(loops=LIMITS)).create_client("responses")
    client.add_message("Fix it")
    for index in map(str, range(4)):
        client.history += [
            {
                "type": "custom_tool_call",
                "call_id": index,
                "name": "exec",
                "input": template.replace("N", index),
            },
            {"type": "custom_tool_call_output", "call_id": index, "output": "same"},
        ]
    assert (STOP_TEXT in (await client.send()).text) == is_stopped


@pytest.mark.parametrize(
    "text", ["Try once more", "<system-reminder>The user sent a new message while you were working: again"]
)
async def test_user_message_during_a_turn_resets_the_count(gearbox, provider, protocol, text):
    client = (await gearbox.start(loops=LIMITS)).create_client(protocol)
    provider.default = lambda request: make_tool_call("bash", command="ls")
    await client.send_message("Fix it")
    for index in itertools.count(1):
        client.add_tool_results("same")
        if not (await (client.send_message(text) if index == 3 else client.send())).calls:
            break
    assert index == 7


@pytest.mark.parametrize(("mode", "tools"), [("off", {"bash": {}}), ("on", {"get_weather": {}})])
async def test_guard_skips_mode_off_and_other_applications(gearbox, provider, mode, tools):
    client = (await gearbox.start(loops=LIMITS | {"mode": mode})).create_client("chat", tools=tools)
    assert (await run_steps(client, provider, [LIST_FILES] * 5)).text == "Done."


async def test_model_reply_that_quotes_the_stop_message_is_kept(gearbox, provider):
    await gearbox.start(loops=LIMITS)
    text = (await run_steps(gearbox.create_client("chat"), provider, [LIST_FILES] * 4)).text
    client = gearbox.create_client("chat", session="s2")
    provider.enqueue_replies(text)
    await client.send_message("Quote it")
    await client.send_message("Thanks")
    assert json.dumps(text) in provider.last_request.text


async def test_step_parses_no_earlier_step(gearbox, provider, monkeypatch):
    from proxy.wire.view import View

    client, get_calls, ages = (await gearbox.start()).create_client("chat"), View.get_calls, set()

    def record_age(view, start):
        ages.add(view.newest_step - start)
        return get_calls(view, start)

    monkeypatch.setattr(View, "get_calls", record_age)
    await run_steps(client, provider, [LIST_FILES] * 12)
    assert max(ages) <= 2


async def test_recipe_escalates_once_and_then_stops(gearbox, provider, second_provider, protocol):
    routes = read_recipe("loops.md", "Escalation")
    routes["deep"] = {"upstream": {"url": second_provider.url}, "loops": {"escalate_to": "default"}}
    await gearbox.start(routes, **routes.pop("default"))
    client = gearbox.create_client(protocol)
    provider.default = second_provider.default = lambda request: make_tool_call("bash", command="ls")
    reply = await client.send_message("Fix it")
    while reply.calls:
        reply = await client.send_tool_results("same")
        if len(second_provider.requests) == 1:
            await gearbox.restart()
    assert (len(provider.requests), len(second_provider.requests)) == (6, 12)
    assert STOP_TEXT in reply.text
    assert (await gearbox.get_records())[6]["rule"] == "loops"
    assert_prefix_preserved([*provider.requests, *second_provider.requests])
    await client.send_message("/route default")
    await client.send_message("Go on")
    assert len(provider.requests) == 7


async def test_escalation_route_without_a_key_ends_the_turn(gearbox, provider):
    routes = {"deep": {"upstream": {"api_key_env": "UNSET_LOOPS_KEY"}}}
    client = (await gearbox.start(routes, loops=LIMITS | {"escalate_to": "deep"})).create_client("chat")
    assert STOP_TEXT in (await run_steps(client, provider, [LIST_FILES] * 5)).text
