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


def _first_query_ms(server: Server, settings: Settings, in_engine: bool) -> float:
    runs = []
    for _ in range(_CONNECTIONS):
        with server.connect(settings) as db:
            runs.append(measure(db, _SMALL, 1).ms)
            if db.explain(_SMALL.sql).in_engine != in_engine:
                raise RuntimeError("the small query did not run where it was meant to")
    return median(runs)


def _select_only_tps(server: Server, loaded: bool) -> float:
    cluster = server.cluster
    cluster.stop()
    cluster.start({"shared_preload_libraries": "pg_millrace" if loaded else ""}, wait_for_engine=loaded)
    clients = max(1, server.options.cores // 2)
    output = cluster.run("pgbench", "-nS", f"-c{clients}", f"-j{clients}", f"-T{_ROUND_SECONDS}")
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


def measure_overhead(server: Server) -> dict[str, float]:
    server.restart()
    figures = {
        "first_query_off_ms": _first_query_ms(server, OFF, False),
        "first_query_forced_ms": _first_query_ms(server, {"millrace.force": "on"}, True),
    }
    server.cluster.run("pgbench", "--initialize", "--quiet")
    # The two take turns in going first, so that a drift of the machine's speed favours neither.
    rounds = [
        {loaded: _select_only_tps(server, loaded) for loaded in (turn % 2 == 0, turn % 2 != 0)}
        for turn in range(_ROUNDS)
    ]
    server.restart()
    ratios = [tps[True] / tps[False] for tps in rounds]
    return figures | {
        "pgbench_tps_without": median(tps[False] for tps in rounds),
        "pgbench_tps_with": median(tps[True] for tps in rounds),
        "pgbench_ratio_median": median(ratios),
        "pgbench_ratio_least": min(ratios),
        "pgbench_ratio_most": max(ratios),
    }
