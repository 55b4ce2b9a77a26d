"""Renders a report for the terminal."""

from collections.abc import Mapping

from rich.console import Group
from rich.table import Table
from rich.text import Text

from gearbox_app.trials.comparison import Comparison
from gearbox_app.trials.report import Report, build_notes, compute_changes, format_interval, format_means

_COLOURS = {"better": "green", "worse": "red", "inconclusive": "yellow"}


def render_report(report: Report) -> Group:
    verdicts = (
        Text.assemble(f"{arm}: ", (verdict, f"bold {_COLOURS[verdict]}"), f"; {report.reason[arm]}.")
        for arm, verdict in report.verdict.items()
    )
    columns = {arm: format_means(totals) for arm, totals in report.arms.items()}
    return Group(
        render_table(f"{report.model} on route {report.route}: the mean run", columns),
        render_comparisons(report.baseline, report.comparison),
        *verdicts,
        *map(Text, build_notes(report)),
    )


def render_comparisons(baseline: str, comparisons: Mapping[str, Comparison]) -> Table:
    confidence = next(iter(comparisons.values())).confidence
    columns = {
        arm: {name: format_interval(change) for name, change in compute_changes(comparison).items()}
        for arm, comparison in comparisons.items()
    }
    return render_table(f"Against {baseline}, with {confidence * 100:.4g}% intervals", columns)


def render_table(title: str, columns: Mapping[str, Mapping[str, str]]) -> Table:
    """Builds a table of `Text` cells, so that brackets in a name are not parsed as markup."""
    table = Table("", title=Text(title), title_justify="left", min_width=min(len(title), 70))
    for heading in columns:
        table.add_column(Text(heading), justify="right", overflow="fold")
    for row in next(iter(columns.values())):
        table.add_row(Text(row), *(Text(column[row]) for column in columns.values()))
    return table
