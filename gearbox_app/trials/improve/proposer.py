"""Builds the request that asks the route's model for an instruction, and parses the response."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

import aiohttp

from gearbox_app.trials import TrialError
from gearbox_app.trials.dry_run import build_request_body
from gearbox_app.trials.episode import Episode, Slot
from gearbox_app.trials.improve.procedure import ImprovementAttempt
from gearbox_app.trials.meter import Meter
from gearbox_app.trials.report import compute_totals, format_means
from gearbox_app.trials.trial_config import TrialConfig
from proxy.protocols.content import get_text
from proxy.protocols.registry import PROTOCOLS
from proxy.utils import sse
from proxy.utils.errors import MALFORMED_JSON_ERRORS, UpstreamReplyError
from proxy.utils.exact_json import decode_json

MAX_WORDS = 180
MAX_CHARACTERS = 1400
"""The limit for languages that have no spaces between words."""

_PROMPT = Template(Path(__file__).with_name("proposer.md").read_text(encoding="utf-8"))
_HEADERS = {"anthropic-version": "2023-06-01"}
_MAX_TRACES = 12
_MAX_TRACE_LINES = 40


async def request_proposal(
    trial_config: TrialConfig,
    meter: Meter,
    attempts: Sequence[ImprovementAttempt],
    traces: Mapping[Slot, list[str]],
) -> str | None:
    body = build_request_body(
        trial_config, _PROMPT.substitute(words=MAX_WORDS), format_attempts(attempts, traces)
    )
    try:
        async with (
            asyncio.timeout(trial_config.timeout_seconds),
            meter.send_request("proposer", _HEADERS, body) as response,
        ):
            response_body = await response.read()
        if not response.ok:
            error_text = response_body[:500].decode(errors="replace")
            raise TrialError(f"The proposer request failed with status {response.status}: {error_text}")
        payloads = filter(None, sse.get_payloads(response_body))
        answer = PROTOCOLS["messages"].assemble_reply([decode_json(payload) for payload in payloads])
        return (
            None
            if answer.get("stop_reason") == "max_tokens"
            else parse_instruction(get_text(answer["content"]))
        )
    except (TimeoutError, aiohttp.ClientError, UpstreamReplyError, *MALFORMED_JSON_ERRORS) as error:
        raise TrialError(f"The proposer returned no complete response ({type(error).__name__})") from None


def format_attempts(attempts: Sequence[ImprovementAttempt], traces: Mapping[Slot, list[str]]) -> str:
    parts = []
    for number, (instruction, episodes) in enumerate(attempts, start=1):
        results = "; ".join(
            f"{name}: {value}" for name, value in format_means(compute_totals(episodes)).items()
        )
        parts.append(f"# Attempt {number}\nInstruction: {instruction or '(none)'}\nThe mean run: {results}")
        selected_episodes = sorted(episodes, key=lambda episode: (episode.passed, -episode.spend.max_cost))[
            :_MAX_TRACES
        ]
        parts += [_format_trace(episode, traces[episode.slot]) for episode in selected_episodes]
    return "\n\n".join(parts)


def parse_instruction(answer: str) -> str | None:
    """Returns the instruction in `answer`, or None if it has no valid one.

    An instruction over the length limit is discarded, because truncation could reverse its meaning.
    """
    matches = re.findall(
        r"<instruction>((?:(?!<instruction>).)*?)</instruction>", answer, re.DOTALL | re.IGNORECASE
    )
    text = (matches[-1] if matches else answer).strip()
    has_unclosed_tag = "<instruction>" in text.lower()
    is_within_limits = len(text.split()) <= MAX_WORDS and len(text) <= MAX_CHARACTERS
    return text if text and is_within_limits and not has_unclosed_tag else None


def _format_trace(episode: Episode, lines: list[str]) -> str:
    if (omitted_count := len(lines) - _MAX_TRACE_LINES) > 0:
        lines = [
            *lines[: _MAX_TRACE_LINES // 2],
            f"[{omitted_count} more lines]",
            *lines[-_MAX_TRACE_LINES // 2 :],
        ]
    outcome = "passed" if episode.passed else f"failed ({episode.end_reason})"
    return "\n".join([f"## {episode.task}: {outcome} in {episode.steps} steps", *lines])
