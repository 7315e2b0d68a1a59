"""Tables of accounts, whose totals a trigger keeps in a ledger. Under any snapshot, a scan must find those totals."""

import random
import time
from collections import Counter
from dataclasses import dataclass, field
from threading import Event

from harness.cluster import Cluster
from harness.routes import make_visible
from harness.session import FORCED, OFF, PARALLEL, Session, difference

TABLES = [f"accounts_{n}" for n in range(4)]
ROWS = 100_000
BRANCHES = 16
WRITERS = 4
# The writers spend this long on one table. Autovacuum then settles it, and it is read directly until their next visit.
TURN_SECONDS = 3

_SCHEMA = f"""
CREATE TABLE branches AS SELECT g AS branch, 'region ' || g % 3 AS region FROM generate_series(0, {BRANCHES - 1}) AS g;
CREATE TABLE ledger (name text, branch int, accounts bigint, balance numeric, PRIMARY KEY (name, branch));
CREATE FUNCTION post() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
  UPDATE ledger SET accounts = accounts + (new.id IS NOT NULL)::int - (old.id IS NOT NULL)::int,
                    balance = balance + coalesce(new.balance, 0) - coalesce(old.balance, 0)
  WHERE name = tg_table_name AND branch = coalesce(new.branch, old.branch);
  RETURN NULL;
END$$"""

_TABLE = f"""
CREATE TABLE {{table}} (id int PRIMARY KEY, branch int, balance numeric(12, 2), note text)
WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1, vacuum_index_cleanup = on);
INSERT INTO {{table}} SELECT g, g % {BRANCHES}, g % 9973 * 0.25, 'account ' || g FROM generate_series(1, {ROWS}) AS g;
INSERT INTO ledger SELECT '{{table}}', branch, count(*), sum(balance) FROM {{table}} GROUP BY branch;
CREATE TRIGGER post AFTER INSERT OR UPDATE OR DELETE ON {{table}} FOR EACH ROW EXECUTE FUNCTION post()"""

_WRITES = (
    "UPDATE {table} SET balance = balance + {amount} WHERE id = {id}",
    "DELETE FROM {table} WHERE id = {id}",
    f"""INSERT INTO {{table}} VALUES ({{id}}, {{id}} % {BRANCHES}, {{amount}}, 'account, opened late')
        ON CONFLICT (id) DO UPDATE SET note = 'account, changed'""",
    "SELECT FROM {table} WHERE id = {id} FOR KEY SHARE",
)

# Each scan, and what the ledger says that it must give.
_LEDGER = "FROM ledger JOIN branches USING (branch) WHERE name = '{table}'"
_READS = (
    (
        "SELECT count(*), sum(balance) FROM {table} WHERE note LIKE 'acc%'",
        f"SELECT sum(accounts), sum(balance) {_LEDGER}",
    ),
    ("SELECT branch, count(*), sum(balance) FROM {table} GROUP BY 1", f"SELECT branch, accounts, balance {_LEDGER}"),
    (
        "SELECT region, count(*), sum(balance) FROM {table} JOIN branches USING (branch) GROUP BY 1",
        f"SELECT region, sum(accounts), sum(balance) {_LEDGER} GROUP BY 1",
    ),
    (
        "SELECT count(*), sum(balance) FROM (SELECT balance FROM {table} WHERE branch = {branch} OFFSET 0) AS q",
        f"SELECT accounts, balance {_LEDGER} AND branch = {{branch}}",
    ),
    ("SELECT branch FROM {table} WHERE branch = {branch} LIMIT 1", "SELECT {branch}"),
)


def create_tables(db: Session) -> None:
    db.execute(_SCHEMA)
    for table in TABLES:
        db.execute(_TABLE.format(table=table))
    make_visible(db, *TABLES, "branches")


@dataclass
class Tally:
    """What one connection has done."""

    counts: Counter[str] = field(default_factory=Counter)
    slowest: float = 0
    violations: list[str] = field(default_factory=list)


class Writer:
    """Keeps to branches of its own, so that it waits for no other writer."""

    def __init__(self, server: Cluster, number: int) -> None:
        self.db = Session(server, {**OFF, "synchronous_commit": number % 2 == 0})
        self.tally = Tally()
        self._number = number
        self._random = random.Random(f"writer {number}")

    def run(self, stop: Event) -> None:
        while not stop.wait(0.02):
            table = TABLES[int(time.monotonic() / TURN_SECONDS) % len(TABLES)]
            statements = [
                self._random.choice(_WRITES).format(
                    table=table,
                    id=self._random.randrange(self._number, ROWS * 11 // 10, WRITERS),
                    amount=self._random.randint(1, 1000),
                )
                for _ in range(self._random.randint(1, 3))
            ]
            end = "ROLLBACK" if self._random.random() < 0.2 else "COMMIT"
            self.db.execute("; ".join(["BEGIN", *statements, end]))
            self.tally.counts["writes"] += 1


class Reader:
    """Stops everybody at its first violation."""

    def __init__(self, server: Cluster, number: int, cached_share: float) -> None:
        self.db = Session(server, FORCED | PARALLEL)
        self._cached_share = cached_share
        self.tally = Tally()
        self._random = random.Random(f"reader {number}")

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            self._scan()
            if self.tally.violations:
                stop.set()

    def _scan(self) -> None:
        names = {"table": self._random.choice(TABLES), "branch": self._random.randrange(BRANCHES)}
        scan, ledger = (sql.format(**names) for sql in self._random.choice(_READS))
        self.db.set(
            {
                "max_parallel_workers_per_gather": 2 if self._random.random() < 0.05 else 0,
                "millrace.use_cache": self._random.random() < self._cached_share,
            }
        )
        self.db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        start = time.monotonic()
        outcome, plan = self.db.traced(scan)
        self.tally.slowest = max(self.tally.slowest, time.monotonic() - start)
        differs = difference(outcome, self.db.expected(ledger))
        self.db.execute("COMMIT")
        if differs:
            self.tally.violations.append(f"{scan}\n{differs}\n{plan}")
        routes = {route: getattr(plan, route) for route in ("direct", "host", "bounced", "cached")}
        self.tally.counts.update({"queries": 1, "in the engine": int(plan.in_engine), **routes})
