"""Reads and writes JSON state files that must survive an interruption or a crash."""

from pathlib import Path

import msgspec

from gearbox_app.trials import TrialError
from proxy.utils.atomic_file import write_atomically


def read_json[T](path: Path, value_type: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=value_type)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TrialError(f"{path} is corrupt ({error}); repair or remove the file") from None


def write_json(path: Path, value: object) -> None:
    """Replaces `path` atomically, so that a reader never sees partial content."""
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value)))
