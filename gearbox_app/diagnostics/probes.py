"""The checks that perform an operation: connecting to an upstream and running OCR."""

import asyncio
import base64
import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from multidict import CIMultiDict
from PIL import Image, ImageDraw, ImageFont
from yarl import URL

from gearbox_app.diagnostics.dry_run import run_dry_run
from proxy.gateway.live_config import LiveConfig
from proxy.messages.parts import ImageSource
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.aiohttp_transport import AiohttpTransport
from proxy.providers.transport import HttpRequest
from proxy.utils.errors import UpstreamConnectError

PROBE_TIMEOUT_SECONDS = 8

_TEST_WORD = "LANTERN"
_TEXT_ONLY_ROUTE = {"upstream": {"url": "http://dry-run.invalid"}, "models": {"*": {"images": False}}}
# With these statuses, a proxy reports that it did not reach the server.
_PROXY_ERROR_STATUSES = (407, 502, 503, 504)


async def probe_upstream(origin: URL) -> str | None:
    """Returns an error message if `origin` is unreachable. The probe uses the proxy and TLS settings."""
    transport = AiohttpTransport()
    try:
        async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
            response = await transport.send(HttpRequest("HEAD", origin, CIMultiDict(), []))
            response.release()
            return (
                f"{origin} responded with {response.status}"
                if response.status in _PROXY_ERROR_STATUSES
                else None
            )
    except UpstreamConnectError as error:
        return str(error).replace(" (502)", "")
    except TimeoutError:
        return f"{origin} did not respond in {PROBE_TIMEOUT_SECONDS} s"
    finally:
        await transport.close()


async def probe_ocr() -> str | None:
    """Returns an error message unless a dry run converts an image of a word for a text-only model."""
    chat = PROTOCOLS["chat"]
    image = chat.encode_image(ImageSource("base64", _render_test_image(), "image/png"))
    request = json.dumps({"model": "any", "messages": [{"role": "user", "content": [image]}]})
    with TemporaryDirectory(prefix="gearbox-") as directory:
        config = Path(directory, "config.yaml")
        config.write_text(json.dumps({"routes": {"default": _TEXT_ONLY_ROUTE}}))
        report = await run_dry_run(LiveConfig(config), "default", chat, request.encode())
    if _TEST_WORD.encode() in (report.body or b""):
        return None
    reasons = (str(reason) for state, reason in report.capabilities.values() if state == "unavailable")
    return next(reasons, "the OCR engine did not read the word in a test image")


def _render_test_image() -> str:
    image, file = Image.new("RGB", (280, 80), "white"), io.BytesIO()
    ImageDraw.Draw(image).text((24, 20), _TEST_WORD, fill="black", font=ImageFont.load_default(36))
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
