"""An arm that a row does not need is not evaluated for it, and values that arrive late."""

import pytest

from harness.plan import AGGREGATE, SCAN
from harness.routes import compare_routes, make_visible
from harness.session import difference

# LIKE hands a row back when it has to try this hard, so a count of rechecked rows tells where it was evaluated.
DEAR = f"body LIKE '%{'a' * 150}_{'a' * 150}b%'"
ROWS = 200


@pytest.fixture(scope="module")
def posts(module_db):
    module_db.execute(f"""
        CREATE TABLE posts (id int, score int, body text);
        ALTER TABLE posts ALTER body SET STORAGE PLAIN;
        INSERT INTO posts SELECT g, nullif(g % 100, 0), repeat('a', 800) FROM generate_series(1, {ROWS}) AS g""")
    make_visible(module_db, "posts")


@pytest.mark.usefixtures("posts")
@pytest.mark.parametrize(
    ("value", "needed"),
    [
        (f"count({DEAR})", ROWS),
        (f"count(score IS NOT NULL OR {DEAR})", 2),
        (f"count(score > 0 OR {DEAR})", 2),
        (f"count(score IS NULL AND {DEAR})", 2),
        (f"sum(CASE WHEN score > 1 THEN 1 WHEN {DEAR} THEN 2 END)", 4),
        (f"sum(CASE score WHEN 5 THEN ({DEAR})::int ELSE 0 END)", 2),
        (f"count(coalesce(score > 50, {DEAR}))", 2),
        (f"count({DEAR}) FILTER (WHERE score = 7)", 2),
        (f"count(body LIKE ANY (ARRAY['a%', '%{'a' * 150}_{'a' * 150}b%']))", 0),
    ],
    ids=["always", "or", "or on null", "and", "case", "simple case", "coalesce", "filter", "any"],
)
def test_a_dear_arm_is_evaluated_only_where_it_is_needed(db, value, needed):
    for plan in compare_routes(db, f"SELECT {value} FROM posts", AGGREGATE, "posts"):
        assert plan.rechecked == needed


@pytest.mark.usefixtures("star")
@pytest.mark.parametrize("depth", [3, 15, 16, 17, 40])
def test_arms_nest_to_any_depth(db, depth):
    condition, value = "note LIKE '%1_'", "length(note)"
    for n in range(depth):
        condition = f"(item {'= ' + str(n) + ' OR' if n % 2 else '<> ' + str(n) + ' AND'} {condition})"
        value = f"CASE WHEN shop = {n} THEN {n} ELSE 1 + {value} END"
    for sql in (f"SELECT id FROM sales WHERE {condition}", f"SELECT sum({value}) FROM sales"):
        assert db.compare(sql).in_engine or depth > 3


@pytest.mark.usefixtures("star")
@pytest.mark.parametrize(
    "value",
    [
        "CASE current_user WHEN 'nobody at all' THEN 1 ELSE units END",
        "CASE now() WHEN '2000-01-01' THEN 1 ELSE 2 END + units",
        "CASE (SELECT 2) WHEN 1 THEN item WHEN 2 THEN units END",
        "CASE (SELECT 2) WHEN units THEN item END",
        "CASE units WHEN CASE current_date WHEN day THEN 1 ELSE 2 END THEN item END",
        "CASE units WHEN CASE current_date WHEN '2000-01-01' THEN 1 ELSE 2 END THEN item END",
        "CASE CASE current_user WHEN note THEN 1 ELSE 2 END WHEN 2 THEN item END",
        "CASE current_user::varchar WHEN 'x' THEN 1 WHEN current_user THEN item END",
    ],
)
def test_a_simple_case_on_what_no_row_decides(db, value):
    db.compare(f"SELECT sum({value}) FROM sales", None if "current_user" in value else AGGREGATE)
    db.compare(f"SELECT id FROM sales WHERE {value} > 4 AND shop = 3", SCAN)


@pytest.mark.usefixtures("star")
@pytest.mark.parametrize(
    "shape",
    [
        "SELECT id, substr(note, -1) FROM sales WHERE {}",
        "SELECT units, count(*), sum(id) FROM sales WHERE {} GROUP BY units",
        "SELECT id, name FROM sales JOIN shops USING (shop) WHERE {}",
        "SELECT count(*) FROM shops JOIN (SELECT * FROM sales WHERE {}) AS s ON s.id = shops.shop",
    ],
    ids=["scan", "groups", "join", "inner side"],
)
def test_late_values_that_outgrow_the_program(db, shape):
    """Each subquery is first needed further into the table, and together they pass the limit on constants."""
    terms = [f"(id / 500 = {n} AND note < (SELECT 'note 2' || repeat('x', 30000) || {n}))" for n in range(40)]
    sql = shape.format(" OR ".join(terms))
    db.set({"millrace.chunk_size": 2})
    outcome, plan = db.traced(sql)
    assert plan.in_engine and outcome.rows and difference(outcome, db.expected(sql)) is None


@pytest.mark.parametrize(
    "zone",
    ["AAA0BBB-1,J100/0,J100/3", "AAA0BBB-2,J100/23,J101/2", "AAA0BBB1,J100/1,J100/1:30", "AAA-12BBB-14,J99/22,J101/0"],
)
def test_a_zone_whose_offset_changes_twice_within_hours(db, zone):
    db.execute("""
        CREATE TABLE t AS
        SELECT timestamptz '2021-04-06Z' + g * interval '15 minutes' AS at FROM generate_series(0, 800) AS g""")
    db.set({"timezone": zone})
    values = "at + interval '1 day', at - interval '2 days 1 hour', date_trunc('day', at), date_trunc('hour', at)"
    db.compare(
        f"SELECT at, {values}, at::date, extract(hour FROM at), at::date < at FROM t WHERE at > '2021-01-01'", SCAN
    )
