"""A benchmark derived from TPC-H: its data in PostgreSQL, its queries, and DuckDB on a copy of its own."""

import csv
import importlib
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import cache, partial
from pathlib import Path

from driver.queries import BENCH, Query
from driver.timing import Timing
from harness.cluster import Cluster
from harness.session import OFF, Row, Session

# Each table's primary key, and then those of its foreign keys that the primary key does not begin with.
KEYS = {
    "lineitem": ["l_orderkey, l_linenumber", "l_partkey, l_suppkey", "l_suppkey"],
    "orders": ["o_orderkey", "o_custkey"],
    "partsupp": ["ps_partkey, ps_suppkey", "ps_suppkey"],
    "part": ["p_partkey"],
    "customer": ["c_custkey", "c_nationkey"],
    "supplier": ["s_suppkey", "s_nationkey"],
    "nation": ["n_nationkey", "n_regionkey"],
    "region": ["r_regionkey"],
}
TABLES = [f"tpch.{name}" for name in KEYS]
NAMES = [f"q{number:02}" for number in range(1, 23)]


@cache
def _packages() -> Path:
    return Path(subprocess.check_output([BENCH / "tpch/packages"], text=True).strip())


def _generator(form: str, scale: float, *options: str) -> list[str]:
    return [str(_packages() / "bin/tpchgen-cli"), form, "--quiet", f"--scale-factor={scale:g}", *options]


def queries() -> list[Query]:
    with (_packages() / "queries.csv").open(newline="") as file:
        return [Query(NAMES[int(row["query_nr"]) - 1], row["query"]) for row in csv.DictReader(file)]


def _copy(cluster: Cluster, scale: float, table: str, parts: int, part: int) -> None:
    command = _generator("csv", scale, f"--tables={table}", f"--parts={parts}", f"--part={part}", "--stdout", "-n1")
    with (
        Session(cluster, OFF) as db,
        db.connection.cursor().copy(f"COPY tpch.{table} FROM STDIN (FORMAT csv, HEADER)".encode()) as copy,
        subprocess.Popen(command, stdout=subprocess.PIPE) as generator,
    ):
        assert generator.stdout is not None
        while data := generator.stdout.read(1 << 20):
            copy.write(data)
    if generator.returncode != 0:
        raise subprocess.CalledProcessError(generator.returncode, command)


def load(cluster: Cluster, scale: float, cores: int) -> None:
    def run(sql: str) -> None:
        with Session(cluster, OFF) as db:
            db.execute(sql)

    run((BENCH / "tpch/schema.sql").read_text())
    _packages()
    with ThreadPoolExecutor(cores) as pool:
        for table in KEYS:
            parts = 1 if table in ("nation", "region") else cores
            list(pool.map(partial(_copy, cluster, scale, table, parts), range(1, parts + 1)))
        indexes = [
            f"CREATE {'UNIQUE' if number == 0 else ''} INDEX {table}_{number} ON tpch.{table} ({columns})"
            for table, keys in KEYS.items()
            for number, columns in enumerate(keys)
        ]
        list(pool.map(run, [f"VACUUM (FREEZE, ANALYZE) {table}" for table in TABLES]))
        list(pool.map(run, indexes))
    run("".join(f"ALTER TABLE tpch.{table} ADD PRIMARY KEY USING INDEX {table}_0;" for table in KEYS))
    run("CHECKPOINT")


def _agree(ours: str | None, theirs: object) -> bool:
    """DuckDB divides in floating point, and its copy has no padding."""
    if ours is None or theirs is None:
        return ours is theirs
    if isinstance(theirs, float):
        return math.isclose(float(ours), theirs, rel_tol=1e-9)
    return Decimal(ours) == theirs if isinstance(theirs, int | Decimal) else ours.rstrip() == str(theirs).rstrip()


def same_rows(ours: Sequence[Row], theirs: Sequence[tuple[object, ...]]) -> bool:
    """In any order, since rows may tie."""
    left = list(theirs)
    for row in ours:
        found = next((i for i, other in enumerate(left) if all(map(_agree, row, other))), None)
        if found is None:
            return False
        del left[found]
    return not left


class Peer:
    """DuckDB in this process, with its tables in memory and a thread on every core."""

    def __init__(self, scale: float, cores: int) -> None:
        sys.path.append(str(_packages()))
        duckdb = importlib.import_module("duckdb")
        self.version: str = duckdb.__version__
        self._connection = duckdb.connect(config={"threads": cores})
        with tempfile.TemporaryDirectory() as directory:
            subprocess.run(_generator("parquet", scale, f"--output-dir={directory}"), check=True)
            for table in KEYS:
                self._connection.execute(
                    f"CREATE TABLE {table} AS FROM read_parquet(?)", [f"{directory}/{table}.parquet"]
                )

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
