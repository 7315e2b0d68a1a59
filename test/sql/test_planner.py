"""When the planner takes a scan, when it stands aside, and what it hides."""

import pytest

from harness.plan import AGGREGATE, SCAN
from harness.routes import make_visible, make_warm
from harness.session import OFF


@pytest.fixture(scope="module")
def large(module_db):
    module_db.execute("""
        CREATE TABLE large AS SELECT g AS id, g % 1000 AS v, g * 0.01 AS amount FROM generate_series(1, 600000) AS g;
        ALTER TABLE large ADD PRIMARY KEY (id);
        CREATE TABLE small AS SELECT g AS v, g % 5 AS kind FROM generate_series(1, 200) AS g""")
    make_visible(module_db, "large", "small")


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    ("sql", "chosen"),
    [
        ("SELECT sum(amount) FROM large WHERE v < 500", True),
        ("SELECT id FROM large WHERE v = 5 AND amount > 100", True),
        ("SELECT v, avg(amount) FROM large GROUP BY v", True),
        ("SELECT kind, sum(amount) FROM large JOIN small USING (v) GROUP BY kind", True),
        ("SELECT sum(v) FROM small WHERE kind = 1", False),
        ("SELECT * FROM large WHERE id = 77", False),
        ("SELECT sum(amount) FROM large WHERE id BETWEEN 100 AND 200", False),
        ("SELECT max(id) FROM large", False),
        ("SELECT * FROM large WHERE v = 5 LIMIT 1", False),
        ("SELECT * FROM large ORDER BY id LIMIT 10", False),
        ("SELECT * FROM large JOIN small USING (v) WHERE id = 77", False),
    ],
)
def test_choice_without_force(db, sql, chosen):
    db.set({"millrace.force": "off"})
    plan = db.explain(sql)
    assert (plan.in_engine, bool(plan.providers)) == (chosen, chosen), plan


@pytest.fixture
def middling(db, large):
    db.execute("""DROP TABLE IF EXISTS middling;
        CREATE TABLE middling AS SELECT g AS v, g % 5 AS kind FROM generate_series(1, 16000) AS g""")
    make_visible(db, "middling")
    db.execute("SELECT millrace_prewarm('middling'), millrace_prewarm('large')")
    db.set({"millrace.force": "off", "millrace.use_cache": "on", "millrace.whole_queries": "off"})


@pytest.mark.usefixtures("middling")
@pytest.mark.parametrize("geqo_threshold", [12, 2])
def test_a_table_too_small_for_the_engine_still_feeds_a_join(db, geqo_threshold):
    db.set({"geqo_threshold": geqo_threshold})
    assert not db.explain("SELECT count(*) FROM middling WHERE kind = 1").providers
    sql = """SELECT sum(amount) FROM large JOIN middling AS a ON a.v = large.v JOIN middling AS b ON b.v = id % 16000
             WHERE a.kind = 1 AND b.kind < 3"""
    assert db.outcome(sql) == db.expected(sql)
    plan = db.explain(sql)
    assert plan.only(SCAN).cached == 2 * db.blocks("middling"), plan


@pytest.mark.usefixtures("middling")
def test_the_fallback_reads_such_a_table_itself(db):
    rarely_huge = "CASE id WHEN 1001 THEN 1e15 ELSE 1 END"
    sql = f"""SELECT sum(amount * {rarely_huge} * {rarely_huge} * {rarely_huge}) FROM large JOIN middling USING (v)
              WHERE kind = 1"""
    assert db.outcome(sql) == db.expected(sql)
    scan = db.explain(sql).only(SCAN)
    assert [node["Actual Loops"] for node in scan.ours] == [2] and scan.cached == db.blocks("middling"), scan


@pytest.mark.usefixtures("numbers")
@pytest.mark.parametrize(
    "sql",
    [f"SELECT {column} FROM t WHERE v = 1" for column in ("xmin", "xmax", "cmin", "cmax")]
    + [
        "SELECT count(*) FROM pg_type WHERE typlen > 8",
        "SELECT id FROM t WHERE v = 1 FOR UPDATE",
        "SELECT count(*) FROM t TABLESAMPLE BERNOULLI (10) REPEATABLE (1)",
        "UPDATE t SET id = id WHERE v = 1 RETURNING id",
        "DELETE FROM t WHERE v < 0 RETURNING id",
    ],
)
def test_stands_aside(db, sql):
    assert not db.compare(sql).providers


@pytest.mark.usefixtures("numbers")
def test_disabled_beats_forced(db):
    db.set({"millrace.enabled": "off"})
    assert not db.explain("SELECT sum(v) FROM t").providers


