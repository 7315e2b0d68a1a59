"""Routes, transports, visibility and the layouts that a heap can have."""

import pytest

from harness.cluster import wait_until
from harness.plan import AGGREGATE, SCAN
from harness.routes import compare_routes, make_cold, make_visible, make_warm
from harness.session import OFF

pytestmark = pytest.mark.usefixtures("numbers")
QUERY = "SELECT id, v FROM t WHERE v < 10"


@pytest.mark.parametrize("chunk_size", [1, 3, "256kB", "16MB"])
def test_every_block_takes_the_expected_route(db, chunk_size):
    db.set({"millrace.chunk_size": chunk_size})
    host, direct, cached = compare_routes(db, QUERY, SCAN, "t", ordered=True)
    assert host.host == host.blocks == direct.direct == direct.blocks == cached.cached == db.blocks("t")
    assert not host.transports and direct.transports and not cached.transports


def test_only_changed_blocks_leave_the_direct_route(db):
    db.execute("DELETE FROM t WHERE id IN (1, 10000)")
    make_cold(db, "t")
    plan = db.explain(QUERY)
    assert (plan.host, plan.direct, plan.bounced) == (2, db.blocks("t") - 2, 0)
    make_cold(db, "t")
    db.compare(QUERY, SCAN, ordered=True)


@pytest.mark.parametrize("transport", ["buffered", "direct"])
def test_named_transport(db, transport):
    db.set({"millrace.transport": transport})
    make_cold(db, "t")
    plan = db.compare(QUERY, SCAN)
    assert (plan.transports, plan.direct) == ({transport}, db.blocks("t"))


@pytest.mark.parametrize("transport", ["p2p", "cufile"])
def test_a_transport_serves_or_says_why_not(db, transport):
    db.set({"millrace.transport": transport})
    make_cold(db, "t")
    outcome = db.outcome(QUERY)
    if outcome.sqlstate:
        assert transport in outcome.message and outcome.sqlstate != "XX000"
    else:
        make_cold(db, "t")
        [used] = db.compare(QUERY, SCAN).transports
        assert used.startswith(transport)
    db.set({"millrace.transport": "auto"})
    db.compare(QUERY, SCAN)


def test_without_checksums(new_cluster, connect):
    db = connect(new_cluster(checksums=False))
    assert db.value("SHOW data_checksums") == "off"
    db.execute("CREATE TABLE t AS SELECT g AS id, g % 100 AS v FROM generate_series(1, 20000) AS g")
    make_visible(db, "t")
    compare_routes(db, QUERY, SCAN, "t")


def test_hot_standby_reads_directly(new_cluster, connect):
    primary = new_cluster()
    db = connect(primary)
    db.execute("CREATE TABLE t AS SELECT g AS id, g % 100 AS v FROM generate_series(1, 20000) AS g")
    make_visible(db, "t")
    with primary.standby() as standby:
        db.execute("UPDATE t SET v = 1 WHERE id = 50")
        standby.catch_up()
        reader = connect(standby)
        make_cold(reader, "t")
        plan = reader.compare(QUERY, SCAN)
        assert plan.direct > 0 and plan.host > 0


@pytest.mark.parametrize("persistence", ["TEMP", "UNLOGGED"])
def test_tables_without_wal_take_the_host_route(db, persistence):
    db.execute(f"CREATE {persistence} TABLE u AS TABLE t")
    db.execute("VACUUM u")
    make_cold(db, "u")
    db.set({"millrace.use_cache": "on"})
    plan = db.compare("SELECT id FROM u WHERE v < 10", SCAN)
    assert plan.host == plan.blocks == db.blocks("u")


def test_storage_made_in_this_transaction_takes_the_host_route(db):
    db.execute("BEGIN; TRUNCATE t")
    with db.connection.cursor().copy("COPY t FROM STDIN (FREEZE)") as copy:
        copy.write("1\t2\n" * 5000)
    make_cold(db, "t")
    plan = db.compare(QUERY, SCAN)
    assert plan.host == plan.blocks > 0


def test_serializable_takes_the_host_route_and_detects_write_skew(db, connect):
    make_cold(db, "t")
    other = connect()
    for session in (db, other):
        session.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
        plan = session.explain("SELECT sum(v) FROM t")
        assert plan.in_engine and plan.host == plan.blocks == db.blocks("t")
    db.execute("INSERT INTO t VALUES (0, 1)")
    other.execute("INSERT INTO t VALUES (0, 2)")
    db.execute("COMMIT")
    assert other.connection.pgconn.exec_(b"COMMIT").error_field(ord("C")) == b"40001"


def test_each_snapshot_sees_its_own_rows(db, connect):
    old, writer = connect(), connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = old.rows(QUERY)
    db.execute("UPDATE t SET v = 0 WHERE id % 999 = 0; DELETE FROM t WHERE id < 500; INSERT INTO t VALUES (0, 0)")
    writer.execute("BEGIN; DELETE FROM t WHERE id BETWEEN 9000 AND 9100; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s")
    for session in (old, db, writer):
        make_cold(db, "t")
        session.compare(QUERY, SCAN, ordered=True)
    assert old.rows(QUERY) == before != db.rows(QUERY)


