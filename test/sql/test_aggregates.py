"""Aggregates and GROUP BY."""

import pytest

from harness.collations import NOT_C
from harness.plan import AGGREGATE, SCAN
from harness.routes import compare_routes, make_visible

pytestmark = pytest.mark.usefixtures("star")

# The floats are small multiples of a quarter, so their sums do not depend on the order of the rows.
EXACT = ["units", "shop", "item", "price", "price * price", "round(price, units)"]
FLOATS = ["weight", "weight::float4"]
SPREADS = ["stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp"]


@pytest.mark.parametrize(
    "aggregates",
    [f"count({x}), sum({x}), avg({x})" for x in EXACT + FLOATS]
    + [f"min({x}), max({x})" for x in [*EXACT[:5], *FLOATS, "day", "day::timestamp", "code", "note"]]
    + [", ".join(f"{name}({x})" for name in SPREADS) for x in EXACT[:4]]
    + [", ".join(f"round({name}({x})::numeric, 6)" for name in SPREADS) for x in FLOATS]
    + ["count(*), count(note), count(1), count(NULL::int)", "bool_and(paid), bool_or(paid), every(units > 0)"]
    + ["count(*) FILTER (WHERE paid), sum(price) FILTER (WHERE note LIKE '%1'), min(id) FILTER (WHERE id < 0)"]
    + ["sum(100 / units) FILTER (WHERE units <> 0), sum(price) / count(*) + 1"],
)
def test_aggregates(db, aggregates):
    for sql in (f"SELECT {aggregates} FROM sales", f"SELECT units, {aggregates} FROM sales GROUP BY units"):
        for plan in compare_routes(db, sql, AGGREGATE, "sales", routes=("host", "cached")):
            assert plan.rechecked == 0
    for few in ("id < 0", "id = 1", "id < 3"):
        db.compare(f"SELECT {aggregates} FROM sales WHERE {few}", AGGREGATE)


@pytest.mark.parametrize(
    "keys",
    ["paid", "units", "shop", "item", "price", "weight", "day", "code", "note", "id", f"note COLLATE {NOT_C}"]
    + ["shop, item", "paid, note, code, day", "id % 7, units + 1", "date_trunc('month', day::timestamp)"]
    + ["extract(year FROM day)", "substring(note, 6)", "CASE WHEN price < 0 THEN 'refund' ELSE note END"],
)
def test_group_keys(db, keys):
    for plan in compare_routes(
        db, f"SELECT {keys}, count(*), sum(price) FROM sales GROUP BY {keys}", AGGREGATE, "sales"
    ):
        assert plan.rechecked == 0


