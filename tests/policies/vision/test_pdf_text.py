import asyncio
import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.vision import pdf_text
from policies.vision.ocr import (
    MAX_DOCUMENT_CHARACTERS,
    MAX_FILE_BYTES,
    ExtractionError,
    OcrClient,
    PdfProgress,
)
from policies.vision.text_files import decode_text_file
from tests.support.images import make_screenshot
from tests.support.pdf import make_pdf
from tests.support.pdf_variants import make_encrypted_pdf, make_multipage_pdf, make_scanned_pdf


def extract_text(data):
    progress = PdfProgress()
    while not progress.is_complete:
        pdf_text.read_next_pages(data, progress, lambda image: f"{max(image.size)} pixels")
    return "\n\n".join(progress.sections)


def test_pages_are_numbered_and_chinese_is_preserved():
    assert extract_text(make_multipage_pdf(["季度报告", ""])) == (
        "[Page 1 of 2]\n季度报告\n\n[Page 2 of 2]\n(This page has no text.)"
    )


@pytest.mark.parametrize(
    ("data", "reason"),
    [(make_encrypted_pdf(), "encrypted"), (make_pdf("Report")[:200], "corrupt or truncated")],
    ids=["encrypted", "truncated"],
)
def test_unreadable_file_raises_its_cause(data, reason):
    with pytest.raises(ExtractionError, match=reason):
        extract_text(data)


def test_pages_beyond_page_limit_are_reported():
    text = extract_text(make_multipage_pdf(["页"] * 2000))
    assert text.endswith("(The rest, from page 501 on, is left out: the limit is 500 pages.)")


def test_text_beyond_character_limit_is_reported():
    text = extract_text(make_multipage_pdf(["字" * 1000] * 300))
    assert text.endswith("the limit is 200,000 characters.)")
    assert text.count("字") <= MAX_DOCUMENT_CHARACTERS


def test_timeout_keeps_the_pages_already_read(monkeypatch):
    monkeypatch.setattr(pdf_text, "TIMEOUT_SECONDS", -1)
    assert "一\n\n(The rest, from page 2 on" in extract_text(make_multipage_pdf(["一", "二"]))


def test_scanned_pages_beyond_ocr_limit_are_reported(monkeypatch):
    monkeypatch.setattr(pdf_text, "MAX_OCR_PAGES", 1)
    text = extract_text(make_scanned_pdf("One", "Two"))
    assert text.endswith("pixels\n\n[Page 2 of 2]\n(This scanned page was not read: the limit is 1.)")


def test_huge_page_is_rendered_at_a_bounded_size():
    assert extract_text(make_scanned_pdf("Poster", resolution=1)).endswith(("2000 pixels", "2001 pixels"))


@pytest.mark.ocr
@pytest.mark.slow
async def test_image_is_read_between_scanned_pages():
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((ocr := OcrClient()).close)
        pdf_task = asyncio.create_task(ocr.read_pdf_text(make_scanned_pdf("One", "Two")))
        await asyncio.create_task(ocr.read_text(make_screenshot("Image")))
        assert not pdf_task.done()
        assert (await pdf_task).endswith("One\n\n[Page 2 of 2]\n(Read by OCR.)\nTwo")


async def test_oversized_file_is_rejected():
    with pytest.raises(ExtractionError, match="PDF file is larger than 48 MiB"):
        await OcrClient().read_pdf_text(bytes(MAX_FILE_BYTES + 1))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 600), st.integers(0, 60), st.binary(max_size=8))
def test_damaged_file_yields_pages_or_extraction_error(offset, length, replacement):
    data = make_pdf("Report")
    with contextlib.suppress(ExtractionError):
        assert extract_text(data[:offset] + replacement + data[offset + length :]).startswith("[Page 1 of ")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("价格,5", "utf-8-sig"), ("价格,5", "utf-16"), ("价格,5", "gb18030"), ("café ,5", "cp1252")],
)
def test_text_file_encoding_is_detected(text, encoding):
    assert decode_text_file(text.encode(encoding)) == text
