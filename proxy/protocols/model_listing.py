"""Builds the reply to `GET /models` in the shape of each protocol."""

from collections.abc import Mapping, Sequence

from proxy.messages.quirks import ProtocolName
from proxy.utils.exact_json import Json


def select_listing_protocol(client_protocol: ProtocolName, urls: Mapping[ProtocolName, str]) -> ProtocolName:
    """A provider that serves Messages under a base URL of its own lists its models only under Chat's."""
    if "chat" in urls and urls["chat"] != urls.get(client_protocol):
        return "chat"
    return client_protocol if client_protocol in urls else next(iter(urls))


def build_model_listing(protocol: ProtocolName, upstream_listing: Json, owners: Mapping[str, str]) -> Json:
    """Completes the entries of `upstream_listing`, and appends the other models in `owners`.

    `owners` has the name of the route that offers each model, by model ID.
    """
    entries: Sequence[Json] = [
        entry
        for entry in upstream_listing.get("data", ())
        if isinstance(entry, dict) and isinstance(entry.get("id"), str)
    ]
    listed_ids = {entry["id"] for entry in entries}
    # `last_id` is the upstream's cursor, so only the last page can be extended.
    if not upstream_listing.get("has_more"):
        entries = [*entries, *({"id": id} for id in owners if id not in listed_ids)]
    data = [
        _add_missing(entry, _get_required_fields(protocol, entry["id"], owners.get(entry["id"], "upstream")))
        for entry in entries
    ]
    listing = upstream_listing | {"data": data}
    if protocol != "messages":
        return _add_missing(listing, {"object": "list"})
    first_id, last_id = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return _add_missing(listing, {"has_more": False}) | {"first_id": first_id, "last_id": last_id}


def _get_required_fields(protocol: ProtocolName, model_id: str, owner: str) -> Json:
    """Both APIs require a creation time. The epoch means that it is unknown."""
    if protocol == "messages":
        return {
            "type": "model",
            "display_name": model_id,
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
        }
    return {"object": "model", "created": 0, "owned_by": owner}


def _add_missing(fields: Json, defaults: Json) -> Json:
    return fields | {name: value for name, value in defaults.items() if name not in fields}
