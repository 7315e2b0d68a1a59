"""The forms in which the cache holds columns, and what millrace_prewarm() promises."""

import pytest

from harness.cluster import wait_until
from harness.plan import QUERY
from harness.routes import make_visible
from harness.session import WHOLE, Session

SETTINGS = {**WHOLE, "millrace.use_cache": "on"}
READINGS = (
    "SELECT count(*) FROM t WHERE body LIKE '%7 is%'",
    "SELECT sum(length(body)), count(DISTINCT body) FROM t WHERE body IS NOT NULL",
    "SELECT doc ->> 'kind', count(*), max(doc #>> '{deep,n}' COLLATE \"C\") FROM t WHERE doc ? 'pad' GROUP BY 1",
)


@pytest.fixture
def db(db):
    db.set(SETTINGS)
    return db


def held(db):
    sql = "SELECT attname, bytes FROM pg_stat_millrace_cache WHERE relid = 't'::regclass AND attname <> 'ctid'"
    return {name: int(size) for name, size in db.rows(sql)}


def is_wholly_cached(db, sql):
    outcome, plan = db.traced(sql)
    assert sorted(outcome.rows, key=str) == sorted(db.expected(sql).rows, key=str)
    return plan.is_whole and plan.cached == plan.blocks == db.blocks("t") and plan.rechecked == 0


def make_long(db, form):
    """One row in ten has values that are stored in that form."""
    db.execute(
        f"CREATE TABLE t (id int, body text, doc jsonb); ALTER TABLE t ALTER body SET {form}, ALTER doc SET {form}"
    )
    db.execute("""
        INSERT INTO t SELECT g, g || ' is ' || pad, jsonb_build_object('kind', g % 4, 'pad', pad, 'deep', d)
        FROM generate_series(1, 1500) AS g, jsonb_build_object('n', g) AS d,
             repeat('é' || g, CASE WHEN g % 10 = 0 THEN 900 ELSE 3 END) AS pad""")
    make_visible(db, "t")


@pytest.mark.usefixtures("star")
def test_a_column_is_held_once_whatever_queries_do_with_it(db):
    db.execute("CREATE TABLE t AS TABLE sales")
    make_visible(db, "t")
    assert int(db.value("SELECT millrace_prewarm('t')")) == db.blocks("t")
    before = held(db)
    assert sum(before.values()) < db.blocks("t") * 8192 / 3
    for sql in (
        "SELECT sum(price), count(note), count(DISTINCT code) FROM t",
        "SELECT price, note, code FROM t ORDER BY id LIMIT 5",
        "SELECT note, price IS NULL, count(*) FROM t WHERE code LIKE 'code1%' GROUP BY 1, 2",
    ):
        assert is_wholly_cached(db, sql), sql
    assert held(db) == before


def test_thousands_of_distinct_strings_make_a_dictionary(db):
    db.execute("CREATE TABLE t AS SELECT repeat('x', 60) || g % 2000 AS body FROM generate_series(1, 60000) AS g")
    make_visible(db, "t")
    db.execute("SELECT millrace_prewarm('t')")
    assert held(db)["body"] < 60000 * 10
    assert is_wholly_cached(db, "SELECT count(DISTINCT body) FROM t WHERE body LIKE '%7'")


@pytest.mark.parametrize("form", ["COMPRESSION pglz", "COMPRESSION lz4", "STORAGE EXTERNAL"])
def test_long_values_are_cached_expanded(db, form):
    if "lz4" in form and db.outcome("SET default_toast_compression = lz4").sqlstate:
        pytest.skip("this server has no lz4")
    make_long(db, form)
    assert int(db.value("SELECT millrace_prewarm('t')")) == db.blocks("t")
    assert all(is_wholly_cached(db, sql) for sql in READINGS)
    db.compare("SELECT pg_column_size(body), pg_column_compression(doc), body FROM t")
    db.execute("UPDATE t SET body = repeat('7 is new', 2000) WHERE id = 20")
    db.compare(READINGS[0], QUERY)


