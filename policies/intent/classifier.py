"""Classifies a task's intent with two small linear models: one for sentences and one for documents."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Literal, NamedTuple, get_args

import orjson

from policies.intent.document import Document, parse_document
from policies.intent.document_features import Scores, extract_document_features
from policies.intent.sentence_features import extract_sentence_features

Intent = Literal["neutral", "inspect-first", "direct"]
# Each feature has one weight for each intent except `neutral`, whose score is always 0.
Weights = Mapping[str, Sequence[int]]

INTENTS: tuple[Intent, ...] = get_args(Intent)

# The wrong prompt is worse than no prompt, so one score must exceed both others by this margin.
_SHORT_TASK_MARGIN = 6
_LONG_TASK_MARGIN = 8


class Model(NamedTuple):
    """The weights for a short task or one sentence, and the weights for a long task."""

    sentence: Weights
    document: Weights


def classify(text: str) -> Intent:
    """Returns the intent of the task `text`. The cost does not depend on the length of `text`."""
    return predict_intent(parse_document(text), _load_model())


def predict_intent(document: Document, model: Model) -> Intent:
    weights, margin = (
        (model.document, _LONG_TASK_MARGIN) if document.is_long else (model.sentence, _SHORT_TASK_MARGIN)
    )
    inspect_score, direct_score = compute_scores(extract_features(document, model.sentence), weights)
    if min(max(inspect_score, direct_score), abs(inspect_score - direct_score)) < margin:
        return "neutral"
    return "inspect-first" if inspect_score > direct_score else "direct"


def extract_features(document: Document, sentence_weights: Weights) -> set[str]:
    """Returns the features of `document`. Only those of a long task depend on `sentence_weights`."""
    if document.is_long:
        return extract_document_features(document, partial(compute_scores, weights=sentence_weights))
    return extract_sentence_features("\n".join(document.sentences), has_failure=document.has_failure)


def compute_scores(features: set[str], weights: Weights) -> Scores:
    rows = [weights[feature] for feature in features if feature in weights]
    return sum(row[0] for row in rows), sum(row[1] for row in rows)


@cache
def _load_model() -> Model:
    return Model(**orjson.loads(files(__package__).joinpath("weights.json").read_bytes()))
