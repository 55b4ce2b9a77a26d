import re
import tracemalloc
from collections import Counter
from difflib import get_close_matches

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.intent.classifier import INTENTS, Model, classify, predict_intent
from policies.intent.document import HEAD_CHARACTER_COUNT, TAIL_CHARACTER_COUNT, parse_document
from training.intent.train import WEIGHTS_FILE, evaluate_model, read_tasks, serialize_model, train_model

TRAINING_TASKS = read_tasks("train")
HELD_OUT_TASKS = read_tasks("heldout")
PASTED_LOG = "2026-01-01 10:00:00 INFO created the file, fixed 0 errors\n" * 2000

seeded_settings = settings(derandomize=True, deadline=None, max_examples=100)
MARKUP_FRAGMENTS = [
    "<!--",
    "-->",
    "\n```\n",
    "\n\n",
    "\n# ",
    "**",
    "\n- [x]",
    "\n1.",
    "Type:",
    "[Bug]",
    "<b>",
]
fragments = st.sampled_from(
    ["fix", "add a", "don't", "不要", "报错", "写", "KeyError", *" \n\t,.?(`", *MARKUP_FRAGMENTS]
)
texts = st.text(st.characters(exclude_categories=())) | st.lists(fragments, max_size=200).map(" ".join)


def normalize_text(text):
    return re.sub(r"\W", "", text.lower())


def test_held_out_accuracy_meets_targets():
    outcomes = [{label, classify(text)} for text, label in HELD_OUT_TASKS]
    assert len(outcomes) >= 200
    assert sum(len(outcome) == 1 for outcome in outcomes) / len(outcomes) >= 0.92
    assert outcomes.count({"inspect-first", "direct"}) / len(outcomes) <= 0.05


def test_datasets_have_no_duplicate_task():
    counts = Counter(text.lower() for text, _ in TRAINING_TASKS + HELD_OUT_TASKS)
    assert [text for text, count in counts.items() if count > 1] == []


@pytest.mark.slow
def test_held_out_tasks_are_not_near_duplicates_of_training_tasks():
    training_texts = [normalize_text(text) for text, _ in TRAINING_TASKS]
    assert [
        text
        for text, _ in HELD_OUT_TASKS
        if get_close_matches(normalize_text(text), training_texts, cutoff=0.8)
    ] == []


@pytest.mark.slow
def test_training_reproduces_shipped_weights():
    # The file is read as text, because Git may check it out with CRLF line endings.
    assert serialize_model(train_model(TRAINING_TASKS)).decode() == WEIGHTS_FILE.read_text(encoding="utf-8")


def test_evaluation_separates_opposite_from_other_errors():
    tasks = [("x", "direct"), ("x", "direct"), ("x", "inspect-first"), ("x", "neutral")]
    assert evaluate_model(tasks, Model({"x": [0, 50]}, {})) == (0.5, 0.25)


@pytest.mark.parametrize(
    ("row", "intent"),
    [([50, 20], "inspect-first"), ([20, 50], "direct"), ([50, 49], "neutral"), ([3, -50], "neutral")],
)
def test_prediction_requires_margin_over_both_other_intents(row, intent):
    assert predict_intent(parse_document("x"), Model({"x": row}, {})) == intent


@pytest.mark.parametrize("text", ["", " \r\n", "???", "🙂", "\ud800", "Привет, как дела?"])
def test_text_without_known_script_is_neutral(text):
    assert classify(text) == "neutral"


@pytest.mark.parametrize("layout", ["{task}\n{log}", "{log}{task}"])
@pytest.mark.parametrize(
    ("task", "intent"),
    [
        ("Write a script that charts these.", "direct"),
        ("Find out why the worker crashes.", "inspect-first"),
        ("写一个脚本来统计这些日志", "direct"),
        ("排查一下为什么会崩溃", "inspect-first"),
    ],
)
def test_request_is_found_at_either_end_of_log(layout, task, intent):
    assert classify(layout.format(task=task, log=PASTED_LOG)) == intent


