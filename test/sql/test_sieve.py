"""HAVING, and ORDER BY with a LIMIT, over groups: the engine delivers only those that may count."""

import pytest

from harness.collations import NOT_C
from harness.plan import AGGREGATE
from harness.routes import compare_routes, make_visible
from harness.session import PARALLEL

pytestmark = pytest.mark.usefixtures("star")
GROUPS = 4001
BY_KEY = f"FROM sales GROUP BY id % {GROUPS}"
KEY = f"id % {GROUPS}"
# The floats are small multiples of a quarter, so their sums do not depend on the order of the rows.
AGGREGATES = [
    *(f"{name}({x})" for name in ("sum", "avg") for x in ("shop", "item", "price", "weight", "weight::float4")),
    *(f"{name}(round(price, id % 3))" for name in ("sum", "avg", "max")),
    "sum(price) FILTER (WHERE units = 1)",
    "avg(price / 3) FILTER (WHERE units = 1)",
    "min(day)",
    "max(price)",
    "min(weight + id)",
    "sum(price) / count(note) + min(shop)",
]


def check(db, sql, most=GROUPS // 10):
    plan = db.compare(sql, AGGREGATE, ordered="ORDER BY" in sql)
    assert plan.pruned_groups > 0 and plan.delivered(AGGREGATE) <= most, plan
    return plan


def check_whole(db, sql):
    plan = db.compare(sql, AGGREGATE, ordered="ORDER BY" in sql)
    assert not plan.sieved, plan
    return plan


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_finished_values_are_postgresqls(db, aggregate):
    values = db.expected(f"SELECT {aggregate}, pg_typeof({aggregate}) {BY_KEY} ORDER BY 1 LIMIT 1 OFFSET 1000")
    [(value, type_)] = values.rows
    plan = check(db, f"SELECT {KEY} {BY_KEY} HAVING {aggregate} = '{value}'::{type_}")
    assert plan.root["Actual Rows"] > 0
    for direction in ("", "DESC NULLS LAST"):
        check(db, f"SELECT {KEY} {BY_KEY} ORDER BY {aggregate} {direction}, 1 LIMIT 10")


@pytest.mark.parametrize(
    "having",
    [
        "count(*) < 5",
        "count(note) = 4 AND sum(units) > 25",
        "count(*) FILTER (WHERE paid) > 9 OR max(id) < 16100",
        "sum(price) FILTER (WHERE id > 300) IS NULL OR min(id) = 1",
        "sum(shop) IN (100, 200, 300)",
        "bool_and(paid) IS NULL OR bool_or(id = 7)",
        "min(note) LIKE '%te 21' AND max(code) > 'code7'",
        f"sum(shop) > {KEY} * 4",
        "sum(id) > (SELECT 59000 + count(*) FROM regions)",
        "sum(id) > 59000 AND md5(min(note)) > '8'",
    ],
)
def test_having(db, having):
    sql = f"SELECT {KEY}, count(*), variance(price), max(note) {BY_KEY} HAVING {having}"
    for plan in compare_routes(db, sql, AGGREGATE, "sales"):
        assert plan.pruned_groups > GROUPS * 0.9, plan


@pytest.mark.parametrize(
    "tail",
    [
        "ORDER BY 1 DESC LIMIT 3",
        "ORDER BY 2, 1 LIMIT 20 OFFSET 100",
        "HAVING count(note) < 5 ORDER BY 2 DESC, 1 LIMIT 20",
        "HAVING min(id) < 0 ORDER BY 2 LIMIT 20",
    ],
)
def test_limits(db, tail):
    check(db, f"SELECT {KEY}, sum(price) {BY_KEY} {tail}")


def test_ties_are_all_kept(db):
    sql = f"SELECT {KEY} {BY_KEY} ORDER BY count(*) FETCH FIRST 2 ROWS WITH TIES"
    plan = db.compare(sql, AGGREGATE)
    assert plan.delivered(AGGREGATE) == plan.root["Actual Rows"] == 5


def test_a_limit_waits_for_a_condition_that_stays_in_the_backend(db):
    sql = f"SELECT {KEY} {BY_KEY} HAVING min(id) > 100 AND md5(sum(id)::text) < '1' ORDER BY sum(price), 1 LIMIT 5"
    assert check(db, sql, most=GROUPS).pruned_groups == 100


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT {KEY} {BY_KEY} HAVING variance(price) < 100",
        f"SELECT {KEY} {BY_KEY} HAVING count(*) < 5 AND random() < 2",
        f"SELECT {KEY}, random() < 2 {BY_KEY} ORDER BY sum(price), 1, 2 LIMIT 5",
        f"SELECT note FROM sales GROUP BY note ORDER BY note COLLATE {NOT_C} LIMIT 5",
        f"SELECT {KEY}, rank() OVER (ORDER BY min(id)) {BY_KEY} ORDER BY sum(price), 1 LIMIT 5",
        "SELECT count(*) FROM sales HAVING count(*) < 5",
    ],
)
def test_every_group_is_delivered_where_the_engine_cannot_tell(db, sql):
    check_whole(db, sql)


