"""MillraceQuery among PostgreSQL's statements, and what it does when a stage cannot go on."""

import pytest

from harness.cluster import wait_until
from harness.plan import QUERY
from harness.routes import make_visible
from harness.session import WHOLE

pytestmark = pytest.mark.usefixtures("star")

TOTALS = "SELECT region, sum(price) AS total FROM sales JOIN shops USING (shop) GROUP BY 1"


@pytest.fixture
def db(db):
    db.set(WHOLE)
    return db


def in_engine(db, statement):
    outcome, plan = db.traced(statement)
    assert outcome.sqlstate is None and plan.is_whole, f"{outcome}\n{plan}"
    return outcome.rows


def test_statements_that_store_its_rows(db):
    expected = sorted(db.expected(TOTALS).rows)
    db.execute("CREATE TABLE stored (id serial, gone int, region int, total numeric); ALTER TABLE stored DROP gone")
    plans = db.watch_plans()
    db.execute(f"INSERT INTO stored (region, total) {TOTALS} ORDER BY 1")
    db.execute(f"CREATE TABLE made AS {TOTALS}")
    db.execute(f"CREATE MATERIALIZED VIEW kept AS {TOTALS} WITH NO DATA")
    db.execute("REFRESH MATERIALIZED VIEW kept")
    assert [plan.is_whole for plan in plans] == [True] * 3
    assert db.rows("SELECT region, total FROM stored WHERE id = region + 1") == expected
    assert sorted(db.rows("TABLE made")) == sorted(db.rows("TABLE kept")) == expected


@pytest.mark.parametrize("mode", ["force_generic_plan", "force_custom_plan"])
def test_prepared_statements(db, mode):
    db.set({"plan_cache_mode": mode})
    sql = f"SELECT * FROM ({TOTALS}) AS q WHERE total > {{}} * 2 AND region <> ALL ({{}}) ORDER BY 2 LIMIT {{}}"
    db.execute(f"PREPARE p (numeric, int[], int) AS {sql.format('$1', '$2', '$3')}")
    for arguments in (
        ("1.5", "'{1}'::int[]", "2"),
        ("NULL::numeric", "'{}'::int[]", "9"),
        ("0", "'{}'::int[]", "NULL"),
    ):
        assert in_engine(db, f"EXECUTE p ({', '.join(arguments)})") == db.expected(sql.format(*arguments)).rows
    assert db.outcome("EXECUTE p (0, '{}', -1)").sqlstate == "2201W"


def test_an_error_in_a_late_value_that_no_row_reaches(db):
    db.set({"plan_cache_mode": "force_generic_plan"})
    db.execute("PREPARE p (int) AS SELECT sum(CASE WHEN id < 0 THEN 1 / $1 ELSE units END) FROM sales")
    outcome, plan = db.traced("EXECUTE p (0)")
    assert outcome == db.expected("SELECT sum(units) FROM sales") and "evaluated ahead" in plan.excuse
    assert in_engine(db, "EXECUTE p (1)") == outcome.rows


def test_cursors(db):
    expected = db.expected(f"{TOTALS} ORDER BY 1").rows
    db.execute("BEGIN")
    plans = db.watch_plans()
    db.execute(f"DECLARE c NO SCROLL CURSOR WITH HOLD FOR {TOTALS} ORDER BY 1")
    db.execute(f"DECLARE s CURSOR FOR {TOTALS} ORDER BY 1")
    assert db.rows("FETCH 2 c") == db.rows("FETCH 2 s") == expected[:2]
    wait_until(lambda: db.value("SELECT query_bytes FROM pg_stat_millrace_device") == "0", "an idle engine")
    assert db.rows("FETCH BACKWARD 1 s") == expected[:1]
    db.execute("COMMIT")
    assert db.rows("FETCH ALL c") == expected[2:]
    assert sum(plan.is_whole for plan in plans) == 1


