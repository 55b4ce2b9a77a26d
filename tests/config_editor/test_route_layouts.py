"""Tests that routes can be saved and removed in each layout of the config files."""

import pytest

from gearbox_app.api_models import OptionChange
from gearbox_app.config_editor.route_edits import EditError, edit_route
from gearbox_app.route_management.editing import remove_route, save_route
from gearbox_app.route_management.models import RouteDraft, UpstreamSpec
from proxy.gateway.live_config import LiveConfig

URL, OTHER_URL = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


def build_draft(url=URL, **fields):
    return RouteDraft(UpstreamSpec(url=url, model="vendor/model:8b"), **fields)


def list_keys(path, name):
    return [key.value for key in LiveConfig(path).routes[name].upstream.list_keys()]


@pytest.mark.parametrize("name", ["default", "spare", "123", "1.10", "null"])
@pytest.mark.parametrize(
    "text",
    [
        "# Comment",
        "routes:  # Comment\n",
        "\ufefflisten: {port: 1}  # Comment\r\n",
        "routes:\n  default:  # Comment\n",
        "routes:\n  default:\n    upstream:\n      provider: zai  # Comment\n      api_key_env: [A, B]\n",
        "routes: {default: {upstream: {provider: zai}}}  # Comment\n",
    ],
)
def test_route_is_saved_in_any_layout(tmp_path, text, name):
    (path := tmp_path / "config.yaml").write_bytes(text.encode())
    save_route(path, name, build_draft(api_key="first-key"))
    save_route(path, name, build_draft(OTHER_URL, api_key="second-key"))
    assert LiveConfig(path).routes[name].upstream.url == OTHER_URL
    assert list_keys(path, name) == ["second-key"]
    assert len(list((tmp_path / "keys").iterdir())) == 1
    assert "# Comment" in path.read_text()


def test_route_file_is_edited_and_deleted(tmp_path):
    path, file = tmp_path / "config.yaml", tmp_path / "routes/spare.yaml"
    file.parent.mkdir()
    file.write_text("upstream: {provider: zai}\n")
    save_route(path, "spare", build_draft())
    assert URL in file.read_text()
    remove_route(path, "spare")
    assert not file.exists()


def test_key_file_of_the_user_is_not_changed(tmp_path):
    (tmp_path / "keys").mkdir()
    (key_path := tmp_path / "keys/spare").write_text("own-key")
    (path := tmp_path / "config.yaml").write_text(
        f"routes: {{spare: {{upstream: {{url: '{URL}', api_key_file: keys/spare}}}}}}"
    )
    save_route(path, "spare", build_draft(api_key="new-key"))
    assert list_keys(path, "spare") == ["new-key"]
    remove_route(path, "spare")
    assert key_path.read_text() == "own-key"


@pytest.mark.parametrize("name", ["default", "spare"])
def test_anchor_does_not_spread_a_change(tmp_path, name):
    text = f"routes:\n  default:\n    upstream: &shared {{url: '{URL}'}}\n  spare:\n    upstream: *shared\n"
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(EditError, match="anchor"):
        save_route(path, name, build_draft(OTHER_URL, api_key="new-key"))
    assert path.read_text() == text


def test_merged_key_does_not_follow_to_another_origin(tmp_path):
    (path := tmp_path / "config.yaml").write_text(
        f"routes:\n  default:\n    upstream: &shared {{url: '{URL}', api_key_env: A}}\n"
        f"  spare:\n    upstream:\n      <<: *shared\n      url: {URL}\n      api_key_env: B\n"
    )
    with pytest.raises(EditError, match="anchor"):
        save_route(path, "spare", build_draft(OTHER_URL))


def test_price_is_added_and_removed(tmp_path):
    save_route(path := tmp_path / "config.yaml", "default", build_draft())
    original_text, keys = (
        path.read_text(),
        [("models", "m", "price", key) for key in ("input", "cached", "output")],
    )
    edit_route(path, "default", [OptionChange(key, 0.5, None) for key in keys])
    assert LiveConfig(path).routes["default"].upstream.get_model("m").price.output == 0.5
    edit_route(path, "default", [OptionChange(key, None, 0.5) for key in keys])
    assert path.read_text() == original_text
