"""Formats the results as a Markdown table and an SVG chart."""

import math
from typing import NamedTuple

HEADER = "| Measure | Gearbox | Others | Ratio | Target |\n|---|---|---|---|---|"
DISPLAY_NAMES = {
    "nginx": "nginx",
    "gearbox": "Gearbox",
    "bare": "bare",
    "switchyard": "Switchyard",
    "portkey": "Portkey",
    "litellm": "LiteLLM",
}


class ResultRow(NamedTuple):
    label: str
    values: dict
    unit: str
    baseline: str | None = None
    """If set, `target` applies to Gearbox's ratio to this proxy; otherwise to Gearbox's own value."""
    target: float | None = None
    is_minimum: bool = False

    def __str__(self):
        gearbox_value, baseline_value = self.values["gearbox"], self.values.get(self.baseline)
        other_values = ", ".join(
            f"{DISPLAY_NAMES.get(name, name)} {format_number(v)}"
            for name, v in self.values.items()
            if name != "gearbox"
        )
        ratio = (
            f"{gearbox_value / baseline_value:#.3g} of {DISPLAY_NAMES.get(self.baseline, self.baseline)}"
            if baseline_value
            else ""
        )
        verdict = ""
        if self.target and (baseline_value or not self.baseline):
            value = gearbox_value / baseline_value if baseline_value else gearbox_value
            is_met = value >= self.target if self.is_minimum else value <= self.target
            verdict = f"{'≥' if self.is_minimum else '≤'} {self.target}: {'met' if is_met else '**missed**'}"
        measurement = f"{format_number(gearbox_value)} {self.unit}".strip()
        return f"| {self.label} | {measurement} | {other_values} | {ratio} | {verdict} |"


def format_number(value):
    return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 100 else f"{value:.0f}"


def render_chart(rows):
    """Return an SVG chart of the added time to first byte for the Messages protocol."""
    elements, y = (
        [render_text(12, 22, "Added time to first byte, Messages (ms, log scale)", 'font-weight="600"')],
        40,
    )
    for row in (row for row in rows if row.label.startswith("Step, messages")):
        elements.append(render_text(12, y + 12, row.label.rpartition(", ")[2], 'font-weight="600"'))
        for name in (name for name in DISPLAY_NAMES if name in row.values):
            width = 120 * math.log10(max(row.values[name], 0.11) / 0.1)
            colour = "#0f766e" if name == "gearbox" else "#b6bec9"
            elements += (
                render_text(80, y + 12, DISPLAY_NAMES[name]),
                render_text(156 + width, y + 12, format_number(row.values[name])),
            )
            elements.append(f'<rect x="150" y="{y}" width="{width:.0f}" height="15" rx="2" fill="{colour}"/>')
            y += 19
        y += 14
    svg_attributes = (
        f'xmlns="http://www.w3.org/2000/svg" width="620" height="{y}" font-family="sans-serif" font-size="13"'
    )
    return "\n".join(
        [f"<svg {svg_attributes}>", '<rect width="100%" height="100%" fill="#fff"/>', *elements, "</svg>\n"]
    )


def render_text(x, y, label, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{label}</text>'
