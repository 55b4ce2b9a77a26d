"""The undo journal: `gearbox-connect.json` in a client's home, which records what `connect` changed."""

from pathlib import Path
from typing import Self

import msgspec

from gearbox_app.config_editor import files
from gearbox_app.config_editor.document import ValueChange
from gearbox_app.config_editor.yaml_text import KeyPath

JOURNAL_FILE = "gearbox-connect.json"


class FileRecord(msgspec.Struct):
    """The changes to one settings file."""

    original: str | None
    """The text before the first change, or None if the file did not exist."""
    written: str | None
    """The text after the last change. While the file equals it, `original` can be restored."""
    changes: list[ValueChange] = []
    mode: int | None = None
    """The permissions that the file had before a token was written to it."""


class Journal(msgspec.Struct):
    base_urls: list[str] = msgspec.field(default_factory=list, name="bases")
    """Every base URL of Gearbox that has been written."""
    settings: dict[str, FileRecord] = {}
    """Keyed by path relative to the client's home."""
    routes: dict[str, str] = {}
    """The text of each created route file, keyed by path."""
    config: str | None = None
    """The path of the config file, if `connect` created it."""

    @classmethod
    def load(cls, home: Path) -> Self:
        path = home / JOURNAL_FILE
        try:
            return msgspec.json.decode(files.read_text(path) or "{}", type=cls)
        except msgspec.DecodeError as error:
            raise files.SettingsError(f"{path} is corrupt ({error}); restore or delete it") from None

    def save(self, home: Path) -> None:
        if self.settings or self.routes:
            files.write_text(home / JOURNAL_FILE, msgspec.json.encode(self).decode(), private=True)
        else:
            (home / JOURNAL_FILE).unlink(missing_ok=True)

    def has_added(self, file_name: str, key_path: KeyPath, value: object) -> bool:
        """Returns whether `connect` wrote `value` at a `key_path` where the user had set no value."""
        record = self.settings.get(file_name)
        changes = [change for change in (record.changes if record else ()) if change.key_path == key_path]
        # A value that replaces the previous write, as with a new token, inherits that write's origin.
        is_added, previous = False, None
        for change in changes:
            if change.existing_depth < len(key_path) or change.replaced in ("", "~", "null"):
                is_added = True
            elif not (previous and str(previous.value) in (change.replaced or "")):
                is_added = False
            previous = change
        return is_added and changes[-1].value == value


def format_new_config(client_name: str) -> str:
    """Returns the text of a created config. `disconnect` deletes the file only if it still has this text."""
    return f"# Made by `gearbox connect {client_name}`. Every key is optional.\nroutes:\n  default:\n"
