"""Extracts the features of a short task or one sentence: n-grams, cue phrases and their roles."""

import re
from collections.abc import Iterator
from itertools import combinations, groupby, pairwise

from policies.intent.document import truncate_middle
from policies.intent.phrases import WORD_PATTERN, load_phrase_table, match_phrases

_CUE_FILE_NAME = "cues.toml"
_EDGE_TOKEN_COUNT = 24

# Captures a word, or an empty string at the end of a clause.
_TOKEN_PATTERN = re.compile(rf"({WORD_PATTERN.pattern})|(?:[.:](?!\w)|[,;!?\n，。；：！？—]| - )\W*")
_HTTP_ERROR_PATTERN = re.compile(r"[45][012]\ds?")
_SUFFIX_PATTERN = re.compile(r"(?<=\w{3})(ing|ed|s)$")
_VERB_CUES = ("make", "do", "rework")
_CUE_BY_SUFFIX = {"s": "<does>", "ed": "<did>", "ing": "<doing>"}

# Groups of the cue classes in cues.toml. The classes of one group count as the same kind of evidence.
_CUES_BY_KIND = {
    "create": ("make", "do"),
    "wish": ("wish",),
    "mend": ("fix", "review", "rework"),
    "trouble": ("fault", "symptom", "typo", "deny", "upkeep"),
    "question": ("ask", "why"),
    "learn": ("explain", "concept"),
    "chat": ("chat",),
    "ours": ("ours", "the"),
    "thing": ("artefact", "paperwork"),
    "report": ("be", "does", "contrast"),
}
_KIND_BY_CUE = {cue: kind for kind, cues in _CUES_BY_KIND.items() for cue in cues}
_REQUEST_KINDS = ("create", "wish", "mend", "question", "learn")
_WAIVABLE_KINDS = ("create", "mend", "trouble", "learn")


def extract_sentence_features(prose: str, *, has_failure: bool = False) -> set[str]:
    """Returns words and bigrams, cue patterns (prefix `@`), and cue roles and clause structure (prefix `!`).

    `has_failure` means that an error message or a stack trace accompanies `prose`.
    """
    features: set[str] = set()
    roles = ["failure"] if has_failure else []
    clauses = [(words, list(_replace_cue_phrases(words))) for words in _split_clauses(prose)]
    if clauses:
        (_, first_units), (last_words, last_units) = clauses[0], clauses[-1]
        features.update(f"!opens {unit}" for unit in first_units[:1])
        features.update(f"!closes {unit}" for unit in last_units[:1])
        features.update((f"!ends {last_words[-1]}", f"!clauses {min(len(clauses), 4)}"))
    for words, units in clauses:
        features.update(
            words,
            map(" ".join, pairwise(["^", *words, "$"])),
            _extract_opening_features(units),
            _extract_cue_bigrams(units),
        )
        features.update(
            f"@{left} {right}" for left, right in pairwise(["^", *units, "$"]) if "<" in left + right
        )
        roles += _assign_roles(units)
    if clauses and prose.endswith(("?", "？", "吗")):
        roles.append("ask")
    return features.union(_extract_task_features(roles)) if features or roles else features


def _split_clauses(prose: str) -> Iterator[list[str]]:
    tokens = truncate_middle(_TOKEN_PATTERN.findall(prose.lower()), _EDGE_TOKEN_COUNT, _EDGE_TOKEN_COUNT)
    return (list(words) for is_word, words in groupby(tokens, bool) if is_word)


def _replace_cue_phrases(words: list[str]) -> Iterator[str]:
    """Yields `words`, with each longest matching cue phrase replaced by its `<class>`."""
    for word, cue in match_phrases(words, load_phrase_table(_CUE_FILE_NAME)):
        if cue != "polite":
            yield f"<{cue}>" if cue else _classify_word_form(word)


def _classify_word_form(word: str) -> str:
    """Returns the cue class that the form of `word` implies, or `word` itself.

    An HTTP error status is a fault, and an inflected request verb is a report instead of a request.
    """
    if _HTTP_ERROR_PATTERN.fullmatch(word):
        return "<fault>"
    if suffix_match := _SUFFIX_PATTERN.search(word):
        stem = word[: suffix_match.start()]
        cues = load_phrase_table(_CUE_FILE_NAME)
        if any(cues.get((verb,)) in _VERB_CUES for verb in (stem, f"{stem}e", stem[:-1])):
            return _CUE_BY_SUFFIX[suffix_match[0]]
    return word


