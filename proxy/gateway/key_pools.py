"""Selects the API key of each upstream request, and tries the next key if the provider rejects one."""

import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from proxy.pipeline.reply import Reply
from proxy.providers.api_keys import ApiKey
from proxy.providers.availability import parse_retry_after
from proxy.providers.upstream import Upstream
from proxy.sessions.registry import SessionRegistry
from proxy.sessions.session import Session
from proxy.sessions.state import StateKey
from proxy.sessions.transaction import use_transaction

KeyFailure = Literal["rate_limited", "exhausted", "rejected"]

DEFAULT_COOLDOWN_SECONDS: dict[KeyFailure, float] = {"rate_limited": 30, "exhausted": 300, "rejected": 300}
_FAILURES_BY_STATUS: dict[int, KeyFailure] = {401: "rejected", 402: "exhausted", 429: "rate_limited"}

KEY_AFFINITY = StateKey("gearbox.key_affinity", int)
"""A sequence number by the salted hash of a key. A session uses the key of a pool that has the highest."""


class Cooldown(NamedTuple):
    failure: KeyFailure
    end_time: float


class KeyPools:
    def __init__(self, sessions: SessionRegistry) -> None:
        self._sessions = sessions
        self._cooldowns: dict[tuple[str, str], Cooldown] = {}
        """By base URL and key value, so that a cooldown survives a config reload."""
        self._session_counters: dict[tuple[ApiKey, ...], count[int]] = {}
        self._key_hashes: WeakKeyDictionary[Upstream, list[str]] = WeakKeyDictionary()

    def get_cooldown(self, upstream: Upstream, key: ApiKey) -> Cooldown | None:
        cooldown = self._cooldowns.get((upstream.url, key.value))
        return cooldown if cooldown and cooldown.end_time > time.time() else None

    async def send_with_keys(
        self,
        upstream: Upstream,
        send: Callable[[ApiKey | None], Awaitable[Reply]],
        session: Session | None = None,
        *,
        is_conversation: bool = False,
    ) -> Reply:
        """Calls `send` with one key after another, or once with None if `upstream` has no key.

        Only a request with `is_conversation` moves `session`, since the provider caches no other for it.
        """
        if not (keys := upstream.usable_keys):
            return await send(None)
        session = session if session and session.id else None
        first_index = await self._select_key_index(upstream, keys, session)
        failures: list[tuple[Cooldown, Reply]] = []
        for key in (*keys[first_index:], *keys[:first_index]):
            earlier_cooldown = self.get_cooldown(upstream, key)
            if failures and earlier_cooldown:
                continue
            reply = await send(key)
            if cooldown := _derive_cooldown(reply):
                self._cooldowns[upstream.url, key.value] = cooldown
                failures.append((cooldown, reply))
                continue
            # A cooldown that began during the call is newer than this success.
            if reply.ok and is_conversation and self.get_cooldown(upstream, key) is earlier_cooldown:
                self._cooldowns.pop((upstream.url, key.value), None)
            if reply.ok and failures and session and is_conversation:
                await self._save_affinity(session, await self._hash_key(key))
            return reply
        # Unlike a 401, the other failures allow a fallback route and a retry by the client.
        return min(failures, key=lambda item: (item[0].failure == "rejected", item[0].end_time))[1]

    async def _select_key_index(
        self, upstream: Upstream, keys: tuple[ApiKey, ...], session: Session | None
    ) -> int:
        """A session keeps its key during a cooldown that another caused, since that key has its cache."""
        if not session:
            return self._list_available_indexes(upstream, keys)[0]
        if not (hashes := self._key_hashes.get(upstream)):
            hashes = self._key_hashes[upstream] = [await self._hash_key(key) for key in keys]
        for owner in (session, *session.delegators):
            affinity = owner.get_state(KEY_AFFINITY)
            if known_hashes := [key_hash for key_hash in affinity if key_hash in hashes]:
                index = hashes.index(max(known_hashes, key=affinity.__getitem__))
                if owner is session:
                    return index
                break
        else:
            indexes = self._list_available_indexes(upstream, keys)
            # A conversation that began on this upstream before its key was recorded has used the first key.
            prefix = session.statistics.prefix
            is_new = not (prefix and prefix.target.startswith(f"{upstream.url} "))
            offset = next(self._session_counters.setdefault(keys, count())) if is_new else 0
            index = indexes[offset % len(indexes)]
        await self._save_affinity(session, hashes[index])
        return index

    def _list_available_indexes(self, upstream: Upstream, keys: tuple[ApiKey, ...]) -> list[int]:
        """The keys without a cooldown, or else the key whose cooldown ends first."""
        cooldowns = [self.get_cooldown(upstream, key) for key in keys]
        end_times = [cooldown.end_time if cooldown else 0 for cooldown in cooldowns]
        earliest = min(end_times)
        return [index for index, end_time in enumerate(end_times) if end_time == earliest]

    async def _hash_key(self, key: ApiKey) -> str:
        return f"{await self._sessions.hash_credential(key.value):x}"

    async def _save_affinity(self, session: Session, key_hash: str) -> None:
        affinity = session.get_state(KEY_AFFINITY)
        with use_transaction(None):  # A stage that fails after `call_route` has still used the key.
            affinity[key_hash] = max(affinity.values(), default=0) + 1
        await self._sessions.commit(session)


def _derive_cooldown(reply: Reply) -> Cooldown | None:
    """Returns None unless `reply` is a failure that another key may avoid."""
    is_exhausted = reply.provider_error and reply.provider_error.is_quota_exhausted
    failure: KeyFailure | None = "exhausted" if is_exhausted else _FAILURES_BY_STATUS.get(reply.status)
    if not failure:
        return None
    seconds = parse_retry_after(reply.headers)
    return Cooldown(
        failure, time.time() + (DEFAULT_COOLDOWN_SECONDS[failure] if seconds is None else seconds)
    )
