"""Tests that real DSH runs the steps that a scripted model planned."""

import pytest

from tests.support.dsh import APIS, start_dsh
from tests.support.images import make_screenshot
from tests.support.provider import assert_prefix_preserved
from tests.support.replies import ScriptedCall, ScriptedReply

pytestmark = [pytest.mark.dsh, pytest.mark.sandbox]

PLANS_ON = {"mode": "on"}


def make_bash_step(command, **arguments):
    return "bash", {"description": "Run it", "command": command, **arguments}


def make_write_step(path, content=""):
    return "write", {"file_path": path, "content": content}


def make_read_step(path, **arguments):
    return "read", {"file_path": path, **arguments}


def make_plan_reply(root, *steps):
    """Returns a reply that calls `root` and plans `steps`, each a (tool, arguments[, condition]) tuple."""
    keys = "tool", "arguments", "when"
    plan_steps = [
        {"id": f"s{index}", **dict(zip(keys, step, strict=False))} for index, step in enumerate(steps)
    ]
    return ScriptedReply(
        calls=[ScriptedCall(*root), ScriptedCall("plan_ahead", {"steps": plan_steps})],
        thinking="I know the steps.",
    )


async def run_in_new_session(dsh, gearbox, *replies):
    """Runs a task in a new DSH session. Returns the provider's requests and the session's metrics."""
    provider, start_index = gearbox.provider, len(gearbox.provider.requests)
    dsh.session = dsh.harness.start_session()
    provider.enqueue_replies(*replies)
    assert (await dsh.run(f"Task {start_index}")).final_response == "Done."
    assert_prefix_preserved(provider.requests[start_index:])
    return provider.requests[start_index:], (await gearbox.get("sessions"))[0]["metrics"]


def get_end_reasons(metrics):
    return [name.partition(":")[2] for name in metrics if name.startswith("plan_returned:")]


def make_task_steps(name):
    test = f"import {name}; assert {name}.double(21) == 42; open('{name}.txt', 'w').write('pass' + 'ed')"
    return [
        make_write_step(f"{name}.py", "def double(n):\n    return 2 * n\n"),
        make_bash_step(f"python3 -m py_compile {name}.py"),
        make_bash_step(f'python3 -c "{test}"'),
        make_read_step(f"{name}.txt"),
    ]


@pytest.mark.parametrize(
    ("api", "upstream"), [*APIS.items(), ("built-in", "chat"), ("openai-completions", "responses")]
)
async def test_plan_reduces_five_model_calls_to_two(gearbox, provider, tmp_path, api, upstream):
    await gearbox.start(plans=PLANS_ON, upstream={"protocols": [upstream]})
    async with start_dsh(tmp_path, gearbox.url, api) as dsh:
        unplanned_replies = [
            ScriptedReply(calls=[ScriptedCall(*call)], thinking="Next.") for call in make_task_steps("plain")
        ]
        unplanned_requests, _ = await run_in_new_session(dsh, gearbox, *unplanned_replies)
        planned_requests, metrics = await run_in_new_session(
            dsh, gearbox, make_plan_reply(*make_task_steps("planned"))
        )
        await dsh.run("Thanks")

    assert (len(unplanned_requests), len(planned_requests)) == (5, 2)
    assert "1: passed" in unplanned_requests[-1].newest
    assert "1: passed" in planned_requests[-1].newest
    assert (metrics["planned_steps"], metrics["plan_steps_confirmed"], metrics["tool_calls"]) == (3, 3, 4)
    assert get_end_reasons(metrics) == ["plan-ended"]
    assert metrics["cache_misses"] == 0
    assert_prefix_preserved([*planned_requests, provider.last_request])


LONG_OUTPUT_COMMAND = "seq 1 60000"
FAILING_STEPS = [
    (make_bash_step("echo out; echo err >&2; exit 3"), None, "command-failed"),
    (make_bash_step("echo ok; exit 3"), {"contains": "ok"}, "command-failed"),
    (make_bash_step("echo '[exit code: 3]'; exit 1"), {"exit_code": 3}, "marker"),
    (make_bash_step("kill -9 $$"), None, "command-failed"),
    (make_bash_step(f"{LONG_OUTPUT_COMMAND}; exit 2"), {"exit_code": 2}, "truncated"),
    (make_bash_step(LONG_OUTPUT_COMMAND), None, "truncated"),
    (make_read_step("missing.txt"), None, "tool-error"),
    (make_read_step("binary"), None, "tool-error"),
    (make_read_step("unread.txt", limit=1), None, "truncated"),
    (make_write_step("unread.txt", "new"), None, "tool-error"),
    (("edit", {"file_path": "unread.txt", "old_string": "none", "new_string": "x"}), None, "tool-error"),
    # These steps leave a background job running, so they must be last.
    (make_bash_step("echo start; sleep 30", timeoutMs=300), {"contains": "start"}, "background-job"),
    (make_bash_step("sleep 30", run_in_background=True), None, "background-job"),
]
PLAN_ENDING_STEPS = [
    make_bash_step("touch escalated", sandbox_permissions="danger-full-access", justification="To see"),
    ("bash", {"command": "touch undescribed"}),
    ("nosuch", {}),
    ("subagent", {"description": "Look", "prompt": "Count the files"}),
    ("read_image", {"file_path": "shot.png"}),
]


