"""The entry point of the `gearbox` command."""

import sys
from pathlib import Path


def main() -> None:
    # Loading Typer takes longer than the whole of `statusline`, which a client runs after every message.
    if sys.argv[1:2] == ["statusline"] and len(sys.argv) % 2 == 0:
        options = dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True))
        port, data_directory = options.get("--port", "1"), options.get("--data-dir")
        is_valid_port = port.isdecimal() and 0 < int(port) < 2**16
        if is_valid_port and options.keys() <= {"--session", "--config", "--port", "--data-dir"}:
            from gearbox_app.statusline import print_status_line

            print_status_line(
                options.get("--session"),
                int(port) if "--port" in options else None,
                Path(data_directory) if data_directory else None,
            )
            return
    from gearbox_app import cli

    cli.main()


if __name__ == "__main__":
    main()
