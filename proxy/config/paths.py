"""File locations and local URLs. It has few imports, because `--help` loads it."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_config_path, user_data_path

ADDRESS_FILE = "address"
"""The file in the data directory that contains the running server's base URL."""
DEFAULT_CONFIG_NAME = "config.yaml"


def get_default_config_file() -> Path:
    return (user_config_path("gearbox", appauthor=False) / DEFAULT_CONFIG_NAME).absolute()


def get_config_path(option: Path | None = None) -> Path:
    """The config file to use. Unless the user named it, it need not exist."""
    explicit_path = option or os.environ.get("GEARBOX_CONFIG")
    return Path(explicit_path).expanduser().absolute() if explicit_path else get_default_config_file()


def get_data_directory(option: Path | None = None) -> Path:
    explicit_path = option or os.environ.get("GEARBOX_DATA_DIR")
    path = Path(explicit_path) if explicit_path else user_data_path("gearbox", appauthor=False) / "data"
    return path.expanduser().absolute()


def get_environment_token() -> str | None:
    return os.environ.get("GEARBOX_TOKEN", "").strip() or None


def append_token(url: str, token: str | None) -> str:
    return f"{url}/t/{quote(token, safe='')}" if token else url


def find_base_url(host: str, port: int, data_directory: Path | None = None) -> str:
    """`build_local_url` with the token that the server on `port` requires, or else with $GEARBOX_TOKEN."""
    url = build_local_url(host, port)
    with suppress(OSError, ValueError):
        saved_url = (get_data_directory(data_directory) / ADDRESS_FILE).read_text().strip()
        if saved_url.startswith(f"{url}/t/"):
            return saved_url
    return append_token(url, get_environment_token())


def build_local_url(host: str, port: int) -> str:
    """The URL at which this machine reaches a server that is bound to `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def list_route_files(config: Path) -> list[Path]:
    """The files under `routes/`, without the hidden ones that editors create."""
    files = (config.parent / "routes").glob("[!.]*")
    return sorted(file for file in files if file.suffix.lower() in (".yaml", ".yml"))
