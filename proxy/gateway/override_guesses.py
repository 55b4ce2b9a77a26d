"""Lists the overrides to try when a provider rejects a request as invalid and names no cause."""

import asyncio
import base64
import io
from collections.abc import Callable, Sequence
from itertools import chain

from proxy.gateway.field_options import accepts_cache_key
from proxy.gateway.overrides import Override, drop_effort, drop_markers, list_sent_documents
from proxy.gateway.prepare import PreparedRequest
from proxy.messages.documents import Document, DocumentSource
from proxy.messages.parts import Attachment, Image, ImageSource
from proxy.providers.catalogue import GENERIC
from proxy.providers.errors import ProviderError
from proxy.providers.scopes import has_wording
from proxy.sessions.recognition import extends_last_request
from proxy.wire.view import View

MAX_SINGLE_FILE_GUESSES = 8
MAX_VERIFIED_FILES = 64
IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


async def list_guesses(error: ProviderError, prepared: PreparedRequest) -> list[list[Override]]:
    """Alternatives, the smallest change first. None is shared, since none is known to be about the model."""
    image_guesses = [
        [Override("session", {"rejected_images": digests})]
        for digests in await _list_image_sets(error, prepared)
    ]
    document_guesses = [
        [Override("session", {"rejected_documents": digests})]
        for digests in await _list_digest_sets(
            prepared, list_sent_documents(prepared), _find_corrupt_documents
        )
    ]
    effort_guess = []
    if prepared.target.is_translated or prepared.chosen_effort:
        effort_guess = drop_effort(prepared, "request" if has_wording(error, "conditional") else "session")
    tools_guess = [Override("session", {"no_internal_tools": True})] if prepared.edits.tools else []
    key_guess = (
        [Override("session", {"rejected_fields": ("prompt_cache_key",)})] if _has_cache_key(prepared) else []
    )
    # The catalogue's providers accept markers, but an unlisted gateway may not.
    may_reject_markers = prepared.edits.markers and prepared.target.route.upstream.provider is GENERIC
    markers_guess = [drop_markers(prepared)] if may_reject_markers else []
    other_guesses = markers_guess, effort_guess, tools_guess
    combined = [*key_guess, *chain(*other_guesses), *chain(*image_guesses[-1:], *document_guesses[-1:])]
    guesses = [guess for guess in (key_guess, *document_guesses, *image_guesses, *other_guesses) if guess]
    if combined and combined not in guesses:
        guesses.append(combined)
    # The rejection may be transient, and then the first guess would be stored although it is not the cause.
    is_unexplained = not (has_wording(error, "image") or has_wording(error, "conditional"))
    return [[], *guesses] if guesses and is_unexplained else guesses


def _has_cache_key(prepared: PreparedRequest) -> bool:
    """Whether a translation wrote `prompt_cache_key`, which a server behind a route's `url` may not know."""
    has_key = prepared.options.head_options.cache_key or prepared.context.view.fields.get_field(
        "prompt_cache_key"
    )
    return bool(has_key) and accepts_cache_key(prepared.target)


async def _list_image_sets(error: ProviderError, prepared: PreparedRequest) -> list[tuple[str, ...]]:
    mode = prepared.exchange.images
    if mode not in ("both", "image"):
        return []
    rejected = prepared.target.overrides.rejected_images
    images = [image for image in prepared.context.view.images if image.digest not in rejected]
    # A model that accepts images keeps the valid ones, unless the error blames an image.
    is_corrupt_only = mode == "image" and not has_wording(error, "image")
    return await _list_digest_sets(prepared, images, _find_corrupt_images, is_corrupt_only)


async def _list_digest_sets[T: Attachment](
    prepared: PreparedRequest,
    attachments: Sequence[T],
    find_corrupt: Callable[[View, list[T]], tuple[str, ...]],
    is_corrupt_only: bool = False,
) -> list[tuple[str, ...]]:
    """Sets of digests to replace: the corrupt files, single files, the new files, and then all."""
    if not attachments:
        return []
    view, session, newest_first = prepared.context.view, prepared.context.session, attachments[::-1]
    prefix = session.statistics.prefix
    is_continued = (
        prefix
        and prefix.target == prepared.target.key
        and not view.has_server_history
        and extends_last_request(view, session)
    )
    accepted_length = prefix.message_count if prefix and is_continued else 0
    new_files = [file for file in newest_first if file.message >= accepted_length]
    corrupt = await asyncio.to_thread(find_corrupt, view, new_files[:MAX_VERIFIED_FILES])
    if is_corrupt_only:
        return [corrupt] if corrupt else []
    digests = tuple(dict.fromkeys(file.digest for file in newest_first))
    candidates = [
        corrupt,
        *((digest,) for digest in digests[:MAX_SINGLE_FILE_GUESSES]),
        tuple(dict.fromkeys(file.digest for file in new_files)),
        digests,
    ]
    # If no file has a known format, the check says nothing about which one is at fault.
    if len(corrupt) == len(digests):
        del candidates[0]
    return list(dict.fromkeys(filter(None, candidates)))


def _find_corrupt_documents(view: View, documents: list[Document]) -> tuple[str, ...]:
    sources = view.get_document_sources(documents)
    return tuple(dict.fromkeys(item.digest for item in documents if _is_unreadable(sources[item.digest])))


def _is_unreadable(source: DocumentSource) -> bool:
    """Whether an inline file is not a complete, unencrypted PDF file. Only the worker process parses one."""
    if source.kind != "pdf":
        return source.kind == "base64"
    try:
        data = base64.b64decode(source.value)
    except ValueError:
        return True
    return b"%%EOF" not in data[-1024:] or b"/Encrypt" in data


def _find_corrupt_images(view: View, images: list[Image]) -> tuple[str, ...]:
    sources = view.get_image_sources(images)
    return tuple(dict.fromkeys(image.digest for image in images if _is_corrupt(sources[image.digest])))


def _is_corrupt(source: ImageSource) -> bool:
    """Checks the file's structure without decoding its pixels."""
    from PIL import Image as PillowImage

    if source.kind != "base64":
        return False
    try:
        PillowImage.open(io.BytesIO(base64.b64decode(source.value)), formats=IMAGE_FORMATS).verify()
    except OSError, SyntaxError, ValueError, IndexError, PillowImage.DecompressionBombError:
        return True
    return False
