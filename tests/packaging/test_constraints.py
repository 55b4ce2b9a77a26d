import re
import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def test_dependencies_are_pinned_to_allowed_versions():
    text = (ROOT / "constraints.txt").read_text(encoding="utf-8")
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", text, re.MULTILINE))
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project, groups = settings["project"], settings["dependency-groups"]
    dependencies = chain(
        project["dependencies"], *project["optional-dependencies"].values(), *groups.values()
    )
    for requirement in map(Requirement, dependencies):
        pin = pins.get(canonicalize_name(requirement.name))
        message = f"{requirement} is pinned to {pin}; run the command at the top of constraints.txt"
        assert pin is not None, message
        assert pin in requirement.specifier, message
    assert "://" not in text
