"""Which queries the engine gets when nothing is forced, and how their tables come to be cached."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import wait_until
from harness.pause import PAUSE_LOCK
from harness.plan import QUERY
from harness.routes import make_visible

DEFAULTS = {"millrace.force": "off", "millrace.whole_queries": "on", "millrace.use_cache": "on"}
REPORT = """
    SELECT count(DISTINCT l.id), sum(l.units) FROM offers AS o JOIN lines AS l USING (item, seller)
    WHERE o.item < {}"""
FILLERS = "SELECT FROM pg_stat_activity WHERE backend_type = 'pg_millrace filler'"


@pytest.fixture(scope="module", autouse=True)
def _tables(module_db):
    module_db.execute("""
        CREATE TABLE offers AS SELECT g AS item, g * 7 % 4001 AS seller FROM generate_series(1, 20000) AS g;
        CREATE TABLE lines AS SELECT g AS id, item, item * 7 % 4001 AS seller, g % 9 AS units, repeat('x', 200) AS pad
        FROM generate_series(1, 200000) AS g, LATERAL (SELECT g * 7919 % 20000 + 1 AS item) AS i;
        CREATE INDEX ON lines (item, seller);
        ALTER TABLE lines ADD PRIMARY KEY (id)""")
    make_visible(module_db, "offers", "lines")


@pytest.fixture
def db(db):
    db.set(DEFAULTS)
    db.execute("SELECT millrace_evict('lines'), millrace_evict('offers')")
    return db


def cached_columns(db):
    return db.rows("SELECT attname FROM pg_stat_millrace_cache WHERE relid = 'lines'::regclass AND attname <> 'ctid'")


def waiting_report(db):
    """One that would gain only from the cache. The devices differ in how many rows that takes."""
    reports = [REPORT.format(round(1.2**power)) for power in range(20, 50)]
    waiting = [sql for sql in reports if "column cache" in (db.explain(sql, analyze=False).excuse or "")]
    if not waiting:
        pytest.skip("on this device no report over so small a table needs the cache to gain")
    return waiting[len(waiting) // 2]


def test_lookups_stay_postgresqls(db):
    db.execute("SELECT millrace_prewarm('lines'), millrace_prewarm('offers')")
    for condition in ("l.id = 5", "l.item = 7 AND l.seller = 49", "l.id BETWEEN 100 AND 120"):
        sql = f"SELECT count(DISTINCT l.units) FROM lines AS l JOIN lines AS m USING (item, seller) WHERE {condition}"
        assert db.explain(sql).providers == []


def test_a_loop_whose_count_is_doubted_goes_to_the_engine(db):
    db.execute("SELECT millrace_prewarm('lines'), millrace_prewarm('offers')")
    sql = """SELECT count(DISTINCT m.units) FROM offers AS o JOIN lines AS l USING (item, seller)
             JOIN lines AS m ON m.id = l.id + 1 WHERE o.item < 1500"""
    assert any(node["Node Type"] == "Nested Loop" for node in db.explain(sql, analyze=False).nodes)
    outcome, plan = db.traced(sql)
    assert plan.is_whole and outcome == db.expected(sql), plan


def test_a_subquery_that_may_be_skipped_waits_for_a_slow_run(db):
    db.execute("SELECT millrace_prewarm('lines'), millrace_prewarm('offers')")
    sql = """SELECT count(*) FROM offers AS o
             WHERE item > {} OR (SELECT sum(units) FROM lines WHERE seller + 0 = o.seller) > 200"""

    def quick_runs_change_nothing():
        """On a busy machine one may be slow after all."""
        db.execute("SELECT pg_stat_millrace_reset()")
        return all("not yet been seen" in (db.traced(sql.format(0))[1].excuse or "") for _ in range(3))

    wait_until(quick_runs_change_nothing, "quick runs")
    with db.using({"statement_timeout": "300ms"}):
        assert db.outcome(sql.format(19000)).sqlstate == "57014"
    assert db.traced(sql.format(19000))[1].is_whole


def test_a_table_that_would_be_gained_from_gets_cached(db):
    sql = waiting_report(db)
    expected = db.expected(sql)
    db.execute(f"PREPARE report AS {sql}")
    with db.using({"millrace.background_fill": "off"}):
        for _ in range(20):
            assert "column cache" in db.traced("EXECUTE report")[1].excuse
    assert cached_columns(db) == []

    def runs_whole():
        outcome, plan = db.traced("EXECUTE report")
        assert outcome == expected
        return plan.is_whole

    wait_until(runs_whole, "the filler")
    wait_until(lambda: not db.rows(FILLERS), "its end")
    assert sorted(cached_columns(db)) == [("id",), ("item",), ("seller",), ("units",)]
    assert QUERY in db.explain(sql).providers


def test_the_filler_gives_way_to_ddl(db, connect):
    sql, ddl = waiting_report(db), connect()
    db.execute(f"SELECT pg_advisory_lock({PAUSE_LOCK})")
    pause = {"millrace.test_pause": "sampled", "millrace.test_block": 200, "millrace.chunk_size": 8}
    try:
        for name, value in pause.items():
            db.execute(f"ALTER DATABASE postgres SET {name} = '{value}'")
        wait_until(lambda: db.rows(sql) and db.rows(f"{FILLERS} AND wait_event = 'advisory'"), "the filler")
        with ThreadPoolExecutor() as pool:
            locked = pool.submit(ddl.execute, "BEGIN; LOCK lines")
            wait_until(
                lambda: db.rows("SELECT FROM pg_locks WHERE relation = 'lines'::regclass AND NOT granted"), "DDL"
            )
            db.execute("SELECT pg_advisory_unlock_all()")
            locked.result()
    finally:
        db.execute("SELECT pg_advisory_unlock_all(); ALTER DATABASE postgres RESET ALL")
    wait_until(lambda: not db.rows(FILLERS), "its end")
    ddl.execute("COMMIT")
    cached = db.value("SELECT max(blocks) FROM pg_stat_millrace_cache WHERE relid = 'lines'::regclass")
    assert 0 < int(cached) < db.blocks("lines") / 2


def test_a_query_that_left_far_more_rows_to_sort_is_not_tried_again(db):
    db.execute("CREATE TABLE t AS SELECT g AS id, g % 20 AS v, md5(g::text) AS path FROM generate_series(1, 400000) g")
    make_visible(db, "t")
    db.set({"millrace.force": "off", "millrace.use_cache": "on", "millrace.whole_queries": "on"})
    db.execute("SELECT millrace_prewarm('t')")
    sql = "SELECT * FROM t WHERE v / 100 = 0 ORDER BY ascii(path) + id DESC, id LIMIT 20"
    # A scan alone may be tried first.
    assert [db.explain(sql).is_whole for _ in range(4)].count(True) == 1
