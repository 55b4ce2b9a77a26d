"""Resumes a pass over a history's images and documents where the previous request's pass ended."""

from typing import NamedTuple, cast

from proxy.messages.documents import Document
from proxy.messages.parts import Image
from proxy.pipeline.exchange import Exchange


class _Checkpoint[Result](NamedTuple):
    key: object
    captions: object
    caption_count: int
    uncaptioned_digests: frozenset[str]
    images: list[Image]
    documents: list[Document]
    result: Result


class AttachmentScan[Result]:
    """`result` covers the attachments before `new_images` and `new_documents`, and must not be mutated.

    It may depend on the captions, `exchange.images`, `needs_document_text` and `key`. If one of these has
    changed for an earlier attachment, the scan restarts with `initial_result`.
    """

    def __init__(self, exchange: Exchange, name: str, key: object, initial_result: Result) -> None:
        view, target, captions = exchange.view, exchange.target, exchange.captions
        self._exchange, self._name = exchange, name
        document_key = target.protocol, target.model.documents, target.overrides.rejected_documents
        self._key = key, exchange.images, document_key, captions.overwrite_count
        checkpoint = cast(_Checkpoint[Result] | None, view.transcript.scan_checkpoints.get(name))
        if not (checkpoint and self._can_resume(checkpoint)):
            checkpoint = _Checkpoint(None, None, 0, frozenset(), [], [], initial_result)
        self._uncaptioned_digests = checkpoint.uncaptioned_digests
        self.result = checkpoint.result
        self.new_images = view.images[len(checkpoint.images) :]
        self.new_documents = view.documents[len(checkpoint.documents) :]

    def save_result(self, result: Result) -> None:
        """`result` covers every attachment of the request."""
        view, captions = self._exchange.view, self._exchange.captions
        digests = [item.digest for items in (self.new_images, self.new_documents) for item in items]
        uncaptioned = self._uncaptioned_digests
        if new_digests := [digest for digest in digests if digest not in captions]:
            uncaptioned = uncaptioned.union(new_digests)
        view.transcript.scan_checkpoints[self._name] = _Checkpoint(
            self._key, captions, len(captions), uncaptioned, view.images, view.documents, result
        )

    def _can_resume(self, checkpoint: _Checkpoint[Result]) -> bool:
        view, captions = self._exchange.view, self._exchange.captions
        return (
            checkpoint.captions is captions
            and checkpoint.key == self._key
            and view.images[: len(checkpoint.images)] == checkpoint.images
            and view.documents[: len(checkpoint.documents)] == checkpoint.documents
            and (
                len(captions) == checkpoint.caption_count
                or checkpoint.uncaptioned_digests.isdisjoint(captions)
            )
        )
