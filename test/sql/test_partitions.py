"""A table's partitions as one scan of a whole query, and the blocks that a BRIN index spares it."""

import pytest

from harness.plan import QUERY
from harness.routes import compare_routes, make_cold, make_visible, make_warm
from harness.session import WHOLE

TOTALS = "SELECT date_trunc('week', at), count(*), sum(v) FROM events WHERE {} GROUP BY 1"


@pytest.fixture(scope="module", autouse=True)
def _events(module_db):
    """Forty partitions of ten days each, up to tomorrow. Two have layouts of their own, and one has two more levels."""
    days = [f"FROM (current_date - {n * 10 + 9}) TO (current_date - {n * 10 - 1})" for n in range(40)]
    module_db.execute("CREATE TABLE events (id int, at timestamptz, v int, tag text) PARTITION BY RANGE (at)")
    module_db.execute(f"""
        CREATE TABLE e0 (tag text, gone int8, v int, at timestamptz, id int); ALTER TABLE e0 DROP gone;
        ALTER TABLE events ATTACH PARTITION e0 FOR VALUES {days[0]};
        CREATE TABLE e1 (at timestamptz, id int, tag text, v int) PARTITION BY HASH (id);
        CREATE TABLE e1_even PARTITION OF e1 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE e1_odd PARTITION OF e1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        ALTER TABLE events ATTACH PARTITION e1 FOR VALUES {days[1]}""")
    module_db.execute(";".join(f"CREATE TABLE e{n} PARTITION OF events FOR VALUES {days[n]}" for n in range(2, 40)))
    module_db.execute("""
        INSERT INTO events SELECT g, current_date - g * interval '19 minutes', g % 100, 'tag ' || g % 11
        FROM generate_series(1, 28000) AS g""")
    make_visible(module_db, "events")


@pytest.fixture
def db(db):
    db.set(WHOLE)
    return db


def partitions(plan):
    return sum(leg.get("Partitions", 0) for stage in plan.stages for leg in stage["Legs"])


def is_planned_late(plan):
    return any("Fallback Planned When Needed" in node for node in plan.ours)


@pytest.mark.parametrize("chunk", ["8kB", "64kB", "16MB"])
@pytest.mark.parametrize(
    "sql",
    [
        TOTALS.format("v < 90"),
        "SELECT id, tag FROM events ORDER BY v, id LIMIT 30",
        "SELECT initcap(tag), count(DISTINCT v) FROM events GROUP BY 1",
        "SELECT count(*) FROM events AS a JOIN events AS b ON a.id = b.id + 1 AND a.tag <> b.tag",
    ],
)
def test_by_every_route(db, sql, chunk):
    db.set({"millrace.chunk_size": chunk})
    assert all(plan.is_whole and partitions(plan) >= 41 for plan in compare_routes(db, sql, QUERY, "events"))


def test_the_partition_that_a_row_is_in(db):
    db.compare("SELECT tableoid::regclass, count(*) FROM events GROUP BY 1")


def test_rows_that_are_not_all_visible_beside_cached_ones(db):
    db.set({"millrace.use_cache": "on"})
    db.execute("SELECT millrace_prewarm('events'); BEGIN; UPDATE events SET v = -v WHERE id % 3001 = 0")
    plan = db.compare(TOTALS.format("true"), QUERY)
    db.execute("ROLLBACK")
    make_visible(db, "events")
    assert plan.cached > 0 and plan.host > 0


@pytest.mark.parametrize(
    ("condition", "count"),
    [
        ("at >= now() - interval '25 days'", 4),
        ("at < current_date - 380", 2),
        ("at BETWEEN current_date - 15 AND current_date - 12 AND id = 1000", 1),
        ("at > now() + interval '9 days'", 0),
        ("at >= current_date - 3 OR at < current_date - 395", 2),
    ],
)
def test_pruning_as_the_query_starts(db, condition, count):
    db.execute("BEGIN")
    assert partitions(db.compare(TOTALS.format(condition), QUERY)) == count


def test_pruning_by_a_parameter(db):
    db.set({"plan_cache_mode": "force_generic_plan"})
    db.execute(f"PREPARE p (timestamptz) AS {TOTALS.format('at >= $1')}")
    for value, count in (("current_date - 5", 1), ("current_date - 35", 5), ("NULL", 0)):
        outcome, plan = db.traced(f"EXECUTE p ({value})")
        assert plan.is_whole and partitions(plan) == count, plan
        assert sorted(outcome.rows) == sorted(db.expected(TOTALS.format(f"at >= {value}")).rows)


def test_a_shape_that_has_won_is_planned_once_and_can_still_fall_back(db):
    sql = "SELECT tag, sum(100 / (v - {})) FROM events GROUP BY 1 ORDER BY max(id)"
    db.execute("SELECT pg_stat_millrace_reset()")
    assert not is_planned_late(db.explain(sql.format(200)))
    assert is_planned_late(db.compare(sql.format(300), QUERY, ordered=True))
    assert is_planned_late(db.compare(sql.format(50), QUERY, error="22012"))
    db.execute(f"PREPARE p AS {sql.format(200)}; EXECUTE p")
    db.set({"millrace.whole_queries": "off"})
    assert db.outcome("EXECUTE p") == db.expected(sql.format(200))


