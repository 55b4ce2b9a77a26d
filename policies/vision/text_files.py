"""Decodes an attached file that is not a PDF file."""

import codecs
from contextlib import suppress

from policies.vision.ocr import ExtractionError

# GB18030 is the default of Chinese Windows, and Windows-1252 that of Western Windows.
_ENCODINGS = ("utf-8-sig", "gb18030", "cp1252")


def decode_text_file(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" not in data:
        for encoding in _ENCODINGS:
            with suppress(UnicodeDecodeError):
                return data.decode(encoding)
    raise ExtractionError("the file is neither a valid PDF file nor text")
