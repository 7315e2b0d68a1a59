"""The CPU device drops rows as it takes their pages from the page cache, whatever comes after those first tests."""

import pytest

from harness.routes import make_cold, make_visible
from harness.session import difference

pytestmark = pytest.mark.usefixtures("cpu_device")
FEW = "k < 50"
QUERIES = {
    "filter": f"SELECT id, note FROM t WHERE {FEW}",
    "fork": "SELECT id FROM t WHERE k < 20 OR (id % 100 = 0 AND note LIKE '%7')",
    "pattern": "SELECT id FROM t WHERE note LIKE '%-77%'",
    "inner": "SELECT name, count(*) FROM t JOIN few USING (k) GROUP BY 1",
    "residual": "SELECT count(*) FROM t JOIN few ON t.k = few.k AND t.id > few.k * 100",
    "duplicates": f"SELECT count(*), sum(id) FROM t JOIN twice USING (k) WHERE t.{FEW}",
    "semi": "SELECT count(*) FROM t WHERE k IN (SELECT k FROM twice)",
    "anti": "SELECT count(*) FROM t WHERE NOT EXISTS (SELECT FROM most WHERE most.k = t.k)",
    "left": "SELECT count(*) FROM t LEFT JOIN most USING (k) WHERE most.k IS NULL",
    "late value": "SELECT count(*) FROM t WHERE k < (SELECT max(k) FROM few)",
    "compressed": f"SELECT id FROM t WHERE {FEW} AND big LIKE '%end'",
    "compressed first": "SELECT id FROM t WHERE big LIKE '%end'",
    "handed back": "SELECT id FROM t WHERE wide < 50",
    "question": f"SELECT md5(k::text), count(*) FROM t WHERE {FEW} GROUP BY 1",
    "contest": f"SELECT id FROM t WHERE {FEW} ORDER BY id DESC LIMIT 5",
}


@pytest.mark.parametrize("whole", ["off", "on"])
def test_it_changes_no_result(db, whole):
    db.execute("""
        CREATE TABLE t AS
        SELECT n AS id, nullif(n * 7919 % 1000, 999) AS k, 'note-' || n AS note,
               CASE WHEN n % 500 = 0 THEN 'NaN' WHEN n % 501 = 0 THEN -1e60 ELSE n % 1000 END::numeric AS wide,
               CASE WHEN n % 200 = 0 THEN repeat('start', 1000) || 'end' ELSE 'short' END AS big
        FROM generate_series(1, 20000) AS n;
        CREATE TABLE few AS SELECT n * 3 AS k, 'name ' || n % 4 AS name FROM generate_series(1, 30) AS n;
        CREATE TABLE twice AS SELECT k FROM few, generate_series(1, 2);
        CREATE TABLE most AS SELECT generate_series(30, 999) AS k;
        ANALYZE few, twice, most""")
    make_visible(db, "t")
    db.set({"millrace.use_cache": "off", "millrace.transport": "buffered", "millrace.chunk_size": 40})
    db.set({"millrace.whole_queries": whole, "millrace.test_always_whole": whole})
    for name, sql in QUERIES.items():
        make_cold(db, "t")
        outcome, plan = db.traced(sql)
        assert outcome.sqlstate is None and difference(outcome, db.expected(sql)) is None, name
        assert plan.winnowed > 0, name


@pytest.mark.parametrize(
    ("few", "is_tried"),
    [("k % 50 = 7", True), ("note LIKE '%-77%'", False), (f"({' + '.join(['k'] * 40)}) % 2000 = 280", False)],
    ids=["cheap", "dear", "long"],
)
def test_only_a_few_cheap_steps_follow_the_first_condition(db, few, is_tried):
    """Rows that pass go through them twice. Here the first leaves too many rows to be of use alone."""
    db.execute("CREATE TABLE t AS SELECT n % 1000 AS k, 'note-' || n AS note FROM generate_series(1, 20000) AS n")
    make_visible(db, "t")
    db.set({"millrace.use_cache": "off", "millrace.transport": "buffered"})
    for conditions, winnows in ((few, True), (f"k < 900 AND {few}", is_tried)):
        sql = f"SELECT note FROM t WHERE {conditions}"
        make_cold(db, "t")
        outcome, plan = db.traced(sql)
        assert difference(outcome, db.expected(sql)) is None
        assert (plan.direct, plan.winnowed > 0) == (db.blocks("t"), winnows)
