"""Runs rounds of generated queries. A round makes its own tables, so its seed alone reproduces it."""

import math
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from random import Random

import psycopg

from differential.queries import DIMENSIONS, FACT, Queries, Query
from differential.tables import Table
from differential.values import USER_TYPES, ZONES
from differential.whole_queries import WholeQueries
from harness.cluster import Cluster
from harness.routes import install_tools, make_cold
from harness.session import FORCED, PARALLEL, Outcome, Session, difference

ROUND = 100
ENCODINGS = ("UTF8", "LATIN1")
MAX_FAILURES = 5


@dataclass
class Report:
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    def share(self, key: str) -> float:
        return self.counts[key] / max(self.counts["queries"], 1)

    def __str__(self) -> str:
        keys = ["in the engine", "errors", "aggregated", "joined", "pruned", "sieved", "whole", "given up"]
        keys += ["rechecked", "direct", "winnowed", "decoded", "cached", "fresh", "with rows"]
        return f"{self.counts['queries']} queries: " + ", ".join(f"{self.share(key):.0%} {key}" for key in keys)


def _close(ours: str | None, theirs: str | None) -> bool:
    if ours is None or theirs is None:
        return ours == theirs
    return math.isclose(float(ours), float(theirs), rel_tol=1e-9, abs_tol=1e-6)


def judge(query: Query, forced: Outcome, off: Outcome, serial: bool) -> str | None:
    """What is wrong with the forced outcome, if anything."""
    in_order = query.plain and serial
    if off.sqlstate:
        if not query.risky or off.sqlstate[:2] not in ("22", "0A"):
            return f"PostgreSQL itself fails, which the generator did not intend: {off}"
        # When rows fail in different ways, their order decides which error is raised.
        if not in_order and forced.sqlstate and forced.sqlstate[:2] in ("22", "0A"):
            return None
    elif query.rounded and not forced.sqlstate:
        expected = {row[:-1]: row[-1] for row in off.rows}
        forced = Outcome(
            [
                (*row[:-1], expected.get(row[:-1])) if _close(row[-1], expected.get(row[:-1])) else row
                for row in forced.rows
            ]
        )
    return difference(forced, off, ordered=in_order or query.ordered)


def _settings(random: Random) -> dict[str, object]:
    return {
        **PARALLEL,
        "max_parallel_workers_per_gather": random.choice((0,) * 9 + (2,)),
        "millrace.chunk_size": random.choice(("8kB", "32kB", "1MB", "16MB")),
        "millrace.work_mem": random.choice(("64kB", "16MB", "16MB")),
        "millrace.transport": random.choice(("auto", "auto", "buffered", "direct")),
        "millrace.use_journal": random.random() < 0.8,
        "timezone": random.choice(ZONES),
        "millrace.test_head_start": random.choice((0, 0, 0, 0, 0, 1, 5)),
        "jit": random.random() < 0.02,
        "jit_above_cost": 0,
        "jit_inline_above_cost": -1,
        "jit_optimize_above_cost": -1,
    }


def _restarts_workers(db: Session, query: Query) -> bool:
    try:
        return db.explain(query.sql, analyze=False).restarts_workers()
    except psycopg.Error:
        return False


def _forget(db: Session) -> None:
    db.execute(f"SELECT millrace_evict('{FACT}')")
    make_cold(db, FACT)


