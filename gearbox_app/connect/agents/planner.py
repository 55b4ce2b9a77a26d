"""Plans `gearbox connect` for an `Agent`.

Each plan starts from the settings as `disconnect` would leave them. A second `connect` therefore finds the
user's own provider, and leaves no setting of the first one behind.
"""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from gearbox_app.config_editor import files
from gearbox_app.config_editor.document import ValueChange, WholeFile
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.structured_document import StructuredDocument, get_item_key
from gearbox_app.config_editor.yaml_text import KeyPath
from gearbox_app.connect import autostart
from gearbox_app.connect.agents.agent import Agent, Settings, open_document
from gearbox_app.connect.endpoint import RouteSelection, build_endpoint, select_route
from gearbox_app.connect.journal import FileRecord
from gearbox_app.connect.launcher import Endpoint
from gearbox_app.connect.plan import ConnectPlan
from proxy.providers.credentials import KEY_DIGEST_HEADER, PLACEHOLDER_KEY, format_key_digest


class AgentPlanner:
    def __init__(self, plan: ConnectPlan, agent: Agent, original_texts: dict[Path, str | None]) -> None:
        """`original_texts` has the text that `disconnect` would restore, for each file in the journal."""
        self._plan, self._agent, self._original_texts = plan, agent, original_texts

    def plan_changes(self) -> None:
        plan, agent = self._plan, self._agent
        start_command, contents = None, dict[str, Settings | str]()
        if not plan.options.url:
            start_file = agent.home.absolute() / autostart.START_FILE
            start_command = [Path(sys.executable).as_posix(), "-P", "-m", autostart.__name__]
            start_command.append(start_file.as_posix())
            options = {"url": plan.base_url, "command": plan.build_start_command()}
            contents[autostart.START_FILE] = json.dumps(options, indent=2) + "\n"
        contents |= agent.build_command_files() | agent.build_home_files(self._plan_endpoint(), start_command)
        for name in {**contents, **plan.journal.settings}:
            self._plan_file(name, contents.get(name))
        if start_command and agent.hook_note and plan.changes:
            plan.add_note(agent.hook_note)
        if not shutil.which(agent.name):
            plan.add_note(f"`{agent.name}` is not on PATH. Install it with: {agent.install_command}")

    def _plan_endpoint(self) -> Endpoint:
        plan, title, options = self._plan, self._agent.title, self._plan.options
        selection = self._select_route()
        endpoint, target = build_endpoint(
            selection, plan.routes.configured, plan.base_url, options.data_directory, options.model
        )
        plan.add_note(f"{title}'s requests go to {target.upstream.url} (route {target.name})")
        key_prefix = endpoint.provider.key_prefix if endpoint.provider else None
        if key_prefix == "" or not (endpoint.provider or target.has_own_key):
            plan.add_note(
                f"requests have no API key, because {title}'s settings have none for that host. "
                "If the host needs one, set `upstream.api_key_env` in the route"
            )
        if key_prefix is None:
            return endpoint
        digest = format_key_digest(key_prefix or PLACEHOLDER_KEY)
        return replace(endpoint, headers={**endpoint.headers, KEY_DIGEST_HEADER: digest})

    def _select_route(self) -> RouteSelection:
        """Selects the route that `run` would use, and saves the client's own provider as a route."""
        plan, agent, options = self._plan, self._agent, self._plan.options
        routes, base_urls = plan.routes.configured, (plan.base_url, *plan.journal.base_urls)
        selection = select_route(agent, routes, base_urls, options.route, options.model)
        provider, own_route = selection.provider, selection.provider_route
        if not provider or not own_route or own_route.name in routes:
            return selection
        if not selection.is_temporary and selection.route.upstream.origin == own_route.upstream.origin:
            return selection
        name = plan.routes.add_route(agent.name, own_route.upstream.url, provider.protocol, provider.name)
        if not selection.is_temporary:
            plan.add_note(f"`gearbox connect {agent.name} --route {name}` selects your previous provider")
            return selection
        route = routes.get(name) or own_route.derive_route(name, own_route.options.upstream)
        return RouteSelection(route, provider, keeps_credentials=not route.has_own_key)

    def _plan_file(self, name: str, content: Settings | str | None) -> None:
        """`content` is the settings to merge, or the whole text, or None if the file is no longer needed."""
        plan, path = self._plan, self._agent.home / name
        if path.is_symlink() and not path.exists():
            raise SettingsError(f"{path} is a link to a missing file; create that file or delete the link")
        current_text = files.read_text(path)
        original_text = self._original_texts.get(path, current_text)
        document: StructuredDocument | WholeFile
        changes: list[ValueChange] = []
        if isinstance(content, dict):
            document = open_document(path, original_text or "")
            changes = _merge_value(document, (), content)
            if document.get(()) == document.parse_text(current_text or ""):
                return
        elif content is None and original_text is None:
            plan.obsolete_files.append(name)
            return
        else:
            # A file that the user wrote or edited is kept.
            document = WholeFile(path, original_text if original_text is not None else content or "")
            if content not in (None, document.text):
                plan.add_note(f"kept your own {path}")
            if document.text == current_text:
                return
        plan.journal.settings[name] = FileRecord(
            original_text, current_text, mode=plan.journal.settings.get(name, FileRecord(None, None)).mode
        )
        plan.changes[document] = changes
        keys = ", ".join(dict.fromkeys(change.key_path[0] for change in changes))
        plan.summaries[path] = [f"sets {keys}"] if keys else []


def _merge_value(document: StructuredDocument, key_path: KeyPath, value: object) -> list[ValueChange]:
    """Writes each leaf and list item separately, so that `disconnect` can undo it beside later edits."""
    current, changes = document.get(key_path), []
    if isinstance(value, dict):
        if isinstance(current, list):
            raise SettingsError(f"{document.path}: {'.'.join(key_path)} must be an object, not a list")
        for key, child in value.items():
            changes += _merge_value(document, (*key_path, key), child)
    elif isinstance(value, list) and not _has_duplicate_ids(current):
        if not isinstance(current, list):
            changes.append(document.set_value(key_path, []))
        for item in value:
            item_path = (*key_path, get_item_key(item))
            if (current_item := document.get(item_path)) == item:
                continue
            if isinstance(current_item, dict) and current_item.keys() <= item.keys():
                changes += _merge_value(document, item_path, item)
            else:
                changes.append(document.set_value(item_path, item))
    elif current != value:
        changes.append(document.set_value(key_path, value))
    return changes


def _has_duplicate_ids(items: object) -> bool:
    ids = [item.get("id") for item in items if isinstance(item, dict)] if isinstance(items, list) else []
    return any(item_id and ids.count(item_id) > 1 for item_id in ids)
