"""`gearbox statusline`. `__main__.py` handles its common forms without this module."""

from typing import Annotated

import typer

from gearbox_app.cli.options import ConfigOption, DataDirOption, PortOption


def print_status_line(
    session: Annotated[
        str | None, typer.Option(help="Default: `session_id` of the JSON on stdin, else the latest session.")
    ] = None,
    config: ConfigOption = None,
    port: PortOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Print one line for a client's status bar: model, gear, cost and cache hit rate."""
    from gearbox_app import statusline

    statusline.print_status_line(session, port, data_dir)
