"""Parses a task into its title, template headings and fields, HTML comments, prose and pasted content."""

import re
from dataclasses import dataclass, field

# The request precedes or follows any pasted content, so only the start and the end of the text are read.
HEAD_CHARACTER_COUNT = 4000
TAIL_CHARACTER_COUNT = 500
_HEAD_LINE_COUNT = 60
_TAIL_LINE_COUNT = 6
_HEAD_SENTENCE_COUNT = 12
_TAIL_SENTENCE_COUNT = 2
_MAX_TITLE_LENGTH = 160
_MAX_HEADING_LENGTH = 100
_MAX_ANSWER_LENGTH = 30
_MAX_COMMENT_LENGTH = 300
_MAX_SHORT_TASK_SENTENCE_COUNT = 3

# A block that is not closed extends to the end of the text.
_BLOCK_PATTERN = re.compile(
    r"<!--(.*?)(?:-->|\Z)|^ {0,3}```[^`\n]*$(.*?)(?:```|\Z)", re.DOTALL | re.MULTILINE
)
_BLOCK_END_PATTERN = re.compile(r"-->|```")
_MARKUP_PATTERN = re.compile(r"!\[[^\[\]\n]*\]|(?<=\])\([^()\s]*\)|https?://[!-~]+|</?[a-z][^<>\n]*>")
_INLINE_CODE_PATTERN = re.compile(r"`[^`\n]+`")
_LIST_ITEM_PATTERN = re.compile(
    r"\s*(?:> |[-*+] |(?P<step>\d\d?[.)、](?!\d)))\s*(?:\[(?P<checkbox>[ xX])\])?"
)
_HEADING_PATTERN = re.compile(r"#{1,6} (.*)|\*\*(.+)\*\*[:：]?(.*)")
_FIELD_PATTERN = re.compile(r"((?:[A-Za-z/()]++ ?){1,3}|[\u4e00-\u9fff]{2,6})(?::(?!\S)|：)(.*)")
_SENTENCE_END_PATTERN = re.compile(r"(?<=[.!?]) +|(?<=[。！？])")
_PASTED_LINE_PATTERN = re.compile(
    r"""
    ^(\s{2}|\t|[$+={}\[\]<|]|@@|//|(def|class|import|from|return|const|func)\ )
    | [{};]$ | \ =\ | \w\([^()]*\)[^\w.?]*$ | \d\d:\d\d:\d\d | \b(INFO|WARN|DEBUG)\b
    """,
    re.VERBOSE,
)
_FAILURE_PATTERN = re.compile(
    r"[a-z](Error|Exception)\b|Traceback|panicked|(ERROR|FATAL|FAIL(ED)?|ERR)\b|\bE[A-Z]{5,}\b"
    r"|\b([Ee]rror|[Ww]arning|WARNING|fatal|panic)(:|\[| \w*\d)"
)


@dataclass(slots=True)
class Document:
    """The parts of a task. If it has a title, that is the first of `sentences`."""

    sentences: list[str] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)
    """Section headings and the names of fields."""
    answers: list[str] = field(default_factory=list)
    """Short lines, field values and checked boxes, any of which can state the issue's type."""
    comments: str = ""
    has_failure: bool = False
    """Whether the task contains an error message or a stack trace."""
    has_steps: bool = False
    has_title: bool = False
    is_long: bool = False
    """Whether the task has more than one line or a few sentences, apart from pasted content."""


def parse_document(text: str) -> Document:
    """Returns the parts of the task `text`. The cost does not depend on the length of `text`."""
    head, tail = text, ""
    if len(text) > HEAD_CHARACTER_COUNT + TAIL_CHARACTER_COUNT:
        # The tail can start inside a block, so only the text after its last block is read.
        head, tail = text[:HEAD_CHARACTER_COUNT], _BLOCK_END_PATTERN.split(text[-TAIL_CHARACTER_COUNT:])[-1]
    head = head.removeprefix("\ufeff").replace("\r\n", "\n")
    segments = _BLOCK_PATTERN.split(head)
    comments = " ".join(filter(None, segments[1::3]))
    visible_text = "\n".join([*segments[::3], tail]).strip()
    document = Document(
        comments=comments[:_MAX_COMMENT_LENGTH],
        has_title=_has_title(visible_text),
        has_failure=any(
            _FAILURE_PATTERN.search(part) for part in (visible_text, *filter(None, segments[2::3]))
        ),
    )
    lines = [line.rstrip() for line in visible_text.splitlines() if line.strip()]
    lines = truncate_middle(lines, _HEAD_LINE_COUNT, _TAIL_LINE_COUNT)
    prose_lines = []
    if len(lines) == 1 or document.has_title:
        prose_lines.append(_remove_markup(lines.pop(0)).lstrip("# "))
    prose_lines += filter(None, (_parse_line(line, document) for line in lines))
    for index, line in enumerate(prose_lines):
        is_title = index == 0 and len(line) <= _MAX_TITLE_LENGTH
        document.sentences += [line] if is_title else filter(None, _SENTENCE_END_PATTERN.split(line))
    document.is_long = bool(document.sentences) and (
        len(prose_lines) > 1
        or len(document.sentences) > _MAX_SHORT_TASK_SENTENCE_COUNT
        or bool(document.headings or comments)
    )
    document.sentences = truncate_middle(document.sentences, _HEAD_SENTENCE_COUNT, _TAIL_SENTENCE_COUNT)
    return document


def truncate_middle(items: list[str], head_count: int, tail_count: int) -> list[str]:
    """Returns the first `head_count` and last `tail_count` items, with "" in place of any omitted items."""
    return items if len(items) <= head_count + tail_count else [*items[:head_count], "", *items[-tail_count:]]


def _has_title(text: str) -> bool:
    """Returns whether `text` starts with a short line and a blank line. Such a line can resemble code."""
    return 0 < text.find("\n") == text.find("\n\n") <= _MAX_TITLE_LENGTH


def _remove_markup(line: str) -> str:
    return _MARKUP_PATTERN.sub("", _INLINE_CODE_PATTERN.sub("x", line))


def _parse_line(line: str, document: Document) -> str:
    """Adds the heading or answer in `line` to `document`, and returns the prose in `line`, if any."""
    line = _remove_markup(line)
    if list_item := _LIST_ITEM_PATTERN.match(line):
        line = line[list_item.end() :]
        document.has_steps |= bool(list_item["step"])
        if list_item["checkbox"]:
            if list_item["checkbox"] != " ":
                document.answers.append(line[:_MAX_ANSWER_LENGTH])
            return ""
    answer = line
    if heading_match := _HEADING_PATTERN.fullmatch(line):
        heading = heading_match[1] or heading_match[2] or ""
        # A longer heading is a template's instruction to the author.
        if len(heading) <= _MAX_HEADING_LENGTH:
            document.headings.append(heading)
        line = answer = (heading_match[3] or "").strip()
    elif _PASTED_LINE_PATTERN.search(line) or _FAILURE_PATTERN.search(line, 0, _MAX_ANSWER_LENGTH):
        return ""
    elif field_match := _FIELD_PATTERN.fullmatch(line[:_MAX_HEADING_LENGTH]):
        document.headings.append(field_match[1])
        answer = field_match[2]
        # A short value with a digit is usually a version.
        if len(answer) <= _MAX_ANSWER_LENGTH:
            line = "" if any(map(str.isdigit, answer)) else answer
    if 0 < len(answer) <= _MAX_ANSWER_LENGTH:
        document.answers.append(answer)
    return "" if line == "_No response_" else line.strip()
