import struct
import zlib

import pytest
from PIL import ExifTags, Image

from policies.vision.ocr import ExtractionError, OcrClient
from policies.vision.ocr_worker import STRIP_HEIGHT_PIXELS, decode_image
from policies.vision.skew import estimate_skew
from tests.support.images import encode_image, make_screenshot, render_text_image

TEXT = "Build failed with code 87.9"


def make_rotated_jpeg():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode_image(render_text_image(TEXT).rotate(90, expand=True), "JPEG", exif=exif)


def make_png_with_declared_size(width, height):
    png = encode_image(Image.new("RGB", (1, 1)))
    header = b"IHDR" + struct.pack("!II", width, height) + png[24:29]
    return png[:12] + header + struct.pack("!I", zlib.crc32(header)) + png[33:]


@pytest.fixture
async def ocr():
    ocr_client = OcrClient()
    yield ocr_client
    await ocr_client.close()


@pytest.mark.ocr
async def test_all_image_formats_give_same_text(ocr):
    files = {
        "dark theme": encode_image(render_text_image(TEXT, foreground="#ddd", background="#222")),
        "black on clear": encode_image(render_text_image(TEXT, mode="RGBA", background=(0, 0, 0, 0))),
        "white on clear": encode_image(
            render_text_image(TEXT, mode="RGBA", foreground="white", background=(255, 255, 255, 0))
        ),
        "16-bit": encode_image(
            render_text_image(TEXT, mode="L", foreground=40)
            .convert("I")
            .point(lambda value: value * 256)
            .convert("I;16")
        ),
        "cmyk": encode_image(render_text_image(TEXT).convert("CMYK"), "JPEG"),
        "rotated by exif": make_rotated_jpeg(),
        "animated gif": encode_image(
            render_text_image(TEXT), "GIF", save_all=True, append_images=[render_text_image("Later")]
        ),
        "webp": encode_image(render_text_image(TEXT), "WEBP"),
        "tight crop": encode_image(render_text_image(TEXT, size=14, margin=0)),
    }
    assert {kind: await ocr.read_text(file) for kind, file in files.items()} == dict.fromkeys(files, TEXT)


@pytest.mark.ocr
async def test_sparse_text_on_4k_screen_is_detected(ocr):
    screen = Image.new("RGB", (3840, 2160), "white")
    screen.paste(render_text_image(TEXT, size=15), (2000, 900))
    screen.paste(render_text_image("Retry", size=15), (100, 2000))
    assert (await ocr.read_text(encode_image(screen))).split() == [*TEXT.split(), "Retry"]


@pytest.mark.ocr
async def test_blank_image_of_any_size_has_no_text(ocr):
    for size in [(1, 1), (40, 1200), (9000, 1), (300, 200)]:
        assert await ocr.read_text(encode_image(Image.new("RGB", size, "white"))) == ""
    assert await ocr.read_text(encode_image(Image.new("RGBA", (50, 50)))) == ""


@pytest.mark.ocr
async def test_rows_and_indentation_are_preserved(ocr):
    code = "for item in basket:\n        if item.price:\n                total += item.price\nreturn total"
    lines = (await ocr.read_text(make_screenshot(code))).splitlines()
    assert [line.strip() for line in lines] == [line.strip() for line in code.splitlines()]
    loop, condition, body, end = (len(line) - len(line.lstrip()) for line in lines)
    assert 0 == loop == end < condition < body


@pytest.mark.ocr
async def test_tall_image_yields_each_line_once(ocr):
    lines = [f"Row {number}" for number in range(100, 185)]
    page = render_text_image("\n".join(lines))
    assert page.height > 2 * STRIP_HEIGHT_PIXELS
    assert (await ocr.read_text(encode_image(page))).splitlines() == lines


PARAGRAPH = "\n".join(
    f"Request {number} failed because the server closed the stream" for number in range(10, 16)
)


def render_tilted_text(text, degrees):
    return render_text_image(text).rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")


@pytest.mark.parametrize("degrees", [0, 2, -3, 12])
def test_skew_is_estimated(degrees):
    assert estimate_skew(render_tilted_text(PARAGRAPH, degrees)) == pytest.approx(-degrees, abs=0.2)


@pytest.mark.ocr
@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "degrees"),
    [(PARAGRAPH, 1), (PARAGRAPH, -3), (TEXT, 30), (TEXT, -90)],
    ids=["slight", "page", "steep", "vertical"],
)
async def test_tilted_text_is_read(ocr, text, degrees):
    assert await ocr.read_text(encode_image(render_tilted_text(text, degrees))) == text


@pytest.mark.ocr
@pytest.mark.slow
async def test_narrow_letters_of_proportional_font_are_preserved(ocr):
    text = "The filter will fill all little lists until the buffer is full"
    assert await ocr.read_text(encode_image(render_text_image(text, size=14))) == text


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        pytest.param(b"", "corrupt", id="empty"),
        pytest.param(make_screenshot(TEXT)[:200], "corrupt", id="cut short"),
        pytest.param(encode_image(render_text_image(TEXT), "EPS"), "not one of PNG", id="postscript"),
        pytest.param(make_png_with_declared_size(11_000, 11_000), "too many pixels", id="large"),
        pytest.param(make_png_with_declared_size(60_000, 60_000), "too many pixels", id="vast"),
        pytest.param(make_png_with_declared_size(1, 5_000_000), "too many pixels", id="thin"),
    ],
)
def test_invalid_file_is_rejected_with_reason(file, reason):
    with pytest.raises(ExtractionError, match=reason):
        decode_image(file)
