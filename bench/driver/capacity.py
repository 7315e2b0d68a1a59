"""How many queries the cache serves at once, and how much memory they take."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from driver.queries import Query
from driver.server import MEGABYTE, Server
from driver.timing import measure
from harness.session import Session

CLIENTS = 16
_SECONDS = 5


def measure_clients(server: Server, queries: Sequence[Query]) -> dict[str, float]:
    """Each client picks its queries at random."""
    cluster = server.cluster
    scripts = []
    with server.connect({}) as db:
        for query in queries:
            measure(db, query, 2)
            if not db.explain(query.sql).cached:
                raise RuntimeError(f"{query.name} did not run from the cache")
            script = cluster.socket_directory / f"{query.name}.sql"
            script.write_text(query.sql)
            scripts.append(f"--file={script}")
        alone = mean(measure(db, query, server.options.repeat).ms for query in queries)
    output = cluster.run("pgbench", "--no-vacuum", f"--client={CLIENTS}", "--jobs=2", f"--time={_SECONDS}", *scripts)
    return {"one_client_per_s": 1000 / alone, "together_per_s": float(re.findall(r"tps = ([\d.]+)", output)[0])}


def cache_bytes(db: Session) -> int:
    return int(db.value("SELECT coalesce(sum(bytes), 0) FROM public.pg_stat_millrace_cache"))


def measure_memory(server: Server, db: Session, queries: Sequence[Query]) -> dict[str, float]:
    """What the queries hold at most is sampled as they run once more, so it may miss a brief peak."""
    most = 0
    with ThreadPoolExecutor(1) as pool, server.connect() as watcher:
        running = pool.submit(lambda: [measure(db, query, 3) for query in queries])
        while not running.done():
            most = max(most, int(watcher.value("SELECT query_bytes FROM pg_stat_millrace_device")))
        running.result()
    return {"cache_mb": cache_bytes(db) / MEGABYTE, "query_peak_mb": most / MEGABYTE}
