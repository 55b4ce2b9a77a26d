"""Runs the stages in order. A stage that raises is skipped and reported, and its state is rolled back."""

import traceback
from collections.abc import Sequence
from pathlib import Path

import structlog

from proxy.pipeline.exchange import Exchange, SessionDivertedError
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import Capability, Forward, Stage
from proxy.sessions.transaction import StateError, StateTransaction, current_transaction, use_transaction
from proxy.utils.errors import RequestError
from proxy.utils.reasons import Reason, make_reason

log = structlog.get_logger()

StageFailures = dict[tuple[str, str], Reason | str]
"""By route name and stage key: the last error, until the stage next succeeds."""


async def run_stages(
    stages: Sequence[Stage], exchange: Exchange, send: Forward, failures: StageFailures
) -> Reply:
    """`send` is the `forward` of the last stage."""
    if not stages:
        with use_transaction(None):
            return await send()
    stage, later_stages = stages[0], stages[1:]
    outcome: Reply | Exception | None = None
    initial_count, initial_efforts = len(exchange.declarations), (exchange.effort, exchange.suggested_effort)
    transaction, roll_back = StateTransaction(), exchange.is_dry_run

    async def forward() -> Reply:
        nonlocal outcome
        if transaction.mutation_checks:
            transaction.save_mutations()
        count, effort = len(exchange.declarations), exchange.effort
        try:
            outcome = reply = await run_stages(later_stages, exchange, send, failures)
        except Exception as error:
            outcome = error
            raise
        finally:
            # The later stages declare their edits again if this stage retries.
            del exchange.declarations[count:]
            exchange.effort = effort
        return reply

    # This sets the variable directly, since `use_transaction` would cost more than a typical stage.
    outer_transaction = current_transaction.get()
    try:
        current_transaction.set(transaction)
        reply = await stage(exchange, forward)
        if transaction.mutation_checks:
            transaction.save_mutations()
        if not isinstance(reply, Reply):
            raise TypeError("a stage must return a reply")
    except SessionDivertedError:
        roll_back = False  # The request starts again on the new route, also after a dry run.
        raise
    except Exception as error:
        transaction.close(roll_back=roll_back or error is not outcome)
        if error is outcome or isinstance(error, RequestError):
            raise
        exchange.aside[stage.key] = _make_failure_reason(error)
        failures[exchange.route.name, stage.key] = exchange.aside[stage.key]
        log.error("a stage failed and was skipped", stage=stage.key, error=format_error_location(error))
        exchange.applied.pop(stage.key, None)
        if isinstance(outcome, Exception):
            raise outcome from None
        if outcome:
            return outcome
        del exchange.declarations[initial_count:]
        exchange.effort, exchange.suggested_effort = initial_efforts
        return await forward()
    finally:
        current_transaction.set(outer_transaction)
        transaction.close(roll_back=roll_back)
    if failures:
        failures.pop((exchange.route.name, stage.key), None)
    return reply


def get_stage_health(stage: Stage, route: Route, services: Services) -> Capability:
    """Calls `stage.health`. A stage that raises is reported as unavailable."""
    try:
        return Capability(*stage.health(route, services))
    except Exception as error:
        return Capability("unavailable", _make_failure_reason(error))


def _make_failure_reason(error: Exception) -> Reason:
    return make_reason("stage.failed", "failed with {error}", error=format_error_location(error))


def format_error_location(error: BaseException) -> str:
    """Returns the error's type, file and line. It omits the message, which may quote a prompt or a key."""
    if isinstance(error, StateError):
        return f"StateError: {error}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
