import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.plans.parser import PlanParser
from policies.plans.plan import ROOT_INDEX
from proxy.clients.dsh.tools import DshTools
from proxy.messages.parts import ToolDefinition
from proxy.pipeline.exchange import ToolError
from tests.policies.plans.builders import TOOLS, make_step

TOOL_DEFINITIONS = {name: ToolDefinition(name, "", schema) for name, schema in TOOLS.items()}


def parse_steps(steps, root_count=1):
    return PlanParser({"steps": steps}, DshTools(), TOOL_DEFINITIONS, root_count)


def make_tool_step(tool, **arguments):
    return {"id": "bad", "tool": tool, "arguments": arguments}


@pytest.mark.parametrize(
    ("invalid_step", "reason"),
    [
        (make_tool_step("nosuch"), "no such tool"),
        (make_tool_step("bash"), "'command' is a required property"),
        (make_tool_step("bash", command="x", timeoutMs=0.25), "$.timeoutMs"),
        (make_tool_step("bash", command="x", sandbox_permissions="danger-full-access"), "cannot be planned"),
        (make_tool_step("write", file_path="a", content="", sandbox_permissions="x"), "cannot be planned"),
        (make_tool_step("subagent", prompt="x"), "cannot be planned"),
        (make_tool_step("ask_user_question", question="x"), "cannot be planned"),
        (make_tool_step("mcp_deploy"), "cannot be planned"),
        (make_step("bad", regex="ok"), "unknown field `regex`"),
        (make_step("bad", exit_code=True), "`when` is malformed"),
        (make_step("bad", json={"path": "a"}), "missing required field `value`"),
        (make_step("bad") | {"when": "it worked"}, "`when` is malformed"),
        (make_step("bad") | {"if": {"contains": "x"}}, "unknown field `if`"),
        (make_step("bad") | {"arguments": "[" * 9000}, "`arguments` is malformed"),
        (make_step("bad", "bad"), "one earlier step"),
        (make_step("bad", "child"), "one earlier step"),
    ],
)
def test_invalid_step_drops_only_its_descendants(invalid_step, reason):
    parser = parse_steps(
        [
            make_step("a"),
            invalid_step,
            make_step("child"),
            make_step("grandchild", "child"),
            make_step("b", "a"),
        ]
    )
    assert parser.accepted_labels == ["'a'", "'b'"]
    assert [node.parent_index for node in parser.nodes] == [ROOT_INDEX, 0]
    assert reason in parser.drop_messages[0]
    assert parser.drop_messages[1] == "Dropped 'child': it follows a dropped step."
    assert len(parser.drop_messages) == 3


def test_duplicate_id_cannot_be_referenced():
    parser = parse_steps(
        [
            make_step("a"),
            make_step("a"),
            make_step("b", "a"),
            "nonsense",
            make_step("c", "root"),
            make_step("root", "c"),
        ]
    )
    assert parser.accepted_labels == ["'a'", "'c'"]
    assert "step 4" in parser.drop_messages[2]


def test_stringified_values_parse_to_same_plan():
    expected = parse_steps([make_step("1"), make_step("2", "1", exit_code=3)])
    first_step = {"id": 1, "tool": "bash", "arguments": '{"command": "1"}', "after": None, "when": None}
    second_step = make_step("2", 1) | {"when": '{"exit_code": "3", "contains": null}'}
    assert parse_steps(json.dumps([first_step, json.dumps(second_step)])).nodes == expected.nodes
    assert len(expected.nodes) == 2


def test_step_after_unparsable_result_is_dropped():
    parser = parse_steps([make_tool_step("web_fetch", url="x"), make_step("a")])
    assert len(parser.nodes) == 1
    assert "read the result" in parser.drop_messages[0]


def test_failure_guard_after_multiple_roots_is_dropped():
    assert parse_steps(
        [make_step("a", exit_code=1), make_step("b", "root")], root_count=2
    ).accepted_labels == ["'b'"]


def test_steps_beyond_limit_are_dropped():
    parser = parse_steps([make_step(f"s{index}", "root", equals=str(index)) for index in range(500)])
    assert len(parser.nodes) == 16
    assert parser.drop_messages == ["Dropped every step after the first 16."]


@pytest.mark.parametrize("steps", [None, [], "[", {"id": "a"}, [make_step("x" * 2**15)]], ids=range(5))
def test_malformed_plan_is_rejected(steps):
    with pytest.raises(ToolError, match="Nothing was queued"):
        parse_steps(steps)


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
_IDS = st.sampled_from(["a", "b", "c", "root", 1])
_STEPS = st.fixed_dictionaries(
    {"tool": st.just("bash"), "arguments": st.just({"command": "x"}) | _JSON},
    optional={
        "id": _IDS | _JSON,
        "after": _IDS | _JSON,
        "when": st.dictionaries(st.sampled_from(["exit_code", "contains", "equals", "json"]), _JSON),
    },
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(_STEPS | _JSON, min_size=1, max_size=16))
def test_each_step_is_accepted_into_tree_or_reported(steps):
    parser = parse_steps(steps)
    assert len(parser.nodes) + len(parser.drop_messages) == len(steps)
    for index, node in enumerate(parser.nodes):
        assert node.parent_index in [
            ROOT_INDEX,
            *(earlier_node.index for earlier_node in parser.nodes[:index]),
        ]
        assert json.loads(node.arguments) == {"command": "x"}
