"""Derives a session's title from its first task."""

import re
from collections.abc import Callable

from proxy.messages.chat_commands import parse_command
from proxy.sessions.statistics import SessionStatistics
from proxy.utils.secret_masking import MASK, mask_secrets
from proxy.wire.view import View

TITLE_LENGTH = 80
_MAX_CANDIDATES = 8
# Masking precedes truncation, so that a key across `TITLE_LENGTH` is still recognised.
_SCANNED_LENGTH = 4000
_REDACTED = re.compile(r"\*{4,}")


def update_title(statistics: SessionStatistics, view: View, redact_keys: Callable[[str], str]) -> None:
    """`redact_keys` replaces the request's and the routes' own keys with asterisks."""
    if not statistics.title:
        statistics.title = _build_title(view, redact_keys)
    elif view.humans(view.newest_step):
        # The migration from store format 1 masks by format only, since it has no access to the keys.
        statistics.title = redact_keys(statistics.title)


def _build_title(view: View, redact_keys: Callable[[str], str]) -> str | None:
    """A line with the syntax of a command, which may be the client's own, is used only as a last resort."""
    task_lines, command_lines = [], []
    # A forked subagent's own task follows its parent's history.
    own_tasks = view.humans(view.newest_step)[-1:] if view.is_subagent else []
    for user_text in own_tasks or view.humans()[:_MAX_CANDIDATES]:
        text = view.text(user_text).lstrip()
        if parse_command(user_text):
            if user_text not in view.local_answers.values():
                command_lines.append(user_text.first_line)
            text = text.partition("\n")[2].lstrip()
        if text:
            task_lines.append(text[:_SCANNED_LENGTH].partition("\n")[0])
            break
    if not (line := redact_keys(next(iter(task_lines or command_lines), ""))):
        return None
    masked = mask_secrets(line, is_truncated=len(line) == _SCANNED_LENGTH)
    return _REDACTED.sub(MASK, masked)[:TITLE_LENGTH].strip()
