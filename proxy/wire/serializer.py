"""Builds the upstream body, which keeps the client's bytes wherever nothing changed."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from proxy.messages.edits import OMITTED_IMAGE_TEXT, Edits
from proxy.messages.effort import EffortLevel
from proxy.messages.quirks import OUTPUT_LIMIT_FIELDS, ProtocolName, Quirks
from proxy.protocols.change_report import Change, collect_changes, report_change
from proxy.protocols.content import append_text, find_image_slots
from proxy.protocols.effort import EFFORT_FIELDS, write_effort
from proxy.protocols.field_decisions import write_reasoning_options
from proxy.protocols.flattening.overflow import limit_tools
from proxy.protocols.registry import PROTOCOLS
from proxy.protocols.request import DEFAULT_HEAD_OPTIONS, HeadOptions
from proxy.protocols.translation import Translator
from proxy.utils.errors import report_malformed_request
from proxy.utils.exact_json import Json, decode_json, encode_json
from proxy.wire.caching.head import write_head_markers
from proxy.wire.caching.history import HistoryMarker, find_marker_boundary
from proxy.wire.caching.plan import add_marker_edits
from proxy.wire.extra_body import merge_extra_body
from proxy.wire.field_normalization import normalize_template_fields
from proxy.wire.history_ends import build_closing_messages
from proxy.wire.render import Renderer
from proxy.wire.serializer_cache import BodyTemplate, RenderOptions, Segment
from proxy.wire.tool_maps import find_tool_messages, load_tool_map, needs_flattening, write_functions
from proxy.wire.view import View

Chunks = list[bytes | memoryview]

_EFFORT_RELATED_FIELDS = (*EFFORT_FIELDS, "max_tokens", "temperature")


class SerializeOptions(Struct, frozen=True):
    """The requirements of one upstream for one attempt."""

    protocol: ProtocolName
    quirks: Quirks
    model: str
    effort: EffortLevel | Literal["as sent", "omitted"]
    dialect: str
    max_output: int | None
    pad_reasoning: bool
    withheld_field_prefixes: tuple[str, ...]
    head_options: HeadOptions = DEFAULT_HEAD_OPTIONS
    extra_body: bytes = b""
    """A JSON object to merge into the top-level fields."""


def serialize_request(
    view: View, edits: Edits, options: SerializeOptions, extra: Sequence[Json] = ()
) -> Chunks:
    """`extra` are messages in the client's protocol that follow its own."""
    protocol, original = view.protocol, view.string_input or view.transcript
    translator = (
        None
        if options.protocol == protocol.name
        else Translator(protocol.name, options.protocol, options.quirks)
    )
    field_edits = edits.system, edits.tools, edits.text_only, edits.previous_response_id, edits.markers
    thinking_edits = edits.hides_unsigned_thinking, edits.foreign_thinking_end
    cache_key = view.fields, options, field_edits, thinking_edits, view.system_digest, view.client_adapter
    tool_hashes = [view.transcript.prefix_hashes[index] for index in find_tool_messages(view)]
    cache = view.transcript.serializer_cache
    if not (template := cache.template) or template.cache_key != (cache_key, tool_hashes):
        template = cache.template = _build_template(
            view, edits, options, translator, (cache_key, tool_hashes)
        )
    message_edits = add_marker_edits(view, edits.messages, edits.markers, options.protocol)
    renderer = Renderer(view, template.render_options, message_edits, translator)
    closing = build_closing_messages(view, PROTOCOLS[options.protocol], options.quirks)
    boundary = find_marker_boundary(view, edits, options.protocol, bool(extra or closing))
    history, newest = renderer.render_history(view.message_count if boundary is None else boundary)
    newest += renderer.encode_closing_messages(closing) if closing else ()
    newest += renderer.encode_messages(list(extra)) if extra else ()
    if edits.markers and boundary is not None:
        is_single_step = bool(extra or closing) or boundary == view.newest_step
        history = HistoryMarker(view, edits.markers, history, newest).write_markers(is_single_step)
    else:
        history += newest
    segments = [*template.leading_segments, *history]
    if translator or segments != ([slice(0, view.message_count)] if view.message_count else []):
        return _assemble_body(view, template, segments)
    if not template.is_changed and (options.quirks.lone_surrogates or not original.has_lone_surrogates):
        return list(original.body.chunks)
    return _assemble_body(
        view, template, segments, original.fields.raw[protocol.history_field] if view.string_input else None
    )


