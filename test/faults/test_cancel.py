"""Cancel and statement_timeout answer at once, whatever the engine is doing."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median

import pytest

from harness.plan import AGGREGATE, QUERY
from harness.session import PARALLEL, WHOLE

# Each would keep the engine busy for far longer than the test waits.
EXPLODING = "SELECT count(*) FROM facts AS a JOIN facts AS b USING (kind) JOIN facts AS c USING (kind) " + " ".join(
    f"JOIN facts AS {name} USING (kind)" for name in "de"
)
RESCANS = "SELECT sum((SELECT count(*) FROM facts WHERE id > n)) FROM (SELECT generate_series(1, 1e9::int) AS n) AS q"
WORK = {"one_long_kernel": (EXPLODING, {}), "parallel": (EXPLODING, PARALLEL), "many_short_jobs": (RESCANS, {})}
DELAY = 0.15
# A busy host delays some answers, but not most of five.
BOUND = 0.1
TOLERANCE = 2


def assert_prompt(delays, report):
    report(f"median {median(delays) * 1000:.1f} ms, longest {max(delays) * 1000:.1f} ms")
    assert median(delays) < BOUND and max(delays) < TOLERANCE


def by_timeout(db, sql):
    """Returns how late the error came."""
    with db.using({"statement_timeout": f"{DELAY}s"}):
        start = time.monotonic()
        assert db.outcome(sql).sqlstate == "57014"
        return time.monotonic() - start - DELAY


def by_cancel(db, sql):
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(db.outcome, sql)
        # A request that overtakes the query is lost, so it is repeated.
        while True:
            time.sleep(DELAY)
            start = time.monotonic()
            db.connection.cancel()
            try:
                assert outcome.result(TOLERANCE).sqlstate == "57014"
                return time.monotonic() - start
            except TimeoutError:
                continue


@pytest.mark.parametrize("stop", [by_timeout, by_cancel])
@pytest.mark.parametrize("work", WORK)
def test_a_busy_engine(db, cluster, report, work, stop):
    sql, settings = WORK[work]
    engine = cluster.engine_pid()
    db.set(settings)
    assert AGGREGATE in db.explain(sql, analyze=False).providers
    assert_prompt([stop(db, sql) for _ in range(5)], report)
    # The abandoned work must end, too.
    assert db.compare("SELECT count(*) FROM facts").in_engine
    assert cluster.engine_pid() == engine


PAIRS = "facts AS a JOIN facts AS b ON a.id / 100 = b.id / 100"
STAGES = {
    "probes": EXPLODING,
    "groups": f"SELECT count(DISTINCT a.id * 40000::bigint + b.id), count(DISTINCT a.id - b.id) FROM {PAIRS}",
    "sort": f"SELECT max(n) FROM (SELECT sum(a.id) OVER (ORDER BY a.id * b.id % 9973, b.id) AS n FROM {PAIRS}) AS q",
}


@pytest.mark.parametrize("stage", STAGES)
def test_stages(db, cluster, report, stage):
    """The timeouts fall on different parts of the work. A quick device may be done before the later ones."""
    engine = cluster.engine_pid()
    db.set(WHOLE)
    assert QUERY in db.explain(STAGES[stage], analyze=False).providers
    delays = []
    for limit in (0.003, 0.01, 0.05, 0.2, 0.4):
        with db.using({"statement_timeout": f"{limit}s"}):
            start = time.monotonic()
            if db.outcome(STAGES[stage]).sqlstate == "57014":
                delays.append(time.monotonic() - start - limit)
    assert_prompt(delays, report)
    assert db.compare("SELECT count(*) FROM facts").in_engine
    assert cluster.engine_pid() == engine


@pytest.fixture
def patterns(db):
    """A query whose every row takes milliseconds to match."""
    db.execute("CREATE TABLE runs (s text); ALTER TABLE runs ALTER s SET STORAGE PLAIN")
    db.execute("INSERT INTO runs SELECT repeat('a', 1900) FROM generate_series(1, 12000)")
    return "SELECT count(*) FROM runs WHERE " + " OR ".join(
        f"s LIKE '%{'a' * 470}_{'a' * 470}b{n}%'" for n in range(40)
    )


def test_a_run_of_slow_patterns(db, cluster, connect, report, patterns):
    engine, other = cluster.engine_pid(), connect()
    assert AGGREGATE in db.explain(patterns, analyze=False).providers
    delays = []
    for _ in range(3):
        delays.append(by_cancel(db, patterns))
        other.set({"statement_timeout": f"{TOLERANCE}s"})
        assert other.compare("SELECT count(*) FROM facts").in_engine
    assert_prompt(delays, report)
    assert cluster.engine_pid() == engine


def test_a_long_run_lets_others_through(db, cluster, connect):
    engine, other = cluster.engine_pid(), connect()
    other.set({"statement_timeout": "10s"})
    db.set({"millrace.chunk_size": 1})
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(db.outcome, EXPLODING)
        try:
            time.sleep(DELAY)
            for _ in range(3):
                assert other.compare("SELECT sum(id) FROM facts").in_engine
            assert not endless.done()
        finally:
            db.connection.cancel()
        assert endless.result().sqlstate == "57014"
    assert cluster.engine_pid() == engine


@pytest.mark.parametrize("stop", [by_timeout, by_cancel])
def test_a_stopped_engine(db, cluster, report, stop):
    engine = cluster.engine_pid()
    os.kill(engine, signal.SIGSTOP)
    try:
        delays = [stop(db, RESCANS) for _ in range(5)]
    finally:
        with suppress(ProcessLookupError):
            os.kill(engine, signal.SIGCONT)
    assert_prompt(delays, report)
