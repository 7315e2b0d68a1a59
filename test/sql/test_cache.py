"""The column cache: what it holds, and that it is never stale."""

import pytest

from harness.cluster import wait_until
from harness.plan import AGGREGATE, SCAN
from harness.routes import make_cold, make_visible, make_warm
from harness.session import difference

pytestmark = pytest.mark.usefixtures("numbers")
QUERY = "SELECT count(*), sum(id), sum(v) FROM t WHERE v < 50"


@pytest.fixture(autouse=True)
def use_cache(db):
    db.set({"millrace.use_cache": "on"})


def held(db, table="t"):
    """The blocks, bytes and hits of each cached column."""
    sql = """SELECT attname, sum(blocks), sum(bytes), sum(hits) FROM pg_stat_millrace_cache
             WHERE relid = %s::regclass AND attname <> 'ctid' GROUP BY 1"""
    return {name: tuple(map(int, counts)) for name, *counts in db.rows(sql, [table])}


def fill(db):
    assert db.compare(QUERY, AGGREGATE).cached == db.blocks("t")


@pytest.mark.parametrize(("prepare", "route"), [(make_cold, "direct"), (make_warm, "host")])
def test_one_scan_fills_and_every_connection_hits(db, connect, prepare, route):
    prepare(db, "t")
    blocks = db.blocks("t")
    assert getattr(db.explain(QUERY), route) == blocks
    filled = held(db)
    assert set(filled) == {"id", "v"}
    assert all(count == blocks and 0 < size < 20000 * 16 for count, size, _ in filled.values())
    other = connect()
    other.set({"millrace.use_cache": "on"})
    fill(other)
    assert held(db)["v"][2] > filled["v"][2]


def test_only_columns_in_use_are_kept(db):
    assert db.compare("SELECT sum(v) FROM t", AGGREGATE).cached > 0
    assert set(held(db)) == {"v"}
    assert db.explain(QUERY).cached == 0
    fill(db)


def test_use_cache_off_neither_fills_nor_reads(db):
    with db.using({"millrace.use_cache": "off"}):
        assert db.compare(QUERY, AGGREGATE).cached == 0 and not held(db)
    fill(db)
    db.set({"millrace.use_cache": "off"})
    assert db.explain(QUERY).cached == 0


@pytest.mark.parametrize("vacuum", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO t VALUES (-5, 1)",
        "UPDATE t SET v = 3 WHERE id % 997 = 0",
        "DELETE FROM t WHERE id BETWEEN 300 AND 900",
        "DELETE FROM t WHERE id > 5000",
        "BEGIN; UPDATE t SET v = 0; ROLLBACK",
        "TRUNCATE t; INSERT INTO t SELECT g, g % 7 FROM generate_series(1, 20000) AS g",
        "ALTER TABLE t ALTER v TYPE int8 USING v + 1",
        "ALTER TABLE t DROP v, ADD v int DEFAULT 4",
        "ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME id TO v; ALTER TABLE t RENAME x TO id",
        "SELECT harness.pg_truncate_visibility_map('t'); UPDATE t SET v = 3 WHERE id = 77",
        "VACUUM FULL t",
    ],
)
def test_changes_between_queries_are_seen(db, change, vacuum):
    fill(db)
    db.execute(change)
    if vacuum:
        make_visible(db, "t")
    for _ in range(2):
        assert db.compare(QUERY, AGGREGATE).blocks == db.blocks("t")


def test_truncation_by_vacuum_and_regrowth(db):
    fill(db)
    db.execute("DELETE FROM t WHERE id > 1000")
    make_visible(db, "t")
    db.execute("INSERT INTO t SELECT -g, g % 9 FROM generate_series(1, 19000) AS g")
    make_visible(db, "t")
    db.compare(QUERY, AGGREGATE)


def test_cached_and_fresh_blocks_mix(db):
    db.set({"millrace.use_journal": "off"})
    db.execute("INSERT INTO t SELECT g, 1 FROM generate_series(1, 1000) AS g")
    plan = db.compare("SELECT ctid, id FROM t WHERE v = 1", SCAN, ordered=True)
    assert plan.cached > 0 and plan.host > 0 and plan.blocks == db.blocks("t")


def test_older_and_uncommitted_snapshots(db, connect):
    old = connect()
    old.set({"millrace.use_cache": "on"})
    fill(db)
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = old.rows(QUERY)
    db.execute("BEGIN; UPDATE t SET v = 0 WHERE id < 3000")
    db.compare(QUERY, AGGREGATE)
    assert old.rows(QUERY) == before
    db.execute("COMMIT")
    db.execute("VACUUM t")
    db.compare(QUERY, AGGREGATE)
    assert old.rows(QUERY) == before != db.rows(QUERY)


@pytest.mark.parametrize("qual", ["id < 1", "id <= 1", "id >= 20000", "id > 20000", "id = 9999", "NOT id < 19999"])
def test_filters_at_the_bounds_of_ranges(db, qual):
    db.set({"millrace.chunk_size": "64kB"})
    assert db.compare(f"SELECT id FROM t WHERE {qual}", SCAN).cached == db.blocks("t")


