"""Finds the lines of text in an image."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from policies.vision.ocr_models import THREAD_COUNT, load_model, run_model

_SCALE = 0.85
"""Applies to an image's longer side within the two limits. At 0.75, one-digit table cells are missed."""
_MIN_SIDE_PIXELS = 800
_MAX_SIDE_PIXELS = 2000
_SIDE_MULTIPLE = 32
_MIN_PIXEL_PROBABILITY = 0.3
_MIN_REGION_PROBABILITY = 0.4
"""RapidOCR's 0.5 drops whole words in a terminal."""
_EXPANSION_RATIO = 1.6
"""The model marks only the core of a line, which is expanded by this multiple of its area per perimeter."""
_MAX_MERGED_GAP_RATIO = 0.3
_MAX_REGIONS = 3000


class Region(NamedTuple):
    """A rectangle that is rotated clockwise around its center by `angle` radians."""

    center_x: float
    center_y: float
    width: float
    height: float
    angle: float = 0

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom edges of the rectangle without its rotation."""
        x, y = self.center_x, self.center_y
        return x - self.width / 2, y - self.height / 2, x + self.width / 2, y + self.height / 2


def detect_regions(pixels: np.ndarray) -> list[Region]:
    size = np.array(pixels.shape[1::-1])
    scale = min(1, np.clip(_SCALE * size.max(), _MIN_SIDE_PIXELS, _MAX_SIDE_PIXELS) / size.max())
    model_size = np.maximum(1, np.round(size * scale / _SIDE_MULTIPLE)).astype(int) * _SIDE_MULTIPLE
    resized = cv2.resize(pixels, model_size.tolist(), interpolation=cv2.INTER_AREA)
    probabilities = run_model(load_model("det", THREAD_COUNT), resized)[0]
    return _merge_regions(
        [_fit_region(points * size / model_size) for points in _find_outlines(probabilities)]
    )


def _find_outlines(probabilities: np.ndarray) -> Iterator[np.ndarray]:
    mask = cv2.dilate((probabilities > _MIN_PIXEL_PROBABILITY).astype(np.uint8), np.ones((2, 2), np.uint8))
    for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0][:_MAX_REGIONS]:
        left, top, width, height = cv2.boundingRect(contour)
        if min(width, height) < 3:
            continue
        interior = np.zeros((height, width), np.uint8)
        cv2.fillPoly(interior, [contour], 1, offset=(-left, -top))
        window = probabilities[top : top + height, left : left + width]
        if cv2.mean(window, interior)[0] >= _MIN_REGION_PROBABILITY:
            yield contour.reshape(-1, 2)


def _fit_region(points: np.ndarray) -> Region:
    (center_x, center_y), (width, height), degrees = cv2.minAreaRect(points.astype(np.float32))
    quarter_turns = round(degrees / 90)
    if quarter_turns % 2:
        width, height = height, width
    angle = math.radians(degrees - 90 * quarter_turns)
    minimum, maximum = points.min(axis=0), points.max(axis=0)
    # The angle of a short or nearly level outline is noise.
    if max(width, height) < 2 * min(width, height) or maximum[1] - minimum[1] < 1.2 * height:
        (center_x, center_y), (width, height), angle = (minimum + maximum) / 2, maximum - minimum, 0
    padding = _EXPANSION_RATIO * width * height / (width + height)
    return Region(center_x, center_y, width + padding, height + padding, angle)


def _merge_regions(regions: list[Region]) -> list[Region]:
    """Joins adjacent parts of a line, because a character on their boundary would be lost or repeated."""
    merged: list[Region] = []
    for region in sorted(regions, key=lambda region: region.bounds[0]):
        index = next((index for index, other in enumerate(merged) if _are_adjacent(other, region)), None)
        if index is None:
            merged.append(region)
            continue
        bounds = np.array([merged[index].bounds, region.bounds])
        minimum, maximum = bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)
        merged[index] = Region(*((minimum + maximum) / 2), *(maximum - minimum))
    return merged


def _are_adjacent(left: Region, right: Region) -> bool:
    height = min(left.height, right.height)
    return (
        abs(left.center_y - right.center_y) < 0.3 * height
        and not (left.angle or right.angle)
        and max(left.height, right.height) < 2 * height
        and right.bounds[0] - left.bounds[2] < _MAX_MERGED_GAP_RATIO * height
    )
