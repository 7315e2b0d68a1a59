"""ORDER BY with a LIMIT, over a scan or a join: the engine delivers few more rows than are wanted."""

import pytest

from harness.collations import NOT_C
from harness.plan import JOIN, SCAN
from harness.routes import compare_routes, make_visible
from harness.session import PARALLEL

pytestmark = pytest.mark.usefixtures("star")
ROWS = 20000
DIRECTIONS = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]


def check(db, sql, node=SCAN, most=ROWS // 10):
    plan = db.compare(sql, node, ordered=True)
    assert plan.pruned_by_limit and plan.delivered(node) <= most, plan
    return plan


def check_whole(db, sql, node=SCAN):
    assert not db.compare(sql, node, ordered=True).pruned_by_limit


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("key", ["id", "shop", "price", "weight", "day", "price * price", "price / 7", "-id % 1009"])
def test_keys(db, key, direction):
    sql = f"SELECT * FROM sales ORDER BY {key} {direction}, id LIMIT 7"
    for plan in compare_routes(db, sql, SCAN, "sales"):
        assert plan.pruned_by_limit and plan.delivered(SCAN) < ROWS / 10 and plan.rechecked == 0, plan
    check(db, sql)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("type_", "values"),
    [
        ("int8", f"{-(2**63)}, {-(2**63) + 1}, -1, 0, {2**63 - 2}, {2**63 - 1}"),
        ("float8", "-Infinity, -1e300, -1e-300, -0, 0, 1e-320, 1, Infinity, NaN, -NaN"),
        (
            "numeric",
            f"-1e30, -1.{'0' * 20}2, -1.{'0' * 20}1, -1e-40, 0, 0.00, 1e-70, 0.{'9' * 30}, 1, 1.00, 9.9, 10, NaN",
        ),
        ("numeric", f"-Infinity, 1e50, {'9' * 35}, 1{'0' * 35}, 0.1, 0.09"),
        ("interval", "-178000000 years, -1 us, 0, 1 us, 1 day, 24 hours, 29 days, 1 mon, 178000000 years"),
        ("timestamp", "-infinity, 1999-12-31, 2000-01-01, infinity"),
        ('text COLLATE "C"', '"", " ", a, "a ", aaaaaaaa, aaaaaaaab, aaaaaaaac, b, é, ÿÿÿÿÿ'),
        ('bpchar COLLATE "C"', '"", " ", a, "a  ", "a\t", "a !", b'),
        ("bytea", r'"", "\\x00", "\\x0000", "\\x7f", "\\x80", "\\xffffffffffffffff", "\\xffffffffffffffffff"'),
        ("uuid", f"{'0' * 32}, {'0' * 31}1, 7{'f' * 31}, 8{'0' * 31}, {'f' * 32}"),
        ("bool", "false, true"),
    ],
)
def test_every_place_in_the_order_can_be_the_last(db, type_, values, direction):
    name, _, collation = type_.partition(" ")
    db.execute(f"""
        CREATE TABLE t AS SELECT key {collation} AS key, n * 10 + copy AS id
        FROM unnest('{{NULL, {values}}}'::{name}[]) WITH ORDINALITY AS u(key, n), generate_series(1, 2) AS copy""")
    rows = int(db.value("SELECT count(*) FROM t"))
    plans = [check(db, f"SELECT id FROM t ORDER BY key {direction}, id LIMIT {count}") for count in range(1, rows + 1)]
    assert plans[0].delivered(SCAN) < rows


