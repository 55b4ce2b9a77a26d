"""Tests real DSH through `gearbox serve` against a scripted provider."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.dsh import APIS, build_environment, start_dsh
from tests.support.images import make_screenshot
from tests.support.provider import assert_prefix_preserved, make_error_reply
from tests.support.replies import ScriptedCall, ScriptedReply, make_tool_call

pytestmark = [pytest.mark.dsh, pytest.mark.sandbox]

parametrize_api = pytest.mark.parametrize("api", APIS)

ROUTE_OPTIONS = {"sections": [{"name": "rules", "text": "HOUSE RULES"}], "gear": {"default": "max"}}
TASK = "Fix the crash in the parser"


def make_bash_call(command):
    return make_tool_call("bash", command=command, description="Run it")


@parametrize_api
async def test_pins_and_image_text_survive_sigkill(gearbox_process, provider, tmp_path, api):
    await gearbox_process.start(**ROUTE_OPTIONS)
    provider.enqueue_replies(
        make_bash_call("echo first-$((40+2))"),
        "One.",
        make_bash_call("python3 -m py_compile none.py"),
        "Two.",
    )
    async with start_dsh(tmp_path, gearbox_process.url, api, "deepseek-v4-pro") as dsh:
        assert (await dsh.run(TASK, make_screenshot("KeyError: invoice_total"))).final_response == "One."
        gearbox_process.write_config(
            sections=[{"name": "rules", "text": "EDITED RULES"}], gear={"default": "max"}
        )
        await gearbox_process.restart()
        assert (
            await dsh.run("Now the other one", make_screenshot("Segmentation fault"))
        ).final_response == "Two."

    assert [request.protocol for request in provider.requests] == [APIS[api]] * 4
    assert_prefix_preserved(provider.requests)
    for request in provider.requests:
        assert "HOUSE RULES" in request.system
        assert "pace: max" in request.system
        assert "inspect first" in request.system
        assert request.effort == "low"
        assert not request.has_image
        assert "KeyError: invoice_total" in request.text
        assert "dsh_" not in "".join(request.json)
        assert "x-deepseek-harness-user-id" not in request.headers
    assert "first-42" in provider.requests[1].newest
    assert "Segmentation fault" in provider.last_request.text
    (session,) = await gearbox_process.get("sessions")
    assert session["intent"] == "inspect-first"
    assert session["metrics"]["verified"]


@parametrize_api
async def test_compaction_preserves_prefix_and_active_text(gearbox_process, provider, tmp_path, api):
    await gearbox_process.start(sections=ROUTE_OPTIONS["sections"])
    provider.enqueue_replies(
        *(ScriptedReply(f"Answer {index}. " + "Filler words. " * 3000) for index in range(3))
    )
    provider.enqueue_replies(
        make_error_reply(400, "This model's maximum context length is 9 tokens"), "A summary."
    )
    async with start_dsh(tmp_path, gearbox_process.url, api) as dsh:
        await dsh.run(TASK)
        await dsh.run("/gear fast\nGo on")
        await dsh.run("And on")
        assert (await dsh.run("Finish")).final_response == "Done."

    before, compaction, after = provider.requests[2], provider.requests[4], provider.last_request
    assert "compaction engine" in compaction.newest
    assert "compacted-summary" in after.text
    assert_prefix_preserved([*provider.requests[:2], compaction])
    for request in (before, compaction, after):
        assert request.prompt.count("pace: fast") == request.prompt.count("HOUSE RULES") == 1
        assert request.system == before.system
        assert "/gear" not in request.prompt
    assert len(await gearbox_process.get("sessions")) == 1
    assert "compaction" in [record["purpose"] for record in await gearbox_process.get_records()]


@parametrize_api
@pytest.mark.parametrize("tool", ["subagent", "subagent_fork"])
async def test_subagent_gets_separate_session(gearbox_process, provider, tmp_path, api, tool):
    await gearbox_process.start()
    steps = ["Hello.", make_tool_call(tool, description="Look", prompt="/gear off\nCount the files")]

    def choose_reply(request):
        if "delegated subagent" in request.text or "Your parent agent id" in request.text:
            return "Three files."
        return steps.pop(0) if steps else "Done."

    provider.default = choose_reply
    async with start_dsh(tmp_path, gearbox_process.url, api) as dsh:
        await dsh.run("/gear max\nHello")
        await dsh.run("Delegate it")
        async with asyncio.timeout(30):
            while len(sessions := await gearbox_process.get("sessions")) < 2 or not all(
                session["updated"] for session in sessions
            ):
                await asyncio.sleep(0.1)

    subagent_request = next(
        request for request in provider.requests if "Your parent agent id" in request.text
    )
    assert "/gear off" in subagent_request.prompt, "a subagent's prompt is not a command"
    is_parent_known = api == "built-in" or tool == "subagent_fork"
    assert ("pace: max" in subagent_request.system) == is_parent_known
    assert sorted(session["gear"] for session in sessions) == ["max", "max" if is_parent_known else "off"]


async def test_headless_title_request_is_not_edited(gearbox_process, provider, tmp_path):
    await gearbox_process.start(**ROUTE_OPTIONS)
    process = await asyncio.create_subprocess_exec(
        *(Path(sys.executable).with_name("dsh"), "--profile", "headless", TASK),
        env=os.environ | build_environment(tmp_path, gearbox_process.url),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    assert b"Done." in (await process.communicate())[0]
    title, main = sorted(provider.requests, key=lambda request: len(request.tools))
    assert "HOUSE RULES" in main.prompt
    assert main.effort == "low"
    assert "HOUSE RULES" not in title.prompt
    assert "pace" not in title.system
    assert title.effort == "off"


@parametrize_api
async def test_gear_command_causes_no_model_call_or_cache_miss(gearbox_process, provider, tmp_path, api):
    await gearbox_process.start()
    async with start_dsh(tmp_path, gearbox_process.url, api) as dsh:
        await dsh.run(TASK)
        answer = (await dsh.run("/gear fast")).final_response
        assert "Gear fast" in answer
        assert "miss" not in answer
        assert len(provider.requests) == 1
        await dsh.run("Go on")

    assert_prefix_preserved(provider.requests)
    assert "pace: fast" in provider.last_request.newest
    assert "/gear" not in provider.last_request.prompt
    assert "Gearbox" not in provider.last_request.prompt
    (session,) = await gearbox_process.get("sessions")
    assert session["gear"] == "fast"
    assert session["metrics"]["model_calls"] == 2
    assert session["metrics"]["cache_misses"] == 0


@parametrize_api
async def test_internal_tool_calls_are_hidden_from_client(
    gearbox_process, provider, second_provider, tmp_path, api
):
    reader_route = {"upstream": {"url": second_provider.url, "model": "deepseek-flash"}}
    await gearbox_process.start({"eyes": reader_route}, vision={"reader": "eyes"})
    second_provider.enqueue_replies("A dialog", "IT IS RED", "IT IS ROUND")

    def make_image_question(*other_calls):
        def build_reply(request):
            image_id = re.search("gearbox-image:[0-9a-f]{12}", request.text)[0]
            return ScriptedReply(
                "Looking.",
                [ScriptedCall("understand_image", {"image": image_id, "question": "?"}), *other_calls],
                "Hm.",
            )

        return build_reply

    provider.enqueue_replies(
        make_image_question(), make_image_question(*make_bash_call("echo hi").calls), "Red."
    )
    async with start_dsh(tmp_path, gearbox_process.url, api, "deepseek-v4-pro") as dsh:
        result = await dsh.run("What colour is it?", make_screenshot("OK"))
        assert result.final_response == "Red."
        assert "understand_image" not in str(result.events)
        await gearbox_process.restart()
        await dsh.run("Thanks")
    assert_prefix_preserved(provider.requests)
    assert [
        provider.last_request.prompt.count(text) for text in ("IT IS RED", "IT IS ROUND", "Looking.")
    ] == [
        1,
        1,
        2,
    ]


async def test_missing_upload_is_uploaded_again(gearbox_process, provider, tmp_path):
    await gearbox_process.start()
    async with start_dsh(tmp_path, gearbox_process.url) as dsh:
        await dsh.run("What is this?", make_screenshot("Disk quota exceeded"))
        assert provider.last_request.has_image
        assert len(provider.uploads) == 1
        await gearbox_process.stop()
        for file in gearbox_process.data_dir.glob("gearbox.db*"):
            file.unlink()
        await gearbox_process.start(vision={"mode": "text-only"})
        assert (await dsh.run("Look again")).final_response == "Done."
    assert "Disk quota exceeded" in provider.last_request.text
    assert not provider.last_request.has_image


@pytest.mark.parametrize("upstream", ["chat", "responses"])
async def test_built_in_provider_is_translated_to_other_protocols(
    gearbox_process, provider, tmp_path, upstream
):
    await gearbox_process.start(upstream={"protocols": [upstream]}, **ROUTE_OPTIONS)
    provider.enqueue_replies(
        make_tool_call("write", file_path="a.txt", content="né"),
        make_bash_call("cat a.txt a.txt"),
        "Written.",
    )
    async with start_dsh(tmp_path, gearbox_process.url) as dsh:
        assert (await dsh.run(TASK)).final_response == "Written."
        assert (dsh.workspace / "a.txt").read_text() == "né"
    assert {request.protocol for request in provider.requests} == {upstream}
    assert "néné" in provider.last_request.newest
    assert_prefix_preserved(provider.requests)
