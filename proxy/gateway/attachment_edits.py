"""Declares the edits that replace, caption or inline a history's images and documents."""

from proxy.messages.documents import OMITTED_DOCUMENT_TEXT
from proxy.messages.edits import OMITTED_IMAGE_TEXT, CaptionDocument, CaptionImage, Edits, InlineImage
from proxy.messages.parts import Image
from proxy.pipeline.attachment_scan import AttachmentScan
from proxy.pipeline.exchange import Exchange
from proxy.utils.errors import RequestError

REJECTED_IMAGE_TEXT = "[An image was left out here, because the provider rejected it.]"


async def add_attachment_edits(exchange: Exchange, edits: Edits) -> None:
    view, target = exchange.view, exchange.target
    if view.images and exchange.images == "text" and view.purpose == "reader":
        raise RequestError("The reader's model takes only text")
    scan = AttachmentScan[tuple[Edits, list[Image]]](
        exchange, "edits", target.overrides.rejected_images, (Edits(), [])
    )
    previous_edits, previous_uploads = scan.result
    scanned, uploads = Edits(messages=previous_edits.messages.copy()), previous_uploads.copy()
    for document in filter(exchange.needs_document_text, scan.new_documents):
        caption = exchange.captions.get(document.digest, OMITTED_DOCUMENT_TEXT)
        scanned.add(document.message, CaptionDocument(document.digest, caption))
    for image in scan.new_images:
        if edit := _build_image_caption(exchange, image):
            scanned.add(image.message, edit)
        if image.file_id and (not edit or edit.keep_image):
            uploads.append(image)
    scan.save_result((scanned, uploads))
    edits.extend(scanned)
    # A file ID is valid only in the API that received the upload. An upload can expire, so it is not cached.
    if target.is_translated or target.route.upstream.origin != exchange.origin.base_route.upstream.origin:
        for image in uploads:
            if source := await exchange.get_uploaded_image(image):
                edits.add(image.message, InlineImage(image.digest, source))


def _build_image_caption(exchange: Exchange, image: Image) -> CaptionImage | None:
    mode = exchange.images
    if mode == "text":
        return CaptionImage(image.digest, exchange.captions.get(image.digest, OMITTED_IMAGE_TEXT))
    caption = exchange.captions.get(image.digest, "") if mode == "both" else ""
    if mode != "untouched" and image.digest in exchange.target.overrides.rejected_images:
        return CaptionImage(image.digest, caption or REJECTED_IMAGE_TEXT)
    return CaptionImage(image.digest, caption, keep_image=True) if caption else None
