"""Validates JSON against a type of the `anthropic` or `openai` SDK. Unknown fields are errors."""

import collections.abc
from base64 import b64decode
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict

# The `openai` SDK marks these fields as required, but the API accepts a request without them.
_OPTIONAL_FIELDS = {
    "FunctionToolParam": ("parameters", "strict"),
    "ResponseInputImageParam": ("detail",),
    "ResponseOutputMessageParam": ("id", "status", "type"),
    "ResponseOutputTextParam": ("annotations",),
    "ResponseReasoningItemParam": ("id",),
}
# Codex sends these fields to OpenAI, but the SDK does not have them.
_UNDOCUMENTED_FIELDS = {
    "Message": ("id",),
    "ResponseCreateParamsStreaming": ("client_metadata",),
    "ResponseCreateParamsNonStreaming": ("client_metadata",),
}
# Codex sends null in these fields, which the SDK's types do not permit.
_NULLABLE_FIELDS = {("ResponseReasoningItemParam", "content")}
_FILE_SIGNATURES = {
    "application/pdf": b"%PDF-",
    "image/gif": b"GIF8",
    "image/jpeg": b"\xff\xd8",
    "image/png": b"\x89PNG",
    "image/webp": b"RIFF",
}


class InvalidRequest(Exception):
    """The API rejects the request with this message. Only OpenAI's errors have `param` and `code`."""

    def __init__(self, message, param=None, code=None, status=400):
        super().__init__(message)
        self.param, self.code, self.status = param, code, status


class TypeMismatch(InvalidRequest):
    """The value at the dotted path `param` does not match the SDK's type. The message is Anthropic's."""

    def __init__(self, path, problem, code):
        super().__init__(f"{path}: {problem}", path, code)
        self.problem = problem


def require(condition, message, param=None, code=None, status=400):
    if not condition:
        raise InvalidRequest(message, param, code, status)


def _require_type(condition, path, problem, code="invalid_type"):
    if not condition:
        raise TypeMismatch(path, problem, code)


def has_media_type(base64_data, media_type):
    try:
        return b64decode(base64_data, validate=True).startswith(_FILE_SIGNATURES[media_type])
    except KeyError, ValueError:
        return False


@cache
def get_fields(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


def validate_type(value, expected, path=""):
    origin, arguments = get_origin(expected), get_args(expected)
    if origin in (Required, Annotated):
        validate_type(value, arguments[0], path)
    elif origin in (Union, UnionType):
        _validate_union(value, arguments, path)
    elif origin is Literal:
        _require_type(value in arguments, path, f"Input should be one of {arguments}", "invalid_value")
    elif is_typeddict(expected):
        _validate_object(value, expected, path)
    elif origin is dict:
        _require_type(isinstance(value, dict), path, "Input should be a valid dictionary")
    elif origin is not None and (origin is list or not issubclass(origin, collections.abc.Mapping)):
        _require_type(isinstance(value, list), path, "Input should be a valid list")
        for index, item in enumerate(value):
            validate_type(item, arguments[0], f"{path}.{index}")
    elif expected is not object:
        is_valid = type(value) is expected or (expected is float and type(value) is int)
        _require_type(is_valid, path, f"Input should be a valid {expected.__name__}")


def _validate_object(value, expected, path):
    _require_type(isinstance(value, dict), path, "Input should be an object")
    fields, prefix = get_fields(expected), f"{path}." if path else ""
    for name, annotation in fields.items():
        if get_origin(annotation) is Required and name not in _OPTIONAL_FIELDS.get(expected.__name__, ()):
            _require_type(name in value, prefix + name, "Field required", "missing_required_parameter")
    for name, item in value.items():
        if item is None and (expected.__name__, name) in _NULLABLE_FIELDS:
            continue
        if name in fields:
            validate_type(item, fields[name], prefix + name)
        elif not (path.endswith("input_schema") or name in _UNDOCUMENTED_FIELDS.get(expected.__name__, ())):
            raise TypeMismatch(prefix + name, "Extra inputs are not permitted", "unknown_parameter")


def _validate_union(value, members, path):
    candidates = [member for member in members if _has_matching_tag(value, member)]
    errors = []
    for member in candidates:
        try:
            return validate_type(value, member, path)
        except InvalidRequest as error:
            errors.append(error)
    # The error with the longest path is from the member that matched best.
    fallback = TypeMismatch(path, "Input does not match any of the expected tags", "invalid_value")
    raise max(
        errors, key=lambda error: (error.param.count("."), error.code != "invalid_type"), default=fallback
    )


def _has_matching_tag(value, member):
    if not (isinstance(value, dict) and is_typeddict(member)):
        return member is not NoneType or value is None
    try:
        if "role" in value and "role" not in get_fields(member):
            return False
        for name in ("type", "role"):
            if name in value and name in get_fields(member):
                validate_type(value[name], get_fields(member)[name])
    except InvalidRequest:
        return False
    return True
