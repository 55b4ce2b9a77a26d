"""Names the differences between the client's body and the upstream body, for `x-gearbox-applied`.

Top-level fields are compared as written, so the code that changes one cannot omit its report.
"""

import re
from bisect import bisect_left
from collections import Counter
from itertools import chain

import msgspec
from msgspec import Raw

from proxy.clients.registry import PRIVATE_DATA, PRIVATE_FIELD_PREFIXES
from proxy.messages.edits import (
    CaptionDocument,
    CaptionImage,
    Edits,
    HideLine,
    HideTurn,
    InlineImage,
    InsertText,
    InsertToolTurns,
    SetEffort,
)
from proxy.messages.quirks import OUTPUT_LIMIT_FIELDS
from proxy.protocols.change_report import Change
from proxy.protocols.effort import EFFORT_FIELDS
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.wire.index_entries import count_before
from proxy.wire.serializer import Chunks, SerializeOptions
from proxy.wire.serializer_cache import BodyTemplate
from proxy.wire.view import View

_FIELDS_DECODER = msgspec.json.Decoder(dict[str, Raw])
_UNSAFE_CHARACTERS = re.compile(r"[^A-Za-z0-9_.:/@-]")
_MAX_VALUE_LENGTH = 100
_MAX_VALUES_PER_KEY = 24
"""The client's request determines the values, and HTTP clients limit the size of a header."""
_EDIT_KEYS: dict[type, str] = {
    CaptionDocument: "documents",
    CaptionImage: "images",
    HideLine: "hidden-commands",
    HideTurn: "hidden-answers",
    InlineImage: "inlined-images",
    SetEffort: "effort",
    InsertToolTurns: "tool-rounds",
}


def is_identical(view: View, chunks: Chunks) -> bool:
    """Whether `chunks` are the bytes that the client sent."""
    body = (view.string_input or view.transcript).body
    if sum(map(len, chunks)) != body.size:
        return False
    return _has_same_chunks(body, chunks) or body.equals_range(
        ChunkedBytes(*map(bytes, chunks)), 0, body.size
    )


def _has_same_chunks(body: ChunkedBytes, chunks: Chunks) -> bool:
    return len(chunks) == len(body.chunks) and all(a is b for a, b in zip(chunks, body.chunks, strict=True))


def list_changes(view: View, edits: Edits, options: SerializeOptions) -> dict[str, str]:
    """Return the changes of the last `serialize_request`, except pinned text, which its stage reports."""
    template, history = view.transcript.serializer_cache.template, view.transcript.serializer_cache.history
    assert template
    if template.field_changes is None:
        template.field_changes = _compare_fields(view, template, edits, options)
    changes = dict(template.field_changes)
    if hidden_count := _count_hidden_thinking(view, edits):
        changes["hidden-thinking"] = str(hidden_count)
    if edits.messages:
        for edit_type, count in Counter(map(type, chain.from_iterable(edits.messages.values()))).items():
            if edit_type is not InsertText:
                changes.setdefault(_EDIT_KEYS.get(edit_type, "body"), str(count))
    _merge_changes(changes, [*template.reported_changes, *(history.changes if history else ())])
    if view.transcript.has_lone_surrogates and not options.quirks.lone_surrogates:
        changes["surrogates"] = "replaced"
    return changes


def _merge_changes(changes: dict[str, str], reported_changes: list[Change]) -> None:
    """Append each reported value to those of its key in `changes`."""
    for key, value in reported_changes:
        values = changes[key].split("+") if key in changes else []
        if len(values) < _MAX_VALUES_PER_KEY and (value := sanitize_value(value)) not in values:
            changes[key] = "+".join([*values, value])


def _count_hidden_thinking(view: View, edits: Edits) -> int:
    """Return the number of assistant turns from which thinking is removed."""
    end, unsigned = edits.foreign_thinking_end, view.transcript.unsigned_thinking
    unsigned_count = len(unsigned) - count_before(unsigned, end) if edits.hides_unsigned_thinking else 0
    return bisect_left(view.transcript.step_starts, end) + unsigned_count


def sanitize_value(value: object) -> str:
    """Return `value` with only characters that are safe in the header. It may be any JSON value."""
    return _UNSAFE_CHARACTERS.sub("_", str(value)[:_MAX_VALUE_LENGTH])


def _compare_fields(
    view: View, template: BodyTemplate, edits: Edits, options: SerializeOptions
) -> dict[str, str]:
    before = view.fields.raw
    after = _FIELDS_DECODER.decode(b"null".join(template.parts))
    changes: dict[str, str] = {}
    dropped: list[str] = []
    is_translated = options.protocol != view.protocol.name
    if is_translated:
        changes["translated"] = f"{view.protocol.name}-to-{options.protocol}"
    if options.model != view.model:
        changes["model"] = sanitize_value(options.model)
    if edits.tools:
        changes["tools"] = "+".join(sanitize_value(tool.name) for tool in edits.tools)
    requested_limits = view.fields.get_fields(OUTPUT_LIMIT_FIELDS).values()
    if options.max_output and any(
        isinstance(limit, int) and limit > options.max_output for limit in requested_limits
    ):
        changes["max-output"] = str(options.max_output)
    if view.transcript.has_lone_surrogates and any(b"\\ufffd" in bytes(value) for value in before.values()):
        changes["surrogates"] = "replaced"

    different = [
        name
        for name in before | after
        if name not in template.placeholders and before.get(name) != after.get(name)
    ]
    removed = [name for name in different if name not in after]
    dropped += [
        data.label for data in PRIVATE_DATA if any(name.startswith(data.field_prefix) for name in removed)
    ]
    if any(name in EFFORT_FIELDS for name in different) and options.effort != "as sent":
        if options.effort == "omitted":
            dropped.append("effort")
        else:
            changes["effort"] = options.effort
    if not is_translated:
        named = {"model", *OUTPUT_LIMIT_FIELDS, *EFFORT_FIELDS}
        named |= {"tools"} if edits.tools else set()
        if edits.system or edits.markers:
            named |= {view.protocol.system_field or ""}
        others = [
            name for name in different if name not in named and not name.startswith(PRIVATE_FIELD_PREFIXES)
        ]
        dropped += [sanitize_value(name) for name in others if name not in after]
        if rewritten := [sanitize_value(name) for name in others if name in after]:
            changes["fields"] = "+".join(rewritten)
    return changes | ({"dropped": "+".join(dropped)} if dropped else {})
