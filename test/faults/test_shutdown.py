"""However the server ends, no process of its stays."""

import os
import signal
from contextlib import ExitStack

import pytest

from faults.queries import QUERIES, create_tables
from harness.cluster import wait_until
from harness.fixtures import start_cluster
from harness.processes import parent, processes_of
from harness.session import Session


@pytest.fixture(scope="module")
def own_cluster(pytestconfig):
    with ExitStack() as stack:
        server = start_cluster(stack, pytestconfig, None)
        with Session(server) as session:
            create_tables(session)
        yield server


@pytest.fixture
def server(own_cluster, connect):
    """A server with a scan under way. It must serve again afterwards."""
    db = connect(own_cluster)
    db.execute(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {QUERIES['scan'].prepare(db)}; FETCH c")
    assert own_cluster.engine_pid() in processes_of(own_cluster)
    yield own_cluster
    if not processes_of(own_cluster):
        own_cluster.start()
    assert QUERIES["grouped_join"].check(connect(own_cluster)).in_engine


@pytest.mark.parametrize("engine_state", [signal.SIGCONT, signal.SIGSTOP], ids=["running", "stopped"])
@pytest.mark.parametrize("end", ["fast", "immediate", "killed"])
def test_shutdown(server, end, engine_state):
    engine = server.engine_pid()
    os.kill(engine, engine_state)
    if end == "killed":
        os.kill(parent(parent(engine)), signal.SIGKILL)
    else:
        server.stop(end)
    wait_until(lambda: not processes_of(server), "every process to end", 10)
    # Nobody may have reaped the postmaster, and the next would take it to be alive.
    for lock in (server.data / "postmaster.pid", *server.socket_directory.glob(".s.PGSQL.*.lock")):
        lock.unlink(missing_ok=True)


@pytest.mark.parametrize("victim", ["backend", "supervisor"])
def test_crash_restart(server, connect, victim):
    engine, recoveries = server.engine_pid(), server.log().count("ready to accept connections")
    survivor = {parent(parent(engine))}
    backend = connect(server).pid
    before = processes_of(server)
    os.kill(backend if victim == "backend" else parent(engine), signal.SIGKILL)
    wait_until(lambda: server.log().count("ready to accept connections") > recoveries, "recovery")
    wait_until(lambda: processes_of(server) & before == survivor, "the old processes to end", 10)
    server.wait_for_engine(other_than=engine)


def test_a_terminated_supervisor_returns_and_disturbs_nobody(server, connect):
    engine, bystander = server.engine_pid(), connect(server)
    os.kill(parent(engine), signal.SIGTERM)
    server.wait_for_engine(other_than=engine)
    assert engine not in processes_of(server)
    assert QUERIES["scan"].check(bystander).in_engine
