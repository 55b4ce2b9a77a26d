"""Merges the rounds of a Responses reply."""

from collections.abc import Collection

from proxy.protocols.responses.reply import is_final_event
from proxy.protocols.responses.request import get_call_name
from proxy.protocols.rounds import RoundMerger
from proxy.utils.exact_json import Json


class ResponsesRoundMerger(RoundMerger):
    def __init__(self, internal_tools: Collection[str]) -> None:
        super().__init__(internal_tools)
        self._output: list[Json] = []
        self._sequence = -1
        self._identity: Json = {}

    def starts_internal_call(self, event: Json) -> bool:
        return get_call_name(event.get("item") or {}) in self._internal_tools

    def remove_internal_tools(self, event: Json) -> Json:
        tools = (event.get("response") or {}).get("tools")
        if not tools:
            return event
        client_tools = [tool for tool in tools if tool.get("name") not in self._internal_tools]
        return {**event, "response": {**event["response"], "tools": client_tools}}

    def feed(self, event: Json) -> list[Json]:
        if "response" in event and not self._identity:
            # The official client rejects a stream whose response ID changes.
            self._identity = {
                key: value for key, value in event["response"].items() if key in ("id", "created_at")
            }
        if is_final_event(event):
            self._final_events.append(event)
            return []
        if "output_index" in event:
            index = self._get_client_index(event["output_index"], self.starts_internal_call(event))
            if index is None:
                return []
            event = {**event, "output_index": index}
            if event["type"] == "response.output_item.done":
                self._output.append(event["item"])
        elif self._round_index and event["type"] in ("response.created", "response.in_progress"):
            return []
        return [self._number_event(event)]

    def end(self) -> list[Json]:
        merged_fields = {**self._identity, "output": self._output}
        return [
            self._number_event({**event, "response": event["response"] | merged_fields})
            for event in self._final_events
        ]

    def _number_event(self, event: Json) -> Json:
        self._sequence += 1
        return {**self.remove_internal_tools(event), "sequence_number": self._sequence}
