"""A scan ends early with reads in flight, and leaves nothing that holds its database."""

import os
import signal

import psycopg
import pytest

from harness.cluster import wait_until
from harness.pause import PausedScan
from harness.plan import AGGREGATE, JOIN, SCAN
from harness.processes import open_files
from harness.routes import make_cold, make_visible
from harness.session import Session

pytestmark = pytest.mark.checksums(False)
QUERY = "SELECT id FROM t WHERE id > 0"
SHAPES = {
    "scan": (QUERY, SCAN),
    "groups": ("SELECT id % 9, count(*) FROM t GROUP BY 1", AGGREGATE),
    "join": ("SELECT id FROM t LEFT JOIN generate_series(1, 9) AS n ON n = id", JOIN),
    # The first block to be read is the inner side's, so its join table is half built.
    "inner_side": ("SELECT count(*) FROM t AS a JOIN t AS b USING (id)", AGGREGATE),
}


@pytest.fixture
def db(cluster, connect):
    """A session on a database of its own, which must afterwards be free to drop."""
    cluster.create_database("doomed")
    session = connect(database="doomed")
    session.execute("""
        CREATE SCHEMA harness;
        CREATE EXTENSION pg_buffercache SCHEMA harness;
        CREATE EXTENSION pg_visibility SCHEMA harness;
        CREATE TABLE t AS SELECT generate_series(1, 5000) AS id""")
    make_visible(session, "t")
    with Session(cluster) as other:
        make_cold(session, "t", evictor=other)
    directory = str(session.files("t")[0].parent)
    session.set({"millrace.chunk_size": 2})
    yield session

    engine = cluster.engine_pid()
    wait_until(lambda: not any(directory in file for file in open_files(engine)), "the engine to close the files")
    wait_until(lambda: cluster.psql("SELECT connections FROM pg_stat_millrace_device") == "0", "the scans to end")
    cluster.psql("DROP DATABASE doomed WITH (FORCE)")
    assert cluster.engine_pid() == engine


@pytest.fixture(params=SHAPES)
def sql(request, db):
    sql, node = SHAPES[request.param]
    assert node in db.explain(sql, analyze=False).providers
    return sql


def assert_still_reads_directly(db, sql):
    assert db.compare(sql).direct > 0


def test_cancel(db, cluster, sql):
    with PausedScan(db, sql, "mid_page", 0) as scan:
        cluster.psql(f"SELECT pg_cancel_backend({db.pid})")
        assert scan.result()[0].sqlstate == "57014"
    assert_still_reads_directly(db, sql)


def test_termination(db, cluster, sql):
    with PausedScan(db, sql, "mid_page", 0) as scan:
        cluster.psql(f"SELECT pg_terminate_backend({db.pid})")
        with pytest.raises(psycopg.OperationalError, match="administrator command"):
            scan.result()


@pytest.mark.parametrize(
    "sql",
    [f"{QUERY} LIMIT 1", "SELECT n, (SELECT id FROM t WHERE id > n LIMIT 1) FROM generate_series(1, 2000, 50) AS n"],
    ids=["limit", "rescan"],
)
def test_a_consumer_that_stops_early(db, sql):
    # A read of the second chunk stands still until the backend looks, which it need not do for the first one's rows.
    db.set({"millrace.test_pause": "mid_page", "millrace.test_block": 2})
    assert db.compare(sql, ordered=True).direct > 0


def test_engine_death(db, cluster, sql):
    engine = cluster.engine_pid()
    with PausedScan(db, sql, "mid_page", 0) as scan:
        os.kill(engine, signal.SIGKILL)
        cluster.wait_for_engine(other_than=engine)
    assert "engine ended" in scan.result()[0].message
    assert_still_reads_directly(db, sql)
