"""A third-party stage needs only `proxy.pipeline`, and is tested with `proxy.testing`."""

import json

import pytest

from proxy.pipeline import ImageSource, Setting, Stage, SubrequestError, ToolCall, ToolDefinition, ToolError
from proxy.testing import make_exchange, run_stage

FIRST_TURN = [{"role": "user", "content": "one"}]
SECOND_TURN = [*FIRST_TURN, {"role": "assistant", "content": "Done."}, {"role": "user", "content": "two"}]
LOOKUP_TOOL = ToolDefinition("lookup", "Returns a value.", {"type": "object"})


class Quota(Stage):
    """Rejects a session's requests after `limit` model replies, unless its `quota` setting is `off`."""

    key = "quota"
    limit: int = 1

    async def __call__(self, exchange, forward):
        state = exchange.session.shelf("quota", int)
        if exchange.setting("quota") == "on" and state.get("replies", 0) >= self.limit:
            return exchange.reject(429, f"The limit of {self.limit} replies is reached")
        exchange.instruct("quota", f"You have {self.limit} replies.")
        exchange.on_reply(lambda reply: state.update(replies=state.get("replies", 0) + 1))
        return await forward()

    def settings(self):
        return {"quota": Setting("on", ("on", "off"))}


def create_stage(function):
    """Returns a stage whose `__call__` is `function(exchange, forward)`."""

    class FunctionStage(Stage):
        key = "function"

        async def __call__(self, exchange, forward):
            return await function(exchange, forward)

    return FunctionStage()


@pytest.fixture(params=[False, True], ids=["buffered", "streamed"])
def run(request, tmp_path, protocol):
    async def run(stage, messages, *model_replies, **options):
        exchange = await make_exchange(
            stage, messages, tmp_path, protocol=protocol, stream=request.param, **options
        )
        return await run_stage(exchange, *model_replies)

    return run


async def test_instruction_reaches_upstream_in_client_protocol(run, protocol):
    result = await run(Quota(limit=3), [{"role": "system", "content": "Be brief."}, *FIRST_TURN], "Hello.")
    (view,) = result.upstream_views
    assert view.protocol.name == protocol
    assert view.system_prompt.startswith("Be brief.")
    assert view.system_prompt.endswith("You have 3 replies.")
    assert result.reply.text == "Hello."


async def test_stored_state_causes_rejection_without_model_call(run):
    await run(Quota(), FIRST_TURN)
    result = await run(Quota(), SECOND_TURN)
    assert result.status == 429
    assert json.loads(result.body)["error"]["message"] == "The limit of 1 replies is reached"
    assert result.upstream_bodies == []


async def test_session_setting_replaces_default(run):
    await run(Quota(), FIRST_TURN, settings={"quota": "off"})
    assert (await run(Quota(), SECOND_TURN)).status == 200


async def test_stage_exception_fails_test_and_rolls_back_state(run):
    async def write_and_raise(exchange, forward):
        exchange.session.shelf("quota", int)["replies"] = 5
        raise KeyError

    with pytest.raises(AssertionError, match="'function' failed with KeyError"):
        await run(create_stage(write_and_raise), FIRST_TURN)
    assert (await run(Quota(), SECOND_TURN)).status == 200


async def test_internal_tool_round_is_hidden_from_client(run):
    replies = []

    async def handle_lookup(call, sibling_calls):
        raise ToolError("no such key")

    async def offer_lookup(exchange, forward):
        exchange.offer(LOOKUP_TOOL, handle_lookup)
        exchange.on_reply(replies.append)
        return await forward()

    result = await run(create_stage(offer_lookup), "Hello", ToolCall("call_1", "lookup", {}), "Not found.")
    assert "Error: no such key" in json.dumps(result.upstream_bodies[1])
    assert [(reply.text, reply.tool_calls) for reply in replies] == [("Not found.", [])]


async def test_failing_reply_callback_does_not_affect_reply(run):
    texts = []

    async def add_callbacks(exchange, forward):
        exchange.on_reply(lambda reply: 1 / 0)
        exchange.on_reply(lambda reply: texts.append(reply.text))
        return await forward()

    assert (await run(create_stage(add_callbacks), "Hello", "Hi.")).reply.text == "Hi."
    assert texts == ["Hi."]


async def test_dry_run_sends_nothing_and_reports_effort_change(run):
    async def predict(exchange, forward):
        exchange.effort = "low"
        return exchange.answer(" / ".join(await exchange.dry_run(forward)))

    await run(Quota(), FIRST_TURN)
    result = await run(create_stage(predict), SECOND_TURN)
    assert result.reply.text == "low / effort changes"
    assert result.upstream_bodies == []


async def test_call_route_uses_named_route(run):
    async def ask_reader(exchange, forward):
        content = [ImageSource("url", "https://images.invalid/a.png"), "Describe it."]
        return exchange.answer(await exchange.services.call_route("reader", content, origin=exchange.origin))

    reader = {"upstream": {"url": "http://reader.invalid", "protocols": ["messages"], "model": "eyes"}}
    result = await run(create_stage(ask_reader), "Hello", "A cat.", routes={"reader": reader})
    (view,) = result.upstream_views
    assert (view.protocol.name, view.model, len(view.images)) == ("messages", "eyes", 1)
    assert result.reply.text == "A cat."


async def test_call_route_rejects_unknown_route(run):
    async def ask_unknown_route(exchange, forward):
        try:
            return exchange.answer(await exchange.services.call_route("x", ["Hi"], origin=exchange.origin))
        except SubrequestError as error:
            return exchange.answer(str(error))

    assert (await run(create_stage(ask_unknown_route), "Hello")).reply.text == "there is no route 'x'"


async def test_stage_reads_built_in_settings(tmp_path):
    async def report_settings(exchange, forward):
        return exchange.answer(f"{exchange.setting('gear')} {exchange.setting('effort')}")

    exchange = await make_exchange(create_stage(report_settings), "one", tmp_path, settings={"gear": "max"})
    assert (await run_stage(exchange)).reply.text == "max inherit"


async def test_diversion_is_followed_and_stored(tmp_path):
    async def divert_first_turn(exchange, forward):
        if exchange.view.opening and exchange.can_divert("other"):
            exchange.divert("other")
        return await forward()

    for messages in (FIRST_TURN, SECOND_TURN):
        exchange = await make_exchange(
            create_stage(divert_first_turn), messages, tmp_path, routes={"other": {}}
        )
        assert (await run_stage(exchange)).route == "other"
