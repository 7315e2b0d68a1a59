"""Each shape of query that the engine does whole. `compare` with QUERY asserts that no stage gave up."""

import pytest

from harness.plan import QUERY
from harness.routes import compare_routes
from harness.session import WHOLE

pytestmark = pytest.mark.usefixtures("star")

TABLES = ("sales", "shops", "items", "regions")


@pytest.fixture
def db(db):
    db.set(WHOLE)
    return db


def steps(plan):
    return [step for stage in plan.stages for leg in stage["Legs"] for step in leg["Steps"]]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT shop, count(*), sum(price), avg(price), avg(units), min(note), max(day) FROM sales GROUP BY 1",
        "SELECT count(*), sum(units), avg(weight), bool_or(paid) FROM sales WHERE id < 0",
        "SELECT count(*) FROM sales WHERE id < 0 GROUP BY shop",
        "SELECT n, count(*), avg(s) FROM (SELECT count(*) AS n, sum(price) AS s FROM sales "
        "GROUP BY day) AS q GROUP BY 1",
        "SELECT code FROM sales GROUP BY code HAVING avg(price) > 315 AND count(note) > 1000",
        "SELECT sum(price * price * price * 1000) FROM sales",
        "SELECT sum(s * s * s) FROM (SELECT sum(price) AS s FROM sales GROUP BY shop) AS q",
        "SELECT DISTINCT units, paid, note FROM sales",
        "SELECT shop, count(DISTINCT item), count(DISTINCT note), avg(DISTINCT units), sum(price) "
        "FROM sales GROUP BY 1",
        "SELECT count(DISTINCT day) FILTER (WHERE paid), count(*) FROM sales",
        "SELECT units, paid, code, grouping(paid, code), count(*), avg(price) FROM sales "
        "GROUP BY units, CUBE (paid, code)",
        "SELECT units, count(DISTINCT shop), max(note) FROM sales GROUP BY ROLLUP (units)",
        "SELECT units, grouping(units), (SELECT grouping(units)) FROM sales GROUP BY units",
        "SELECT units, count(*) FROM sales WHERE id < 0 GROUP BY GROUPING SETS ((units), (), ())",
        "SELECT units, percentile_cont(0.37) WITHIN GROUP (ORDER BY weight), "
        "percentile_disc(0.9) WITHIN GROUP (ORDER BY note DESC) FROM sales GROUP BY 1",
        "SELECT percentile_disc(0) WITHIN GROUP (ORDER BY day), count(*) FROM sales WHERE id < 0",
    ],
)
def test_aggregates(db, sql):
    db.compare(sql, QUERY)


@pytest.mark.parametrize(
    "source",
    [
        "sales JOIN (shops JOIN regions USING (region)) USING (shop)",
        "sales JOIN (SELECT item, count(*) AS n FROM items GROUP BY 1) AS i ON n = units AND i.item = sales.item",
        "sales RIGHT JOIN shops ON shops.shop = sales.shop AND id < 50",
        "sales FULL JOIN shops ON shops.shop = sales.shop AND id < 50",
        "sales LEFT JOIN (SELECT shop, 7 AS seven, coalesce(region, 0) AS r FROM shops) AS s USING (shop)",
        "sales JOIN shops ON price = rent",
        "sales LEFT JOIN shops USING (shop) JOIN regions ON regions.region = coalesce(shops.region, 0)",
        "sales JOIN regions ON units < region AND id < 300",
        "sales JOIN (VALUES (1, 'one'), (2, NULL)) AS v (units, word) USING (units)",
        "regions, LATERAL (SELECT shop, count(*) FROM shops WHERE region = regions.region GROUP BY 1) AS l",
    ],
)
def test_joins(db, source):
    db.compare(f"SELECT * FROM {source}", QUERY)


