"""A table to read by a transport, and what the engine says about it. The guest's tests use these too."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from harness.cluster import Cluster
from harness.plan import Plan
from harness.routes import make_cold, make_visible
from harness.session import Session, difference

# It depends on every column of every row.
TOTALS = "SELECT count(*), sum(id), sum(v), max(note), count(*) FILTER (WHERE note LIKE '%7%7%') FROM t"
ROWS = "SELECT id, note FROM t WHERE v = 7"


class Verdict(NamedTuple):
    usable: bool
    chosen: bool
    detail: str


def verdict(db: Session, transport: str, table: str = "t") -> Verdict:
    sql = "SELECT usable, chosen, detail FROM millrace_transports(%s) WHERE transport = %s"
    [(usable, chosen, detail)] = db.rows(sql, [table, transport])
    return Verdict(usable == "t", chosen == "t", detail or "")


def make_table(db: Session, rows: int, tablespace: str = "pg_default") -> None:
    """Makes t(id, v, note), all-visible, with about 25 rows in 8 kB."""
    db.execute(f"""
        CREATE TABLE t TABLESPACE {tablespace} AS
        SELECT g AS id, g % 100 AS v, rpad(g::text, 280, 'x') AS note FROM generate_series(1, {rows}) AS g""")
    make_visible(db, "t")


def drop_page_cache(db: Session) -> None:
    for path in db.files("t"):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def evict(db: Session) -> None:
    """Leaves t on its drive alone."""
    make_cold(db, "t")
    drop_page_cache(db)


def scan_cold(db: Session, sql: str = TOTALS) -> Plan:
    """Asserts that a scan of t from outside shared_buffers gives PostgreSQL's rows. Returns that scan's counters."""
    make_cold(db, "t")
    outcome, plan = db.traced(sql)
    assert outcome.sqlstate is None, outcome
    assert (differs := difference(outcome, db.expected(sql))) is None, f"{differs}\n{plan}"
    return plan


def peer_blocks(plan: Plan) -> int:
    return sum(node.get("Peer-to-Peer Blocks", 0) for node in plan.ours)


def assert_refused(db: Session, transport: str, reason: str) -> None:
    """The transport gives the reason to the DBA and to a scan that names it, and `auto` passes it over."""
    found = verdict(db, transport)
    assert not found.usable and not found.chosen and reason in found.detail, found
    with db.using({"millrace.transport": transport}):
        make_cold(db, "t")
        outcome = db.outcome(TOTALS)
    assert outcome.message == f'pg_millrace: transport "{transport}" cannot serve: {found.detail}', outcome


def check_host(cluster: Cluster, *arguments: str) -> tuple[int, str, dict[str, list[str]]]:
    """Runs scripts/check-host. Returns its status, its output, and the other columns of each transport's row."""
    command = [str(Path(__file__).parents[2] / "scripts/check-host"), *arguments]
    run = subprocess.run(command, env=cluster.environment(), capture_output=True, text=True)
    rows = re.findall(r"^(p2p|cufile|direct|buffered) +(\*?) +(\S+) +(\S+) +(.*)$", run.stdout, re.MULTILINE)
    return run.returncode, run.stdout + run.stderr, {name: rest for name, *rest in rows}
