"""Merges several model rounds into one reply for the client, without the calls to internal tools."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from proxy.utils.exact_json import Json


class RoundMerger(ABC):
    """Filters the events of each round. It buffers the final events until `end` is called."""

    def __init__(self, internal_tools: Collection[str]) -> None:
        self._internal_tools = internal_tools
        self._round_index = 0
        self._final_events: list[Json] = []
        self._client_indexes: dict[int, int | None] = {}
        """Maps this round's indexes to the client's indexes, or to None for an internal call."""
        self._client_item_count = 0

    @abstractmethod
    def starts_internal_call(self, event: Json) -> bool: ...

    @abstractmethod
    def feed(self, event: Json) -> list[Json]: ...

    def remove_internal_tools(self, event: Json) -> Json:
        """Return `event` without the definitions of internal tools, which the provider may echo."""
        return event

    def start_next_round(self) -> None:
        self._round_index += 1
        self._final_events, self._client_indexes = [], {}

    def end(self) -> list[Json]:
        return self._final_events

    def _get_client_index(self, index: int, is_internal: bool) -> int | None:
        if index not in self._client_indexes:
            self._client_indexes[index] = None if is_internal else self._client_item_count
            self._client_item_count += not is_internal
        return self._client_indexes[index]
