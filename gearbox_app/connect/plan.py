"""The changes that `connect` will make. They are complete in memory before any file is written."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from gearbox_app.config_editor.document import SettingsDocument, ValueChange
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.yaml_text import KeyPath
from gearbox_app.connect import address
from gearbox_app.connect.journal import Journal
from gearbox_app.connect.routes import RoutePlanner
from proxy.config.paths import get_data_directory, get_default_config_file


@dataclass(frozen=True)
class ConnectOptions:
    config_file: Path
    port: int | None = None
    url: str | None = None
    """The base URL of a Gearbox that may use a config other than `config_file`."""
    profile: str | None = None
    """None selects all profiles."""
    data_directory: Path = field(default_factory=get_data_directory)
    route: str | None = None
    model: str | None = None


@dataclass
class ConnectPlan:
    options: ConnectOptions
    base_url: str
    journal: Journal
    routes: RoutePlanner
    changes: dict[SettingsDocument, list[ValueChange]] = field(default_factory=dict)
    summaries: dict[Path, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    obsolete_files: list[str] = field(default_factory=list)
    """The journal keys of the files that an earlier `connect` created and this one deletes."""

    def set_value(self, document: SettingsDocument, key_path: KeyPath, value: object) -> None:
        change = document.set_value(key_path, value)
        if document.get(key_path) != value:
            raise SettingsError(
                f"{document.path}: {'.'.join(key_path)} cannot be set in the file's current syntax; "
                "rewrite that entry as a plain mapping"
            )
        self.changes.setdefault(document, []).append(change)

    def add_summary(self, document: SettingsDocument, text: str) -> None:
        self.summaries.setdefault(document.path, []).append(text)

    def add_note(self, text: str) -> None:
        if f"Note: {text}" not in self.notes:
            self.notes.append(f"Note: {text}")

    def find_gearbox_path(self, url: str) -> str | None:
        """Returns the path of `url` below the current or a previous base URL, or None if it is elsewhere."""
        paths = (address.get_relative_path(url, base) for base in (self.base_url, *self.journal.base_urls))
        return next((path for path in paths if path is not None), None)

    def build_start_command(self) -> list[str]:
        config_file = self.options.config_file
        return [
            *(sys.executable, "-P", "-m", "gearbox_app", "start"),
            # An explicit config must exist, and the default one need not.
            *(() if config_file == get_default_config_file() else ("--config", str(config_file))),
            *("--data-dir", str(self.options.data_directory), "--port", str(urlsplit(self.base_url).port)),
        ]
