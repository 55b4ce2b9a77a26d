import copy
import json

import pytest
from anthropic.types import ThinkingConfigDisabledParam
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from proxy.messages.effort import EFFORT_LEVELS, RequestedEffort, get_nearest_level
from proxy.protocols.effort import EFFORT_FIELDS, load_dialects, read_effort, write_effort

seeded = settings(derandomize=True, deadline=None, max_examples=200)
levels = st.sampled_from(EFFORT_LEVELS)
scalars = st.sampled_from(
    [None, True, False, 0, -1, 1024, 5000, 10**400, 0.5, Raw(b"2048.0"), Raw(b"1e999"), [], ""]
) | st.sampled_from(["enabled", "adaptive", "disabled", "none", "ultra", *EFFORT_LEVELS])
inner_keys = st.sampled_from(
    ["type", "effort", "enabled", "budget_tokens", "max_tokens", "enable_thinking", "thinking", "other"]
)
arbitrary_fields = st.dictionaries(
    st.sampled_from([*EFFORT_FIELDS, "max_tokens", "temperature"]),
    scalars | st.dictionaries(inner_keys, scalars, max_size=3),
    max_size=5,
)

ON, OFF, ADAPTIVE = ({"thinking": {"type": kind}} for kind in ("enabled", "disabled", "adaptive"))


def make_budget(tokens, **extra_fields):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens, **extra_fields}}


def make_output_config(effort):
    return {"output_config": {"effort": effort}}


def apply_effort(fields, level, dialect):
    fields = dict(fields)
    write_effort(fields, level, dialect)
    return fields


@pytest.mark.parametrize(
    ("fields", "requested"),
    [
        ({}, RequestedEffort(None, None, None)),
        (ON | make_output_config("high"), RequestedEffort("high", "high", True)),
        (ADAPTIVE, RequestedEffort(None, None, True)),
        (OFF, RequestedEffort("off", None, False)),
        (OFF | {"reasoning_effort": "high"}, RequestedEffort("off", "high", False)),
        (ON | {"reasoning_effort": "none"}, RequestedEffort(None, "none", True)),
        ({"reasoning_effort": "Ultra"}, RequestedEffort("max", "Ultra", True)),
        ({"reasoning_effort": "bogus"}, RequestedEffort(None, "bogus", None)),
        ({"reasoning_effort": Raw(b"0.5")}, RequestedEffort(None, None, None)),
        ({"reasoning": {"effort": "none"}}, RequestedEffort("off", "none", False)),
        ({"reasoning": {"enabled": False}}, RequestedEffort("off", None, False)),
        ({"reasoning": {"max_tokens": 8000}}, RequestedEffort("medium", None, True)),
        (make_budget(2048), RequestedEffort("low", None, True)),
        (make_budget(Raw(b"16384.0")), RequestedEffort("high", None, True)),
        (make_budget(31999), RequestedEffort("max", None, True)),
        (make_budget(2048) | make_output_config("max"), RequestedEffort("max", "max", True)),
        ({"enable_thinking": True, "thinking_budget": -1}, RequestedEffort(None, None, True)),
        ({"thinking_token_budget": 0}, RequestedEffort("off", None, False)),
        ({"chat_template_kwargs": {"thinking": False}}, RequestedEffort("off", None, False)),
        ({"thinking": {"type": ["enabled"]}, "reasoning": "high"}, RequestedEffort(None, None, None)),
    ],
)
def test_read_effort_parses_every_dialect(fields, requested):
    assert read_effort(fields) == requested


@pytest.mark.parametrize(
    ("dialect", "client_fields", "level", "expected"),
    [
        ("messages", {}, "low", ADAPTIVE | make_output_config("low")),
        ("messages", ON | make_output_config("high"), "max", ON | make_output_config("max")),
        ("messages", ON | make_output_config("high"), "off", OFF),
        ("messages", make_budget(2048), "high", make_budget(16384) | make_output_config("high")),
        ("chat", make_output_config("high"), "low", {"reasoning_effort": "low"}),
        ("chat", {"reasoning_effort": "high"}, "off", {"reasoning_effort": "none"}),
        ("chat", ON | {"reasoning_effort": "high"}, "off", OFF),
        ("chat", {"enable_thinking": False}, "low", {"enable_thinking": True, "reasoning_effort": "low"}),
        ("responses", {"reasoning_effort": "low"}, "off", {"reasoning": {"effort": "none"}}),
        ("anthropic-adaptive", make_budget(2048), "max", ADAPTIVE | make_output_config("max")),
        ("anthropic-budget", ON | make_output_config("high"), "medium", make_budget(8192)),
        ("anthropic-budget", make_budget(15000), "high", make_budget(15000)),
        ("thinking-and-effort", {}, "max", ON | {"reasoning_effort": "max"}),
        ("thinking-adaptive", ON | {"reasoning_effort": "low"}, "high", ADAPTIVE),
        ("qwen", {"thinking_budget": 99}, "low", {"enable_thinking": True, "reasoning_effort": "low"}),
        ("openrouter", {"reasoning": {"max_tokens": 99}}, "low", {"reasoning": {"effort": "low"}}),
        (
            "chat",
            make_budget(2048, display="omitted") | make_output_config("low") | {"enable_thinking": True},
            None,
            {},
        ),
    ],
)
def test_write_effort_encodes_each_dialect(dialect, client_fields, level, expected):
    assert json.dumps(apply_effort(client_fields, level, dialect)) == json.dumps(expected)


