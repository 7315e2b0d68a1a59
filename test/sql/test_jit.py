"""PostgreSQL's default is jit = on."""

import json

import pytest

from harness.plan import AGGREGATE, JOIN, SCAN, Plan
from harness.session import OFF, PARALLEL

ALWAYS = {"jit": "on", "jit_above_cost": 0}
GROUPED_JOIN = "SELECT region, count(*), sum(price) FROM sales JOIN shops USING (shop) WHERE units > 2 GROUP BY region"


@pytest.fixture
def jit(db, star):
    db.set(ALWAYS)
    if db.value("SELECT pg_jit_available()") == "f":
        pytest.skip("this PostgreSQL has no JIT provider")
    return db


def compiled(db, sql):
    """The number of functions that the JIT made, and the plan."""
    [report] = json.loads(db.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}"))
    return report.get("JIT", {}).get("Functions", 0), Plan(report["Plan"])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("sql", "node"),
    [
        ("SELECT id, lower(note) FROM sales WHERE units = 3 AND note ~ '1$'", SCAN),
        ("SELECT *, -id FROM sales WHERE CASE WHEN id % 97 = 0 THEN price * 1e35 END > 0", SCAN),
        ("SELECT id, upper(name) FROM sales LEFT JOIN shops USING (shop) WHERE units = 3", JOIN),
        (GROUPED_JOIN, AGGREGATE),
        ("SELECT units, count(CASE WHEN id % 97 = 0 THEN price * 1e35 END) FROM sales GROUP BY 1", AGGREGATE),
    ],
)
def test_compiled_expressions_meet_rows_of_both_origins(jit, sql, node, workers):
    jit.set({**PARALLEL, "max_parallel_workers_per_gather": workers})
    jit.compare(sql, node)
    jit.set({"millrace.test_head_start": 20})
    jit.compare(sql)
    assert compiled(jit, sql)[0] > 0


def test_a_fallback_is_not_compiled(jit):
    """So the count does not grow with what the engine does."""
    plain, _ = compiled(jit, "SELECT units, count(*), sum(price) FROM sales GROUP BY units")
    joined, plan = compiled(jit, GROUPED_JOIN)
    with jit.using(OFF):
        theirs, _ = compiled(jit, GROUPED_JOIN)
    assert plan.only(AGGREGATE).in_engine and joined <= plain < theirs


def test_the_engines_work_does_not_count_towards_jit_above_cost(jit):
    jit.execute("CREATE TABLE t AS SELECT g AS id, g % 9 AS k FROM generate_series(1, 400000) AS g; ANALYZE t")
    jit.execute("CREATE INDEX ON t (id)")
    jit.execute("VACUUM t")
    sql = "SELECT sum(id * 2.5), avg(k) FROM t WHERE k > 0"
    jit.set({"millrace.force": "off", "millrace.use_cache": "on"})
    jit.execute("SELECT millrace_prewarm('t')")
    jit.set({"jit_above_cost": jit.explain(sql, analyze=False).root["Total Cost"] * 0.9})
    functions, plan = compiled(jit, sql)
    assert plan.in_engine and functions == 0