def test_rows_that_are_handed_back_are_sent_again(db):
    db.execute("""
        CREATE TABLE notes (id int, region int, body text);
        ALTER TABLE notes ALTER body SET STORAGE EXTERNAL;
        INSERT INTO notes SELECT g, g % 5, CASE WHEN g % 100 = 0 THEN repeat('long ', 2000) ELSE 'short' END || g % 7
        FROM generate_series(1, 3000) AS g""")
    make_visible(db, "notes")
    for outputs in ("length(body), count(*)", "body, count(DISTINCT name)"):
        plan = db.compare(f"SELECT {outputs} FROM notes JOIN shops USING (region) GROUP BY 1", QUERY)
        assert plan.rechecked == 30


@pytest.mark.parametrize(
    ("sql", "error"),
    [
        ("SELECT sum(1 / (n - 50)) FROM (SELECT count(*) AS n FROM sales GROUP BY day) AS q", "22012"),
        ("SELECT (SELECT id FROM sales WHERE shop = s.shop) FROM shops AS s", "21000"),
        ("SELECT count(*) FROM shops WHERE shop = (SELECT shop FROM sales)", "21000"),
    ],
)
def test_errors_are_postgresqls(db, sql, error):
    db.compare(sql, QUERY, error=error)


@pytest.mark.parametrize(
    ("sql", "settings", "excuse"),
    [
        ("SELECT sum(CASE WHEN id = 5 THEN 1e30 * price * 1e30 END) FROM sales", {}, "cannot compute"),
        (
            "SELECT name, (SELECT id FROM sales WHERE shop = s.shop AND s.shop < 0) FROM shops AS s",
            {"millrace.work_mem": "64kB"},
            "memory",
        ),
        ("SELECT count(DISTINCT id) FROM sales", {"millrace.work_mem": "64kB"}, "memory"),
        ("SELECT id FROM sales ORDER BY price, id", {"millrace.work_mem": "64kB"}, "memory"),
    ],
)
def test_postgresql_finishes_what_a_stage_cannot(db, sql, settings, excuse):
    db.set(settings)
    assert excuse in db.compare(sql).excuse


def test_groups_are_done_in_parts(db):
    db.set({"millrace.work_mem": "512kB"})
    plan = db.compare("SELECT count(*), sum(n) FROM (SELECT id, max(units) AS n FROM sales GROUP BY 1) AS q", QUERY)
    assert sum("Part" in stage for stage in plan.stages) >= 4


def test_what_one_node_does_well_stays_with_it(db):
    db.set({"millrace.test_always_whole": "off"})
    for sql in (TOTALS, "SELECT id FROM sales ORDER BY price, id LIMIT 5"):
        plan = db.compare(sql)
        assert plan.in_engine and QUERY not in plan.providers
    db.compare(f"SELECT max(total) FROM ({TOTALS}) AS q JOIN regions USING (region)", QUERY)


def test_a_volatile_function_runs_once_for_each_row(db):
    db.execute("CREATE SEQUENCE s")
    assert [row[0] for row in in_engine(db, f"SELECT nextval('s') FROM ({TOTALS}) AS q")] == list("12345")
    assert (
        QUERY
        not in db.explain(f"SELECT n, n FROM (SELECT nextval('s') AS n FROM ({TOTALS}) AS q) AS r ORDER BY 1").providers
    )


def test_privileges_and_row_security(db, connect):
    db.execute(
        "CREATE ROLE whole_reader LOGIN; CREATE TABLE secrets AS SELECT g AS id FROM generate_series(1, 99) AS g"
    )
    try:
        with connect(user="whole_reader") as reader:
            reader.set(WHOLE)
            assert reader.outcome("SELECT count(DISTINCT id) FROM secrets").sqlstate == "42501"
            db.execute("""GRANT SELECT ON secrets TO whole_reader; ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
                          CREATE POLICY few ON secrets USING (id < 10)""")
            assert QUERY not in reader.compare("SELECT count(DISTINCT 1 / (id - 50)) FROM secrets").providers
            db.execute("CREATE FUNCTION inlined() RETURNS SETOF secrets STABLE LANGUAGE sql AS 'TABLE secrets'")
            sql = "SELECT count(DISTINCT id) FROM inlined() JOIN open USING (id)"
            db.execute("CREATE TABLE open AS TABLE secrets; GRANT SELECT ON open TO whole_reader")
            assert QUERY not in reader.compare(sql).providers
    finally:
        db.execute("DROP OWNED BY whole_reader; DROP ROLE whole_reader")


