import msgspec
import pytest

from policies.plans.guard import GuardSpec
from proxy.clients.tool_dialect import ToolOutcome

JSON_OUTPUT = '{"ok": true, "n": 1, "none": null, "a.b": 2, "items": [{"tags": {"y": 1, "x": 2}}]}\n'


def evaluate_guard(when, text, exit_code=0):
    return msgspec.convert(when, GuardSpec).build_guard().matches_outcome(ToolOutcome(exit_code, text))


def test_text_conditions_also_require_exit_code():
    assert evaluate_guard({"contains": "ok"}, "all ok")
    assert not evaluate_guard({"contains": "ok"}, "all ok", 1)
    assert evaluate_guard({"exit_code": 1}, "", 1)
    assert not evaluate_guard({"exit_code": 1}, "", 0)
    assert not evaluate_guard({"contains": "ok", "equals": "ok"}, "all ok")


def test_equals_ignores_only_surrounding_whitespace():
    assert evaluate_guard({"equals": "a b"}, "a b\r\n")
    assert evaluate_guard({"equals": ""}, "\n")
    assert not evaluate_guard({"equals": "a b"}, "A b")
    assert not evaluate_guard({"equals": ""}, "a")


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        ("ok", True, True),
        ("ok", 1, False),
        ("n", True, False),
        ("none", None, True),
        ("absent", None, False),
        ("$.items[0].tags", {"x": 2, "y": 1}, True),
        ("items.1", None, False),
        ("items.first", None, False),
        ("n.deeper", 1, False),
        (["a.b"], 2, True),
    ],
)
def test_json_condition_compares_value_at_path(path, value, expected):
    assert evaluate_guard({"json": {"path": path, "value": value}}, JSON_OUTPUT) == expected


@pytest.mark.parametrize("text", ["", "true and more", "[" * 10**5], ids=range(3))
def test_json_condition_fails_on_invalid_json(text):
    when = {"json": {"path": "", "value": True}}
    assert evaluate_guard(when, "true")
    assert not evaluate_guard(when, text)
