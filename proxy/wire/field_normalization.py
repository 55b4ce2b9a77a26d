"""Applies `normalize_fields` to a body's fields. Those that it does not change keep their bytes."""

from proxy.messages.quirks import Quirks
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.change_report import Change, collect_changes
from proxy.protocols.normalization import normalize_fields
from proxy.utils.errors import MALFORMED_JSON_ERRORS
from proxy.utils.exact_json import Json, decode_json, encode_json


def normalize_template_fields(
    fields: Json, protocol: ProtocolAdapter, quirks: Quirks, is_translated: bool
) -> list[Change]:
    edits_tools = bool(quirks.omitted_fields) or quirks.repairs_schemas
    if not (is_translated or edits_tools or quirks.repairs_request or quirks.forced_tool == "never"):
        return []
    skipped_names = {protocol.history_field, protocol.system_field}
    if not (edits_tools or quirks.strict_schemas):
        skipped_names.add("tools")
    # The round trip copies the values, some of which are cached.
    encoded = encode_json({name: value for name, value in fields.items() if name not in skipped_names})
    after = decode_json(encoded)
    with collect_changes() as changes:
        try:
            normalize_fields(after, protocol, quirks, is_translated)
        except MALFORMED_JSON_ERRORS:
            return []  # The provider's rejection names the malformed field.
    for name, value in decode_json(encoded).items() if changes else ():
        if name not in after:
            del fields[name]
        elif after[name] != value:
            fields[name] = after[name]
    return changes
