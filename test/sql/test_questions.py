"""Expressions that the device lacks, which PostgreSQL evaluates once for each distinct input, and orders by rank."""

import pytest

from harness.collations import HAS_ICU, NOT_C
from harness.plan import QUERY
from harness.routes import compare_routes, make_visible
from harness.session import PARALLEL, WHOLE

pytestmark = pytest.mark.usefixtures("star")


@pytest.fixture(scope="module", autouse=True)
def _objects(module_db):
    module_db.execute(f"""
        CREATE FUNCTION shout(word text) RETURNS text LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS
        $$ BEGIN RETURN coalesce(reverse(word), 'silence') || '!'; END $$;
        CREATE FUNCTION told(value int) RETURNS int LANGUAGE plpgsql STABLE AS
        $$ BEGIN RAISE WARNING '%', value; RETURN value; END $$;
        CREATE FUNCTION picky(value int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS
        $$ BEGIN RETURN 100 / (value - 3); END $$;
        CREATE FUNCTION title_of(wanted int) RETURNS text LANGUAGE plpgsql STABLE AS
        $$ BEGIN RETURN (SELECT title FROM regions WHERE region = wanted); END $$;
        CREATE TABLE words AS
        SELECT g AS id, g % 7 AS k,
               (ARRAY['a', 'B', 'é', 'E', 'z', '_b', NULL, 'A', 'ж'])[g % 9 + 1] COLLATE {NOT_C} AS w,
               (ARRAY['1', '[1]', '{{"a": 2}}', '"x"', 'null', 'true'])[g % 6 + 1]::jsonb AS j,
               (ARRAY[1.0, 1.00, 2.5])[g % 3 + 1] AS n, make_interval(0, g % 3, 0, g % 5, 0, 0, g / 8.0) AS span
        FROM generate_series(1, 5000) AS g""")
    make_visible(module_db, "words")


@pytest.fixture
def db(db):
    db.set(WHOLE)
    return db


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT shout(note), count(*) FROM sales GROUP BY 1",
        "SELECT sum(price) FROM sales WHERE shout(note) LIKE '1%'",
        "SELECT shout(shout(note) || units), max(id) FROM sales GROUP BY 1",
        "SELECT to_char(day, 'RM'), lpad(code, units, '.'), count(*) FROM sales GROUP BY 1, 2",
        "SELECT name, count(*) FROM sales JOIN shops ON name = 'shop ' || length(shout(note)) * 2 GROUP BY 1",
        "SELECT title_of(units), count(DISTINCT shop) FROM sales GROUP BY 1",
        "SELECT shout(note), to_char(day, 'Mon YYYY'), sum(price) FROM sales WHERE id % 3 > 0 GROUP BY 1, 2",
    ],
)
def test_by_every_route(db, sql):
    db.set({"millrace.chunk_size": "128kB"})
    assert all(plan.is_whole and plan.asked > 0 for plan in compare_routes(db, sql, QUERY, "sales"))


def test_a_long_list_is_asked_about_chunk_after_chunk(db):
    db.set({"millrace.chunk_size": "8kB"})
    values = ", ".join(f"'0/{n}'" for n in range(40))
    sql = f"SELECT k, count(*) FROM words WHERE '0/0'::pg_lsn + id NOT IN ({values}) GROUP BY 1"
    plan = db.compare(sql, QUERY)
    assert plan.is_whole and plan.asked > 1000


@pytest.mark.parametrize("use_cache", ["off", "on"])
def test_each_input_that_a_row_reaches_is_evaluated_once(db, use_cache):
    db.set({"millrace.use_cache": use_cache, "millrace.chunk_size": "64kB"})
    db.execute("SELECT millrace_prewarm('sales')")
    told = []
    db.connection.add_notice_handler(
        lambda notice: notice.severity == "WARNING" and told.append(notice.message_primary)
    )
    _, plan = db.traced("SELECT sum(CASE WHEN shop <> 12 THEN told(shop) END) FROM sales WHERE shop BETWEEN 10 AND 14")
    assert plan.is_whole and plan.asked == 4, plan
    assert sorted(told) == ["10", "11", "13", "14"]


def test_equal_inputs_that_look_different_get_their_own_answers(db):
    assert db.compare("SELECT quote_literal(n), count(*) FROM words GROUP BY 1", QUERY).asked == 3


def test_an_error_is_raised_only_if_postgresql_would(db):
    db.compare("SELECT sum(picky(units)) FROM sales", QUERY, error="22012")
    db.compare("SELECT sum(picky(units)) FROM sales WHERE units <> 3", QUERY)
    db.compare("SELECT picky(units) FROM sales LIMIT 2")
    plan = db.compare("SELECT sum(picky(units)) FROM sales JOIN regions ON region = units AND title <> 'region 3'")
    assert QUERY in plan.providers


