"""Writes the reference tables of docs/api.md from the types of the management API.

A comment `<!-- generated: NAME -->` on the page marks the table of the type NAME, up to `<!-- end -->`.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import cast

from msgspec import inspect as types

from gearbox_app import api_models
from gearbox_app.trials.improve.control import RouteStatus, RunDefaults
from proxy.config.options import Options, list_editable_fields
from proxy.config.schema import ModelOverride
from proxy.pipeline.stage import load_installed_stages
from proxy.records.record import Record
from proxy.records.stats import Stats, Totals
from proxy.sessions.statistics import WorkTotals
from proxy.sessions.usage_totals import UsageTotals

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
COMMAND = "uv run python scripts/api_reference.py"

_ROOT_TYPES = (
    *(RunDefaults, api_models.PinnedText, api_models.CaptureState, api_models.CaptureDiff),
    *(api_models.SessionState, api_models.Health, api_models.SettingsResponse, api_models.OptionChange),
    *(api_models.StartRunRequest, RouteStatus, Record, Stats, Totals, WorkTotals, UsageTotals),
)
_TABLE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_TYPE_LABELS = {
    types.StrType: "string",
    types.IntType: "integer",
    types.FloatType: "number",
    types.BoolType: "boolean",
    types.NoneType: "`null`",
    types.AnyType: "any",
    types.CustomType: "any",
}


def generate_page() -> str:
    """Returns the expected content of docs/api.md."""
    page = PAGE.read_text(encoding="utf-8")
    structs = {struct.cls.__name__: struct for struct in _walk_structs(types.multi_type_info(_ROOT_TYPES))}
    links = dict(_find_links(page))

    def render_table(match: re.Match[str]) -> str:
        name = match[2]
        lines = _render_editable_keys() if name == "Editable" else _render_fields(structs[name], links)
        return f"{match[1]}\n{'\n'.join(lines)}\n\n{match[3]}"

    return _TABLE.sub(render_table, page)


def _walk_structs(node: object) -> Iterator[types.StructType]:
    if isinstance(node, types.StructType):
        yield node
    if isinstance(node, types.Type | types.Field):
        node = tuple(getattr(node, name) for name in node.__struct_fields__)
    if isinstance(node, tuple):
        for child in node:
            yield from _walk_structs(child)


def _find_links(page: str) -> Iterator[tuple[str, str]]:
    """Yields each type's name with a Markdown link to the section that has its table."""
    for section in re.split(r"(?m)^#+ ", page):
        heading = section.partition("\n")[0].lower()
        for _, name, _ in _TABLE.findall(section):
            yield name, f"[{heading}](#{heading.replace(' ', '-')})"


def _render_fields(struct: types.StructType, links: dict[str, str]) -> Iterator[str]:
    base = next((cls for cls in struct.cls.__mro__[1:] if cls.__name__ in links), None)
    docstrings = _read_field_docstrings(struct.cls)
    yield "| Field | Type | Description |\n|---|---|---|"
    for field in struct.fields:
        if field.name not in getattr(base, "__struct_fields__", ()):
            description = " ".join(docstrings.get(field.name, "").split())
            description = re.sub(r"\bNone\b", "`null`", description)
            yield f"| `{field.encode_name}` | {_format_type(field.type, links)} | {description} |"
    if base:
        yield f"| … | | The fields of {links[base.__name__]}. |"


def _read_field_docstrings(struct_type: type) -> dict[str, str]:
    docstrings = {}
    for cls in reversed(struct_type.__mro__):
        if cls.__module__.startswith(("gearbox_app", "policies", "proxy")):
            class_node = cast(ast.ClassDef, ast.parse(inspect.getsource(cls)).body[0])
            for statements in pairwise(class_node.body):
                match statements:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                        docstrings[name] = docstring
    return docstrings


def _format_type(node: types.Type, links: dict[str, str]) -> str:
    match node:
        case types.UnionType():
            return " or ".join(_format_type(member, links) for member in node.types)
        case types.LiteralType():
            return ", ".join(f"`{value}`" for value in node.values)
        case types.EnumType():
            return ", ".join(f"`{member.value}`" for member in node.cls)
        case types.CollectionType():
            return f"list of {_format_type(node.item_type, links)}"
        case types.DictType():
            return f"map of {_format_type(node.value_type, links)}"
        case types.StructType() | types.NamedTupleType():
            name = node.cls.__name__
            return links.get(name) or f"`{{{', '.join(field.encode_name for field in node.fields)}}}`"
        case _:
            return _TYPE_LABELS[type(node)]


def _render_editable_keys() -> Iterator[str]:
    options_types: dict[str, type[Options]] = {f"`{stage.key}`": stage for stage in load_installed_stages()}
    options_types["`models`, NAME"] = ModelOverride
    yield "| Parent key | Keys |\n|---|---|"
    for parent, options_type in options_types.items():
        if names := list_editable_fields(options_type):
            yield f"| {parent} | {', '.join(f'`{name}`' for name in names)} |"


if __name__ == "__main__":
    PAGE.write_text(generate_page(), encoding="utf-8", newline="\n")
