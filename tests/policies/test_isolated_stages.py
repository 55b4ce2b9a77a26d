"""Each built-in stage works alone, without the other stages or a server."""

import pytest

from policies.effort import Effort
from policies.gears import PROMPTS, Gears
from policies.plans import Plans
from policies.sections import Sections
from policies.vision import Vision
from proxy.testing import make_exchange, run_stage

TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]


async def test_sections_are_added_in_order(tmp_path, protocol):
    stage = Sections([{"name": "b", "text": "Second."}, {"name": "a", "text": "First.", "order": 1}])
    result = await run_stage(await make_exchange(stage, "Hello", tmp_path, protocol=protocol))
    assert result.upstream_views[0].system_prompt == "First.\n\nSecond."


async def test_session_gear_adds_prompt_and_suggests_effort(tmp_path, protocol):
    exchange = await make_exchange(Gears(), "Hello", tmp_path, protocol=protocol, settings={"gear": "max"})
    result = await run_stage(exchange)
    assert result.upstream_views[0].system_prompt == PROMPTS["max"]
    assert exchange.suggested_effort == "low"


@pytest.mark.parametrize(("suggested", "expected"), [("low", "low"), ("max", "high")])
async def test_suggested_effort_is_clamped_to_model_levels(tmp_path, protocol, suggested, expected):
    routes = {"default": {"models": {"*": {"efforts": ["low", "high"]}}}}
    exchange = await make_exchange(Effort(), "Hello", tmp_path, protocol=protocol, routes=routes)
    exchange.suggested_effort = suggested
    assert (await run_stage(exchange)).upstream_views[0].effort.level == expected


async def test_plan_tool_is_appended_to_client_tools(tmp_path, protocol):
    exchange = await make_exchange(Plans(mode="on"), "Hello", tmp_path, protocol=protocol, tools=TOOLS)
    (view,) = (await run_stage(exchange)).upstream_views
    assert view.fields.has_tool("bash")
    assert view.fields.has_tool("plan_ahead")


async def test_reader_text_replaces_image(tmp_path, protocol):
    image = {"type": "image_url", "image_url": {"url": "https://images.invalid/a.png"}}
    stage, messages = Vision(mode="text-only", reader="eyes"), [{"role": "user", "content": [image]}]
    exchange = await make_exchange(stage, messages, tmp_path, protocol=protocol, routes={"eyes": {}})
    result = await run_stage(exchange, "A cat.")
    assert [len(view.images) for view in result.upstream_views] == [1, 0]
    assert "A cat." in str(result.upstream_bodies[1])