def test_pruned_chains_and_unused_line_pointers(db):
    db.execute("DELETE FROM t WHERE id % 3 = 0 OR id BETWEEN 4000 AND 6000")
    make_visible(db, "t")
    db.execute("CREATE INDEX ON t USING brin (id); UPDATE t SET v = v + 1 WHERE id % 10 = 0")
    make_visible(db, "t")
    compare_routes(db, "SELECT ctid, * FROM t WHERE v < 10", SCAN, "t", ordered=True)


def test_empty_tables_and_rows_without_columns(db):
    db.execute("CREATE TABLE empty (v int); CREATE TABLE bare (); INSERT INTO bare SELECT FROM t")
    assert db.compare("SELECT count(*), sum(v), max(v) FROM empty").blocks == 0
    db.compare("SELECT count(*) FROM bare", AGGREGATE)
    db.compare("SELECT FROM t WHERE v = 1", SCAN)


def test_added_and_dropped_columns(db):
    db.execute("""
        ALTER TABLE t ADD gone text DEFAULT 'gone', ADD n numeric DEFAULT 1.50, ADD s text DEFAULT 'old', ADD z int8;
        INSERT INTO t SELECT g, g % 100, repeat('g', g % 9), g, nullif('new', 'new'), g FROM generate_series(1, 999) g;
        ALTER TABLE t DROP gone, ALTER s SET DEFAULT 'other', ADD last int2 DEFAULT 3""")
    make_visible(db, "t")
    compare_routes(db, "SELECT * FROM t WHERE (s = 'old' OR z > 500) AND v < 3", SCAN, "t")
    compare_routes(db, "SELECT s, sum(n), count(z), sum(last) FROM t GROUP BY s", AGGREGATE, "t")
    db.compare("SELECT t FROM t WHERE v = 1")


def test_system_columns(db):
    compare_routes(db, "SELECT ctid, tableoid, id FROM t WHERE v = 1", SCAN, "t", ordered=True)


@pytest.mark.parametrize("storage", ["EXTENDED", "EXTERNAL"])
def test_values_out_of_line_go_back_only_when_read(db, storage):
    db.execute(f"""
        CREATE TABLE docs (id int, body text);
        ALTER TABLE docs ALTER body SET STORAGE {storage};
        INSERT INTO docs SELECT id, repeat('ab', CASE WHEN v = 0 THEN 9000 ELSE v % 9 END) || id FROM t LIMIT 3000""")
    make_visible(db, "docs")
    for plan in compare_routes(db, "SELECT id FROM docs WHERE body LIKE '%00'", SCAN, "docs", ordered=True):
        assert plan.rechecked == (30 if storage == "EXTERNAL" else 0)
    assert db.compare("SELECT id, body FROM docs WHERE id % 50 = 0", SCAN, ordered=True).rechecked == 0


def test_results_larger_than_their_chunks(db):
    columns = ", ".join(f"id::int8 * {n}" for n in range(1, 30))
    compare_routes(db, f"SELECT {columns} FROM t WHERE id < 3000", SCAN, "t", routes=("host", "cached"), ordered=True)


def test_materialized_view(db):
    db.execute("CREATE MATERIALIZED VIEW m AS TABLE t")
    make_visible(db, "m")
    compare_routes(db, "SELECT id FROM m WHERE v = 1", SCAN, "m")


def test_another_tablespace(db, cluster):
    location = cluster.make_directory(cluster.directory / "space")
    cluster.psql("CREATE TABLESPACE elsewhere LOCATION :'location'", location=str(location))
    db.execute("ALTER TABLE t SET TABLESPACE elsewhere")
    make_visible(db, "t")
    compare_routes(db, QUERY, SCAN, "t")


def test_feeding_writes(db):
    db.execute("CREATE TABLE copied (id int, v int)")
    assert db.explain(f"INSERT INTO copied {QUERY}").in_engine
    assert db.rows("TABLE copied") == db.expected(QUERY).rows
    db.set({"millrace.chunk_size": 1})
    assert db.explain(f"INSERT INTO t {QUERY}").in_engine
    assert db.expected("SELECT count(*) FROM t").rows == [("22000",)]


@pytest.mark.parametrize("prepare", [make_warm, make_cold])
@pytest.mark.parametrize("sql", [QUERY, "SELECT sum(v) FROM t WHERE v < 10"])
def test_scans_and_tuples_are_counted(db, prepare, sql):
    def counts():
        db.execute("SELECT pg_stat_force_next_flush()")
        [row] = db.rows("SELECT seq_scan, seq_tup_read FROM pg_stat_user_tables WHERE relid = 't'::regclass")
        return tuple(map(int, row))

    prepare(db, "t")
    scans, tuples = counts()
    assert db.explain(sql).in_engine
    wait_until(lambda: counts()[0] > scans, "the statistics", 5)
    assert counts() == (scans + 1, tuples + 20000)


@pytest.mark.parametrize("form", ["TEXT", "JSON", "YAML", "XML"])
def test_explain_in_every_format(db, form):
    text = "\n".join(line for (line,) in db.rows(f"EXPLAIN (ANALYZE, VERBOSE, FORMAT {form}) {QUERY}"))
    for key in ["Device", "Rechecked Rows", *(f"{route} Blocks" for route in ("Direct", "Host", "Bounced", "Cached"))]:
        assert (key.replace(" ", "-") if form == "XML" else key) in text


def test_explain_names_the_device(db):
    assert db.explain(QUERY).devices == {db.value("SELECT device FROM pg_stat_millrace_device")}
    with db.using(OFF):
        assert not db.explain(QUERY).providers
