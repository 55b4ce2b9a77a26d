"""Reloads the config when its files change. After an invalid edit, the last valid config stays active."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog

from proxy.config.errors import ConfigError, build_file_error
from proxy.config.loader import load_config
from proxy.config.misnamed import find_misnamed_files
from proxy.config.options import LoadContext, StageOptions
from proxy.config.paths import list_route_files
from proxy.config.schema import RouteOptions

log = structlog.get_logger()

# The watcher polls, because file events do not cross Docker's mounts on macOS and Windows.
POLL_INTERVAL_SECONDS = 0.4
DEBOUNCE_SECONDS = 0.1

_FileVersions = dict[Path, tuple[int, int]]


class ConfigWatcher[RouteT]:
    def __init__(
        self,
        path: Path,
        stage_types: tuple[type[StageOptions], ...],
        build_route: Callable[[str, RouteOptions], RouteT],
    ) -> None:
        self.path = path
        self._stage_types = stage_types
        self._build_route = build_route
        self.error_message: str | None = None
        """Why the files on disk were not applied."""
        self._prompt_files: list[Path] = []
        self._nonempty_files: set[Path] = set()
        self._load_config()

    async def watch(self) -> None:
        previous = self._loaded_versions
        while True:
            await asyncio.sleep(
                POLL_INTERVAL_SECONDS if previous == self._loaded_versions else DEBOUNCE_SECONDS
            )
            versions = await asyncio.to_thread(self._read_file_versions)
            # Two equal polls in a row mean that the editor has finished writing.
            if versions != self._loaded_versions and versions == previous:
                await self.reload()
            previous = versions

    async def reload(self) -> None:
        try:
            await asyncio.to_thread(self._load_config)
        except Exception as error:
            # A third-party stage's validator may raise any exception, and polling must continue.
            if not isinstance(error, ConfigError):
                error = build_file_error(self.path, f"loading the config raised {type(error).__name__}")
            self.error_message = str(error)
            log.error("config not applied; the last valid config stays active", problem=self.error_message)
        else:
            self.error_message = None
            log.info("config applied", routes=", ".join(self.routes))

    def _load_config(self) -> None:
        self._loaded_versions = initial_versions = self._read_file_versions()
        nonempty_files = {file for file, (_, size) in initial_versions.items() if size}
        # An empty route means DeepSeek, so an interrupted save would send keys and prompts there.
        for file in self._nonempty_files - nonempty_files - set(self._prompt_files):
            if file == self.path or file in initial_versions:
                raise build_file_error(file, "the file is now empty or missing; write {} for the defaults")
        context = LoadContext(self.path.parent)
        try:
            config = load_config(self.path, self._stage_types, context)
        finally:
            self._prompt_files = context.files
            self._loaded_versions = self._read_file_versions() | initial_versions
        self._set_routes({name: self._build_route(name, options) for name, options in config.routes.items()})
        self.current, self._nonempty_files = config, nonempty_files - set(context.files)

    def _set_routes(self, routes: dict[str, RouteT]) -> None:
        self.routes = routes

    def _read_file_versions(self) -> _FileVersions:
        versions, misnamed = {}, dict(find_misnamed_files(self.path))
        for file in (self.path, *list_route_files(self.path), *self._prompt_files, *misnamed):
            with suppress(OSError, ValueError):
                status = file.stat()
                versions[file] = status.st_mtime_ns, status.st_size
        return versions
