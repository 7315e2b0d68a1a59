"""millrace_explain_summary() has a row for each table, and leads with what costs the query most."""

from typing import NamedTuple

import pytest

from harness.routes import make_cold, make_visible, make_warm
from harness.session import PARALLEL

PARTITIONS = 40


class Line(NamedTuple):
    percent: str | None
    step: str
    relation: str | None
    accelerated: str
    reason: str | None
    remedy: str | None


def summarise(db, sql):
    lines = [Line(*row) for row in db.rows("SELECT * FROM millrace_explain_summary(%s)", [sql])]
    shares = [int(line.percent) for line in lines if line.step != "query"]
    assert shares == sorted(shares, reverse=True) and (not shares or 95 <= sum(shares) <= 104), lines
    for line in lines:
        assert (line.accelerated == "f") == bool(line.reason) == bool(line.remedy), line
    return lines


@pytest.fixture(scope="module", autouse=True)
def tables(module_db):
    module_db.execute("""
        CREATE TABLE kinds AS SELECT g AS v, g % 5 AS kind FROM generate_series(1, 200) AS g;
        CREATE TABLE events (id int, v int) PARTITION BY HASH (id);
        CREATE FUNCTION dear(int) RETURNS int LANGUAGE plpgsql PARALLEL SAFE COST 1000 AS 'BEGIN RETURN $1; END';
        CREATE ROLE outsider LOGIN""")
    for n in range(PARTITIONS):
        bounds = f"MODULUS {PARTITIONS}, REMAINDER {n}"
        module_db.execute(f"CREATE TABLE events{n} PARTITION OF events FOR VALUES WITH ({bounds})")
    module_db.execute("INSERT INTO events SELECT g, g % 200 FROM generate_series(1, 200000) AS g")
    module_db.execute("CREATE TABLE facts AS TABLE events")
    make_visible(module_db, "events", "kinds", "facts")


@pytest.mark.parametrize("whole", ["on", "off"])
@pytest.mark.parametrize("force", ["on", "off"])
def test_a_partitioned_table_is_one_row(db, whole, force):
    db.set({"millrace.whole_queries": whole, "millrace.force": force})
    lines = summarise(db, "SELECT kind, count(*) FROM events JOIN kinds USING (v) GROUP BY 1 ORDER BY 2")
    assert [line.relation for line in lines if line.step == "scan"] == ["events", "kinds"]
    assert len(lines) <= 7 and not any("events0" in (line.relation or "") for line in lines), lines


@pytest.mark.parametrize(
    ("sql", "step"),
    [
        ("SELECT id FROM facts WHERE v > 1 ORDER BY id", "sort"),
        ("SELECT dear(id) FROM facts WHERE v > 1", "expressions"),
        ("SELECT dear(id) FROM events WHERE v > 1", "expressions"),
    ],
)
def test_work_in_the_backend_leads_though_every_step_is_accelerated(db, sql, step):
    db.set({"millrace.whole_queries": "off"})
    steps = db.rows("SELECT DISTINCT accelerated FROM millrace_explain(%s) WHERE step <> 'query'", [sql])
    first = summarise(db, sql)[0]
    assert steps == [("t",)] and (first.step, first.accelerated) == (step, "f") and int(first.percent) > 50


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM kinds WHERE v > (SELECT avg(v) FROM facts)",
        "SELECT (SELECT sum(v) FROM facts)",
        "SELECT count(*) FROM facts, (SELECT * FROM events LIMIT 1) AS one",
    ],
)
def test_a_subquery_counts_once_and_for_what_is_read_of_it(db, sql):
    db.set({"millrace.whole_queries": "off", "millrace.force": "off"})
    assert sum(int(line.percent) for line in summarise(db, sql) if "facts" in (line.relation or "")) > 90


def test_a_parallel_aggregate_keeps_its_cost(db):
    db.set({**PARALLEL, "millrace.whole_queries": "off", "millrace.force": "off"})
    first = summarise(db, "SELECT bit_xor(dear(v)) FROM facts")[0]
    assert (first.step, first.accelerated) == ("aggregate", "f") and "above" not in first.remedy


