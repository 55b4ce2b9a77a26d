"""Writes config.schema.json, and the tables of docs/config.md, from the config's models."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic.json_schema import JsonSchemaValue as Node

from proxy.config.schema import build_config_model
from proxy.pipeline.stage import load_installed_stages
from proxy.providers.catalogue import load_providers

ROOT = Path(__file__).parents[1]
COMMAND = "uv run python scripts/config_reference.py"
GENERATED_MARKER = f"<!-- The rest is written from the models by `{COMMAND}`. -->"

_TYPE_LABELS = {"string": "text", "boolean": "`true`, `false`", "object": "mapping"}
_BOUND_OPERATORS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def generate_files() -> dict[Path, str]:
    """Return the expected content of each generated file, by path."""
    config = _build_schema()
    page = ROOT / "docs" / "config.md"
    preamble = page.read_text(encoding="utf-8").partition(GENERATED_MARKER)[0]
    return {
        page: "\n".join([preamble + GENERATED_MARKER, *_render_reference(config), ""]),
        ROOT / "config.schema.json": json.dumps(_build_editor_schema(config), indent=2, ensure_ascii=False)
        + "\n",
    }


def _build_schema() -> Node:
    schema = build_config_model(load_installed_stages()).model_json_schema()
    config = _inline_references(schema, schema.pop("$defs"))
    routes = config["properties"]["routes"]
    [(name, route)] = routes.pop("patternProperties").items()
    routes |= {"propertyNames": {"pattern": name}, "additionalProperties": route}
    # A validator checks this against the catalogue, so the model's own schema does not show it.
    route["properties"]["upstream"]["properties"]["provider"]["enum"] = sorted(load_providers())
    return config


def _inline_references(node: Node, definitions: Node) -> Node:
    """Return `node` with references inlined, and without titles and empty defaults, which clutter editors."""
    node = dict(node)
    if "anyOf" in node:
        options = [option for option in node.pop("anyOf") if option.get("type") != "null"]
        node = (options[0] if len(options) == 1 else {"anyOf": options}) | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _inline_references(node[key], definitions)
    for key in node.keys() & {"properties", "patternProperties"}:
        node[key] = {name: _inline_references(child, definitions) for name, child in node[key].items()}
    if "properties" in node or node.get("default") in (None, [], {}):
        node.pop("default", None)
    return {key: value for key, value in node.items() if key not in ("title", "format")}


def _build_editor_schema(config: Node) -> Node:
    config = json.loads(json.dumps(config), object_hook=_allow_null)
    routes = config["properties"]["routes"]
    route, routes["additionalProperties"] = routes["additionalProperties"], {"$ref": "#/definitions/route"}
    metadata = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Gearbox config"}
    return {**metadata, **config, "definitions": {"route": route}}


def _allow_null(node: Node) -> Node:
    """Allow null for objects and arrays: a key whose children are commented out is null, and it loads."""
    return node | {"type": [node["type"], "null"]} if node.get("type") in ("object", "array") else node


def _render_reference(config: Node) -> Iterator[str]:
    top_level_options = dict(config["properties"])
    routes = top_level_options.pop("routes")
    for name, node in top_level_options.items():
        yield from _render_section("##", name, node)
    route = routes["additionalProperties"]["properties"]
    nested_options = {name: node for name, node in route.items() if any(_render_rows(name, node))}
    scalar_options = {name: node for name, node in route.items() if name not in nested_options}
    yield from ("", "## `routes`", "", f"{routes['description']} All keys below stand under `routes.NAME`.")
    yield from _render_table(_render_rows("", {"properties": scalar_options}))
    for name, node in nested_options.items():
        yield from _render_section("###", name, node)


def _render_section(heading: str, name: str, node: Node) -> Iterator[str]:
    yield from ("", f"{heading} `{name}`", "", node["description"])
    yield from _render_table(_render_rows(name, node))


def _render_table(rows: Iterator[str]) -> Iterator[str]:
    yield from ("", "| Key | Value | Default | Meaning |", "|---|---|---|---|", *rows)


def _render_rows(path: str, node: Node) -> Iterator[str]:
    if "items" in node:
        yield from _render_rows(f"{path}[]", node["items"])
    if node.get("additionalProperties"):
        yield from _render_rows(f"{path}.NAME", node["additionalProperties"])
    for name, child in node.get("properties", {}).items():
        key = f"{path}.{name}".lstrip(".")
        default = "required" if name in node.get("required", ()) else _format_default(child)
        description = " ".join(child["description"].split())
        yield f"| `{key}` | {_format_type(child)} | {default} | {description} |"
        yield from _render_rows(key, child)


def _format_default(node: Node) -> str:
    return "`{}`".format(json.dumps(node["default"]).strip('"')) if "default" in node else ""


def _format_type(node: Node) -> str:
    if "anyOf" in node:
        return " or ".join(map(_format_type, node["anyOf"]))
    if "enum" in node:
        return ", ".join(f"`{choice}`" for choice in node["enum"])
    if "items" in node:
        return f"list of {_format_type(node['items'])}"
    if "enum" in node.get("propertyNames", ()):
        key_type, value_type = _format_type(node["propertyNames"]), _format_type(node["additionalProperties"])
        return f"mapping from {key_type} to {value_type}"
    bounds = ", ".join(f"{operator} {node[key]}" for key, operator in _BOUND_OPERATORS.items() if key in node)
    return f"{_TYPE_LABELS.get(node['type'], node['type'])} {bounds}".strip()


if __name__ == "__main__":
    for file, text in generate_files().items():
        file.write_text(text, encoding="utf-8", newline="\n")
