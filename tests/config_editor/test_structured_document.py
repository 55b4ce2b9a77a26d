import json
from pathlib import Path

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from gearbox_app.config_editor.json_document import JsonDocument
from gearbox_app.config_editor.toml_document import TomlDocument

KEYS = st.sampled_from(["a", "b", '//"', "é,]"])
OBJECTS = st.recursive(KEYS | st.none() | st.integers(), lambda values: st.dictionaries(KEYS, values))


@seed(1)
@given(
    st.dictionaries(KEYS, OBJECTS),
    st.lists(st.lists(KEYS, min_size=1, max_size=3).map(tuple), max_size=4),
    st.sampled_from([None, 2, "\t"]),
    st.sampled_from(["\n", "\r\n", " // comment,\n", " /* } */\n"]),
)
def test_json_changes_are_undone(settings, key_paths, indent, line_end):
    text = json.dumps(settings, indent=indent).replace("\n", line_end)
    document, changes = JsonDocument(Path("a.json"), text), []
    for index, key_path in enumerate(key_paths):
        changes.append(document.set_value(key_path, f"value {index}"))
        assert document.get(key_path) == f"value {index}"
    for change in reversed(changes):
        document.undo_change(change)
    assert document.text == text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# comment",
        "[providers.own]\nurl = 'a'",
        "providers.own.url = 'a'\nmodel = 1\nproviders.own.name = 'b'\n[last]\n",
        "providers = { own = { url = 'a' } }\n",
        "[providers]\nown = { url = 'a' }  # comment\n",
        "[providers.own]\nurl = 'a'\n\n[other]\n\n[providers.second]\nurl = 'b'\n",
    ],
)
@pytest.mark.parametrize("name", ["own", "new"])
def test_toml_changes_are_undone(text, name):
    document = TomlDocument(Path("a.toml"), text)
    key_paths = [
        ("top",),
        ("providers", name, "url"),
        ("providers", name, "headers", "x"),
        ("providers", name, "y"),
    ]
    changes = [document.set_value(key_path, "value") for key_path in key_paths]
    assert [document.get(key_path) for key_path in key_paths] == ["value"] * 4
    for change in reversed(changes):
        document.undo_change(change)
    assert document.text == text
