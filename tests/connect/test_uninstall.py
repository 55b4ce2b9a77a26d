import io
import json
import sys

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

PATCH = """\
# My settings
- id: llm-deepseek   # the built-in provider
  config:
    baseURL: 'https://llm.example/anthropic'  # 公司的网关
    models:
      - id: deepseek-v4-pro

- id: other
  config: {keep: me}
"""
SEARCH_ROWS = "".join(
    f"- id: {row}\n  config:\n    apiKeyEnv: DEEPSEEK_SEARCH_API_KEY\n"
    for row in ("web-search-deepseek", "web-deepseek-api")
)
LATER_ROW = "- id: later\n  config: {added: true}\n"

parametrize_encodings = pytest.mark.parametrize(
    "encode_text",
    [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: text.rstrip()],
    ids=["plain", "bom-crlf", "no-final-newline"],
)


@parametrize_encodings
def test_disconnect_restores_exact_bytes(dsh_setup, encode_text):
    dsh_setup.write_patch(encode_text(PATCH))
    before = dsh_setup.read_files()
    dsh_setup.connect()
    expected = PATCH.replace("'https://llm.example/anthropic'", f'"{dsh_setup.base_url}/r/dsh"').replace(
        "-pro\n", "-pro\n        inputModalities:\n          - text\n          - image\n"
    )
    assert dsh_setup.get_patch_path().read_bytes().decode().startswith(encode_text(expected + SEARCH_ROWS))
    assert "Restored" in dsh_setup.disconnect()
    assert dsh_setup.read_files() == before


@parametrize_encodings
@pytest.mark.parametrize("patch", [PATCH, "- id: other\n"], ids=["existing-row", "added-row"])
def test_disconnect_keeps_later_rows(dsh_setup, encode_text, patch):
    dsh_setup.write_patch(encode_text(patch))
    dsh_setup.connect()
    dsh_setup.write_patch(
        encode_text(dsh_setup.get_patch_path().read_text(encoding="utf-8-sig").rstrip() + "\n" + LATER_ROW)
    )
    assert "Removed Gearbox's settings" in dsh_setup.disconnect()
    assert dsh_setup.read_files() == {dsh_setup.get_patch_path(): encode_text(patch + LATER_ROW).encode()}


def test_disconnect_keeps_setting_in_added_row(dsh_setup):
    dsh_setup.write_patch("[]\n")
    dsh_setup.connect()
    dsh_setup.write_patch(
        dsh_setup.get_patch_path().read_text().replace("  config:\n", "  config:\n    apiKeyEnv: MINE\n", 1)
    )
    dsh_setup.disconnect()
    assert dsh_setup.get_row() == {"apiKeyEnv": "MINE"}


def test_disconnect_keeps_changed_base_url(dsh_setup):
    dsh_setup.write_patch(PATCH)
    dsh_setup.connect()
    dsh_setup.write_patch(
        dsh_setup.get_patch_path()
        .read_text(encoding="utf-8")
        .replace(f"{dsh_setup.base_url}/r/dsh", "https://new.example")
    )
    dsh_setup.disconnect()
    assert dsh_setup.get_row() == {"baseURL": "https://new.example", "models": [{"id": "deepseek-v4-pro"}]}


def test_disconnect_keeps_edited_route_and_config(dsh_setup):
    dsh_setup.write_patch(PATCH)
    dsh_setup.connect()
    route = dsh_setup.directory / "routes/dsh.yaml"
    route.write_text(route.read_text() + "gear: {default: fast}\n")
    assert "Kept the route" in dsh_setup.disconnect()
    assert route.exists()
    assert dsh_setup.config.exists()

    route.unlink()
    dsh_setup.config.unlink()
    dsh_setup.connect()
    dsh_setup.config.write_text("retention: {days: 3}\n")
    dsh_setup.disconnect()
    assert dsh_setup.config.exists()
    assert not route.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_symbolic_link_is_preserved(dsh_setup):
    dsh_setup.write_patch(PATCH)
    target = dsh_setup.get_patch_path().rename(dsh_setup.directory / "dotfiles.yml")
    dsh_setup.get_patch_path().symlink_to(target)
    dsh_setup.connect()
    assert dsh_setup.get_patch_path().is_symlink()
    assert dsh_setup.base_url.encode() in target.read_bytes()


