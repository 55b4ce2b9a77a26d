"""Groups the fragments of streamed Chat tool calls, for translation, internal tools and history alike."""

from typing import Any

import msgspec

from proxy.protocols.arguments import encode_arguments, is_complete_object
from proxy.utils.errors import UpstreamReplyError
from proxy.utils.exact_json import Json

MAX_CALLS = 1000
"""The limit for one reply. Each fragment is compared with the calls before it."""


class StreamedCall(msgspec.Struct):
    position: int
    """The call's index in the reply."""
    provider_index: Any
    """The `index` of its fragments, which may be missing or shared with other calls."""
    id: str | None = None
    name: str = ""
    argument_fragments: list[str] = []
    fields: Json = {}
    """The first non-empty value of each field, including unknown ones."""

    def encode_call(self) -> Json:
        """Return the call with the arguments received so far."""
        function = {"name": self.name, "arguments": "".join(self.argument_fragments)}
        return {"id": self.id, "type": "function", "function": None} | self.fields | {"function": function}


class ToolCallAccumulator:
    def __init__(self) -> None:
        self.calls: list[StreamedCall] = []

    def add_fragment(self, fragment: Json) -> StreamedCall | None:
        """Return the call that `fragment` starts or extends, or None for an empty fragment of no call."""
        function, index = get_function(fragment), fragment.get("index")
        call_id, name = fragment.get("id") or "", function.get("name") or ""
        arguments = encode_arguments(function.get("arguments"))
        if not (type(call_id) is type(name) is type(arguments) is str):
            raise TypeError("a tool call's `id`, `name` or `arguments` is not a string")
        call = self._find_call(index, call_id, name)
        if call is None:
            if not (call_id or name or arguments):
                return None
            if len(self.calls) == MAX_CALLS:
                raise UpstreamReplyError(f"The provider's reply has more than {MAX_CALLS:,} tool calls")
            call = StreamedCall(len(self.calls), index)
            self.calls.append(call)
        elif not name and len(fragment) == 2 and index is not None and function:
            # Most fragments have only `index` and `function.arguments`.
            call.argument_fragments.append(arguments)
            return call
        call.id = call.id or call_id or None
        if name and not (call.name and any(call.argument_fragments)):
            # A server repeats the name, sends it cumulatively, or splits it across fragments.
            call.name = name if name.startswith(call.name) else call.name + name
        call.argument_fragments.append(arguments)
        for key, value in fragment.items():
            if value and key != "index":
                call.fields.setdefault(key, value)
        return call

    def _find_call(self, index: object, call_id: str, name: str) -> StreamedCall | None:
        """Return the call that a fragment extends. Parallel calls may share or lack an index or ID."""
        if not (call_id or name) and self.calls and self.calls[-1].provider_index == index:
            return self.calls[-1]
        calls = [call for call in self.calls if index in (None, call.provider_index)]
        if not calls:
            return None
        last = calls[-1]
        if call_id and last.id:
            # A new ID without a name starts no call: some servers generate one for every fragment.
            return next((call for call in calls if call.id == call_id), None if name else last)
        if not (name and last.name):
            return last
        if last.id and index is not None and not any(last.argument_fragments):
            return last
        is_new = name != last.name or (not last.id and is_complete_object("".join(last.argument_fragments)))
        return None if is_new else last


def get_function(item: Json) -> Json:
    function = item.get("function") or item.get("custom")
    return function if isinstance(function, dict) else {}


def get_call_name(item: Json) -> str | None:
    return get_function(item).get("name")
