"""Row security, barrier views and privileges."""

import pytest

from harness.plan import AGGREGATE, SCAN

pytestmark = pytest.mark.usefixtures("numbers")


@pytest.fixture(scope="module", autouse=True)
def role(module_db):
    module_db.execute("CREATE ROLE reader LOGIN")


@pytest.fixture(params=["policy", "barrier"])
def reader(request, db, connect, numbers):
    """A session to which `guarded` shows only the rows with v >= 50."""
    if request.param == "policy":
        db.execute("""
            ALTER TABLE t RENAME TO guarded;
            ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
            CREATE POLICY half ON guarded USING (v + 0 >= 50)""")
    else:
        db.execute("CREATE VIEW guarded WITH (security_barrier) AS SELECT * FROM t WHERE v + 0 >= 50")
    db.execute("""
        GRANT SELECT ON guarded TO reader;
        CREATE FUNCTION peek(v int) RETURNS bool LANGUAGE plpgsql COST 0.0001
        AS $$BEGIN IF v < 50 THEN RAISE 'saw %', v; END IF; RETURN true; END$$""")
    return connect(user="reader")


def test_hidden_rows_stay_hidden(reader):
    assert reader.compare("SELECT count(*), min(v) FROM guarded").in_engine
    assert reader.rows("SELECT count(*), min(v) FROM guarded") == [("10000", "50")]
    assert reader.compare("SELECT count(*) FROM guarded AS a JOIN guarded AS b ON a.v = b.id").in_engine


def test_no_error_or_counter_tells_of_a_hidden_row(reader):
    reader.compare("SELECT id FROM guarded WHERE peek(v)", SCAN)
    assert reader.compare("SELECT id FROM guarded WHERE 100 / (v - 7) > 1", SCAN).rechecked == 0
    reader.compare("SELECT id FROM guarded WHERE 100 / (v - 57) > 1", SCAN, error="22012")


def test_a_policy_in_the_backend_still_comes_first(db, connect):
    db.execute("""
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY digits ON t USING (v::text ~ '^[5-9].$');
        GRANT SELECT ON t TO reader""")
    reader = connect(user="reader")
    assert reader.compare("SELECT id FROM t WHERE 100 / (v - 7) > 1").rechecked == 0


def test_the_cache_does_not_bypass_a_policy(db, connect):
    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (v = 1); GRANT ALL ON t TO reader")
    reader = connect(user="reader")
    for session in (db, reader):
        session.set({"millrace.use_cache": "on"})
        assert session.compare("SELECT sum(id), max(v) FROM t", AGGREGATE).cached > 0


def test_column_privileges(db, connect):
    db.execute("CREATE TABLE secret AS SELECT 1 AS id; GRANT SELECT (id) ON t TO reader")
    reader = connect(user="reader")
    reader.compare("SELECT sum(id) FROM t", AGGREGATE)
    for tail in ("sum(v) FROM t", "id FROM t WHERE v = 1", "count(*) FROM t JOIN secret USING (id)"):
        assert reader.outcome(f"SELECT {tail}").sqlstate == "42501"


def test_a_cached_plan_checks_privileges_again(db, connect):
    db.execute("GRANT SELECT ON t TO reader")
    reader = connect(user="reader")
    reader.execute("PREPARE q AS SELECT sum(id) FROM t")
    assert reader.explain("EXECUTE q").in_engine
    db.execute("REVOKE SELECT ON t FROM reader")
    assert reader.outcome("EXECUTE q").sqlstate == "42501"


@pytest.mark.parametrize("function", ["millrace_prewarm", "millrace_evict"])
def test_only_the_owner_steers_the_cache(db, connect, function):
    db.execute("GRANT ALL ON t TO reader")
    reader = connect(user="reader")
    assert reader.outcome(f"SELECT {function}('t')").sqlstate == "42501"
    db.execute("ALTER TABLE t OWNER TO reader")
    assert reader.outcome(f"SELECT {function}('t')").sqlstate is None
