"""The part of migration 2 that makes sessions searchable. Triggers keep `session_index` current."""


def _build_upsert(source: str) -> str:
    return f"""
        INSERT INTO session_index (id, updated, title, route, model, client, steps, cost)
        SELECT id, updated, json_extract(document, '$.title'), json_extract(document, '$.route'),
            json_extract(document, '$.model'), json_extract(document, '$.client'),
            json_extract(document, '$.total.steps'),
            coalesce(json_extract(document, '$.total.cost'), 0)
                + coalesce(json_extract(document, '$.subagent_usage.cost'), 0)
        FROM (
            SELECT id, updated,
                CASE WHEN json_valid(CAST(progress AS TEXT)) THEN CAST(progress AS TEXT) END AS document
            FROM {source}
        ) WHERE true
        ON CONFLICT DO UPDATE SET (updated, title, route, model, client, steps, cost) = (
            excluded.updated, excluded.title, excluded.route, excluded.model, excluded.client,
            excluded.steps, excluded.cost
        );
    """


MIGRATION_SCRIPT = f"""
    UPDATE sessions SET progress = CAST(json_set(CAST(progress AS TEXT), '$.client', (
        SELECT json_extract(CAST(record AS TEXT), '$.client') FROM requests
        WHERE session = sessions.id AND json_valid(CAST(record AS TEXT)) ORDER BY requests.id LIMIT 1
    )) AS BLOB) WHERE json_valid(CAST(progress AS TEXT));
    -- A search of `sessions` itself would parse the statistics of every session.
    CREATE TABLE session_index (
        id TEXT PRIMARY KEY, updated REAL NOT NULL, title TEXT, route TEXT, model TEXT, client TEXT,
        steps INTEGER, cost REAL, delegator TEXT
    ) WITHOUT ROWID;
    CREATE INDEX sessions_by_delegator ON session_index (delegator) WHERE delegator IS NOT NULL;
    {_build_upsert("sessions")}
    CREATE TRIGGER index_session AFTER INSERT ON sessions BEGIN
        {_build_upsert("(SELECT new.id AS id, new.updated AS updated, new.progress AS progress)")}
    END;
    CREATE TRIGGER index_delegator AFTER INSERT ON pins
    WHEN new.shelf = 'gearbox.ancestors' AND new.key = 'delegator' BEGIN
        UPDATE session_index SET delegator = json_extract(CAST(new.value AS TEXT), '$')
            WHERE id = new.session;
    END;
    CREATE TRIGGER delete_session_state AFTER DELETE ON sessions BEGIN
        DELETE FROM session_index WHERE id = old.id;
        DELETE FROM pins WHERE session = old.id;
    END;
    -- A deleted session that continues under the same ID keeps the amount that counts against its budget.
    CREATE TABLE deleted_session_charges (id_hash BLOB PRIMARY KEY, time REAL NOT NULL, usd REAL NOT NULL);
"""
