"""Regenerates the expected upstream bytes of new conversations: `python -m tests.compatibility.capture`.

`--format-1` wrote samples/format-1 with the release that had that format. Never write that sample again.
"""

import asyncio
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.compatibility import sample_files
from tests.compatibility.scenarios import SCENARIOS, ScenarioContext, build_routes
from tests.support.gearbox import Gearbox
from tests.support.provider import PATHS, FakeProvider
from tests.support.replies import read_reply


async def start_gearbox(gearbox):
    routes = build_routes()
    await gearbox.start(routes, top={"retention": {"days": 36500}}, **routes.pop("default"))


async def run_scenarios(gearbox):
    """Returns the next request of each conversation, by scenario name."""
    requests = {}
    for name, run_scenario in SCENARIOS.items():
        context = ScenarioContext(gearbox, name)
        client = await run_scenario(context)
        assert not context.replies, f"Scenario {name} left scripted replies unused"
        if client:
            path = f"{client.base}/v1{PATHS[client.protocol]}"
            body = json.dumps(client.body())
            requests[name] = {
                "protocol": client.protocol,
                "path": path,
                "headers": client.headers,
                "body": body,
            }
    return requests


async def send_request(gearbox, request):
    """Returns the upstream bodies that `request` causes, the reply's tool calls and the recorded outcome."""
    provider = gearbox.provider
    provider.default, start_index = "Done.", len(provider.requests)
    headers = {"content-type": "application/json", **request["headers"]}
    async with gearbox.http.post(
        gearbox.url + request["path"], data=request["body"], headers=headers
    ) as response:
        data = await response.read()
    assert response.status == 200, data
    turn, _ = read_reply(request["protocol"], data)
    (record,) = await gearbox.get("requests?limit=1")
    return {
        "upstream_bodies": [upstream.body.decode() for upstream in provider.requests[start_index:]],
        "planned_turn": turn if record["answered_by"] == "plan" else None,
        "session": record["session"],
        "route": record["route"],
        "cache_miss": record["cache_miss"] and record["cache_miss"]["where"],
    }


async def capture_new_conversations(gearbox):
    """Returns the upstream bodies of each scenario's last request."""
    requests = await run_scenarios(gearbox)
    return {
        name: (await send_request(gearbox, request))["upstream_bodies"] for name, request in requests.items()
    }


async def write_new_conversations(gearbox):
    text = json.dumps(await capture_new_conversations(gearbox), ensure_ascii=False, indent=1)
    sample_files.write_sample(sample_files.NEW_CONVERSATIONS_FILE, text, gearbox.provider.url)


async def write_format_1(gearbox):
    requests = await run_scenarios(gearbox)
    await gearbox.stop()
    with closing(sqlite3.connect(gearbox.data_dir / sample_files.STORE_FILE_NAME)) as database, database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,), "This release has another format"
        # One record of each kind keeps the sample small.
        database.execute(
            "DELETE FROM requests WHERE id NOT IN"
            " (SELECT min(id) FROM requests GROUP BY route, failed, planned, missed, model_calls > 0)"
        )
    store_sql = sample_files.dump_store(gearbox.data_dir)
    await gearbox.launch()
    api_responses = {path: await gearbox.get(path) for path in ("sessions", "requests", "improve")}
    conversations = {
        name: {"request": request, "expected": await send_request(gearbox, request)}
        for name, request in requests.items()
    }
    for file_name, text in {
        "store.sql": store_sql,
        "api.json": json.dumps(api_responses, ensure_ascii=False),
        "conversations.json": json.dumps(conversations, ensure_ascii=False, indent=1),
    }.items():
        sample_files.write_sample(sample_files.FORMAT_1_DIRECTORY / file_name, text, gearbox.provider.url)


async def main(directory):
    provider = await FakeProvider().start()
    gearbox = Gearbox(directory, provider)
    try:
        sample_files.install_improve_file(gearbox)
        await start_gearbox(gearbox)
        await (write_format_1 if "--format-1" in sys.argv else write_new_conversations)(gearbox)
    finally:
        await gearbox.close()
        await provider.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(main(Path(temporary_directory)))