@pytest.mark.parametrize(
    ("type_", "values"),
    [
        ("float8", "0, -0, NaN, -NaN, Infinity, 1"),
        ("float4", "0, -0, NaN, -NaN, Infinity, 1"),
        ("numeric", "1, 1.0, 1.000, 0, 0.00, 10000, 1e4, NaN, 1e50, 1.00000000000000000000000000000000000000000"),
        ("interval", "1 day, 24 hours, 1 mon, 30 days, 720 hours, 0"),
        ("bpchar", 'a, "a ", "a  ", " a", "", " "'),
        ("text", 'a, "a ", "", NULL, aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab, aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaac'),
        ("bytea", 'a, "", NULL, b'),
        ("time", "00:00, 24:00, 12:00"),
        ("uuid", f"{'0' * 32}, {'0' * 31}1, 1{'0' * 31}"),
    ],
)
def test_equal_values_form_one_group_and_join(db, type_, values):
    db.execute(f"CREATE TABLE k AS SELECT key, n FROM unnest('{{{values}}}'::{type_}[]) WITH ORDINALITY AS u(key, n)")
    db.execute("CREATE TABLE t AS SELECT key, n FROM k, generate_series(1, 300)")
    make_visible(db, "t", "k")
    compare_routes(db, "SELECT count(*), sum(n) FROM t GROUP BY key", AGGREGATE, "t")
    join = "SELECT t.n, k.n, count(*) FROM t JOIN k USING (key) GROUP BY 1, 2"
    if type_ == "numeric":
        # An inner key that the device cannot hold leaves the whole join to PostgreSQL.
        assert not db.compare(join).only(AGGREGATE).in_engine
        db.execute("DELETE FROM k WHERE n > 7")
    for plan in compare_routes(db, join, AGGREGATE, "t"):
        assert plan.joins_in_backend() == 0


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT shop, sum(price) FROM sales GROUP BY shop HAVING count(*) > 198 AND max(units) > 1",
        "SELECT count(*) FROM sales HAVING sum(price) < 0",
        "SELECT shop FROM sales GROUP BY shop",
        "SELECT shop, count(*) FROM sales WHERE id < 0 GROUP BY shop",
        "SELECT shop, count(*) FROM sales WHERE shop = 11 GROUP BY shop",
        "SELECT shop, sum(price) AS s FROM sales GROUP BY shop ORDER BY s DESC, shop LIMIT 5",
        "SELECT shop, rank() OVER (ORDER BY sum(price)) FROM sales GROUP BY shop",
        "SELECT max(n) FROM (SELECT count(*) AS n FROM sales GROUP BY day) AS q",
    ],
)
@pytest.mark.parametrize("hashing", ["on", "off"])
def test_query_shapes(db, sql, hashing):
    db.set({"enable_hashagg": hashing})
    db.compare(sql, AGGREGATE)


@pytest.mark.parametrize(
    "tail",
    [
        "count(DISTINCT shop), count(*) FROM sales WHERE paid",
        "string_agg(note, ',' ORDER BY id) FROM sales WHERE shop = 11",
        "percentile_disc(0.5) WITHIN GROUP (ORDER BY price) FROM sales WHERE paid",
        "units, code, sum(price) FROM sales WHERE paid GROUP BY ROLLUP (units, code)",
        "sum(length(md5(note))) FROM sales WHERE paid",
        "count(*) FROM sales WHERE paid AND note ~ '(1)\\1$'",
    ],
)
def test_the_scan_still_runs_under_what_the_device_cannot_aggregate(db, tail):
    db.compare(f"SELECT {tail}", SCAN)


@pytest.mark.parametrize("keys", ["id % 9001", "note, id % 300", "price"])
@pytest.mark.parametrize("chunk_size", [1, "4MB"])
def test_groups_that_outgrow_their_memory_are_flushed(db, keys, chunk_size):
    db.set({"millrace.work_mem": "64kB", "millrace.chunk_size": chunk_size})
    sql = f"SELECT {keys}, count(*), avg(price), max(note), variance(item) FROM sales GROUP BY {keys}"
    for plan in compare_routes(db, sql, AGGREGATE, "sales", routes=("host", "cached")):
        # A group that was flushed, and then met again in a later chunk, comes out twice.
        assert chunk_size != 1 or plan.only(AGGREGATE).ours[0]["Actual Rows"] > plan.root["Actual Rows"], plan


@pytest.mark.parametrize("value", ["32767::int2", "2147483647", str(2**63 - 1), f"({-(2**63)})::int8", "9" * 36])
def test_accumulators_do_not_overflow(db, value):
    db.execute(f"CREATE TABLE t AS SELECT id % 2 AS k, CASE WHEN id > 9 THEN {value} ELSE '1' END AS x FROM sales")
    db.compare("SELECT sum(x), avg(x), min(x), max(x), variance(x) FROM t", AGGREGATE)
    db.compare("SELECT k, sum(x), avg(x), stddev(x) FROM t GROUP BY k", AGGREGATE)