@pytest.mark.parametrize("method", ["pglz", "lz4"])
def test_only_the_start_of_a_compressed_value_is_expanded(db, method):
    if db.outcome(f"SET default_toast_compression = {method}").sqlstate:
        pytest.skip("this server has no lz4")
    db.set({"millrace.use_cache": "off"})
    db.execute(
        "CREATE TABLE t AS SELECT g, left('abcdefg', g % 8) || repeat(piece, 50000 / octet_length(piece)) AS body"
        " FROM generate_series(1, 112) AS g, substr('aé€😀😀😀z', g % 7 + 1) AS piece"
    )
    for start in ["left(body, 1)", "left(body, 9)", "substr(body, 4, 7)", "substr(body, 0, 3)", "left(body, 700)"]:
        # Whole, these values are too long for the device.
        assert db.compare(f"SELECT {start}, count(*) FROM t GROUP BY 1").rechecked == 0, start
    db.compare("SELECT md5(left(body, -2)), left(body, 0), substr(body, -3, 6), left(body, 3), length(body) FROM t")


def test_out_of_line_values_get_expanded_without_help(db):
    make_long(db, "STORAGE EXTERNAL")
    assert db.traced(READINGS[0])[1].rechecked == 150
    wait_until(lambda: is_wholly_cached(db, READINGS[0]), "the filler")


def test_a_path_is_cached_without_its_document(db):
    make_long(db, "COMPRESSION pglz")
    assert db.compare("SELECT doc ->> 'kind', count(*) FROM t GROUP BY 1", QUERY).cached == db.blocks("t")
    assert held(db)["doc"] < 1500 * 8
    db.compare("SELECT doc -> 'kind', doc ->> 'Kind', doc #>> '{kind,0}', count(*) FROM t GROUP BY 1, 2, 3", QUERY)


def test_prewarm_with_a_list_of_columns(db):
    make_long(db, "COMPRESSION pglz")
    db.execute('ALTER TABLE t RENAME id TO "a\'; b"')
    assert int(db.value("SELECT millrace_prewarm('t', ARRAY['a''; b', 'body', 'body'])")) == db.blocks("t")
    assert set(held(db)) == {"a'; b", "body"}
    for columns, sqlstate in (("{doc,none}", "42703"), ("{ctid}", "42703"), ("{}", "22023"), ("{NULL}", "22004")):
        assert db.outcome(f"SELECT millrace_prewarm('t', '{columns}')").sqlstate == sqlstate
    assert "doc" not in held(db)


def test_prewarm_counts_only_what_stayed(new_cluster):
    with Session(new_cluster({"millrace.cache_size": "2MB"}), {**SETTINGS, "millrace.force": "on"}) as db:
        db.execute("CREATE TABLE t AS SELECT g AS id, md5(g::text) AS body FROM generate_series(1, 150000) AS g")
        make_visible(db, "t")
        count = int(db.value("SELECT millrace_prewarm('t')"))
        assert count < db.blocks("t")
        assert db.explain("SELECT count(*) FROM t WHERE id > 0 AND body LIKE 'a%'").cached == count


@pytest.mark.usefixtures("cpu_device")
def test_on_cpu_threads_only_prewarm_caches_what_expands_greatly(db):
    """A GPU has the time to fill."""
    db.execute(
        "CREATE TABLE t AS SELECT g AS id, repeat('page ' || g % 9, 3000) AS body FROM generate_series(1, 3000) g"
    )
    make_visible(db, "t")
    db.set({"millrace.use_cache": "on"})
    sql = "SELECT count(*) FROM t WHERE body LIKE '%4page 4'"
    assert db.compare(sql, QUERY).cached == 0
    db.execute("SELECT millrace_prewarm('t')")
    assert db.compare(sql, QUERY).cached == db.blocks("t")
