"""Joins whose rows have thousands of matches each. No run in the engine may take long, since others wait for it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.plan import AGGREGATE, JOIN
from harness.routes import make_visible
from harness.session import PARALLEL


@pytest.fixture(scope="module", autouse=True)
def tables(module_db):
    """A row of `probes` has 1 match in `skewed` by `id`, but 40,000 if its id is 7. By `seven` they all have."""
    module_db.execute("""
        CREATE TABLE probes AS SELECT g AS id, 7 AS seven, g % 10 AS digit FROM generate_series(1, 60000) AS g;
        CREATE TABLE skewed AS SELECT CASE WHEN g <= 40000 THEN 7 ELSE g - 40000 END AS k, g AS n
        FROM generate_series(1, 50000) AS g;
        CREATE TABLE even AS SELECT g % 10 AS digit, g AS n FROM generate_series(1, 3000) AS g""")
    make_visible(module_db, "probes", "skewed", "even")


@pytest.fixture(autouse=True)
def joins_as_written(db):
    db.set({"statement_timeout": "60s", "enable_mergejoin": "off", "enable_nestloop": "off"})


@pytest.mark.parametrize(
    "settings", [{}, PARALLEL, {"millrace.work_mem": "4MB"}], ids=["serial", "parallel", "little memory"]
)
@pytest.mark.parametrize(
    ("sql", "node"),
    [
        ("SELECT digit, count(*), sum(n) FROM probes LEFT JOIN skewed ON k = id GROUP BY 1", AGGREGATE),
        ("SELECT n, count(*), sum(id) FROM probes LEFT JOIN skewed ON k = id GROUP BY 1", AGGREGATE),
        ("SELECT id, n FROM probes LEFT JOIN skewed ON k = id WHERE id < 500", JOIN),
        ("SELECT id FROM probes WHERE id < 500 AND NOT EXISTS (SELECT FROM skewed WHERE k = id AND n < -id)", JOIN),
    ],
)
def test_a_row_with_too_many_matches_goes_back_whole(db, sql, node, settings):
    db.set(settings)
    assert 0 < db.compare(sql, node).only(node).rechecked < 600


def test_hundreds_of_matches_for_every_row_stay_in_the_engine(db):
    sql = "SELECT count(*), sum(n) FROM probes LEFT JOIN even USING (digit) WHERE id <= 20000"
    plan = db.compare(sql, AGGREGATE).only(AGGREGATE)
    assert plan.rechecked == 0 and plan.blocks == db.blocks("probes")


# The second form hides the number of matches from the planner.
@pytest.mark.parametrize("key", ["k = seven", "k + 0 = seven + id * 0"])
def test_a_limit_does_not_wait_for_the_whole_join(db, key):
    sql = f"SELECT id, n FROM probes LEFT JOIN skewed ON {key} LIMIT 200000"
    db.set({"millrace.chunk_size": 8})
    plan = db.explain(sql)
    assert plan.only(JOIN).in_engine and plan.root["Actual Rows"] == 200000
    assert plan.only(JOIN).blocks < 32


def test_an_endless_join_leaves_the_engine_to_others(db, connect):
    other = connect()
    other.set({"statement_timeout": "30s", "millrace.chunk_size": 8})
    endless = "SELECT count(*) FROM probes LEFT JOIN skewed AS a ON a.k = seven LEFT JOIN skewed AS b ON b.k = seven"
    db.set({"millrace.chunk_size": 8})
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(db.outcome, endless)
        try:
            for _ in range(10):
                other.compare("SELECT sum(id) FROM probes", AGGREGATE)
            assert not outcome.done()
        finally:
            db.connection.cancel()
    assert outcome.result().sqlstate == "57014"
