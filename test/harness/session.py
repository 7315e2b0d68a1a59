"""A connection that returns every value as PostgreSQL's own text, and compares the extension with PostgreSQL."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psycopg
from psycopg.pq import TransactionStatus

from harness.cluster import DATABASE, PORT, SUPERUSER, Cluster, Settings
from harness.plan import QUERY, Plan

Row = tuple[str | None, ...]

OFF = {"millrace.enabled": "off", "millrace.force": "off"}
FORCED = {"millrace.enabled": "on", "millrace.force": "on"}
WHOLE = {"millrace.whole_queries": "on", "millrace.test_always_whole": "on"}
PARALLEL = {
    "max_parallel_workers_per_gather": 2,
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
}
_PLANS_AS_NOTICES = {
    f"auto_explain.log_{name}": value
    for name, value in {"level": "notice", "format": "json", "analyze": "on", "verbose": "on", "timing": "off"}.items()
} | {"auto_explain.log_min_duration": 0}


@dataclass(frozen=True)
class Outcome:
    rows: list[Row]
    sqlstate: str | None = None
    message: str = ""

    def __str__(self) -> str:
        return f"error {self.sqlstate} ({self.message})" if self.sqlstate else f"{len(self.rows)} rows"


def difference(forced: Outcome, off: Outcome, ordered: bool = False) -> str | None:
    """How two outcomes differ, if they do."""
    summary = f"forced: {forced}; off: {off}"
    if forced.sqlstate != off.sqlstate:
        return summary
    ours, theirs = Counter(forced.rows), Counter(off.rows)
    if ours != theirs:
        extra, missing = list((ours - theirs).elements()), list((theirs - ours).elements())
        lines = [f"only forced: {row!r:.400}" for row in extra[:10]] + [
            f"only off: {row!r:.400}" for row in missing[:10]
        ]
        return "\n".join([summary, *lines])
    if ordered and forced.rows != off.rows:
        at = next(i for i, row in enumerate(forced.rows) if row != off.rows[i])
        return f"the order differs at row {at}: forced {forced.rows[at]}, off {off.rows[at]}"
    return None


class Session:
    """Autocommits: open transactions with BEGIN. Statements with `params` use %s; those without are sent as is."""

    def __init__(
        self, cluster: Cluster, settings: Settings | None = None, *, database: str = DATABASE, user: str = SUPERUSER
    ) -> None:
        self.cluster = cluster
        self.connection = psycopg.connect(
            host=str(cluster.socket_directory),
            hostaddr="",
            port=PORT,
            user=user,
            dbname=database,
            options="",
            client_encoding="UTF8",
            autocommit=True,
            prepare_threshold=None,
        )
        self.pid = self.connection.info.backend_pid
        self._plans: list[Plan] | None = None
        self.set(settings or {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def execute(self, sql: str, params: Sequence[object] | None = None) -> None:
        self.connection.execute(sql.encode(), params)

    def rows(self, sql: str, params: Sequence[object] | None = None) -> list[Row]:
        return self.as_text(self.connection.execute(sql.encode(), params))

    @staticmethod
    def as_text(cursor: psycopg.Cursor[tuple[object, ...]]) -> list[Row]:
        result = cursor.pgresult
        assert result is not None
        columns = range(result.nfields)
        cells = ([result.get_value(row, column) for column in columns] for row in range(result.ntuples))
        return [tuple(None if cell is None else bytes(cell).decode() for cell in row) for row in cells]

    def value(self, sql: str, params: Sequence[object] | None = None) -> str:
        [(value,)] = self.rows(sql, params)
        assert value is not None, f"NULL from {sql}"
        return value

    def outcome(self, sql: str) -> Outcome:
        """The rows or the error. An open transaction survives the error; a lost connection is raised."""
        nested = self.connection.info.transaction_status == TransactionStatus.INTRANS
        if nested:
            self.execute("SAVEPOINT outcome")
        try:
            result = Outcome(self.rows(sql))
        except psycopg.Error as error:
            if self.connection.closed or error.sqlstate is None:
                raise
            result = Outcome([], error.sqlstate, error.diag.message_primary or "")
        if nested:
            self.execute("ROLLBACK TO outcome; RELEASE outcome" if result.sqlstate else "RELEASE outcome")
        return result

    def set(self, settings: Settings) -> None:
        if settings:
            calls = ", ".join(["set_config(%s, %s, false)"] * len(settings))
            self.execute(f"SELECT {calls}", [str(part) for pair in settings.items() for part in pair])

    @contextmanager
    def using(self, settings: Settings) -> Iterator[None]:
        """Applies settings for a block."""
        reads = ", ".join(["current_setting(%s)"] * len(settings))
        [before] = self.rows(f"SELECT {reads}", list(settings))
        self.set(settings)
        try:
            yield
        finally:
            if self.connection.info.transaction_status in (TransactionStatus.IDLE, TransactionStatus.INTRANS):
                self.set(dict(zip(settings, before, strict=True)))

    def explain(self, sql: str, analyze: bool = True) -> Plan:
        options = "ANALYZE, TIMING OFF, " if analyze else ""
        return Plan(json.loads(self.value(f"EXPLAIN ({options}FORMAT JSON) {sql}"))[0]["Plan"])

    def profile(self, sql: str) -> Plan:
        """As `explain`, with where the time of our nodes went."""
        return Plan(json.loads(self.value(f"EXPLAIN (ANALYZE, VERBOSE, FORMAT JSON) {sql}"))[0]["Plan"])

    def watch_plans(self) -> list[Plan]:
        """An empty list that gets each plan with nodes of ours as its execution ends. It needs a superuser."""
        if self._plans is None:
            plans = self._plans = []

            def collect(notice: psycopg.errors.Diagnostic) -> None:
                _, _, text = (notice.message_primary or "").partition("plan:\n")
                if "Millrace" in text:
                    plans.append(Plan(json.loads(text)["Plan"]))

            self.connection.add_notice_handler(collect)
            self.execute("LOAD 'auto_explain'")
        # Each time, since a rollback undoes settings.
        self.set(_PLANS_AS_NOTICES)
        self._plans.clear()
        return self._plans

    def traced(self, sql: str) -> tuple[Outcome, Plan]:
        """The outcome and the counters of one and the same execution. The plan is empty after an error."""
        plans = self.watch_plans()
        outcome = self.outcome(sql)
        return outcome, plans[-1] if plans else Plan({"Node Type": "no plan of ours"})

    def expected(self, sql: str) -> Outcome:
        """What PostgreSQL alone answers."""
        with self.using(OFF):
            return self.outcome(sql)

    def compare(self, sql: str, node: str | None = None, *, ordered: bool = False, error: str | None = None) -> Plan:
        """Asserts that forced and off agree, and that the engine ran the provider `node` if one is named.

        The query must succeed, or fail with the SQLSTATE `error`. Returns the forced plan: from a second run, or
        without counters after an error. PostgreSQL's own run comes last, because it warms shared_buffers.
        """
        with self.using(FORCED):
            forced = self.outcome(sql)
            assert forced.sqlstate == error, f"{sql}\nforced: {forced}; off: {self.expected(sql)}"
            plan = self.explain(sql, analyze=error is None)
        differs = difference(forced, self.expected(sql), ordered)
        assert differs is None, f"{sql}\n{differs}\n{plan}"
        if node:
            assert node in plan.providers, f"no {node} for {sql}\n{plan}"
            assert error or plan.only(node).in_engine, f"the engine did not run {node} for {sql}\n{plan}"
            assert error or node != QUERY or plan.is_whole, f"the engine gave up on {sql}\n{plan}"
        return plan

    def blocks(self, table: str) -> int:
        return int(self.value("SELECT pg_relation_size(%s::regclass) / current_setting('block_size')::int", [table]))

    def files(self, table: str) -> list[Path]:
        """The segment files of a table's main fork, in order."""
        first = self.cluster.data / self.value("SELECT pg_relation_filepath(%s::regclass)", [table])
        return [first, *sorted(first.parent.glob(f"{first.name}.*"), key=lambda path: int(path.suffix[1:]))]
