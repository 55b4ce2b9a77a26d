"""Adds each request to its session's and its turn's totals."""

import re
import time

from proxy.messages.parts import ToolCall
from proxy.records.record import Record
from proxy.sessions.session import Session
from proxy.sessions.statistics import MAX_RECENT_TURNS, SessionStatistics, TurnTotals, WorkTotals
from proxy.wire.view import View

_SCANNED_LENGTH = 4000
# A verification tool in command position, optionally after a runner. `cat pytest.ini` does not match.
_VERIFICATION_COMMAND = re.compile(
    r"""(?: ^ | [;&|(\n] | \b(?:run|exec|npx|bunx|uvx|time|timeout\ \w{1,9})\  | \w=\S{0,99}\  | \ -m\  )
    [ ]{0,9} (?:[\w./\\-]{0,99}[/\\])?
    (?: (?: pytest|unittest|py_compile|compileall|tox|nox|mypy|pyright|ruff|flake8|pylint|tsc|eslint|jest
          | vitest|mocha|rspec|rubocop|phpunit|ctest|make|ninja|gcc|g\+\+|clang|javac|rustc|shellcheck
        ) (?![\w.=/-])
      | (?:npm|pnpm|yarn|bun|deno|cargo|go|dotnet|swift|mix|mvnw?|gradlew?|bazel)\ (?:run\ |-\S{1,40}\ ){0,3}
        (?:test|build|lint|check|clippy|vet|typecheck|verify|compile)\b
      | cmake\ --build | node\ --(?:test|check)
      | python3?\ (?:[\w./-]{0,99}/)?(?:test_\w{1,99}|\w{1,99}_test)\.py\b
    )""",
    re.VERBOSE,
)


def aggregate_record(session: Session, view: View, record: Record) -> None:
    statistics = session.statistics
    statistics.updated = time.time()
    if record.purpose == "main" and view.message_count and record.answered_by != "gearbox":
        _count_calls(statistics, view)
        _count_turn(statistics, view, record)
    all_totals: list[WorkTotals] = [statistics.total, *statistics.recent_turns[-1:]]
    for totals in all_totals:
        _add_record(totals, record)
    if statistics.recent_turns and record.answered_by != "gearbox":
        turn = statistics.recent_turns[-1]
        added_seconds = max(statistics.updated - turn.started - turn.wall_seconds, 0)
        for totals in all_totals:
            totals.wall_seconds = round(totals.wall_seconds + added_seconds, 3)


def is_verification_call(call: ToolCall) -> bool:
    """Whether a call looks like a test, build, lint or type check."""
    command = (call.arguments or {}).get("command") or (call.arguments or {}).get("cmd")
    if isinstance(command, list):
        command = "\n".join([*map(str, command), " ".join(map(str, command))])
    if not isinstance(command, str):
        return False
    # A long command is usually a file being written, with the check after it.
    return any(map(_VERIFICATION_COMMAND.search, {command[:_SCANNED_LENGTH], command[-_SCANNED_LENGTH:]}))


def _count_calls(statistics: SessionStatistics, view: View) -> None:
    """Calls are counted when their results come back, so each was really run."""
    position_hash = view.transcript.messages[view.newest_step].position_hashes[-1]
    if not view.transcript.step_starts or position_hash == statistics.counted_step:
        return
    statistics.counted_step, calls = position_hash, view.get_calls(view.newest_step)
    has_verification = any(map(is_verification_call, calls))
    for totals in (statistics.total, *statistics.recent_turns[-1:]):
        totals.tool_calls += len(calls)
        totals.verified |= has_verification


def _count_turn(statistics: SessionStatistics, view: View, record: Record) -> None:
    user_texts = view.humans(view.newest_step)
    if statistics.turns and (not user_texts or user_texts[-1].position_hash == statistics.counted_turn):
        return
    statistics.counted_turn = user_texts[-1].position_hash if user_texts else 0
    statistics.turns += 1
    statistics.recent_turns = [
        *statistics.recent_turns[1 - MAX_RECENT_TURNS :],
        TurnTotals(started=record.time),
    ]


def _add_record(totals: WorkTotals, record: Record) -> None:
    is_step = record.purpose == "main" and record.outcome == "ok" and record.answered_by != "gearbox"
    totals.steps += is_step
    totals.planned_steps += is_step and record.answered_by == "plan"
    totals.cache_misses += record.cache_miss is not None
    totals.add_usage(record)
