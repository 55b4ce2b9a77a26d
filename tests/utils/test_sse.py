import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.protocols.registry import PROTOCOLS
from proxy.protocols.summary import ReplyRecorder
from proxy.utils import sse
from proxy.utils.errors import UpstreamReplyError
from proxy.utils.exact_json import decode_json, replace_lone_surrogates
from tests.support.replies import ScriptedReply

seeded = settings(derandomize=True, deadline=None)
lines = st.text("ab:é你 ", min_size=1, max_size=5)


def split_at_offsets(data, offsets):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in offsets), len(data)]
    return [data[start:end] for start, end in pairwise(edges) if end > start]


@seeded
@given(
    st.lists(st.lists(lines, min_size=1, max_size=3)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(st.integers(0, 999)),
)
def test_events_are_preserved_for_any_split_and_line_ending(events, end, offsets):
    data = "".join(
        f": note{end}" + "".join(f"data: {line}{end}" for line in event) + end for event in events
    ).encode()
    splitter = sse.EventSplitter()
    wholes = [splitter.feed(piece) for piece in split_at_offsets(data, offsets)]
    assert b"".join(wholes) == data and not splitter.get_remainder()
    assert [p.decode() for whole in wholes for p in sse.get_payloads(whole)] == [
        "\n".join(event) for event in events
    ]


def test_oversized_event_is_rejected():
    splitter, listener = sse.EventSplitter(), ReplyRecorder(PROTOCOLS["chat"], streamed=True)
    for feed in (splitter.feed, listener.feed):
        feed(b"data: " + b"x" * (sse.MAX_EVENT_BYTES - 100))
        with pytest.raises(UpstreamReplyError, match="16 MiB"):
            for _ in range(6):
                feed(b"x" * 2**20)


@seeded
@given(
    st.sampled_from(list(PROTOCOLS)),
    st.sampled_from([1, 300_000]),
    st.lists(st.integers(0, 10**6)),
    st.booleans(),
)
def test_reply_end_and_usage_are_found_for_any_split(protocol, size, offsets, is_truncated):
    events = ScriptedReply("x" * size, thinking="hm", usage=(1, 2, 3)).events(protocol, {"model": "m"})
    listener = ReplyRecorder(PROTOCOLS[protocol], streamed=True)
    for piece in split_at_offsets(
        b"".join(events[:-3] if is_truncated else [*events, *[sse.KEEP_ALIVE] * 9]), offsets
    ):
        listener.feed(piece)
    summary = listener.summarize()
    assert (summary.model, summary.finished) == ("m", not is_truncated)
    assert (summary.usage.prompt_tokens, summary.usage.output) == (3, 3) or (
        is_truncated and summary.usage.output is None
    )


@seeded
@given(st.text("\\ud8\ud800\udc00😀a", max_size=8))
def test_only_lone_surrogates_are_replaced(text):
    data = json.dumps(text).encode()
    assert decode_json(data) == text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert len(replace_lone_surrogates(data)) == len(data)
