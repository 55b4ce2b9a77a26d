"""Validates tool arguments against a client's JSON Schema with bounded CPU time.

Run it in a worker thread.
"""

import re
import time
from collections.abc import Callable
from typing import Any

import msgspec

from proxy.messages.parts import Arguments, Schema

MAX_SCHEMA_BYTES = 16 * 2**10
CPU_TIMEOUT_SECONDS = 0.5
"""The CPU time limit for validating all steps of one plan."""

# The deadline is checked only between keywords, so a schema is rejected if it has: a regular expression,
# which blocks every thread while it backtracks; a keyword of quadratic cost; or a keyword that loads another
# document or validator.
_UNBOUNDED_KEYWORD_PATTERN = re.compile(
    rb'"(?:(?:pattern|\$schema|\$id|\$dynamicRef)":"|\$ref":"[^#]|patternProperties"|uniqueItems"|unevaluated)'
)
_CANNOT_VALIDATE_MESSAGE = "its arguments cannot be checked against the tool's schema"


class SchemaValidator:
    def __init__(self) -> None:
        # The import is deferred, because it takes longer than the rest of startup.
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        keywords = {
            name: self._add_deadline_check(check_keyword)
            for name, check_keyword in Draft202012Validator.VALIDATORS.items()
        }
        self._validator_class = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
        self._registry: Registry[Any] = Registry()  # Unlike the default registry, it fetches no URL.
        self._deadline = time.thread_time() + CPU_TIMEOUT_SECONDS

    def find_error(self, schema: Schema, arguments: Arguments) -> str | None:
        """Returns an error message for the model, or None if `arguments` is valid under `schema`."""
        try:
            encoded_schema = msgspec.json.encode(
                {key: value for key, value in schema.items() if key != "$schema"}
            )
            if len(encoded_schema) > MAX_SCHEMA_BYTES or _UNBOUNDED_KEYWORD_PATTERN.search(encoded_schema):
                return _CANNOT_VALIDATE_MESSAGE
            # The schema is decoded again, because the view keeps floats as their source text.
            validator = self._validator_class(msgspec.json.decode(encoded_schema), registry=self._registry)
            error = next(validator.iter_errors(arguments), None)
        except Exception:  # jsonschema can raise any exception type for a malformed schema.
            return _CANNOT_VALIDATE_MESSAGE
        return f"its arguments do not fit the tool ({error.json_path}: {error.message})" if error else None

    def _add_deadline_check(self, check_keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check_before_deadline(*arguments: object) -> Any:
            if time.thread_time() > self._deadline:
                raise TimeoutError
            return check_keyword(*arguments)

        return check_before_deadline
