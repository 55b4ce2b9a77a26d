"""The `Connector` for DSH."""

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gearbox_app.config_editor import files
from gearbox_app.config_editor.document import SettingsDocument
from gearbox_app.connect import address
from gearbox_app.connect.connector import Connection, Connector, ProviderSetting, RouteUrls
from gearbox_app.connect.dsh.patch_document import PatchDocument
from gearbox_app.connect.dsh.planner import DshPlanner, overrides_environment
from gearbox_app.connect.dsh.plugin_install import INSTALLED_DIRECTORY
from gearbox_app.connect.dsh.program import find_program, read_version
from gearbox_app.connect.dsh.settings import LEGACY_FILE, PATCH_FILE, DshHome, get_patch_name
from gearbox_app.connect.journal import FileRecord, Journal
from gearbox_app.connect.plan import ConnectPlan
from gearbox_app.connect.status import check_client_url

_OVERRIDE_ERROR = (
    "it overrides DEEPSEEK_BASE_URL, so a script's key for another provider would go to Gearbox's route",
    "Run `gearbox connect dsh` again, with the same options",
)


class DshConnector(Connector):
    name, title = "dsh", "DSH"

    @property
    def home(self) -> Path:
        return Path(_get_home_variable() or "~/.dsh").expanduser().absolute()

    def plan_changes(self, plan: ConnectPlan) -> None:
        if plan.options.route or plan.options.model:
            raise files.SettingsError("DSH selects its routes and models; omit --route and --model")
        DshPlanner(plan, DshHome(self.home, read_version(find_program()))).plan_changes()

    def check_connections(self, base_url: str, route_urls: RouteUrls | None) -> list[Connection]:
        journal, connections = Journal.load(self.home), []
        for provider in DshHome(self.home).list_all_providers():
            url = provider.url or ""
            error: tuple[str | None, str | None] = _OVERRIDE_ERROR
            if not overrides_environment(provider, journal, self.home):
                error = check_client_url(self.name, url, base_url, route_urls, journal)
                if provider.unsupported_reason and address.get_relative_path(url, base_url) is None:
                    error = provider.unsupported_reason, None
            connections.append(Connection(provider.profile, provider.name, *error))
        return connections

    def list_provider_settings(self, profile: str | None) -> Iterator[ProviderSetting]:
        for provider in DshHome(self.home).list_all_providers(profile):
            urls = (
                provider.switch.cases.values() if provider.switch else [str(provider.get_setting("baseURL"))]
            )
            yield ProviderSetting(provider.profile, provider.name, provider.document.path, urls)

    def list_settings_files(self) -> list[Path]:
        return [*self.home.glob(get_patch_name("*")), self.home / PATCH_FILE, self.home / LEGACY_FILE]

    def parse_document(self, path: Path, text: str) -> SettingsDocument:
        return PatchDocument(path, text)

    def select_records(self, journal: Journal, profile: str | None) -> dict[str, tuple[Path, FileRecord]]:
        """Follows the legacy file, which DSH merges into a profile and then renames."""
        if profile is not None and get_patch_name(profile) not in journal.settings:
            DshHome(self.home).select_profiles(profile)  # Raises if the profile is unknown.
        is_imported = LEGACY_FILE in journal.settings and not (self.home / LEGACY_FILE).exists()
        imported_changes = [
            replace(
                change,
                key_path=(change.key_path[0], "config", *change.key_path[1:]),
                existing_depth=change.existing_depth + 1,
            )
            for change in (journal.settings[LEGACY_FILE].changes if is_imported else ())
        ]
        plugin_files = [name for name in journal.settings if name.startswith(f"{INSTALLED_DIRECTORY}/")]
        records = {
            name: (
                self.home / (f"{name}.imported" if is_imported and name == LEGACY_FILE else name),
                replace(record, changes=record.changes + imported_changes),
            )
            for name, record in journal.settings.items()
            if name not in plugin_files and (profile is None or name == get_patch_name(profile))
        }
        if len(records) + len(plugin_files) == len(journal.settings):
            # No profile loads the plugin any more, so its files are deleted even if they were edited.
            for name in plugin_files:
                records[name] = self.home / name, FileRecord(None, files.read_text(self.home / name))
        return records

    def get_launch_hint(self) -> str | None:
        if _get_home_variable():
            return None
        command = (
            "$env:DSH_HOME = '{}'".format(str(self.home).replace("'", "''"))
            if sys.platform == "win32"
            else f"export DSH_HOME={shlex.quote(str(self.home))}"
        )
        return f"Run `{command}` before `dsh`; DSH's Python package does not start without that variable"


def _get_home_variable() -> str:
    return os.environ.get("DSH_HOME", "").strip()
