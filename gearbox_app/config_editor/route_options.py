"""The route options that the settings API edits besides the `Editable` ones, in the form that it shows."""

from collections.abc import Iterator
from typing import Any

from gearbox_app.config_editor.yaml_text import KeyPath
from proxy.config.options import list_editable_fields
from proxy.config.schema import ModelOverride, Prices, RouteOptions

SECTIONS_KEY = ("sections",)
STRUCTURED_KEYS: tuple[KeyPath, ...] = (
    *(("match",), ("fallback",), ("rules",), SECTIONS_KEY),
    *(("budget", "session_usd"), ("budget", "daily_usd")),
    *(("gear", "fast", "effort"), ("gear", "max", "effort")),
)

_SECTION_FIELDS = ("name", "text", "order")


def get_option_values(options: RouteOptions) -> dict[KeyPath, Any]:
    """A section that is read from a file has no `text`, and its path is omitted."""
    values = dict(list_leaves(options.model_dump(mode="json")))
    values["rules",] = [rule.model_dump(exclude_none=True) for rule in options.rules]
    values[SECTIONS_KEY] = [
        {name: section[name] for name in _SECTION_FIELDS if section[name] is not None}
        for section in values.get(SECTIONS_KEY, ())
    ]
    return values


def is_editable(options: RouteOptions, key: KeyPath, value: object) -> bool:
    match key:
        case ("sections",):
            sections = value if isinstance(value, list) else [] if value is None else [value]
            return all(isinstance(item, dict) and set(item) <= set(_SECTION_FIELDS) for item in sections)
        case _ if key in STRUCTURED_KEYS:
            return True
        case ("models", model, *_) if not model.isprintable() or model.strip() in ("", "<<"):
            return False
        case ("models", _, "price", name):
            return name in Prices.model_fields
        case ("models", _, name):
            return name in list_editable_fields(ModelOverride)
        case (stage_key, name):
            return any(
                stage.key == stage_key and name in list_editable_fields(type(stage))
                for stage in options.stages
            )
        case _:
            return False


def restore_sections(sections: list[Any], saved_sections: list[dict[str, Any]]) -> list[Any]:
    """Gives a section without `text` its saved `file`, and omits a default `order` that was not written."""
    saved_by_name = {str(section["name"]): section for section in saved_sections}
    restored_sections = []
    for section in sections:
        saved, restored = saved_by_name.get(str(section.get("name")), {}), dict(section)
        if section.get("text") is None and "file" in saved:
            restored["file"] = saved["file"]
        if "order" not in saved and section.get("order") == 100:
            del restored["order"]
        restored_sections.append(restored)
    return restored_sections


def list_leaves(node: object, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from list_leaves(child, (*key_path, key))
    else:
        yield key_path, node
