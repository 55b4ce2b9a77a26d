"""Adjusts top-level fields, in the upstream's protocol, to the values that the upstream accepts."""

from proxy.messages.quirks import OUTPUT_LIMIT_FIELDS, Quirks
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.change_report import report_change
from proxy.protocols.effort import read_effort
from proxy.protocols.forced_tool import remove_forced_tool
from proxy.protocols.optional_fields import remove_fields
from proxy.protocols.schemas import normalize_format, normalize_tool
from proxy.utils.exact_json import Json, encode_json

_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")


def normalize_fields(fields: Json, protocol: ProtocolAdapter, quirks: Quirks, is_translated: bool) -> None:
    """`fields` is fully decoded. Without `is_translated`, only what a rejection has taught applies."""
    remove_fields(fields, quirks.omitted_fields)
    if quirks.forced_tool == "never":
        remove_forced_tool(fields)
    if is_translated:
        _normalize_sampling(fields, protocol, quirks)
    if is_translated or quirks.repairs_request:
        _raise_output_limit(fields, protocol.min_output_tokens)
        _remove_blank_stop_sequences(fields, quirks)
    if quirks.repairs_schemas or (is_translated and quirks.strict_schemas):
        for tool in fields.get("tools") or ():
            normalize_tool(tool, protocol.is_claude_native, requires_properties=quirks.repairs_schemas)
        formats = ((fields.get(name) or {}).get("format") for name in ("text", "output_config"))
        for output_format in filter(None, (fields.get("response_format"), *formats)):
            normalize_format(output_format, protocol.is_claude_native)


def _normalize_sampling(fields: Json, protocol: ProtocolAdapter, quirks: Quirks) -> None:
    is_thinking = read_effort(fields).thinking
    if (
        quirks.sampling == "never"
        or (quirks.sampling == "unless_thinking" and is_thinking)
        or (quirks.sampling == "thinking_disabled" and is_thinking is not False)
    ):
        remove_fields(fields, _SAMPLING_FIELDS)
    if not (protocol.is_claude_native and quirks.sampling and "temperature" in fields):
        return
    # Claude's range is half of OpenAI's, and it accepts only one of the two fields.
    remove_fields(fields, ["top_p"])
    if float(encode_json(fields["temperature"])) > 1:
        fields["temperature"] = 1
        report_change("normalized", "temperature")


def _raise_output_limit(fields: Json, minimum: int) -> None:
    for name in OUTPUT_LIMIT_FIELDS:
        if isinstance(limit := fields.get(name), int) and 0 <= limit < minimum:
            fields[name] = minimum
            report_change("normalized", name)


def _remove_blank_stop_sequences(fields: Json, quirks: Quirks) -> None:
    """Claude rejects a sequence that has only whitespace."""
    sequences = fields.get("stop_sequences") or []
    if (quirks.sampling or quirks.repairs_request) and not all(map(str.strip, sequences)):
        fields["stop_sequences"] = list(filter(str.strip, sequences))
        report_change("dropped", "stop_sequences.blank")