def _check(db: Session, query: Query, settings: dict[str, object], fills: bool, counts: Counter[str]) -> str | None:
    """With `fills`, the run that is judged and the one that is counted each find the largest table uncached."""
    db.set(settings)
    # With workers that cost nothing, the planner may start some for each row, which takes minutes.
    if settings["max_parallel_workers_per_gather"] and _restarts_workers(db, query):
        settings["max_parallel_workers_per_gather"] = 0
        db.set(settings)
    if fills:
        _forget(db)
    forced = db.outcome(query.sql)
    counts.update({"queries": 1, "errors": int(bool(forced.sqlstate)), "with rows": int(bool(forced.rows))})
    if not forced.sqlstate:
        if fills:
            _forget(db)
        plan = db.profile(query.sql)
        facts = {
            "in the engine": plan.in_engine,
            "aggregated": "MillraceAggregate" in plan.providers,
            "joined": ("JOIN" in query.sql or "EXISTS" in query.sql) and plan.in_engine and not plan.joins_in_backend(),
            "pruned": plan.pruned_by_limit,
            "sieved": plan.sieved,
            "whole": plan.is_whole,
            "given up": plan.excuse,
            "rechecked": plan.rechecked,
            "direct": plan.direct,
            "winnowed": plan.winnowed,
            "decoded": plan.decoded,
            "cached": plan.cached,
            "fresh": plan.fresh,
        }
        counts.update(key for key, holds in facts.items() if holds)
    db.set({"max_parallel_workers_per_gather": 0, "jit": False})
    serial = not settings["max_parallel_workers_per_gather"] and not settings["millrace.whole_queries"]
    return judge(query, forced, db.expected(query.sql), serial)


def _run_round(cluster: Cluster, worker: int, seed: int, use_cache: bool, report: Report) -> None:
    random = Random(seed)
    encoding = random.choice(ENCODINGS)
    settings = {**FORCED, "millrace.use_cache": use_cache, "search_path": "round, public"}
    with Session(cluster, settings, database=f"{encoding}_{worker}") as db:
        db.execute("DROP SCHEMA IF EXISTS round CASCADE; CREATE SCHEMA round")
        sizes = [random.choice((40, 400, 1500)), random.choice((1, 30, 60)), random.choice((0, 30, 30, 200))]
        tables = [
            Table(db, random, name, rows, encoding) for name, rows in zip((FACT, *DIMENSIONS), sizes, strict=True)
        ]
        queries, whole_queries = Queries(random, encoding), WholeQueries(random, encoding)
        for _ in range(ROUND):
            table, chance = random.choice((tables[0], *tables)), random.random()
            if chance < 0.08:
                table.write()
            if 0.04 < chance < 0.14:
                table.vacuum()
            if random.random() < 0.15:
                make_cold(db, FACT)
            is_whole = random.random() < 0.35
            query, chosen = (whole_queries if is_whole else queries).make(), _settings(random)
            chosen["millrace.whole_queries"] = is_whole or random.random() < 0.25
            try:
                problem = _check(db, query, chosen, use_cache and chance > 0.85, report.counts)
            except Exception as error:
                problem = f"{error!r}\n{cluster.log()[-2000:]}"
            if problem:
                rerun = f"--seed {seed} --count {ROUND}"
                report.failures.append(
                    f"seed {seed} (rerun with {rerun}), {encoding}, {chosen}\n{query.sql}\n{problem}"
                )
                return


def _work(cluster: Cluster, worker: int, seeds: range, use_cache: bool) -> Report:
    # Databases of its own keep other workers' snapshots from holding back its VACUUM.
    for encoding in ENCODINGS:
        cluster.create_database(f"{encoding}_{worker}", encoding)
        with Session(cluster, database=f"{encoding}_{worker}") as db:
            install_tools(db)
            db.execute(USER_TYPES)
    report = Report()
    for seed in seeds:
        _run_round(cluster, worker, seed, use_cache, report)
        if len(report.failures) >= MAX_FAILURES:
            break
    return report


def run(cluster: Cluster, seed: int, count: int, jobs: int, use_cache: bool) -> Report:
    """Runs `count` queries, rounded up to whole rounds whose seeds count up from `seed`."""
    seeds = range(seed, seed + math.ceil(count / ROUND))
    jobs = min(jobs, len(seeds))
    total = Report()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        for future in [pool.submit(_work, cluster, n, seeds[n::jobs], use_cache) for n in range(jobs)]:
            report = future.result()
            total.counts += report.counts
            total.failures += report.failures
    return total
