"""Tests that the responses match the API's types, and that docs/api.md matches both."""

import re

import msgspec
import pytest

from gearbox_app.api_models import Health, SessionState, SettingsResponse
from gearbox_app.serve import API_ROUTE_TABLES
from proxy.records.stats import Stats
from scripts import api_reference


@pytest.mark.parametrize(
    ("path", "response_type"),
    [
        ("sessions", list[SessionState]),
        ("sessions/s1", SessionState),
        ("health", Health),
        ("settings", SettingsResponse),
        ("stats", Stats),
    ],
)
async def test_response_has_exactly_the_fields_of_its_type(gearbox, path, response_type):
    await (await gearbox.start()).create_client("chat").send_message("Hello")
    body = await gearbox.get(path)
    assert msgspec.json.decode(msgspec.json.encode(msgspec.convert(body, response_type))) == body


def test_reference_tables_are_current():
    page = api_reference.PAGE.read_text(encoding="utf-8")
    assert page == api_reference.generate_page(), f"docs/api.md is stale; run `{api_reference.COMMAND}`"


@pytest.mark.parametrize(
    "route", [route for table in API_ROUTE_TABLES for route in table], ids=lambda r: r.path
)
def test_endpoint_is_documented(route):
    path_pattern = re.sub(r"\{.*?\}", r"\\w+", route.path)
    assert re.search(
        rf"\| `{route.method} {path_pattern}[?`]", api_reference.PAGE.read_text(encoding="utf-8")
    )
