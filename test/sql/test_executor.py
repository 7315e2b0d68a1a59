"""Parameters, rescans, cursors, LIMIT, prepared statements and cancellation."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import wait_until
from harness.plan import AGGREGATE, JOIN, SCAN
from harness.routes import compare_routes, make_cold
from harness.session import OFF

pytestmark = pytest.mark.usefixtures("numbers")


@pytest.fixture(autouse=True, params=[1, "4MB"])
def chunk_size(db, request):
    db.set({"millrace.chunk_size": request.param})


@pytest.mark.parametrize(
    ("types", "qual", "calls"),
    [
        ("int", "v = $1", ["1", "99", "NULL", "-1"]),
        ("numeric, int8", "v > $1 AND id < $2", ["97.5, 900", "1e50, 1", "'NaN', 5", "0, NULL"]),
        ("int[]", "v = ANY ($1)", ["'{1,2}'", "'{}'", "NULL", "'{3,NULL}'", "'{{4,5},{6,7}}'"]),
        ("int[]", "v <> ALL ($1) AND id < 300", ["'{1,2}'", "'{}'", "NULL", "'{3,NULL}'"]),
    ],
)
def test_generic_plans_take_new_parameters(db, types, qual, calls):
    db.set({"plan_cache_mode": "force_generic_plan"})
    # A cached plan ignores millrace.enabled, so PostgreSQL needs a statement of its own.
    for name in ("ours", "theirs"):
        db.execute(f"PREPARE {name} ({types}) AS SELECT id FROM t WHERE {qual}")
    for arguments in calls:
        assert db.rows(f"EXECUTE ours ({arguments})") == db.expected(f"EXECUTE theirs ({arguments})").rows
    plan = db.explain(f"EXECUTE ours ({calls[0]})")
    assert plan.in_engine and plan.backend_quals == 0 and plan.rechecked == 0


def test_a_cached_plan_follows_the_table_and_the_isolation_level(db):
    sql = "SELECT count(*), sum(v)::text FROM t WHERE v > 5"
    db.execute(f"PREPARE q AS {sql}")
    changes = ["INSERT INTO t TABLE t", "ALTER TABLE t ALTER v TYPE int8", "TRUNCATE t; INSERT INTO t VALUES (1, 9)"]
    for change in changes:
        db.execute(change)
        assert db.rows("EXECUTE q") == db.expected(sql).rows
    db.execute("VACUUM t")
    make_cold(db, "t")
    assert db.explain("EXECUTE q").direct == 1
    db.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    assert db.explain("EXECUTE q").host == 1


@pytest.mark.parametrize("value", ["(SELECT max(v) - 1 FROM t)", "current_setting('test.bound')::int"])
@pytest.mark.parametrize(("columns", "node"), [("id", SCAN), ("count(*), sum(id)", AGGREGATE)])
def test_initplans_and_stable_expressions_run_on_the_device(db, value, columns, node):
    db.set({"test.bound": 98})
    plan = db.compare(f"SELECT {columns} FROM t WHERE v = {value}", node)
    assert plan.backend_quals == 0 and plan.rechecked < 20000


@pytest.mark.parametrize(
    ("value", "sqlstate"),
    [("(SELECT v FROM t)", "21000"), ("(SELECT 1 / min(v) FROM t)", "22012"), ("fails()", "P0001")],
)
@pytest.mark.parametrize(("columns", "node"), [("id", SCAN), ("count(*)", AGGREGATE)])
def test_a_failing_value_is_evaluated_only_if_a_row_reaches_it(db, value, sqlstate, columns, node):
    # The planner tries stable functions for its estimates, but not inside CASE.
    db.execute("CREATE FUNCTION fails() RETURNS int STABLE LANGUAGE plpgsql AS $$BEGIN RAISE 'reached'; END$$")
    sql = f"SELECT {columns} FROM t WHERE CASE WHEN id = {{}} THEN v = {value} ELSE v = 1 END"
    db.compare(sql.format(-1), node)
    db.compare(sql.format(19999), node, error=sqlstate)


def test_an_initplan_behind_a_false_qual(db):
    db.compare("SELECT id FROM t WHERE id < 0 AND v = (SELECT v FROM t)", SCAN)


def test_volatile_functions_run_once_for_each_row(db):
    db.execute("CREATE SEQUENCE s")
    assert db.explain("SELECT id FROM t WHERE v = 1 AND nextval('s') > 0").backend_quals == 1
    assert db.value("SELECT currval('s')") == "200"


@pytest.mark.parametrize(
    ("sql", "node"),
    [
        ("SELECT w, (SELECT sum(id) FROM t WHERE v = w) FROM generate_series(-1, 4) AS w", AGGREGATE),
        ("SELECT w, (SELECT id FROM t WHERE v = w LIMIT 1) FROM generate_series(-1, 4) AS w", SCAN),
        ("SELECT * FROM generate_series(0, 3) AS w, LATERAL (SELECT id FROM t WHERE v > w LIMIT w) AS q", SCAN),
        (
            "SELECT * FROM generate_series(1, 3) AS w,"
            " LATERAL (SELECT v, count(*) FROM t WHERE id % 3 = w GROUP BY v) AS q",
            AGGREGATE,
        ),
        (
            "SELECT w, (SELECT sum(a.id) FROM t AS a JOIN t AS b ON a.v = b.id WHERE b.v = w)"
            " FROM generate_series(1, 4) AS w",
            AGGREGATE,
        ),
        (
            "WITH RECURSIVE r(n) AS (VALUES (1) UNION ALL SELECT (SELECT min(id) FROM t WHERE id > n * 3) FROM r"
            " WHERE n < 5000) TABLE r",
            AGGREGATE,
        ),
    ],
)
def test_rescans(db, sql, node):
    db.compare(sql, node)


def test_limit_returns_the_first_rows_in_tid_order(db):
    db.execute("UPDATE t SET v = 1 WHERE id % 1000 = 0")
    for clause in ("LIMIT 1", "LIMIT 50 OFFSET 170", "OFFSET 210"):
        make_cold(db, "t")
        db.compare(f"SELECT ctid, id FROM t WHERE v = 1 {clause}", SCAN, ordered=True)


def test_limit_never_meets_an_error_beyond_it(db):
    sql = "SELECT id, 1 / (id - 102) FROM t WHERE 1000 / (id - 101) < 0"
    compare_routes(db, f"{sql} LIMIT 100", SCAN, "t", routes=("host", "direct"), ordered=True)
    db.compare(f"{sql} LIMIT 101", SCAN, error="22012")


def test_cursor_keeps_its_snapshot(db):
    sql = "SELECT id FROM t WHERE v < 5"
    expected = db.expected(sql).rows
    make_cold(db, "t")
    db.execute("BEGIN")
    assert SCAN in db.explain(f"DECLARE c NO SCROLL CURSOR FOR {sql}", analyze=False).providers
    db.execute(f"DECLARE c NO SCROLL CURSOR FOR {sql}")
    rows = db.rows("FETCH 10 c")
    db.execute("DELETE FROM t WHERE id % 2 = 0; INSERT INTO t VALUES (0, 0)")
    db.execute("SAVEPOINT s")
    rows += db.rows("FETCH 300 c")
    db.execute("ROLLBACK TO s")
    assert rows + db.rows("FETCH ALL c") == expected


def test_held_cursor(db):
    sql = "SELECT id FROM t WHERE v < 5"
    expected = db.expected(sql).rows
    db.execute(f"BEGIN; DECLARE c NO SCROLL CURSOR WITH HOLD FOR {sql}")
    rows = db.rows("FETCH 10 c")
    db.execute("COMMIT; DROP TABLE t")
    assert rows + db.rows("FETCH ALL c") == expected


def test_idle_cursors_hold_no_pin_and_starve_nobody(db, connect):
    db.execute("BEGIN")
    for n in range(40):
        db.execute(f"DECLARE c{n} NO SCROLL CURSOR FOR SELECT id FROM t WHERE v = {n + 1}")
        assert db.value(f"FETCH c{n}") == str(n + 1)
    other = connect()
    other.compare("SELECT sum(id) FROM t", AGGREGATE)
    pinned = """SELECT count(*) FROM harness.pg_buffercache
                WHERE relfilenode = pg_relation_filenode('t') AND relforknumber = 0 AND pinning_backends > 0"""
    assert other.value(pinned) == "0"
    assert all(len(db.rows(f"FETCH ALL c{n}")) == 199 for n in range(40))


@pytest.mark.parametrize("order", ["", "ORDER BY v"])
@pytest.mark.parametrize("scroll", ["", "SCROLL"])
def test_default_cursors_scroll_and_update(db, scroll, order):
    db.execute(f"BEGIN; DECLARE c {scroll} CURSOR FOR SELECT id FROM t WHERE v = 1 {order}; MOVE 3 c")
    assert db.value("FETCH BACKWARD 1 c") == "101"
    assert db.value("UPDATE t SET v = -1 WHERE CURRENT OF c RETURNING id") == "101"


def test_an_insert_does_not_change_the_scanned_rows_table(db):
    sql = "SELECT * FROM t WHERE v = 1 AND tableoid::regclass::text = 't'"
    assert SCAN in db.explain(f"CREATE TABLE copied AS {sql}").providers
    assert db.rows("TABLE copied") == db.expected(sql).rows != []


def test_scrolling_over_a_join(db):
    sql = "SELECT a.id FROM t AS a JOIN t AS b ON a.v = b.id WHERE a.id < 50"
    assert JOIN in db.explain(f"DECLARE c SCROLL CURSOR FOR {sql}", analyze=False).providers
    db.execute(f"BEGIN; DECLARE c SCROLL CURSOR FOR {sql}")
    forward = db.rows("FETCH ALL c")
    assert len(forward) == 49 and db.rows("FETCH BACKWARD ALL c") == forward[::-1]


def test_errors_in_subtransactions_release_the_job(db):
    db.execute("""
        DO $$BEGIN FOR i IN 1..150 LOOP
          BEGIN PERFORM id FROM t WHERE 1 / (id - 300) = 5; RAISE 'no error';
          EXCEPTION WHEN division_by_zero THEN END;
        END LOOP; END$$""")
    db.compare("SELECT sum(id) FROM t", AGGREGATE)


ENDLESS = "SELECT sum((SELECT count(*) FROM t WHERE id > w)) FROM (SELECT generate_series(1, 1000000000) AS w) AS q"


def test_statement_timeout(db):
    assert AGGREGATE in db.explain(ENDLESS, analyze=False).providers
    with db.using({"statement_timeout": "200ms"}):
        assert db.outcome(ENDLESS).sqlstate == "57014"
    db.compare("SELECT sum(id) FROM t", AGGREGATE)


def test_cancel(db, connect):
    other = connect()
    running = (
        f"SELECT FROM pg_stat_activity WHERE pid = {db.pid} AND now() - query_start > '0.1 s' AND state = 'active'"
    )
    with ThreadPoolExecutor() as pool, other.using(OFF):
        outcome = pool.submit(db.outcome, ENDLESS)
        wait_until(lambda: other.rows(running), "the query")
        other.execute(f"SELECT pg_cancel_backend({db.pid})")
        assert outcome.result(10).sqlstate == "57014"
    db.compare("SELECT sum(id) FROM t", AGGREGATE)
