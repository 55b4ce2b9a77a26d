"""An upstream server, resolved against the catalogue: its URLs, its models and its API keys."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from msgspec.structs import replace
from yarl import URL

from proxy.clients.registry import list_withheld_data
from proxy.messages.quirks import ProtocolName
from proxy.providers import azure
from proxy.providers.api_keys import ApiKey, KeyFile
from proxy.providers.catalogue import GENERIC, Model, load_providers
from proxy.providers.request_extras import RequestExtras, read_variable

DEEPSEEK_HOST = "api.deepseek.com"

_GENERIC_PROTOCOLS: tuple[ProtocolName, ...] = ("chat", "messages", "responses")


class Upstream:
    def __init__(
        self,
        provider: str | None = None,
        url: str | None = None,
        protocols: Sequence[ProtocolName] | None = None,
        key_variables: Sequence[str] = (),
        key_file: KeyFile | None = None,
        model: str | None = None,
        model_overrides: Mapping[str, Mapping[str, object]] | None = None,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        extra_body: Mapping[str, object] | None = None,
        first_byte_timeout: float | None = None,
    ) -> None:
        """`model_overrides` maps a model name pattern to the fields of `Model` that it replaces."""
        self.provider = GENERIC if url and not provider else load_providers()[provider or "deepseek"]
        self.key_variables = key_variables
        self.key_file = key_file
        self.model = model
        """Replaces the client's model name."""
        self._model_overrides = model_overrides or {}
        self.extras = RequestExtras(headers or {}, query or {}, extra_body or {})
        self.first_byte_timeout = first_byte_timeout
        self.is_azure = bool(url and azure.is_azure_url(URL(url)))
        self.has_azure_path = bool(url and url.endswith(("/openai", "/openai/v1")))
        if url and self.is_azure:
            protocols = protocols or azure.list_protocols(url)
        catalogue_urls = self.provider.urls
        self._added_protocols = () if url or protocols else self.provider.added_protocols
        self.listed_models: Mapping[str, Model] = {}
        """The upstream's own model list by ID. `ModelLists` sets it when a request uses the upstream."""
        supports_all = url and not self.provider.has_fixed_protocols
        protocols = protocols or [*catalogue_urls, *(_GENERIC_PROTOCOLS if supports_all else ())]
        self.urls = {
            protocol: url or catalogue_urls.get(protocol) or next(iter(catalogue_urls.values()))
            for protocol in protocols
        }
        """The base URL of each supported protocol. The first is the preferred translation target."""
        self.url = next(iter(self.urls.values()))
        self.origin = URL(self.url).origin()
        self.is_deepseek = self.origin.host == DEEPSEEK_HOST
        withheld_data = list_withheld_data(self.origin.host)
        self.withheld_field_prefixes = tuple(data.field_prefix for data in withheld_data)
        self.withheld_headers = tuple(name for data in withheld_data for name in data.headers)
        self.build_url = lru_cache(maxsize=16)(self._build_url)
        self.get_baseline = lru_cache(maxsize=64)(self._build_baseline)
        self.get_catalogue_model = lru_cache(maxsize=64)(self.provider.get_model)
        self.get_model = lru_cache(maxsize=64)(self._resolve_model)

    def list_keys(self) -> tuple[ApiKey, ...]:
        """The route's own keys, including unset variables."""
        if self.key_file:
            return self.key_file.keys
        return tuple(ApiKey(name, read_variable(name)) for name in self.key_variables)

    @cached_property
    def usable_keys(self) -> tuple[ApiKey, ...]:
        return tuple(key for key in self.list_keys() if key.value)

    def select_protocol(
        self, client_protocol: ProtocolName, model: Model, has_tools: bool, is_format_1: bool = False
    ) -> ProtocolName:
        """`is_format_1` means that the conversation began under store format 1."""
        candidates: Collection[ProtocolName] = self.urls
        if is_format_1:
            candidates = [name for name in candidates if name not in self._added_protocols]
        if has_tools and model.protocols:
            candidates = [name for name in candidates if name in model.protocols] or candidates
        return client_protocol if client_protocol in candidates else next(iter(candidates))

    def _build_url(self, protocol: ProtocolName, path: str, query: str = "", model_name: str = "") -> URL:
        """`path` and `query` are already percent-encoded."""
        base_url = self.urls.get(protocol, self.url)
        url = azure.join_path(base_url, path, model_name) if self.is_azure else base_url + path
        return URL(f"{url}?{query}" if query else url, encoded=True)

    def _build_baseline(self, model_name: str) -> str:
        """The configured capabilities of a model. A learned override is discarded when they change."""
        model = self.get_model(model_name)
        baseline = f"{model.images} {model.efforts} {model.max_output}"
        # Stored baselines have no `documents` value, so only a configured one is appended.
        is_configured = model.documents != self.get_catalogue_model(model_name).documents
        return f"{baseline} {model.documents}" if is_configured else baseline

    def _resolve_model(self, model_name: str) -> Model:
        model = self.provider.get_model(model_name)
        for pattern in sorted(self._model_overrides, key=lambda pattern: _rank_pattern(model_name, pattern)):
            if matches_pattern(model_name, pattern):
                model = replace(model, **self._model_overrides[pattern])
        return model


def matches_pattern(model_name: str, pattern: str) -> bool:
    return model_name == pattern or fnmatchcase(model_name.lower(), pattern.lower())


def _rank_pattern(model_name: str, pattern: str) -> tuple[bool, int]:
    """Sorts the exact name last, and other patterns by their number of literal characters."""
    return pattern.lower() == model_name.lower(), len(re.sub(r"[*?]|\[[^]]*]", "", pattern))