def test_more_joins_than_one_program_has(db):
    joins = " ".join(f"{'LEFT' * (n % 3 == 0)} JOIN shops AS s{n} ON s{n}.shop = sales.shop + {n}" for n in range(14))
    plan = db.compare(f"SELECT count(*), {', '.join(f'sum(s{n}.region)' for n in range(14))} FROM sales {joins}", QUERY)
    assert sum("join stage" in step for step in steps(plan)) >= 14


@pytest.mark.parametrize(
    "condition",
    [
        "EXISTS (SELECT FROM sales WHERE shop = s.shop AND price > 685)",
        "NOT EXISTS (SELECT FROM sales WHERE shop = s.shop AND units > s.region AND id < 500)",
        "region = 1 OR EXISTS (SELECT FROM sales WHERE shop = s.shop AND id < 30)",
        "shop IN (SELECT shop FROM sales GROUP BY 1 HAVING sum(price) > 63000)",
        "shop NOT IN (SELECT shop FROM sales WHERE id < 7)",
        "shop NOT IN (SELECT shop FROM sales WHERE id < 30)",
        "shop NOT IN (SELECT shop FROM sales WHERE id < 0)",
        "(shop IN (SELECT shop FROM sales WHERE units = s.region AND id < 300)) IS NULL",
        "rent * 3 > (SELECT avg(price) FROM sales WHERE shop = s.shop)",
        "(SELECT count(*) FROM sales WHERE shop = s.shop) = 0",
        "(SELECT count(*) + 1 FROM sales WHERE shop = s.shop HAVING count(*) < 198) IS NOT NULL",
        "(SELECT note FROM sales WHERE id = s.shop) > 'note 2'",
        "rent > (SELECT avg(price) / 3 FROM sales) AND EXISTS (SELECT FROM items WHERE variant = 9)",
    ],
)
def test_subqueries(db, condition):
    db.compare(f"SELECT name FROM shops AS s WHERE {condition}", QUERY)
    db.compare(f"SELECT name, {condition} FROM shops AS s", QUERY)


def test_a_cte_that_is_read_twice_is_computed_once(db):
    plan = db.compare(
        """WITH totals AS (SELECT shop, sum(price) AS total FROM sales GROUP BY 1)
           SELECT a.shop, b.shop FROM totals AS a JOIN totals AS b ON a.shop = b.shop + 1
           WHERE a.total < (SELECT max(total) FROM totals)""",
        QUERY,
    )
    assert plan.blocks == db.blocks("sales")


@pytest.mark.parametrize("operation", ["UNION", "INTERSECT", "EXCEPT"])
@pytest.mark.parametrize("duplicates", ["", "ALL"])
@pytest.mark.parametrize("hashes", ["on", "off"])
def test_set_operations(db, operation, duplicates, hashes):
    db.set({"enable_hashagg": hashes})
    sql = f"SELECT item, note FROM sales WHERE id < 3000 {operation} {duplicates} SELECT item, note FROM items"
    db.compare(f"{sql} ORDER BY 1, 2", QUERY, ordered=True)


def test_the_arms_of_a_union_may_differ_in_scale(db):
    db.compare("SELECT x FROM (SELECT price FROM sales UNION ALL SELECT rent FROM shops) AS u (x) ORDER BY 1", QUERY)