def _build_template(
    view: View, edits: Edits, options: SerializeOptions, translator: Translator | None, cache_key: object
) -> BodyTemplate:
    fields: Json = dict(view.fields.raw)
    in_history = _append_system_text(view, fields, edits.system)
    if edits.text_only:
        _remove_system_images(view, fields)
    _edit_fields(view, fields, edits, options)
    tool_map, hosted_tools = None, []
    with collect_changes() as tool_changes:
        if translator or needs_flattening(view, options.quirks):
            tool_map = load_tool_map(view, fields.get("tools"), options.protocol, options.quirks)
            hosted_tools = write_functions(view, fields, tool_map)
    # A later system message with a complete prompt may replace the first, so it needs Gearbox's text too.
    prompt_start = "" if view.client_adapter.resends_system_prompt else view.system_prompt[:40] or "\0"
    render_options = RenderOptions(
        options.protocol,
        options.quirks,
        edits.system,
        in_history,
        options.pad_reasoning,
        prompt_start,
        edits.hides_unsigned_thinking,
        edits.foreign_thinking_end,
        opens_with_user=_opens_with_user(view, options),
        tool_names=tool_map.names if tool_map else None,
    )
    leading_messages = (
        [{"role": "system", "content": edits.system}]
        if in_history and view.system_prompt_index is None
        else []
    )
    reported_changes: list[Change] = []
    if translator:
        system = (
            leading_messages + Renderer(view, render_options, {}, translator).get_leading_system_messages()
        )
        with collect_changes() as reported_changes:
            fields, leading_messages = _translate_fields(
                view, fields, system, translator, options, hosted_tools
            )
    elif (
        options.quirks.system_messages == "none"
        and view.client_adapter.loads_tools_by_message
        and view.fields.has_tools
    ):
        fields["tools"] = view.protocol.load_deferred_tools(fields["tools"])
    if max_tools := options.quirks.max_tools:
        with collect_changes() as limit_changes, report_malformed_request("tool"):
            decoded = _decode_fields(fields, ("tools", "tool_choice"))
            tools, choice = decoded.get("tools") or [], decoded.get("tool_choice")
            if limited := limit_tools(options.protocol, tools, choice, max_tools):
                fields["tools"] = Raw(encode_json(limited[0]))
                render_options = replace(render_options, tool_overflow=limited[1])
        reported_changes += limit_changes
    if edits.markers:
        write_head_markers(view, fields, leading_messages, edits.markers, options.protocol, edits.system)
    _adjust_limits(fields, options)
    if translator:
        write_reasoning_options(fields, view.fields.get_field("reasoning"), options.protocol, options.quirks)
    reported_changes += normalize_template_fields(
        fields, PROTOCOLS[options.protocol], options.quirks, bool(translator)
    )
    if options.extra_body:
        merge_extra_body(fields, options.extra_body)
    is_changed, history = fields != view.fields.raw, PROTOCOLS[options.protocol].history_field
    if view.message_count or leading_messages or (translator and view.system_prompt):
        fields[history] = None
    placeholders = [
        name
        for name in fields
        if name in view.transcript.private_fields or (name == history and not fields[name])
    ]
    # Valid JSON has no NUL byte, so one can mark each placeholder.
    parts = encode_json(fields | dict.fromkeys(placeholders, Raw(b"\0"))).split(b"\0")
    return BodyTemplate(
        cache_key,
        render_options,
        [encode_json(message) for message in leading_messages],
        parts,
        placeholders,
        is_changed,
        tool_changes + reported_changes,
        tool_map=tool_map,
    )


def _opens_with_user(view: View, options: SerializeOptions) -> bool:
    """A format 1 conversation, which has `uses_instructions`, keeps its prefix until a rejection."""
    is_for_claude = options.protocol != view.protocol.name and PROTOCOLS[options.protocol].is_claude_native
    is_required = options.quirks.repairs_request or (
        is_for_claude and not options.head_options.uses_instructions
    )
    return is_required and not view.has_server_history


def _append_system_text(view: View, fields: Json, text: str) -> bool:
    """Append `text` to the top-level system prompt. Return True if it belongs in the history instead."""
    name = view.protocol.system_field
    if not text:
        return False
    if not name or (view.system_prompt_index is not None and not view.fields.get_field(name)):
        return True
    fields[name] = append_text(view.fields.get_field(name), text, view.protocol.text_type)
    return False


