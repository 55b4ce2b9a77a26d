"""Searches, filters and sorts the stored sessions."""

import sqlite3
from typing import NamedTuple

import msgspec

SORT_ORDERS = {
    "recent": "updated DESC",
    "oldest": "updated",
    "cost": "cost DESC, updated DESC",
    "steps": "steps DESC, updated DESC",
}
MAX_SEARCH_LENGTH = 300

_SEARCH_TEXT = "id || ' ' || ifnull(title, '') || ' ' || ifnull(model, '') || ' ' || ifnull(route, '')"
# Session IDs come from clients, so they may form a cycle. UNION terminates on one.
_SUBAGENTS_QUERY = """
    WITH RECURSIVE tree(id) AS (
        SELECT :parent UNION SELECT child.id FROM session_index child JOIN tree ON child.delegator = tree.id
    ) SELECT id FROM tree WHERE id != :parent
"""


class SessionQuery(NamedTuple):
    limit: int
    offset: int = 0
    text: str = ""
    """Each word must occur in the ID, title, model or route, in any letter case."""
    route: str = ""
    client: str = ""
    parent: str = ""
    """Selects this session's subagents, at any depth."""
    is_top_level: bool = False
    """Replaces each matching subagent with the session at the top of its tree."""
    sort: str = "recent"


def find_session_ids(database: sqlite3.Connection, query: SessionQuery) -> list[str]:
    patterns = {f"word{index}": _build_glob(word) for index, word in enumerate(query.text.split())}
    conditions = [f"{_SEARCH_TEXT} GLOB :{name}" for name in patterns]
    conditions += (f"{name} = :{name}" for name in ("route", "client") if getattr(query, name))
    if query.parent:
        conditions.append(f"id IN ({_SUBAGENTS_QUERY})")
    condition = " AND ".join(conditions) or "true"
    if query.is_top_level:
        condition = f"""
            NOT EXISTS (SELECT 1 FROM session_index parent WHERE parent.id = session_index.delegator)
            AND ({condition} OR id IN (
                WITH RECURSIVE ancestors(ancestor) AS (
                    SELECT delegator FROM session_index WHERE delegator IS NOT NULL AND {condition}
                    UNION SELECT delegator FROM session_index JOIN ancestors ON id = ancestor
                ) SELECT ancestor FROM ancestors
            ))
        """
    statement = f"""
        SELECT id FROM session_index WHERE {condition}
        ORDER BY {SORT_ORDERS[query.sort]}, id LIMIT :limit OFFSET :offset
    """
    return [id for (id,) in database.execute(statement, query._asdict() | patterns)]


def find_subagent_ids(database: sqlite3.Connection, session_id: str) -> list[str]:
    return [id for (id,) in database.execute(_SUBAGENTS_QUERY, {"parent": session_id})]


def count_subagents(database: sqlite3.Connection, session_ids: list[str]) -> dict[str, int]:
    """Omits the sessions that have no subagent."""
    query = """
        WITH RECURSIVE tree(root, id) AS (
            SELECT value, value FROM json_each(?)
            UNION SELECT root, child.id FROM session_index child JOIN tree ON child.delegator = tree.id
        ) SELECT root, count(*) FROM tree WHERE id != root GROUP BY root
    """
    return dict(database.execute(query, (msgspec.json.encode(session_ids).decode(),)))


def _build_glob(word: str) -> str:
    """LIKE would ignore the case of ASCII letters only."""

    def build_character_class(character: str) -> str:
        variants = {text for text in (character, character.lower(), character.upper()) if len(text) == 1}
        return f"[{''.join(variants)}]" if len(variants) > 1 or character in "*?[" else character

    return f"*{''.join(map(build_character_class, word))}*"
