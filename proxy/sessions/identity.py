"""Identifies the session of a request, with or without a session ID from the client."""

from xxhash import xxh3_64_hexdigest

from proxy.sessions.recognition import Recognizer, extends_last_request
from proxy.sessions.registry import SessionRegistry
from proxy.sessions.session import Session
from proxy.sessions.state_keys import ANCESTORS
from proxy.wire.view import View

MAX_ID_LENGTH = 256


async def identify_session(sessions: SessionRegistry, view: View, route: str) -> Session:
    session = await _find_session(sessions, view, route)
    if view.is_subagent and not view.is_auxiliary and not session.delegator_id:
        parent_id = normalize_session_id(view.parent_session_id or "") or session.parent_id
        if parent_id and parent_id != session.id:
            session.get_state(ANCESTORS).update(parent=parent_id, delegator=parent_id)
    if not session.delegators:
        session.delegators = await _load_delegators(sessions, session)
    return session


async def _find_session(sessions: SessionRegistry, view: View, route: str) -> Session:
    if view.is_auxiliary:
        # The request is no conversation, so it only adds to the totals of the one that caused it.
        id = view.session_id if view.purpose == "compaction" else view.parent_session_id or view.session_id
        return await sessions.get_session(normalize_session_id(id)) if id else Session("")
    if view.session_id:
        return await _get_named_session(sessions, view, route, normalize_session_id(view.session_id))
    if not view.message_count:
        return Session("")
    recognizer = Recognizer(sessions, view, route)
    if view.purpose == "side":
        return await recognizer.find_existing_session() or Session("")
    return await recognizer.recognize_session(normalize_session_id(view.cache_key))


def normalize_session_id(id: str) -> str:
    """Returns `id`, or its hash if it is too long or not printable."""
    if len(id) <= MAX_ID_LENGTH and id.isprintable():
        return id
    return f"hashed-{xxh3_64_hexdigest(id.encode(errors='backslashreplace'))}"


async def _get_named_session(sessions: SessionRegistry, view: View, route: str, id: str) -> Session:
    session = await sessions.get_session(id)
    if session.statistics.updated or session.get_state(ANCESTORS):
        return session
    recognizer = Recognizer(sessions, view, route)
    if view.client_adapter.was_recognized_by_history and not view.opening:
        earlier = await recognizer.find_existing_session()
        if earlier and earlier.statistics.prefix and extends_last_request(view, earlier):
            _continue_session(session, earlier)
            return session
    parent_id = view.parent_session_id or (view.log and view.log.parent_session_id)
    if parent_id and normalize_session_id(parent_id) != id:
        parent = await sessions.get_session(normalize_session_id(parent_id))
        session.inherit_state(parent, shares_history=not view.opening)
    elif view.delegated_from and (forked_parent := await recognizer.find_parent()):
        session.inherit_state(forked_parent, shares_history=True)
    return session


def _continue_session(session: Session, earlier: Session) -> None:
    """Copies the pins and the cache state of a conversation that had a generated ID, but not its totals."""
    session.inherit_state(earlier, shares_history=True)
    del session.get_state(ANCESTORS)["parent"]
    for name in ("title", "route", "model", "prefix", "cache_entry", "usage"):
        setattr(session.statistics, name, getattr(earlier.statistics, name))


async def _load_delegators(sessions: SessionRegistry, session: Session) -> list[Session]:
    """The IDs come from clients, so they may form a cycle."""
    chain = [session]
    while (id := chain[-1].delegator_id) and all(id != member.id for member in chain):
        chain.append(await sessions.get_session(id))
    return chain[1:]
