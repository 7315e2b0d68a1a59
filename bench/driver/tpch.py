"""A benchmark derived from TPC-H: its data in PostgreSQL, its queries, and DuckDB on a copy of its own."""

import csv
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

from driver.peer import Peer, packages
from driver.queries import BENCH, Query
from harness.cluster import Cluster
from harness.session import OFF, Session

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


def _generator(form: str, scale: float, *options: str) -> list[str]:
    return [str(packages() / "bin/tpchgen-cli"), form, "--quiet", f"--scale-factor={scale:g}", *options]


def queries() -> list[Query]:
    with (packages() / "queries.csv").open(newline="") as file:
        return [Query(NAMES[int(row["query_nr"]) - 1], row["query"]) for row in csv.DictReader(file)]


def _copy(cluster: Cluster, scale: float, table: str, parts: int, part: int) -> None:
    command = _generator("csv", scale, f"--tables={table}", f"--parts={parts}", f"--part={part}", "--stdout", "-n1")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as generator:
        copy = ["psql", "-Xq", "-c", f"COPY tpch.{table} FROM STDIN (FORMAT csv, HEADER)"]
        subprocess.run(copy, stdin=generator.stdout, env=cluster.environment(), check=True)
    if generator.returncode != 0:
        raise subprocess.CalledProcessError(generator.returncode, command)


def load(cluster: Cluster, scale: float, cores: int) -> None:
    def run(sql: str) -> None:
        with Session(cluster, {**OFF, "max_parallel_maintenance_workers": cores // 3}) as db:
            db.execute(sql)

    run((BENCH / "tpch/schema.sql").read_text())
    packages()
    with ThreadPoolExecutor(cores) as pool:
        parts = dict.fromkeys(KEYS, 1) | {"lineitem": cores, "orders": cores // 4 + 1, "partsupp": cores // 8 + 1}
        copies = [
            pool.submit(_copy, cluster, scale, table, count, part + 1)
            for table, count in parts.items()
            for part in range(count)
        ]
        for copy in copies:
            copy.result()
        indexes = [
            f"CREATE {'UNIQUE' if number == 0 else ''} INDEX {table}_{number} ON tpch.{table} ({columns})"
            for table, keys in KEYS.items()
            for number, columns in enumerate(keys)
        ]
        list(pool.map(run, [f"VACUUM (FREEZE, ANALYZE) {table}" for table in TABLES]))
        list(pool.map(run, indexes))
    run("".join(f"ALTER TABLE tpch.{table} ADD PRIMARY KEY USING INDEX {table}_0;" for table in KEYS))
    run("CHECKPOINT")


def copy_to(peer: Peer, scale: float) -> None:
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(_generator("parquet", scale, f"--output-dir={directory}"), check=True)
        for table in KEYS:
            peer.execute(f"CREATE TABLE {table} AS FROM read_parquet(?)", [f"{directory}/{table}.parquet"])
