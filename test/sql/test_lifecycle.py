"""Creating, dropping, dumping, copying and upgrading a database that has the extension."""

import subprocess

import psycopg
import pytest

from harness.cluster import SUPERUSER, Cluster
from harness.plan import AGGREGATE
from harness.routes import make_visible
from harness.session import Session

SUM = "SELECT sum(v) FROM public.t"
TOTAL = "200010000"


@pytest.fixture
def server(new_cluster, connect):
    """A server whose table t is in the column cache, and which has a view and a grant on objects of ours."""
    started = new_cluster()
    db = connect(started)
    db.execute("""
        CREATE TABLE public.t AS SELECT generate_series(1, 20000) AS v;
        CREATE VIEW public.health AS SELECT state FROM pg_stat_millrace_device;
        GRANT EXECUTE ON FUNCTION pg_stat_millrace_reset() TO pg_checkpoint""")
    make_visible(db, "t")
    assert int(db.value("SELECT millrace_prewarm('t')")) == db.blocks("t")
    return started


def assert_whole(db):
    assert db.value(SUM) == TOTAL and db.value("TABLE health") == "ready"
    db.compare(SUM, AGGREGATE)
    may_reset = "SELECT has_function_privilege(%s, 'pg_stat_millrace_reset()', 'EXECUTE')"
    assert [db.value(may_reset, [role]) for role in ("pg_checkpoint", "public")] == ["t", "f"]


def test_without_the_preload(server):
    server.stop()
    server.start({"shared_preload_libraries": ""}, wait_for_engine=False)
    assert server.psql(SUM) == TOTAL and "CREATE EXTENSION IF NOT EXISTS pg_millrace" in server.run("pg_dump")
    with Session(server) as db:

        def is_refused_with_advice(sql):
            with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as refusal:
                db.execute(sql)
            return 'Add pg_millrace to "shared_preload_libraries"' in refusal.value.diag.message_hint

        assert is_refused_with_advice("SELECT millrace_check()")
        db.execute("DROP EXTENSION pg_millrace CASCADE")
        for sql in ("CREATE EXTENSION pg_millrace", "CREATE EXTENSION pg_millrace", "LOAD 'pg_millrace'"):
            assert is_refused_with_advice(sql)


def test_drop_create_and_move(server, connect):
    db = connect(server)
    db.execute(f"PREPARE total AS {SUM}; EXECUTE total; DROP EXTENSION pg_millrace CASCADE")
    assert db.explain(SUM).ours == db.explain("EXECUTE total").ours == [] and db.value("EXECUTE total") == TOTAL
    names = "SELECT proname FROM pg_proc UNION SELECT relname FROM pg_class"
    assert db.rows(f"SELECT * FROM ({names}) AS o(name) WHERE name LIKE '%millrace%'") == []

    db.execute("CREATE EXTENSION pg_millrace; CREATE SCHEMA tools; ALTER EXTENSION pg_millrace SET SCHEMA tools")
    db.compare(SUM, AGGREGATE)
    assert db.value("SELECT state FROM tools.pg_stat_millrace_device") == "ready"


def test_dump_and_restore(server, connect):
    dump = server.directory / "dump"
    server.run("pg_dump", "--format=custom", "--file", dump)
    server.run("createdb", "--template=template0", "copy")
    server.run("pg_restore", "--exit-on-error", "--dbname=copy", dump)
    assert_whole(connect(server, database="copy"))


def test_base_backup(server, connect):
    with server.standby() as copy:
        copy.promote()
        assert_whole(connect(copy))
        assert copy.engine_pid() != server.engine_pid()

    # A socket or other special file in the data directory would draw a warning.
    backup = server.directory / "backup"
    command = ["pg_basebackup", "--pgdata", backup, "--checkpoint=fast", "--no-sync"]
    result = subprocess.run(command, env=server.environment(), capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    subprocess.run(["pg_verifybackup", "--quiet", backup], env=server.environment(), check=True)


@pytest.mark.parametrize("preloaded", ["pg_millrace", "''"])
def test_upgrade(server, connect, preloaded):
    server.stop()
    new = server.make_directory(server.directory / "new") / "data"
    server.run("initdb", new, "--auth=trust", "--locale=C", "--encoding=UTF8", "--data-checksums", "-NU", SUPERUSER)
    options = f"--new-options=-c shared_preload_libraries={preloaded}"
    server.run("pg_upgrade", "-b", server.bindir, "-d", server.data, "-D", new, "--no-sync", options)
    with (new / "postgresql.conf").open("a") as conf:
        conf.write("include 'harness.conf'\n")
    with Cluster(server.settings, directory=new.parent) as upgraded:
        assert_whole(connect(upgraded))
