"""What the extension costs where it does not help: on a new connection, and in short transactions."""

import re
from statistics import median

from driver.queries import Query
from driver.server import Server
from driver.timing import measure
from harness.cluster import Settings
from harness.session import OFF

_SMALL = Query("small", "SELECT count(*) FROM dates WHERE d_year = 1995")
_CONNECTIONS = 21
_ROUNDS = 10
_ROUND_SECONDS = 2
_WRITTEN_SCALE = 8


def _first_query_ms(server: Server, settings: Settings, in_engine: bool) -> float:
    runs = []
    for _ in range(_CONNECTIONS):
        with server.connect(settings) as db:
            runs.append(measure(db, _SMALL, 1).ms)
            if db.explain(_SMALL.sql).in_engine != in_engine:
                raise RuntimeError("the small query did not run where it was meant to")
    return median(runs)


def _tps(server: Server, loaded: bool, writes: bool) -> float:
    cluster = server.cluster
    cluster.stop()
    settings = {"shared_preload_libraries": "pg_millrace" if loaded else "", "shared_buffers": "256MB"}
    cluster.start(settings, wait_for_engine=loaded)
    if writes:
        cluster.run("pgbench", "--initialize", "--quiet", f"--scale={_WRITTEN_SCALE}")
    if writes and loaded:
        cluster.psql("SELECT millrace_prewarm(relid) FROM pg_stat_user_tables WHERE relname LIKE 'pgbench%'")
    clients = max(1, server.options.cores // 2 - writes)
    output = cluster.run("pgbench", "-n" if writes else "-nS", f"-c{clients}", f"-j{clients}", f"-T{_ROUND_SECONDS}")
    if writes and loaded and cluster.psql("SELECT tables >= 3 FROM pg_stat_millrace_journal") != "t":
        raise RuntimeError("the journal did not follow pgbench's tables")
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


def _compare_tps(server: Server, writes: bool) -> dict[str, float]:
    # The two take turns in going first, so that a drift of the machine's speed favours neither.
    rounds = [
        {loaded: _tps(server, loaded, writes) for loaded in (turn % 2 == 0, turn % 2 != 0)} for turn in range(_ROUNDS)
    ]
    server.restart()
    ratios = [tps[True] / tps[False] for tps in rounds]
    return {
        "pgbench_tps_without": median(tps[False] for tps in rounds),
        "pgbench_tps_with": median(tps[True] for tps in rounds),
        "pgbench_ratio_median": median(ratios),
        "pgbench_ratio_least": min(ratios),
        "pgbench_ratio_most": max(ratios),
    }


def measure_write_overhead(server: Server) -> dict[str, float]:
    """pgbench's own transaction, with its tables cached and followed, beside a server without the extension."""
    return _compare_tps(server, writes=True)


def measure_overhead(server: Server) -> dict[str, float]:
    server.restart()
    figures = {
        "first_query_off_ms": _first_query_ms(server, OFF, False),
        "first_query_forced_ms": _first_query_ms(server, {"millrace.force": "on"}, True),
    }
    server.cluster.run("pgbench", "--initialize", "--quiet")
    return figures | _compare_tps(server, writes=False)