@pytest.mark.parametrize(
    "tail",
    [
        "ORDER BY price, id LIMIT 5 OFFSET 300",
        "ORDER BY price, id LIMIT 5 OFFSET NULL",
        "ORDER BY price, id LIMIT 1",
        "WHERE units = 3 AND note LIKE '%1' ORDER BY day DESC, id LIMIT 20",
        "WHERE id < 4 ORDER BY price LIMIT 20",
        "ORDER BY CASE WHEN paid THEN price ELSE -price END, id LIMIT 9",
        "ORDER BY price + (SELECT max(region) FROM regions), id LIMIT 9",
    ],
)
@pytest.mark.parametrize("chunk_size", [1, "4MB"])
def test_clauses(db, tail, chunk_size):
    db.set({"millrace.chunk_size": chunk_size})
    check(db, f"SELECT id, note, price FROM sales {tail}", most=ROWS // 4)


def test_ties_are_all_kept(db):
    plan = db.compare("SELECT id FROM sales ORDER BY item DESC FETCH FIRST 3 ROWS WITH TIES", SCAN)
    assert plan.pruned_by_limit and plan.delivered(SCAN) == plan.root["Actual Rows"] == ROWS // 53


@pytest.mark.parametrize(
    "inner",
    [
        "SELECT units, id FROM sales",
        "SELECT DISTINCT units, id FROM sales",
        "SELECT units, id FROM sales GROUP BY 1, 2",
    ],
)
def test_ties_in_another_key_than_the_sorts(db, inner):
    sql = f"SELECT * FROM ({inner} ORDER BY id) AS q WHERE units = 1 ORDER BY units FETCH FIRST 3 ROWS WITH TIES"
    plan = db.compare(sql)
    assert plan.in_engine and plan.root["Actual Rows"] == 2223


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM sales ORDER BY price, id LIMIT ALL",
        "SELECT id FROM sales ORDER BY price, id LIMIT 10001",
        f"SELECT id FROM sales ORDER BY price, id LIMIT 5 OFFSET {2**63 - 3}",
        f"SELECT id FROM sales ORDER BY note COLLATE {NOT_C}, id LIMIT 5",
        "SELECT id FROM sales ORDER BY md5(note), id LIMIT 5",
        "SELECT id FROM sales WHERE md5(note) < '4' AND id > 0 ORDER BY price, id LIMIT 5",
        "SELECT id FROM sales ORDER BY price, id, random() LIMIT 5",
        "SELECT DISTINCT ON (shop) shop, id FROM sales ORDER BY shop, id LIMIT 5",
        "SELECT id, count(*) OVER () FROM sales ORDER BY price, id LIMIT 5",
        "SELECT id, generate_series(1, id % 3) FROM sales ORDER BY price, id LIMIT 30",
        "SELECT n, id FROM generate_series(1, 3) AS n, LATERAL (SELECT id FROM sales ORDER BY id LIMIT n) AS q",
    ],
)
def test_every_row_is_delivered_where_later_ones_may_count(db, sql):
    check_whole(db, sql)


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
@pytest.mark.parametrize("key", ["price", "price * variant", "variant * 1000 + id % 997"])
@pytest.mark.parametrize("direction", ["", "DESC NULLS LAST"])
def test_joins_with_duplicates(db, join, key, direction):
    sql = f"SELECT id, variant FROM sales {join} items USING (item) ORDER BY {key} {direction}, id, variant LIMIT 25"
    for plan in compare_routes(db, sql, JOIN, "sales"):
        assert plan.pruned_by_limit and plan.delivered(JOIN) < ROWS / 10, plan


@pytest.mark.parametrize("unfit", ["key", "payload"])
def test_rows_that_go_back_take_their_places(db, unfit):
    db.execute(f"""
        CREATE TABLE t AS SELECT id, price::numeric AS key, price::numeric AS payload FROM sales;
        UPDATE t SET {unfit} = {unfit} + 1e-90 WHERE id % 3 = 0""")
    make_visible(db, "t")
    for plan in compare_routes(db, "SELECT id, payload + 1 FROM t ORDER BY key, id LIMIT 40", SCAN, "t"):
        assert plan.pruned_by_limit and plan.rechecked > 0


def test_an_error_in_the_key_is_raised(db):
    db.compare("SELECT id FROM sales ORDER BY 1 / (id - 19999) LIMIT 1", SCAN, error="22012")


