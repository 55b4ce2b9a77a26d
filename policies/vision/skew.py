"""Levels a tilted photograph or scan, so that its lines are detected whole and grouped into rows."""

import cv2
import numpy as np
from PIL import Image, ImageStat

_ANALYSIS_SIDE_PIXELS = 1000
_MAX_POINTS = 10_000
_MIN_POINTS = 200
_MAX_DEGREES = 20
_MIN_SCORE_RATIO = 1.3
"""How much better than the original the best rotation must align the edges."""


def correct_skew(image: Image.Image) -> Image.Image:
    if not (degrees := estimate_skew(image)):
        return image
    background = tuple(ImageStat.Stat(image).median)
    return image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=background)


def estimate_skew(image: Image.Image) -> float:
    """Returns the counterclockwise rotation in degrees that aligns the most edges in rows, or 0."""
    if max(image.size) > 4 * min(image.size) and max(image.size) > 4 * _ANALYSIS_SIDE_PIXELS:
        return 0  # It is not a photograph, and rotation would multiply its area.
    grayscale = image.convert("L").reduce(max(1, round(max(image.size) / _ANALYSIS_SIDE_PIXELS)))
    rows, columns = np.nonzero(cv2.Canny(np.asarray(grayscale), 80, 160))
    if len(rows) < _MIN_POINTS:
        return 0
    indices = np.random.default_rng(0).permutation(len(rows))[:_MAX_POINTS]
    rows, columns = rows[indices], columns[indices]

    def score_alignment(degrees: float) -> float:
        offsets = rows * np.cos(np.radians(degrees)) - columns * np.sin(np.radians(degrees))
        counts = np.bincount(np.round(offsets - offsets.min()).astype(int))
        return float(counts @ counts)

    coarse_degrees = max(np.arange(-_MAX_DEGREES, _MAX_DEGREES + 0.1, 0.5), key=score_alignment)
    degrees = float(max(coarse_degrees + np.arange(-4, 5) / 10, key=score_alignment))
    return degrees if score_alignment(degrees) > _MIN_SCORE_RATIO * score_alignment(0) else 0
