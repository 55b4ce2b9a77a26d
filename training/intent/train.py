"""Trains the intent classifier and writes its weights: `python -m training.intent.train`."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import orjson

from policies.intent import classifier
from policies.intent.classifier import INTENTS, Intent, Model, Weights, extract_features, predict_intent
from policies.intent.document import parse_document

Task = tuple[str, Intent]
# A feature's scale, and the only intent that it can support, if it is constrained.
Prior = tuple[float, Intent | None]

WEIGHTS_FILE = Path(classifier.__file__).with_name("weights.json")

ITERATION_COUNT = 300
LEARNING_RATE = 1.5
MOMENTUM = 0.9
SENTENCE_WEIGHT_DECAY = 1e-4
# Long tasks are few, and cleaner than real issues, so their model needs stronger regularization.
DOCUMENT_WEIGHT_DECAY = 3e-3
# The scale of a sentence feature, by its prefix. Cue patterns are numerous and overlap, so each has less.
SCALE_BY_PREFIX = {"!": 0.7, "@": 0.4}
WORD_SCALE = 0.6
# The scale of a document feature, by its location. What the author declares outweighs the wording.
SCALE_BY_LOCATION = {"answer": 2.5, "tag": 2.5, "heading": 1.2, "comment": 1.0}
DOCUMENT_SCALE = 0.6
# Weight decay pulls a constrained weight towards this value, so that rare evidence still counts.
EVIDENCE_PRIOR_MEAN = 0.5
# A document feature can only raise the score of its own intent. Without that constraint, the model learns
# from the deliberately misleading tasks that "crash" indicates a feature request.
EVIDENCE_BY_INTENT = {
    "neutral": "neutral discussion",
    "inspect-first": """
        inspect bug_type bug_form expectation outcome environment steps failure discrepancy regression
        observation maintenance fix_verb review_verb fault symptom negation""",
    "direct": """
        direct feature_type feature_form proposal addition limitation modal obligation make_verb do_verb""",
}
MIN_TASKS_PER_FEATURE = 3
# Weights are stored as integer multiples of 1/20, and those near zero are dropped, to keep the file small.
QUANTIZATION_FACTOR = 20
MIN_WEIGHT = 2


def read_tasks(split_name: str) -> list[Task]:
    """Reads the `train` or `heldout` split.

    Each label has one file with one task on each line, in which newlines and tabs are backslash-escaped.
    """
    split_directory = Path(__file__).parent / split_name
    return [
        (line.replace("\\n", "\n").replace("\\t", "\t"), intent)
        for intent in INTENTS
        for line in (split_directory / f"{intent}.txt").read_text(encoding="utf-8").splitlines()
    ]


def train_model(tasks: list[Task]) -> Model:
    """Fits the sentence weights to the short tasks, and then the document weights to the long tasks."""
    documents = [(parse_document(text), intent) for text, intent in tasks]
    sentence_weights = fit_weights(
        [(extract_features(document, {}), intent) for document, intent in documents if not document.is_long],
        SENTENCE_WEIGHT_DECAY,
        get_sentence_prior,
    )
    long_samples = [
        (extract_features(document, sentence_weights), intent)
        for document, intent in documents
        if document.is_long
    ]
    return Model(sentence_weights, fit_weights(long_samples, DOCUMENT_WEIGHT_DECAY, get_document_prior))


def get_sentence_prior(feature: str) -> Prior:
    return SCALE_BY_PREFIX.get(feature[0], WORD_SCALE), None


def get_document_prior(feature: str) -> Prior:
    if feature == "bias":
        return 1.0, None
    location, evidence, *_ = feature.split()
    (intent,) = (intent for intent in INTENTS if evidence in EVIDENCE_BY_INTENT[intent].split())
    return SCALE_BY_LOCATION.get(location, DOCUMENT_SCALE), intent


def fit_weights(
    tasks: list[tuple[set[str], Intent]], weight_decay: float, get_prior: Callable[[str], Prior]
) -> Weights:
    """Fits a softmax regression by full-batch gradient descent from zero, so it needs no seed."""
    task_features = [features for features, _ in tasks]
    feature_counts = Counter(feature for features in task_features for feature in features)
    feature_names = sorted(name for name, count in feature_counts.items() if count >= MIN_TASKS_PER_FEATURE)
    columns = {name: column for column, name in enumerate(feature_names)}
    priors = [get_prior(name) for name in feature_names]
    scale = np.array([feature_scale for feature_scale, _ in priors])
    prior_means = np.array(
        [[EVIDENCE_PRIOR_MEAN * (supported == intent) for _, supported in priors] for intent in INTENTS]
    )
    lower_bounds = np.array([0 if supported else -np.inf for _, supported in priors])
    upper_bounds = np.array(
        [[np.inf if supported in (None, intent) else 0 for _, supported in priors] for intent in INTENTS]
    )
    task_indices, column_indices = np.array(
        sorted(
            (row, columns[name])
            for row, features in enumerate(task_features)
            for name in features
            if name in columns
        )
    ).T
    feature_values = scale[column_indices]
    expected = np.array([[label == intent for _, label in tasks] for intent in INTENTS])

    weights = np.zeros((len(INTENTS), len(feature_names)))
    velocity = np.zeros_like(weights)
    for _ in range(ITERATION_COUNT):
        exp_scores = np.exp(
            [np.bincount(task_indices, row[column_indices] * feature_values, len(tasks)) for row in weights]
        )
        errors = (exp_scores / exp_scores.sum(axis=0) - expected) / len(tasks)
        gradient = np.array(
            [
                np.bincount(column_indices, row[task_indices] * feature_values, len(feature_names))
                for row in errors
            ]
        )
        velocity = MOMENTUM * velocity - LEARNING_RATE * (gradient + weight_decay * (weights - prior_means))
        weights = np.clip(weights + velocity, lower_bounds, upper_bounds)

    quantized_weights = (
        np.rint(QUANTIZATION_FACTOR * (weights[1:] - weights[0]) * scale).astype(int).T.tolist()
    )
    return {
        name: row
        for name, row in zip(feature_names, quantized_weights, strict=True)
        if np.ptp([0, *row]) >= MIN_WEIGHT
    }


def serialize_model(model: Model) -> bytes:
    """Serializes `model` with one feature on each line, so that the diff after retraining is readable."""
    return orjson.dumps(model._asdict()).replace(b'],"', b'],\n"') + b"\n"


def evaluate_model(tasks: list[Task], model: Model) -> tuple[float, float]:
    """Returns the fraction of `tasks` labelled correctly, and the fraction given the opposite intent."""
    label_pairs = [{label, predict_intent(parse_document(text), model)} for text, label in tasks]
    correct_count = sum(len(pair) == 1 for pair in label_pairs)
    return correct_count / len(tasks), label_pairs.count({"inspect-first", "direct"}) / len(tasks)


def main() -> None:
    model = train_model(read_tasks("train"))
    WEIGHTS_FILE.write_bytes(serialize_model(model))
    print(f"Wrote {sum(map(len, model))} features to {WEIGHTS_FILE}")
    held_out_tasks = read_tasks("heldout")
    accuracy, opposite_rate = evaluate_model(held_out_tasks, model)
    print(f"{len(held_out_tasks)} held-out tasks: {accuracy:.1%} correct, {opposite_rate:.1%} opposite")


if __name__ == "__main__":
    main()
