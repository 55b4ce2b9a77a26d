"""The languages and window sizes in which the browser tests open a page."""

import json

import pytest

from tests.admin.test_dashboard import read_translations

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 380, "height": 700}, "has_touch": True, "is_mobile": True}

on_every_screen = pytest.mark.parametrize(
    "screen",
    [
        pytest.param({"locale": locale, **options}, id=f"{locale}-{name}")
        for locale in ("en-US", "zh-CN")
        for name, options in (("desktop", DESKTOP), ("phone", PHONE))
    ],
)


def get_translator(screen):
    translations = read_translations()
    return lambda english: json.loads(translations[english]) if screen["locale"] == "zh-CN" else english


async def assert_fits_viewport(page):
    assert await page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
