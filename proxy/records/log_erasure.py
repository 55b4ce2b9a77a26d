"""Removes the lines of deleted sessions from JSON Lines files."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

_SESSION_FIELD = re.compile(rb'"session": ?("[^"\\]*(?:\\.[^"\\]*)*")')


def remove_session_lines(path: Path, session_ids: Collection[str]) -> None:
    """Replaces the file, so nothing may append to it during the call."""
    with suppress(FileNotFoundError):
        if not (offsets := dict(_find_session_lines(path, session_ids))):
            return
        temporary_path = path.with_name(f".{path.name}.tmp")
        try:
            temporary_path.touch(mode=0o600)
            with path.open("rb") as source, temporary_path.open("wb") as target:
                offset = 0
                for line in source:
                    if offset not in offsets:
                        target.write(line)
                    offset += len(line)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def blank_session_lines(path: Path, session_ids: Collection[str]) -> None:
    """Overwrites each line with a padded `{}`, which is safe while another writer appends to the file."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        for offset, length in list(_find_session_lines(path, session_ids)):
            file.seek(offset)
            file.write(b"{}".ljust(length))


def _find_session_lines(path: Path, session_ids: Collection[str]) -> Iterator[tuple[int, int]]:
    """Yields each line's offset, and its length without the line break."""
    encoded_ids, offset = set(map(msgspec.json.encode, session_ids)), 0
    with path.open("rb") as file:
        for line in file:
            if (match := _SESSION_FIELD.search(line)) and match[1] in encoded_ids:
                yield offset, len(line.rstrip(b"\r\n"))
            offset += len(line)