@pytest.mark.parametrize(
    ("type_", "values"),
    [
        ("float8", "0, -0, NaN, -NaN, 1"),
        ("numeric", "1, 1.0, 0, 0.00, 2"),
        ("interval", "1 day, 24 hours, 1 mon, 720 hours, 0"),
        ("bpchar", 'a, "a ", "", " ", b'),
    ],
)
def test_equal_keys_in_different_bytes_are_one_group(db, type_, values):
    db.execute(
        f"CREATE TABLE t AS SELECT key FROM unnest('{{{values}, NULL}}'::{type_}[]) AS key, generate_series(1, 50)"
    )
    assert check(db, "SELECT count(*) FROM t GROUP BY key HAVING count(*) > 50").pruned_groups == 2
    assert check(db, "SELECT count(*) FROM t GROUP BY key HAVING count(*) = 50").pruned_groups == 2


def test_columns_that_depend_on_the_key(db):
    db.execute("CREATE TABLE t AS SELECT * FROM shops WHERE shop IS NOT NULL; ALTER TABLE t ADD PRIMARY KEY (shop)")
    source = "FROM sales JOIN t USING (shop) GROUP BY t.shop"
    check(db, f"SELECT t.shop, name, rent, sum(price) {source} ORDER BY sum(price) / rent LIMIT 5", most=10)


@pytest.fixture
def underestimated(db):
    """The planner expects a few groups of t(key), so the engine's first tables are too small."""
    db.execute(
        "CREATE TABLE t AS SELECT id * 7 % 6007 AS key, * FROM sales; ALTER TABLE t ALTER key SET (n_distinct = 5)"
    )
    make_visible(db, "t")
    db.set({"millrace.chunk_size": "32kB"})


@pytest.mark.usefixtures("underestimated")
@pytest.mark.parametrize(
    "aggregate", ["sum(price)", "avg(round(price, id % 3))", "min(price)", "count(*) * 10000 + key"]
)
def test_a_group_in_several_tables(db, aggregate):
    check(db, f"SELECT key, max(note), count(*) FROM t GROUP BY key ORDER BY {aggregate} DESC, key LIMIT 9")
    plan = check(db, f"SELECT key, max(note), {aggregate} FROM t GROUP BY key HAVING count(*) > 3", most=20000)
    assert plan.root["Actual Rows"] == 6007 - plan.pruned_groups < plan.delivered(AGGREGATE)


@pytest.mark.usefixtures("underestimated")
def test_groups_that_were_flushed_are_all_delivered(db):
    db.set({"millrace.work_mem": "64kB"})
    check_whole(db, "SELECT key FROM t GROUP BY key HAVING count(*) = 4 ORDER BY sum(price), key LIMIT 9")


@pytest.mark.parametrize("workers", [0, 2])
def test_groups_with_rows_that_went_back_are_all_delivered(db, workers):
    db.set({**PARALLEL, "max_parallel_workers_per_gather": workers, "millrace.chunk_size": "32kB"})
    total = "sum(CASE WHEN id = 9000 THEN price * 1e35 ELSE price END)"
    assert check_whole(db, f"SELECT {KEY} {BY_KEY} ORDER BY {total} DESC, 1 LIMIT 3").rechecked > 0


def test_a_late_value_in_the_scan_sends_no_row_back(db):
    sql = f"SELECT {KEY} FROM sales WHERE id > (SELECT count(*) FROM regions) GROUP BY 1 ORDER BY sum(price), 1 LIMIT 3"
    check(db, sql)


