"""Clients that stand still hold nothing that others need."""

import pytest

from faults.queries import BLOCK, QUERIES
from harness.cluster import wait_until
from harness.pause import PAUSE_LOCK, PAUSED
from harness.routes import make_cold, make_warm
from harness.session import Outcome, difference

# Together they ask for more buffers than any device has.
STALLED = 24


@pytest.fixture
def stalled(db, connect):
    sessions = [connect() for _ in range(STALLED)]
    for session in sessions:
        session.set({"millrace.chunk_size": 1})
    return sessions


def assert_others_are_served(db):
    for query in QUERIES.values():
        assert query.check(db).direct > 0
        make_warm(db, "facts")
        assert db.compare(query.sql, query.node).host > 0


def send(session, sql):
    session.connection.pgconn.send_query(sql.encode())


def receive(session):
    result = session.connection.pgconn.get_result()
    columns = range(result.nfields)
    return Outcome([tuple(bytes(result.get_value(i, j)).decode() for j in columns) for i in range(result.ntuples)])


def test_backends_that_stop_with_chunks_in_flight(db, stalled):
    sql = QUERIES["groups"].sql
    expected = db.expected(sql)
    make_cold(db, "facts")
    db.execute(f"SELECT pg_advisory_lock({PAUSE_LOCK})")
    for session in stalled:
        session.set({"millrace.test_pause": "read", "millrace.test_block": BLOCK})
        send(session, sql)
    wait_until(lambda: len(db.rows(PAUSED)) == STALLED, "the scans to pause")
    assert_others_are_served(db)
    db.execute("SELECT pg_advisory_unlock_all()")
    assert all(difference(receive(session), expected) is None for session in stalled)


def test_clients_that_read_nothing(db, stalled):
    make_cold(db, "facts")
    for session in stalled:
        send(session, "SELECT id, repeat('x', 1000) FROM facts WHERE kind < 25")
    writing = "SELECT FROM pg_stat_activity WHERE wait_event = 'ClientWrite'"
    wait_until(lambda: len(db.rows(writing)) == STALLED, "the sockets to fill")
    assert db.value("SELECT connections FROM pg_stat_millrace_device") == str(STALLED)
    assert_others_are_served(db)
    for session in stalled:
        session.close()


@pytest.mark.parametrize("prepare", [make_cold, make_warm])
def test_idle_cursors(db, stalled, prepare):
    sql = QUERIES["join"].sql
    expected = db.expected(sql)
    prepare(db, "facts")
    rows = {}
    for session in stalled:
        session.execute(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {sql}")
        rows[session] = session.rows("FETCH 300 c")
    assert db.value("SELECT connections FROM pg_stat_millrace_device") == str(STALLED)
    assert_others_are_served(db)
    for session in stalled:
        assert difference(Outcome(rows[session] + session.rows("FETCH ALL c")), expected) is None
