"""Renders the run history for the terminal."""

import time

from rich.console import Group, RenderableType
from rich.text import Text

from gearbox_app.trials.improve.control import RouteStatus
from gearbox_app.trials.improve.history import PhaseCost, Run
from gearbox_app.trials.report import format_unknown_cost
from gearbox_app.trials.table import render_comparisons, render_table


def format_progress(run: Run) -> tuple[int, int, str]:
    return (
        run.episodes,
        run.max_episodes,
        f"{run.phase or 'starting'}, ${run.charged:.2f} of ${run.budget:g}{_format_estimate_note(run)}",
    )


def render_route_status(status: RouteStatus) -> Group:
    """Renders the newest run in full, and one line for each earlier run."""
    active = [
        f"Active for {instruction.binding.model} at effort {instruction.binding.effort}, "
        f"from run {instruction.run}: {instruction.text}"
        for instruction in status.active
    ]
    return Group(
        *map(_sanitize_text, active or [f"Route {status.route} has no learned instruction."]),
        *map(render_run, status.runs[:1]),
        *map(_render_headline, status.runs[1:]),
    )


def render_run(run: Run) -> Group:
    parts: list[RenderableType] = [_render_headline(run)]
    if run.candidate:
        parts.append(_sanitize_text(f"Candidate: {run.candidate}"))
    if run.test:
        parts.append(render_comparisons("the incumbent", {"candidate": run.test}))
    if run.phases:
        title = f"${run.charged:.4f} of the ${run.budget:g} cap is charged{_format_estimate_note(run)}"
        parts.append(
            render_table(title, {phase: _format_phase_cost(cost) for phase, cost in run.phases.items()})
        )
    return Group(*parts)


def _format_estimate_note(run: Run) -> str:
    is_estimate = any(phase.spend.cost is None for phase in run.phases.values())
    return " (estimated for unpriced calls)" if is_estimate else ""


def _render_headline(run: Run) -> Text:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started))
    detail = run.reason or f"{run.episodes} of at most {run.max_episodes} episodes"
    return _sanitize_text(f"Run {run.id} ({started}, {run.trigger}): {run.status}; {detail}")


def _format_phase_cost(phase: PhaseCost) -> dict[str, str]:
    spend = phase.spend
    return {
        "Episodes": str(phase.episodes),
        "Model calls": str(spend.model_calls),
        "Tokens": "unknown" if spend.tokens is None else f"{spend.tokens:,}",
        "Cost": format_unknown_cost(spend.unpriced_calls) if spend.cost is None else f"${spend.cost:.4f}",
        "Charged": f"${phase.charged:.4f}",
    }


def _sanitize_text(text: str) -> Text:
    """Replaces unprintable characters.

    A model wrote part of `text`, and the terminal would execute an escape sequence in it.
    """
    return Text("".join(char if char.isprintable() else " " for char in text))
