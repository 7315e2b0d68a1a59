"""The statistics views, the wait event and EXPLAIN's times."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import wait_until
from harness.plan import Plan
from harness.routes import make_cold, make_warm
from harness.session import PARALLEL

SUM = "SELECT sum(v) FROM t"
TOO_WIDE = "v * 1e17 * 1e17 * 1e17 > 0"
TIMES = ("routing", "reading", "copying", "kernel", "waiting")


def records(db, sql):
    return [json.loads(row) for (row,) in db.rows(f"SELECT to_jsonb(r) FROM ({sql}) AS r")]


def totals(db, table="t"):
    found = records(db, f"SELECT * FROM pg_stat_millrace_tables WHERE relid = '{table}'::regclass")
    return found[0] if found else None


def scans(db, of):
    return records(db, f"SELECT * FROM pg_stat_millrace_scans WHERE {of.pid} IN (pid, leader_pid)")


def open_cursor(db):
    db.set({"millrace.chunk_size": 1})
    db.execute("BEGIN; DECLARE c NO SCROLL CURSOR FOR SELECT id FROM t WHERE v >= 0; FETCH c")


def test_totals_by_route_and_transport(db, numbers):
    assert totals(db) is None
    make_warm(db, "t")
    db.rows(SUM)
    db.set({"millrace.transport": "buffered", "millrace.use_cache": "on"})
    make_cold(db, "t")
    db.rows(SUM)
    db.rows(SUM)
    blocks = db.blocks("t")
    expected = dict.fromkeys(["host_blocks", "direct_blocks", "cached_blocks", "read_by_buffered"], blocks)
    expected |= dict.fromkeys(["bounced_blocks", "read_by_direct", "read_by_p2p", "peer_blocks", "fallback_scans"], 0)
    found = totals(db)
    assert {name: found[name] for name in expected} == expected
    assert found["scans"] == 3 and found["relname"] == "t" and found["last_scan"] > found["stats_since"]
    assert all(found[f"{name}_time"] > 0 for name in ("routing", "reading", "kernel"))


@pytest.mark.parametrize(
    ("sql", "settings"),
    [
        (SUM, PARALLEL),
        (f"SELECT id FROM t WHERE {TOO_WIDE}", {}),
        (f"SELECT count(*) FROM t WHERE {TOO_WIDE}", {}),
        ("SELECT (SELECT sum(v) FROM t WHERE id > g) FROM generate_series(1, 3) AS g", {}),
        ("SELECT count(*) FROM t AS a JOIN t AS b USING (id)", {}),
    ],
)
def test_totals_agree_with_explain(db, numbers, sql, settings):
    db.set(settings)
    plan = db.explain(sql)
    found = totals(db)
    assert plan.in_engine and (TOO_WIDE not in sql or plan.rechecked > 0)
    names = ("direct_blocks", "host_blocks", "cached_blocks", "rechecked_rows")
    assert [found[name] for name in names] == [plan.direct, plan.host, plan.cached, plan.rechecked]


def test_a_scan_that_fails_is_counted_and_no_longer_shown(db, numbers):
    for settings in ({}, {**PARALLEL, "parallel_leader_participation": "off"}):
        db.set({**settings, "millrace.chunk_size": 1})
        assert db.outcome("SELECT id FROM t WHERE 1 / (id - 10000) > 5").sqlstate == "22012"
        assert totals(db)["scans"] >= 1
        assert scans(db, db) == []


def test_reset(db, connect, numbers):
    db.execute("CREATE TABLE u AS SELECT 1 AS v; CREATE ROLE watcher LOGIN")
    db.rows("SELECT (SELECT sum(v) FROM t), (SELECT sum(v) FROM u)")
    watcher = connect(user="watcher")
    assert totals(watcher)["scans"] == 1
    for arguments in ("", "'t'"):
        assert watcher.outcome(f"SELECT pg_stat_millrace_reset({arguments})").sqlstate == "42501"
    db.execute("SELECT pg_stat_millrace_reset('u'), pg_stat_millrace_reset(NULL)")
    assert totals(db) and not totals(db, "u")
    db.execute("SELECT pg_stat_millrace_reset()")
    assert db.rows("TABLE pg_stat_millrace_tables") == []


def test_reset_reaches_partitions(db):
    db.execute("""
        CREATE TABLE whole (v int) PARTITION BY LIST (v);
        CREATE TABLE piece PARTITION OF whole DEFAULT;
        INSERT INTO whole VALUES (1)""")
    db.rows("SELECT sum(v) FROM whole")
    assert totals(db, "piece")
    db.execute("SELECT pg_stat_millrace_reset('whole')")
    assert not totals(db, "piece")


def test_tracking_can_be_turned_off(db, numbers):
    db.set({"track_counts": "off", "track_activities": "off"})
    open_cursor(db)
    assert scans(db, db) == []
    db.execute("COMMIT")
    assert totals(db) is None


def test_the_stalest_table_makes_room_and_scans_without_the_engine_count(new_cluster, connect):
    server = new_cluster({"millrace.max_tracked_tables": 2})
    db = connect(server)
    db.execute("; ".join(f"CREATE TABLE {name} AS SELECT 1 AS v" for name in "abc"))
    for name in "abac":
        db.rows(f"SELECT sum(v) FROM {name}")
    assert db.rows("SELECT relname, scans FROM pg_stat_millrace_tables ORDER BY 1") == [("a", "2"), ("c", "1")]

    db.execute("PREPARE total AS SELECT sum(v) FROM b; EXECUTE total")
    server.reload({"millrace.device": "cuda", "millrace.gpu": 1000})
    wait_until(lambda: "could not start the pg_millrace engine" in server.log(), "the engine to fail")
    assert db.value("EXECUTE total") == "1"
    assert [totals(db, "b")[name] for name in ("scans", "fallback_scans", "host_blocks")] == [1, 1, 2]


@pytest.mark.parametrize("ending", ["CLOSE c", "ROLLBACK", "MOVE ALL c", None])
def test_progress(db, connect, numbers, ending):
    reader = connect()
    open_cursor(reader)
    [early] = scans(db, reader)
    reader.execute("MOVE 10000 c")
    [late] = scans(db, reader)
    assert late["relid"] == db.value("SELECT 't'::regclass::oid") and late["datname"] == "postgres"
    assert 0 < early["blocks_done"] < late["blocks_done"] <= late["blocks_claimed"] <= late["blocks_total"]
    assert late["blocks_done"] == late["direct_blocks"] + late["host_blocks"] and late["blocks_total"] == db.blocks("t")
    reader.execute(ending) if ending else reader.close()
    wait_until(lambda: not scans(db, reader), "the scan to leave the view")


def test_progress_is_hidden_from_other_roles(db, connect, numbers):
    db.execute("CREATE ROLE scanner LOGIN; CREATE ROLE onlooker LOGIN; GRANT SELECT ON t TO scanner")
    scanner, onlooker = connect(user="scanner"), connect(user="onlooker")
    open_cursor(scanner)
    [own] = scans(scanner, scanner)
    [seen] = scans(onlooker, scanner)
    assert own["relid"] and {name for name, value in seen.items() if value is not None} == {"pid", "datid", "datname"}
    db.execute("GRANT pg_read_all_stats TO onlooker")
    assert scans(onlooker, scanner) == [own]


def test_workers_and_the_wait_event_are_shown(db, connect, numbers):
    scanner = connect()
    scanner.set({**PARALLEL, "parallel_leader_participation": "off", "millrace.chunk_size": 1})
    event = "MillraceEngine" if db.connection.info.server_version >= 170000 else "Extension"
    waiting = "SELECT FROM pg_stat_activity WHERE %s IN (pid, leader_pid) AND wait_event = %s"
    with ThreadPoolExecutor() as pool:
        pool.submit(scanner.outcome, "DO 'BEGIN LOOP PERFORM sum(v) FROM t; END LOOP; END'")
        try:
            wait_until(lambda: db.rows(waiting, [scanner.pid, event]), "the wait event")
            wait_until(lambda: any(scan["leader_pid"] for scan in scans(db, scanner)), "a worker's scan")
        finally:
            db.execute("SELECT pg_terminate_backend(%s)", [scanner.pid])
    wait_until(lambda: not scans(db, scanner), "the scans to leave the view")


def test_explain_shows_where_the_time_went(db, numbers):
    def times(options):
        make_cold(db, "t")
        [node] = Plan(json.loads(db.value(f"EXPLAIN ({options}, FORMAT JSON) {SUM}"))[0]["Plan"]).ours
        return {name: node[key] for name in TIMES if (key := f"{name.title()} Time") in node}

    measured = times("ANALYZE, VERBOSE")
    assert tuple(measured) == TIMES and all(measured[name] > 0 for name in TIMES[:-1]), measured
    assert times("ANALYZE") == times("ANALYZE, VERBOSE, TIMING OFF") == times("VERBOSE") == {}
