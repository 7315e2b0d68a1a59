"""The scenarios over an application's database: the queries of dashboards and ORMs, and what partitions cost."""

from dataclasses import replace
from functools import partial

from driver.queries import Query, application
from driver.report import Report, Section
from driver.server import MEGABYTE, Server
from driver.timing import Timing, in_turns, measure, measure_within
from harness.cluster import Settings
from harness.session import OFF, Session

PLACES = {"streaming": {"millrace.use_cache": "off"}, "cached": {"millrace.use_cache": "on"}}
NAME_WIDTH = 28
TABLES = ["tenants", "users", "orders", "orders_archive", "events"]
PARTITIONS = 200
# Each reads `t`.
OVER_PARTITIONS = [
    Query("count", "SELECT count(*) FROM t WHERE status = 404"),
    Query("groups", "SELECT country, kind, count(*), avg(duration_ms) FROM t GROUP BY 1, 2"),
    Query("days", "SELECT date_trunc('day', occurred_at), sum(revenue) FROM t WHERE occurred_at < now() GROUP BY 1"),
    Query("join", "SELECT plan, count(*) FROM t JOIN tenants ON tenants.id = tenant_id GROUP BY 1"),
    Query("top", "SELECT id, url FROM t ORDER BY duration_ms DESC, id LIMIT 10"),
]


class Application:
    def __init__(self, server: Server, report: Report) -> None:
        self._server = server
        self._report = report
        self._options = server.options
        server.load_app()

    def time_queries(self) -> None:
        self._restart()
        sets = {"app": application("queries"), "app-more": application("more")}
        chosen = self._options.choose([query for queries in sets.values() for query in queries])
        for name, queries in sets.items():
            queries = [query for query in queries if query in chosen]
            with self._connect(OFF) as plain:
                baselines = [self._baseline(plain, query) for query in queries]
            for place, settings in PLACES.items() if queries else ():
                title = f"an application's queries at scale {self._options.app_scale:g}, {place}"
                self._report.begin(Section(f"{name}-{place}", title, name_width=NAME_WIDTH))
                with self._connect(settings) as db:
                    if place == "cached":
                        db.execute("SELECT millrace_prewarm(name) FROM unnest(%s::regclass[]) AS name", [TABLES])
                    for query, off in zip(queries, baselines, strict=True):
                        [on] = in_turns(self._options.repeat, partial(measure, db, query, 1))
                        self._report.add(query.name, None, off, on, None, db.profile(query.sql))
                self._report.end()

    def time_partitions(self) -> None:
        with self._connect(OFF) as db:
            self._copy_events(db)
        self._restart()
        for place, settings in PLACES.items():
            title = f"{PARTITIONS} partitions beside one table of the same rows, {place}"
            self._report.begin(Section(f"partitions-{place}", title, "one table"))
            with self._connect(settings) as db:
                for query in OVER_PARTITIONS:
                    one, many = (
                        replace(query, sql=query.sql.replace("FROM t ", f"FROM {t} ")) for t in ("one", "many")
                    )
                    runs = [partial(measure, db, each, 1) for each in (one, many)]
                    in_turns(1, *runs)
                    reference, on = in_turns(self._options.repeat, *runs)
                    self._report.add(query.name, None, None, on, reference, db.profile(many.sql))
            self._report.end()

    def _copy_events(self, db: Session) -> None:
        if db.rows("SELECT FROM pg_class WHERE relname = 'many'"):
            return
        columns = "id, occurred_at, tenant_id, kind, status, duration_ms, country, url, revenue"
        step = int(db.value("SELECT max(id) FROM events")) // PARTITIONS + 1
        db.execute(f"BEGIN; CREATE TABLE one AS SELECT {columns} FROM events")
        db.execute("CREATE TABLE many (LIKE one) PARTITION BY RANGE (id)")
        for n in range(PARTITIONS):
            db.execute(f"CREATE TABLE many_{n} PARTITION OF many FOR VALUES FROM ({n * step}) TO ({(n + 1) * step})")
        db.execute("INSERT INTO many SELECT * FROM one; COMMIT")
        db.execute("VACUUM (FREEZE, ANALYZE) one, many")
        db.execute("CHECKPOINT")

    def _restart(self) -> None:
        # The CPU device's cache defaults to the size of shared_buffers, which is kept small here.
        size = int(self._server.cluster.psql("SELECT pg_database_size('app')")) // MEGABYTE + 64
        self._server.restart({"millrace.cache_size": f"{size}MB"} if self._server.device == "cpu" else None)

    def _connect(self, settings: Settings) -> Session:
        """PostgreSQL may have a worker on every core. What the user set with -c is left as set."""
        wanted = {"max_parallel_workers_per_gather": self._options.cores - 1, "timezone": "UTC", **settings}
        chosen = dict(self._options.settings)
        unset = {name: value for name, value in wanted.items() if name not in chosen}
        return Session(self._server.cluster, unset, database="app")

    def _baseline(self, db: Session, query: Query) -> Timing | None:
        options = self._options
        if options.no_baseline:
            return None
        return measure_within(
            db, query, options.baseline_repeat or options.repeat, options.baseline_limit, lambda: None
        )
