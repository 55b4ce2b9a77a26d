"""Tests that the API gives codes beside its English reasons, and that the dashboard translates each code."""

import ast
import json
import re
from pathlib import Path
from string import Formatter

import pytest

ROOT = Path(__file__).parents[2]
PYDANTIC_PREFIX = "validation."


def collect_reason_calls():
    for package in ("gearbox_app", "policies", "proxy"):
        for file in sorted((ROOT / package).rglob("*.py")):
            if "make_reason(" in (source := file.read_text(encoding="utf-8")):
                for node in ast.walk(ast.parse(source)):
                    match node:
                        case ast.Call(func=ast.Name("make_reason"), args=[code, template]):
                            params = {keyword.arg for keyword in node.keywords}
                            yield ast.literal_eval(code), ast.literal_eval(template), params


def read_translations():
    script = (ROOT / "gearbox_app/admin/static/zh-reasons.js").read_text(encoding="utf-8")
    return {code: json.loads(text) for code, text in re.findall(r'"([\w.]+)":\s+(".*"),', script)}


REASON_CALLS, TRANSLATIONS = list(collect_reason_calls()), read_translations()


@pytest.mark.parametrize(("code", "template", "params"), REASON_CALLS, ids=[call[0] for call in REASON_CALLS])
def test_code_has_a_chinese_text_with_the_same_params(code, template, params):
    assert {name for _, name, _, _ in Formatter().parse(template) if name} == params
    assert set(re.findall(r"\{(\w+)(?:\|t)?\}", TRANSLATIONS[code])) == params


def test_every_translation_is_used():
    translated_codes = {code for code in TRANSLATIONS if not code.startswith(PYDANTIC_PREFIX)}
    assert translated_codes == {code for code, _, _ in REASON_CALLS}


def test_built_in_stages_give_no_plain_reason():
    plain_reason = re.compile(r"""(aside\[[^\]]*\] =|Capability\(\s*"\w+",)[\s(]*f?["']""")
    files = [*(ROOT / "policies").rglob("*.py"), *(ROOT / "proxy").rglob("*.py")]
    assert not [file for file in files if plain_reason.search(file.read_text(encoding="utf-8"))]


async def test_record_has_a_code_beside_each_message(gearbox):
    await (await gearbox.start()).create_client("chat").send_message("Hello")
    (record,) = await gearbox.get_records()
    assert record["aside_codes"].keys() == record["aside"].keys()
    assert record["aside"]["plans"] == "the mode is off"
    assert record["aside_codes"]["plans"] == {"code": "stage.mode", "params": {"mode": "off"}}


async def test_health_has_a_code_for_each_built_in_stage(gearbox):
    await gearbox.start(upstream={"api_key_env": "UNSET"})
    route = (await gearbox.get("health"))["routes"]["default"]
    assert route["problem_code"]["params"] == {"route": "default", "variable": "UNSET"}
    assert all(capability["reason_code"] for capability in route["capabilities"].values())
