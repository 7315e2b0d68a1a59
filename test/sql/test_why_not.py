"""millrace_explain() says what the engine would do with a query, and why not the rest."""

from typing import NamedTuple

import psycopg
import pytest

from harness.collations import NOT_C
from harness.routes import make_visible


class Finding(NamedTuple):
    step: str
    relation: str
    accelerated: str
    reason: str | None
    remedy: str | None
    millrace_cost: str | None
    postgres_cost: str | None


def ask(db, sql):
    findings = [Finding(*row) for row in db.rows("SELECT * FROM millrace_explain(%s)", [sql])]
    for finding in findings:
        assert (finding.accelerated == "f") == bool(finding.reason) == bool(finding.remedy), finding
    return findings


def refusal(db, sql):
    with pytest.raises(psycopg.Error) as raised:
        ask(db, sql)
    return raised.value


@pytest.fixture(scope="module", autouse=True)
def tables(module_db):
    module_db.execute("""
        CREATE ROLE asker LOGIN;
        CREATE TABLE facts AS
        SELECT g AS id, g % 200 AS v, 'n' || g % 7 AS note, ARRAY[g] AS list FROM generate_series(1, 100000) AS g;
        ALTER TABLE facts ADD PRIMARY KEY (id);
        CREATE TABLE kinds AS SELECT g AS v, g % 5 AS kind FROM generate_series(1, 200) AS g;
        CREATE TABLE parts (id int, v int) PARTITION BY HASH (id);
        CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO parts SELECT id, v FROM facts""")
    make_visible(module_db, "facts", "kinds", "parts")


@pytest.fixture
def unforced(db):
    db.set({"millrace.force": "off"})
    return db


def test_each_step_of_an_accelerated_query(unforced):
    sql = "SELECT kind, sum(id) FROM facts JOIN kinds USING (v) GROUP BY kind"
    steps = {(finding.step, finding.relation): finding.accelerated for finding in ask(unforced, sql)}
    del steps["scan", "kinds"]
    assert steps == {("scan", "facts"): "t", ("join", "facts, kinds"): "t", ("aggregate", "facts, kinds"): "t"}
    assert unforced.explain(sql).in_engine


@pytest.mark.parametrize(
    ("sql", "step", "reason"),
    [
        ("SELECT * FROM kinds WHERE kind = 1", "scan", "sequential scan costs"),
        ("SELECT * FROM facts WHERE id = 7", "scan", "index scan costs"),
        ("SELECT * FROM facts WHERE v = 5 LIMIT 1", "scan", "starts sooner"),
        ("SELECT * FROM facts", "scan", "no condition"),
        ("SELECT * FROM facts WHERE v = 1 FOR UPDATE", "scan", "locks"),
        ("SELECT xmin FROM facts WHERE v = 1", "scan", "xmin"),
        ("SELECT * FROM facts TABLESAMPLE SYSTEM (50) WHERE v = 1", "scan", "sampled"),
        ("SELECT * FROM pg_am WHERE amtype = 'i'", "scan", "system catalog"),
        ("DELETE FROM facts WHERE v = 1", "scan", "changes it"),
        ("UPDATE kinds SET kind = 0 FROM facts WHERE facts.v = kinds.v", "scan", "changes rows"),
        ("DECLARE c CURSOR FOR SELECT * FROM facts WHERE v = 1", "scan", "scrolled"),
        ("SELECT DISTINCT count(*) FROM facts GROUP BY id", "aggregate", "DISTINCT over groups"),
        ("SELECT DISTINCT md5(note) FROM facts WHERE v = 1", "aggregate", "md5"),
        ("SELECT id FROM facts WHERE md5(note) = ''", "filter", "function md5(text) on facts.note"),
        ("SELECT id FROM facts WHERE v = 1 AND note @@ 'x'", "filter", "operator @@(text,text) on facts.note"),
        ("SELECT id FROM facts WHERE list = '{1}'", "filter", "operator =(anyarray,anyarray)"),
        ("SELECT id FROM facts WHERE list[1] = 1", "filter", "subscripting on facts.list"),
        ("SELECT id FROM facts WHERE note::time = '1:00'", "filter", "cast from text to time"),
        (f"SELECT id FROM facts WHERE note < 'b' COLLATE {NOT_C}", "filter", f"collation {NOT_C}"),
        ("SELECT id FROM facts WHERE v > (SELECT kind FROM kinds WHERE v = id)", "filter", "subquery"),
        ("SELECT string_agg(note, '') FROM facts WHERE v = 1", "aggregate", "string_agg(text,text)"),
        ("SELECT count(DISTINCT note), count(*) FROM facts WHERE v = 1", "aggregate", "DISTINCT"),
        ("SELECT sum(ln(id)) FROM facts WHERE v = 1", "aggregate", "ln(double precision)"),
        ("SELECT v, count(*) FROM facts GROUP BY ROLLUP (v)", "aggregate", "grouping sets"),
        ("SELECT count(*) FROM facts WHERE v = 1 AND md5(note) = ''", "aggregate", "could do whole"),
        ("SELECT sum(ln(id)) FROM parts WHERE v = 1", "aggregate", "ln(double precision)"),
        ("SELECT id FROM facts AS f JOIN kinds AS k ON f.v < k.v WHERE f.v = id", "join", "no equality"),
        ("SELECT id FROM facts FULL JOIN kinds USING (v)", "join", "full"),
        ("SELECT id FROM facts JOIN kinds AS k ON k.v = facts.v AND id > ln(kind)", "join", "ln(double precision)"),
    ],
)
def test_reasons(unforced, sql, step, reason):
    findings = ask(unforced, sql)
    assert any(each.step == step and reason in (each.reason or "") for each in findings), findings
    ours = any(each.accelerated == "t" for each in findings)
    assert ours == bool(unforced.explain(sql, analyze=False).providers), findings