def test_sums_keep_the_largest_scale_of_their_own_group(db):
    db.execute("CREATE TABLE t AS SELECT id % 9 AS k, round(id / 7.0, id % 9 * (id % 4)) AS x FROM sales")
    make_visible(db, "t")
    compare_routes(db, "SELECT k, sum(x), avg(x), variance(x) FROM t GROUP BY k", AGGREGATE, "t")


@pytest.mark.parametrize("type_", ["float4", "float8", "numeric"])
def test_nan_and_infinities(db, type_):
    db.execute(f"""
        CREATE TABLE t AS SELECT id % 8 AS k, CASE WHEN id % 8 & (1 << id / 8 % 3) > 0 AND id < 99
          THEN ('{{NaN,Infinity,-Infinity}}'::{type_}[])[id / 8 % 3 + 1] ELSE 2 END AS x FROM sales""")
    db.compare("SELECT k, sum(x), avg(x), min(x), max(x), variance(x) FROM t GROUP BY k", AGGREGATE)


@pytest.mark.parametrize(
    ("aggregate", "sqlstate"),
    [
        ("sum(weight * 1e306)", "22003"),
        ("avg(weight * 1e160)", "22003"),
        ("sum((weight * 1e37)::float4)", "22003"),
        ("sum(id * 200000)", "22003"),
        ("count(1 / units)", "22012"),
    ],
)
def test_errors(db, aggregate, sqlstate):
    db.compare(f"SELECT {aggregate} FROM sales", AGGREGATE, error=sqlstate)


def test_a_row_that_goes_back_is_counted_once(db):
    db.execute("""
        CREATE TABLE t AS SELECT id, units, CASE WHEN id % 100 = 0 THEN 1e45 ELSE price END AS amount,
          CASE WHEN id % 100 = 1 THEN repeat('long', 90000) ELSE note END AS note FROM sales""")
    make_visible(db, "t")
    for sql, rechecked in (
        ("SELECT count(*), sum(id), sum(amount) FROM t", 200),
        ("SELECT units, count(*), sum(amount), max(note) FROM t GROUP BY units", 400),
        ("SELECT note, count(*) FROM t GROUP BY note", 200),
    ):
        for plan in compare_routes(db, sql, AGGREGATE, "t"):
            assert plan.rechecked == rechecked


def sorts_states(plan):
    """Whether the Finalize Aggregate takes the engine's groups one after the other, with no table of its own."""
    return plan.root["Strategy"] == "Sorted" and plan.root["Plans"][0]["Custom Plan Provider"] == AGGREGATE


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        pytest.param("sum(price)", {}, id="one table"),
        pytest.param("sum(price)", {"millrace.work_mem": "64kB", "work_mem": "64kB"}, id="flushed"),
        pytest.param("sum(round(price, id % 3))", {}, id="several scales"),
        pytest.param("count(CASE WHEN id % 97 = 0 THEN price * 1e35 END)", {}, id="rows handed back"),
    ],
)
@pytest.mark.parametrize("keys", ["id % 4001", "note", "shop, nullif(id % 301, 5)"])
def test_a_group_comes_once_without_a_second_hash_table(db, keys, columns, settings):
    db.set(settings)
    assert sorts_states(db.compare(f"SELECT {keys}, count(*), {columns} FROM sales GROUP BY {keys}", AGGREGATE))


@pytest.mark.parametrize("key", ["weight", "price", "code"])
def test_keys_that_can_be_equal_in_different_bytes_meet_in_a_hash_table(db, key):
    assert not sorts_states(db.compare(f"SELECT count(*) FROM sales GROUP BY {key}", AGGREGATE))


def test_sorted_states_are_made_anew_on_a_rescan(db):
    db.set({"millrace.work_mem": "64kB"})
    inner = "SELECT count(*) AS n FROM sales WHERE id % 5 <> g GROUP BY id % 4001"
    db.compare(f"SELECT g, (SELECT sum(n * n) FROM ({inner}) AS q) FROM generate_series(0, 3) AS g", AGGREGATE)
