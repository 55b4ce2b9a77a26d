"""An installed stage cannot replace another stage's key, setting or chat command."""

import pytest

from proxy.config.errors import ConfigError
from proxy.config.loader import load_config
from proxy.pipeline import Route, Setting, Stage
from proxy.pipeline.stage import load_installed_stages

SWITCH = Setting("on", ("on", "off"))


def load_route(tmp_path, declared, stage_key="toy"):
    class Toy(Stage):
        key = stage_key

        def settings(self):
            return declared

    config = load_config(tmp_path / "absent.yaml", (*load_installed_stages(), Toy))
    return Route("default", config.routes["default"])


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"gear": SWITCH}, "stage 'gear' already declares setting 'gear'"),
        ({"intent": SWITCH}, "stage 'intent' has /intent"),
        ({"tone": SWITCH._replace(command="Effort")}, "stage 'effort' has /effort"),
        ({"gearbox": SWITCH}, "Gearbox has /gearbox"),
        ({"expected_revision": SWITCH}, "the sessions API reserves"),
        ({"my tone": SWITCH}, "needs a `command`"),
        ({"tone": Setting("loud", ("plain",))}, "not one of its choices"),
    ],
)
def test_invalid_setting_is_rejected(tmp_path, declared, expected):
    with pytest.raises(ConfigError, match=expected):
        load_route(tmp_path, declared)


@pytest.mark.parametrize("name", ["id", "title", "route"])
def test_setting_may_have_name_of_session_field(tmp_path, name):
    assert load_route(tmp_path, {name: SWITCH}).defaults[name] == "on"


def test_shared_setting_keeps_first_default(tmp_path):
    assert load_route(tmp_path, {"gear": Setting("max", ("off", "fast", "max"))}).defaults["gear"] == "off"


@pytest.mark.parametrize(
    ("key", "expected"), [("gear", "belongs to stage"), ("upstream", "a route option"), (None, "no `key`")]
)
def test_invalid_key_is_rejected(tmp_path, key, expected):
    with pytest.raises(ConfigError, match=expected):
        load_route(tmp_path, {}, key)