def test_values_that_cannot_be_stored_are_never_skipped(db):
    db.execute("CREATE TABLE u AS SELECT id, CASE id WHEN 7 THEN 1e50 WHEN 8 THEN 'NaN' ELSE v END AS n FROM t")
    make_visible(db, "u")
    plan = db.compare("SELECT id FROM u WHERE n > 1000", SCAN)
    assert plan.cached == db.blocks("u") and plan.rechecked == 2


def test_a_dimension_is_cached_too(db):
    db.execute("CREATE TABLE d AS SELECT g AS v, g % 3 AS kind FROM generate_series(1, 2000) AS g")
    make_visible(db, "d")
    plan = db.compare("SELECT kind, sum(id) FROM t JOIN d USING (v) GROUP BY kind", AGGREGATE)
    assert plan.cached == db.blocks("t") + db.blocks("d")


def test_prewarm_and_evict(db):
    db.execute("SELECT millrace_prewarm('t')")
    assert db.explain(QUERY).cached == db.blocks("t")
    db.execute("SELECT millrace_evict('t')")
    assert not held(db)
    assert db.explain(QUERY).cached == 0


def test_prewarm_refuses_what_is_not_a_table(db):
    db.execute("CREATE VIEW w AS TABLE t")
    assert db.outcome("SELECT millrace_prewarm('w')").sqlstate == "42809"


def test_a_dropped_table_is_forgotten(db):
    def total():
        return int(db.value("SELECT coalesce(sum(bytes), 0) FROM pg_stat_millrace_cache"))

    fill(db)
    rest = total() - sum(size for _, size, _ in held(db).values())
    db.execute("DROP TABLE t")
    wait_until(lambda: total() <= rest, "the cache to shrink", 10)


def test_a_tiny_cache_keeps_a_stable_part_and_zero_turns_it_off(new_cluster, connect):
    server = new_cluster({"millrace.cache_size": "2MB"})
    db = connect(server)
    db.set({"millrace.use_cache": "on", "millrace.chunk_size": "256kB"})
    db.execute("CREATE TABLE t AS SELECT hashint8extended(g, 1) AS id, g % 100 AS v FROM generate_series(1, 500000) g")
    make_visible(db, "t")
    cached = [db.compare(QUERY, AGGREGATE).cached for _ in range(3)]
    assert 0 < cached[1] == cached[2] < db.blocks("t")
    assert sum(size for _, size, _ in held(db).values()) <= 2 << 20

    engine = server.engine_pid()
    server.reload({"millrace.cache_size": 0})
    server.wait_for_engine(other_than=engine)
    assert db.compare(QUERY, AGGREGATE).cached == 0 and not held(db)


@pytest.mark.parametrize("stored", ["inline", "out of line"])
@pytest.mark.usefixtures("cpu_device")
def test_the_cpu_device_decodes_as_it_reads(db, stored):
    db.execute("""
        CREATE TABLE mixed AS
        SELECT n AS id, nullif(n % 50, 7)::bigint * CASE WHEN n % 999 = 0 THEN 1e12::bigint ELSE 1 END AS big,
               (n * 1.37 - 9000)::numeric(12, 2) AS price, n / 7.0::float8 AS ratio, n / 3.0 AS wide,
               CASE WHEN n % 200 = 0 THEN repeat('long', 1000) ELSE 'tag ' || n % 5 END AS tag,
               jsonb_build_object('k', n % 3) AS doc
        FROM generate_series(1, 20000) AS n""")
    if stored == "out of line":
        db.execute("INSERT INTO mixed (tag) SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) AS n")
    make_visible(db, "mixed")
    make_cold(db, "mixed")
    db.set({"millrace.transport": "buffered"})
    sql = "SELECT tag, doc ->> 'k', sum(id), sum(big), sum(price), max(ratio), sum(wide) FROM mixed GROUP BY 1, 2"
    outcome, plan = db.traced(sql)
    assert difference(outcome, db.expected(sql)) is None
    assert plan.direct == db.blocks("mixed")
    assert plan.decoded == (plan.direct if stored == "inline" else 0)
    assert db.compare(sql).cached == db.blocks("mixed")


@pytest.mark.parametrize("late", ["doc @> (SELECT '{\"k\": 1}'::jsonb)", "v < (SELECT 50)"])
def test_a_late_value_changes_the_program_while_chunks_are_in_flight(db, late):
    """The first changes its columns too, from a document to a path."""
    db.execute("""
        CREATE TABLE docs AS SELECT n AS id, n % 100 AS v, jsonb_build_object('k', n % 3) AS doc
        FROM generate_series(1, 150000) AS n""")
    make_visible(db, "docs")
    make_cold(db, "docs")
    for block in range(0, db.blocks("docs"), 16):
        db.execute(f"SELECT harness.pg_prewarm('docs', 'buffer', 'main', {block}, {block})")
    db.set({"millrace.chunk_size": "256kB", "millrace.transport": "buffered"})
    assert db.compare(f"SELECT count(*), sum(v) FROM docs WHERE CASE WHEN id > 60000 THEN {late} ELSE true END").cached
    assert db.compare("""SELECT count(*), sum(v) FROM docs WHERE doc @> '{"k": 1}'""").cached
