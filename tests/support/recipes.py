"""Reads the example configs of the documentation."""

import re
from pathlib import Path

from ruamel.yaml import YAML


def read_recipe(page_name, heading):
    """Returns the routes of the first config under `heading`."""
    text = (Path(__file__).parents[2] / "docs" / page_name).read_text(encoding="utf-8")
    block = re.search(rf"^#+ {heading}\n.*?```yaml\n(.*?)```", text, re.DOTALL | re.MULTILINE)[1]
    return YAML(typ="safe").load(block)["routes"]


async def start_recipe(gearbox, heading, other_provider):
    """Starts the first config under `heading`, with each route except `default` on `other_provider`."""
    routes = read_recipe("routes.md", heading)
    default_options = routes.pop("default")
    for route in routes.values():
        route["upstream"]["url"] = other_provider.url
        route["upstream"].pop("api_key_env", None)
    return await gearbox.start(routes, **default_options)
