"""How a streaming scan and clients of the column cache share the engine."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from driver.queries import Query
from driver.server import Server
from driver.timing import measure

CLIENTS = 8
_ALONE_SECONDS = 2


@contextmanager
def _cached_clients(server: Server, query: Query) -> Iterator[list[float]]:
    """Gives a list that gains the time at which each of their queries ends."""
    ends: list[float] = []
    stop = threading.Event()

    def ask() -> None:
        with server.connect({}) as db:
            while not stop.is_set():
                db.execute(query.sql)
                ends.append(time.monotonic())

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(ask) for _ in range(CLIENTS)]
        try:
            yield ends
        finally:
            stop.set()
        for client in clients:
            client.result()


def measure_fairness(server: Server, cached: Query, streamed: Query) -> dict[str, float]:
    repeat = server.options.repeat
    with server.connect({}) as db, server.connect({"millrace.use_cache": "off"}) as streaming:
        measure(db, cached, 2)
        measure(streaming, streamed, 1)
        if not db.explain(cached.sql).cached or not streaming.explain(streamed.sql).direct:
            raise RuntimeError("the queries did not take the routes that they were meant to")
        alone = measure(streaming, streamed, repeat).ms
        with _cached_clients(server, cached) as ends:
            time.sleep(_ALONE_SECONDS / 4)
            start = time.monotonic()
            time.sleep(_ALONE_SECONDS)
            middle = time.monotonic()
            beside = measure(streaming, streamed, repeat).ms
            end = time.monotonic()
    return {
        "streaming_alone_ms": alone,
        "streaming_beside_ms": beside,
        "streaming_ratio": beside / alone,
        "cached_alone_per_s": sum(start <= at < middle for at in ends) / (middle - start),
        "cached_beside_per_s": sum(middle <= at < end for at in ends) / (end - middle),
    }
