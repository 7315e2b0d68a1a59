"""DuckDB, on a copy of its own."""

import importlib
import math
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from pathlib import Path

from driver.queries import BENCH, Query
from driver.timing import Timing
from harness.session import Row, Session


@cache
def packages() -> Path:
    return Path(subprocess.check_output([BENCH / "tpch/packages"], text=True).strip())


def _agree(ours: str | None, theirs: object) -> bool:
    """DuckDB divides in floating point, and its copy has no padding."""
    if ours is None or theirs is None:
        return ours is theirs
    if isinstance(theirs, float):
        return math.isclose(float(ours), theirs, rel_tol=1e-9)
    return Decimal(ours) == theirs if isinstance(theirs, int | Decimal) else ours.rstrip() == str(theirs).rstrip()


def same_rows(ours: Sequence[Row], theirs: Sequence[tuple[object, ...]]) -> bool:
    """In any order, since rows may tie."""
    if len(ours) != len(theirs):
        return False
    exact = [i for i, value in enumerate(theirs[0] if theirs else ()) if isinstance(value, int | str)]
    left: defaultdict[tuple[str, ...], list[tuple[object, ...]]] = defaultdict(list)
    for other in theirs:
        left[tuple(str(other[i]).rstrip() for i in exact)].append(other)
    for row in ours:
        alike = left[tuple(str(row[i]).rstrip() for i in exact)]
        found = next((i for i, other in enumerate(alike) if all(map(_agree, row, other))), None)
        if found is None:
            return False
        del alike[found]
    return True


class Peer:
    """It runs in this process, with its tables in memory and a thread on every core."""

    def __init__(self, cores: int) -> None:
        sys.path.append(str(packages()))
        duckdb = importlib.import_module("duckdb")
        self.version: str = duckdb.__version__
        self._connection = duckdb.connect(config={"threads": cores})

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> None:
        self._connection.execute(sql, parameters)

    def copy(self, db: Session, table: str) -> None:
        """DuckDB would keep the padding of a char(n), and match nothing, so it gets those as text."""
        columns = db.rows(
            "SELECT attname, CASE atttypid WHEN 'bpchar'::regtype THEN 'text' ELSE format_type(atttypid, atttypmod) END"
            " FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum",
            [table],
        )
        self.execute(f"CREATE TABLE {table} ({', '.join(f'{name} {kind}' for name, kind in columns)})")
        values = ", ".join(f"{name}::{kind}" for name, kind in columns)
        with tempfile.NamedTemporaryFile() as file:
            export = f"COPY (SELECT {values} FROM {table}) TO STDOUT (FORMAT csv)"
            subprocess.run(["psql", "-Xq", "-c", export], env=db.cluster.environment(), stdout=file, check=True)
            self.execute(f"INSERT INTO {table} FROM read_csv(?, header = false, all_varchar = true)", [file.name])

    def measure(self, query: Query, repeat: int) -> tuple[Timing, list[tuple[object, ...]]]:
        """After a warm-up."""
        runs = []
        for _ in range(1 + repeat):
            start = time.perf_counter()
            rows = self._connection.execute(query.sql).fetchall()
            runs.append((time.perf_counter() - start) * 1000)
        return Timing(runs[1:], []), rows

    def close(self) -> None:
        self._connection.close()
