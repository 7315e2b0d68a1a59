"""The engine dies, hangs, fails or cannot start."""

import os
import shutil
import signal
import time

import pytest

from faults.queries import BLOCK, QUERIES
from harness.cluster import wait_until
from harness.pause import PausedScan
from harness.session import difference

SYSTEM_ERROR = "58000"


def assert_engine_ended(outcome):
    assert (outcome.sqlstate, outcome.message) == (SYSTEM_ERROR, "the pg_millrace engine ended during this query")


def await_successor(db, engine):
    ready = f"SELECT FROM pg_stat_millrace_device WHERE state = 'ready' AND pid <> {engine}"
    wait_until(lambda: db.rows(ready), "a new engine")


def test_killed_in_mid_query(db, cluster, connect, query, report):
    engine, watcher = cluster.engine_pid(), connect()
    with PausedScan(db, query.prepare(db), "read", BLOCK) as scan:
        start = time.monotonic()
        os.kill(engine, signal.SIGKILL)
        await_successor(watcher, engine)
        report(f"back after {time.monotonic() - start:.2f} s")
    assert_engine_ended(scan.result()[0])
    db.set({"millrace.test_pause": "nowhere"})
    assert query.check(db).direct > 0


def test_killed_under_an_idle_cursor(db, cluster):
    sql = QUERIES["scan"].prepare(db)
    db.execute(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {sql}; FETCH c")
    engine = cluster.engine_pid()
    os.kill(engine, signal.SIGKILL)
    await_successor(db, engine)
    # This maps the new engine's buffers in place of those that the cursor knows.
    assert db.compare(sql).in_engine
    assert_engine_ended(db.outcome("FETCH ALL c"))
    assert db.compare(sql).in_engine


def test_killed_after_the_cache_was_chosen(db, cluster, connect):
    query, engine = QUERIES["grouped_join"], cluster.engine_pid()
    db.set({"millrace.use_cache": "on"})
    query.check(db)
    assert query.check(db).cached >= db.blocks("facts")
    with PausedScan(db, query.sql, "sampled", 0) as scan:
        os.kill(engine, signal.SIGKILL)
        await_successor(connect(), engine)
    assert_engine_ended(scan.result()[0])
    assert query.check(db).cached == 0
    assert query.check(db).cached >= db.blocks("facts")


def test_stopped_in_mid_query(db, cluster, connect, report):
    query, engine, latecomer = QUERIES["grouped_join"], cluster.engine_pid(), connect()
    with PausedScan(db, query.prepare(db), "read", BLOCK) as scan:
        start = time.monotonic()
        os.kill(engine, signal.SIGSTOP)
    query.check(latecomer)
    assert_engine_ended(scan.result()[0])
    await_successor(db, engine)
    report(f"back after {time.monotonic() - start:.2f} s")
    assert "engine does not respond" in cluster.log()
    assert query.check(db).in_engine


def test_a_slow_start_is_no_hang(db, cluster):
    """A GPU that nothing keeps awake takes longer to start than a serving engine may be silent."""
    pid = "SELECT coalesce(pid, 0) FROM pg_stat_millrace_device"

    def stop_a_starting_engine():
        old = cluster.engine_pid()
        os.kill(old, signal.SIGKILL)
        while (new := int(db.value(pid))) in (0, old):
            pass
        os.kill(new, signal.SIGSTOP)
        return cluster.engine_pid() is None

    cluster.wait_for_engine()
    wait_until(stop_a_starting_engine, "an engine that has not finished its start")
    engine, complaints = int(db.value(pid)), cluster.log().count("does not respond")
    time.sleep(4)
    os.kill(engine, signal.SIGCONT)
    cluster.wait_for_engine()
    time.sleep(1)
    assert (cluster.engine_pid(), cluster.log().count("does not respond")) == (engine, complaints)


def test_a_kernel_that_hangs_past_its_querys_end(db, cluster):
    query, engine = QUERIES["groups"], cluster.engine_pid()
    with db.using({"millrace.test_fault": "hang", "millrace.test_block": 0, "statement_timeout": "1s"}):
        assert db.outcome(query.sql).sqlstate == "57014"
    await_successor(db, engine)
    assert query.check(db).in_engine


def test_a_device_error_restarts_the_engine(db, cluster, query):
    engine = cluster.engine_pid()
    with db.using({"millrace.test_fault": "device_error", "millrace.test_block": BLOCK}):
        outcome = db.outcome(query.prepare(db))
    # Another participant may be the first to notice.
    if "made the device fail" not in outcome.message:
        assert query.settings
        assert_engine_ended(outcome)
    assert outcome.sqlstate == SYSTEM_ERROR
    await_successor(db, engine)
    assert query.check(db).in_engine


@pytest.mark.parametrize("fault", ["read_error", "short_read"])
def test_what_cannot_be_read_takes_the_host_route(db, query, fault):
    db.set({"millrace.test_fault": fault, "millrace.test_block": BLOCK})
    plan = query.check(db)
    assert plan.bounced == {"read_error": 8, "short_read": 4}[fault] and plan.direct > 0, plan


def test_queries_and_cached_plans_run_while_it_is_down(db, cluster):
    db.set({"millrace.whole_queries": "on"})
    for name, query in QUERIES.items():
        with db.using(query.settings or {"millrace.force": "on"}):
            db.execute(f"PREPARE {name}_plan AS {query.sql}")
            assert db.explain(f"EXECUTE {name}_plan").in_engine
    cluster.reload({"millrace.device": "cuda", "millrace.gpu": 1023})
    try:
        wait_until(lambda: "could not start the pg_millrace engine" in cluster.log(), "the engine to fail")
        cached = {name: db.traced(f"EXECUTE {name}_plan") for name in QUERIES}
        for name, (outcome, plan) in cached.items():
            assert QUERIES[name].node in plan.providers and not plan.in_engine, plan
            assert difference(outcome, db.expected(QUERIES[name].sql)) is None
            assert not QUERIES[name].check(db).in_engine
        with db.using({"millrace.force": "off"}):
            assert not db.explain(QUERIES["groups"].sql).providers
    finally:
        cluster.reload()
    cluster.wait_for_engine()
    assert db.explain("EXECUTE groups_plan").in_engine


@pytest.mark.parametrize("harm", ["removed", "replaced", "closed to all", "directory removed"])
def test_a_lost_socket_is_made_again(db, cluster, harm):
    engine, log_start = cluster.engine_pid(), len(cluster.log())
    [socket] = [path for path in cluster.data.rglob("*") if path.is_socket()]
    if harm == "closed to all":
        socket.chmod(0)
    elif harm == "directory removed":
        shutil.rmtree(socket.parent)
    else:
        socket.unlink()
        if harm == "replaced":
            socket.touch()
    wait_until(lambda: db.compare("SELECT count(*) FROM facts").in_engine, "the engine to be reached again")
    assert "was removed or changed" in cluster.log()[log_start:] and cluster.engine_pid() == engine
