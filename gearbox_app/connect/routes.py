"""Creates a route for each base URL that a client used, so that its requests and keys keep their host."""

import io
import re
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from ruamel.yaml import YAML

from gearbox_app.config_editor import files
from gearbox_app.config_editor.yaml_text import YamlText
from gearbox_app.connect import address
from proxy.config.schema import Config
from proxy.messages.quirks import ProtocolName
from proxy.pipeline.route import Route
from proxy.providers.catalogue import load_providers


class RoutePlanner:
    """The routes of one config, and the route files that must be added to it."""

    def __init__(self, config_file: Path, config: Config, created_files: dict[str, str], header: str) -> None:
        """`created_files` is `Journal.routes`. `header` is the first line of a new route file."""
        self.configured = {name: Route(name, options) for name, options in config.routes.items()}
        self._directory = config_file.parent / "routes"
        self._created_files, self._header = created_files, header
        self._created_texts = {Path(path).stem: text for path, text in created_files.items()}
        # The client may still name a route whose file was deleted, or was created for another config.
        self.new_files = {
            self._get_path(name): text
            for name, text in self._created_texts.items()
            if name not in config.routes
        }

    def is_default_upstream(self, url: str, protocol: ProtocolName) -> bool:
        """Returns whether the default route forwards to `url` with the client's own key and model."""
        route = self.configured["default"]
        options = route.options.upstream
        return route.upstream.urls.get(protocol) == url and not (options.key_source or options.model)

    def get_original_url(self, name: str) -> str | None:
        """Returns the URL from which `connect` created the route `name`, if it did."""
        text = self._created_texts.get(name)
        return _parse_upstream_url(self._get_path(name), text) if text else None

    def add_route(self, preferred_name: str, url: str, protocol: ProtocolName, provider_name: str) -> str:
        """Returns the name of a route to `url`. `provider_name` is used if the catalogue lacks `url`."""
        upstream = {"url": url, "protocols": [protocol]}
        if provider := find_catalogue_provider(url, provider_name):
            upstream["provider"] = provider
        stream = io.StringIO()
        YAML().dump({"upstream": upstream}, stream)
        return self._find_or_add_file(f"{self._header}\n{stream.getvalue()}", preferred_name)

    def resolve_name_conflict(self, name: str) -> str:
        """Returns `name`, or the name of a new route if this config uses `name` for another upstream."""
        route = self.configured.get(name)
        if route and has_name_conflict(self._created_files, name, route.upstream.urls.values()):
            return self._find_or_add_file(self._created_texts[name], name)
        return name

    def _find_or_add_file(self, text: str, preferred_name: str) -> str:
        for name, created_text in self._created_texts.items():
            route = self.configured.get(name)
            if created_text == text and (
                not route or route.options.upstream.url == self.get_original_url(name)
            ):
                return name
        name = self._find_unused_name(preferred_name)
        self._created_texts[name] = self.new_files[self._get_path(name)] = text
        return name

    def _find_unused_name(self, preferred_name: str) -> str:
        stem = "-".join(re.findall(r"[a-z0-9]+", preferred_name.lower()))[:40] or "custom"
        used_names = {name.lower() for name in (*self.configured, *self._created_texts)}
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(name for name in names if name not in used_names)

    def _get_path(self, name: str) -> Path:
        return self._directory / f"{name}.yaml"


def has_name_conflict(created_files: Mapping[str, str], name: str, urls: Collection[str]) -> bool:
    """Returns whether `connect` created a route called `name` for an upstream other than `urls`.

    The user may have edited the created file, so its current URL is accepted as well.
    """
    expected_urls = [
        _parse_upstream_url(Path(path), version)
        for path, text in created_files.items()
        if Path(path).stem == name
        for version in (text, files.read_text(Path(path)) or text)
    ]
    return bool(expected_urls) and not any(
        expected is None or address.get_relative_path(url, expected) == ""
        for expected in expected_urls
        for url in urls
    )


def _parse_upstream_url(path: Path, text: str) -> str | None:
    url = YamlText(path, text).get(("upstream", "url"))
    return url if isinstance(url, str) else None


def find_catalogue_provider(url: str, provider_name: str) -> str | None:
    """Matches by URL, then host, then name. Only HTTPS URLs count: a local port identifies no provider."""
    providers = load_providers()
    hosted_urls = [
        (name, hosted_url)
        for name, provider in providers.items()
        for hosted_url in provider.urls.values()
        if hosted_url.startswith("https:")
    ]
    url_matches = [name for name, hosted_url in hosted_urls if hosted_url == url]
    host_matches = [name for name, other in hosted_urls if urlsplit(other).netloc == urlsplit(url).netloc]
    return next((name for name in (*url_matches, *host_matches, provider_name) if name in providers), None)