def test_a_row_that_is_not_wanted_raises_no_error(db):
    assert db.rows("SELECT 100 / (id - 19999) FROM sales ORDER BY id LIMIT 1") == [("0",)]


def test_rows_that_overflow_a_tray_do_not_count_twice(db):
    db.execute("""
        CREATE TABLE t (id int, key int, filler text); ALTER TABLE t ALTER filler SET STORAGE PLAIN;
        INSERT INTO t SELECT g, g * 7 % 1501, repeat('x', 1900) FROM generate_series(1, 1500) AS g""")
    columns = ", ".join(f"substring(filler, {n})" for n in range(1, 9))
    check(db, f"SELECT id, {columns} FROM t ORDER BY key LIMIT 1000")


def test_parameters(db):
    db.set({"plan_cache_mode": "force_generic_plan"})
    db.execute("PREPARE top(int, int, int) AS SELECT id FROM sales ORDER BY abs(id - $3), id LIMIT $1 OFFSET $2")
    for count, offset, prunes in [(3, 0, True), (500, 20, True), ("NULL", 19990, False), (2, 19990, False)]:
        sql = f"SELECT id FROM sales ORDER BY abs(id - 777), id LIMIT {count} OFFSET {offset}"
        outcome, plan = db.traced(f"EXECUTE top({count}, {offset}, 777)")
        assert (outcome, plan.pruned_by_limit) == (db.expected(sql), prunes)
    assert db.outcome("EXECUTE top(-1, 0, 0)").sqlstate == "2201W"


def test_a_key_that_changes_with_each_rescan(db):
    nearest = "SELECT id FROM sales ORDER BY abs(id - n * 4000), id LIMIT 3"
    check(db, f"SELECT n, id FROM generate_series(1, 4) AS n, LATERAL ({nearest}) AS q")


@pytest.mark.parametrize(("source", "node"), [("sales", SCAN), ("sales JOIN shops USING (shop)", JOIN)])
def test_workers(db, source, node):
    db.set({**PARALLEL, "millrace.chunk_size": "64kB"})
    assert check(db, f"SELECT id FROM {source} ORDER BY price DESC, id LIMIT 10", node).workers > 0


def test_partitions_and_unions(db):
    db.execute("""
        CREATE TABLE t (id int, price numeric) PARTITION BY HASH (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE t1 (price numeric, id int);
        ALTER TABLE t ATTACH PARTITION t1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO t SELECT id, price FROM sales""")
    check(db, "SELECT id FROM t ORDER BY price, id LIMIT 10")
    check(db, "SELECT id, price FROM t0 UNION ALL SELECT -id, -price FROM t1 ORDER BY 2, 1 LIMIT 10")


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_cached_ranges_are_skipped_but_for_their_nulls(db, direction):
    db.execute("""
        CREATE TABLE t AS SELECT g AS id, nullif(g, 333333) AS up, nullif(-g, -333334) AS down
        FROM generate_series(1, 600000) AS g""")
    make_visible(db, "t")
    db.set({"millrace.use_cache": "on"})
    db.execute("SELECT millrace_prewarm('t')")
    for key in ("up", "down"):
        assert check(db, f"SELECT id FROM t ORDER BY {key} {direction} LIMIT 3").cached > 0


def test_the_planner_knows_that_few_rows_come(db):
    db.execute("""
        CREATE TABLE t AS SELECT g AS id, g * 7 % 100003 AS key, g % 2 AS flag, md5(g::text) AS note
        FROM generate_series(1, 400000) AS g""")
    make_visible(db, "t")
    db.set({"millrace.force": "off"})
    assert db.explain("SELECT * FROM t ORDER BY key LIMIT 10").pruned_by_limit
    assert not db.explain("SELECT * FROM t ORDER BY flag, id LIMIT 10").providers
    db.execute("CREATE INDEX ON t (key)")
    assert not db.explain("SELECT * FROM t ORDER BY key LIMIT 10").providers
