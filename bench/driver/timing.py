"""Times a query at the client, planning and the transfer of its rows included."""

import hashlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import psycopg

from driver.queries import Query
from harness.session import Session


@dataclass
class Timing:
    runs_ms: list[float]
    # One for each distinct result. Empty when the time limit struck, which makes `ms` a lower bound.
    digests: list[str]

    @property
    def ms(self) -> float:
        return statistics.median(self.runs_ms)

    @property
    def timed_out(self) -> bool:
        return not self.digests


def measure(db: Session, query: Query, repeat: int, before_each: Callable[[], object] = lambda: None) -> Timing:
    runs, digests = [], set()
    for _ in range(repeat):
        before_each()
        start = time.perf_counter()
        cursor = db.connection.execute(query.sql.encode())
        runs.append((time.perf_counter() - start) * 1000)
        # Rows that tie under ORDER BY may come in either order.
        digests.add(hashlib.sha256("".join(sorted(map(repr, db.as_text(cursor)))).encode()).hexdigest())
    return Timing(runs, sorted(digests))


def measure_within(db: Session, query: Query, repeat: int, seconds: float, before_each: Callable[[], object]) -> Timing:
    try:
        with db.using({"statement_timeout": round(seconds * 1000)}):
            return measure(db, query, repeat, before_each)
    except psycopg.errors.QueryCanceled:
        return Timing([seconds * 1000], [])


def in_turns(repeat: int, *runs: Callable[[], Timing]) -> list[Timing]:
    """Times each after a warm-up. They take turns, so that a drift of the machine's speed favours none."""
    rounds = [[run() for run in runs] for _ in range(1 + repeat)]
    return [
        Timing([each.ms for each in timings[1:]], sorted({digest for each in timings for digest in each.digests}))
        for timings in zip(*rounds, strict=True)
    ]
