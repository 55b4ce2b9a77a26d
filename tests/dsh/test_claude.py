"""Tests real DSH through `gearbox serve` against the strict fake Claude."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from tests.support.claude import FakeClaude, assert_prompts_are_cached
from tests.support.dsh import APIS, build_environment, start_dsh
from tests.support.replies import make_tool_call

pytestmark = [pytest.mark.dsh, pytest.mark.sandbox]

STEP_COUNT = 20
UPSTREAMS = {
    "anthropic": {"provider": "anthropic", "protocols": ["messages"], "model": "claude-opus-5-5"},
    "openrouter": {"provider": "openrouter", "protocols": ["chat"], "model": "anthropic/claude-opus-5.5"},
}


def enqueue_steps(claude, step_count):
    calls = (
        make_tool_call("bash", command=f"echo {index}", description="Run it")
        for index in range(step_count - 1)
    )
    claude.add_replies(*calls, "Finished.")


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("upstream", UPSTREAMS.values(), ids=UPSTREAMS)
async def test_each_step_reads_the_previous_prompt(gearbox_process, provider, tmp_path, upstream, api):
    claude = FakeClaude(provider)
    enqueue_steps(claude, STEP_COUNT)
    await gearbox_process.start(upstream=upstream)
    async with start_dsh(tmp_path, gearbox_process.url, api) as dsh:
        result = await dsh.run("Fix the crash in the parser")

    assert claude.rejections == []
    assert result.final_response == "Finished."
    assert [request.body["output_config"]["effort"] for request in claude.accepted] == ["high"] * STEP_COUNT
    assert_prompts_are_cached(claude.accepted)


@pytest.mark.parametrize(
    "upstream",
    [
        *UPSTREAMS.values(),
        *(
            UPSTREAMS["anthropic"] | {"model": f"claude-{name}"}
            for name in ("haiku-4-5", "opus-4-1", "sonnet-4-6", "mythos-5-2", "future-9")
        ),
    ],
    ids=lambda upstream: upstream["model"],
)
async def test_headless_run_and_its_title_request_are_accepted(gearbox_process, provider, tmp_path, upstream):
    claude = FakeClaude(provider)
    enqueue_steps(claude, 3)
    await gearbox_process.start(upstream=upstream)
    process = await asyncio.create_subprocess_exec(
        *(Path(sys.executable).with_name("dsh"), "--profile", "headless", "Fix the crash in the parser"),
        cwd=tmp_path,
        env=os.environ | build_environment(tmp_path, gearbox_process.url) | {"HOME": str(tmp_path)},
        stdin=asyncio.subprocess.DEVNULL,
    )
    await process.wait()

    assert claude.rejections == []
    assert [request.markers for request in claude.accepted if "tools" not in request.body] == [{}]
    assert_prompts_are_cached([request for request in claude.accepted if "tools" in request.body])
