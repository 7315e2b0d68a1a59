"""Databases that were made with an earlier version of the extension."""

import hashlib
from pathlib import Path

import pytest

from harness.plan import AGGREGATE

SCRIPTS = Path(__file__).parents[2] / "sql"
# A released script never changes: databases that ran it would differ from those that run it later.
RELEASED = {"pg_millrace--0.1.sql": "4fd12c046828cfb2083dd0cf94edec914b4f219a6793e43a472e0719d0b29bed"}
OLD_VERSIONS = ["0.1"]

DEFINITIONS = """
    SELECT pg_describe_object(classid, objid, 0), pg_get_functiondef(p.oid), p.proacl, pg_get_viewdef(c.oid), c.relacl
    FROM pg_depend
    LEFT JOIN pg_proc AS p ON (classid, objid) = (p.tableoid, p.oid)
    LEFT JOIN pg_class AS c ON (classid, objid) = (c.tableoid, c.oid)
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_millrace') ORDER BY 1"""


@pytest.fixture(params=OLD_VERSIONS)
def old(request, cluster, connect):
    cluster.create_database("old")
    db = connect(database="old")
    db.execute(f"DROP EXTENSION pg_millrace; CREATE EXTENSION pg_millrace SCHEMA public VERSION '{request.param}'")
    db.execute("CREATE TABLE t AS SELECT generate_series(1, 20000) AS v")
    db.execute("VACUUM t")
    yield db
    db.close()
    cluster.psql("DROP DATABASE old")


@pytest.mark.parametrize("name", RELEASED)
def test_released_scripts_are_frozen(name):
    assert hashlib.sha256((SCRIPTS / name).read_bytes()).hexdigest() == RELEASED[name]


def test_the_library_serves_a_database_that_was_not_updated(old):
    old.compare("SELECT sum(v) FROM t", AGGREGATE)
    old.execute("SELECT millrace_prewarm('t')")
    views = old.rows("SELECT viewname FROM pg_views WHERE viewname LIKE '%millrace%'")
    filled = {name for (name,) in views if old.rows(f"TABLE {name}")}
    assert {"pg_stat_millrace_device", "pg_stat_millrace_tables"} <= filled
    assert old.rows("SELECT * FROM millrace_check()") and old.rows("SELECT * FROM millrace_explain('TABLE t')")
    old.execute("SELECT millrace_evict('t'), pg_stat_millrace_reset()")


def test_an_update_gives_what_a_new_database_has(old, db):
    assert old.rows(DEFINITIONS) != db.rows(DEFINITIONS)
    old.execute("ALTER EXTENSION pg_millrace UPDATE")
    assert old.rows(DEFINITIONS) == db.rows(DEFINITIONS)


def test_an_update_keeps_what_users_built_on_the_extension(old):
    old.execute("""
        CREATE VIEW health AS SELECT * FROM pg_stat_millrace_device;
        GRANT SELECT ON pg_stat_millrace_device TO pg_checkpoint WITH GRANT OPTION;
        CREATE SCHEMA tools; ALTER EXTENSION pg_millrace SET SCHEMA tools;
        ALTER EXTENSION pg_millrace UPDATE""")
    assert old.value("SELECT state FROM health") == "ready"
    assert int(old.value("SELECT mailbox_bytes FROM tools.pg_stat_millrace_device")) >= 0
    privilege = "'pg_checkpoint', 'tools.pg_stat_millrace_device', 'SELECT WITH GRANT OPTION'"
    assert old.value(f"SELECT has_table_privilege({privilege})") == "t"
    old.compare("SELECT sum(v) FROM t", AGGREGATE)
