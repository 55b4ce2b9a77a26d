import pytest

from tests.policies.test_loops import NOTE_TEXT, STOP_TEXT
from tests.support.dsh import start_dsh
from tests.support.gearbox import wait_until
from tests.support.provider import assert_prefix_preserved
from tests.support.real_clients import ClaudeCode, Codex
from tests.support.replies import make_tool_call

pytestmark = pytest.mark.slow


def repeat_call(provider, name, **arguments):
    """The model repeats the call until the user writes `Go on`, or for 30 requests."""

    def select_reply(request):
        is_looping = request.json.get("tools") and "Go on" not in request.text and len(provider.requests) < 30
        return make_tool_call(name, **arguments) if is_looping else "Done."

    provider.default = select_reply


def list_main_requests(provider):
    return [request for request in provider.requests if request.json.get("tools")]


@pytest.mark.dsh
@pytest.mark.parametrize("api", ["built-in", "openai-completions"])
async def test_dsh_stops_and_continues(gearbox, provider, tmp_path, api):
    await gearbox.start()
    repeat_call(provider, "glob", pattern="*.py")
    async with start_dsh(tmp_path, gearbox.url, api) as dsh:
        assert STOP_TEXT in (await dsh.run("Look")).final_response
        await gearbox.restart()
        assert (await dsh.run("Go on")).final_response == "Done."
    requests = list_main_requests(provider)
    assert len(requests) == 13
    assert NOTE_TEXT not in requests[-1].text
    assert STOP_TEXT not in requests[-1].text
    assert_prefix_preserved(requests)


@pytest.mark.dsh
async def test_dsh_subagent_escalates_alone(gearbox, provider, second_provider, tmp_path):
    await gearbox.start({"deep": {"upstream": {"url": second_provider.url}}}, loops={"escalate_to": "deep"})

    def select_reply(request):
        if "Your parent agent id" in request.text or "delegated subagent" in request.text:
            return make_tool_call("glob", pattern="*.py")
        is_first = request.json.get("tools") and "Count the files" not in request.text
        return (
            make_tool_call("subagent", description="Look", prompt="Count the files") if is_first else "Done."
        )

    provider.default = select_reply
    async with start_dsh(tmp_path, gearbox.url) as dsh:
        await dsh.run("Delegate it")
        await wait_until(lambda: second_provider.requests)
        await dsh.run("Go on")
    assert len(second_provider.requests) == 1
    assert "Go on" not in second_provider.last_request.text


@pytest.mark.parametrize(
    ("client_type", "call", "resume_arguments"),
    [
        pytest.param(ClaudeCode, ("Bash", "command"), ["--continue"], marks=pytest.mark.claude),
        pytest.param(Codex, ("exec_command", "cmd"), ["resume", "--last"], marks=pytest.mark.codex),
    ],
)
async def test_client_stops_and_continues(gearbox, provider, tmp_path, client_type, call, resume_arguments):
    await gearbox.start()
    repeat_call(provider, call[0], **{call[1]: "ls"})
    client = client_type(tmp_path, gearbox.url)
    assert STOP_TEXT in (await client.run("Look")).stdout
    await gearbox.restart()
    assert "Done." in (await client.run(*resume_arguments, "Go on")).stdout
    requests = list_main_requests(provider)
    assert len(requests) == 13
    assert requests[-1].text.count(NOTE_TEXT) == 1
    assert STOP_TEXT not in requests[-1].text