@pytest.mark.parametrize(
    "call",
    [
        "row_number() OVER (PARTITION BY shop ORDER BY day DESC, id)",
        "rank() OVER w, dense_rank() OVER w, percent_rank() OVER w, cume_dist() OVER w",
        "lag(note) OVER v, lead(price, 3, -1) OVER v, lag(units, -2) OVER v",
        "first_value(note) OVER v, last_value(units) OVER w",
        "sum(price) OVER w, avg(units) OVER w, count(note) OVER w, max(note) OVER w, sum(weight) OVER w",
        "sum(units) FILTER (WHERE paid) OVER (v ROWS UNBOUNDED PRECEDING), min(day) OVER (PARTITION BY note)",
        "count(*) OVER (), sum(price) OVER ()",
    ],
)
def test_windows(db, call):
    windows = "w AS (PARTITION BY code ORDER BY units NULLS FIRST), v AS (PARTITION BY paid ORDER BY price, id)"
    db.compare(f"SELECT id, {call} FROM sales WINDOW {windows}", QUERY)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM sales ORDER BY note DESC NULLS LAST, price, id",
        "SELECT id FROM sales ORDER BY units, weight DESC, id LIMIT 15 OFFSET 12000",
        "SELECT id, to_char(day, 'Mon') FROM sales ORDER BY md5(note), id LIMIT 9",
        "SELECT day FROM sales ORDER BY day OFFSET 3 FETCH FIRST 60 ROWS WITH TIES",
        "SELECT shop, sum(price) FROM sales GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
        "SELECT units, paid, count(*) FROM sales WHERE units > 0 AND paid IS NOT NULL "
        "GROUP BY ROLLUP (1, 2) ORDER BY 1, 2",
        "SELECT DISTINCT ON (shop) shop, id FROM sales ORDER BY shop, price DESC, id",
        "SELECT id, name FROM (SELECT * FROM sales "
        "ORDER BY price, id LIMIT 40) AS s JOIN shops USING (shop) ORDER BY 1",
        "SELECT id FROM (SELECT id, rank() OVER (PARTITION BY shop ORDER BY price) FROM sales) AS q "
        "WHERE rank < 3 ORDER BY 1",
        "SELECT shop, rank() OVER (ORDER BY sum(price)) FROM sales GROUP BY 1 ORDER BY 2, 1",
    ],
)
def test_orders(db, sql):
    db.compare(sql, QUERY, ordered=True)


def test_every_route(db):
    sql = """SELECT title, count(DISTINCT item), sum(price)
             FROM sales JOIN shops USING (shop) JOIN regions USING (region)
             WHERE item NOT IN (SELECT item FROM items WHERE variant < 9) GROUP BY 1"""
    assert all(plan.is_whole for plan in compare_routes(db, sql, QUERY, *TABLES))


def test_the_keys_of_a_small_side_reduce_a_subquery(db):
    plan = db.compare(
        "SELECT name, (SELECT max(id) FROM sales WHERE shop = s.shop) FROM shops AS s WHERE shop BETWEEN 20 AND 22",
        QUERY,
    )
    [groups] = [stage for stage in plan.stages if stage["Kind"] == "Groups"]
    assert groups["Actual Rows"] == 3


def test_the_order_of_joins_follows_true_sizes(db):
    """The planner takes the condition on items for one that few rows pass, and that on shops for one that many do."""
    plan = db.compare(
        """SELECT count(*) FROM sales JOIN shops USING (shop) JOIN items ON variant = sales.item
           WHERE variant % 1 = 0 AND shops.shop + 0 < 12""",
        QUERY,
    )
    first, second = [step for step in steps(plan) if "join stage" in step]
    assert "shop" in first and "variant" in second


@pytest.mark.parametrize(
    "value",
    [
        "(SELECT id FROM sales WHERE shop = s.shop ORDER BY day DESC, id LIMIT 1)",
        "(SELECT note FROM sales WHERE shop = s.shop AND s.region > 1 ORDER BY price, id OFFSET 2 LIMIT 1)",
        "(SELECT title FROM regions WHERE region = s.region LIMIT 1)",
        "(SELECT count(DISTINCT units) + count(DISTINCT item) + count(*) FROM sales WHERE shop = s.shop)",
        "(SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY id) + count(*) FROM sales WHERE shop = s.shop)",
        "(SELECT coalesce(percentile_disc(0.5) WITHIN GROUP (ORDER BY id), 0) + count(*) + s.shop "
        "FROM sales WHERE id < 0)",
        "(SELECT max(n) FROM (SELECT rank() OVER (ORDER BY units) AS n FROM sales WHERE shop = s.shop) AS q)",
        "EXISTS (SELECT FROM sales WHERE id = s.shop * 300 UNION ALL SELECT FROM sales WHERE id = s.shop * 300 "
        "AND paid) OR region = 1",
        "(shop, region) NOT IN (SELECT shop, units FROM sales WHERE id < 90)",
        "(shop, region) IN (SELECT shop, units FROM sales WHERE id < 90 AND units IS NOT NULL AND shop IS NOT NULL)",
        "(nullif(shop, 3), region) NOT IN (SELECT shop, units FROM sales WHERE id < 0)",
        "(nullif(shop % 9, 3), region) <> ALL (SELECT units, item FROM sales WHERE shop = s.shop)",
        "shop <> ALL (SELECT item FROM sales)",
    ],
)
def test_subqueries_as_applications_write_them(db, value):
    db.compare(f"SELECT shop, {value} FROM shops AS s", QUERY)


