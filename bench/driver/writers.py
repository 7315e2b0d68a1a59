"""Writes beside the queries. None changes any query's answer, so results can still be checked."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from driver.queries import FACT_TABLES
from driver.server import Server

_PREFIXES = {"lineorder": "lo", "lineitem": "l"}
# These rows are as wide as the others. Every filter rejects them, and the one query without a filter adds their zero.
_INSERTS = {
    "lineorder": "INSERT INTO lineorder VALUES (-1, 1, -1, -1, -1, 0, '5-LOW', '0', 99, 0, 0, 99, 0, 0, 0, 0, 'AIR');",
    "lineitem": "INSERT INTO lineitem VALUES (-1, 1, 1, 1, 10, 0, 0.01, 0.01, 'N', 'O',"
    " '2030-01-01', '2030-01-01', '2030-01-01', 'NONE', 'AIR', repeat('x', 27));",
}


def _update(table: str, blocks: int) -> str:
    tax = f"{_PREFIXES[table]}_tax"
    return (
        f"\\set block random(0, {blocks - 1})\n\\set line random(1, 45)\n"
        f"UPDATE {table} SET {tax} = {tax} WHERE ctid = format('(%s,%s)', :block, :line)::tid;"
    )


def undo_writes(server: Server) -> None:
    """Makes the fact tables all-visible again, after this run's writes or an interrupted run's."""
    if written := server.notes.get("written"):
        with server.connect() as db:
            for table in FACT_TABLES:
                if written == "inserts":
                    db.execute(f"DELETE FROM {table} WHERE {_PREFIXES[table]}_orderkey = -1")
                db.execute(f"VACUUM (FREEZE) {table}")
            db.execute("CHECKPOINT")
        server.note("written", None)


@contextmanager
def writing(server: Server, kind: str, tables: list[str], facts: dict[str, Any]) -> Iterator[None]:
    """Runs inserts or updates at the chosen rate, and records in `facts` the rate that they reached."""
    counter = "SELECT sum(n_tup_ins + n_tup_upd) FROM pg_stat_user_tables"
    script = server.cluster.socket_directory / "writes.sql"
    with server.connect() as db:
        statements = [_INSERTS[table] if kind == "inserts" else _update(table, db.blocks(table)) for table in tables]
        script.write_text("\n".join(statements))
        server.note("written", kind)
        before, start = int(db.value(counter)), time.monotonic()
        writer = subprocess.Popen(
            [
                "pgbench",
                "--no-vacuum",
                "--client=8",
                "--time=86400",
                f"--rate={server.options.write_rate}",
                "-f",
                script,
            ],
            env=server.cluster.environment() | {"PGOPTIONS": "-c synchronous_commit=off -c millrace.enabled=off"},
            stdout=subprocess.DEVNULL,
        )
        try:
            time.sleep(server.options.write_seconds)
            yield
            if writer.poll() is not None:
                raise RuntimeError("the writer stopped early")
        finally:
            writer.terminate()
            writer.wait()
        seconds = time.monotonic() - start
        # A backend reports its statistics as it exits.
        db.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'pgbench'")
        facts["writes_per_second"] = round((int(db.value(counter)) - before) / seconds / len(tables))
    undo_writes(server)
