"""Helpers for content blocks, which have almost the same format in the three protocols."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

from proxy.messages.parts import ImageSource
from proxy.utils.exact_json import Json, decode_json

TEXT_TYPES = ("text", "input_text", "output_text")
IMAGE_TYPES = ("image", "image_url", "input_image", "computer_screenshot")

_FILE_TYPES = ("file", "input_file", "document")
_IMAGE_OR_FILE_TYPES = IMAGE_TYPES + _FILE_TYPES


def parse_message(data: bytes | Raw, parse: Callable[[bytes | Raw], Any] = decode_json) -> Json:
    """Parse a message and normalize `content` to a string or a list of blocks. Some servers accept more."""
    message: Json = parse(data)
    content = message.get("content")
    if type(content) is dict:
        message["content"] = [content]
    elif type(content) is list and str in map(type, content):
        message["content"] = [get_blocks(item)[0] if type(item) is str else item for item in content]
    return message


def get_blocks(content: Any) -> list[Json]:
    """Return `content` as a list of blocks. Invalid content yields an empty list."""
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if isinstance(content, str) else []


def get_text(content: Any) -> str:
    return "\n".join(
        block.get("text") or "" for block in get_blocks(content) if block.get("type") in TEXT_TYPES
    )


def get_plain_text(content: Any) -> str | None:
    plain = all(block.get("type") in TEXT_TYPES for block in get_blocks(content))
    return get_text(content) if plain else None


def append_text(content: Any, text: str, text_type: str) -> str | list[Json]:
    """Return `content` with `text` appended. A string stays a string, and a list stays a list."""
    if isinstance(content, list):
        return [*content, {"type": text_type, "text": text}]
    return f"{content}\n\n{text}" if content else text


def find_attachment_slots(holder: Json) -> list[tuple[list[Json], int]]:
    """Return the list and index of each image and document in `holder`, including nested ones."""
    key = "content" if "content" in holder else "output"
    inner, slots = holder.get(key), []
    if type(inner) is dict and is_image(inner):
        inner = holder[key] = [inner]
    if type(inner) is list:
        for position, block in enumerate(inner):
            if type(block) is not dict or (kind := block.get("type")) in TEXT_TYPES:
                continue
            if kind in _IMAGE_OR_FILE_TYPES:
                slots.append((inner, position))
            if type(source := block.get("source")) is dict:
                slots += find_attachment_slots(source)
            elif "content" in block or "output" in block:
                slots += find_attachment_slots(block)
    return slots


def find_image_slots(holder: Json) -> list[tuple[list[Json], int]]:
    return [(parent, index) for parent, index in find_attachment_slots(holder) if is_image(parent[index])]


def find_document_slots(holder: Json) -> list[tuple[list[Json], int]]:
    return [(parent, index) for parent, index in find_attachment_slots(holder) if not is_image(parent[index])]


def is_image(block: Json) -> bool:
    if (kind := block.get("type")) not in _FILE_TYPES:
        return kind in IMAGE_TYPES
    file = block.get("file") or block.get("source") or block
    return (
        str(file.get("media_type") or file.get("file_data"))[:11].removeprefix("data:").startswith("image/")
    )


def get_image_source(block: Json) -> ImageSource:
    source = block.get("source") or block.get("file") or block
    if file_id := source.get("file_id"):
        return ImageSource("file", str(file_id))
    if "data" in source:
        return ImageSource("base64", str(source["data"]), source.get("media_type") or "image/png")
    url = source.get("image_url") or source.get("url") or source.get("file_data") or ""
    url = str(url.get("url") if isinstance(url, dict) else url)
    if url[:5].lower() != "data:":
        return ImageSource("url", url)
    header, _, data = url.partition(",")
    return ImageSource("base64", data, header[5:].partition(";")[0])
