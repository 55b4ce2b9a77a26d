"""Replaces a file atomically, so that a concurrent reader or a crash never sees partial content."""

import os
import stat
import tempfile
from pathlib import Path

DEFAULT_FILE_MODE = 0o644


def get_file_mode(path: Path) -> int:
    """Return the permission bits of `path`, or `DEFAULT_FILE_MODE` if it does not exist."""
    return stat.S_IMODE(path.stat().st_mode) if path.exists() else DEFAULT_FILE_MODE


def write_atomically(path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Create the parent directories and replace `path`. Without `mode`, the file keeps its permissions."""
    path = path.resolve()  # A symbolic link, such as one into a dotfiles repository, remains a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    temporary_path = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        temporary_path.chmod(get_file_mode(path) if mode is None else mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