@pytest.mark.parametrize(
    "source",
    [
        "shops AS s, LATERAL (SELECT count(*) AS n, max(day) FROM sales WHERE shop = s.shop) AS q",
        "shops AS s LEFT JOIN LATERAL (SELECT count(*) AS n, 7 AS k FROM sales WHERE shop = s.shop) AS q ON n > s.shop",
        "shops AS s LEFT JOIN LATERAL (SELECT id FROM sales WHERE shop = s.shop ORDER BY day, id LIMIT 3) AS q ON true",
        "shops AS s, LATERAL (SELECT DISTINCT ON (paid) id FROM sales WHERE shop = s.shop ORDER BY paid, id) AS q",
        "shops AS s LEFT JOIN regions AS r ON r.region = s.region AND s.shop IN (SELECT item FROM sales)",
        "shops AS s LEFT JOIN regions AS r ON r.region = s.region AND NOT EXISTS (SELECT FROM sales WHERE id = s.shop)",
        "shops AS s LEFT JOIN sales AS l ON l.shop = s.shop AND id = (SELECT max(id) FROM sales WHERE shop = s.shop)",
        "shops AS s LEFT JOIN regions AS r ON s.shop = (SELECT max(item) FROM sales WHERE units = r.region)",
        "(SELECT id, row_number() OVER (PARTITION BY shop ORDER BY id) AS n, count(*) OVER () FROM sales) AS q "
        "WHERE n = 1",
    ],
)
def test_lateral_and_subqueries_in_joins(db, source):
    db.compare(f"SELECT * FROM {source}", QUERY)


@pytest.mark.parametrize("key", ["units", "code", "ROLLUP (code)", "CUBE (units, paid)"])
def test_percentiles_of_several_fractions(db, key):
    calls = "percentile_cont(0.5) WITHIN GROUP (ORDER BY weight), percentile_cont(0.9) WITHIN GROUP (ORDER BY weight)"
    shown = key.partition("(")[2].rstrip(")") or key
    plan = db.compare(f"SELECT {shown}, grouping({shown}), {calls} FROM sales GROUP BY {key}", QUERY)
    if shown == key:
        assert sum(stage["Kind"] == "Window" for stage in plan.stages) == 1
        arrays = """percentile_cont(ARRAY[0.25, 1, 0]) WITHIN GROUP (ORDER BY weight),
                    percentile_disc('{0.5,0.99}'::float8[]) WITHIN GROUP (ORDER BY note) FILTER (WHERE units > 3)"""
        db.compare(f"SELECT {key}, {arrays} FROM sales GROUP BY 1", QUERY)


@pytest.mark.parametrize(
    ("values", "error"), [("1e308", None), ("1e200,-1e200", "22003"), ("-0", None), ("Infinity,1", None)]
)
def test_a_windows_mean_of_extreme_floats(db, values, error):
    db.execute(f"CREATE TABLE t AS SELECT unnest('{{{values}}}'::float8[]) AS f")
    db.compare("SELECT avg(f) OVER () FROM t", error=error)
    db.compare("SELECT id, sum(weight::real) OVER (PARTITION BY shop ORDER BY id) FROM sales", QUERY)
