from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median
from threading import Event

import pytest

from harness.cluster import wait_until
from harness.fixtures import CACHE_SIZES
from harness.processes import open_files, private_bytes
from harness.session import Session
from load.workload import TABLES, WRITERS, Reader, Writer, create_tables

# Between rounds the connections rest, so that what is still held then has leaked.
ROUNDS = 5
MB = 1 << 20


@dataclass
class Footprint:
    engine_mb: float  # without the column cache
    engine_files: int
    backend_mb: float
    backend_files: int  # without the files of tables, which PostgreSQL keeps open


class Load:
    def __init__(self, stack, new_cluster, mode, connections, cached_share=0.8, on_standby=False):
        self.server = new_cluster(
            {
                "millrace.cache_size": CACHE_SIZES[mode],
                "millrace.host_cache_size": CACHE_SIZES[mode],
                "shared_buffers": "16MB",
                "max_connections": connections + WRITERS + 10,
                "autovacuum": "on",
                "autovacuum_naptime": 1,
                "autovacuum_vacuum_cost_delay": 0,
            }
        )
        self.admin = stack.enter_context(Session(self.server))
        create_tables(self.admin)
        self.engine = self.server.engine_pid()
        feedback = {"hot_standby_feedback": "on", "max_standby_streaming_delay": -1}
        read = stack.enter_context(self.server.standby(feedback)) if on_standby else self.server
        self.readers = [Reader(read, n, cached_share) for n in range(connections)]
        self.clients = self.readers + [Writer(self.server, n) for n in range(WRITERS)]
        for client in self.clients:
            stack.enter_context(client.db)

    def run(self, seconds):
        """Returns the violations, the first of which ends the run."""
        stop = Event()
        with ThreadPoolExecutor(len(self.clients)) as pool:
            try:
                running = [pool.submit(client.run, stop) for client in self.clients]
                wait(running, seconds, FIRST_COMPLETED)
            finally:
                stop.set()
        for client in running:
            client.result()
        return [violation for reader in self.readers for violation in reader.tally.violations]

    def counts(self):
        return sum((client.tally.counts for client in self.clients), Counter())

    def footprint(self):
        idle = "SELECT FROM pg_stat_millrace_device WHERE connections = 0 AND query_bytes = 0"
        wait_until(lambda: self.admin.rows(idle), "the engine to let go of every query")
        on_host = "SELECT host_cache_bytes + cache_bytes * (device = 'cpu')::int FROM pg_stat_millrace_device"
        cache = int(self.admin.value(on_host))
        backends = [reader.db.pid for reader in self.readers]
        return Footprint(
            round((private_bytes(self.engine) - cache) / MB, 1),
            len(open_files(self.engine)),
            round(sum(map(private_bytes, backends)) / len(backends) / MB, 1),
            max(sum(not file.startswith(str(self.server.data)) for file in open_files(pid)) for pid in backends),
        )


@pytest.fixture
def start(new_cluster):
    with ExitStack() as stack:
        yield partial(Load, stack, new_cluster)


def test_scans_beside_writers_and_autovacuum(start, pytestconfig, capsys):
    seconds, connections, mode = map(pytestconfig.getoption, ("seconds", "connections", "mode"))
    load = start(mode, connections)
    footprints = []
    with capsys.disabled():
        print(f"\n{connections} connections on {load.admin.value('SELECT name FROM pg_stat_millrace_device')}")
        for number in range(1, ROUNDS + 1):
            violations = load.run(seconds / ROUNDS)
            assert not violations, "\n\n".join(violations[:5])
            footprints.append(load.footprint())
            print(f"round {number}, cache {mode}: {dict(load.counts())}\n  {footprints[-1]}")
        queries = [reader.tally.counts["queries"] for reader in load.readers]
        slowest = max(reader.tally.slowest for reader in load.readers)
        print(f"{min(queries)} to {max(queries)} queries a connection; the slowest took {slowest:.2f} s")

    counts = load.counts()
    assert load.server.engine_pid() == load.engine, load.server.log()[-4000:]
    assert counts["in the engine"] == counts["queries"]
    assert min(queries) >= median(queries) / 4
    assert counts["direct"] > 0 and counts["host"] > 0 and (counts["cached"] > 0) == (mode != "off")
    vacuumed = "SELECT count(*) FROM pg_stat_user_tables WHERE relname = ANY (%s) AND autovacuum_count > 0"
    assert load.admin.value(vacuumed, [TABLES]) == str(len(TABLES))

    # The first two rounds warm caches and allocators up.
    warm, last = footprints[1], footprints[-1]
    assert last.engine_files <= warm.engine_files and last.backend_files <= warm.backend_files
    assert last.engine_mb <= warm.engine_mb * 1.1 + 32 and last.backend_mb <= warm.backend_mb + 1


@pytest.mark.parametrize("on_standby", [False, True], ids=["primary", "standby"])
def test_the_cache_serves_beside_writers(start, pytestconfig, capsys, on_standby):
    load = start("warm", 6, cached_share=1, on_standby=on_standby)
    violations = load.run(pytestconfig.getoption("seconds"))
    assert not violations, "\n\n".join(violations[:5])
    counts = load.counts()
    share = counts["cached"] / sum(counts[route] for route in ("direct", "host", "bounced", "cached"))
    with capsys.disabled():
        print(f"\n{share:.1%} of the blocks were cached: {dict(counts)}")
    assert share > 0.95 and counts["in the engine"] == counts["queries"]


def test_the_invariant_fails_without_the_caches_lsn_check(start):
    load = start("warm", 4)
    for reader in load.readers:
        reader.db.set({"millrace.test_omit": "cache_lsn_check", "millrace.use_journal": "off"})
    violations = load.run(120)
    assert violations and "only forced" in violations[0]
