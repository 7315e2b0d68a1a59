"""Memory, descriptors or threads run out."""

import os
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from faults.queries import BLOCK, QUERIES, create_tables
from harness.cluster import wait_until
from harness.processes import parent
from harness.session import difference


def test_a_failed_allocation_fails_only_its_query(db, cluster, query):
    engine = cluster.engine_pid()
    with db.using({"millrace.test_fault": "device_memory", "millrace.test_block": BLOCK}):
        assert db.outcome(query.prepare(db)).message == "pg_millrace: the engine is out of memory"
    assert query.check(db).in_engine
    assert cluster.engine_pid() == engine


@pytest.mark.parametrize("memory", ["0", "256kB"])
def test_joins_and_groups_without_memory_are_finished_by_postgresql(db, cluster, memory):
    engine = cluster.engine_pid()
    cluster.reload({"millrace.max_query_memory": memory})
    try:
        cluster.wait_for_engine(other_than=engine)
        engine = cluster.engine_pid()
        for query in QUERIES.values():
            query.check(db)
        db.compare("SELECT id, count(*) FROM facts GROUP BY id")
        plan = db.compare("SELECT count(*) FROM facts AS a JOIN facts AS b USING (id)")
        assert any(node.get("Join Type") and node["Actual Loops"] for node in plan.nodes), plan
        assert cluster.engine_pid() == engine
    finally:
        cluster.reload()
    cluster.wait_for_engine(other_than=engine)


@contextmanager
def descriptors_left(cluster, pid, spare):
    """Lets a process of the server open only so many more files."""

    def prlimit(*options):
        return cluster.run(shutil.which("prlimit"), f"--pid={pid}", *options).strip()

    before = prlimit("--nofile", "--output=SOFT", "--noheadings")
    taken = {int(link.name) for link in Path(f"/proc/{pid}/fd").iterdir()}
    prlimit(f"--nofile={[n for n in range(len(taken) + spare + 1) if n not in taken][spare]}:")
    try:
        yield
    finally:
        prlimit(f"--nofile={before}:")


@pytest.mark.parametrize("victim", ["engine", "backend"])
@pytest.mark.parametrize("shape", ["scan", "grouped_join"])
def test_descriptors_run_out_at_each_step(db, cluster, victim, shape):
    query, engine = QUERIES[shape], cluster.engine_pid()
    expected = db.expected(query.sql)
    query.check(db)
    served = []
    for spare in range(10):
        wait_until(lambda: db.value("SELECT connections FROM pg_stat_millrace_device") == "0", "an idle engine")
        query.prepare(db)
        with descriptors_left(cluster, engine if victim == "engine" else db.pid, spare):
            outcome, plan = db.traced(query.sql)
        assert "too many open files" in outcome.message.lower() or difference(outcome, expected) is None, outcome
        served.append(plan.in_engine)
    # A backend closes other files when it runs short, so it may never have to do without.
    assert served[-1] and (victim == "backend" or not served[0]), served
    assert cluster.engine_pid() == engine


def test_cursors_beyond_a_backends_share_of_descriptors_run_in_the_backend(new_cluster, connect):
    db = connect(new_cluster({"max_files_per_process": 64}))
    create_tables(db)
    query = QUERIES["scan"]
    first, *rest = db.expected(query.sql).rows
    query.prepare(db)
    plans = db.watch_plans()
    db.execute("BEGIN")
    for n in range(40):
        db.execute(f"DECLARE c{n} NO SCROLL CURSOR FOR {query.sql}")
        assert db.rows(f"FETCH c{n}") == [first]
    assert all(db.rows(f"FETCH ALL c{n}") == rest for n in range(40))
    db.execute("CLOSE ALL")
    assert {plan.in_engine for plan in plans} == {True, False}


def shared_bytes(pid):
    """Resident memory that the process shares with others."""
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["RssShmem"].split()[0]) * 1024


def test_500_open_cursors_stay_within_max_query_memory(new_cluster, connect):
    limit, spare = 64 << 20, 32 << 20
    server = new_cluster({"millrace.max_query_memory": f"{limit}B"})
    sessions = [connect(server) for _ in range(5)]
    db = sessions[0]
    db.execute("CREATE TABLE t AS SELECT g AS id, repeat(md5(g::text), 6) AS s FROM generate_series(1, 8000) AS g")
    sql = "SELECT id, s FROM t WHERE id > 0"
    rows = db.expected(sql).rows
    assert db.compare(sql).in_engine
    before = shared_bytes(server.engine_pid())
    for session in sessions:
        session.execute("BEGIN")
        for n in range(100):
            session.execute(f"DECLARE c{n} NO SCROLL CURSOR FOR {sql}")
            assert session.rows(f"FETCH c{n}") == rows[:1]

    memory = "SELECT mailbox_bytes, query_bytes FROM pg_stat_millrace_device"
    mailboxes, counted = server.psql(memory).split("|")
    assert limit / 4 < int(mailboxes) <= limit + spare and int(counted) <= limit
    assert shared_bytes(server.engine_pid()) - before <= limit + spare
    connect(server).compare("SELECT id % 7, count(*) FROM t GROUP BY 1")
    assert all(session.rows(f"FETCH ALL c{n}") == rows[1:] for session in sessions for n in (0, 50, 99))
    for session in sessions:
        session.execute("COMMIT")
    wait_until(lambda: server.psql(memory) == "0|0", "the memory to be given back")


@pytest.mark.skipif(
    os.environ.get("MILLRACE_FLAVOUR") in ("asan", "tsan"), reason="a sanitizer needs the address space"
)
def test_an_engine_that_cannot_start_its_threads_ends_and_is_tried_again(new_cluster, connect):
    server = new_cluster({"millrace.device": "cpu", "millrace.threads": 64})
    db, engine = connect(server), server.engine_pid()
    create_tables(db)
    limits = (shutil.which("prlimit"), f"--pid={parent(engine)}")
    # A thread's stack is as large as the limit, so only the first few fit.
    server.run(*limits, f"--stack={256 << 20}:", f"--as={4 << 30}:")
    os.kill(engine, signal.SIGKILL)
    wait_until(lambda: "could not start a thread" in server.log(), "the engine to give up")
    assert not db.compare("SELECT count(*) FROM facts").in_engine
    server.run(*limits, f"--stack={8 << 20}:", "--as=unlimited:")
    server.wait_for_engine(other_than=engine)
    assert db.compare("SELECT count(*) FROM facts").in_engine
