"""Completes a record's `applied` with the changes that no stage reported."""

from collections.abc import Iterable

from proxy.messages.edits import Edits
from proxy.wire.changes import is_identical, list_changes, sanitize_value
from proxy.wire.serializer import Chunks, SerializeOptions
from proxy.wire.view import View

_ATTACHMENT_SLOT_KEYS = {"gearbox-image": "images", "gearbox-document": "documents"}


def report_changes(
    applied: dict[str, str], view: View, edits: Edits, options: SerializeOptions, chunks: Chunks
) -> None:
    """After this call `applied` is empty only if `chunks` equal the client's bytes."""
    if is_identical(view, chunks):
        applied.pop("effort", None)  # the stage chose the level that the client had sent
        return
    for key, value in list_changes(view, edits, options).items():
        applied.setdefault(key, value)
    if options.extra_body:
        applied["extra_body"] = "merged"
    if not applied:
        applied["body"] = "rewritten"


def report_pins(applied: dict[str, str], slots: Iterable[str]) -> None:
    """Name the replayed `slots` whose stage reported nothing, as when it has been switched off."""
    # The part after a colon may be text from the config or the prompt.
    names = dict.fromkeys([slot.partition(":")[0] for slot in slots])
    keys = [_ATTACHMENT_SLOT_KEYS.get(name, name) for name in names]
    if unreported := [sanitize_value(key) for key in keys if key not in applied and f"{key}s" not in applied]:
        applied["pinned"] = "+".join(unreported)