def test_other_keys_keep_their_values_and_order():
    def make_request(effort):
        return {
            "output_config": {"effort": effort, "format": {"type": "json_schema"}},
            "max_tokens": 9,
            "thinking": {"display": "summarized", "type": "adaptive"},
            "temperature": 0.5,
            "reasoning": {"summary": "auto"},
        }

    assert json.dumps(apply_effort(make_request("low"), "max", "messages")) == json.dumps(make_request("max"))


def test_disabled_thinking_has_only_the_keys_that_anthropic_defines():
    thinking = apply_effort(make_budget(2048, display="summarized"), "off", "anthropic-budget")["thinking"]
    assert thinking.keys() == ThinkingConfigDisabledParam.__annotations__.keys()


@pytest.mark.parametrize(
    ("max_tokens", "expected"),
    [
        (64000, make_budget(32768)),
        (Raw(b"4096.0"), make_budget(3072)),
        (1025, make_budget(1024)),
        (1024, OFF),
    ],
)
def test_budget_is_below_max_tokens(max_tokens, expected):
    limit = {"max_tokens": max_tokens}
    assert apply_effort(limit, "max", "anthropic-budget") == limit | expected


@pytest.mark.parametrize(
    ("dialect", "level", "temperature", "is_preserved"),
    [
        ("anthropic-adaptive", "low", Raw(b"0.2"), False),
        ("anthropic-adaptive", "low", Raw(b"1.0"), True),
        ("anthropic-adaptive", "off", 0.2, True),
        ("deepseek-messages", "low", 0.2, True),
    ],
)
def test_temperature_is_removed_only_if_thinking_forbids_it(dialect, level, temperature, is_preserved):
    assert ("temperature" in apply_effort({"temperature": temperature}, level, dialect)) == is_preserved


@seeded
@given(arbitrary_fields, st.none() | levels, st.sampled_from(sorted(load_dialects())))
def test_written_effort_round_trips_for_any_input(client_fields, level, name):
    dialect = load_dialects()[name]
    if dialect.needs_budget:
        client_fields["max_tokens"] = 64000
    before = copy.deepcopy(client_fields)
    assert read_effort(client_fields).level in (None, *EFFORT_LEVELS)

    fields = apply_effort(client_fields, level, name)

    assert client_fields == before
    assert apply_effort(fields, level, name) == fields
    requested = read_effort(fields)
    assert requested.thinking == (level and level != "off")
    if dialect.effort or dialect.needs_budget or level is None:
        assert requested.level == level


@pytest.mark.parametrize(
    ("preferred", "accepted", "bounds", "expected"),
    [
        ("medium", "low high max", (), "high"),
        ("xhigh", "low high max", (), "max"),
        ("off", "low high max", (), "low"),
        ("minimal", "off high", (), "high"),
        ("off", "off high", (), "off"),
        ("high", "off", (), "off"),
        ("max", "off low high max", ("off", "medium"), "low"),
        ("off", "off low high max", ("medium", "max"), "high"),
        ("max", "off low high max", ("medium", "medium"), "high"),
        ("high", "off low high max", ("off", "minimal"), "low"),
        ("high", "off low high max", ("off", "off"), "off"),
        ("max", "", ("off", "medium"), "medium"),
    ],
)
def test_nearest_level_respects_bounds(preferred, accepted, bounds, expected):
    assert get_nearest_level(preferred, tuple(accepted.split()), *bounds) == expected


@seeded
@given(levels, st.lists(levels, min_size=1))
def test_nearest_level_keeps_accepted_preference(preferred, accepted):
    level = get_nearest_level(preferred, tuple(accepted))
    assert level in accepted
    assert (level == preferred) == (preferred in accepted)
