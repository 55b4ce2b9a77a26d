import asyncio
import subprocess
import sys

import pytest

from policies.plans import schemas
from policies.plans.schemas import SchemaValidator

EXPONENTIAL_SCHEMA = {
    "$defs": {f"d{index}": {"allOf": [{"$ref": f"#/$defs/d{index + 1}"}] * 2} for index in range(60)}
    | {"d60": {}},
    "$ref": "#/$defs/d0",
}


def test_local_reference_and_property_named_pattern_are_validated():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"pattern": {"$ref": "#/definitions/text"}},
        "definitions": {"text": {"type": "string", "description": 'Such as "pattern":"a+"'}},
    }
    assert SchemaValidator().find_error(schema, {"pattern": "a"}) is None
    assert "$.pattern: 1 is not of type 'string'" in SchemaValidator().find_error(schema, {"pattern": 1})


@pytest.mark.parametrize(
    "schema",
    [
        EXPONENTIAL_SCHEMA,
        {"$ref": "#"},
        {"$ref": "#/nowhere"},
        {"properties": {"a": {"pattern": "(a+)+$"}}},
        {"additionalProperties": False, "patternProperties": {"(a+)+$": {}}},
        {"type": "nonsense"},
        {"properties": 7},
        {"description": "x" * 2**14},
        "not a schema",
    ],
    ids=range(9),
)
def test_expensive_or_malformed_schema_rejects_arguments(schema, monkeypatch):
    monkeypatch.setattr(schemas, "CPU_TIMEOUT_SECONDS", 0.05)
    assert "cannot be checked" in SchemaValidator().find_error(
        schema, {"a": "a" * 60 + "!", "a" * 60 + "!": 1}
    )


async def test_remote_reference_is_not_fetched(provider):
    error_message = await asyncio.to_thread(
        lambda: SchemaValidator().find_error({"$ref": f"{provider.url}/schema"}, {})
    )
    assert "cannot be checked" in error_message
    assert not provider.other_requests


def test_startup_does_not_import_jsonschema():
    code = "import policies, sys; sys.exit('jsonschema' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
