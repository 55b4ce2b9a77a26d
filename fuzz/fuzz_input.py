"""Converts the fuzzer's bytes into choices and into mutations of valid JSON."""

import json

EDGE_CASE_VALUES = (
    *(None, True, False, 0, 1, -1, 1.5, 2**70, 1e308, [], {}, [None], [{}], [[]], ["text"], {"type": None}),
    *("", " ", "\ud800", "\0", "é😀", "{", "{}", "[1]", "1e999", "data:", "data:image/png;base64,!"),
    *("user", "assistant", "system", "developer", "tool", "text", "image", "tool_use", "tool_result"),
    *("thinking", "reasoning", "function_call", "function_call_output", "message", "error", "stop"),
    *("/gear max", "/gearbox\nGo on", "[Gearbox] ", "plan_ahead", "understand_image", "a\r\nb"),
)
FIELD_NAMES = (
    *("role", "type", "content", "text", "id", "call_id", "tool_call_id", "tool_calls", "name", "index"),
    *("output", "source", "reasoning", "thinking", "output_config", "effort", "usage", "error", "n"),
    *("system", "instructions", "tools", "tool_choice", "previous_response_id", "conversation", "metadata"),
    *("prompt_cache_key", "dsh_session_log", "cache_control", "max_tokens", "stream", "response_format"),
)


class FuzzInput:
    """A source of choices. After `data` is exhausted, every choice is the first option."""

    def __init__(self, data):
        self._data, self._offset = data, 0

    def consume_bytes(self, count):
        self._offset += count
        return self._data[self._offset - count : self._offset]

    def consume_int(self, limit):
        return int.from_bytes(self.consume_bytes(1 if limit <= 256 else 2)) % limit

    def pick_value(self, choices):
        return choices[self.consume_int(len(choices))]

    def consume_text(self):
        return self.consume_bytes(self.consume_int(24)).decode(errors="ignore")

    def split_chunks(self, data):
        offsets = sorted(self.consume_int(len(data) + 1) for _ in range(self.consume_int(6)))
        ranges = zip([0, *offsets], [*offsets, len(data)], strict=True)
        return [data[start:end] for start, end in ranges if start < end]

    def mutate_bytes(self, data):
        for _ in range(self.consume_int(3)):
            offset = self.consume_int(len(data) + 1)
            data = (
                data[:offset] + self.consume_bytes(self.consume_int(4)) + data[offset + self.consume_int(4) :]
            )
        return data

    def mutate_json(self, value):
        """Return a copy of `value` with up to three entries replaced, removed, added or duplicated."""
        value = _copy_json(value)
        for _ in range(self.consume_int(4)):
            if not (entries := list(_walk_entries(value))):
                break
            (container, key), (source, source_key) = self.pick_value(entries), self.pick_value(entries)
            replacement = _copy_json(
                self.pick_value(
                    (self.pick_value(EDGE_CASE_VALUES),) * 3 + (source[source_key], self.consume_text())
                )
            )
            match self.consume_int(5):
                case 0:
                    del container[key]
                case 1 if isinstance(container, list):
                    container.insert(key, replacement)
                case 1:
                    container[self.pick_value(FIELD_NAMES)] = replacement
                case _:
                    container[key] = replacement
        return value


def _copy_json(value):
    return json.loads(json.dumps(value))


def _walk_entries(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from _walk_entries(value)