def _extract_opening_features(units: list[str]) -> Iterator[str]:
    """Yields features for the suffixes of a clause's first words.

    They distinguish an imperative ("Resize the") from a report ("The total drifts").
    """
    forms = [
        unit if unit[0] == "<" or len(unit) < 3 else "-" + "".join(_SUFFIX_PATTERN.findall(unit))
        for unit in units[:3]
    ]
    for length in (1, 2, 3):
        yield "@open " + " ".join(forms[:length])


def _extract_cue_bigrams(units: list[str]) -> Iterator[str]:
    """Yields the bigrams of a clause's cues, ignoring the other words between them."""
    cues = ["^", *(unit for unit in units if unit[0] == "<"), "$"]
    return (f"@{left}~{right}" for left, right in pairwise(cues))


def _assign_roles(units: list[str]) -> Iterator[str]:
    """Yields the role of each cue in a clause.

    The prefix `^` marks a request that starts the clause. In a role of two words, the first word is the
    scope.
    """
    cues = [unit[1:-1] if unit[0] == "<" else "" for unit in units]
    is_leading, scope = True, ""
    for index, (cue, next_cue) in enumerate(pairwise([*cues, ""])):
        if cue in ("only", "contrast") and scope == "waived":
            scope = ""
        if cue == "also" and _KIND_BY_CUE.get(next_cue) in _REQUEST_KINDS:
            is_leading, scope = True, ""
        if cue in ("also", "only", "plain"):
            continue
        if cue:
            yield _get_role(cue, next_cue, "waived" if "dismiss" in cues[index:] else scope, is_leading)
            scope = _get_next_scope(cue, next_cue, scope, is_leading)
        is_leading = is_leading and cue == "contrast"


def _get_role(cue: str, next_cue: str, scope: str, is_leading: bool) -> str:
    kind = _KIND_BY_CUE.get(cue, "")
    if scope == "waived" and kind in (*_WAIVABLE_KINDS, "wish"):
        return f"waived {kind}"
    if kind == "mend" and scope == "wish":  # "I want to fix"
        return f"^{cue}"
    if kind in ("trouble", "mend") and scope:  # "Build a tool to find leaks"
        return f"{scope} {kind}"
    if cue in ("fault", "upkeep") and next_cue == "artefact":  # "error page"
        return "named trouble"
    if kind == "create" and next_cue == "one":
        return "^make"
    if kind == "create" and (_KIND_BY_CUE.get(next_cue) == "report" or next_cue in ("deny", "symptom")):
        return "artefact"  # "The build is", "Export hangs"
    return f"^{cue}" if is_leading and kind in _REQUEST_KINDS else cue


def _get_next_scope(cue: str, next_cue: str, scope: str, is_leading: bool) -> str:
    """Returns the scope of the rest of the clause: waived, a wish, a new thing's topic, or a condition."""
    kind = _KIND_BY_CUE.get(cue)
    if cue == "then":
        return ""
    if scope == "waived" or (
        cue == "waive" and (is_leading or _KIND_BY_CUE.get(next_cue) in _WAIVABLE_KINDS)
    ):
        return "waived"
    if kind == "create" and (is_leading or next_cue == "one" or scope == "wish"):
        return "topic" if next_cue in ("one", "the") or scope else "loose"
    if kind == "wish":
        return "topic" if next_cue == "one" else scope or "wish"
    return "condition" if cue == "link" and is_leading and not scope else scope


def _extract_task_features(roles: list[str]) -> Iterator[str]:
    """Yields task-level features: which roles occur, in which order, and with which request."""
    kinds = [("^" if role[0] == "^" else "") + _KIND_BY_CUE.get(role.lstrip("^"), role) for role in roles]
    requests = [role for role in roles if _KIND_BY_CUE.get(role.lstrip("^")) in _REQUEST_KINDS] or ["none"]
    yield from ("!bias", f"@first {requests[0]}", f"@last {requests[-1]}")
    for role in set(roles):
        yield from (
            f"!{role}",
            f"!any {_KIND_BY_CUE.get(role.lstrip('^'), role)}",
            f"@{requests[0]} with {role}",
        )
    yield from (f"!kind {kind}" for kind in kinds if kind[0] == "^")
    yield from (f"@{left} then {right}" for left, right in pairwise(kinds))
    yield from (f"@{left} and {right}" for left, right in combinations(sorted(set(kinds)), 2))
