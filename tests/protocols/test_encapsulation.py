"""Code outside `proxy.protocols` uses adapter members instead of comparing a protocol's name."""

import re
from pathlib import Path

from proxy.protocols.registry import PROTOCOLS

ROOT = Path(__file__).parents[2]
NAME_COMPARISON = re.compile(
    rf'(?:protocol|upstream)\S* (?:==|!=|in|not in) [(\[]?"(?:{"|".join(PROTOCOLS)})"'
)


def test_protocol_names_are_compared_only_in_protocols_package():
    paths = [
        path for package in ("proxy", "policies", "gearbox_app") for path in (ROOT / package).rglob("*.py")
    ]
    comparisons = [
        (path.name, match)
        for path in paths
        if not path.is_relative_to(ROOT / "proxy" / "protocols")
        for match in NAME_COMPARISON.findall(path.read_text(encoding="utf-8"))
    ]
    assert comparisons == []
