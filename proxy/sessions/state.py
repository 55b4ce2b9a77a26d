"""Typed, persistent state of a session."""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import msgspec

from proxy.sessions.transaction import StateError, get_transaction

CORE_PREFIX = "gearbox."

Decode = Callable[[bytes, Any], Any]
"""Decodes JSON as the given type, and returns None if the value is damaged."""


@dataclass(frozen=True)
class StateKey[T]:
    """Identifies a `StateMap`. `name` is stored, so changing it needs a migration."""

    name: str
    value_type: type[T]


@dataclass(eq=False, slots=True)
class _UndoEntry:
    previous: bytes | None


class StateMap[T](MutableMapping[str, T]):
    """A mapping that tracks its changes for the store. The core assigns values and never mutates them."""

    def __init__(
        self, value_type: type[T], encoded: dict[str, bytes], unsaved_keys: set[str], decode: Decode
    ) -> None:
        """`encoded` and `unsaved_keys` belong to the session, and this map updates them."""
        self.value_type = value_type
        self.overwrite_count = 0
        """How often an existing key was changed, deleted or rolled back."""
        self._encoded = encoded
        self._unsaved_keys = unsaved_keys
        self._decode = decode
        self._values: dict[str, T] = {}
        self._undo_stacks: dict[str, list[_UndoEntry]] = {}
        """The writes of open transactions for each key, oldest first."""
        for key, data in list(encoded.items()):
            if (value := decode(data, value_type)) is not None or data == b"null":
                self._values[key] = value
            else:
                del encoded[key]
                unsaved_keys.discard(key)

    def __getitem__(self, key: str) -> T:
        return self._values[key]

    @overload
    def get(self, key: str, /) -> T | None: ...
    @overload
    def get[D](self, key: str, /, default: T | D) -> T | D: ...
    def get(self, key: str, /, default: object = None) -> object:
        """The inherited method raises and catches a `KeyError` for each missing key, which is slow."""
        return self._values.get(key, default)

    def __setitem__(self, key: str, value: T) -> None:
        self._write(key, msgspec.json.encode(value))
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        del self._values[key]
        self._write(key, None)

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._values!r})"

    def _write(self, key: str, data: bytes | None) -> None:
        # An equal value is a write too: the rollback of a concurrent request must not remove it.
        if transaction := get_transaction():
            entry = _UndoEntry(self._encoded.get(key))
            self._undo_stacks.setdefault(key, []).append(entry)
            transaction.writes.append(partial(self._finish_write, key, entry))
        else:
            self._undo_stacks.pop(key, None)
        self._set_encoded(key, data)

    def _finish_write(self, key: str, entry: _UndoEntry, roll_back: bool) -> None:
        stack = self._undo_stacks.get(key, [])
        if entry not in stack:
            return  # A later write has been committed.
        index = stack.index(entry)
        if not roll_back:
            del stack[:index]
        elif entry is stack[-1]:
            self._set_encoded(key, entry.previous)
            self._reload_value(key)
        else:
            stack[index + 1].previous = entry.previous
        stack.remove(entry)
        if not stack:
            del self._undo_stacks[key]

    def _set_encoded(self, key: str, data: bytes | None) -> None:
        if data != self._encoded.get(key):
            self.overwrite_count += key in self._encoded
            self._unsaved_keys.add(key)
            if data is None:
                del self._encoded[key]
            else:
                self._encoded[key] = data

    def _reload_value(self, key: str) -> None:
        if key in self._encoded:
            self._values[key] = self._decode(self._encoded[key], self.value_type)
        else:
            self._values.pop(key, None)


class StageStateMap[T](StateMap[T]):
    """Also validates each write, and detects in-place mutation of the values that a stage has accessed."""

    def __init__(
        self,
        value_type: type[T],
        encoded: dict[str, bytes],
        unsaved_keys: set[str],
        decode: Decode,
        on_change: Callable[[], None],
    ) -> None:
        super().__init__(value_type, encoded, unsaved_keys, decode)
        self._on_change = on_change
        self._accessed_keys: set[str] = set()
        """The mutable values that were accessed outside a transaction, as in a tool handler."""

    def __getitem__(self, key: str) -> T:
        value = self._values[key]
        self._watch_value(key, value)
        return value

    @overload
    def get(self, key: str, /) -> T | None: ...
    @overload
    def get[D](self, key: str, /, default: T | D) -> T | D: ...
    def get(self, key: str, /, default: object = None) -> object:
        return self[key] if key in self._values else default

    def __setitem__(self, key: str, value: T) -> None:
        self._write(key, self._encode_item(key, value))
        self._values[key] = value
        self._watch_value(key, value)

    def save_mutations(self) -> None:
        while self._accessed_keys:
            with suppress(StateError):
                self._save_mutation(self._accessed_keys.pop())

    def _watch_value(self, key: str, value: T) -> None:
        if isinstance(value, str | int | float):
            return
        if transaction := get_transaction():
            transaction.mutation_checks[id(self), key] = partial(self._save_mutation, key)
        else:
            self._accessed_keys.add(key)
            self._on_change()

    def _set_encoded(self, key: str, data: bytes | None) -> None:
        super()._set_encoded(key, data)
        if self._unsaved_keys:
            self._on_change()

    def _save_mutation(self, key: str) -> None:
        if key not in self._values:
            return
        with suppress(TypeError, ValueError):
            if msgspec.json.encode(self._values[key]) == self._encoded[key]:
                return
        try:
            self._write(key, self._encode_item(key, self._values[key]))
        except StateError:
            self._reload_value(key)
            raise

    def _encode_item(self, key: str, value: T) -> bytes:
        """Raises `StateError` for an item that could not be loaded after a restart."""
        try:
            str.encode(key)
            data = msgspec.json.encode(value)
            msgspec.json.decode(data, type=self.value_type)
        except (TypeError, ValueError, msgspec.DecodeError) as error:
            expected, actual = format_type(self.value_type), format_type(type(value))
            raise StateError(
                f"a shelf needs a str key and a JSON-serializable {expected} value, "
                f"but got a {format_type(type(key))} key and a {actual} value"
            ) from error
        return data


def format_type(value_type: object) -> str:
    return value_type.__name__ if isinstance(value_type, type) else str(value_type)
