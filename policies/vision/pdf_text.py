"""Extracts the text of a PDF file. Only the worker process imports this module."""

import time
import unicodedata
from collections.abc import Callable
from contextlib import closing

import pypdfium2 as pdfium
from PIL import Image

from policies.vision.ocr import MAX_DOCUMENT_CHARACTERS, ExtractionError, PdfProgress

MAX_PAGES = 500
MAX_OCR_PAGES = 50
TIMEOUT_SECONDS = 120
"""No further page is started after this much reading time."""

_RENDERED_SIDE_PIXELS = 2000
_MAX_STAMP_CHARACTERS = 200
"""A scanned page may have this much real text, such as a page number or a watermark."""
_MIN_SCAN_AREA_RATIO = 0.3
_MAX_UNMAPPED_RATIO = 0.3
_ENCRYPTION_ERRORS = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)


def read_next_pages(data: bytes, progress: PdfProgress, recognize_text: Callable[[Image.Image], str]) -> None:
    """Adds pages to `progress`, up to and including the next scanned page, which `recognize_text` reads."""
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in _ENCRYPTION_ERRORS:
            raise ExtractionError("the PDF file is encrypted and needs a password") from None
        raise ExtractionError("the PDF file is corrupt or truncated") from None
    with closing(document):
        _PageReader(document, progress, recognize_text).read_pages()


class _PageReader:
    def __init__(
        self,
        document: pdfium.PdfDocument,
        progress: PdfProgress,
        recognize_text: Callable[[Image.Image], str],
    ) -> None:
        self._document = document
        self._progress = progress
        self._recognize_text = recognize_text

    def read_pages(self) -> None:
        progress, page_count = self._progress, len(self._document)
        start_time, ocr_page_count = time.monotonic() - progress.elapsed_seconds, progress.ocr_page_count
        remaining_characters = MAX_DOCUMENT_CHARACTERS - sum(map(len, progress.sections))
        for index in range(len(progress.sections), page_count):
            progress.elapsed_seconds = time.monotonic() - start_time
            if progress.ocr_page_count > ocr_page_count:
                return
            if index == MAX_PAGES:
                limit = f"{MAX_PAGES} pages"
            elif index and progress.elapsed_seconds > TIMEOUT_SECONDS:
                limit = f"{TIMEOUT_SECONDS} seconds"
            else:
                section = f"[Page {index + 1} of {page_count}]\n{self._read_page(index)}"
                progress.sections.append(section[:remaining_characters])
                remaining_characters -= len(section)
                if remaining_characters >= 0:
                    continue
                limit = f"{MAX_DOCUMENT_CHARACTERS:,} characters"
            progress.sections.append(
                f"(The rest, from page {index + 1} on, is left out: the limit is {limit}.)"
            )
            break
        progress.is_complete = True

    def _read_page(self, index: int) -> str:
        try:
            with closing(self._document[index]) as page:
                text = _get_text_layer(page)
                if _needs_ocr(page, text):
                    text = self._recognize_page(page, text)
        except pdfium.PdfiumError:
            return "(This page is corrupt.)"
        return text or "(This page has no text.)"

    def _recognize_page(self, page: pdfium.PdfPage, text_layer: str) -> str:
        if self._progress.ocr_page_count == MAX_OCR_PAGES:
            return f"(This scanned page was not read: the limit is {MAX_OCR_PAGES}.)\n{text_layer}".strip()
        self._progress.ocr_page_count += 1
        # The scale depends on the page size, so that a huge page cannot exhaust the memory.
        bitmap = page.render(scale=_RENDERED_SIDE_PIXELS / max(*page.get_size(), 1))
        text = self._recognize_text(bitmap.to_pil().convert("RGB"))
        # The text layer is exact, so OCR replaces it only if it finds more.
        is_better = len("".join(text.split())) > len("".join(text_layer.split()))
        return f"(Read by OCR.)\n{text}" if is_better else text_layer


def _get_text_layer(page: pdfium.PdfPage) -> str:
    """Returns "" if the fonts do not map their glyphs to Unicode."""
    # PDFium writes U+FFFE or U+0002 for a hyphen at the end of a line.
    raw_text: str = page.get_textpage().get_text_range().replace("\ufffe", "-").replace("\x02", "-")
    text = "".join(
        character
        for character in raw_text.replace("\r\n", "\n")
        if character in "\n\t" or unicodedata.category(character) not in ("Cc", "Co", "Cn", "Cs")
    )
    unmapped_count = len(raw_text) - raw_text.count("\r\n") - len(text) + text.count("\ufffd")
    return "" if unmapped_count > _MAX_UNMAPPED_RATIO * len(raw_text) else text.strip()


def _needs_ocr(page: pdfium.PdfPage, text_layer: str) -> bool:
    if not text_layer:
        return next(page.get_objects(), None) is not None
    if len(text_layer) > _MAX_STAMP_CHARACTERS:
        return False
    bounds = (image.get_bounds() for image in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
    image_area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(image_area >= _MIN_SCAN_AREA_RATIO * page.get_width() * page.get_height())