@pytest.mark.parametrize("options", [(), ("--port", 5001), ("--url", "http://127.0.0.1:5002/t/secret")])
def test_connected_provider_is_reported_without_journal(dsh_setup, options):
    dsh_setup.write_patch(PATCH)
    dsh_setup.connect(*options)
    (dsh_setup.dsh_home / "gearbox-connect.json").unlink()
    before, result = dsh_setup.read_files(), dsh_setup.run_command("disconnect", *options)
    assert (result.status, result.stdout, dsh_setup.read_files()) == (1, "", before)
    assert f"in web still uses Gearbox; see {dsh_setup.get_patch_path()}" in result.stderr


def test_disconnect_rejects_unknown_profile_and_accepts_invalid_config(dsh_setup):
    dsh_setup.write_patch(PATCH)
    dsh_setup.connect()
    assert "has no profile 'wbe'" in dsh_setup.run_command("disconnect", "--profile", "wbe").error_line
    dsh_setup.config.write_text("lisen: [")
    assert "Restored" in dsh_setup.disconnect()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
@pytest.mark.parametrize(("later_edit", "mode"), [("", 0o664), (LATER_ROW, 0o664), ("# /t/second\n", 0o600)])
def test_mode_is_restored_when_token_is_removed(dsh_setup, later_edit, mode):
    dsh_setup.write_patch(PATCH)
    dsh_setup.get_patch_path().chmod(0o664)
    for token in ("first", "second"):
        dsh_setup.connect("--url", f"{dsh_setup.base_url}/t/{token}")
    dsh_setup.write_patch(dsh_setup.get_patch_path().read_text(encoding="utf-8") + later_edit)
    dsh_setup.disconnect()
    assert dsh_setup.get_patch_path().stat().st_mode & 0o777 == mode


def generate_row(row_id, config):
    return st.fixed_dictionaries({"id": st.just(row_id)}, optional={"config": config})


def generate_models(key):
    modalities = st.sampled_from([["text"], ["text", "image"], []]).map(list)
    model = st.fixed_dictionaries({"id": st.sampled_from(["a", "b/c", "1.5"])}, optional={key: modalities})
    return st.lists(model, min_size=1, unique_by=lambda model: model["id"])


urls, notes = st.just("https://llm.example/v1"), st.text("a #:-\n'", max_size=6).map("a{}".format)
built_in = st.fixed_dictionaries(
    {}, optional={"baseURL": urls, "models": generate_models("inputModalities"), "x": notes}
)
custom = st.fixed_dictionaries(
    {"api": st.just("openai-completions"), "baseURL": urls, "models": generate_models("input")}
)
patches = st.lists(
    generate_row("llm-deepseek", built_in)
    | generate_row("llm-pi-ai", st.fixed_dictionaries({"providers": st.fixed_dictionaries({"mine": custom})}))
    | generate_row("other", st.fixed_dictionaries({"x": notes})),
    unique_by=lambda row: row["id"],
)


def format_rows(rows, style):
    if style == "json":
        return json.dumps(rows, indent=2)
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = {"block": False, "indented": False, "mixed": None, "flow": True}[style]
    if style == "indented":
        yaml.indent(mapping=4, sequence=6, offset=3)
    yaml.dump(rows, stream)
    return stream.getvalue()


@pytest.mark.slow
@settings(
    derandomize=True,
    deadline=None,
    max_examples=50,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    patches, st.sampled_from(["json", "block", "indented", "mixed", "flow"]), st.sampled_from(["\n", "\r\n"])
)
def test_any_yaml_style_keeps_its_values_after_disconnect(dsh_setup, rows, style, newline):
    dsh_setup.write_patch(format_rows(rows, style).replace("\n", newline))
    dsh_setup.connect()
    config = dsh_setup.get_row()
    assert dsh_setup.evaluate_setting().startswith(dsh_setup.base_url)
    assert all("image" in model["inputModalities"] for model in config["models"])

    dsh_setup.write_patch(f"# edited{newline}" + dsh_setup.get_patch_path().read_bytes().decode())
    dsh_setup.disconnect()
    assert YAML(typ="safe").load(dsh_setup.get_patch_path()) == rows
    assert list(dsh_setup.read_files()) == [dsh_setup.get_patch_path()]
