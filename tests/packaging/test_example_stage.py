"""Tests the stage of docs/writing-a-stage.md, installed as a package and configured as documented."""

import re
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.provider import assert_prefix_preserved
from tests.support.replies import make_tool_call

ROOT = Path(__file__).parents[2]
EXAMPLE_DIRECTORY = ROOT / "examples" / "hints"
PAGE_TEXT = (ROOT / "docs" / "writing-a-stage.md").read_text(encoding="utf-8")
# The tutorial's blocks are the first of each language.
CODE_BLOCKS = dict(reversed(re.findall(r"^```(\w+)\n(.*?)^```", PAGE_TEXT, re.MULTILINE | re.DOTALL)))


@pytest.fixture(scope="module")
def site_directory(uv, tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    uv(
        "pip",
        "install",
        "--offline",
        "--no-cache",
        "--python",
        sys.executable,
        "--target",
        directory,
        EXAMPLE_DIRECTORY,
    )
    return directory


def test_documented_code_matches_the_example_package():
    assert CODE_BLOCKS["python"] == (EXAMPLE_DIRECTORY / "src/gearbox_hints/__init__.py").read_text(
        encoding="utf-8"
    )
    assert CODE_BLOCKS["toml"] == (EXAMPLE_DIRECTORY / "pyproject.toml").read_text(encoding="utf-8")


@pytest.mark.uv
async def test_hint_is_inserted_once_and_keeps_its_position(
    site_directory, gearbox_process, provider, protocol
):
    route = YAML(typ="safe").load(CODE_BLOCKS["yaml"])["routes"]["default"]
    [rule] = route["hints"]["rules"]
    gearbox_process.env = {"PYTHONPATH": str(site_directory)}
    client = (await gearbox_process.start(**route)).create_client(protocol)
    provider.enqueue_replies(*(make_tool_call("bash", command=f"pip install {name}") for name in "abc"))

    await client.send_message(f"What does {rule['when']} mean?")
    assert "hints" not in (await client.send_tool_results("Installed")).applied
    assert rule["say"] not in provider.last_request.text

    assert (await client.send_tool_results(f"error: {rule['when']}")).applied["hints"] == "matched"
    assert rule["say"] in provider.last_request.newest
    assert (await gearbox_process.get("health"))["status"] == "ok"

    await gearbox_process.restart()
    await client.send_tool_results(f"error: {rule['when']}")
    assert provider.last_request.text.count(rule["say"]) == 1
    assert_prefix_preserved(provider.requests)