@pytest.mark.parametrize("value", [f"{2**62}::int8", f"{'9' * 35}::numeric"])
def test_sums_that_the_device_cannot_finish_are_delivered(db, value):
    total = f"sum(CASE WHEN id % 100 < 2 THEN {value} ELSE -id END)"
    plan = check(db, f"SELECT id % 100, {total} FROM sales GROUP BY 1 ORDER BY 2, 1 LIMIT 3")
    assert plan.delivered(AGGREGATE) >= 5


def test_errors(db):
    db.compare(f"SELECT {KEY} {BY_KEY} HAVING 1 / (min(id) - 4000) > 5", AGGREGATE, error="22012")
    db.compare(f"SELECT {KEY} {BY_KEY} ORDER BY 1 / (min(id) - 4000) LIMIT 1", AGGREGATE, error="22012")
    failing = "(SELECT 1 / min(region) FROM regions)"
    db.compare(f"SELECT {KEY} {BY_KEY} HAVING count(*) > {failing}", AGGREGATE, error="22012")
    check(db, f"SELECT {KEY} {BY_KEY} HAVING CASE WHEN count(*) > 9 THEN count(*) > {failing} END")


@pytest.mark.parametrize("hashed", ["id % 4001", "price"])
@pytest.mark.parametrize(
    "tail", ["HAVING min(id) = n", "HAVING min(id) = (SELECT n + 1)", "ORDER BY abs(min(id) - n) LIMIT 1"]
)
def test_a_condition_that_changes_with_each_rescan(db, hashed, tail):
    inner = f"SELECT sum(id) FROM sales GROUP BY {hashed} {tail}"
    check(db, f"SELECT n, q.* FROM generate_series(100, 400, 100) AS n, LATERAL ({inner}) AS q")


def test_workers(db):
    db.set({**PARALLEL, "millrace.chunk_size": "32kB", "plan_cache_mode": "force_generic_plan"})
    sql = f"SELECT {KEY}, sum(price) {BY_KEY} HAVING count(note) < {{}} ORDER BY 2 DESC, 1 LIMIT {{}}"
    assert check(db, sql.format(5, 10)).workers > 0
    db.execute(f"PREPARE top(int, int) AS {sql.format('$1', '$2')}")
    outcome, plan = db.traced("EXECUTE top(5, 10)")
    assert outcome == db.expected(sql.format(5, 10)) and plan.workers > 0 and plan.pruned_groups > 0


def test_workers_evaluate_nothing_that_only_the_leader_can(db):
    db.set(PARALLEL)
    db.execute("""
        CREATE TEMP TABLE bounds AS SELECT 59000 AS lowest;
        CREATE FUNCTION bound() RETURNS int STABLE PARALLEL RESTRICTED LANGUAGE plpgsql
        AS 'BEGIN RETURN (SELECT lowest FROM bounds); END'""")
    assert check_whole(db, f"SELECT {KEY} {BY_KEY} HAVING sum(id) > (SELECT 59000 + count(*) FROM regions)").workers > 0
    db.compare(f"SELECT {KEY} {BY_KEY} HAVING sum(id) > bound()", AGGREGATE)
    db.compare(f"SELECT {KEY} {BY_KEY} ORDER BY abs(sum(id) - bound()), 1 LIMIT 3", AGGREGATE)
    db.compare(f"SELECT {KEY} {BY_KEY} ORDER BY sum(id), 1 LIMIT bound() / 10000", AGGREGATE)


def test_many_wide_groups_are_kept(db):
    db.execute("CREATE TABLE t AS SELECT repeat(md5(g::text), 4) AS key, g FROM generate_series(1, 70000) AS g")
    db.set({"millrace.work_mem": "256MB"})
    assert check(db, "SELECT key, max(key) FROM t GROUP BY key HAVING sum(g) > 9", most=70000).pruned_groups == 9


def test_a_limit_that_grows_when_a_cursor_is_rewound(db):
    db.execute("""
        BEGIN; SET LOCAL test.count = 2;
        DECLARE c SCROLL CURSOR FOR
        SELECT weight FROM sales GROUP BY 1 ORDER BY 1 LIMIT current_setting('test.count')::int""")
    assert len(db.rows("FETCH ALL c")) == 2
    db.execute("SET LOCAL test.count = 6; MOVE ABSOLUTE 0 IN c")
    assert len(db.rows("FETCH ALL c")) == 6
    db.execute("COMMIT")
