"""What a scan does when it is stopped early, or when the engine turns out to be of no use."""

import pytest

from harness.plan import AGGREGATE, JOIN, SCAN
from harness.routes import make_visible, make_warm
from harness.session import PARALLEL, difference

ROWS = 400_000


@pytest.fixture(scope="module")
def events(module_db):
    module_db.execute(f"""
        CREATE TABLE events AS
        SELECT g AS id, g % 100 AS kind, g / 1000 AS batch, 'NaN'::numeric AS never,
               CASE WHEN g BETWEEN 20000 AND 60000 THEN 'NaN' ELSE g::numeric END AS patchy
        FROM generate_series(1, {ROWS}) AS g;
        CREATE TABLE kinds AS SELECT g AS kind, g % 3 AS side FROM generate_series(0, 99) AS g""")
    make_visible(module_db, "events", "kinds")


@pytest.fixture
def free(db, events):
    """A session in which the planner decides, and knows nothing of earlier runs."""
    db.execute("SELECT pg_stat_millrace_reset()")
    db.set({"millrace.force": "off"})
    return db


def run(db, sql):
    """Asserts PostgreSQL's rows, and returns the plan of the execution that gave them."""
    outcome, plan = db.traced(sql)
    differs = difference(outcome, db.expected(sql))
    assert differs is None and outcome.sqlstate is None, f"{differs}\n{plan}"
    return plan


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum((SELECT id FROM events WHERE kind = n AND batch + 0 = 0 LIMIT 1)) FROM generate_series(0, 99) AS n",
        """SELECT id FROM kinds,
           LATERAL (SELECT id FROM events AS e WHERE e.kind = kinds.kind AND batch + 0 = 1 LIMIT 2) AS q""",
        """SELECT side FROM kinds AS k
           WHERE side < 0 OR EXISTS (SELECT FROM events WHERE kind + 0 >= k.kind AND batch + 0 = 1)""",
        "SELECT id FROM events WHERE kind + 0 = 3 AND batch + 0 = 1 LIMIT 1",
    ],
    ids=["correlated", "lateral", "exists", "limit"],
)
def test_an_early_stop_never_calls_the_engine(free, sql):
    assert not run(free, sql).in_engine


def test_a_limit_that_is_far_off_moves_on_to_the_engine(free):
    free.execute("CREATE TABLE long WITH (fillfactor = 10) AS SELECT id, kind, batch FROM events")
    make_visible(free, "long")
    free.set({"millrace.use_cache": "on"})
    free.execute("SELECT millrace_prewarm('long')")
    sql = "SELECT id FROM long WHERE kind + 0 = 3 AND batch + 0 = {} LIMIT 5"
    near, far = run(free, sql.format(1)), run(free, sql.format(399))
    assert near.providers == [SCAN] and not near.in_engine and 0 < near.in_backend < 200
    assert far.in_engine and far.in_backend > 0 and far.cached > 0


@pytest.mark.usefixtures("star")
@pytest.mark.parametrize("blocks", [1, 37, 100_000])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("sql", "node"),
    [
        ("SELECT id, note FROM sales WHERE units = 3", SCAN),
        ("SELECT id, name FROM sales LEFT JOIN shops USING (shop) WHERE units = 3", JOIN),
        ("SELECT id, variant FROM sales JOIN items USING (item) WHERE units = 3", JOIN),
        ("SELECT id FROM sales AS s WHERE NOT EXISTS (SELECT FROM shops WHERE shop = s.shop)", JOIN),
        (
            """SELECT n, (SELECT sum(id) FROM (SELECT id FROM sales WHERE units = n OFFSET 0) AS q)
               FROM generate_series(1, 3) AS n""",
            SCAN,
        ),
    ],
)
def test_no_row_is_lost_or_repeated_at_the_end_of_a_head_start(db, sql, node, blocks, workers):
    db.set({**PARALLEL, "max_parallel_workers_per_gather": workers, "millrace.test_head_start": blocks})
    plan = db.compare(sql, ordered=node == SCAN and not workers)
    assert node in plan.providers and plan.in_backend > 0
    assert workers or plan.only(node).in_engine == (blocks < db.blocks("sales"))


@pytest.mark.parametrize(
    ("sql", "node"),
    [
        ("SELECT max({0}), count(*) FROM events", AGGREGATE),
        ("SELECT id FROM events WHERE {0} < 25000 OR kind = 7", SCAN),
        ("SELECT side, min({0}), count(*) FROM events JOIN kinds USING (kind) GROUP BY side", AGGREGATE),
        ("SELECT id, side FROM events JOIN kinds USING (kind) WHERE {0} < 25000 OR id % 500 = 0", JOIN),
    ],
)
@pytest.mark.usefixtures("events")
def test_the_backend_takes_the_stretches_whose_rows_come_back(db, sql, node):
    db.set({"millrace.test_head_start": 1, "millrace.chunk_size": 32})
    blocks = db.blocks("events")
    always, partly = (db.compare(sql.format(column), node).only(node) for column in ("never", "patchy"))
    assert always.in_backend > 0.5 * blocks and always.rechecked < 0.5 * ROWS
    # A GPU's first window may hold all of the bad part.
    assert partly.in_backend < 0.5 * blocks and (partly.in_backend > 0 or partly.devices == {"cuda"})


