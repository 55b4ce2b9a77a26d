"""The tables of totals by day and by minute. The deletion of records does not change them."""

COUNTERS = {
    "requests": "count(*)",
    "failed": "sum(failed)",
    "stopped": "count(*) FILTER (WHERE json_extract(document, '$.outcome') = 'left')",
    "model_calls": "sum(model_calls)",
    "model_calls_avoided": "sum(planned)",
    "cache_misses": "sum(missed)",
    "fresh_tokens": "sum(fresh) FILTER (WHERE model_calls)",
    "cached_tokens": "sum(cached) FILTER (WHERE model_calls)",
    "output_tokens": "sum(output) FILTER (WHERE model_calls)",
    "cost": "sum(cost) FILTER (WHERE model_calls)",
    "unpriced_calls": "sum(unpriced_calls)",
    "calls_without_usage": "sum(calls_without_usage)",
    "calls_without_cached_tokens": "sum(calls_without_cached_tokens)",
}
"""The SQL expression of each column. `stopped` is the part of `failed` in which the client disconnected."""

_UPDATE_CLAUSE = ", ".join(
    f"{name} = coalesce({name} + excluded.{name}, {name}, excluded.{name})" for name in COUNTERS
)
_COLUMN_DEFINITIONS = ", ".join(f"{name} {'REAL' if name == 'cost' else 'INTEGER'}" for name in COUNTERS)
_PERIOD_EXPRESSIONS = {
    "daily_totals": "date(time, 'unixepoch', 'localtime')",
    "minute_totals": "CAST(time / 60 AS INT) * 60",
}


def build_totals_query(period_expression: str, condition: str) -> str:
    """Returns the query that sums the requests that meet `condition`, in the columns of a table of totals."""
    return f"""
        SELECT {period_expression}, coalesce(route, '') AS route, coalesce(model, '') AS model,
            coalesce(json_extract(document, '$.client'), '') AS client,
            {", ".join(f"{expression} AS {name}" for name, expression in COUNTERS.items())}
        FROM (
            SELECT *, CASE WHEN json_valid(CAST(record AS TEXT)) THEN CAST(record AS TEXT) END AS document
            FROM requests WHERE {condition}
        ) WHERE true GROUP BY 1, 2, 3, 4
    """


def build_totals_statements(last_counted_id: int) -> list[str]:
    """Returns the statements that add the requests after `last_counted_id` to the tables of totals."""
    return [
        f"""INSERT INTO {table} {build_totals_query(expression, f"id > {last_counted_id}")}
            ON CONFLICT DO UPDATE SET {_UPDATE_CLAUSE};"""
        for table, expression in _PERIOD_EXPRESSIONS.items()
    ]


MIGRATION_SCRIPT = f"""
    -- `day` is the local date. An unknown model or client is '', and an unknown sum is null.
    CREATE TABLE daily_totals (
        day TEXT NOT NULL, route TEXT NOT NULL, model TEXT NOT NULL, client TEXT NOT NULL,
        {_COLUMN_DEFINITIONS}, PRIMARY KEY (day, route, model, client)
    ) WITHOUT ROWID;
    -- `minute` is a Unix time. This table serves the periods that do not start at the server's midnight.
    CREATE TABLE minute_totals (
        minute INTEGER NOT NULL, route TEXT NOT NULL, model TEXT NOT NULL, client TEXT NOT NULL,
        {_COLUMN_DEFINITIONS}, PRIMARY KEY (minute, route, model, client)
    ) WITHOUT ROWID;
    {"".join(build_totals_statements(0))}
    -- The amount that counts against a route's budget. It includes estimates and other routes' calls.
    CREATE TABLE daily_charges (
        day TEXT NOT NULL, route TEXT NOT NULL, usd REAL NOT NULL, PRIMARY KEY (day, route)
    ) WITHOUT ROWID;
    INSERT INTO daily_charges SELECT day, route, total(cost) FROM daily_totals GROUP BY 1, 2;
"""