def test_a_sort_is_blamed_on_what_keeps_the_whole_query_out(db):
    db.set({"millrace.whole_queries": "on"})
    lines = summarise(db, "SELECT id FROM facts WHERE v > 1 AND random() < 2 ORDER BY id")
    by_step = {line.step: line for line in lines}
    assert lines[-1].step == "query" and by_step["sort"].reason.endswith(lines[-1].reason)
    assert by_step["scan"].accelerated == "f" and "random()" in by_step["scan"].reason


@pytest.mark.parametrize("whole", ["on", "off"])
def test_partitions_that_are_held_back_are_counted(db, whole):
    db.set({"millrace.whole_queries": whole, "millrace.use_cache": "off"})
    db.execute("BEGIN; DELETE FROM events7; DELETE FROM events9; ROLLBACK")
    try:
        [scan] = [line for line in summarise(db, "SELECT sum(v) FROM events") if line.step == "scan"]
    finally:
        make_visible(db, "events")
    assert scan.reason.startswith(f"2 of the {PARTITIONS} partitions read are held back: in events"), scan
    assert "all-visible" in scan.reason and scan.remedy in ("Run VACUUM events7.", "Run VACUUM events9.")


def test_a_table_that_the_cache_has_needs_no_vacuum(db):
    db.execute("CREATE TABLE t AS TABLE facts")
    db.set({"millrace.use_cache": "on", "millrace.whole_queries": "off"})

    def scan():
        return next(line for line in summarise(db, "SELECT sum(v) FROM t") if line.step == "scan")

    assert "all-visible" in scan().reason
    db.execute("SELECT millrace_prewarm('t')")
    assert scan().accelerated == "t"


def test_a_whole_query_says_so_last(db):
    db.set({"millrace.whole_queries": "on"})
    lines = summarise(db, "SELECT v FROM kinds EXCEPT SELECT v FROM facts")
    assert [line[1:4] for line in lines] == [("scan", "facts", "t"), ("scan", "kinds", "t"), ("query", None, "t")]


def test_a_query_without_tables_and_one_without_privileges(db, connect):
    assert [line.step for line in summarise(db, "SELECT 1")] == ["other"]
    assert connect(user="outsider").outcome("SELECT millrace_explain_summary('TABLE facts')").sqlstate == "42501"


def test_the_engines_blocks_are_in_our_view_and_not_in_postgresqls(db):
    def reads():
        db.execute("SELECT pg_stat_force_next_flush()")
        [row] = db.rows("""
            SELECT heap_blks_read + heap_blks_hit, coalesce(direct_blocks, 0)
            FROM pg_statio_user_tables LEFT JOIN pg_stat_millrace_tables USING (relid)
            WHERE relid = 'facts'::regclass""")
        return [int(count) for count in row]

    db.set({"millrace.use_cache": "off"})
    make_cold(db, "facts")
    buffered, direct = reads()
    assert db.explain("SELECT sum(v) FROM facts").direct == db.blocks("facts")
    buffered_after, direct_after = reads()
    assert direct_after - direct == db.blocks("facts") and buffered_after - buffered < 10


def test_blocks_from_shared_buffers_are_hits_in_postgresqls_view(db):
    """A table of over a quarter of shared_buffers is read with a ring, and its buffers are found by guessing."""
    hits = "SELECT heap_blks_hit, heap_blks_read FROM pg_statio_user_tables WHERE relid = 'third'::regclass"
    db.execute("""
        CREATE TABLE third AS SELECT repeat('x', 900) AS pad
        FROM generate_series(1, (SELECT setting::int * 8 / 3 FROM pg_settings WHERE name = 'shared_buffers'))""")
    db.set({"millrace.use_cache": "off"})
    make_warm(db, "third", "third")
    db.execute("SELECT pg_stat_force_next_flush()")
    [before] = db.rows(hits)
    assert db.explain("SELECT max(length(pad)) FROM third").host == db.blocks("third")
    db.execute("SELECT pg_stat_force_next_flush()")
    assert db.rows(hits) == [(str(int(before[0]) + db.blocks("third")), before[1])]
