"""Reads the text of detected lines.

Each line is one unpadded single-thread call, and the calls run in parallel. That is faster than a batch,
which pads every line to the longest.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cv2
import numpy as np

from policies.vision.layout import TextBox
from policies.vision.ocr_models import THREAD_COUNT, load_model, run_model
from policies.vision.text_detection import Region, detect_regions

_LINE_HEIGHT_PIXELS = 48
_MIN_LINE_WIDTH_PIXELS = 32
_MAX_LINE_WIDTH_PIXELS = 8000
_MIN_CONFIDENCE = 0.5
_MIN_VERTICAL_RATIO = 2
_CELL_WIDTH_PIXELS = 14.5
"""The width to which a fixed-width character is narrowed. The model emits one class for each 8 pixels."""
_MIN_WIDTH_SCALE = 0.6
_MIN_PERIODIC_RATIO = 0.3


def recognize_boxes(pixels: np.ndarray) -> list[TextBox]:
    """Returns the lines of text in the RGB image `pixels`."""
    # The longest lines go first, so that the threads finish together.
    regions = sorted(detect_regions(pixels), key=lambda region: -region.width)
    _load_alphabet()  # Otherwise each thread would load the model.
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        texts = executor.map(lambda region: _read_line(_crop_line(pixels, region)), regions)
        return [TextBox(text, *region.bounds) for region, text in zip(regions, texts, strict=True) if text]


@cache
def _load_alphabet() -> list[str]:
    """Returns the character of each output class. Class 0 is the CTC blank."""
    characters = load_model("rec", 1).get_modelmeta().custom_metadata_map["character"]
    return ["", *characters.removesuffix("\n").split("\n"), " "]


def _crop_line(pixels: np.ndarray, region: Region) -> np.ndarray:
    """Returns the level image of `region` at the model's height."""
    center_x, center_y, width, height, angle = region
    if height > _MIN_VERTICAL_RATIO * width:
        width, height, angle = height, width, angle + math.pi / 2
    size = np.array([max(1, round(width)), max(1, round(height))])
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    # A whole-pixel origin copies a level line without interpolation.
    origin = np.round((center_x, center_y) - rotation @ (size / 2))
    line = cv2.warpAffine(
        pixels,
        np.column_stack([rotation, origin]),
        size.tolist(),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    line_width = round(_select_width_scale(line) * _LINE_HEIGHT_PIXELS * size[0] / size[1])
    line_width = min(max(line_width, _MIN_LINE_WIDTH_PIXELS), _MAX_LINE_WIDTH_PIXELS)
    interpolation = cv2.INTER_AREA if height > _LINE_HEIGHT_PIXELS else cv2.INTER_LINEAR
    return cv2.resize(line, (line_width, _LINE_HEIGHT_PIXELS), interpolation=interpolation)


def _select_width_scale(line: np.ndarray) -> float:
    """Narrows a line in a fixed-width font, because the time is proportional to the width.

    A proportional font would lose its narrow letters. Only a fixed-width font has periodic columns.
    """
    height, width = line.shape[:2]
    if width < 8 * height:
        return 1
    grayscale = line.mean(axis=2)
    profile = np.abs(grayscale - np.median(grayscale)).max(axis=0)
    power = np.abs(np.fft.rfft(profile - profile.mean())) ** 2
    # Index i is the period width / i. A cell is 0.25 to 0.65 of the line's height.
    start = round(width / (0.65 * height))
    band = np.convolve(power[start : round(width / (0.25 * height))], np.ones(3), "same")
    if band.max() <= _MIN_PERIODIC_RATIO * power[start:].sum():
        return 1
    cell_width = width / (start + int(band.argmax())) * _LINE_HEIGHT_PIXELS / height
    return float(np.clip(_CELL_WIDTH_PIXELS / cell_width, _MIN_WIDTH_SCALE, 1))


def _read_line(line: np.ndarray) -> str:
    probabilities = run_model(load_model("rec", 1), line)
    classes = probabilities.argmax(axis=1)
    frames = np.flatnonzero((classes != 0) & (np.diff(classes, prepend=0) != 0))
    if not len(frames) or probabilities[frames, classes[frames]].mean() < _MIN_CONFIDENCE:
        return ""
    alphabet = _load_alphabet()
    return "".join(alphabet[index] for index in classes[frames]).strip()
