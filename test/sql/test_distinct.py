"""SELECT DISTINCT and aggregates with DISTINCT: the engine removes the duplicates."""

import pytest

from harness.collations import NOT_C
from harness.plan import AGGREGATE
from harness.routes import compare_routes, make_visible
from harness.session import PARALLEL

pytestmark = pytest.mark.usefixtures("star")
FEW = 20000 // 2


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT DISTINCT shop FROM sales",
        "SELECT DISTINCT note, paid, code FROM sales WHERE id > 100",
        f"SELECT DISTINCT note COLLATE {NOT_C}, id % 3 FROM sales ORDER BY 1, 2",
        "SELECT DISTINCT weight, units, units, 7 FROM sales WHERE units = 2",
        "SELECT DISTINCT price FROM sales WHERE id < 0",
        """SELECT DISTINCT name, variant
           FROM sales JOIN shops USING (shop) LEFT JOIN items USING (item) WHERE region = 1""",
        "SELECT count(*) FROM (SELECT DISTINCT shop, units FROM sales) AS q",
        "SELECT count(DISTINCT shop) FROM sales",
        "SELECT count(DISTINCT shop), sum(DISTINCT units) FROM sales WHERE id < 0",
        "SELECT count(DISTINCT 1), count(DISTINCT paid) FROM sales",
        """SELECT count(DISTINCT shop), sum(DISTINCT units), avg(DISTINCT units), max(shop + 1), bool_and(paid)
           FROM sales""",
        "SELECT code, count(DISTINCT note), count(DISTINCT code) FROM sales GROUP BY code",
        """SELECT units + 1, count(DISTINCT date_trunc('month', day::timestamp))
           FROM sales GROUP BY units + 1 ORDER BY 1 DESC""",
        "SELECT units, count(DISTINCT shop) FROM sales WHERE units = 3 GROUP BY units",
        "SELECT units, count(DISTINCT units), max(units) FROM sales WHERE units = 3 GROUP BY units",
        "SELECT units, count(DISTINCT shop) FROM sales WHERE units = 99 GROUP BY units",
        """SELECT paid, string_agg(DISTINCT note, ',' ORDER BY note DESC), array_agg(DISTINCT units)
           FROM sales GROUP BY paid""",
        f"SELECT min(note COLLATE {NOT_C}), count(DISTINCT units) FROM sales",
        """SELECT count(DISTINCT 100 / units) FILTER (WHERE units <> 0), count(DISTINCT note) FILTER (WHERE paid)
           FROM sales""",
        "SELECT shop FROM sales WHERE id < 9000 GROUP BY shop HAVING count(DISTINCT note) < 30 ORDER BY 1 LIMIT 4",
        "SELECT region, rank() OVER (ORDER BY count(DISTINCT shop)) FROM sales JOIN shops USING (shop) GROUP BY region",
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_few_rows_reach_the_backend(db, sql, workers):
    db.set({**PARALLEL, "max_parallel_workers_per_gather": workers})
    for plan in compare_routes(db, sql, AGGREGATE, "sales", routes=("host", "cached"), ordered="ORDER BY 1" in sql):
        assert plan.delivered(AGGREGATE) < FEW and plan.rechecked == 0, plan


def test_a_limit_prunes_distinct_rows(db):
    plan = db.compare("SELECT DISTINCT price, paid FROM sales ORDER BY 1 DESC, 2 LIMIT 5", AGGREGATE, ordered=True)
    assert plan.delivered(AGGREGATE) < 20


@pytest.mark.parametrize("settings", [{}, {"millrace.work_mem": "64kB", "work_mem": "64kB", "millrace.chunk_size": 1}])
def test_duplicates_that_get_through_still_count_once(db, settings):
    db.execute("CREATE TABLE t AS SELECT paid, round(id % 3001, id % 4 * 30) AS x, id % 3001 AS n FROM sales")
    make_visible(db, "t")
    db.set(settings)
    assert db.compare("SELECT count(*) FROM (SELECT DISTINCT x FROM t) AS q", AGGREGATE).rechecked > 0
    assert (
        db.compare("SELECT paid, count(DISTINCT x), trim_scale(max(x)) FROM t GROUP BY paid", AGGREGATE).rechecked > 0
    )
    db.compare("SELECT DISTINCT n FROM t", AGGREGATE)


def test_columns_that_depend_on_the_key(db):
    db.execute("CREATE TABLE t AS SELECT * FROM shops WHERE shop IS NOT NULL; ALTER TABLE t ADD PRIMARY KEY (shop)")
    sql = "SELECT name, rent, count(DISTINCT day), max(name) FROM sales JOIN t USING (shop) GROUP BY t.shop"
    db.compare(sql, AGGREGATE)


def test_errors(db):
    db.compare("SELECT DISTINCT 100 / units FROM sales", AGGREGATE, error="22012")
    db.compare("SELECT count(DISTINCT 100 / units) FROM sales", AGGREGATE, error="22012")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(DISTINCT shop), count(*) FROM sales",
        "SELECT count(DISTINCT shop), array_length(array_agg(units ORDER BY units), 1) FROM sales",
        "SELECT count(DISTINCT shop), percentile_disc(0.5) WITHIN GROUP (ORDER BY units) FROM sales",
        "SELECT count(DISTINCT shop) FILTER (WHERE random() < 2) FROM sales",
        "SELECT count(DISTINCT shop) FILTER (WHERE scale(price) = 2) FROM sales",
        "SELECT DISTINCT shop, random() < 2 FROM sales",
        "SELECT DISTINCT ON (shop) shop, id FROM sales ORDER BY shop, id",
        "SELECT DISTINCT generate_series(1, units) FROM sales",
    ],
)
def test_rows_are_kept_where_duplicates_may_count(db, sql):
    assert AGGREGATE not in db.compare(sql).providers


def test_the_planner_leaves_unique_values_to_postgresql(db):
    db.execute("CREATE TABLE t AS SELECT g AS id, g % 1000 AS few FROM generate_series(1, 400000) AS g")
    db.execute("CREATE INDEX ON t (id)")
    make_visible(db, "t")
    db.set({"millrace.force": "off"})
    for sql in ("SELECT DISTINCT {} FROM t", "SELECT count(DISTINCT {}) FROM t"):
        assert db.explain(sql.format("few")).in_engine
        assert not db.explain(sql.format("id")).providers


def test_the_planner_does_not_guess_at_duplicates(db):
    db.execute("CREATE TABLE t AS SELECT generate_series(1, 400000) AS id")
    db.set({"millrace.force": "off"})
    assert not db.explain("SELECT count(DISTINCT id) FROM t").providers


@pytest.mark.parametrize("sql", ["SELECT count(DISTINCT id) FROM t", "SELECT DISTINCT id FROM t"])
def test_the_planner_learns_that_there_are_no_duplicates(db, sql):
    db.execute("CREATE TABLE t AS SELECT generate_series(1, 400000) AS id; ALTER TABLE t ALTER id SET (n_distinct = 9)")
    make_visible(db, "t")
    db.set({"millrace.force": "off"})
    first, second = (db.explain(sql) for _ in range(2))
    assert first.in_engine and not second.providers
