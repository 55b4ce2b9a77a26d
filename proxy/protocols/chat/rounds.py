"""Merges the rounds of a Chat reply."""

from collections.abc import Collection

from proxy.protocols.chat.reply import is_final_event
from proxy.protocols.chat.tool_calls import ToolCallAccumulator, get_call_name
from proxy.protocols.rounds import RoundMerger
from proxy.utils.exact_json import Json


class ChatRoundMerger(RoundMerger):
    def __init__(self, internal_tools: Collection[str]) -> None:
        super().__init__(internal_tools)
        self._calls = ToolCallAccumulator()
        self._id: str | None = None
        self._detail_offset = self._detail_count = 0

    def starts_internal_call(self, event: Json) -> bool:
        deltas = (choice.get("delta") or {} for choice in event.get("choices") or ())
        calls = (call for delta in deltas for call in delta.get("tool_calls") or ())
        return any(get_call_name(call) in self._internal_tools for call in calls)

    def start_next_round(self) -> None:
        super().start_next_round()
        self._calls, self._detail_offset = ToolCallAccumulator(), self._detail_count

    def feed(self, event: Json) -> list[Json]:
        self._id = self._id or event.get("id")
        event = {**event, "id": self._id} if self._id else event
        if not event.get("choices"):
            if event.get("usage"):
                self._final_events.append(event)
            return [] if event.get("usage") else [event]
        choice = event["choices"][0]
        delta = dict(choice.get("delta") or {})
        if self._round_index:
            delta.pop("role", None)
        if details := delta.get("reasoning_details"):
            delta["reasoning_details"] = list(map(self._renumber_detail, details))
        if calls := [
            client_fragment
            for call in delta.pop("tool_calls", None) or ()
            for client_fragment in self._filter_fragment(call)
        ]:
            delta["tool_calls"] = calls
        if choice.get("finish_reason") or event.get("usage"):
            if not self._has_finish_reason():
                self._final_events = []
            self._final_events.append({**event, "choices": [{**choice, "delta": {}}]})
            event, choice = {**event, "usage": None}, {**choice, "finish_reason": None}
        return [{**event, "choices": [{**choice, "delta": delta}]}] if any(delta.values()) else []

    def _renumber_detail(self, detail: Json) -> Json:
        """Offset `index` by the earlier rounds, because clients join details that share an index."""
        if "index" not in detail:
            return detail
        index = self._detail_offset + detail["index"]
        self._detail_count = max(self._detail_count, index + 1)
        return {**detail, "index": index}

    def _has_finish_reason(self) -> bool:
        return any(map(is_final_event, self._final_events))

    def _filter_fragment(self, fragment: Json) -> list[Json]:
        """Return what the client gets for `fragment`: nothing until its call names a client tool."""
        call = self._calls.add_fragment(fragment)
        if not call or not call.name:
            return []
        is_started = call.position in self._client_indexes
        index = self._get_client_index(call.position, call.name in self._internal_tools)
        return [] if index is None else [{**(fragment if is_started else call.encode_call()), "index": index}]
