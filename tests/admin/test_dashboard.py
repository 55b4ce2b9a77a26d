import json
import re
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from gearbox_app.admin import dashboard
from policies.learned.active_runs import RunStatus
from proxy.messages.effort import EFFORT_LEVELS
from proxy.providers.overrides import CapabilityOverrides

STATIC_DIRECTORY = Path(dashboard.__file__).with_name("static")
STRING_LITERAL = r'"(?:[^"\\]|\\.)*"'


async def test_policy_forbids_framing_and_inline_scripts(gearbox):
    await gearbox.start()
    async with gearbox.http.get(f"{gearbox.url}/") as response:
        policy = response.headers["Content-Security-Policy"]
        assert response.content_type == "text/html"
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


async def test_only_static_files_are_served(gearbox, provider):
    await gearbox.start()
    for name, status in (("main.js", 200), ("none.js", 404), ("..%2Fpage.py", 404)):
        async with gearbox.http.get(f"{gearbox.url}/gearbox/static/{name}") as response:
            assert response.status == status
    assert not provider.other_requests


def read_translations():
    script = "".join(
        file.read_text(encoding="utf-8")
        for file in STATIC_DIRECTORY.glob("zh*.js")
        if "reasons" not in file.name
    )
    pairs = re.findall(rf"({STRING_LITERAL}):\s+({STRING_LITERAL})", script)
    return {json.loads(english): translated for english, translated in pairs}


def read_plan_return_reasons():
    page = (Path(__file__).parents[2] / "docs/plans.md").read_text(encoding="utf-8")
    table = page.partition("| Reason | Cause |")[2].partition("\n\n")[0]
    return re.findall(r"`([\w-]+)`", "".join(re.findall(r"(?m)^\|[^|]*", table)))


def list_shared_override_fields():
    hidden_fields = {"basis", "expires", "foreign_thinking", "rejected_images", "output_fallback"}
    return {field.encode_name for field in msgspec.structs.fields(CapabilityOverrides)} - hidden_fields


@pytest.mark.parametrize(
    "identifiers",
    [read_plan_return_reasons(), list_shared_override_fields(), get_args(RunStatus), EFFORT_LEVELS],
    ids=["plan-return-reasons", "override-fields", "run-statuses", "effort-levels"],
)
def test_api_identifiers_have_translations(identifiers):
    assert identifiers
    assert set(identifiers) - read_translations().keys() == set()


def test_phrases_have_translations_with_the_same_placeholders():
    chinese = read_translations()
    scripts = "".join(file.read_text(encoding="utf-8") for file in STATIC_DIRECTORY.glob("*.js"))
    used_phrases = set(map(json.loads, re.findall(rf"\bt\(\s*({STRING_LITERAL})", scripts)))
    assert "Sessions" in used_phrases
    assert used_phrases - chinese.keys() == set()
    for english, translated in chinese.items():
        assert sorted(re.findall(r"\{\d\}", english)) == sorted(re.findall(r"\{\d\}", translated))
