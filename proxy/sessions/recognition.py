"""Finds the session of a request that has no session id, from its history and its API key."""

import secrets
from collections.abc import Iterable
from itertools import islice

from proxy.sessions import lookup_keys
from proxy.sessions.last_request import LastRequest, Match
from proxy.sessions.lookup_keys import LookupKey
from proxy.sessions.registry import SessionRegistry
from proxy.sessions.session import Session
from proxy.sessions.state_keys import CAPTIONS
from proxy.wire.view import View

# How many lookup keys to try: in memory, where the last step's are, and then in the store.
_MEMORY_KEY_COUNT, _STORE_KEY_COUNT = 24, 512
_FIRST_STEP_COUNT = 32


def extends_last_request(view: View, session: Session) -> bool:
    """Whether `view` continues or repeats the session's last request."""
    prefix = session.statistics.prefix
    if not prefix or view.has_server_history:
        return True
    return (
        prefix.message_count <= view.message_count
        and prefix.position_hash in view.transcript.messages[prefix.message_count - 1].position_hashes
    )


class Recognizer:
    def __init__(self, sessions: SessionRegistry, view: View, route: str) -> None:
        self._sessions = sessions
        self._view = view
        self._route = route

    async def recognize_session(self, preferred_id: str) -> Session:
        """A new conversation gets `preferred_id`, unless that is empty or another conversation has it."""
        view = self._view
        preferred = await self._sessions.get_session(preferred_id) if preferred_id else None
        session = await self._find_by_reply_id() or (
            None if view.has_server_history else await self._find_by_history()
        )
        if not session:
            session = self._claim_session(preferred) if preferred else self._create_session()
        if view.purpose == "main":
            session.statistics.last_request = LastRequest.from_view(view)
        self._sessions.save_lookup_keys(lookup_keys.get_request_keys(view, self._route), session)
        self._sessions.mark_dirty(session)
        return session

    async def find_existing_session(self) -> Session | None:
        """Like `recognize_session`, but creates and changes nothing."""
        view = self._view
        if session := await self._find_by_reply_id():
            return session
        for same_system in (True, False):
            _, candidates = await self._find_candidates(
                lookup_keys.iter_earlier_keys(view, self._route, same_system)
            )
            if candidates:
                return self._select_closest(candidates)
        return await self._find_after_compaction() if view.message_count else None

    async def find_parent(self) -> Session | None:
        """The session whose history a forked subagent's request begins with."""
        _, candidates = await self._find_candidates(lookup_keys.iter_earlier_keys(self._view, self._route))
        return self._select_closest(candidates)

    async def _find_by_reply_id(self) -> Session | None:
        fields = self._view.fields
        ids = filter(
            None, (fields.raw_previous_response_id, fields.previous_response_id, fields.conversation_id)
        )
        _, candidates = await self._find_candidates(
            lookup_keys.get_reply_id_key(self._view, id) for id in ids
        )
        return candidates[0] if candidates else None

    async def _find_by_history(self) -> Session | None:
        view, route = self._view, self._route
        if not view.opening and (session := await self._find_in_memory()):
            return session
        shared_count, candidates = await self._find_candidates(lookup_keys.iter_earlier_keys(view, route))
        if view.opening:
            return next(filter(self._awaits_first_answer, candidates), None)
        if not candidates:
            shared_count, candidates = await self._find_candidates(
                lookup_keys.iter_earlier_keys(view, route, False)
            )
        if session := self._select_closest(candidates):
            if view.purpose != "main" or self._continues_session(session):
                return session
            return self._create_branch(session, shared_count)
        session = await self._find_trimmed_session() or await self._find_after_compaction()
        return self._create_branch(session) if session and view.delegated_from is not None else session

    async def _find_in_memory(self) -> Session | None:
        """Finds the session of a typical step without a database query."""
        keys = islice(lookup_keys.iter_earlier_keys(self._view, self._route), _MEMORY_KEY_COUNT)
        for id in next(filter(None, map(self._sessions.get_recent_ids, keys)), ()):
            session = await self._sessions.get_session(id)
            if self._compare_history(session) is Match.EXACT and self._continues_session(session):
                return session
        return None

    async def _find_trimmed_session(self) -> Session | None:
        """After a client replaces tool output only the oldest keys match, which a long history skips."""
        view = self._view
        if len(view.transcript.step_starts) <= _FIRST_STEP_COUNT:
            return None
        keys = lookup_keys.iter_earlier_keys(
            view, self._route, end=view.transcript.step_starts[_FIRST_STEP_COUNT]
        )
        _, candidates = await self._find_candidates(keys)
        return next(
            (
                session
                for session in candidates
                if self._compare_history(session) is Match.TRIMMED and self._continues_session(session)
            ),
            None,
        )

    async def _find_after_compaction(self) -> Session | None:
        _, by_summary = await self._find_candidates(lookup_keys.get_summary_keys(self._view))
        _, by_tail = await self._find_candidates(lookup_keys.iterate_tail_keys(self._view))
        # The same text from the first message on is no compaction, so the content before the tail differs.
        by_tail = [
            session for session in by_tail if self._compare_history(session) is not Match.DIFFERENT_CONTENT
        ]
        by_both = [session for session in by_summary if session in by_tail]
        return next(iter(by_both or by_summary or by_tail), None)

    async def _find_candidates(self, keys: Iterable[LookupKey]) -> tuple[int, list[Session]]:
        """The `message_count` and the sessions, newest first, of the first of `keys` that has any."""
        for key, ids, is_format_1 in await self._sessions.find_ids(list(islice(keys, _STORE_KEY_COUNT))):
            if is_format_1 and self._view.cache_key:
                continue  # format 1 stored no lookup keys for such a conversation, so they are another's
            candidates = [await self._sessions.get_session(id) for id in ids]
            if is_format_1:
                candidates = list(filter(self._owns_format_1_session, candidates))
            if candidates:
                return key.message_count, candidates
        return 0, []

    def _owns_format_1_session(self, session: Session) -> bool:
        """Format 1 stored no hash of the API key, so the first key that continues a session owns it."""
        last_request, prefix = session.statistics.last_request, session.statistics.prefix
        if last_request and last_request.credential_hash != self._view.credential_hash:
            return False
        captions = session.get_state(CAPTIONS)
        if not (prefix and captions and extends_last_request(self._view, session)):
            return True
        return all(
            image.digest in captions for image in self._view.images if image.message < prefix.message_count
        )

    def _compare_history(self, session: Session) -> Match:
        if last_request := session.statistics.last_request:
            return last_request.compare_history(self._view)
        return Match.EXACT if extends_last_request(self._view, session) else Match.DIFFERENT_TEXT

    def _select_closest(self, candidates: list[Session]) -> Session | None:
        return max(candidates, key=self._compare_history, default=None)

    def _continues_session(self, session: Session) -> bool:
        view, last_request, prefix = self._view, session.statistics.last_request, session.statistics.prefix
        # A forked subagent continues its parent's last request, as the parent itself will.
        if prefix and next(view.find_special_messages("delegation"), -1) >= prefix.message_count:
            return False
        if self._compare_history(session) >= Match.TRIMMED:
            return True
        # A client may replace a request that no model accepted.
        accepted = not last_request or (prefix and prefix.position_hash == last_request.position_hash)
        return not accepted and not session.open_requests and extends_last_request(view, session)

    def _awaits_first_answer(self, session: Session) -> bool:
        """If not, a request with the same first messages starts another conversation."""
        if session.statistics.total.steps or session.open_requests:
            return False
        # A conversation that began with a command continues only if it includes the local answer.
        if not self._view.transcript.step_starts:
            return not session.settings.revision
        last_request = session.statistics.last_request
        return (
            not last_request
            or last_request.message_count <= self._view.newest_step
            or (self._compare_history(session) is Match.EXACT)
        )

    def _claim_session(self, preferred: Session) -> Session:
        view, statistics = self._view, preferred.statistics
        if statistics.last_request:
            is_owner = statistics.last_request.credential_hash == view.credential_hash
            return preferred if is_owner and view.purpose == "compaction" else self._create_session()
        if not statistics.updated:
            return preferred
        # Format 1 stored no lookup keys for a session that a `prompt_cache_key` named.
        if (view.opening and statistics.total.steps) or not self._owns_format_1_session(preferred):
            return self._create_session()
        return preferred if extends_last_request(view, preferred) else self._create_branch(preferred)

    def _create_session(self) -> Session:
        return self._sessions.register_session(Session(f"auto-{secrets.token_hex(6)}"))

    def _create_branch(self, parent: Session, shared_message_count: int | None = None) -> Session:
        branch = self._create_session()
        branch.inherit_state(parent, shares_history=True)
        branch.shared_message_count = shared_message_count
        return branch
