"""`gearbox doctor`."""

import typer

from gearbox_app.cli.options import (
    ConfigOption,
    DataDirOption,
    JsonOption,
    PortOption,
    UrlOption,
    check_address_options,
    is_config_explicit,
    redirect_log_to_stderr,
)
from gearbox_app.cli.terminal import format_table, print_json, print_lines


def run_doctor(
    as_json: JsonOption = False,
    url: UrlOption = None,
    port: PortOption = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Check the setup and print a fix for each problem."""
    check_address_options(url, port)
    import asyncio

    from gearbox_app.diagnostics.checks import run_checks
    from proxy.config import paths

    redirect_log_to_stderr()
    findings = asyncio.run(
        run_checks(
            paths.get_config_path(config),
            is_config_explicit(config),
            paths.get_data_directory(data_dir),
            url,
            port,
        )
    )
    is_ok = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"ok": is_ok, "checks": findings})
    else:
        rows: list[tuple[str, str, str]] = []
        for finding in findings:
            rows.append((finding.status, finding.check, finding.detail))
            rows += [("", "", f"Fix: {finding.fix}")] if finding.fix else []
        print_lines(*format_table(rows))
    raise typer.Exit(0 if is_ok else 1)
