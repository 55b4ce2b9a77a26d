"""Counts the character errors in recognized text. A run of whitespace counts as one space."""

import numpy as np


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def count_errors(expected: str, actual: str) -> int:
    """Returns the Levenshtein distance between `expected` and `actual`."""
    characters = np.array(list(map(ord, collapse_whitespace(actual))), dtype=int)
    row = offsets = np.arange(len(characters) + 1)
    for character in collapse_whitespace(expected):
        costs = np.minimum(row[1:] + 1, row[:-1] + (characters != ord(character)))
        row = np.minimum.accumulate(np.append(row[0] + 1, costs) - offsets) + offsets
    return int(row[-1])
