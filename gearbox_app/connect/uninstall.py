"""Implements `gearbox disconnect` for any client: undoes the journal and keeps the user's later edits."""

import re
from pathlib import Path

from gearbox_app.config_editor import files
from gearbox_app.connect import address
from gearbox_app.connect.connector import Connector
from gearbox_app.connect.journal import FileRecord, Journal, format_new_config
from gearbox_app.connect.plan import ConnectOptions
from proxy.config.errors import ConfigError
from proxy.config.loader import load_config
from proxy.config.paths import build_local_url, list_route_files
from proxy.config.schema import Listen
from proxy.pipeline.stage import load_installed_stages


def disconnect_client(connector: Connector, options: ConnectOptions) -> list[str]:
    """Returns the lines of the report."""
    journal = Journal.load(connector.home)
    records = connector.select_records(journal, options.profile)
    base_urls = [*journal.base_urls, _get_base_url(options)]
    token_segments = list(filter(None, map(address.find_token_segment, base_urls)))
    # All texts are computed before the first write, so that one unreadable file leaves every file unchanged.
    texts = {name: undo_changes(connector, path, record) for name, (path, record) in records.items()}

    report = []
    for name, (path, record) in records.items():
        del journal.settings[name]
        if (text := texts[name]) is None:
            files.delete_file(path, root=connector.home)
        else:
            files.write_text(path, text)
            if record.mode and not any(segment in text for segment in token_segments):
                files.restore_mode(path, record.mode)
        if text == record.original:
            report.append(f"{'Removed' if text is None else 'Restored'} {path}")
        elif record.changes:
            report.append(f"Removed Gearbox's settings from {path}")
        elif text is not None:
            report.append(f"Kept {path}, which you have edited")
    report += _remove_routes(connector, options.config_file, journal)
    if journal.config and not journal.settings:
        path = Path(journal.config)
        if files.read_text(path) == format_new_config(connector.name) and not list_route_files(path):
            path.unlink()
            report.append(f"Removed the config {path}")
    journal.save(connector.home)
    warnings = [
        f"{setting.provider} in {setting.profile} still uses Gearbox; see {setting.path}"
        for setting in connector.list_provider_settings(options.profile)
        if any(address.get_relative_path(url, base) is not None for url in setting.urls for base in base_urls)
    ]
    if warnings and not report:
        fix = "The previous value is not recorded, so change or remove the base URL in that file"
        raise files.SettingsError("\n".join([*warnings, fix]))
    return [*report, *(f"Note: {line}" for line in warnings)] or [f"Nothing to undo in {connector.home}"]


def _get_base_url(options: ConnectOptions) -> str:
    if options.url:
        return address.parse_base_url(options.url)
    try:
        listen = load_config(options.config_file, load_installed_stages()).listen
    except ConfigError:  # An invalid config must not prevent disconnecting.
        listen = Listen()
    return build_local_url(listen.host, options.port or listen.port)


def undo_changes(connector: Connector, path: Path, record: FileRecord) -> str | None:
    """Returns the restored text, or None if the file should not exist."""
    text = files.read_text(path)
    if text == record.written:
        return record.original
    if text is None:
        return None
    document = connector.parse_document(path, text)
    for change in reversed(record.changes):
        document.undo_change(change)
    return document.text


def _remove_routes(connector: Connector, config_file: Path, journal: Journal) -> list[str]:
    client_text = "\n".join(files.read_text(path) or "" for path in connector.list_settings_files())
    texts = [files.read_text(path) or "" for path in (config_file, *list_route_files(config_file))]
    config_text = "\n".join(text for text in texts if text not in journal.routes.values())
    report = []
    for name, text in list(journal.routes.items()):
        path = Path(name)
        name_pattern = re.escape(path.stem) + r"(?![\w.-])"
        if re.search(f"/r/{name_pattern}", client_text):
            continue
        del journal.routes[name]
        is_referenced = re.search(rf"(?m)^[^#\n]*[ \[,'\"]{name_pattern}", config_text)
        if files.read_text(path) in (text, None) and not is_referenced:
            files.delete_file(path, root=path.parent.parent)
            report.append(f"Removed the route {path}")
        else:
            report.append(f"Kept the route {path}, which you have edited or referred to")
    return report
