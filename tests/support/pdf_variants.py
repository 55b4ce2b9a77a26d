"""Builds multi-page, scanned, Chinese and encrypted PDF files without a PDF library."""

import io

from PIL import Image

from tests.support.images import render_text_image
from tests.support.pdf import make_pdf

_CHINESE_FONT = (
    "<< /Type /Font /Subtype /Type0 /BaseFont /STSong-Light /Encoding /UniGB-UCS2-H /DescendantFonts "
    "[<< /Type /Font /Subtype /CIDFontType0 /BaseFont /STSong-Light "
    "/CIDSystemInfo << /Registry (Adobe) /Ordering (GB1) /Supplement 4 >> >>] >>"
)


def make_multipage_pdf(page_texts, size=612):
    """Returns a PDF file with one square page for each text, which may be Chinese."""
    references = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(page_texts)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{references}] /Count {len(page_texts)} >>",
        _CHINESE_FONT,
    ]
    for text in page_texts:
        stream = f"BT /F1 12 Tf 72 500 Td <{text.encode('utf-16-be').hex()}> Tj ET" if text else ""
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {size} {size}] /Contents {len(objects) + 2} 0 R "
            "/Resources << /Font << /F1 3 0 R >> >> >>",
            f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        ]
    # The file has no cross-reference table, which PDF readers rebuild.
    body = "".join(f"{number} 0 obj\n{value}\nendobj\n" for number, value in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n".encode()


def make_scanned_pdf(*page_texts, resolution=150):
    pages, file = [Image.new("RGB", (1240, 1754), "white") for _ in page_texts], io.BytesIO()
    for page, text in zip(pages, page_texts, strict=True):
        page.paste(render_text_image(text, size=32), (100, 100))
    pages[0].save(file, "PDF", save_all=True, append_images=pages[1:], resolution=resolution)
    return file.getvalue()


def make_encrypted_pdf():
    """Returns a PDF file whose security handler rejects the empty password."""
    handler = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >>"
    return make_pdf("Secret").replace(b"/Root 1 0 R", f"/Root 1 0 R {handler} /ID [<01> <01>]".encode())
