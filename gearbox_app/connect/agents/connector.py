"""The `Connector` for any client that an `Agent` describes."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from yarl import URL

from gearbox_app.config_editor import files
from gearbox_app.config_editor.document import SettingsDocument, WholeFile
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.connect import address
from gearbox_app.connect.agents.agent import Agent, get_setting, open_document, read_settings
from gearbox_app.connect.agents.planner import AgentPlanner
from gearbox_app.connect.autostart import START_FILE
from gearbox_app.connect.connector import Connection, Connector, ProviderSetting, RouteUrls
from gearbox_app.connect.journal import JOURNAL_FILE, FileRecord, Journal
from gearbox_app.connect.launcher import UnknownProviderError
from gearbox_app.connect.plan import ConnectPlan
from gearbox_app.connect.status import check_client_url
from gearbox_app.connect.uninstall import undo_changes

_PROFILE = "the user settings"
_PROGRAM_FILES = (START_FILE, "gearbox-start.js", "gearbox.js")
_URL = re.compile(r"""https?://[^"'\\\s]+""")


class AgentConnector(Connector):
    def __init__(self, agent_type: type[Agent]) -> None:
        self.name, self.title = agent_type.name, agent_type.title
        self._agent = agent_type(is_user_scope=True)

    @property
    def home(self) -> Path:
        return self._agent.home

    def is_in_use(self) -> bool:
        return any((self.home / name).exists() for name in (JOURNAL_FILE, START_FILE))

    def plan_changes(self, plan: ConnectPlan) -> None:
        records = self.select_records(plan.journal, plan.options.profile).values()
        texts = {path: undo_changes(self, path, record) for path, record in records}
        agent = type(self._agent)(is_user_scope=True, file_texts=texts)
        AgentPlanner(plan, agent, texts).plan_changes()

    def check_connections(self, base_url: str, route_urls: RouteUrls | None) -> list[Connection]:
        fix = f"Run `gearbox connect {self.name}` again"
        try:
            provider = self._agent.find_provider(None)
        except UnknownProviderError as error:
            return [Connection(_PROFILE, "the provider", str(error), fix)]
        result = check_client_url(self.name, provider.url, base_url, route_urls, Journal.load(self.home))
        if not result[0] and (message := self._check_key(provider.url, base_url, route_urls or {})):
            result = message, fix
        command = get_setting(read_settings(self.home / START_FILE), list, "command")
        if not result[0] and command and not Path(command[0]).exists():
            result = f"its hook cannot start Gearbox, because {command[0]} does not exist", fix
        return [Connection(_PROFILE, provider.name or "the provider", *result)]

    def list_provider_settings(self, profile: str | None) -> Iterator[ProviderSetting]:
        for path in self.list_settings_files():
            with suppress(SettingsError):
                yield ProviderSetting(_PROFILE, "a provider", path, _URL.findall(str(read_settings(path))))

    def list_settings_files(self) -> list[Path]:
        return [path for path in self._agent.list_settings_files() if path.is_relative_to(self.home)]

    def parse_document(self, path: Path, text: str) -> SettingsDocument:
        return WholeFile(path, text) if path.suffix in (".md", ".js") else open_document(path, text)

    def select_records(self, journal: Journal, profile: str | None) -> dict[str, tuple[Path, FileRecord]]:
        records = super().select_records(journal, profile)
        for name, (path, record) in records.items():
            text = files.read_text(path)
            if path.name in _PROGRAM_FILES:  # These files are deleted even if they were edited.
                records[name] = path, FileRecord(None, text)
            elif text and record.changes:
                _check_restored_keys(open_document(path, text), record, journal.base_urls)
        return records

    def _check_key(self, url: str, base_url: str, route_urls: RouteUrls) -> str | None:
        route = address.get_route_name(address.get_relative_path(url, base_url) or "") or "default"
        origins = {str(URL(route_url).origin()) for route_url in route_urls.get(route, ())}
        if origins and (key_origins := self._agent.list_key_origins()) and origins.isdisjoint(key_origins):
            return f"its key is meant for {key_origins[0]}, so Gearbox withholds it from route {route!r}"
        return None


def _check_restored_keys(document: SettingsDocument, record: FileRecord, base_urls: list[str]) -> None:
    """Raises `SettingsError` if the undo would put a replaced key beside a URL that the user set since."""

    def is_gearbox_url(url: object) -> bool:
        return any(address.get_relative_path(str(url), base_url) is not None for base_url in base_urls)

    edited_entries = {
        change.key_path[:-1]
        for change in record.changes
        if is_gearbox_url(change.value)
        and (url := document.get(change.key_path))
        and not is_gearbox_url(url)
        and json.dumps(url) != change.replaced
    }
    for change in record.changes:
        key_path = change.key_path
        is_key = key_path[-1].lower().endswith(("key", "token")) and change.replaced
        if is_key and key_path[:-1] in edited_entries and document.get(key_path) == change.value:
            raise SettingsError(
                f"{document.path}: the base URL has changed since `connect`, and would receive the previous "
                f"{'.'.join(key_path)}; delete that URL or that setting, and run this command again"
            )
