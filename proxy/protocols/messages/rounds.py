"""Merges the rounds of a Messages reply."""

from proxy.protocols.messages.request import get_call_name
from proxy.protocols.rounds import RoundMerger
from proxy.utils.exact_json import Json


class MessagesRoundMerger(RoundMerger):
    _usage: Json

    def starts_internal_call(self, event: Json) -> bool:
        return get_call_name(event.get("content_block") or {}) in self._internal_tools

    def feed(self, event: Json) -> list[Json]:
        if "index" in event:
            index = self._get_client_index(event["index"], self.starts_internal_call(event))
            return [] if index is None else [{**event, "index": index}]
        match event["type"]:
            case "message_start":
                self._usage = event["message"].get("usage") or {}
                return [] if self._round_index else [event]
            case "message_delta" if self._round_index:
                # The client has the first round's input tokens; its context is the last round's.
                usage = {
                    **self._usage,
                    **{k: v for k, v in (event.get("usage") or {}).items() if v is not None},
                }
                self._final_events.append({**event, "usage": usage})
            case "message_delta" | "message_stop":
                self._final_events.append(event)
            case _:
                return [event]
        return []
