"""Extracts the features of a long task from its structure, its title's scores and its wording."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from policies.intent.document import Document, truncate_middle
from policies.intent.phrases import load_phrase_table, match_phrases, split_words
from policies.intent.sentence_features import extract_sentence_features

# The scores of `inspect-first` and `direct`.
Scores = tuple[int, int]

_TEMPLATE_FILE_NAME = "template_cues.toml"
_PROSE_FILE_NAME = "prose_cues.toml"
_MAX_SENTENCE_LENGTH = 200
_MAX_HEADING_COUNT = 16
# Sentence features cost the most, so they are extracted only at each end of the body.
_EDGE_SENTENCE_COUNT = 2
_COUNT_THRESHOLDS = (1, 2, 3, 5)
_SCORE_THRESHOLDS = (10, 35, 60, 90, 130)
# The sentence features that are also features of the document.
_ROLE_BY_FEATURE = {
    "!^make": "make_verb",
    "!^do": "do_verb",
    "!^fix": "fix_verb",
    "!^review": "review_verb",
    "!fault": "fault",
    "!symptom": "symptom",
    "!deny": "negation",
}
_ISSUE_TYPES = {"bug_type", "feature_type"}
# Matches the tags in "[Parser][Bug] ..." and "feat(parser): ...".
_TITLE_TAG_PATTERN = re.compile(r"[\[【(]([^\[\]【】()]{1,30})[\]】)]|^([^:：]{1,24})(?:[:：]| - )")
# Matches the tags or the component name before a title, which are no request: "debug: show the module".
_TITLE_PREFIX_PATTERN = re.compile(r"^(?:\[[^\[\]]*\]:? *|[\w/()-]+(?: \w+)?: )+(?=\S)")


def extract_document_features(document: Document, score_sentence: Callable[[set[str]], Scores]) -> set[str]:
    """Returns the features of `document`, each named "LOCATION EVIDENCE [THRESHOLD]".

    `score_sentence` scores the features of one sentence.
    """
    title, *body = (sentence[:_MAX_SENTENCE_LENGTH] for sentence in document.sentences)
    features = {"bias", *_extract_structure_features(document, title)}
    # Without a title, the request is usually the first or the last sentence.
    title = _TITLE_PREFIX_PATTERN.sub("", title) if document.has_title else "\n".join([title, *body[-1:]])
    title_features = extract_sentence_features(title)
    edge_sentences = truncate_middle(body, _EDGE_SENTENCE_COUNT, _EDGE_SENTENCE_COUNT)
    body_features = [extract_sentence_features(sentence) for sentence in edge_sentences]
    features.update(
        _encode_title_scores(score_sentence(title_features)),
        _encode_counts("title", _find_cues(title, _PROSE_FILE_NAME)),
        _encode_counts("body", (cue for sentence in body for cue in _find_cues(sentence, _PROSE_FILE_NAME))),
        _encode_counts("title", _find_roles([title_features])),
        _encode_counts("body", _find_roles(body_features)),
    )
    # Background sentences score like bug reports, so the body's scores only count towards `neutral`.
    if sum(max(score_sentence(names)) for names in body_features) < 0:
        features.add("body neutral")
    return features


def _extract_structure_features(document: Document, title: str) -> Iterator[str]:
    tags = ["".join(groups) for groups in _TITLE_TAG_PATTERN.findall(title)]
    yield from (f"tag {cue}" for cue in _find_template_cues(tags) if cue in _ISSUE_TYPES)
    yield from (f"answer {cue}" for cue in _find_declared_types(document.answers))
    heading_cues = list(_find_template_cues(document.headings[:_MAX_HEADING_COUNT]))
    yield from (f"tag {cue}" for cue in heading_cues if cue in _ISSUE_TYPES)
    yield from _encode_counts("heading", (cue for cue in heading_cues if cue not in _ISSUE_TYPES))
    yield from (f"comment {cue}" for cue in _find_template_cues([document.comments]) if "form" in cue)
    if {"expectation", "outcome"} <= set(heading_cues):
        yield "heading discrepancy"
    if document.has_failure:
        yield "pasted failure"
    if document.has_steps:
        yield "numbered steps"


def _find_cues(text: str, file_name: str) -> set[str]:
    matches = match_phrases(split_words(text), load_phrase_table(file_name))
    return {cue for _, cue in matches} - {"", "plain"}


def _find_template_cues(texts: Iterable[str]) -> Iterator[str]:
    """Yields the cues in `texts`, except in a text that names both issue types, such as "Bug or feature?"."""
    for text in texts:
        if not (cues := _find_cues(text, _TEMPLATE_FILE_NAME)) >= _ISSUE_TYPES:
            yield from cues


def _find_declared_types(answers: list[str]) -> set[str]:
    """Returns the issue types that are a whole answer: "Feature request", but not "I like this feature"."""
    table = load_phrase_table(_TEMPLATE_FILE_NAME)
    return {table.get(tuple(split_words(answer)), "") for answer in answers} & _ISSUE_TYPES


def _find_roles(sentence_features: list[set[str]]) -> set[str]:
    return {
        role for feature, role in _ROLE_BY_FEATURE.items() for names in sentence_features if feature in names
    }


def _encode_title_scores(scores: Scores) -> Iterator[str]:
    """Yields one feature for each threshold that an intent's lead reaches, and the same for `neutral`."""
    inspect_score, direct_score = scores
    leads = {
        "inspect": inspect_score - direct_score,
        "direct": direct_score - inspect_score,
        "neutral": -max(scores),
    }
    for intent, lead in leads.items():
        yield from (f"title {intent} {threshold}" for threshold in _SCORE_THRESHOLDS if lead >= threshold)


def _encode_counts(name: str, values: Iterable[str]) -> Iterator[str]:
    """Yields one feature for each threshold that the count of a value reaches."""
    for value, count in Counter(values).items():
        yield from (f"{name} {value} {threshold}" for threshold in _COUNT_THRESHOLDS if count >= threshold)
