"""Images of text, drawn with Pillow's built-in font so that they are the same on every machine."""

import io

from PIL import Image, ImageDraw, ImageFont


def render_text_image(text, *, foreground="black", background="white", mode="RGB", size=24, margin=24):
    font = ImageFont.load_default(size)
    style = {"font": font, "spacing": size // 2}
    left, top, right, bottom = ImageDraw.Draw(Image.new(mode, (1, 1))).textbbox((0, 0), text, **style)
    image = Image.new(mode, (int(right - left) + 2 * margin, int(bottom - top) + 2 * margin), background)
    ImageDraw.Draw(image).text((margin - left, margin - top), text, fill=foreground, **style)
    return image


def encode_image(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def make_screenshot(text):
    """Returns a PNG file that shows `text`."""
    return encode_image(render_text_image(text))
