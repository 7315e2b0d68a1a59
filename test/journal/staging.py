"""The moves that the journal's races share."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import pytest

from harness.cluster import Settings, wait_until
from harness.session import Session
from races import staging
from races.staging import BLOCKS, ROWS, Race, Run

# WAL reaches its files only when someone asks for that.
SETTINGS = {
    **staging.SETTINGS,
    "millrace.use_journal": "on",
    "wal_writer_delay": "10s",
    "bgwriter_delay": "10s",
    "wal_buffers": "1MB",
    "max_prepared_transactions": 2,
}


def without(safeguard: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("omission", ["none", safeguard])


def judge(run: Run, omission: str, **counters: int) -> None:
    assert run.check(**counters) if omission == "none" else run.wrong_rows, run.plan


@contextmanager
def suspended(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def stopped(db: Session, backend_type: str) -> AbstractContextManager[None]:
    """It is stopped while it sleeps, and so holds no lock."""
    asleep = "SELECT pid FROM pg_stat_activity WHERE backend_type = %s AND wait_event_type = 'Activity'"
    wait_until(lambda: db.rows(asleep, [backend_type]), f"the {backend_type} to sleep")
    return suspended(int(db.value("SELECT pid FROM pg_stat_activity WHERE backend_type = %s", [backend_type])))


class Live(Race):
    """As a Race, with the cache on."""

    def __init__(self, reader: Session, connect: Callable[..., Session]) -> None:
        super().__init__(reader, connect)
        self.connect = lambda: connect(self.reader.cluster)
        reader.set({"millrace.use_cache": "on"})

    def read_on(self, reader: Session) -> None:
        self.reader = reader
        reader.set({"millrace.use_cache": "on"})

    def fill(self, sql: str = ROWS) -> None:
        self.scan(sql).check(cached=0)
        self.scan(sql).check(cached=self.admin.blocks("t"), fresh=0)

    def served(self, sql: str = ROWS, *, but: int = 0) -> Run:
        """A scan that the cache serves, but for so many blocks."""
        run = self.scan(sql)
        run.check(cached=self.admin.blocks("t") - but, host=but, journal_fallback="")
        return run

    def await_patch(self, table: str = "t") -> None:
        done = """SELECT FROM pg_stat_millrace_journal AS j, pg_stat_millrace_journal_tables
                  WHERE relid = %s::regclass AND followed AND pending = 0 AND j.lag_bytes = 0"""
        with self.connect() as watcher:
            wait_until(lambda: self.write_wal() and watcher.rows(done, [table]), "a patch")

    def await_follower(self) -> None:
        wait_until(lambda: not self.admin.rows("SELECT FROM pg_stat_millrace_journal WHERE lag_bytes > 0"), "the WAL")

    def write_wal(self) -> str:
        """Returns when the reader's server has all of it, without the switch of segments that catch_up() makes."""
        with Session(self.admin.cluster) as primary, self.connect() as watcher:
            if primary.value("SELECT pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn()") == "t":
                primary.execute("SELECT pg_logical_emit_message(true, '', '')")
            lsn = primary.value("SELECT pg_current_wal_flush_lsn()")
            has_it = "SELECT WHERE NOT pg_is_in_recovery() OR pg_last_wal_replay_lsn() >= %s::pg_lsn"
            wait_until(lambda: watcher.rows(has_it, [lsn]), "replay")
            return lsn

    def follow_another_table(self) -> None:
        """So that the follower makes epochs."""
        self.admin.execute("CREATE TABLE other AS SELECT generate_series(1, 40000) AS n")
        self.admin.execute("SELECT millrace_prewarm('other')")

    @contextmanager
    def halted(self, worker: str) -> Iterator[None]:
        """A keeper that does not run yet halts as it starts."""
        cluster = self.reader.cluster
        workers = f"FROM pg_stat_activity WHERE backend_type = 'pg_millrace {worker}' AND query"
        with Session(cluster) as watcher:
            cluster.reload({"millrace.test_halt": worker})
            try:
                wait_until(lambda: watcher.value("SHOW millrace.test_halt") == worker, "the setting")
                wait_until(lambda: not watcher.rows(f"SELECT {workers} <> 'halted'"), f"the {worker} to halt")
                yield
            finally:
                cluster.reload()
                wait_until(lambda: not watcher.rows(f"SELECT {workers} = 'halted'"), f"the {worker} to go on")

    def direct_workers(self, orders: Settings, **states: str) -> None:
        """Reloads with those settings, and waits until each named worker shows that state."""
        self.reader.cluster.reload(orders)
        shows = "SELECT FROM pg_stat_activity WHERE backend_type = 'pg_millrace ' || %s AND query = %s"
        with Session(self.reader.cluster) as watcher:
            wait_until(lambda: all(watcher.rows(shows, list(each)) for each in states.items()), f"workers {states}")

    @contextmanager
    def old_snapshot(self) -> Iterator[None]:
        self.reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        yield
        self.reader.execute("COMMIT")

    def copy_rows(self, count: int) -> None:
        with self.writer.connection.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write("".join(f"{n}\t1\t{n:<200}\n" for n in range(5000, 5000 + count)))

    def fill_elsewhere(self) -> None:
        assert self.admin.value("SELECT millrace_prewarm('t')") == str(BLOCKS)
