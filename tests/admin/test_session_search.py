from urllib.parse import urlencode

import pytest

from tests.admin.traffic import MODELS, create_claude_client, hold_reply_open
from tests.cli.commands import run_cli


async def find_titles(gearbox, **parameters):
    return [session["title"] for session in await gearbox.get(f"sessions?{urlencode(parameters)}")]


async def test_search_is_literal_and_ignores_case(gearbox):
    await gearbox.start()
    titles = ["Fix the parser", "Ärger mit 100%", "修复解析器", "Match a[0]*?"]
    for index, title in enumerate(titles):
        await gearbox.create_client("chat", session=f"id-{index}").send_message(title)
    expected_indexes = {"PARSER fix": 0, "äRGER": 1, "%": 1, "解析": 2, "ID-2": 2, "[0]": 3, "*": 3, "?": 3}
    for text, index in expected_indexes.items():
        assert await find_titles(gearbox, q=text) == [titles[index]]
    assert await find_titles(gearbox, q="_") == []


async def test_filters_sort_and_paging(gearbox):
    await gearbox.start({"spare": {}}, models=MODELS)
    await create_claude_client(gearbox, "a").send_message("Expensive")
    await gearbox.create_client("chat", session="b", base="/r/spare").send_message("Cheap")
    await gearbox.restart()
    assert await find_titles(gearbox) == ["Cheap", "Expensive"]
    assert await find_titles(gearbox, sort="cost") == ["Expensive", "Cheap"]
    assert await find_titles(gearbox, sort="oldest", limit=1, offset=1) == ["Cheap"]
    assert await find_titles(gearbox, route="spare") == ["Cheap"]
    assert await find_titles(gearbox, client="claude") == ["Expensive"]


async def test_subagents_are_grouped_under_their_parent(gearbox):
    await gearbox.start()
    await create_claude_client(gearbox, "a").send_message("Delegate")
    await create_claude_client(gearbox, "a", "agent").send_message("Explore")
    await create_claude_client(gearbox, "b").send_message("Unrelated")
    assert [state["subagent_count"] for state in await gearbox.get("sessions?top_level=true")] == [0, 1]
    assert await find_titles(gearbox, top_level="true", q="explore") == ["Delegate"]
    assert await find_titles(gearbox, parent="a") == ["Explore"]


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
async def test_session_has_its_title_while_the_first_reply_streams(gearbox, protocol):
    async with hold_reply_open((await gearbox.start()).create_client(protocol), "First task"):
        assert await find_titles(gearbox) == ["First task"]


@pytest.mark.parametrize(
    "parameter", ["sort=title", "top_level=1", f"q={'a' * 301}"], ids=lambda text: text[:9]
)
async def test_invalid_parameter_is_named(gearbox, parameter):
    await gearbox.start()
    async with gearbox.http.get(f"{gearbox.url}/gearbox/api/sessions?{parameter}") as response:
        assert (await response.json())["error"]["message"].startswith(f"`{parameter.partition('=')[0]}`")


async def test_cli_searches_and_deletes(gearbox):
    await (await gearbox.start()).create_client("chat").send_message("Fix the parser")
    command = "sessions", "--port", gearbox.port
    assert "Fix the parser" in (await run_cli(*command, "--search", "parser")).stdout
    assert "No session matches" in (await run_cli(*command, "--search", "lexer")).stdout
    assert "Deleted session s1" in (await run_cli(*command, "--delete", "s1")).stdout
    assert "no session with the ID 's1'" in (await run_cli(*command, "--delete", "s1")).error_line
