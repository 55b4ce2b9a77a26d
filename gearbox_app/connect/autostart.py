"""The program that a connected client's hook runs: `python -m gearbox_app.connect.autostart FILE`.

It prints nothing to stdout, because a client adds a hook's output to the prompt.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

START_FILE = "gearbox-start.json"
"""The file in a client's home with the `url` of the server and the `command` that starts it."""


def ensure_server(start_file: Path) -> int:
    """Returns the exit status. It is never 2, with which a hook blocks the client."""
    options = json.loads(start_file.read_bytes())
    url = urlsplit(options["url"])
    with suppress(OSError), socket.create_connection((url.hostname, url.port), timeout=1):
        return 0
    # The client's environment must not replace the config and the token that `connect` used.
    environment = os.environ | {"GEARBOX_CONFIG": "", "GEARBOX_TOKEN": unquote(url.path.removeprefix("/t/"))}
    result = subprocess.run(options["command"], env=environment, stdout=subprocess.DEVNULL, check=False)
    return 1 if result.returncode else 0


if __name__ == "__main__":
    sys.exit(ensure_server(Path(sys.argv[1])))