@pytest.mark.parametrize(
    ("text", "intent"),
    [
        (
            "Support for nested tags\n\n<!-- For a bug, give the error and the steps to reproduce it. -->\n\n"
            "My flat list has grown to hundreds of tags.\n\nA hierarchy keeps related notes together.",
            "direct",
        ),
        (
            "Smarter paging\n\nThe pager is fine for short lists, but it doesn't remember where I was, so I "
            "lose my position each time. It would be better if it restored it.",
            "direct",
        ),
        ("Postgres 18 is not supported\n\nIssue type: Feature request\n\nThe connection fails.", "direct"),
        (
            "Export to CSV with a filter\n\nVersion: 1.2\n\n1. Set a filter\n2. Export\n\n"
            "Expected: 12 rows\nActual: 0 rows\n\nThanks!",
            "inspect-first",
        ),
    ],
)
def test_issue_is_classified_by_structure(text, intent):
    assert classify(text) == intent


@pytest.mark.parametrize(
    "layout",
    [
        "[{issue_type}] Calendar view\n\nThis is about the week grid.",
        "Calendar view\n\nType: <b>{issue_type}</b>\n\nThis is about the week grid.",
        "Calendar view\n\n### Issue type\n\n{issue_type}\n\n### Details\n\nThis is about the week grid.",
        "Calendar view\n\n**Is this a bug or a feature request?**\n{issue_type}",
        "Calendar view\n\n- [ ] {other_type}\n- [x] {issue_type}\n\nThis is about the week grid.",
    ],
)
@pytest.mark.parametrize(
    ("issue_type", "other_type", "intent"),
    [("Bug", "Feature request", "inspect-first"), ("Feature request", "Bug", "direct")],
)
def test_declared_issue_type_determines_intent(layout, issue_type, other_type, intent):
    assert classify(layout.format(issue_type=issue_type, other_type=other_type)) == intent


@pytest.mark.parametrize(
    "block", ["<!-- Fix it.\nNow. -->", "```js\nFix it.\n```", "<!-- Fix it.", "```\nFix it."]
)
def test_comments_and_code_are_not_prose(block):
    assert parse_document(f"Title\n\nSome prose.\n{block}").sentences == ["Title", "Some prose."]


def test_request_is_found_after_long_code_block():
    code_block = "```\n" + "plain words\n" * 1000 + "```"
    assert parse_document(f"{code_block}\nReview this.").sentences == ["Review this."]


@pytest.mark.parametrize(("block", "expected"), [("```\nKeyError\n```", True), ("<!-- KeyError -->", False)])
def test_failure_is_detected_in_code_but_not_in_comments(block, expected):
    assert parse_document(f"Title\n\n{block}").has_failure == expected


def test_bom_crlf_and_outer_blank_lines_do_not_change_document():
    for text, _ in TRAINING_TASKS:
        assert parse_document("\ufeff\r\n" + text.replace("\n", "\r\n") + "\r\n") == parse_document(text)


@seeded_settings
@given(texts)
def test_classify_returns_intent_for_any_text(text):
    assert classify(text) in INTENTS


@seeded_settings
@given(texts, texts, texts)
def test_middle_of_long_text_is_ignored(head, middle, tail):
    head, tail = head.ljust(HEAD_CHARACTER_COUNT, "x"), tail.rjust(TAIL_CHARACTER_COUNT, "x")
    assert parse_document(f"{head} KeyError {middle * 50}{tail}") == parse_document(f"{head} {tail}")


@pytest.mark.parametrize("unit", ["a", "不", "a,", "fix\n"])
def test_large_text_is_not_copied(unit):
    text = unit * 10_000_000
    classify(unit)  # The first call loads the model, which must not count towards the peak.
    tracemalloc.start()
    try:
        classify(text)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000