def test_the_order_of_an_inlined_function(db):
    db.execute("""CREATE FUNCTION last(n int) RETURNS SETOF int STABLE LANGUAGE sql
                  AS 'SELECT id FROM sales ORDER BY id DESC LIMIT n'""")
    for count in ("3", "NULL"):
        db.compare(f"SELECT id, (SELECT count(*) FROM shops) FROM last({count}) AS id", QUERY, ordered=True)


def test_a_function_that_the_planner_calls_keeps_its_indexes(db):
    db.execute("""
        CREATE FUNCTION first_line() RETURNS text LANGUAGE plpgsql AS $$
        DECLARE line text;
        BEGIN
            EXECUTE 'EXPLAIN SELECT attname FROM pg_attribute WHERE attrelid = 1259 AND attnum = 1' INTO line;
            RETURN line;
        END $$;
        CREATE FUNCTION two() RETURNS int STABLE LANGUAGE plpgsql AS $$
        BEGIN
            ASSERT first_line() LIKE 'Index Scan%';
            RETURN 2;
        END $$""")
    db.compare("SELECT id, rank() OVER (ORDER BY day) FROM sales WHERE units = two()", QUERY)


def test_where_current_of(db):
    db.execute("CREATE TABLE t AS TABLE shops; BEGIN")
    db.execute("DECLARE c NO SCROLL CURSOR FOR SELECT shop FROM t WHERE shop > (SELECT avg(units) FROM sales)")
    assert db.rows("FETCH c") == db.rows("UPDATE t SET region = 0 WHERE CURRENT OF c RETURNING shop")
    db.execute("COMMIT")


def test_parameters_of_windows_and_percentiles(db):
    db.set({"plan_cache_mode": "force_generic_plan"})
    sql = """SELECT percentile_cont({}::float8) WITHIN GROUP (ORDER BY gap)
             FROM (SELECT id - lag(id, {}) OVER (ORDER BY price, id) AS gap FROM sales) AS q"""
    db.execute(f"PREPARE p (float8, int) AS {sql.format('$1', '$2')}")
    assert in_engine(db, "EXECUTE p (0.9, 7)") == db.expected(sql.format(0.9, 7)).rows
    assert db.outcome("EXECUTE p (2, 7)").sqlstate == "22003"


def test_explain_shows_the_stages(db):
    lines = [line.strip() for (line,) in db.rows(f"EXPLAIN (COSTS OFF) {TOTALS} HAVING count(*) > 5 ORDER BY 2 DESC")]
    assert lines[: lines.index("Sort Key: sum DESC") + 1] == [
        "Custom Scan (MillraceQuery)",
        "Stage 1: Rows",
        "Source: shops",
        "Stage 2: Groups",
        "Source: sales",
        "Then: join stage 1 on (shop = shop)",
        "Group Key: region",
        "Stage 3: Rows",
        "Source: stage 2",
        "Then: filter (count > 5)",
        "Stage 4: Sort",
        "Source: stage 3",
        "Sort Key: sum DESC",
    ]
    assert [stage["Actual Rows"] for stage in db.profile(TOTALS).stages] == [111, 5]
    assert all(stage["Actual Time"] > 0 for stage in db.profile(TOTALS).stages)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        (TOTALS, None),
        ("SELECT count(DISTINCT pg_column_size(note)) FROM sales", "how values are stored"),
        ("SELECT ntile(3) OVER (ORDER BY id) FROM sales", "window function ntile"),
        ("SELECT (SELECT count(*) FROM sales WHERE shop < s.shop) FROM shops AS s", "depends on the outer row"),
        (f"SELECT * FROM ({TOTALS}) AS q, shops FOR SHARE OF shops", "locks or changes"),
    ],
)
def test_millrace_explain_names_what_stays_behind(db, sql, reason):
    [(in_engine, said)] = db.rows("SELECT accelerated, reason FROM millrace_explain(%s) WHERE step = 'query'", [sql])
    assert (in_engine, said) == ("t", None) if reason is None else in_engine == "f" and reason in said
