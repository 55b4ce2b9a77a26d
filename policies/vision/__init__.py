"""The vision stage: replaces images and documents with their text for a model that does not accept them."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Literal

from policies.vision import image_tool
from policies.vision.captions import MAX_NEW_ATTACHMENTS, Captioner
from policies.vision.extraction import OCR_READER, ExtractionCache, ExtractionKey
from policies.vision.uploads import RecentModels
from proxy.config.options import AnyCase, Editable
from proxy.messages.parts import Attachment, ImageSource
from proxy.pipeline.attachment_scan import AttachmentScan
from proxy.pipeline.exchange import Exchange, ImageMode
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import Capability, Forward, Stage, make_mode_reason
from proxy.providers.multimodal import is_multimodal_family
from proxy.utils.reasons import Reason as Reason
from proxy.utils.reasons import ReasonCode as ReasonCode
from proxy.utils.reasons import get_reason_code as get_reason_code
from proxy.utils.reasons import make_reason


class Vision(Stage):
    """Converts images and documents to text for a model that does not accept them."""

    key = "vision"
    per_target = True

    mode: Annotated[Literal["auto", "text-only", "multimodal", "off"], AnyCase, Editable] = "auto"
    """`auto` uses the model's known capabilities. An unlisted model gets both the image and its text."""
    reader: Annotated[str, Editable] = OCR_READER
    """What converts an image: `ocr`, or a route to a multimodal model, with OCR as the fallback."""

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        view = exchange.view
        mode = exchange.images = self._select_image_mode(exchange)
        if view.purpose == "main":
            recent_models = exchange.services.shared(RecentModels)
            recent_models.record_model(exchange.route, view.credential_hash, view.model)
        if mode == "text" and self._reader_route:
            exchange.offer(
                image_tool.IMAGE_TOOL, partial(image_tool.answer_question, exchange, self._reader_route)
            )
        if (view.images or view.documents) and (image_count := await self._caption_attachments(exchange)):
            exchange.applied["images"] = str(image_count)
        elif view.images:
            exchange.aside[self.key] = (
                make_mode_reason("off")
                if self.mode == "off"
                else make_reason("vision.multimodal", "the model takes images")
            )
        return await forward()

    async def _caption_attachments(self, exchange: Exchange) -> int:
        """Returns the number of captioned images in the history."""
        mode, target = exchange.images, exchange.target
        skips_new_images = mode == "both" and is_multimodal_family(target.route.upstream, target.name)
        scan = AttachmentScan[tuple[int, list[Attachment]]](exchange, self.key, skips_new_images, (0, []))
        image_count, late_attachments = scan.result
        images = scan.new_images if mode in ("text", "both") else []
        if skips_new_images:
            images = [image for image in images if image.digest in exchange.captions]
        # `mode` does not apply to documents, because a provider would reject the request with them.
        attachments = [*late_attachments, *images, *filter(exchange.needs_document_text, scan.new_documents)]
        if attachments:
            captioner = Captioner(exchange, self._reader_route)
            await captioner.caption_attachments(attachments)
            late_attachments = captioner.filter_late_attachments(attachments)
        scan.save_result((image_count + len(images), late_attachments))
        return image_count + len(images)

    def handle_upload(
        self, image: ImageSource, credential_hash: int, route: Route, services: Services
    ) -> None:
        """Starts OCR early. A reader route is not called, because no session exists to charge for it."""
        cache = services.shared(ExtractionCache)
        if self._reader_route or cache.queued_count >= MAX_NEW_ATTACHMENTS:
            return
        model_name = services.shared(RecentModels).predict_model(route, credential_hash)
        if self.mode == "text-only" or (
            self.mode == "auto" and model_name and _needs_text(route, model_name)
        ):
            cache.start_task(None, ExtractionKey(None, image.digest, credential_hash, None), image)

    @property
    def _reader_route(self) -> str | None:
        return None if self.reader.lower() == OCR_READER else self.reader

    def _select_image_mode(self, exchange: Exchange) -> ImageMode:
        target = exchange.target
        if self.mode == "off":
            return "untouched"
        if self.mode == "multimodal":
            return "text" if target.overrides.text_only else "image"
        if self.mode == "text-only" or target.model.images is False:
            return "text"
        if target.model.images or exchange.view.is_auxiliary:
            return "image"
        if exchange.view.images and is_multimodal_family(target.route.upstream, target.name):
            return "both" if _keeps_captions(exchange) else "image"
        return "both"

    def routes_used(self) -> Iterable[str]:
        return [self._reader_route] if self._reader_route else []

    def health(self, route: Route, services: Services) -> Capability:
        if self.mode == "off":
            return Capability("off", make_mode_reason("off"))
        ocr_error = services.shared(ExtractionCache).ocr.last_error
        if ocr_error and not self._reader_route:
            return Capability(
                "unavailable", make_reason("vision.ocr_unavailable", "{error}", error=ocr_error)
            )
        return Capability(
            "applied",
            make_reason(
                "vision.enabled",
                "the mode is {mode}, and the reader {reader}",
                mode=self.mode,
                reader=self.reader,
            ),
        )


def _needs_text(route: Route, model_name: str) -> bool:
    accepts_images = route.upstream.get_model(model_name).images
    return not (
        is_multimodal_family(route.upstream, model_name) if accepts_images is None else accepts_images
    )


def _keeps_captions(exchange: Exchange) -> bool:
    """Whether the target's prompt may have captions from before its family was known to be multimodal.

    The result is stored, so that captions made later for a text-only fallback do not enter that prompt.
    """
    results, target_key = exchange.session.get_builtin_shelf("captioned targets", bool), exchange.target.key
    if target_key not in results:
        results[target_key] = any(image.digest in exchange.captions for image in exchange.view.images)
    return results[target_key]