def test_answers_last_one_execution(db):
    sql = "SELECT title_of(units), count(*) FROM sales GROUP BY 1"
    db.execute(f"PREPARE p AS {sql}; BEGIN")
    for _ in range(2):
        outcome, plan = db.traced("EXECUTE p")
        assert plan.is_whole and sorted(outcome.rows, key=str) == sorted(db.expected(sql).rows, key=str)
        db.execute("UPDATE regions SET title = title || '?'")
    db.execute("ROLLBACK")


def test_a_function_that_may_not_be_called_is_refused(db):
    db.execute("""BEGIN; CREATE ROLE asker; GRANT SELECT ON sales TO asker;
                  REVOKE ALL ON FUNCTION shout FROM PUBLIC; SET LOCAL ROLE asker""")
    assert db.outcome("SELECT shout(note), count(*) FROM sales WHERE id < 0 GROUP BY 1").sqlstate == "42501"
    db.execute("ROLLBACK")


def test_a_cursor_keeps_the_rights_of_whoever_opened_it(db):
    db.execute("""BEGIN; CREATE ROLE fetcher; REVOKE ALL ON FUNCTION shout FROM PUBLIC;
                  DECLARE c NO SCROLL CURSOR FOR SELECT shout(count(*)::text) FROM sales GROUP BY paid;
                  SET LOCAL ROLE fetcher""")
    assert len(db.rows("FETCH ALL c")) == 3


@pytest.mark.parametrize("value", ["clock_timestamp() < day", "pg_column_size(note)", "pg_column_compression(note)"])
def test_what_depends_on_more_than_the_value_is_not_asked(db, value):
    assert db.compare(f"SELECT {value}, count(*) FROM sales GROUP BY 1").asked == 0


def test_too_many_inputs_leave_the_query_to_postgresql(db):
    db.execute("CREATE TABLE many AS SELECT g % 3 AS v FROM generate_series(1, 70000) AS g; ANALYZE many")
    db.execute("TRUNCATE many; INSERT INTO many SELECT generate_series(1, 70000)")
    assert "too many distinct" in db.compare("SELECT max(length(to_hex(v))) FROM many").excuse


def test_many_rows_of_few_inputs_are_not_taken_for_many_inputs(db):
    db.execute("CREATE TABLE few AS SELECT g % 3 AS v FROM generate_series(1, 100000) AS g")
    make_visible(db, "few")
    db.set({"millrace.force": "off", "millrace.chunk_size": "8MB"})
    outcome, plan = db.traced("SELECT shout(v::text), count(*) FROM few GROUP BY 1")
    assert len(outcome.rows) == 3 and plan.is_whole and plan.asked == 3, plan


def test_beside_a_parallel_fallback(db):
    db.set(PARALLEL)
    assert db.compare("SELECT shout(note), count(*) FROM sales GROUP BY 1", QUERY).asked == 30
    db.compare("SELECT max(to_hex(1 / (units - 3))) FROM sales", QUERY, error="22012")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT k, min(w), max(w), max(w || k) FROM words GROUP BY 1 ORDER BY 1",
        "SELECT w, count(*) FROM words GROUP BY 1 ORDER BY 1 DESC NULLS LAST",
        "SELECT id FROM words ORDER BY w, id LIMIT 700 OFFSET 300",
        "SELECT id, dense_rank() OVER (PARTITION BY k ORDER BY w) FROM words ORDER BY 1",
        "SELECT count(*) FROM words WHERE w BETWEEN 'b' AND 'f'",
        "SELECT k, percentile_disc(ARRAY[0, 0.4, 1]) WITHIN GROUP (ORDER BY w DESC) FROM words GROUP BY 1 ORDER BY 1",
        "SELECT j, count(*), count(DISTINCT w) FROM words GROUP BY 1 ORDER BY 1",
        "SELECT k, sum(span), avg(span), avg(span) FILTER (WHERE id < 0) FROM words GROUP BY 1 ORDER BY 1",
    ],
)
def test_orders_and_totals_that_only_postgresql_knows(db, sql):
    compare_routes(db, sql, QUERY, "words", ordered=True)
    db.compare(sql, QUERY, ordered=True)


@pytest.mark.skipif(not HAS_ICU, reason="this server has no ICU")
def test_a_collation_under_which_different_strings_are_equal(db):
    db.execute("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    db.compare("SELECT count(*) FROM words GROUP BY w COLLATE blind", QUERY)
    db.compare("SELECT count(DISTINCT w COLLATE blind), count(*) FILTER (WHERE w = 'e' COLLATE blind) FROM words")
