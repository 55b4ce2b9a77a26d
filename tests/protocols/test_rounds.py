import pytest

from proxy.protocols.registry import PROTOCOLS
from tests.protocols.replies import make_call_chunk, make_chunk


@pytest.mark.parametrize(
    "fragments",
    [
        [(0, "a", "internal", "{}"), (1, "a", "bash", '{"n"'), (1, "", "", ":1}")],
        [(0, "a", "internal", "{}"), (0, "b", "bash", '{"n"'), (0, None, None, ":1}")],
        [(None, "a", "internal", "{}"), (None, "b", "bash", '{"n"'), (None, None, None, ":1}")],
        [(0, "a", "internal", "{}"), (1, "b", "bash", '{"n"'), (1, "c", None, ":1}")],
        [(0, "a", "internal", "{}"), (1, "b", None, '{"n"'), (1, None, "bash", ":1}")],
    ],
    ids=["one id", "one index", "no index", "an id for each piece", "the name last"],
)
def test_merger_keeps_client_call_for_every_labelling(fragments):
    merger = PROTOCOLS["chat"].create_round_merger({"internal"})
    client_events = [event for fields in fragments for event in merger.feed(make_call_chunk(*fields))]
    chat = PROTOCOLS["chat"]
    assert [
        (call.name, call.arguments)
        for call in chat.get_calls(chat.get_turn(chat.assemble_reply(client_events))[0])
    ] == [("bash", {"n": 1})]


def test_merger_renumbers_reasoning_details():
    merger, indexes = PROTOCOLS["chat"].create_round_merger({"internal"}), []
    for _ in range(3):
        (event,) = merger.feed(make_chunk(reasoning_details=[{"index": 0, "data": "seal"}]))
        indexes.append(event["choices"][0]["delta"]["reasoning_details"][0]["index"])
        merger.start_next_round()
    assert indexes == [0, 1, 2]
