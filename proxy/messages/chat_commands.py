"""The syntax of chat commands and of Gearbox's own answers. Stages declare the command names.

Clients send both back in the history, possibly to another store or a later release. An answer is therefore
recognised by its whole text and by the command before it. Every released wording must keep matching.
"""

import re
from typing import NamedTuple

from proxy.messages.parts import UserText

LOCAL_ANSWER = "[Gearbox] "
"""The prefix of Gearbox's own answers in a chat."""
STATUS_COMMAND = "gearbox"
"""Prints the status, and is also the prefix of the long form `/gearbox NAME VALUE`."""

_COMMAND_LINE = re.compile(rf"/(?:{STATUS_COMMAND}\s+(?=[\w-]+\s+\S))?([\w-]+)(?:\s+(.*))?", re.IGNORECASE)
# One word that is not a question. These scripts have no spaces, so three characters can be a sentence.
_UNSPACED = r"\u0e00-\u0eff\u3000-\u9fff\uff00-\uffef"
_VALUE = re.compile(rf"[^\s{_UNSPACED}]{{0,40}}(?<!\w\?)|[{_UNSPACED}]{{1,2}}")
_SETTING = r"[\w-]+\ [^\s,]*[^\s,.] (?:\ \([^)\n]+\))?"
_ANSWER = re.compile(
    re.escape(LOCAL_ANSWER)
    + rf"""
    (?P<error> (?: /(?P<name>[\w-]+)\ takes\ one\ of:\ [^\n]+\ Nothing\ was\ changed\.
                 | Nothing\ was\ changed,\ because\ [^\n]+ ) \s+
               (?: The\ rest\ of\ your\ message\ [^\n]+ \s+ )? )?
    (?P<settings> {_SETTING} (?:,\ {_SETTING}){{2,}} ) \.
    (?: \ Route\ [^\n]+ \s+ Switch\ with\ /[^\n]+ )?
    (?: \s+ The\ next\ request\ will\ miss\ [^\n]+ )?
    """,
    re.VERBOSE,
)
_MAX_ANSWER_LENGTH = 4000
_LOOP_ANSWER = (
    f"{LOCAL_ANSWER}This turn was stopped, because the model made the same tool calls with the same results "
    "COUNT times in a row. The task is not finished. Send a message to continue."
)
_LOOP_ANSWER_PATTERN = re.compile(re.escape(_LOOP_ANSWER).replace("COUNT", "[0-9]+"))


class Command(NamedTuple):
    name: str
    value: str


def parse_command(user_text: UserText) -> Command | None:
    """Returns None unless the first line is `/NAME` with at most one value. Neither is validated."""
    command = _split_line(user_text)
    if not command or not _VALUE.fullmatch(command.value):
        return None
    # The status command takes no value, so a word after it and further lines are a sentence.
    is_sentence = command.name == STATUS_COMMAND and command.value and not user_text.is_single_line
    return None if is_sentence else command


def find_answered_command(answer: str, candidates: list[UserText]) -> UserText | None:
    """Returns the last of `candidates` to which Gearbox could have replied with the text `answer`."""
    if not (match := _match_answer(answer)):
        return None
    names = {STATUS_COMMAND, *(item.split(" ")[0] for item in match["settings"].lower().split(", "))}
    for user_text in reversed(candidates):
        if match["name"]:
            # Version 0.1.0 rejected a whole sentence after the name as an invalid value.
            if (command := _split_line(user_text)) and command.name == match["name"]:
                return user_text
        elif (
            (command := parse_command(user_text))
            and command.name in names
            and (user_text.is_single_line or match["error"])
        ):
            return user_text
    return None


def has_answer_syntax(text: str) -> bool:
    return _match_answer(text) is not None


def format_loop_answer(occurrence_count: int) -> str:
    return _LOOP_ANSWER.replace("COUNT", str(occurrence_count))


def is_loop_answer(text: str) -> bool:
    return _LOOP_ANSWER_PATTERN.fullmatch(text.strip()) is not None


def _match_answer(text: str) -> re.Match[str] | None:
    return _ANSWER.fullmatch(text.strip()) if len(text) <= _MAX_ANSWER_LENGTH else None


def _split_line(user_text: UserText) -> Command | None:
    match = _COMMAND_LINE.fullmatch(user_text.first_line)
    return Command(match[1].lower(), (match[2] or "").lower()) if match else None