def test_only_databases_with_the_extension(cluster, connect):
    cluster.create_database("dropped")
    db = connect(database="dropped")
    db.execute("CREATE TABLE t AS SELECT generate_series(1, 100) AS v")
    for command, present in (("DROP", False), ("CREATE", True)):
        db.execute(f"{command} EXTENSION pg_millrace")
        assert db.compare("SELECT sum(v) FROM t").in_engine == present
    db.close()
    cluster.psql("DROP DATABASE dropped")


@pytest.mark.parametrize(
    ("name", "value"),
    [("chunk_size", "1kB"), ("work_mem", "1kB"), ("transport", "pigeon"), ("force", "perhaps")],
)
def test_bad_settings_are_refused(db, name, value):
    assert db.outcome(f"SET millrace.{name} = '{value}'").sqlstate == "22023"


@pytest.mark.parametrize(("name", "value"), [("device", "cpu"), ("cache_size", "0"), ("threads", "1")])
def test_server_settings_cannot_be_set_by_a_session(db, name, value):
    assert db.outcome(f"SET millrace.{name} = '{value}'").sqlstate == "55P02"


@pytest.mark.usefixtures("numbers")
@pytest.mark.parametrize("size", [20, 300, 2500])
@pytest.mark.parametrize("shape", ["list", "or", "sum", "case", "aggregates", "pattern"])
def test_programs_of_any_size_are_right(db, shape, size):
    terms = range(size)
    tail = {
        "list": f"id FROM t WHERE id IN ({', '.join(str(n * 7) for n in range(size * 10))})",
        "or": f"id FROM t WHERE id < 300 AND ({' OR '.join(f'id + v = {n * 7}' for n in terms)})",
        "sum": f"sum({' + '.join(f'v * {n}' for n in terms[:600])}) FROM t WHERE id < 300",
        "case": f"sum(CASE id {' '.join(f'WHEN {n} THEN v + {n}' for n in terms)} END) FROM t WHERE id < 300",
        "aggregates": f"{', '.join(f'sum(v + {n})' for n in terms[:1000])} FROM t WHERE id < 300",
        "pattern": f"id FROM t WHERE CASE WHEN v = 1 THEN '{'ab' * size * 10}' END LIKE '{'_b' * size * 9}%'",
    }[shape]
    plan = db.compare(f"SELECT {tail}")
    assert plan.in_engine or size > 20


def test_the_widest_table(db):
    columns = ", ".join(f"nullif((g + {n}) % 50, 0)::int2 AS c{n}" for n in range(1600))
    db.execute(f"CREATE TABLE wide AS SELECT {columns} FROM generate_series(1, 60) AS g")
    db.compare("SELECT sum(c1599), count(c800) FROM wide WHERE c0 > 5", AGGREGATE)
    db.compare("SELECT c1599 FROM wide WHERE c1598 > 5", SCAN)
    db.compare("SELECT * FROM wide WHERE c1599 > 40")


@pytest.mark.usefixtures("numbers")
def test_many_joins(db):
    joins = " ".join(f"JOIN t AS t{n} ON t{n}.id = t.v + {n}" for n in range(1, 20))
    assert db.compare(f"SELECT count(*), sum(t19.v) FROM t {joins}").in_engine


@pytest.mark.usefixtures("large")
def test_a_cached_table_gets_no_workers(db):
    sql = "SELECT sum(amount) FROM large WHERE v < 500"
    db.set({"millrace.force": "off", "millrace.use_cache": "on", "max_parallel_workers_per_gather": 2})
    db.execute("SELECT millrace_evict('large')")
    make_warm(db, "large")
    filling, cached = db.explain(sql), db.explain(sql)
    assert filling.in_engine and filling.cached == 0
    # There is less to save where a page is cheap to read, or where it has more rows.
    saving = 2 if db.value("SHOW block_size") == "8192" and cached.devices == {"cpu"} else 1.5
    assert filling.root["Total Cost"] > saving * cached.root["Total Cost"]
    assert cached.cached == db.blocks("large") and cached.workers == 0


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(("share_of_gain", "has_workers"), [(0.99, False), (0.1, True)])
def test_a_cold_scan_has_workers_only_where_they_clearly_pay_for_postgresql(db, share_of_gain, has_workers):
    sql = "SELECT count(*) FROM large WHERE v = 5"
    db.execute("SELECT pg_stat_millrace_reset(); SELECT millrace_evict('large')")
    db.set({**OFF, "max_parallel_workers_per_gather": 0, "parallel_setup_cost": 0, "parallel_tuple_cost": 0})
    alone = db.explain(sql, analyze=False).root["Total Cost"]
    db.set({"max_parallel_workers_per_gather": 1, "min_parallel_table_scan_size": 0})
    gain = alone - db.explain(sql, analyze=False).root["Total Cost"]
    db.set({"millrace.enabled": "on", "parallel_setup_cost": gain * share_of_gain})
    plan = db.explain(sql, analyze=False)
    assert AGGREGATE in plan.providers and any("Workers Planned" in node for node in plan.nodes) == has_workers, plan
