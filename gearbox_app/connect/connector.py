"""The interface of one client. To add a client, subclass `Connector` and list it in `registry.py`.

A connector only reads files and edits them in memory. `install.py` and `uninstall.py` do all the writing.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from gearbox_app.config_editor.document import SettingsDocument, YamlDocument
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.connect.journal import FileRecord, Journal
from gearbox_app.connect.plan import ConnectPlan


class ProviderSetting(NamedTuple):
    """The base URL setting of one provider in one profile of the client."""

    profile: str
    provider: str
    path: Path
    urls: Collection[str]
    """Every URL that the setting can evaluate to."""


class Connection(NamedTuple):
    profile: str
    provider: str
    error_message: str | None = None
    """The reason that the provider's requests do not pass through Gearbox, or None if they do."""
    fix: str | None = None
    """None if `connect` cannot fix the error. `error_message` then says what to do first."""


type RouteUrls = Mapping[str, Collection[str]]
"""The upstream URLs of each route."""


class Connector(ABC):
    name: str
    """The client's name on the command line."""
    title: str
    """The client's name in messages."""

    @property
    @abstractmethod
    def home(self) -> Path:
        """The directory that contains the client's settings files and the undo journal."""

    @abstractmethod
    def plan_changes(self, plan: ConnectPlan) -> None:
        """Adds to `plan` the settings and routes that send the client's requests through Gearbox."""

    @abstractmethod
    def check_connections(self, base_url: str, route_urls: RouteUrls | None) -> list[Connection]:
        """Returns the state of each provider for `doctor`. `route_urls` is None if it is unknown."""

    @abstractmethod
    def list_provider_settings(self, profile: str | None) -> Iterable[ProviderSetting]:
        """Lists the current base URLs, so that `disconnect` can report those that still use Gearbox."""

    @abstractmethod
    def list_settings_files(self) -> Iterable[Path]:
        """Lists the files that may name a route. `disconnect` keeps a route that one of them names."""

    def is_in_use(self) -> bool:
        """Returns whether `doctor` checks the client."""
        return True

    def parse_document(self, path: Path, text: str) -> SettingsDocument:
        """Override this method if the settings files are neither JSON nor YAML."""
        return YamlDocument(path, text)

    def select_records(self, journal: Journal, profile: str | None) -> dict[str, tuple[Path, FileRecord]]:
        """Returns the current path and the record of each file that `disconnect` restores, by journal key."""
        if profile is not None:
            raise SettingsError(f"{self.title} has no profiles; omit --profile")
        return {name: (self.home / name, record) for name, record in journal.settings.items()}

    def get_launch_hint(self) -> str | None:
        """Returns what the user must run before the client reads the settings in `home`, if anything."""
        return None