def test_a_cost_comes_with_both_figures(unforced):
    [finding] = ask(unforced, "SELECT * FROM facts WHERE id = 7")
    plan = unforced.explain("SELECT * FROM facts WHERE id = 7")
    assert float(finding.postgres_cost) == pytest.approx(plan.root["Total Cost"], abs=0.011)
    assert float(finding.millrace_cost) > float(finding.postgres_cost)


@pytest.mark.parametrize(
    ("setting", "value", "sql"),
    [
        ("millrace.enabled", "off", "SELECT count(*) FROM facts"),
        ("enable_seqscan", "off", "SELECT sum(v) FROM facts"),
        ("enable_hashjoin", "off", "SELECT kind FROM facts JOIN kinds USING (v)"),
        ("enable_hashagg", "off", "SELECT v FROM facts GROUP BY v"),
        ("millrace.work_mem", "64kB", "SELECT count(*) FROM facts AS a JOIN facts AS b ON a.v = b.id"),
    ],
)
def test_a_setting_in_the_way_is_named(unforced, setting, value, sql):
    unforced.set({setting: value})
    findings = ask(unforced, sql)
    assert any(setting in (finding.reason or "") for finding in findings), findings


def test_subqueries_views_and_partitions(db):
    db.execute("CREATE VIEW seen AS SELECT * FROM facts")
    sql = """WITH c AS MATERIALIZED (SELECT v FROM kinds WHERE kind = 1)
             SELECT (SELECT sum(v) FROM seen), count(*) FROM parts WHERE v IN (SELECT v FROM c)"""
    scans = sorted(each.relation for each in ask(db, sql) if (each.step, each.accelerated) == ("scan", "t"))
    db.execute("DROP VIEW seen")
    assert scans == ["facts", "kinds", "part0", "part1"]


def test_the_genetic_optimiser(db):
    db.set({"geqo_threshold": 2})
    findings = ask(db, "SELECT 1 FROM facts AS f JOIN kinds AS a USING (v) JOIN kinds AS b ON f.id < ln(b.v)")
    assert [finding.step for finding in findings].count("join") == 2


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("CREATE UNLOGGED TABLE t AS TABLE kinds", "unlogged"),
        ("BEGIN; CREATE TABLE t AS TABLE kinds", "this transaction"),
        ("CREATE TABLE t AS TABLE kinds; COMMIT; BEGIN ISOLATION LEVEL SERIALIZABLE", "serializable"),
        ("CREATE TABLE t AS TABLE kinds; ANALYZE t", "all-visible"),
    ],
)
def test_the_gate(db, setup, reason):
    db.execute(setup)
    scan, route = ask(db, "SELECT * FROM t WHERE v = 1")
    assert (scan.accelerated, route.step) == ("t", "direct route") and reason in route.reason


def test_updates_since_the_last_vacuum_are_noticed(db):
    db.execute("CREATE TABLE t AS SELECT id, v FROM facts LIMIT 5000")
    make_visible(db, "t")
    assert [each.step for each in ask(db, "SELECT * FROM t WHERE v = 1")] == ["scan"]
    db.execute("UPDATE t SET v = 0 WHERE id % 50 = 0")
    assert [each.step for each in ask(db, "SELECT * FROM t WHERE v = 1")] == ["scan", "direct route"]


def test_a_forward_cursor_is_accelerated(db):
    assert ask(db, "DECLARE c NO SCROLL CURSOR FOR SELECT * FROM facts WHERE v = 1")[0].accelerated == "t"


def test_the_engines_own_limit_on_memory_is_named(new_cluster, connect):
    db = connect(new_cluster({"millrace.max_query_memory": "64kB"}))
    db.execute("CREATE TABLE t AS SELECT generate_series(1, 50000) AS id")
    make_visible(db, "t")
    db.set({"millrace.force": "off"})
    findings = ask(db, "SELECT count(*) FROM t AS a JOIN t AS b USING (id)")
    assert any("millrace.max_query_memory" in (each.reason or "") for each in findings), findings


def test_nothing_runs(db):
    db.execute("CREATE TABLE t (v int); CREATE SEQUENCE s")
    ask(db, "WITH gone AS (DELETE FROM kinds RETURNING v) INSERT INTO t SELECT nextval('s') FROM facts, gone")
    for sql in ("DROP TABLE t", "SELECT 1 INTO u", "EXPLAIN ANALYZE INSERT INTO t VALUES (1)", "COMMIT"):
        assert refusal(db, sql).sqlstate == "0A000"
    for sql in ("SELECT 1; DROP TABLE t", ""):
        assert refusal(db, sql).sqlstate == "22023"
    assert db.rows("SELECT count(*), nextval('s'), (SELECT count(*) FROM kinds) FROM t") == [("0", "1", "200")]


def test_a_syntax_error_points_into_the_query(db):
    assert refusal(db, "SELECT nothing FROM facts").diag.internal_position == "8"


def test_the_callers_privileges_apply(db, connect):
    db.execute("GRANT SELECT (id) ON facts TO asker")
    asker = connect(user="asker")
    assert ask(asker, "SELECT sum(id) FROM facts")[0].accelerated == "t"
    for sql in ("SELECT sum(v) FROM facts", "SELECT id FROM facts WHERE v = 1", "TABLE kinds", "DELETE FROM facts"):
        assert refusal(asker, sql).sqlstate == "42501"
