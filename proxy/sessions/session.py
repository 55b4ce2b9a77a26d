"""The state of one conversation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from proxy.messages.edits import Edit
from proxy.sessions.settings import SessionSettings
from proxy.sessions.state import CORE_PREFIX, Decode, StageStateMap, StateKey, StateMap, format_type
from proxy.sessions.state_keys import ANCESTORS, SETTINGS
from proxy.sessions.statistics import SessionStatistics
from proxy.sessions.transaction import StateError, get_transaction, use_transaction

StateRow = tuple[str, str, bytes | None]
"""The state name, the key and the JSON value, which is None for a deleted key."""

_DEFAULT_SETTINGS = SessionSettings()


def _decode_json[T](data: bytes, value_type: type[T]) -> T:
    return msgspec.json.decode(data, type=value_type)


class Session:
    def __init__(
        self,
        id: str,
        rows: Iterable[StateRow] = (),
        statistics: SessionStatistics | None = None,
        decode: Decode = _decode_json,
    ) -> None:
        self.id = id
        """Empty for a request that belongs to no conversation. Such a session is never stored."""
        self.statistics = statistics or SessionStatistics()
        self.open_requests: set[object] = set()
        self.prefix_hashes: Sequence[int] = ()
        self.edits: dict[int, tuple[Edit, ...]] | None = None
        """`prefix_hashes` and `edits` describe the last request. Neither is stored."""
        self.shared_message_count: int | None = None
        """For a branch that was just created: how many leading messages its parent also has."""
        self.delegators: Sequence[Session] = ()
        """A subagent's ancestors, from its parent to the user's session. `identify_session` sets it."""
        self.on_shelf_change: Callable[[], None] = lambda: None
        self._decode = decode
        self._load_rows(rows)

    def get_state[T](self, key: StateKey[T]) -> StateMap[T]:
        """Returns state that belongs to the core. Stages call `shelf`."""
        if (state := self._maps.get(key.name)) is None:
            encoded, unsaved_keys = self._encoded[key.name], self._unsaved_keys[key.name]
            state = self._maps[key.name] = StateMap(key.value_type, encoded, unsaved_keys, self._decode)
        return state

    def shelf[T](self, name: str, value_type: type[T]) -> StateMap[T]:
        """Returns a stage's persistent mapping. `value_type` is any value type that msgspec can decode."""
        stored_name = f"{CORE_PREFIX}shelf.{name}" if name.startswith(CORE_PREFIX) else name
        return self._open_shelf(stored_name, value_type)

    def get_builtin_shelf[T](self, name: str, value_type: type[T]) -> StateMap[T]:
        """Like `shelf`, for built-in stages. No name that another stage passes to `shelf` reaches it."""
        return self._open_shelf(f"{CORE_PREFIX}stage.{name}", value_type)

    def _open_shelf[T](self, stored_name: str, value_type: type[T]) -> StateMap[T]:
        if (state := self._maps.get(stored_name)) is None:
            encoded, unsaved_keys = self._encoded[stored_name], self._unsaved_keys[stored_name]
            state = StageStateMap(value_type, encoded, unsaved_keys, self._decode, self.on_shelf_change)
            self._maps[stored_name] = state
        elif state.value_type != value_type:
            raise StateError(
                f"shelf {stored_name!r} is already in use with type {format_type(state.value_type)}, "
                f"so it cannot have type {format_type(value_type)}; use another name"
            )
        return state

    @property
    def settings(self) -> SessionSettings:
        return self.get_state(SETTINGS).get("", _DEFAULT_SETTINGS)

    @settings.setter
    def settings(self, settings: SessionSettings) -> None:
        with use_transaction(None):  # A revision that a client may have seen is never rolled back.
            self.get_state(SETTINGS)[""] = settings

    @property
    def parent_id(self) -> str | None:
        return self.get_state(ANCESTORS).get("parent")

    @property
    def root_id(self) -> str:
        """The ID of the first session that had this session's history: its own, unless it is a branch."""
        return self.get_state(ANCESTORS).get("root", self.id)

    @property
    def delegator_id(self) -> str | None:
        """The ID of the session that started this subagent. None for a user's session or its branch."""
        return self.get_state(ANCESTORS).get("delegator")

    @property
    def root_ancestor(self) -> Session:
        """The user's session at the top of this subagent's tree, or this session itself."""
        return self.delegators[-1] if self.delegators else self

    def increment_counter(self, name: str) -> None:
        counts = self.statistics.counts
        counts[name] = counts.get(name, 0) + 1

        def finish_write(roll_back: bool) -> None:
            counts[name] -= roll_back
            if not counts[name]:
                del counts[name]

        if transaction := get_transaction():
            transaction.writes.append(finish_write)

    def inherit_state(self, parent: Session, shares_history: bool) -> None:
        """Copies the settings that this session has not set, and all other state if `shares_history`."""
        own_settings, self._decode = self.settings, parent._decode
        rows = parent.list_rows() if shares_history else []
        self._load_rows(rows)
        for name, key, _ in rows:
            self._unsaved_keys[name].add(key)
        self.settings = SessionSettings(own_settings.revision, parent.settings.values | own_settings.values)
        ancestors = self.get_state(ANCESTORS)
        ancestors.pop("delegator", None)  # `identify_session` sets it if this session is a subagent.
        ancestors.update(parent=parent.id, root=parent.root_id if shares_history else self.id)

    def list_rows(self) -> list[StateRow]:
        return [(name, key, data) for name, items in self._encoded.items() for key, data in items.items()]

    def list_unsaved_rows(self) -> list[StateRow]:
        for state in self._maps.values():
            if type(state) is StageStateMap:  # `isinstance` is slow for an abstract base class.
                state.save_mutations()
        return [
            (name, key, self._encoded[name].get(key))
            for name, keys in self._unsaved_keys.items()
            for key in keys
        ]

    def mark_saved(self, rows: list[StateRow]) -> None:
        for name, key, data in rows:
            # The value may have changed during the write, even back to the value that was stored before.
            if data == self._encoded[name].get(key):
                self._unsaved_keys[name].discard(key)
            else:
                self._unsaved_keys[name].add(key)

    def _load_rows(self, rows: Iterable[StateRow]) -> None:
        self._maps: dict[str, StateMap[Any]] = {}
        self._encoded: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._unsaved_keys: defaultdict[str, set[str]] = defaultdict(set)
        for name, key, data in rows:
            if data is not None:
                self._encoded[name][key] = data
