"""Implements `gearbox connect` for any client: builds the plan, journals it and writes the files."""

from pathlib import Path

from gearbox_app.config_editor import files
from gearbox_app.connect import address
from gearbox_app.connect.connector import Connector
from gearbox_app.connect.journal import FileRecord, Journal, format_new_config
from gearbox_app.connect.plan import ConnectOptions, ConnectPlan
from gearbox_app.connect.routes import RoutePlanner
from proxy.config.loader import load_config
from proxy.config.paths import find_base_url
from proxy.config.schema import Listen
from proxy.pipeline.stage import load_installed_stages
from proxy.providers.transport import is_loopback
from proxy.utils.atomic_file import get_file_mode


def connect_client(connector: Connector, options: ConnectOptions, *, create_config: bool) -> list[str]:
    """Returns the lines of the report. With `create_config`, a missing config file is created."""
    config_file = options.config_file
    config, journal = load_config(config_file, load_installed_stages()), Journal.load(connector.home)
    base_url = address.parse_base_url(options.url) if options.url else _find_local_url(config.listen, options)
    header = (
        f"# Made by `gearbox connect {connector.name}` from the base URL that {connector.title} was using."
    )
    plan = ConnectPlan(options, base_url, journal, RoutePlanner(config_file, config, journal.routes, header))
    connector.plan_changes(plan)

    report = [f"Wrote the route {path}" for path in plan.routes.new_files]
    if create_config and not config_file.exists():
        files.write_text(config_file, format_new_config(connector.name))
        journal.config = str(config_file)
        report.insert(0, f"Wrote the config {config_file}")
    _apply_plan(plan, connector.home)
    if plan.routes.new_files:
        plan.add_note(
            "a route inherits nothing from the default route; set its sections and gear in its own file"
        )
        if options.url:
            plan.add_note(
                f"the Gearbox at --url must read {config_file.parent} and reach those routes' upstreams"
            )
    for path, lines in plan.summaries.items():
        report += [f"Changed {path}", *(f"  {line}" for line in lines)]
    outcome = (
        f"{connector.title} {'now' if report else 'already'} uses Gearbox at {address.redact_token(base_url)}"
    )
    return [*report, *plan.notes, outcome, *filter(None, [connector.get_launch_hint()])]


def _find_local_url(listen: Listen, options: ConnectOptions) -> str:
    port = options.port or listen.port
    if not is_loopback(listen.host) or not port:
        raise files.SettingsError(
            f"Gearbox listens on {listen.host}, port {port}, so its address needs a token or is not known; "
            "give --url with the base URL that `gearbox serve` prints"
        )
    return find_base_url(listen.host, port, options.data_directory)


def _apply_plan(plan: ConnectPlan, home: Path) -> None:
    """Writes the journal first and the client's files last, so that an interruption leaves a valid state."""
    journal, has_token = plan.journal, address.find_token_segment(plan.base_url) is not None
    for document, changes in plan.changes.items():
        name, current_text = document.path.relative_to(home).as_posix(), files.read_text(document.path)
        record = journal.settings.setdefault(name, FileRecord(original=current_text, written=current_text))
        if current_text in (record.written, record.original):
            record.written = document.text
        if has_token and record.mode is None:
            record.mode = get_file_mode(document.path)
        record.changes += changes
    journal.routes |= {str(path): text for path, text in plan.routes.new_files.items()}
    journal.base_urls = sorted({*journal.base_urls, plan.base_url})
    journal.save(home)
    for path, text in plan.routes.new_files.items():
        files.write_text(path, text)
    for document in plan.changes:
        files.write_text(document.path, document.text, private=has_token)
    for name in plan.obsolete_files:
        files.delete_file(home / name, root=home)
        del journal.settings[name]
        journal.save(home)
