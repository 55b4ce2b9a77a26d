"""Reconstructs rows, columns and indentation from the text boxes that OCR detects."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, median_low


@dataclass(frozen=True)
class TextBox:
    """A run of text and its bounding box in pixels."""

    text: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def center_y(self) -> float:
        return (self.top + self.bottom) / 2


def arrange_boxes(boxes: Sequence[TextBox]) -> str:
    """Returns the text of `boxes`, laid out as it would appear in a fixed-width font."""
    if not boxes:
        return ""
    cell_width = _estimate_cell_width(boxes)
    columns = _assign_columns(boxes, cell_width)
    rows = _group_rows(boxes)
    row_distances = [_get_row_center(below) - _get_row_center(above) for above, below in pairwise(rows)]
    line_height = median_low(row_distances) if row_distances else 0
    lines = [_render_row(rows[0], columns)]
    for row, row_distance in zip(rows[1:], row_distances, strict=True):
        if row_distance > 1.6 * line_height:
            lines.append("")
        lines.append(_render_row(row, columns))
    return "\n".join(lines)


def _group_rows(boxes: Sequence[TextBox]) -> list[list[TextBox]]:
    rows: list[list[TextBox]] = []
    for box in sorted(boxes, key=lambda box: box.center_y):
        if rows and _is_same_row(rows[-1][0], box):
            rows[-1].append(box)
        else:
            rows.append([box])
    return rows


def _is_same_row(first_box: TextBox, second_box: TextBox) -> bool:
    # The test is symmetric. Otherwise one tall box, such as a logo, would merge all adjacent lines.
    return (
        first_box.top <= second_box.center_y <= first_box.bottom
        and second_box.top <= first_box.center_y <= second_box.bottom
    )


def _get_row_center(row: Sequence[TextBox]) -> float:
    return median(box.center_y for box in row)


def _estimate_cell_width(boxes: Sequence[TextBox]) -> float:
    # Boxes include padding, which distorts the estimate least in the longest boxes.
    longest_boxes = sorted(boxes, key=lambda box: _count_cells(box.text), reverse=True)[: len(boxes) // 2 + 1]
    return max(1.0, median((box.right - box.left) / _count_cells(box.text) for box in longest_boxes))


def _assign_columns(boxes: Sequence[TextBox], cell_width: float) -> dict[float, int]:
    """Maps each left edge to a column index. Edges vary by a few pixels, so nearby edges share a column."""
    groups: list[list[float]] = []
    for left in sorted(box.left for box in boxes):
        if groups and left - groups[-1][0] < 0.8 * cell_width:
            groups[-1].append(left)
        else:
            groups.append([left])
    margin = median(groups[0])
    return {left: round((median(group) - margin) / cell_width) for group in groups for left in group}


def _render_row(row: Sequence[TextBox], columns: dict[float, int]) -> str:
    line = ""
    for box in sorted(row, key=lambda box: box.left):
        line += " " * max(columns[box.left] - _count_cells(line), 1 if line else 0) + box.text
    return line


def _count_cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
