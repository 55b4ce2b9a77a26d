"""Plans the files and the rows with which DSH loads the plugin in `plugin/`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from gearbox_app.config_editor import files
from gearbox_app.config_editor.document import WholeFile
from gearbox_app.connect import address
from gearbox_app.connect.dsh.patch_document import PLUGIN_ENTRY, PLUGIN_ROW
from gearbox_app.connect.dsh.settings import DshHome, DshProvider, get_patch_name
from gearbox_app.connect.dsh.url_switch import UrlSwitch
from gearbox_app.connect.plan import ConnectPlan

SOURCE_DIRECTORY = Path(__file__).with_name("plugin")
INSTALLED_DIRECTORY = "gearbox-plugin"
"""The copy in DSH's home, which outlasts a deleted or moved installation of Gearbox."""

WORKAROUND_VERSION = "0.2.1-rc.2"
WORKAROUND_ROW = "workspace-controller"
# The web page of this version's Python package fails to load, because the row cannot resolve one import.
# DSH evaluates `disabled` before it imports the row. `process.pkg` exists only in that package's executable,
# and the hook acts only after the normal resolution has failed.
WORKAROUND_SETTING = {
    "__jsExpr": "(process.pkg && (globalThis.gearboxResolveHook ??= "
    "process.getBuiltinModule('module').registerHooks({resolve(name, context, next) { "
    "try { return next(name, context) } catch (error) { "
    "if (name !== '@deepseek-ai/dsh-host-directory-picker') throw error; "
    "const parentURL = context.parentURL.replace(/node_modules.*/, "
    "'node_modules/@deepseek-ai/dsh/node_modules/' + name + '-browse/lib/index.js'); "
    "return next(name, {...context, parentURL}) }}})), false)"
}


def build_plugin_row(row_id: str, directory: Path, config: Mapping[str, object]) -> dict[str, object]:
    """The row disables itself if a file is missing, because DSH 0.1 does not start after a failed import."""
    paths = json.dumps([str(directory / path.name) for path in _list_source_files()])
    return {
        "id": row_id,
        "name": (directory / "index.js").as_uri(),
        "disabled": {"__jsExpr": f"!{paths}.every(process.getBuiltinModule('fs').existsSync)"},
        "config": config,
    }


def needs_workaround(home: DshHome, profile: str) -> bool:
    if home.version != WORKAROUND_VERSION or not home.has_web_page(profile):
        return False
    return home.load_document(get_patch_name(profile)).get((WORKAROUND_ROW, "disabled")) is None


def plan_plugin(plan: ConnectPlan, home: DshHome, providers: Mapping[str, Sequence[DshProvider]]) -> None:
    """Installs the plugin in each profile of `providers`. Without a web page, it still starts the server."""
    directory = home.path / INSTALLED_DIRECTORY
    copies = [WholeFile(directory / path.name, path.read_text("utf-8")) for path in _list_source_files()]
    if outdated_copies := [copy for copy in copies if files.read_text(copy.path) != copy.text]:
        # The files come first, because a running DSH imports a new row at once.
        plan.changes = {copy: [] for copy in outdated_copies} | plan.changes
        plan.summaries[directory] = ["holds the Gearbox plugin"]
    config: dict[str, object] = {"url": plan.base_url}
    if not plan.options.url:
        config["command"] = plan.build_start_command()
    for profile, profile_providers in providers.items():
        document = home.load_document(get_patch_name(profile))
        routes = {
            provider.name: route for provider in profile_providers if (route := _find_route(plan, provider))
        }
        entry = {"insert": [build_plugin_row(PLUGIN_ROW, directory, config | {"routes": routes})]}
        if document.get(PLUGIN_ENTRY) != entry:
            plan.set_value(document, PLUGIN_ENTRY, entry)
            plan.add_summary(document, "loads the Gearbox plugin")
        if needs_workaround(home, profile):
            plan.set_value(document, (WORKAROUND_ROW, "disabled"), WORKAROUND_SETTING)
            plan.add_summary(document, f"repairs the web page of DSH {WORKAROUND_VERSION}'s Python package")


def _list_source_files() -> list[Path]:
    return sorted(path for path in SOURCE_DIRECTORY.iterdir() if path.suffix in (".js", ".json", ".css"))


def _find_route(plan: ConnectPlan, provider: DshProvider) -> str | None:
    setting = provider.get_setting("baseURL")
    url = switch.evaluate() if (switch := UrlSwitch.parse(setting)) else setting
    return address.get_route_name(plan.find_gearbox_path(url) or "") if isinstance(url, str) else None
