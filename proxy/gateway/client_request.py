"""The HTTP metadata of a client's request, and the part of it that each route may receive."""

from dataclasses import dataclass, field

from multidict import CIMultiDict, MultiMapping

from proxy.messages.quirks import ProtocolName
from proxy.pipeline.reply import Reply, read_error
from proxy.pipeline.route import Route
from proxy.providers.api_keys import ApiKey
from proxy.providers.azure import VERSION_PARAMETER
from proxy.providers.credentials import (
    KEY_DIGEST_HEADER,
    KEY_ORIGIN_HEADER,
    PLACEHOLDER_KEY,
    build_request_headers,
    get_client_key,
    matches_key_digest,
    redact_keys,
    remove_secret_parameters,
    remove_unmatched_keys,
)
from proxy.utils.errors import AuthenticationError
from proxy.wire.model_references import find_path_model


@dataclass(slots=True)
class ClientRequest:
    """A client's request, without its body."""

    route: Route
    """The route that the base URL names. The client's key is meant for this route's origin."""
    headers: MultiMapping[str]
    query: str = ""
    path: str | None = None
    """The path after the base URL."""
    _api_key: str | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if digest := self.headers.get(KEY_DIGEST_HEADER):
            self.headers = remove_unmatched_keys(self.headers, digest)
        self._api_key = get_client_key(self.headers)

    def get_api_key(self) -> str | None:
        return self._api_key

    def get_path_model(self) -> str:
        """The model that the path names, as in Azure's `/deployments/NAME/chat/completions`, if any."""
        return find_path_model(self.path or "")

    def build_headers(
        self,
        route: Route,
        protocol: ProtocolName,
        key: ApiKey | None,
        is_translated: bool = False,
        requires_api_key: bool = True,
    ) -> CIMultiDict[str]:
        """`key` is the route's own key, as `KeyPools` selects it."""
        if requires_api_key and (reason := route.get_missing_key_error()):
            raise AuthenticationError(reason.message)
        return build_request_headers(
            self.headers,
            route.upstream,
            protocol,
            key.value if key else None,
            is_trusted=self._is_trusted(route),
            is_translated=is_translated,
        )

    def build_query(self, route: Route, is_translated: bool = False) -> str:
        query = self.query if self._is_trusted(route) else remove_secret_parameters(self.query)
        if is_translated:  # The other parameters belong to the client's protocol.
            query = "&".join(pair for pair in query.split("&") if pair.startswith(f"{VERSION_PARAMETER}="))
        return route.upstream.extras.merge_query(query)

    def redact(self, body: bytes, route: Route) -> bytes:
        """Masks the client's key and the route's secrets, since some providers quote the key in an error."""
        upstream = route.upstream
        own_keys = (key.value for key in upstream.list_keys())
        return redact_keys(body, self.get_api_key(), *own_keys, *upstream.extras.list_secrets())

    async def read_error(self, reply: Reply, route: Route) -> bytes:
        return await read_error(reply, lambda body: self.redact(body, route))

    def _is_trusted(self, route: Route) -> bool:
        if self._api_key == PLACEHOLDER_KEY:
            return False
        digest = self.headers.get(KEY_DIGEST_HEADER)
        if digest and not matches_key_digest(self._api_key or "", digest):
            return False
        if key_origin := self.headers.get(KEY_ORIGIN_HEADER):
            return key_origin == str(route.upstream.origin)
        return route is self.route or route.upstream.origin == self.route.upstream.origin
