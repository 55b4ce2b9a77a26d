"""The headers, query parameters and body fields that a route's config adds to its requests."""

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote_plus, urlencode

from proxy.utils.exact_json import encode_json

VARIABLE_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)}")

_SECRET_NAME = re.compile(r"key|token|auth|secret|credential|passw|sig|cookie|^code$", re.IGNORECASE)


class RequestExtras:
    def __init__(
        self, headers: Mapping[str, str], query: Mapping[str, str], body: Mapping[str, object]
    ) -> None:
        self._headers = headers
        self.query = query
        self._body = body
        self.encoded_body = encode_json(body) if body else b""
        self.variables: list[str] = VARIABLE_REFERENCE.findall(" ".join((*headers.values(), *query.values())))
        """The environment variables that the values refer to."""

    def build_headers(self) -> dict[str, str]:
        return {name.lower(): _expand_variables(value) for name, value in self._headers.items()}

    def merge_query(self, query: str) -> str:
        """`query` is percent-encoded. A configured parameter replaces one with the same name."""
        if not self.query:
            return query
        pairs = [pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in self.query]
        parameters = {name: _expand_variables(value) for name, value in self.query.items()}
        return "&".join(filter(None, (*pairs, urlencode(parameters, quote_via=quote))))

    def find_unusable_variable(self) -> str | None:
        """The first variable that is unset or has a character that a header cannot contain."""
        for name in self.variables:
            if not ((value := read_variable(name)) and value.isprintable()):
                return name
        return None

    def list_secrets(self) -> list[str]:
        """The values of variables and of secret-looking names, in each form that an error may quote."""
        secrets = list(map(read_variable, self.variables))
        for fields in (self._headers, self.query, self._body):
            secrets += _iter_secret_words(fields)
        return [
            form
            for secret in secrets
            for form in (secret, quote(secret, safe="", errors="replace"), secret.replace("/", "\\/"))
        ]


def read_variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _expand_variables(value: str) -> str:
    return VARIABLE_REFERENCE.sub(lambda match: read_variable(match[1]), value)


def _iter_secret_words(fields: Mapping[str, object]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _iter_secret_words(value)
        elif isinstance(value, str) and _SECRET_NAME.search(name):
            yield from value.split()