@pytest.mark.parametrize("api", ["built-in", "openai-completions", "openai-responses"])
async def test_failed_step_ends_plan(gearbox, tmp_path, api):
    # A route with `match` makes DSH send images inline, the only form that `deepseek-recipe` accepts.
    await gearbox.start({"unused": {"match": ["none"]}}, plans=PLANS_ON)
    async with start_dsh(tmp_path, gearbox.url, api) as dsh:
        (dsh.workspace / "binary").write_bytes(b"\0\1\2")
        (dsh.workspace / "unread.txt").write_text("one\ntwo\n")
        (dsh.workspace / "shot.png").write_bytes(make_screenshot("Hello"))
        next_step = make_write_step("after.txt")
        for call in PLAN_ENDING_STEPS:
            requests, metrics = await run_in_new_session(
                dsh, gearbox, make_plan_reply(make_bash_step("true"), call, next_step)
            )
            assert "Dropped 's1'" in requests[-1].text
            assert metrics["planned_steps"] == (call is PLAN_ENDING_STEPS[-1])
        for call in PLAN_ENDING_STEPS[:2]:
            _, metrics = await run_in_new_session(dsh, gearbox, make_plan_reply(call, next_step))
            assert get_end_reasons(metrics) == ["tool-error"]
        for failing_step, when, reason in FAILING_STEPS:
            requests, metrics = await run_in_new_session(
                dsh, gearbox, make_plan_reply(make_bash_step("true"), failing_step, (*next_step, when))
            )
            assert (len(requests), metrics["planned_steps"]) == (2, 1), failing_step
            assert get_end_reasons(metrics) == [reason], failing_step
        assert sorted(file.name for file in dsh.workspace.iterdir()) == ["binary", "shot.png", "unread.txt"]


async def test_sandbox_denial_ends_plan(gearbox, tmp_path):
    await gearbox.start(plans=PLANS_ON)
    async with start_dsh(tmp_path, gearbox.url, env={"DSH_PERMISSION_MODE": "read-only"}) as dsh:
        for failing_step, reason in [
            (make_bash_step("touch a"), "denied"),
            (make_write_step("a"), "tool-error"),
        ]:
            plan = make_plan_reply(
                make_bash_step("true"), failing_step, (*make_bash_step("echo after"), {"exit_code": 1})
            )
            _, metrics = await run_in_new_session(dsh, gearbox, plan)
            assert (get_end_reasons(metrics), metrics["planned_steps"]) == ([reason], 1)


async def test_supported_tools_and_conditions_continue_plan(gearbox, tmp_path):
    await gearbox.start(plans=PLANS_ON)
    edit = {"file_path": "a.json", "old_string": "false", "new_string": "true"}
    plan = make_plan_reply(
        make_write_step("a.json", '{\n  "ok": false\n}\n'),
        ("edit", edit),
        make_read_step("a.json"),
        ("grep", {"pattern": "true"}, {"json": {"path": "ok", "value": True}}),
        ("todo_write", {"todos": [{"content": "Check", "status": "completed"}]}, {"contains": "a.json"}),
        make_bash_step("echo gone; exit 4"),
        ("glob", {"pattern": "*.json"}, {"exit_code": 4, "equals": "gone"}),
    )
    async with start_dsh(tmp_path, gearbox.url) as dsh:
        _, metrics = await run_in_new_session(dsh, gearbox, plan)
    assert (get_end_reasons(metrics), metrics["plan_steps_confirmed"]) == (["plan-ended"], 6)


async def test_minimal_profile_exit_codes_are_parsed(gearbox, tmp_path):
    await gearbox.start(plans=PLANS_ON)
    calls = [("bash", {"command": command}) for command in ("echo hi", "false", "touch after")]
    async with start_dsh(tmp_path, gearbox.url, profile="sdk-minimal") as dsh:
        _, metrics = await run_in_new_session(
            dsh, gearbox, make_plan_reply(calls[0], (*calls[1], {"equals": "hi"}), calls[2])
        )
    assert (get_end_reasons(metrics), metrics["planned_steps"]) == (["command-failed"], 1)
