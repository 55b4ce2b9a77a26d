from textwrap import indent

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from gearbox_app.admin.option_warnings import find_warnings
from gearbox_app.api_models import OptionChange
from gearbox_app.config_editor.route_edits import InvalidEditError, edit_route
from gearbox_app.config_editor.route_options import get_option_values
from proxy.gateway.live_config import LiveConfig

CONFIG = """\
routes:
  default:
    upstream: {url: "http://127.0.0.1:1", model: unknown}
    fallback:
    - a  # First
    # Second
    - b
    rules:
      - {when: {purpose: title}, route: a}  # Titles
      - when:
          subagent: true  # Subagents
        route: b
    sections:
      - {name: shared, file: shared.md}  # From a file
      - name: inline
        text: |
          # Not a comment
    match: [x,  # Pattern
      y]
  a: {upstream: {url: "http://127.0.0.1:1"}}
  b: {upstream: {url: "http://127.0.0.1:1"}}
"""
COMMENTS = ["# First", "# Second", "# Titles", "# Subagents", "# From a file", "# Pattern"]


def write_config(directory, newline="\n"):
    (directory / "shared.md").write_text("Shared")
    (path := directory / "config.yaml").write_text(CONFIG, newline=newline)
    return path


def read_value(path, key):
    return get_option_values(LiveConfig(path).current.routes["default"])[key]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fallback", ["b", "a"]),
        ("match", ["z"]),
        ("rules", [{"when": {"subagent": True}, "route": "b"}, {"when": {"client": "pi"}, "route": "a"}]),
        (
            "rules",
            [{"when": {"purpose": "title"}, "route": "a"}, {"when": {"subagent": False}, "route": "b"}],
        ),
        (
            "sections",
            [{"name": "inline", "text": "# Not a comment\n", "order": 100}, {"name": "shared", "order": 1}],
        ),
    ],
)
def test_list_edit_keeps_comments(tmp_path, name, value, newline):
    path = write_config(tmp_path, newline)
    edit_route(path, "default", [OptionChange((name,), value, read_value(path, (name,)))])
    assert read_value(path, (name,)) == value
    assert [comment for comment in COMMENTS if comment not in path.read_text()] == []


BLOCK_LIST = "fallback:  # List\n  # Above a\n  - a  # A\n  # Above b\n  - b  # B\n"
RULES = (
    "rules:\n  - when: {client: pi}  # Pi\n    route: a\n"
    "  - when:\n      subagent: true  # Sub\n    route: b  # B\n"
)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("source", "value", "expected_lines"),
    [
        (BLOCK_LIST, ["a"], ["fallback:  # List", "# Above a", "- a  # A"]),
        (BLOCK_LIST, ["b"], ["fallback:  # List", "# Above b", "- b  # B"]),
        (BLOCK_LIST, [], ["fallback: []  # List"]),
        (BLOCK_LIST, None, ["# List"]),
        ("fallback:\n  # Note\n\n  - a\n  - b\n", ["b"], ["fallback:", "# Note", "", "- b"]),
        ("fallback: [a,  # A\n  b,  # B\n  ]\n", ["b"], ["fallback: [", "b,  # B", "]"]),
        (
            RULES,
            [{"when": {"subagent": True}, "route": "a"}, {"when": {"client": "pi"}, "route": "a"}],
            [
                "rules:",
                "- when:",
                "subagent: true  # Sub",
                "route: a  # B",
                "- when: {client: pi}  # Pi",
                "route: a",
            ],
        ),
        (
            RULES,
            [{"when": {"subagent": False}, "route": "b"}],
            ["rules:", "- when:", "subagent: false  # Sub", "route: b  # B"],
        ),
    ],
)
def test_comments_stay_with_their_items(tmp_path, source, value, expected_lines, newline):
    upstream = 'upstream: {url: "http://127.0.0.1:1"}'
    header = f"routes:\n  a: {{{upstream}}}\n  b: {{{upstream}}}\n  default:\n"
    path = tmp_path / "config.yaml"
    path.write_text(header + indent(f"{source}# Next\n{upstream}\n", "    "), newline=newline)
    edit_route(path, "default", [OptionChange((source.partition(":")[0],), value)])
    lines = [line.strip() for line in path.read_text().removeprefix(header).splitlines()]
    assert lines == [*expected_lines, "# Next", upstream]


@pytest.mark.parametrize("name", ["fallback", "rules", "sections", "match"])
def test_list_can_be_emptied(tmp_path, name):
    edit_route(path := write_config(tmp_path), "default", [OptionChange((name,), [])])
    assert read_value(path, (name,)) == []


@pytest.mark.parametrize("section", [{"name": "shared", "file": "config.yaml"}, {"name": "renamed"}])
def test_section_cannot_name_a_file(tmp_path, section):
    with pytest.raises(InvalidEditError):
        edit_route(write_config(tmp_path), "default", [OptionChange(("sections",), [section])])


@pytest.mark.slow
@seed(1)
@settings(max_examples=25, deadline=None)
@given(text=st.text(" \n\r\t#:-'\"\\{]a简\x85\u2028\x7f😀"), route=st.sampled_from(["default", "a"]))
def test_section_text_is_saved_exactly(tmp_path_factory, text, route):
    path = write_config(tmp_path_factory.mktemp("config"))
    edit_route(path, route, [OptionChange(("sections",), [{"name": "new", "text": text}])])
    assert LiveConfig(path).current.routes[route].sections.root[0].text == text


@pytest.mark.parametrize(
    ("key", "value", "expected_codes"),
    [
        (("fallback",), ["default"], ["warning.own_fallback"]),
        (("budget", "daily_usd"), 1, ["warning.no_price", "warning.no_prices", "warning.no_prices"]),
        (("gear", "fast", "effort"), "high", ["warning.no_levels"]),
        (("sections",), [{"name": "a", "text": " "}], ["warning.empty"]),
    ],
)
def test_ineffective_value_gets_a_warning(tmp_path, key, value, expected_codes):
    def get_codes():
        routes = LiveConfig(path).routes
        return [
            reason.code for other_key, reason in find_warnings(routes["default"], routes) if other_key == key
        ]

    path = write_config(tmp_path)
    assert get_codes() == []
    edit_route(path, "default", [OptionChange(key, value)])
    assert get_codes() == expected_codes


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (("fallback",), ["a"]),
        (("rules",), [{"when": {"subagent": True}, "route": "a"}]),
        (("vision", "reader"), "a"),
    ],
)
def test_budget_warns_about_each_reachable_route_without_a_price(tmp_path, key, value):
    def list_unpriced_routes():
        routes = LiveConfig(path).routes
        warnings = find_warnings(routes["default"], routes)
        return [reason.params["route"] for key, reason in warnings if key[0] == "budget"]

    path = write_config(tmp_path)
    changes = {("fallback",): None, ("rules",): None, key: value, ("budget", "daily_usd"): 1}
    edit_route(path, "default", [OptionChange(*change) for change in changes.items()])
    assert list_unpriced_routes() == ["default", "a"]

    price_changes = [
        OptionChange(("models", "*", "price", name), 1) for name in ("input", "cached", "output")
    ]
    edit_route(path, "a", price_changes)
    assert list_unpriced_routes() == ["default"]
