"""Call IDs, pairing and the ownership of reasoning state in a translation."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from proxy.messages.quirks import Quirks
from proxy.protocols.call_ids import CallIds
from proxy.protocols.translation import Translator

SIGNATURE = {"google": {"thought_signature": "abc"}}


@seed(0)
@given(
    st.lists(st.sampled_from(["", "Bash:0", "abcdefghi", "x" * 90]), max_size=8),
    st.booleans(),
    st.integers(0, 8),
)
def test_resumed_assignment_gives_the_same_unique_ids(client_ids, is_short, resume_index):
    def assign_ids(call_ids, start):
        for call_ids.step_index in range(start, len(client_ids)):
            yield call_ids.assign_id(client_ids[call_ids.step_index], is_short)

    call_ids = CallIds()
    assigned = list(assign_ids(call_ids, 0))
    assert len(set(assigned)) == len(assigned)
    assert list(assign_ids(call_ids.copy_before(resume_index), resume_index)) == assigned[resume_index:]


@pytest.mark.parametrize(
    ("producer", "consumer", "expected"), [("a", "a", SIGNATURE), ("a", "b", None), ("", "b", SIGNATURE)]
)
def test_message_signature_returns_only_to_its_producer(producer, consumer, expected):
    body = {"choices": [{"message": {"content": "Hello", "extra_content": SIGNATURE}}]}
    reply = Translator("messages", "chat", Quirks(state_owner=producer)).translate_reply(body)
    history = [{"role": "assistant", "content": reply["content"]}]
    [message] = Translator("messages", "chat", Quirks(state_owner=consumer)).translate_messages(history)
    assert message.get("extra_content") == expected
