"""Renders a report as one HTML file with no scripts and no external resources."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from string import Template

from gearbox_app.trials.episode import Episode
from gearbox_app.trials.intervals import Interval
from gearbox_app.trials.report import Report, build_notes, compute_changes, format_interval, format_means

_MAX_AXIS_LIMIT = 1.0


def render_page(report: Report) -> str:
    columns = [format_means(totals) for totals in report.arms.values()]
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=escape(f"{report.model} on route {report.route}"),
        notes="".join(f"<p>{escape(note)}</p>" for note in build_notes(report)),
        verdicts="".join(_render_verdict(report, arm) for arm in report.verdict),
        means=_render_table(
            list(report.arms), ((row, [column[row] for column in columns]) for row in columns[0])
        ),
        tasks=_render_tasks(report),
    )


def _render_verdict(report: Report, arm: str) -> str:
    comparison, verdict = report.comparison[arm], report.verdict[arm]
    rows = compute_changes(comparison)
    magnitudes = [
        abs(value)
        for change in rows.values()
        for value in (change.estimate, change.low, change.high)
        if value
    ]
    axis_limit = min(max([0.1, *magnitudes]), _MAX_AXIS_LIMIT)
    scale = f"<span>{-axis_limit:+.0%}</span><span>0</span><span>{axis_limit:+.0%}</span>"
    body = "".join(
        f'<tr><th scope="row">{name}</th><td class="chart">{_render_error_bar(change, axis_limit)}</td>'
        f"<td>{format_interval(change)}</td></tr>"
        for name, change in rows.items()
    )
    return (
        f'<h2>{escape(arm)} against {escape(report.baseline)}: <span class="{verdict}">{verdict}</span></h2>'
        f"<p>{escape(report.reason[arm].capitalize())}. {comparison.pairs} pairs of runs "
        f"on {comparison.tasks} tasks, with {comparison.confidence * 100:.4g}% intervals.</p>"
        f'<table>{body}<tr><td></td><td><div class="scale">{scale}</div></td><td></td></tr></table>'
    )


def _render_error_bar(change: Interval, axis_limit: float) -> str:
    def format_x(value: float) -> str:
        return f"{50 + 48 * max(-1, min(value / axis_limit, 1)):.1f}%"

    shapes = '<line class="zero" x1="50%" x2="50%" y2="100%"/>'
    if change.low is not None and change.high is not None:
        shapes += f'<line x1="{format_x(change.low)}" x2="{format_x(change.high)}" y1="50%" y2="50%"/>'
    if change.estimate is not None:
        shapes += f'<circle cx="{format_x(change.estimate)}" cy="50%" r="5"/>'
    return f'<svg aria-hidden="true">{shapes}</svg>'


def _render_tasks(report: Report) -> str:
    cells: dict[str, dict[str, list[Episode]]] = {}
    for episode in report.episodes:
        cells.setdefault(episode.task, {arm: [] for arm in report.arms})[episode.arm].append(episode)
    rows = (
        (task, ["; ".join(map(_format_episode, runs)) for runs in arms.values()])
        for task, arms in sorted(cells.items())
    )
    return _render_table(list(report.arms), rows)


def _format_episode(episode: Episode) -> str:
    failure = "failed" if episode.end_reason == "completed" else f"failed ({episode.end_reason})"
    cost = "" if episode.spend.cost is None else f", ${episode.spend.cost:.4f}"
    return f"{'passed' if episode.passed else failure}, {episode.wall_seconds:.0f} s{cost}"


def _render_table(headings: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]]) -> str:
    head = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in headings)
    body = "".join(
        f'<tr><th scope="row">{escape(name)}</th>{"".join(f"<td>{escape(cell)}</td>" for cell in cells)}</tr>'
        for name, cells in rows
    )
    return f"<table><tr><td></td>{head}</tr>{body}</table>"
