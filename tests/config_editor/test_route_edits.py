import errno
import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gearbox_app.api_models import OptionChange
from gearbox_app.config_editor import route_edits
from gearbox_app.config_editor.route_edits import EditError, InvalidEditError, edit_route
from proxy.config.loader import load_config
from proxy.pipeline.stage import load_installed_stages

CONFIG_TEXT = """\
# My routes
routes:
    default:   # the main one
        upstream: {url: "http://127.0.0.1:1/v1"}
        gear:
            default: off  # for now

        # Measured in May
        models:
            qwen3.5:
                efforts:
                    - low   # quick
                    - high
    spare:
        vision: {mode: "auto"}
# The end
"""
FAST_GEAR_CHANGE = OptionChange(("gear", "default"), "fast")


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG_TEXT)
    return tmp_path / "config.yaml"


def assert_edit_rejected(config, *changes, error_type=EditError, route="default"):
    before = config.read_bytes()
    with pytest.raises(error_type) as error_info:
        edit_route(config, route, changes)
    assert config.read_bytes() == before
    assert not list(config.parent.glob(".*"))
    return error_info.value


@pytest.mark.parametrize("encode_text", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_edit_changes_only_values(config, encode_text):
    config.write_bytes(encode_text(CONFIG_TEXT).encode())
    edit_route(
        config, "default", [FAST_GEAR_CHANGE, OptionChange(("models", "qwen3.5", "efforts"), ["low", "max"])]
    )
    edit_route(config, "spare", [OptionChange(("vision", "mode"), "off")])
    expected = CONFIG_TEXT.replace("off ", "fast ").replace("- high", "- max").replace('"auto"', '"off"')
    assert config.read_bytes().decode() == encode_text(expected)


def test_route_file_is_edited_instead_of_main_config(config):
    file = config.parent / "routes" / "local.yml"
    file.parent.mkdir()
    file.write_text("# Mine\nupstream:\n  url: http://127.0.0.1:1/v1\n")
    edit_route(config, "local", [FAST_GEAR_CHANGE])
    assert file.read_text() == "# Mine\nupstream:\n  url: http://127.0.0.1:1/v1\ngear:\n  default: fast\n"
    assert config.read_text() == CONFIG_TEXT


def test_missing_config_is_created(tmp_path):
    config = tmp_path / "new" / "config.yaml"
    edit_route(config, "default", [FAST_GEAR_CHANGE])
    assert config.read_text() == "routes:\n  default:\n    gear:\n      default: fast\n"


def test_empty_key_is_filled_in_block_style(config):
    config.write_text("routes:\n  default:  # mine\n  spare: {}\n")
    edit_route(config, "default", [FAST_GEAR_CHANGE])
    assert config.read_text() == "routes:\n  default:  # mine\n    gear:\n      default: fast\n  spare: {}\n"


def test_json_remains_valid(config):
    config.write_text(json.dumps({"routes": {"default": {"effort": None}}}, indent=1))
    edit_route(config, "default", [FAST_GEAR_CHANGE, OptionChange(("effort", "min"), "low")])
    route = {"gear": {"default": "fast"}, "effort": {"min": "low"}}
    assert json.loads(config.read_text()) == {"routes": {"default": route}}


def test_removing_added_value_restores_text(config):
    edit_route(config, "spare", [OptionChange(("models", "m", "images"), False)])
    assert load_config(config, load_installed_stages()).routes["spare"].models["m"].images is False
    edit_route(config, "spare", [OptionChange(("models", "m", "images"), None)])
    assert config.read_text() == CONFIG_TEXT


@pytest.mark.parametrize(
    "key",
    [
        ("upstream", "url"),
        ("upstream", "api_key_env"),
        ("gear", "fast", "file"),
        ("gear",),
        ("models", "m", "price"),
        ("models", "<<", "images"),
        ("models", "a\nb", "images"),
        (),
    ],
)
def test_non_editable_key_is_rejected(config, key):
    assert list(
        assert_edit_rejected(
            config, FAST_GEAR_CHANGE, OptionChange(key, "http://127.0.0.1:2"), error_type=InvalidEditError
        ).fields
    ) == [key]


def test_validation_errors_are_reported_by_field(config):
    low, high = OptionChange(("effort", "min"), "max"), OptionChange(("effort", "max"), "low")
    output = OptionChange(("models", "qwen3.5:8b", "max_output"), 0)
    fields = assert_edit_rejected(
        config, FAST_GEAR_CHANGE, low, high, output, error_type=InvalidEditError
    ).fields
    assert fields.pop(output.key).message == "Input should be greater than or equal to 1"
    assert fields.keys() == {low.key, high.key}
    assert set(map(str, fields.values())) == {"min (max) is above max (low)"}
    (problem,) = assert_edit_rejected(
        config, OptionChange(("vision", "reader"), "spar"), error_type=InvalidEditError
    ).fields.values()
    assert "did you mean 'spare'" in problem


def test_concurrent_modification_is_kept(config, monkeypatch):
    assert list(
        assert_edit_rejected(config, OptionChange(FAST_GEAR_CHANGE.key, "fast", was="max")).fields
    ) == [FAST_GEAR_CHANGE.key]

    def load_after_concurrent_save(*args, **options):
        config.write_text(CONFIG_TEXT + "# New\n")
        return load_config(*args, **options)

    monkeypatch.setattr(route_edits, "load_config", load_after_concurrent_save)
    with pytest.raises(EditError, match="modified"):
        edit_route(config, "default", [FAST_GEAR_CHANGE])
    assert config.read_text() == CONFIG_TEXT + "# New\n"


@pytest.mark.parametrize("spare", ["*base", "{<<: *base}"])
@pytest.mark.parametrize("route", ["default", "spare"])
@pytest.mark.parametrize("value", ["fast", None])
def test_anchored_value_is_not_edited(config, spare, route, value):
    config.write_text(f"routes:\n  default: &base\n    gear: {{default: max}}\n  spare: {spare}\n")
    assert "anchor" in str(
        assert_edit_rejected(config, OptionChange(FAST_GEAR_CHANGE.key, value), route=route)
    )


def test_symbolic_link_and_mode_are_preserved(config):
    link = config.with_name("link.yaml")
    link.symlink_to(config)
    config.chmod(0o600)
    edit_route(link, "default", [FAST_GEAR_CHANGE])
    assert link.is_symlink()
    assert "fast" in config.read_text()
    assert config.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can change the owner")
def test_owner_is_preserved(config):
    os.chown(config, 1234, 1234)
    edit_route(config, "default", [FAST_GEAR_CHANGE])
    assert "fast" in config.read_text()
    assert config.stat().st_uid == 1234


def test_read_only_file_is_rejected(config):
    config.chmod(0o444)
    assert "read-only" in str(assert_edit_rejected(config, FAST_GEAR_CHANGE))


def test_mounted_file_is_overwritten_and_full_disk_is_error(config, monkeypatch):
    failures = [OSError(errno.EBUSY, "Device or resource busy"), OSError(errno.ENOSPC, "No space left")]

    def replace(source, target):
        raise failures.pop()

    monkeypatch.setattr(Path, "replace", replace)
    assert "No space left" in str(assert_edit_rejected(config, FAST_GEAR_CHANGE))
    edit_route(config, "default", [OptionChange(FAST_GEAR_CHANGE.key, None)])
    assert load_config(config, load_installed_stages()).routes["default"].models
    assert config.read_text().endswith("# The end\n")
    assert "default: off" not in config.read_text()


LAYOUTS = [
    CONFIG_TEXT,
    "",
    "# Only this",
    "---\n# Below a marker\n",
    "routes:\n  default:\n",
    "routes:\n# None yet\nlisten: {port: 1}  # Odd\n",
    "routes:\n  default:\n    gear:\n    models: ~ # None\n    effort:\n\n    # Last\n    match: []",
    "routes: {default: {gear: , models: {m: {efforts: [low], images: true}}}} # Flow\n",
    "routes:\n  default:\n    models:\n      m:\n        efforts:\n        - low\n        images:\n",
]
NAMES = st.sampled_from(["m", "qwen3.5", "1.5", "true", "glm-*", "*x", "a: b", "it's #1", "模型", "[x]"])
VALUES = {
    "images": st.booleans(),
    "max_output": st.integers(1, 99999),
    "efforts": st.lists(st.sampled_from(["off", "low", "high"]), unique=True),
}
CHANGES = st.one_of(
    st.builds(OptionChange, st.just(FAST_GEAR_CHANGE.key), st.sampled_from(["off", "fast", "max"])),
    st.builds(OptionChange, st.just(("effort", "default")), st.sampled_from(["off", "inherit"])),
    *(
        st.builds(OptionChange, st.tuples(st.just("models"), NAMES, st.just(key)), st.none() | values)
        for key, values in VALUES.items()
    ),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(LAYOUTS), st.sampled_from(["\n", "\r\n"]), st.lists(CHANGES, min_size=1, max_size=4))
def test_changes_apply_to_any_layout_and_keep_comments(tmp_path_factory, layout, newline, changes):
    config = tmp_path_factory.mktemp("config") / "config.yaml"
    config.write_bytes(layout.replace("\n", newline).encode())
    edit_route(config, "default", changes)
    for key, value in {change.key: change.value for change in changes}.items():
        actual = load_config(config, load_installed_stages()).routes["default"].model_dump()
        for name in key:
            actual = (actual or {}).get(name)
        assert sorted(actual) == sorted(value) if isinstance(value, list) else actual == value
    comments = [line[line.index("# ") :] for line in layout.splitlines() if "# " in line]
    missing_comments = {comment for comment in comments if comment not in config.read_text()}
    list_removed = OptionChange(("models", "qwen3.5", "efforts"), None) in changes
    assert missing_comments <= ({"# quick"} if list_removed else set())
