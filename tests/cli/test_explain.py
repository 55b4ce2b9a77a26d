import json

import pytest

from tests.cli.commands import run_cli
from tests.support.images import make_screenshot

TASK = "Fix the crash in the parser"
ROUTE_OPTIONS = {"sections": [{"name": "rules", "text": "HOUSE RULES"}], "gear": {"default": "max"}}


@pytest.fixture
def run_explain(gearbox, tmp_path):
    gearbox.write_config()

    def run_explain(body, *options):
        file = tmp_path / "request.json"
        file.write_bytes(body if isinstance(body, bytes) else json.dumps(body, indent=1).encode())
        return run_cli("explain", file, "--config", gearbox.config_file, *options)

    return run_explain


def build_request(gearbox, protocol, *parts, **options):
    client = gearbox.create_client(protocol, **options)
    client.add_message(*parts)
    return client.body()


async def test_body_equals_upstream_request(gearbox, provider, run_explain, protocol):
    gearbox.write_config(**ROUTE_OPTIONS)
    report = (await run_explain(build_request(gearbox, protocol, TASK, effort="high"), "--json")).json
    assert not provider.requests
    assert not provider.other_requests
    assert not gearbox.data_dir.exists()

    await gearbox.launch()
    reply = await gearbox.create_client(protocol, effort="high").send_message(TASK)
    assert report["body"] == provider.last_request.json
    assert report["url"].endswith(provider.last_request.path)
    assert (report["protocol"], report["notes"]) == (protocol, [])
    applied = [row["applied"] for row in report["stages"] if row["applied"]]
    assert ", ".join(applied) == reply.headers["x-gearbox-applied"]
    assert all(bool(row["applied"]) != bool(row["aside"]) for row in report["stages"])


async def test_text_output_lists_stages_and_changes(gearbox, run_explain):
    gearbox.write_config(**ROUTE_OPTIONS)
    body = build_request(gearbox, "messages", TASK, effort="high") | {"dsh_plugin_packages": "\x1b[2J" * 500}
    stdout = (await run_explain(body)).stdout
    assert "system: appended\n  + HOUSE RULES\n" in stdout
    assert "output_config.effort: replaced\n  - high\n  + low\n" in stdout
    assert "dsh_plugin_packages: removed" in stdout
    assert "1,800 more characters" in stdout
    assert "\x1b" not in stdout
    assert "gear=max" in stdout
    assert "skipped" in stdout


async def test_unmodified_request_is_reported_as_identical(gearbox, run_explain, protocol):
    gearbox.write_config(intent={"strategy": "off"})
    stdout = (await run_explain(build_request(gearbox, protocol, TASK))).stdout
    assert "skipped: the strategy is off" in stdout
    assert stdout.endswith(", byte for byte\n")


async def test_chat_command_shows_local_reply(gearbox, run_explain, protocol, streamed):
    report = (
        await run_explain(build_request(gearbox, protocol, "/gear fast", stream=streamed), "--json")
    ).json
    assert "Gear fast" in report["answer"]
    assert report["url"] is None
    assert report["stages"][0] == {"stage": "commands", "applied": "command=gear", "aside": None}


async def test_reader_route_and_fallback_are_not_called(gearbox, provider, second_provider, run_explain):
    reader_route = {"upstream": {"url": second_provider.url, "model": "deepseek-flash"}}
    gearbox.write_config({"reader": reader_route}, vision={"reader": "reader"}, fallback=["reader"])
    body = build_request(
        gearbox, "messages", "Look", make_screenshot("Disk quota exceeded"), model="deepseek-v4-pro"
    )
    report = (await run_explain(body, "--json")).json
    assert not (provider.requests or second_provider.requests or second_provider.other_requests)
    assert report["url"].startswith(provider.url)
    assert "reader route was not called" in report["notes"][0]
    assert {"stage": "vision", "applied": "images=1", "aside": None} in report["stages"]
    (change,) = (change for change in report["changes"] if change["path"] == "messages[0].content[1]")
    assert change["change"] == "replaced"
    assert "Disk quota exceeded" in change["after"]["text"]


async def test_routing_and_translation_need_no_key(gearbox, second_provider, run_explain):
    upstream = {"url": second_provider.url, "protocols": ["chat"], "api_key_env": "UNSET_KEY"}
    gearbox.write_config({"glm": {"upstream": upstream, "match": ["glm-*"]}})
    for model, options in (("glm-5", ()), ("any", ("--route", "glm"))):
        stdout = (await run_explain(build_request(gearbox, "messages", TASK, model=model), *options)).stdout
        assert f"{second_provider.url}/chat/completions, translated to chat" in stdout
        assert "$UNSET_KEY" in stdout
    assert "did you mean 'glm'" in (await run_explain({}, "--route", "glmm")).error_line


async def test_ambiguous_body_is_reported(run_explain):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    assert "ambiguous" in (await run_explain(body)).stdout
    explicit_output = (await run_explain(body, "--protocol", "Chat")).stdout
    assert "ambiguous" not in explicit_output
    assert "/chat/completions" in explicit_output


async def test_bom_and_crlf_do_not_change_output(gearbox, run_explain):
    body = build_request(gearbox, "chat", "修复解析器的崩溃")
    saved = ("\ufeff\n" + json.dumps(body, indent=2, ensure_ascii=False) + "\n\n").replace("\n", "\r\n")
    assert await run_explain(saved.encode()) == await run_explain(body)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "request.json:1:1: not valid JSON"),
        (b'{\n"messages": [}', "request.json:2:14: not valid JSON"),
        (b"[]", "expected one JSON object"),
        (b'{"body": {}}', "neither `messages` nor `input`"),
        (b'{"messages": [1]}', "must be a list of objects"),
        (b'{"messages": "Hi"}', "must be a list of objects"),
        (b'{"messages": [], "top_p": NaN}', "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_invalid_file_gives_one_line_error(run_explain, data, cause):
    assert cause in (await run_explain(data)).error_line


async def test_missing_or_oversized_file_gives_one_line_error(gearbox, run_explain, tmp_path):
    command = "explain", tmp_path / "big.json", "--config", gearbox.config_file
    assert "cannot read" in (await run_cli(*command)).error_line
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(65 * 2**20)
    assert "64 MiB" in (await run_cli(*command)).error_line
