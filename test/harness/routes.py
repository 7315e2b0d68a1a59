"""Steers a table's blocks to the host route, the direct route or the cache, without restarting the server.

Table names given here are SQL, so they may be qualified or quoted.
"""

from harness.plan import Plan
from harness.session import FORCED, OFF, Session, difference

ROUTES = ("host", "direct", "cached")

# One row fills a page at this fill factor, and there are more pages than shared buffers.
_TOOLS = """
CREATE SCHEMA harness;
CREATE EXTENSION pg_buffercache SCHEMA harness;
CREATE EXTENSION pg_prewarm SCHEMA harness;
CREATE EXTENSION pg_visibility SCHEMA harness;
CREATE TABLE harness.ballast (filler text) WITH (fillfactor = 10);
INSERT INTO harness.ballast SELECT repeat('x', current_setting('block_size')::int / 12)
FROM generate_series(1, (SELECT setting::int * 5 / 4 FROM pg_settings WHERE name = 'shared_buffers'));
"""

# A table that is not partitioned has no partition tree.
_LEAVES = """
SELECT coalesce(relid, name::regclass) AS leaf FROM unnest(%s::text[]) AS name
LEFT JOIN LATERAL pg_partition_tree(name::regclass) ON true WHERE isleaf IS NOT false
"""


def install_tools(db: Session) -> None:
    """Prepares a database for this module. Standbys get the tools from their primary."""
    db.execute(_TOOLS)


def make_visible(db: Session, *tables: str) -> None:
    """Vacuums and analyzes until every block is all-visible, which a transaction elsewhere may briefly prevent."""
    hidden = f"SELECT count(*) FROM ({_LEAVES}) AS t, harness.pg_visibility_map(leaf) WHERE NOT all_visible"
    for _ in range(50):
        db.execute(f"VACUUM (FREEZE, ANALYZE) {', '.join(tables)}")
        if db.value(hidden, [list(tables)]) == "0":
            return
    raise AssertionError(f"{tables} do not become all-visible: is a snapshot open?")


def make_warm(db: Session, *tables: str) -> None:
    db.execute(f"SELECT harness.pg_prewarm(leaf) FROM ({_LEAVES}) AS t", [list(tables)])


def make_cold(db: Session, *tables: str, evictor: Session | None = None) -> None:
    """Pushes the tables out of shared_buffers, so that their all-visible blocks take the direct route.

    If `db` is in a database without the ballast, `evictor` is a session in one that has it.
    """
    buffers = f"""
        FROM harness.pg_buffercache
        WHERE relforknumber = 0 AND reldatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND relfilenode = ANY (ARRAY(SELECT pg_relation_filenode(leaf) FROM ({_LEAVES}) AS t))"""
    with db.using(OFF):
        for _ in range(50):
            if db.value(f"SELECT count(*) {buffers}", [list(tables)]) == "0":
                return
            if db.connection.info.server_version >= 170000:
                db.execute(f"SELECT harness.pg_buffercache_evict(bufferid) {buffers}", [list(tables)])
            else:
                (evictor or db).execute("SELECT harness.pg_prewarm('harness.ballast') FROM generate_series(1, 2)")
    raise AssertionError(f"{tables} stay in shared_buffers: is a buffer pinned?")


def compare_routes(
    db: Session, sql: str, node: str, *tables: str, routes: tuple[str, ...] = ROUTES, ordered: bool = False
) -> list[Plan]:
    """Asserts that `node` gives PostgreSQL's rows by each route, over all-visible tables. Returns the plans."""
    expected = db.expected(sql)
    assert expected.sqlstate is None, f"{sql}\n{expected}"
    plans = []
    for route in routes:
        with db.using({**FORCED, "millrace.use_cache": route == "cached"}):
            prepare = make_cold if route == "direct" else make_warm
            # For the cache, the first round fills it and the second reads it.
            for _ in range(2 if route == "cached" else 1):
                prepare(db, *tables)
                differs = difference(db.outcome(sql), expected, ordered)
                assert differs is None, f"by the {route} route: {sql}\n{differs}"
            prepare(db, *tables)
            plan = db.explain(sql)
        assert plan.only(node).in_engine, f"the engine did not run {node} for {sql}\n{plan}"
        assert getattr(plan.only(node), route) > 0, f"no block took the {route} route for {sql}\n{plan}"
        plans.append(plan)
    return plans
