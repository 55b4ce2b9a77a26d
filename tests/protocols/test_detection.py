import pytest

from proxy.protocols.detection import infer_body_protocol

HI = {"role": "user", "content": "Hi"}


def make_body(*messages, **fields):
    return {"max_tokens": 9, "messages": list(messages), **fields}


@pytest.mark.parametrize(
    ("body", "protocol", "is_certain"),
    [
        ({"input": "Hi"}, "responses", True),
        ({"messages": [HI]}, "chat", True),
        (make_body(HI), "messages", False),
        (make_body(HI, system="Be brief"), "messages", True),
        (make_body({"role": "system", "content": "Be brief"}, HI), "chat", True),
        (make_body(HI, {"role": "system", "content": "A new prompt"}, system="Old"), "messages", True),
        (make_body({"role": "user", "content": [{"type": "image_url"}]}), "chat", True),
        (make_body({"role": "user", "content": [{"type": "tool_result"}]}), "messages", True),
        (make_body(HI, tools=[{"name": "a", "input_schema": {"type": "function"}}]), "messages", True),
        (make_body(HI, thinking={"type": "enabled"}, reasoning_effort="low"), "chat", True),
        (make_body(HI, system="Be brief", stream_options={}, n=1), "chat", False),
    ],
)
def test_protocol_is_inferred_from_unique_features(body, protocol, is_certain):
    assert infer_body_protocol(body) == (protocol, is_certain)
