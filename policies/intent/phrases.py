"""Splits text into words, and finds the phrases that a TOML file groups into classes."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

WORD_PATTERN = re.compile(r"[a-z0-9_]+|[\u4e00-\u9fff]")

# Maps each phrase to its class, and each proper prefix of a phrase to an empty string.
PhraseTable = dict[tuple[str, ...], str]


def split_words(text: str) -> list[str]:
    """Returns the lowercase words of `text`. Each Chinese character is one word."""
    return WORD_PATTERN.findall(text.lower())


def match_phrases(words: list[str], table: PhraseTable) -> Iterator[tuple[str, str]]:
    """Yields the first word and the class of each longest match. An unmatched word has the class ""."""
    index = 0
    while index < len(words):
        phrase_class, next_index = "", index + 1
        end_index = next_index
        while end_index <= len(words) and (match := table.get(tuple(words[index:end_index]))) is not None:
            if match:
                phrase_class, next_index = match, end_index
            end_index += 1
        yield words[index], phrase_class
        index = next_index


@cache
def load_phrase_table(file_name: str) -> PhraseTable:
    """Reads `file_name`, in which each key is a class and each value is its comma-separated phrases."""
    phrase_classes = tomllib.loads(files(__package__).joinpath(file_name).read_text(encoding="utf-8"))
    phrases = {
        tuple(split_words(phrase)): name
        for name, phrase_list in phrase_classes.items()
        for phrase in phrase_list.split(",")
    }
    return {phrase[:end_index]: "" for phrase in phrases for end_index in range(1, len(phrase))} | phrases
