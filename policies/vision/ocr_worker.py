"""The OCR worker process: reads files from standard input and writes their text to standard output."""

import io
import os
import queue
import sys
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import msgspec
import numpy as np
from PIL import Image, ImageOps, ImageStat

from policies.vision.layout import TextBox, arrange_boxes
from policies.vision.ocr import (
    MAX_PIXELS,
    MAX_SIDE_PIXELS,
    REPLY_HEADER,
    REQUEST_HEADER,
    STATUS_INVALID_FILE,
    STATUS_OK,
    STATUS_WORKER_ERROR,
    ExtractionError,
    PdfProgress,
)
from policies.vision.pdf_text import read_next_pages
from policies.vision.skew import correct_skew
from policies.vision.text_recognition import recognize_boxes

# Pillow supports many more formats, but decodes some of them by running external programs.
SUPPORTED_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")
MAX_WIDTH_PIXELS = 4000
STRIP_HEIGHT_PIXELS = 1400
MARGIN_PIXELS = 16
MAX_GAP_PIXELS = 80


def extract_text(data: bytes) -> str:
    """Returns the text in the image file `data`. For an animation, only the first frame is read."""
    return _recognize_text(decode_image(data))


def _recognize_text(image: Image.Image) -> str:
    return arrange_boxes(list(_detect_text_boxes(_shrink_blank_bands(correct_skew(image)))))


def decode_image(data: bytes) -> Image.Image:
    """Decodes `data` into an upright, opaque image that is at most `MAX_WIDTH_PIXELS` wide."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image: Image.Image = Image.open(io.BytesIO(data), formats=SUPPORTED_FORMATS)
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE_PIXELS:
            raise Image.DecompressionBombError
        ImageOps.exif_transpose(image, in_place=True)
        image = _flatten_transparency(image)
    except Image.DecompressionBombError:
        limits = f"{MAX_PIXELS:,} in all and {MAX_SIDE_PIXELS:,} a side"
        raise ExtractionError(f"the image has too many pixels (the limits are {limits})") from None
    except Exception:  # Pillow's decoders raise many exception types for a corrupt file.
        raise ExtractionError(
            f"the image is corrupt, or is not one of {', '.join(SUPPORTED_FORMATS)}"
        ) from None
    if image.width <= MAX_WIDTH_PIXELS:
        return image
    return image.resize((MAX_WIDTH_PIXELS, max(1, image.height * MAX_WIDTH_PIXELS // image.width)))


def _flatten_transparency(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":  # `convert` would clip 16-bit values to 255 instead of scaling them.
        image = image.point(lambda value: value / 256)
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    foreground_stats = ImageStat.Stat(image.convert("L"), alpha)
    is_light = foreground_stats.sum[0] > 128 * foreground_stats.count[0]
    background = Image.new("RGB", image.size, "black" if is_light else "white")
    background.paste(image, mask=alpha)
    return background


def _shrink_blank_bands(image: Image.Image) -> Image.Image:
    """Shrinks blank bands, because the engine detects nothing in a large image with only a few words."""
    grayscale = np.asarray(image.convert("L"), dtype=np.int16)
    rows, columns = _select_pixel_rows(grayscale), _select_pixel_rows(grayscale.T)
    return Image.fromarray(np.asarray(image)[rows][:, columns])


def _select_pixel_rows(grayscale: np.ndarray) -> list[int]:
    """Returns the indices of the first `MAX_GAP_PIXELS` of each run of similar rows."""
    row_indices, run_start = [], 0
    for index, pixel_row in enumerate(grayscale):
        if np.abs(pixel_row - grayscale[run_start]).max() > 8:
            run_start = index
        if index - run_start < MAX_GAP_PIXELS:
            row_indices.append(index)
    return row_indices


def _detect_text_boxes(image: Image.Image) -> Iterator[TextBox]:
    """Yields the text boxes of `image`.

    It is read in overlapping strips, because the engine would downscale a tall image until the text is
    illegible.
    """
    height = max(STRIP_HEIGHT_PIXELS, image.width)
    overlap = height // 8
    strip_boxes: list[TextBox] = []
    for top in range(0, max(1, image.height - overlap), height - overlap):
        bottom = min(top + height, image.height)
        # A line that one strip crops is complete in the adjacent strip, so each strip discards the lines
        # nearest to its edges.
        min_center_y = top + overlap / 3 if top else -MARGIN_PIXELS
        max_center_y = bottom - overlap / 3 if bottom < image.height else bottom + MARGIN_PIXELS
        previous_boxes = strip_boxes
        strip_boxes = [
            box for box in _read_strip(image, top, bottom) if min_center_y <= box.center_y <= max_center_y
        ]
        yield from (
            box
            for box in strip_boxes
            if not any(_is_duplicate_box(box, other_box) for other_box in previous_boxes)
        )


def _is_duplicate_box(box: TextBox, other_box: TextBox) -> bool:
    return (
        other_box.top <= box.center_y <= other_box.bottom
        and other_box.left <= (box.left + box.right) / 2 <= other_box.right
    )


def _read_strip(image: Image.Image, top: int, bottom: int) -> Iterator[TextBox]:
    strip = image.crop((0, top, image.width, bottom))
    # The strip is padded, because the engine misses text that touches an edge, as in a tight crop.
    background = tuple(ImageStat.Stat(strip).median)
    offset = top - MARGIN_PIXELS
    for box in recognize_boxes(np.asarray(ImageOps.expand(strip, MARGIN_PIXELS, background))):
        yield replace(
            box,
            left=box.left - MARGIN_PIXELS,
            top=box.top + offset,
            right=box.right - MARGIN_PIXELS,
            bottom=box.bottom + offset,
        )


def _process_file(data: bytes, pdf_progress: bytes) -> tuple[int, str]:
    try:
        if not pdf_progress:
            return STATUS_OK, extract_text(data)
        progress = msgspec.json.decode(pdf_progress, type=PdfProgress)
        read_next_pages(data, progress, _recognize_text)
        return STATUS_OK, msgspec.json.encode(progress).decode()
    except ExtractionError as error:
        return STATUS_INVALID_FILE, str(error)
    except Exception as error:
        return STATUS_WORKER_ERROR, f"OCR failed ({type(error).__name__}: {str(error).strip()[:200]})"


def _receive_files(request_pipe: BinaryIO, file_queue: queue.SimpleQueue[tuple[bytes, bytes]]) -> None:
    while header := request_pipe.read(REQUEST_HEADER.size):
        progress_size, file_size = REQUEST_HEADER.unpack(header)
        pdf_progress = request_pipe.read(progress_size)
        file_queue.put((request_pipe.read(file_size), pdf_progress))
    os._exit(0)  # The pipe closes whenever the proxy exits, and then no caller awaits a result.


def main() -> None:
    if sys.platform != "win32":
        os.nice(10)
    # The pipes are moved to private descriptors: a library's output would corrupt a reply, and on Windows
    # loading a DLL can hang while another thread blocks on standard input.
    request_pipe, reply_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, 0)
    os.dup2(null_descriptor, 1)

    file_queue: queue.SimpleQueue[tuple[bytes, bytes]] = queue.SimpleQueue()
    threading.Thread(target=_receive_files, args=(request_pipe, file_queue), daemon=True).start()
    while True:
        status, text = _process_file(*file_queue.get())
        payload = text.encode()
        reply_pipe.write(REPLY_HEADER.pack(status, len(payload)) + payload)
        reply_pipe.flush()


if __name__ == "__main__":
    main()
