"""A route's own API keys, from environment variables or from a key file."""

import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import structlog

log = structlog.get_logger()

_ORIGIN_LINE = re.compile(r"^# origin: (https?://\S+)\s*$", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)#.*")
# Visible ASCII, except for an assignment and for the characters that quote or separate values.
_KEY = re.compile(r"""(?![A-Z_][A-Z0-9_]*=[^=])(?:(?!["'`,;])[!-~])+""")


@dataclass(frozen=True, slots=True)
class ApiKey:
    label: str
    """The variable's name, or `FILE:LINE`. It is safe to display."""
    value: str = field(repr=False)
    """Empty if the variable is unset."""


@dataclass(frozen=True, slots=True)
class KeyFile:
    path: Path
    keys: tuple[ApiKey, ...] = ()
    error_message: str | None = None
    """Why `keys` is empty. It quotes nothing from the file."""
    origin: str | None = None
    """The only origin that may receive the keys, if the file names one."""

    def bind_to_origin(self, origin: str) -> KeyFile:
        """Returns a file without keys if they were saved for another origin."""
        if self.origin in (None, origin):
            return self
        message = f"{self.path} was saved for another origin than {origin}; add the key again"
        return KeyFile(self.path, (), message, self.origin)


def parse_key_file(path: Path, text: str) -> KeyFile:
    """`text` has one key on each line. Blank lines, `#` comments and repeated keys are skipped."""
    keys: dict[str, ApiKey] = {}
    for line_number, line in enumerate(text.splitlines(), start=1):
        if not (value := _COMMENT.sub("", line).strip()):
            continue
        if not _KEY.fullmatch(value):
            raise ValueError(
                f"line {line_number} of {path} must contain one key, without a name, quotes or spaces"
            )
        keys.setdefault(value, ApiKey(f"{path.name}:{line_number}", value))
    if not keys:
        raise ValueError(f"{path} contains no key")
    origin_match = _ORIGIN_LINE.search(text)
    return KeyFile(path, tuple(keys.values()), origin=origin_match[1] if origin_match else None)


def format_key_file(keys: Iterable[ApiKey], origin: str) -> str:
    return "".join(f"{line}\n" for line in (*(key.value for key in keys), f"# origin: {origin}"))


def restrict_to_owner(path: Path) -> None:
    """Removes the access of other users, which an editor grants by default. Windows has no such mode."""
    try:
        if os.name == "posix" and (mode := path.stat().st_mode) & (stat.S_IRWXG | stat.S_IRWXO):
            path.chmod(mode & stat.S_IRWXU)
    except OSError as error:  # A container's secret is mounted read-only.
        log.warning("other users may be able to read a key file", file=str(path), error=error.strerror)
