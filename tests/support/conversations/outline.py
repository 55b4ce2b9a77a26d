"""The part of a generated conversation that is independent of the protocol."""

from base64 import b64encode
from dataclasses import dataclass

from hypothesis import strategies as st

from tests.support.images import make_screenshot
from tests.support.pdf import make_pdf

COMMON_FEATURES = (
    *("system", "late_system", "image", "document", "thinking", "parallel_calls", "empty_result"),
    *("no_tools", "tool_choice", "forced_tool", "serial_calls", "strict_tool", "json_schema"),
    *("sampling", "tiny_limit", "effort", "user_id", "prefill"),
)
# Real clients send these after an interrupt, with MCP servers, or after using a lenient provider.
LENIENT_FEATURES = (
    *("interrupted_call", "orphan_result", "repeated_id", "odd_id", "long_name", "odd_name"),
    *("loose_schema", "empty_text", "invalid_arguments"),
)

IMAGE_DATA = b64encode(make_screenshot("Build failed")).decode()
IMAGE_URL = f"data:image/png;base64,{IMAGE_DATA}"
PDF_DATA = b64encode(make_pdf("Quarterly report")).decode()
PDF_FILE = {"filename": "report.pdf", "file_data": f"data:application/pdf;base64,{PDF_DATA}"}
OPEN_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
# Anthropic's strict mode permits an optional property, and OpenAI's does not.
CLOSED_SCHEMA = OPEN_SCHEMA | {"additionalProperties": False}
STRICT_SCHEMA = CLOSED_SCHEMA | {"required": ["path"]}
_LOOSE_SCHEMAS = [
    {},
    {"anyOf": [STRICT_SCHEMA, {"type": "object", "properties": {"url": {"type": "string"}}}]},
    OPEN_SCHEMA | {"oneOf": [{"required": ["path"]}, {"required": ["url"]}]},
    {"type": "object", "properties": {"paths": {"type": "array"}}},
]
# The ids of one conversation differ only in characters that a provider rejects, or after its length limit.
_ODD_IDS = [
    lambda number: f"functions.Bash:{number}",
    lambda number: f"call{'.:|/ #@+=~'[number]}0",
    lambda number: f"call_{'x' * 90}{number}",
]


@dataclass
class Call:
    id: str
    name: str
    arguments: str
    result: str | None
    """None if the call was interrupted."""
    has_attachments: bool


@dataclass
class Turn:
    """An assistant message and the client's answer to it."""

    number: int
    text: str | None
    calls: list
    orphan_result: str | None
    user_text: str | None


@dataclass
class Outline:
    features: frozenset
    schemas: dict
    """The schema of each function tool by name."""
    turns: list
    prompt: str = "Fix the parser and answer in JSON."

    def list_required_texts(self):
        results = [call.result for turn in self.turns for call in turn.calls]
        return list(filter(None, [self.prompt, *results, *(turn.user_text for turn in self.turns)]))

    def select(self, feature, *values):
        """Returns `values` as a list if the conversation has `feature`, and otherwise an empty list."""
        return list(values) if feature in self.features else []

    def draw_fields(self, draw, options_by_feature):
        """Returns the union of one option of each feature that the conversation has."""
        fields = {}
        for feature, options in options_by_feature.items():
            if feature in self.features:
                fields |= draw(st.sampled_from(options))
        return fields


def draw_outline(draw, features):
    names = ["read_file"]
    if "long_name" in features:
        names[:0] = [f"mcp__{'server_' * draw(st.sampled_from([9, 19]))}_{verb}" for verb in ("get", "set")]
    if "odd_name" in features:
        names[:0] = ["files.read", "files/read", "files_read"]
    schemas = dict.fromkeys(names, OPEN_SCHEMA)
    if "loose_schema" in features:
        schemas |= {
            f"query_{index}": schema for index, schema in enumerate(_LOOSE_SCHEMAS) if draw(st.booleans())
        }
    format_id = draw(st.sampled_from(_ODD_IDS)) if "odd_id" in features else "call_{}".format
    turns = [
        _draw_turn(draw, features, number, names, format_id) for number in range(draw(st.integers(2, 3)))
    ]
    return Outline(features, schemas, turns)


def _draw_turn(draw, features, number, names, format_id):
    # The first turn has calls, so that each feature of a call occurs in every conversation that has it.
    has_calls = number == 0 or "repeated_id" in features or draw(st.booleans())
    call_count = (draw(st.integers(2, 3)) if "parallel_calls" in features else 1) if has_calls else 0
    calls = [
        Call(
            format_id(index if "repeated_id" in features else number * 3 + index),
            names[(number + index) % len(names)],
            '{"path": "src/é.py"}',
            f"Result {number}-{index}",
            has_attachments=draw(st.booleans()),
        )
        for index in range(call_count)
    ]
    is_interrupted = number == 0 and "interrupted_call" in features
    if number == 0 and "invalid_arguments" in features:
        calls[0].arguments = draw(st.sampled_from(['{"path": "sr', "", "[1]"]))
    if number == 0 and "empty_result" in features:
        calls[0].result = ""
    if is_interrupted:
        draw(st.sampled_from(calls)).result = None
    texts = ["", " \n"] if "empty_text" in features else ["Voilà 🙂\n", *([None] if calls else [])]
    has_user_text = not calls or is_interrupted or draw(st.booleans())
    return Turn(
        number,
        draw(st.sampled_from(texts)),
        calls,
        "Stale result" if number == 1 and "orphan_result" in features else None,
        f"Instruction {number}" if has_user_text else None,
    )
