"""Queries on which the engine has least to offer, held to the bound of docs/never-slower.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from driver.queries import Query, Suite, slower
from driver.server import Server
from driver.timing import measure
from harness.session import OFF, Session

# The benchmark's server has others. A synchronized scan would change what a LIMIT finds, and how soon, from run to run.
_DEFAULTS = {"shared_buffers": "128MB", "work_mem": "4MB", "jit": "on", "synchronize_seqscans": "off"}
_PATH = {"search_path": "slower, public"}
_FORGET = """
    SELECT pg_stat_millrace_reset();
    SELECT millrace_evict(relid) FROM (SELECT DISTINCT relid FROM pg_stat_millrace_cache) AS t"""
# A busy machine only adds time, so a query that seems slow gets further rounds to show that it is not.
_MOST_ROUNDS = 4


@dataclass
class Verdict:
    query: str
    cache: str
    off_ms: float
    on_ms: float
    same: bool
    in_engine: bool

    @property
    def within_bound(self) -> bool:
        return self.on_ms <= 1.15 * self.off_ms + 2


def _judge(
    name: str, cache: str, query: Query, sides: tuple[Session, Session], prepare: Callable[[], object], repeat: int
) -> Verdict:
    off, on = sides
    scans = "SELECT coalesce(sum(scans), 0) FROM pg_stat_millrace_tables"
    verdict = Verdict(name, cache, float("inf"), float("inf"), same=True, in_engine=False)
    for turn in range(repeat * _MOST_ROUNDS):
        theirs = measure(off, query, 1)
        prepare()
        before = on.value(scans)
        ours = measure(on, query, 1)
        verdict.in_engine = on.value(scans) != before
        verdict.same &= theirs.digests == ours.digests
        verdict.off_ms, verdict.on_ms = min(verdict.off_ms, theirs.ms), min(verdict.on_ms, ours.ms)
        if turn + 1 >= repeat and verdict.within_bound:
            break
    return verdict


def _judge_suite(server: Server, suite: Suite) -> Iterator[Verdict]:
    repeat = server.options.repeat
    server.cluster.psql(
        f"DROP SCHEMA IF EXISTS slower CASCADE; CREATE SCHEMA slower; SET search_path = slower;\n{suite.setup}"
    )
    with server.connect({**OFF, **_PATH}) as off, server.connect(_PATH) as on:
        for query in suite.queries:
            name = f"{suite.name}/{query.name}"
            yield _judge(name, "cold", query, (off, on), partial(on.execute, _FORGET), repeat)
            with on.using({"millrace.force": "on"}):
                on.execute(suite.warm)
            on.execute(query.sql)
            yield _judge(name, "warm", query, (off, on), lambda: None, repeat)
        off.execute("DROP SCHEMA slower CASCADE")


def judge_all(server: Server) -> Iterator[Verdict]:
    """Cold is the first run of its kind, with nothing cached and nothing learnt. Warm is any later one."""
    server.restart(_DEFAULTS)
    chosen = {query.name for query in server.options.choose([query for suite in slower() for query in suite.queries])}
    for suite in slower():
        suite.queries = [query for query in suite.queries if query.name in chosen]
        if suite.queries:
            yield from _judge_suite(server, suite)
