"""The scenarios: where the tables lie, what runs beside the queries, and what is compared with what."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from statistics import median, quantiles

from driver import tpch
from driver.application import Application
from driver.capacity import cache_bytes, measure_clients, measure_memory
from driver.fairness import measure_fairness
from driver.overhead import measure_overhead, measure_write_overhead
from driver.peer import Peer, same_rows
from driver.queries import Query, workload
from driver.report import Report, Section
from driver.server import MEGABYTE, Server
from driver.slower import judge_all
from driver.timing import Timing, in_turns, measure, measure_within
from driver.writers import writing
from harness.cluster import Settings
from harness.session import OFF, Session

STREAMING = {"millrace.use_cache": "off"}


def _nothing() -> None:
    pass


class Scenarios:
    def __init__(self, server: Server, report: Report) -> None:
        self._server = server
        self._report = report
        self._options = server.options
        self._queries = self._options.choose(workload())
        self._facts = sorted({query.fact for query in self._queries if query.fact})
        self._every_core = {"max_parallel_workers_per_gather": self._options.cores - 1}

    def page_cache(self) -> None:
        baselines = self._to_page_cache()
        with self._section("page-cache", "streaming from the page cache", "pipeline"), self._on(STREAMING) as db:
            for query, off in zip(self._queries, baselines, strict=True):
                self._add(db, query, off, self._warm(db, query))
        if not self._options.brief:
            self._report.add_figures("memory", {"engine_peak_mb": self._server.engine_peak_bytes() / MEGABYTE})

    def shared_buffers(self) -> None:
        server = self._server
        server.restart({"shared_buffers": f"{server.size(self._facts) * 11 // 10 // MEGABYTE + 256}MB"})
        with server.connect() as db:
            db.execute("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
            db.execute("SELECT pg_prewarm(unnest(%s::regclass[]))", [self._facts])
        title = "streaming from shared_buffers, with workers allowed"
        with self._section("shared-buffers", title, "pipeline"), self._on({**STREAMING, **self._every_core}) as db:
            for query in self._queries:
                self._add(db, query, self._baseline("shared-buffers", query), self._warm(db, query))

    def cold(self) -> None:
        self._server.restart()
        with self._section("cold", "streaming from the disk", "direct"):
            self._from_disk("cold")

    def cold_updates(self) -> None:
        self._server.restart()
        with (
            self._section("cold-updates", "streaming from the disk, beside scattered UPDATEs", "direct") as section,
            writing(self._server, "updates", self._facts, section.facts),
        ):
            self._from_disk(None)

    def cached(self) -> None:
        baselines = self._to_page_cache()
        with self._on({}) as db:
            with self._section("cached", "from the column cache, warm"):
                for query, off in zip(self._queries, baselines, strict=True):
                    self._add(db, query, off, self._warm(db, query))
            self._add_memory("cached", db, self._queries)

    def duckdb(self) -> None:
        with closing(Peer(self._options.cores)) as peer:
            with self._server.connect() as db:
                for table in ("dates", "customer", "supplier", "part", *self._facts):
                    peer.copy(db, table)
            baselines = self._to_page_cache()
            title = f"from the column cache, beside DuckDB {peer.version}"
            with self._section("duckdb", title, reference="DuckDB"), self._on({}) as db:
                for query, off in zip(self._queries, baselines, strict=True):
                    on = self._warm(db, query)
                    reference, rows = peer.measure(query, self._options.repeat)
                    reference.digests = on.digests if same_rows(db.rows(query.sql), rows) else ["DuckDB's"]
                    self._add(db, query, off, on, reference)

    def clients(self) -> None:
        self._server.fill_page_cache(self._facts)
        self._restart_with_room(self._facts)
        queries = [query for query in self._queries if query.name != "group_many"]
        self._report.add_figures("clients", measure_clients(self._server, queries))

    def host_tier(self) -> None:
        baselines = self._to_page_cache()
        sizes = []
        with self._on({}) as db:
            for query in self._queries:
                db.execute("SELECT millrace_evict(relid) FROM pg_stat_user_tables")
                measure(db, query, 2)
                sizes.append(cache_bytes(db) // 1024)
        title = "from the column cache, of which the device holds half"
        with self._section("host-tier", title, reference="cache off"):
            for query, off, size in zip(self._queries, baselines, sizes, strict=True):
                self._server.restart({"millrace.cache_size": max(size // 2, 64), "millrace.host_cache_size": size + 64})
                with self._on(STREAMING) as streaming, self._on({}) as db:
                    reference = self._warm(streaming, query)
                    self._add(db, query, off, self._warm(db, query), reference)

    def fill(self) -> None:
        baselines = self._to_page_cache()
        section = self._section("fill", "the scan that fills the column cache", "pipeline", reference="cache off")
        with section, self._on({}) as db, self._on(STREAMING) as streaming:
            evict = partial(db.execute, "SELECT millrace_evict(relid) FROM pg_stat_user_tables")
            for query, off in zip(self._queries, baselines, strict=True):
                reference, on = in_turns(
                    self._options.repeat, partial(measure, streaming, query, 1), partial(measure, db, query, 1, evict)
                )
                evict()
                self._add(db, query, off, on, reference)

    def cached_inserts(self) -> None:
        baselines = self._to_page_cache()
        section = self._section("cached-inserts", "from the column cache, beside INSERTs", reference="quiet")
        with section as current, self._on({}) as db:
            quiet = [self._warm(db, query) for query in self._queries]
            with writing(self._server, "inserts", self._facts, current.facts):
                for query, off, reference in zip(self._queries, baselines, quiet, strict=True):
                    self._add(db, query, off, self._warm(db, query), reference)

    def cached_updates(self) -> None:
        """A patch comes ten times a second, so each query runs for long enough to meet many."""
        baselines = self._to_page_cache()
        title = "from the column cache, beside scattered UPDATEs (the baseline is from a quiet table)"
        ratios = []
        with self._section("cached-updates", title, reference="quiet") as current, self._on({}) as db:
            quiet = [self._warm(db, query) for query in self._queries]
            with writing(self._server, "updates", self._facts, current.facts):
                for query, off, reference in zip(self._queries, baselines, quiet, strict=True):
                    on = measure(db, query, max(self._options.repeat, min(round(1000 / reference.ms), 100)))
                    ratios += [run / reference.ms for run in on.runs_ms]
                    self._add(db, query, off, on, reference)
        figures = {"runs": len(ratios), "median": median(ratios), "99th_percentile": quantiles(ratios, n=100)[-1]}
        self._report.add_figures("cached-updates over quiet", figures)

    def cached_loaded(self) -> None:
        baselines = self._to_page_cache()
        self._restart_with_room(self._facts * 2)
        section = self._section("cached-loaded", "from the column cache, with no VACUUM since the load", "", "vacuumed")
        with section, self._on({}) as vacuumed, self._on({"search_path": "loaded, public"}) as db:
            db.execute("DROP SCHEMA IF EXISTS loaded CASCADE; CREATE SCHEMA loaded")
            for table in self._facts:
                db.execute(f"CREATE TABLE loaded.{table} AS TABLE public.{table}; ANALYZE loaded.{table}")
                db.execute("SELECT millrace_prewarm(%s), millrace_prewarm(%s)", [f"loaded.{table}", f"public.{table}"])
            for query, off in zip(self._queries, baselines, strict=True):
                runs = (partial(measure, each, query, 1) for each in (vacuumed, db))
                reference, on = in_turns(self._options.repeat, *runs)
                self._add(db, query, off, on, reference)
            db.execute("DROP SCHEMA loaded CASCADE")

    def tpch(self) -> None:
        server, options = self._server, self._options
        server.load_tpch()
        queries = options.choose(tpch.queries())
        with closing(Peer(options.cores)) as peer:
            tpch.copy_to(peer, options.tpch_scale)
            peers = [peer.measure(query, options.repeat) for query in queries]
        server.fill_page_cache(tpch.TABLES)
        self._restart_with_room(tpch.TABLES)
        both = {"search_path": "tpch", **self._every_core}
        with self._on({**OFF, **both}) as plain:
            baselines = [
                None if options.no_baseline else self._time_baseline(plain, query, 1, _nothing) for query in queries
            ]
            for name, place, settings in (("tpch", "streaming", STREAMING), ("tpch-cached", "cached", {})):
                title = f"derived from TPC-H at scale {options.tpch_scale:g}, {place}, beside DuckDB {peer.version}"
                with self._on({**settings, **both}) as db:
                    with self._section(name, title, reference="DuckDB") as section:
                        section.facts["duckdb"] = peer.version
                        for query, off, (reference, rows) in zip(queries, baselines, peers, strict=True):
                            self._beside_peer(plain, db, query, off, reference, rows)
                    if place == "cached":
                        self._add_memory(name, db, queries)

    def _beside_peer(
        self,
        plain: Session,
        db: Session,
        query: Query,
        off: Timing | None,
        peer: Timing,
        rows: list[tuple[object, ...]],
    ) -> None:
        options = self._options
        first = measure_within(db, query, 1, options.baseline_limit, _nothing)
        if first.timed_out:
            self._report.add(query.name, None, off, first, peer, db.explain(query.sql, analyze=False))
            return
        # This is a second warm-up too: the first has filled the cache, which may change the plan.
        agrees = same_rows(db.rows(query.sql), rows)
        if off is None or off.timed_out or options.baseline_repeat:
            on = measure(db, query, options.repeat)
        else:
            # Many of these queries gain little, and a drift of the machine's speed would decide which side wins.
            off, on = in_turns(options.repeat, partial(measure, plain, query, 1), partial(measure, db, query, 1))
        on.digests = sorted({*first.digests, *on.digests})
        self._add(db, query, off, on, Timing(peer.runs_ms, on.digests if agrees else ["DuckDB's"]))

    def app(self) -> None:
        Application(self._server, self._report).time_queries()

    def partitions(self) -> None:
        Application(self._server, self._report).time_partitions()

    def overhead(self) -> None:
        self._report.add_figures("overhead", measure_overhead(self._server))

    def write_overhead(self) -> None:
        self._report.add_figures("write-overhead", measure_write_overhead(self._server))

    def never_slower(self) -> None:
        self._report.add_verdicts("never-slower", judge_all(self._server))

    def fairness(self) -> None:
        queries = {query.name: query for query in workload()}
        self._server.fill_page_cache(["lineorder"])
        self._restart_with_room(["lineorder"])
        self._report.add_figures("fairness", measure_fairness(self._server, queries["ssb_21"], queries["scan_count"]))

    def _to_page_cache(self) -> list[Timing | None]:
        """Leaves the fact tables in the page cache alone, and gives PostgreSQL's times from there."""
        server = self._server
        server.restart()
        server.fill_page_cache(self._facts)
        # These leave their workers' rings of blocks in shared_buffers, so the restart comes after them.
        baselines = [self._baseline("page-cache", query) for query in self._queries]
        self._restart_with_room(self._facts)
        return baselines

    def _restart_with_room(self, tables: list[str]) -> None:
        # The CPU device's cache defaults to the size of shared_buffers, which is kept small here.
        fits = {"millrace.cache_size": f"{self._server.size(tables) // MEGABYTE + 64}MB"}
        self._server.restart(fits if self._server.device == "cpu" else None)

    def _from_disk(self, place: str | None) -> None:
        drop = partial(self._server.drop_page_cache, self._facts)
        with self._on({**STREAMING, "millrace.transport": "direct"}) as db:
            for query in self._queries:
                off = self._baseline(place, query, drop)
                on = measure(db, query, self._options.repeat, drop)
                drop()
                self._add(db, query, off, on)

    @contextmanager
    def _section(self, name: str, title: str, ceiling: str = "", reference: str | None = None) -> Iterator[Section]:
        section = Section(name, title, reference)
        if ceiling and not self._options.brief:
            section.facts["ceilings"] = self._server.ceilings(self._facts[-1], direct=ceiling == "direct")
            section.ceiling_gbps = section.facts["ceilings"][f"{ceiling}_gbps"]
        self._report.begin(section)
        yield section
        self._report.end()

    def _on(self, settings: Settings) -> Session:
        """A session with the extension on. What the user set with -c is left as set."""
        chosen = dict(self._options.settings)
        return self._server.connect({name: value for name, value in settings.items() if name not in chosen})

    def _warm(self, db: Session, query: Query, before_each: Callable[[], object] = _nothing) -> Timing:
        first = measure(db, query, 1, before_each)
        timing = measure(db, query, self._options.repeat, before_each)
        return Timing(timing.runs_ms, sorted({*first.digests, *timing.digests}))

    def _time_baseline(self, db: Session, query: Query, repeat: int, before_each: Callable[[], object]) -> Timing:
        options = self._options
        return measure_within(db, query, options.baseline_repeat or repeat, options.baseline_limit, before_each)

    def _baseline(self, place: str | None, query: Query, before_each: Callable[[], object] = _nothing) -> Timing | None:
        """PostgreSQL alone on every core. It is measured once for each `place`, or every time if that is None."""
        server, options = self._server, self._options
        # The extension's settings do not bear on PostgreSQL's speed; the others may.
        settings = sorted(pair for pair in options.settings if not pair[0].startswith("millrace."))
        key = f"baseline {place} {query.name} {options.cores} {settings}"
        if key in server.notes:
            kept = Timing(**server.notes[key])
            if options.no_baseline or not kept.timed_out or kept.ms >= options.baseline_limit * 1000:
                return kept
        if options.no_baseline:
            return None
        with server.connect({**OFF, **self._every_core}) as db:
            # Left to itself, the planner adds one worker for each tripling of the table's size.
            db.execute(f"BEGIN; ALTER TABLE {query.fact} SET (parallel_workers = {options.cores - 1})")
            timing = self._time_baseline(db, query, options.repeat, before_each)
            db.execute("ROLLBACK")
        if place:
            server.note(key, asdict(timing))
        return timing

    def _add_memory(self, name: str, db: Session, queries: list[Query]) -> None:
        if not self._options.brief:
            self._report.add_figures(f"{name} memory", measure_memory(self._server, db, queries))

    def _add(self, db: Session, query: Query, off: Timing | None, on: Timing, reference: Timing | None = None) -> None:
        size = self._server.size([query.fact]) if query.fact else None
        self._report.add(query.name, size, off, on, reference, db.profile(query.sql))


SCENARIOS: dict[str, Callable[[Scenarios], None]] = {
    "page-cache": Scenarios.page_cache,
    "shared-buffers": Scenarios.shared_buffers,
    "cached": Scenarios.cached,
    "duckdb": Scenarios.duckdb,
    "clients": Scenarios.clients,
    "host-tier": Scenarios.host_tier,
    "fill": Scenarios.fill,
    "cached-inserts": Scenarios.cached_inserts,
    "cached-updates": Scenarios.cached_updates,
    "cached-loaded": Scenarios.cached_loaded,
    "cold": Scenarios.cold,
    "cold-updates": Scenarios.cold_updates,
    "tpch": Scenarios.tpch,
    "app": Scenarios.app,
    "partitions": Scenarios.partitions,
    "overhead": Scenarios.overhead,
    "write-overhead": Scenarios.write_overhead,
    "never-slower": Scenarios.never_slower,
    "fairness": Scenarios.fairness,
}
