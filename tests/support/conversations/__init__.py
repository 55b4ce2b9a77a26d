"""Hypothesis strategies for conversations that a client can send in each protocol."""

from dataclasses import dataclass

from hypothesis import strategies as st

from tests.support.conversations import chat, messages, responses
from tests.support.conversations.outline import COMMON_FEATURES, LENIENT_FEATURES, draw_outline

_BUILDERS = {"messages": messages, "chat": chat, "responses": responses}


@dataclass
class Conversation:
    features: frozenset
    requests: list
    """Request bodies. The history of each extends that of the previous one."""
    required_texts: list
    """The user texts and tool results that a translation of the last request must contain."""


def list_features(protocol, *, lenient=True):
    """Without `lenient`, omits the features that the protocol's own strict fake rejects."""
    return [*COMMON_FEATURES, *_BUILDERS[protocol].FEATURES, *(LENIENT_FEATURES if lenient else ())]


@st.composite
def generate_conversations(draw, protocol, *, lenient=True, required_features=(), max_features=4):
    """Each conversation has only a few features, so that one failure does not hide the others."""
    names = st.sampled_from(list_features(protocol, lenient=lenient))
    features = frozenset(required_features) | draw(st.frozensets(names, max_size=max_features))
    builder, outline = _BUILDERS[protocol], draw_outline(draw, features)
    settings = builder.draw_settings(draw, outline) | {"stream": draw(st.booleans())}
    history, requests = builder.build_opening(outline), []
    requests.append(settings | {builder.HISTORY_FIELD: history})
    for turn in outline.turns:
        history = history + builder.build_turn(outline, turn)
        requests.append(settings | {builder.HISTORY_FIELD: history})
    if "prefill" in features:
        requests.append(settings | {builder.HISTORY_FIELD: [*history, builder.draw_prefill(draw)]})
    return Conversation(features, requests, outline.list_required_texts())
