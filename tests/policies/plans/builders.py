"""Builders for a client that identifies as DSH, and for replies that contain plans."""

from tests.support.replies import ScriptedCall, ScriptedReply

DSH_HEADERS = {"user-agent": "deepseek-harness/0.2.1"}


def _make_schema(*required, **optional):
    properties = {name: {"type": "string"} for name in required} | optional
    return {"type": "object", "properties": properties, "required": list(required)}


TOOLS = {
    "bash": _make_schema(
        "command", description={"type": "string"}, timeoutMs={"type": "number", "minimum": 0.5}
    ),
    "read": _make_schema("file_path"),
    "write": _make_schema("file_path", "content"),
    "web_fetch": _make_schema("url"),
    "subagent": _make_schema("prompt"),
    "ask_user_question": _make_schema("question"),
    "mcp_deploy": _make_schema(),
}


def make_client(gearbox, protocol="messages", **options):
    return gearbox.create_client(
        protocol, **{"tools": TOOLS, "headers": DSH_HEADERS, "effort": "high"} | options
    )


def make_step(step_id, after=None, **when):
    """Returns a `bash` step whose command equals `step_id`."""
    step_spec = {"id": step_id, "tool": "bash", "arguments": {"command": step_id}}
    return step_spec | ({"after": after} if after else {}) | ({"when": when} if when else {})


def make_bash_call(command, **extra_arguments):
    return ScriptedCall("bash", {"command": command, **extra_arguments})


def make_tool_reply(*calls, **options):
    return ScriptedReply(calls=list(calls), thinking="Thinking.", **options)


def make_plan_reply(*steps, roots=None, **options):
    roots = [make_bash_call("root")] if roots is None else roots
    return make_tool_reply(*roots, ScriptedCall("plan_ahead", {"steps": list(steps)}), **options)


def get_commands(reply):
    return [call.arguments["command"] for call in reply.calls]


async def start_plan(gearbox, *steps, protocol="messages", roots=None, mode="on", **options):
    """Starts Gearbox, and returns a client that has received the root calls of a plan with `steps`."""
    await gearbox.start(plans={"mode": mode})
    gearbox.provider.enqueue_replies(make_plan_reply(*steps, roots=roots))
    client = make_client(gearbox, protocol, **options)
    await client.send_message("Build it")
    return client


async def get_plan_counters(gearbox, session="s1"):
    metrics = (await gearbox.get(f"sessions/{session}"))["metrics"]
    return {name: count for name, count in metrics.items() if name.startswith(("plan_", "plans_"))}


async def assert_returned_to_model(gearbox, reply, reason):
    assert reply.text == "Done."
    assert "plans" not in reply.applied
    return_counters = {
        name: count for name, count in (await get_plan_counters(gearbox)).items() if "returned" in name
    }
    assert return_counters == {f"plan_returned:{reason}": 1}