@pytest.mark.parametrize(
    "sql", ["SELECT max(never), sum(id) FROM events", "SELECT id FROM events WHERE patchy < 25000"]
)
@pytest.mark.usefixtures("events")
def test_workers_share_the_stretches(db, sql):
    db.set({**PARALLEL, "millrace.test_head_start": 1, "millrace.chunk_size": 4})
    plan = db.compare(sql)
    assert plan.workers == 2 and plan.in_backend > 200 and plan.blocks == db.blocks("events")


def test_a_loop_of_short_scans_stops_weighing_the_engine(free):
    loop = """DO $$ DECLARE found int; BEGIN
        FOR i IN 0..99 LOOP SELECT id INTO found FROM events WHERE kind + 0 = i AND batch + 0 = 0; END LOOP; END $$"""
    plans = free.watch_plans()
    free.set({"auto_explain.log_nested_statements": "on", "plan_cache_mode": "force_custom_plan"})
    for _ in range(2):
        plans.clear()
        free.execute(loop)
        assert 8 < len(plans) < 15 and not any(plan.in_engine for plan in plans)


def test_a_futile_scan_is_left_to_postgresql_until_a_reset(free, connect):
    sql = "SELECT max(never), sum(kind) FROM events"
    make_warm(free, "events")
    free.execute(f"PREPARE kept AS {sql}")
    assert free.explain("EXECUTE kept").in_engine
    assert not free.explain("EXECUTE kept").providers
    other = connect()
    other.set({"millrace.force": "off"})
    assert not other.explain(sql).providers
    assert other.explain("SELECT max(id), sum(kind) FROM events").in_engine
    other.execute("SELECT pg_stat_millrace_reset()")
    assert other.explain(sql).in_engine


def test_cpu_threads_cache_long_strings_over_several_scans(db, events):
    db.execute("CREATE TABLE wide AS SELECT kind, repeat(md5(id::text), 12) AS body FROM events LIMIT 20000")
    make_visible(db, "wide")
    db.set({"millrace.use_cache": "on", "millrace.test_head_start": 1, "millrace.chunk_size": 16})
    plans = [db.explain("SELECT max(length(body)) FROM wide") for _ in range(10)]
    assert plans[1].cached > 0 and plans[-1].cached == db.blocks("wide")
    assert (plans[1].cached < db.blocks("wide") / 4) == (plans[1].devices == {"cpu"})


def test_a_dropped_column_of_the_backends_last_row_does_not_stay_in_the_engines_rows(db):
    db.execute("CREATE TABLE t AS SELECT g AS a, md5(g::text) AS junk, g AS b FROM generate_series(1, 5000) AS g")
    db.execute("ALTER TABLE t DROP junk")
    db.set({"millrace.test_head_start": 2})
    db.compare("SELECT t FROM t WHERE a % 10 = 0", SCAN)
    assert int(db.rows("SELECT pg_column_size(t) FROM t WHERE a % 10 = 0")[-1][0]) < 40


def test_wide_rows_stay_with_postgresql(free):
    free.execute("CREATE TABLE wide AS SELECT id, kind, repeat(md5(id::text), 12) AS body FROM events LIMIT 100000")
    make_visible(free, "wide")
    assert not free.explain("SELECT * FROM wide WHERE kind <> 0 ORDER BY md5(body) LIMIT 5").providers


def test_a_warm_cache_leaves_an_index_plan_alone(free):
    free.execute("""
        CREATE TABLE orders AS SELECT g AS id, g % 200 AS day FROM generate_series(1, 100000) AS g;
        CREATE TABLE lines AS SELECT 1 + g / 4 AS order_id, g % 50 AS units FROM generate_series(0, 399999) AS g;
        CREATE INDEX ON lines (order_id)""")
    make_visible(free, "orders", "lines")
    free.set({"millrace.use_cache": "on"})
    free.execute("SELECT millrace_prewarm('orders'), millrace_prewarm('lines')")
    for sql in (
        "SELECT count(*) FROM orders WHERE day = 1 AND EXISTS (SELECT FROM lines WHERE order_id = id AND units > 9)",
        "SELECT sum(units) FROM lines WHERE order_id BETWEEN 500 AND 900",
    ):
        assert any("Index Name" in node and node["Actual Loops"] for node in free.explain(sql).nodes), sql
    assert free.explain("SELECT sum(units) FROM lines WHERE order_id > 500").cached > 0
