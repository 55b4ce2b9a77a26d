"""Rewrites the JSON schemas of tools and output formats that a strict provider rejects."""

from collections.abc import Iterator

from proxy.protocols.change_report import report_change
from proxy.utils.exact_json import Json, encode_json

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_NESTED_ONLY_KEYWORDS = (*_COMBINATORS, "enum", "not")


def iter_subschemas(schema: object) -> Iterator[Json]:
    """Yield `schema` and each schema in it. A property's name is never taken for a keyword."""
    pending = [schema]
    while pending:
        current = pending.pop()
        if isinstance(current, list):
            pending += current
        elif isinstance(current, dict):
            yield current
            pending += map(
                current.get, (*_COMBINATORS, "items", "prefixItems", "additionalProperties", "not")
            )
            for keyword in ("properties", "patternProperties", "$defs", "definitions"):
                if isinstance(children := current.get(keyword), dict):
                    pending += children.values()


def get_tool_schema(tool: Json) -> object:
    function = tool.get("function") or tool
    return function.get("parameters", function.get("input_schema"))


def normalize_tool(tool: Json, is_claude_native: bool, requires_properties: bool = False) -> None:
    schema, function = get_tool_schema(tool), tool.get("function") or tool
    if not isinstance(schema, dict):
        return
    original = encode_json(tool)
    _flatten_root(schema, _COMBINATORS if is_claude_native else _NESTED_ONLY_KEYWORDS)
    if requires_properties:
        schema.setdefault("properties", {})
    if not is_claude_native:
        _add_array_items(schema)
    if function.get("strict") and not _is_strict(schema, requires_all_properties=not is_claude_native):
        function["strict"] = False
    if encode_json(tool) != original:
        report_change("normalized", "tool-schemas")


def normalize_format(output_format: Json, is_claude_native: bool) -> None:
    definition = output_format.get("json_schema") or output_format
    schema, original = definition.get("schema"), encode_json(output_format)
    if is_claude_native:
        # Claude has no lenient mode. An output without additional properties also satisfies an open schema.
        for subschema in iter_subschemas(schema):
            if _has_type(subschema, "object"):
                subschema.setdefault("additionalProperties", False)
    else:
        _add_array_items(schema)
        if definition.get("strict") and not _is_strict(schema, requires_all_properties=True):
            definition["strict"] = False
    if encode_json(output_format) != original:
        report_change("normalized", "output-schema")


def _flatten_root(schema: Json, keywords: tuple[str, ...]) -> None:
    """Merge the properties of the root's alternatives, and state the removed `keywords` as text."""
    schema["type"] = "object"
    removed = {keyword: schema.pop(keyword) for keyword in keywords if keyword in schema}
    if not removed:
        return
    constraint = f"The arguments must also satisfy this schema: {encode_json(removed).decode()}"
    schema["description"] = f"{schema.get('description') or ''}\n{constraint}".lstrip()
    variants: dict[str, list[object]] = {}
    for branch in (branch for keyword in _COMBINATORS for branch in removed.get(keyword, ())):
        for name, variant in _resolve_reference(schema, branch).get("properties", {}).items():
            if variant not in variants.setdefault(name, []):
                variants[name].append(variant)
    properties = schema.setdefault("properties", {})
    for name, alternatives in variants.items():
        properties.setdefault(name, {"anyOf": alternatives} if alternatives[1:] else alternatives[0])


def _resolve_reference(root: Json, schema: object) -> Json:
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        keyword, _, name = reference.removeprefix("#/").partition("/")
        schema = root.get(keyword, {}).get(name)
    return schema if isinstance(schema, dict) else {}


def _add_array_items(schema: object) -> None:
    for subschema in iter_subschemas(schema):
        if _has_type(subschema, "array"):
            subschema.setdefault("items", {})


def _is_strict(schema: object, requires_all_properties: bool) -> bool:
    for subschema in iter_subschemas(schema):
        if _has_type(subschema, "object") and subschema.get("additionalProperties") is not False:
            return False
        has_optional = any(
            name not in subschema.get("required", ()) for name in subschema.get("properties", ())
        )
        if requires_all_properties and (has_optional or subschema.keys() & {"oneOf", "allOf", "not"}):
            return False
    return True


def _has_type(schema: Json, name: str) -> bool:
    types = schema.get("type")
    return name in types if isinstance(types, list) else types == name