def test_a_kept_plan_follows_changes_of_partitions(db):
    sql = "SELECT count(*), count(DISTINCT v) FROM events"
    db.execute(f"{sql}; PREPARE p AS {sql}; BEGIN")
    assert is_planned_late(db.traced("EXECUTE p")[1])
    for change in (
        "ALTER TABLE events DETACH PARTITION e7",
        "TRUNCATE e8",
        "DROP TABLE e1_odd",
        "CREATE TABLE rest PARTITION OF events DEFAULT; INSERT INTO events VALUES (0, NULL, -1)",
    ):
        db.execute(change)
        outcome, plan = db.traced("EXECUTE p")
        assert plan.is_whole and outcome == db.expected(sql), change
    db.execute("ROLLBACK")


def test_a_late_plan_makes_only_the_rows_that_are_fetched(db):
    db.execute("""
        CREATE SEQUENCE calls;
        CREATE FUNCTION first_row() RETURNS void LANGUAGE plpgsql AS $$
        DECLARE found record;
        BEGIN SELECT nextval('calls'), to_hex(v), count(*) INTO found FROM events GROUP BY 2 ORDER BY 2; END $$""")
    db.execute("SELECT first_row(); DISCARD PLANS; SELECT first_row()")
    db.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SET auto_explain.log_nested_statements = on")
    plans = db.watch_plans()
    db.execute("SELECT first_row()")
    [plan] = filter(is_planned_late, plans)
    assert "serializable" in plan.excuse and db.value("SELECT currval('calls')") == "3"


def test_a_win_is_not_remembered_for_a_constant_that_an_index_might_serve(db):
    sql = "SELECT count(DISTINCT v) FROM events WHERE tag LIKE '{}'"
    db.execute("BEGIN; CREATE INDEX ON events (tag text_pattern_ops)")
    db.execute(sql.format("%zzzzz%"))
    assert [is_planned_late(db.explain(sql.format(pattern))) for pattern in ("%zzzzz%", "zzzzz%")] == [True, False]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(DISTINCT id) FROM events WHERE CASE WHEN v < 0 THEN id = current_setting('no.such')::int END",
        "SELECT count(DISTINCT id) FROM events WHERE coalesce(tag, current_setting('no.such')) = 'tag 1'",
        """SELECT count(*) FROM wide
           LEFT JOIN LATERAL (SELECT coalesce(wide.f, v) AS x FROM events) AS s ON true WHERE x = 3""",
    ],
)
def test_pruning_looks_at_no_more_than_it_can_use(db, sql):
    db.execute("CREATE TABLE wide AS SELECT 1 AS a, 2 AS b, 3 AS c, 4 AS d, 5 AS e, 3 AS f")
    db.compare(sql)


def test_a_partitions_statistics_stay_hidden(db):
    db.execute("""
        BEGIN; CREATE ROLE curious;
        CREATE FUNCTION spy(text, text) RETURNS bool LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RAISE ''saw %'', $1; END';
        CREATE OPERATOR === (function = spy, leftarg = text, rightarg = text, restrict = eqsel)""")
    for n in range(2, 40):
        db.execute(f"GRANT SELECT ON e{n} TO curious; ALTER TABLE e{n} ENABLE ROW LEVEL SECURITY")
    db.execute("SET LOCAL ROLE curious")
    assert db.outcome("SELECT count(*) FROM events WHERE tag === 'x' GROUP BY id").sqlstate == "42501"


def test_a_cursor_misses_a_partition_that_is_attached_later(db, connect):
    sql = "SELECT count(*), count(DISTINCT v) FROM events WHERE at > (SELECT now() - interval '3 days')"
    expected, other = db.expected(sql).rows, connect()
    other.execute("CREATE TABLE public.later (LIKE events); INSERT INTO later VALUES (1, '2999-01-01', 1)")
    db.execute(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {sql}")
    other.execute("ALTER TABLE events ATTACH PARTITION later FOR VALUES FROM ('2990-01-01') TO (MAXVALUE)")
    rows = db.rows("SELECT FROM e5 LIMIT 1") and db.rows("FETCH ALL c")
    db.execute("COMMIT; DROP TABLE later")
    assert rows == expected


@pytest.mark.parametrize(
    ("condition", "skips"),
    [
        ("id BETWEEN 9000 AND 9500", True),
        ("day = '2020-02-01' AND v < 50", True),
        ("id > 39000 AND day > '2020-01-05'", True),
        ("id < 0", True),
        ("id < 3000000000", False),
        ("id <> 5", False),
        ("id < 100 OR v = 3", False),
    ],
)
def test_brin(db, condition, skips):
    db.execute("""
        CREATE TABLE t AS SELECT g AS id, date '2020-01-01' + g / 500 AS day, g % 100 AS v
        FROM generate_series(1, 40000) AS g;
        CREATE INDEX ON t USING brin (id) WITH (pages_per_range = 4);
        CREATE INDEX ON t USING brin (day date_minmax_multi_ops) WITH (pages_per_range = 7);
        CREATE INDEX ON t USING brin (v) WHERE v > 90;
        INSERT INTO t SELECT 9100, '2020-02-01', 1 FROM generate_series(1, 3000)""")
    make_visible(db, "t")
    db.set({"millrace.chunk_size": "64kB"})
    for prepare in (make_cold, make_warm):
        prepare(db, "t")
        plan = db.compare(f"SELECT count(*), count(DISTINCT v) FROM t WHERE {condition}", QUERY)
        assert (plan.skipped > db.blocks("t") / 2) == skips and plan.skipped + plan.blocks == db.blocks("t"), plan
        db.execute("UPDATE t SET id = 9200, day = '2020-02-01' WHERE id IN (7, 20000)")
