"""Reads and writes the user's settings files, preserving their bytes and permissions."""

import stat
from pathlib import Path

from proxy.utils.atomic_file import get_file_mode, write_atomically


class SettingsError(Exception):
    """A settings file cannot be read or edited. The message gives the cause and the fix."""


def read_text(path: Path) -> str | None:
    """Returns the text with its byte order mark and line endings, or None if `path` does not exist."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    """Replaces `path` atomically, because a running client or server reloads it immediately."""
    write_atomically(path, text.encode(), mode=get_file_mode(path) & stat.S_IRWXU if private else None)


def restore_mode(path: Path, original_mode: int) -> None:
    """Reverses `write_text(private=True)`, unless the user has changed the permissions since."""
    if get_file_mode(path) == original_mode & stat.S_IRWXU:
        path.chmod(original_mode)


def delete_file(path: Path, root: Path) -> None:
    """Deletes `path` and the directories below `root` that become empty."""
    path.unlink(missing_ok=True)
    for directory in path.parents:
        is_directory = directory.is_dir(follow_symlinks=False)
        if root not in directory.parents or not is_directory or any(directory.iterdir()):
            break
        directory.rmdir()
