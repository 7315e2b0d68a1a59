"""Stops a scan at a step of the protocol, which only a testing build allows."""

from concurrent.futures import ThreadPoolExecutor
from typing import Self

from harness.cluster import wait_until
from harness.plan import Plan
from harness.session import Outcome, Session

# In the order in which a chunk meets them.
PAUSES = ("sampled", "probed", "mid_page", "read", "closed")

PAUSE_LOCK = 7000001
PAUSED = f"SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = {PAUSE_LOCK} AND NOT granted"


class PausedScan:
    """Runs `sql` on `db`, which waits at `point` of the chunk that has `block` for as long as the with-block lasts."""

    def __init__(self, db: Session, sql: str, point: str, block: int) -> None:
        self._db = db
        self._sql = sql
        db.watch_plans()
        db.set({"millrace.test_pause": point, "millrace.test_block": block})

    def __enter__(self) -> Self:
        self._holder = Session(self._db.cluster, database=self._db.connection.info.dbname)
        self._holder.execute(f"SELECT pg_advisory_lock({PAUSE_LOCK})")
        self._thread = ThreadPoolExecutor(1)
        self._future = self._thread.submit(self._run)
        try:
            wait_until(lambda: self._future.done() or self._holder.rows(PAUSED), "the scan to pause")
            assert not self._future.done(), f"the scan ended without a pause: {self._future.result()}"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.close()
        self._thread.shutdown()

    def result(self) -> tuple[Outcome, Plan]:
        """Waits for the query's end. It raises if the connection was lost."""
        return self._future.result(60)

    def _run(self) -> tuple[Outcome, Plan]:
        result = self._db.traced(self._sql)
        self._db.set({"millrace.test_pause": "nowhere"})
        return result