def _remove_system_images(view: View, fields: Json) -> None:
    name = view.protocol.system_field or ""
    prompt = {"content": _decode_fields(fields, [name]).get(name)}
    for parent, position in find_image_slots(prompt):
        parent[position] = {"type": view.protocol.text_type, "text": OMITTED_IMAGE_TEXT}
        fields[name] = prompt["content"]


def _edit_fields(view: View, fields: Json, edits: Edits, options: SerializeOptions) -> None:
    for name in view.transcript.private_fields:
        if name.startswith(options.withheld_field_prefixes):
            del fields[name]
    if options.model != view.model:
        fields["model"] = options.model
    if (view.fields.get_field("previous_response_id") or "") != (
        previous_response_id := edits.previous_response_id or view.previous_response_id
    ):
        fields["previous_response_id"] = previous_response_id or None
    if edits.tools:
        internal_tools = encode_json([view.protocol.encode_tool(tool) for tool in edits.tools])
        client_tools = memoryview(fields["tools"])[:-1] if view.fields.has_tools else None
        fields["tools"] = Raw(
            b",".join((client_tools, internal_tools[1:])) if client_tools else internal_tools
        )


def _translate_fields(
    view: View,
    fields: Json,
    system: list[Json],
    translator: Translator,
    options: SerializeOptions,
    hosted_tools: list[Json],
) -> tuple[Json, list[Json]]:
    tools = fields.pop("tools", None)
    fields.pop(view.protocol.history_field, None)
    decoded = {
        name: view.fields.get_field(name) if isinstance(value, Raw) else value
        for name, value in fields.items()
        if name not in view.transcript.private_fields
    }
    translated, leading_messages = translator.translate_fields(decoded, system, options.head_options)
    if options.effort not in ("omitted", "off"):
        translated |= PROTOCOLS[options.protocol].visible_thinking_fields
    translated_tools, tool_changes = _translate_tools(
        bytes(tools or b"[]"), view.protocol.name, options.protocol, options.quirks
    )
    for change in tool_changes:
        report_change(*change)
    if hosted_tools:
        translated["tools"] = Raw(encode_json([*decode_json(translated_tools or b"[]"), *hosted_tools]))
    elif translated_tools:
        translated["tools"] = translated_tools
    else:  # OpenAI rejects these without tools
        translated = {
            name: value
            for name, value in translated.items()
            if name not in ("tool_choice", "parallel_tool_calls")
        }
    return translated, leading_messages


@lru_cache(maxsize=32)
def _translate_tools(
    tools: bytes, client: ProtocolName, upstream: ProtocolName, quirks: Quirks
) -> tuple[Raw | None, list[Change]]:
    with collect_changes() as changes:
        translated_tools = Translator(client, upstream, quirks).translate_tools(decode_json(tools) or [])
    return Raw(encode_json(translated_tools)) if translated_tools else None, changes


def _adjust_limits(fields: Json, options: SerializeOptions) -> None:
    if options.max_output:
        for name, limit in _decode_fields(fields, OUTPUT_LIMIT_FIELDS).items():
            if isinstance(limit, int) and limit > options.max_output:
                fields[name] = options.max_output
    if options.effort != "as sent":
        before = _decode_fields(fields, _EFFORT_RELATED_FIELDS)
        after = dict(before)
        write_effort(after, None if options.effort == "omitted" else options.effort, options.dialect)
        for name in before.keys() - after.keys():
            del fields[name]
        fields |= {name: value for name, value in after.items() if value != before.get(name)}


def _decode_fields(fields: Json, names: Iterable[str]) -> Json:
    present = ((name, fields[name]) for name in names if name in fields)
    return {name: decode_json(value) if isinstance(value, Raw) else value for name, value in present}


def _assemble_body(
    view: View, template: BodyTemplate, segments: list[Segment], string_history: Raw | None = None
) -> Chunks:
    transcript, parts = view.transcript, Chunks([template.parts[0]])
    for name, after in zip(template.placeholders, template.parts[1:], strict=True):
        if value := transcript.private_fields.get(name, string_history):
            parts += memoryview(value), after
            continue
        parts.append(b"[")
        for segment in segments:
            if isinstance(segment, bytes):
                parts.append(segment)
            else:
                first, last = transcript.messages[segment.start], transcript.messages[segment.stop - 1]
                parts += transcript.body.get_views(first.start, last.end)
            parts.append(b",")
        parts[len(parts) - bool(segments) :] = b"]", after
    return parts
