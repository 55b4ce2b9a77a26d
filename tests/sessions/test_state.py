"""`StateMap` and `StateTransaction`, without a server."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.sessions.session import Session
from proxy.sessions.transaction import StateError, StateTransaction, use_transaction


@settings(derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from("ab"), st.none() | st.integers(0, 2))), st.data()
)
def test_rollback_leaves_exactly_the_committed_writes(writes, data):
    session, expected = Session("s1"), {"a": 0, "b": 0}
    state = session.shelf("numbers", int)
    state.update(expected)
    transactions = [StateTransaction() for _ in range(3)]
    failed_indexes = data.draw(st.sets(st.integers(0, 2)))
    for index, key, value in writes:
        if value is None and key not in state:
            continue
        with use_transaction(transactions[index]):
            state.pop(key) if value is None else state.update({key: value})
        if index not in failed_indexes:
            expected[key] = value
    for index in data.draw(st.permutations(range(3))):
        transactions[index].close(roll_back=index in failed_indexes)
    expected = {key: value for key, value in expected.items() if value is not None}
    assert state == expected
    assert Session("s1", session.list_unsaved_rows()).shelf("numbers", int) == expected


@pytest.mark.parametrize(("key", "value"), [(1, 1), ("\ud800", 1), ("a", "text"), ("a", object())])
def test_item_that_cannot_be_loaded_again_is_rejected(key, value):
    state = Session("s1").shelf("numbers", int)
    with pytest.raises(StateError, match="str key"):
        state[key] = value
    assert not state


def test_none_value_is_loaded_again():
    session = Session("s1")
    session.shelf("numbers", int | None)["a"] = None
    assert Session("s1", session.list_rows()).shelf("numbers", int | None) == {"a": None}


def test_mutation_outside_a_transaction_is_saved():
    session = Session("s1", [("lists", "a", b"[1]")])
    session.shelf("lists", list[int])["a"].append(2)
    assert session.list_unsaved_rows() == [("lists", "a", b"[1,2]")]


def test_read_causes_no_write():
    session = Session("s1", [("lists", "a", b"[1]")])
    assert session.shelf("lists", list[int])["a"] == [1]
    assert not session.list_unsaved_rows()


def test_counter_is_rolled_back():
    session, transaction = Session("s1"), StateTransaction()
    with use_transaction(transaction):
        session.increment_counter("events")
    transaction.close(roll_back=True)
    assert session.statistics.counts == {}
