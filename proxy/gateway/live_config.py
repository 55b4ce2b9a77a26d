"""The config of a running gateway."""

import time
from collections.abc import Mapping
from pathlib import Path
from threading import RLock

from proxy.config.schema import UpstreamOptions
from proxy.config.watcher import ConfigWatcher
from proxy.pipeline.route import Route
from proxy.pipeline.stage import load_installed_stages


class LiveConfig(ConfigWatcher[Route]):
    """Validates the config against the installed stages, and rebuilds `routes` on each reload."""

    def __init__(self, path: Path) -> None:
        self._temporary_upstreams: Mapping[str, UpstreamOptions] = {}
        self._routes_lock = RLock()  # A reload runs in a thread.
        super().__init__(path, load_installed_stages(), Route)

    def set_temporary_routes(self, upstreams: Mapping[str, UpstreamOptions]) -> None:
        """Replaces the routes that are in no config file. They have the options of `default`."""
        with self._routes_lock:
            if upstreams != self._temporary_upstreams:
                self._temporary_upstreams = upstreams
                self._set_routes(self._configured_routes)

    def _set_routes(self, routes: dict[str, Route]) -> None:
        with self._routes_lock:
            self._configured_routes, self.load_time = routes, time.time()
            self.routes = routes | {
                name: routes["default"].derive_route(name, upstream)
                for name, upstream in self._temporary_upstreams.items()
                if name not in routes
            }
