"""Tests that docs/writing-a-stage.md matches the stage API."""

import re

from proxy.pipeline import Exchange, Services, Session, Stage, View
from proxy.testing import make_exchange, run_stage
from scripts import stage_reference

PAGE_TEXT = stage_reference.PAGE.read_text(encoding="utf-8")


def load_example():
    """Runs the page's `Quota` example and its test's definition, and returns their namespace."""
    namespace = {"__name__": __name__}
    for code in re.findall(r"(?s)```python\n(.*?)```", PAGE_TEXT):
        if "Quota" in code:
            exec(code, namespace)
    return namespace


def test_member_list_is_current():
    assert stage_reference.generate_page() == PAGE_TEXT, f"run `{stage_reference.COMMAND}`"


async def test_documented_test_passes(tmp_path):
    await load_example()["test_second_request_is_rejected"](tmp_path)


async def test_listed_members_exist(tmp_path):
    stage = load_example()["Quota"]()
    exchange = await make_exchange(stage, "Hello", tmp_path)
    await run_stage(exchange)
    instances = {
        Stage: stage,
        Exchange: exchange,
        View: exchange.view,
        Session: exchange.session,
        Services: exchange.services,
    }
    for owner, names in stage_reference.PUBLIC_MEMBERS.items():
        assert [name for name in names.split() if not hasattr(instances[owner], name)] == []
