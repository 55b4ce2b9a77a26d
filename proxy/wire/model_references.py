"""Finds and replaces the model names in a request to an endpoint other than the three model calls."""

import email
import re
from collections.abc import Callable
from email.message import Message
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus

import msgspec
from msgspec import Raw

from proxy.utils.exact_json import decode_json, encode_json

type ModelMapper = Callable[[str], str]
type KeyPath = tuple[str, ...]

_EACH_ITEM = "[]"
# Most endpoints, Anthropic's message batches, and OpenAI's realtime sessions.
_BODY_PATHS = ("model",), ("requests", _EACH_ITEM, "params", "model"), ("session", "model")
_BATCH_LINE_PATH = "body", "model"
_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ARRAY = msgspec.json.Decoder(list[Raw])
_JSON_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_DEPLOYMENT_PATTERN = re.compile(r"(/(?:deployments|engines)/)([^/]+)")
_PATH_PATTERNS = (
    # An id may contain slashes and a tag (`org/name:8b`). Gemini appends a method (`:countTokens`).
    re.compile(r"(/models/)(.+?)(?=(?::(?:[a-z]+[A-Z][A-Za-z]+|predict))?/?$)"),
    _DEPLOYMENT_PATTERN,
)
_QUERY_PATTERN = re.compile(r"((?:^|&)model=)([^&]+)")


class RawRequest(NamedTuple):
    """`path` and `query` are percent-encoded."""

    path: str
    query: str
    content_type: str
    body: bytes


def find_models(request: RawRequest) -> list[str]:
    """The distinct model names in `request`. Raises one of `JSON_DECODE_ERRORS` if its JSON is malformed."""
    models: dict[str, str] = {}
    map_models(request, lambda model: models.setdefault(model, model))
    return list(models)


@lru_cache(maxsize=64)
def find_path_model(path: str) -> str:
    """The deployment name in the path of a model call, or an empty string."""
    match = _DEPLOYMENT_PATTERN.search(path)
    return unquote(match[2]) if match else ""


def map_models(request: RawRequest, mapper: ModelMapper) -> RawRequest:
    """`request` with `mapper` applied to each model name. A part in which none changes keeps its bytes."""
    path = request.path
    for pattern in _PATH_PATTERNS:
        path = _map_encoded(pattern, path, unquote, mapper)
    query = _map_encoded(_QUERY_PATTERN, request.query, unquote_plus, mapper)
    return RawRequest(path, query, request.content_type, _map_body(request, mapper))


def _map_encoded(pattern: re.Pattern[str], text: str, unescape: ModelMapper, mapper: ModelMapper) -> str:
    def replace_match(match: re.Match[str]) -> str:
        mapped = mapper(model := unescape(match[2]))
        return match[0] if mapped == model else match[1] + quote(mapped, safe=":")

    return pattern.sub(replace_match, text)


def _map_body(request: RawRequest, mapper: ModelMapper) -> bytes:
    body, headers = request.body, Message()
    # Regardless of Content-Type, since `curl -d` labels JSON as a form.
    if _JSON_OBJECT_START.match(body):
        for key_path in _BODY_PATHS:
            body = _map_json(body, key_path, mapper)
        return body
    headers["Content-Type"] = request.content_type
    if boundary := headers.get_boundary():
        return _map_multipart(body, boundary.encode(errors="replace"), mapper)
    if headers.get_content_type() == "application/x-www-form-urlencoded":
        return _map_encoded(_QUERY_PATTERN, body.decode("latin-1"), unquote_plus, mapper).encode("latin-1")
    if body.strip() and headers.get_content_type() == "application/json":
        decode_json(body)  # raises for UTF-16, which an upstream might read a model name from
    return body


def _map_json(data: bytes, key_path: KeyPath, mapper: ModelMapper) -> bytes:
    text = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    match key_path, text[:1]:
        case (), b'"' if model := decode_json(text):
            mapped = mapper(model)
            return data if mapped == model else encode_json(mapped)
        case (key, *rest), b"[" if key == _EACH_ITEM:
            items = decode_json(text, _ARRAY)
            mapped_items = [Raw(_map_json(bytes(item), tuple(rest), mapper)) for item in items]
            return data if mapped_items == items else encode_json(mapped_items)
        case (key, *rest), b"{" if key in (fields := decode_json(text, _OBJECT)):
            value = Raw(_map_json(bytes(fields[key]), tuple(rest), mapper))
            return data if value == fields[key] else encode_json(fields | {key: value})
    return data


def _map_multipart(body: bytes, boundary: bytes, mapper: ModelMapper) -> bytes:
    """Splits the form itself, since the email package does not write a parsed form back byte for byte."""
    delimiter = b"\r\n--" + boundary
    parts = [part.partition(b"\r\n\r\n") for part in (b"\r\n" + body).split(delimiter)]
    fields = [(_get_field_name(headers), content) for headers, _, content in parts]
    is_batch = ("purpose", b"batch") in fields
    mapped_parts = []
    for (headers, separator, _), (name, content) in zip(parts, fields, strict=True):
        mapped = content
        if name == "model" and (model := content.decode(errors="replace").strip()):
            mapped = content if (replacement := mapper(model)) == model else replacement.encode()
        elif name == "file" and is_batch:
            mapped = b"\n".join(_map_json(line, _BATCH_LINE_PATH, mapper) for line in content.split(b"\n"))
        mapped_parts.append(headers + separator + mapped)
    return delimiter.join(mapped_parts).removeprefix(b"\r\n")


def _get_field_name(headers: bytes) -> object:
    message = email.message_from_bytes(headers.lstrip())
    return message.get_param("name", header="content-disposition")
