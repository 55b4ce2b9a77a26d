"""The rules that OpenAI's Chat and Responses APIs share, with the API's error wording."""

import json
import re

from tests.support.openai.models import MODELS
from tests.support.validation import InvalidRequest, TypeMismatch, has_media_type, require, validate_type

MAX_ID_LENGTH = 64
MAX_NAME_LENGTH = 64
_RANGES = {"temperature": (0, 2), "top_p": (0, 1), "frequency_penalty": (-2, 2), "presence_penalty": (-2, 2)}


def validate_body(body, sdk_module, type_prefix):
    expected = getattr(sdk_module, type_prefix + ("Streaming" if body.get("stream") else "NonStreaming"))
    try:
        validate_type(body, expected)
    except TypeMismatch as error:
        path = re.sub(r"\.(\d+)", r"[\1]", error.param)
        message = {
            "unknown_parameter": f"Unknown parameter: '{path}'.",
            "missing_required_parameter": f"Missing required parameter: '{path}'.",
            "invalid_type": f"Invalid type for '{path}': {error.problem}.",
            "invalid_value": f"Invalid value for '{path}': {error.problem}.",
        }[error.code]
        raise InvalidRequest(message, path, error.code) from None


def get_model(body):
    name = body.get("model")
    message = f"The model `{name}` does not exist or you do not have access to it."
    require(name in MODELS, message, code="model_not_found", status=404)
    return MODELS[name]


def require_value(condition, path, problem, code="invalid_value"):
    require(condition, f"Invalid '{path}': {problem}", path, code)


def require_supported(condition, path, hint=""):
    message = f"Unsupported parameter: '{path}' is not supported with this model.{hint}"
    require(condition, message, path, "unsupported_parameter")


def validate_string(value, path, max_length):
    problem = "empty string. Expected a string with minimum length 1, but got an empty string instead."
    require_value(value, path, problem, "empty_string")
    problem = (
        f"string too long. Expected a string with maximum length {max_length}, "
        f"but got a string with length {len(value)} instead."
    )
    require_value(len(value) <= max_length, path, problem, "string_above_max_length")


def validate_name(name, path, max_length=MAX_NAME_LENGTH):
    validate_string(name, path, max_length)
    problem = "string does not match pattern. Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'."
    require_value(re.fullmatch(r"[\w-]+", name, re.ASCII), path, problem)


def validate_array(values, path, max_length=float("inf")):
    if not isinstance(values, list):
        return
    problem = "empty array. Expected an array with minimum length 1, but got an empty array instead."
    require_value(values, path, problem, "empty_array")
    problem = (
        f"array too long. Expected an array with maximum length {max_length}, "
        f"but got an array with length {len(values)} instead."
    )
    require_value(len(values) <= max_length, path, problem, "array_above_max_length")


def validate_minimum(body, name, minimum):
    if (value := body.get(name)) is not None:
        problem = f"integer below minimum value. Expected a value >= {minimum}, but got {value} instead."
        require_value(value >= minimum, name, problem, "integer_below_min_value")


def validate_settings(body, effort, effort_path):
    """Returns whether the model reasons in this request."""
    model = get_model(body)
    if effort:
        require_supported(model.efforts, effort_path)
        message = (
            f"Unsupported value: '{effort_path}' does not support '{effort}' with this model. "
            f"Supported values are: {', '.join(map(repr, model.efforts))}."
        )
        require(effort in model.efforts, message, effort_path, "unsupported_value")
    is_reasoning = (effort or model.default_effort) != "none"
    for name, (minimum, maximum) in _RANGES.items():
        if (value := body.get(name)) is not None:
            require_value(
                value <= maximum,
                name,
                f"decimal above maximum value. Expected a value <= {maximum}.",
                "decimal_above_max_value",
            )
            require_value(
                value >= minimum,
                name,
                f"decimal below minimum value. Expected a value >= {minimum}.",
                "decimal_below_min_value",
            )
            require_supported(not is_reasoning or value == (0 if "penalty" in name else 1), name)
    for name, max_length in (("prompt_cache_key", 64), ("safety_identifier", 128)):
        if body.get(name):
            validate_string(body[name], name, max_length)
    return is_reasoning


def validate_image_url(url, path):
    problem = "Expected a base64-encoded data URL with an image MIME type, or an HTTP URL."
    require_value(url.startswith(("http://", "https://")) or _is_data_url(url, "image/"), path, problem)


def validate_file(file, path):
    sources = [name for name in ("file_data", "file_id", "file_url") if file.get(name)]
    message = f"Mutually exclusive parameters: '{path}'. Ensure you are providing exactly one file source."
    require(len(sources) == 1, message, path, "mutually_exclusive_parameters")
    if sources == ["file_data"]:
        message = f"Missing required parameter: '{path}.filename'."
        require(file.get("filename"), message, f"{path}.filename", "missing_required_parameter")
        problem = "Expected a base64-encoded data URL with an application/pdf MIME type."
        require_value(_is_data_url(file["file_data"], "application/pdf"), f"{path}.file_data", problem)


def _is_data_url(url, media_type_prefix):
    match = re.fullmatch(r"data:([^;]+);base64,(.*)", url)
    return match and match[1].startswith(media_type_prefix) and has_media_type(match[2], match[1])


def validate_function(function, path):
    validate_name(function["name"], f"{path}.name")
    if schema := function.get("parameters"):
        subject = f"function '{function['name']}'"
        if problem := _find_schema_problem(schema, function.get("strict")):
            raise InvalidRequest(
                f"Invalid schema for {subject}: {problem}",
                f"{path}.parameters",
                "invalid_function_parameters",
            )


def validate_format(format_type, definition, path, history):
    if format_type == "json_object":
        message = (
            f"'messages' must contain the word 'json' in some form, to use '{path}' of type 'json_object'."
        )
        require("json" in json.dumps(history).lower(), message, path)
    elif format_type == "json_schema":
        validate_name(definition["name"], f"{path}.name")
        problem = _find_schema_problem(definition.get("schema", {}), definition.get("strict"))
        message = f"Invalid schema for response_format '{definition['name']}': {problem}"
        require(not problem, message, path, "invalid_json_schema")


def _find_schema_problem(schema, is_strict):
    if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
        return (
            "schema must have type 'object' and not have "
            "'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
        )
    return next(_list_nested_problems(schema, is_strict, ()), None)


def _list_nested_problems(schema, is_strict, context):
    if not isinstance(schema, dict):
        return
    prefix = f"In context={context},"
    if schema.get("type") == "array" and "items" not in schema:
        yield f"{prefix} array schema missing items."
    if is_strict:
        yield from (
            f"{prefix} '{name}' is not permitted." for name in ("oneOf", "allOf", "not") if name in schema
        )
        if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
            yield f"{prefix} 'additionalProperties' is required to be supplied and to be false."
        for name in schema.get("properties", ()):
            if name not in schema.get("required", ()):
                yield (
                    f"{prefix} 'required' is required to be supplied and to be an array "
                    f"including every key in properties. Missing '{name}'."
                )
    for keyword in ("properties", "$defs"):
        for name, child in schema.get(keyword, {}).items():
            yield from _list_nested_problems(child, is_strict, (*context, keyword, name))
    for index, child in enumerate(schema.get("anyOf", ())):
        yield from _list_nested_problems(child, is_strict, (*context, "anyOf", str(index)))
    yield from _list_nested_problems(schema.get("items"), is_strict, (*context, "items"))
