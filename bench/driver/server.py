"""The benchmark's server: its data, and where that data lies."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from driver import tpch
from driver.options import Options
from driver.queries import BENCH
from harness.cluster import Cluster, Settings, stage
from harness.session import OFF, Session

MEGABYTE = 1 << 20
QUIET = {"PGOPTIONS": "-c millrace.enabled=off -c client_min_messages=warning"}


def cluster_for(options: Options) -> Cluster:
    settings = {
        # 1 GB at scale 10. The fact tables exceed it at every scale, so that scans leave them in the page cache.
        "shared_buffers": f"{max(16, round(102.4 * options.scale))}MB",
        "work_mem": "256MB",
        "maintenance_work_mem": "512MB",
        "max_worker_processes": options.cores + 8,
        "max_parallel_workers": options.cores,
        "max_connections": options.cores + 20,
        "max_wal_size": "4GB",
        "autovacuum": "off",
        "fsync": "off",
    }
    return Cluster({**settings, **dict(options.settings)}, directory=options.data)


def _read(path: Path) -> None:
    buffer = bytearray(4 * MEGABYTE)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


class Server:
    def __init__(self, cluster: Cluster, options: Options) -> None:
        self.cluster = cluster
        self.options = options
        self.device, self.device_name = cluster.psql("SELECT device, name FROM pg_stat_millrace_device").split("|", 1)
        self.version = cluster.psql("SHOW server_version")
        # What a later run needs to know about a kept directory.
        self._notes_file = cluster.directory / "bench.json"
        self.notes: dict[str, Any] = json.loads(self._notes_file.read_text()) if self._notes_file.exists() else {}
        self._ceilings: dict[bool, dict[str, Any]] = {}

    def note(self, key: str, value: object) -> None:
        self.notes[key] = value
        self._notes_file.write_text(json.dumps(self.notes))

    def connect(self, settings: Settings = OFF) -> Session:
        return Session(self.cluster, settings)

    def load(self) -> None:
        scale = self.options.scale
        if self.notes.setdefault("scale", scale) != scale:
            raise RuntimeError(f"{self.cluster.directory} holds scale {self.notes['scale']:g}, not {scale:g}")
        if not self.notes.get("loaded"):
            self.cluster.psql(
                "DROP TABLE IF EXISTS nation, dates, customer, supplier, part, lineorder, lineitem;"
                "DROP FUNCTION IF EXISTS pick CASCADE"
            )
            command = [str(BENCH / "workload/load"), f"{scale:g}", str(self.options.cores)]
            self._load(
                f"scale {scale:g}", partial(subprocess.run, command, env=self.cluster.environment() | QUIET, check=True)
            )
            self.note("loaded", True)

    def load_tpch(self) -> None:
        scale = self.options.tpch_scale
        if self.notes.get("tpchgen scale") != scale:
            self.note("tpchgen scale", None)
            self._load(f"TPC-H's data at scale {scale:g}", partial(tpch.load, self.cluster, scale, self.options.cores))
            self.note("tpchgen scale", scale)

    def load_app(self) -> None:
        scale = self.options.app_scale
        if self.notes.get("app scale") != scale:
            self.note("app scale", None)
            command = [str(BENCH / "app/load"), f"{scale:g}", str(self.options.cores)]
            environment = self.cluster.environment() | QUIET
            self._load(
                f"the application at scale {scale:g}", partial(subprocess.run, command, env=environment, check=True)
            )
            self.note("app scale", scale)

    def restart(self, settings: Settings | None = None) -> None:
        """Empties shared_buffers and the column cache. The user's settings win over a scenario's."""
        self.cluster.restart({**(settings or {}), **dict(self.options.settings)})

    def files(self, tables: Iterable[str]) -> list[Path]:
        with self.connect() as db:
            return [path for table in tables for path in db.files(table)]

    def size(self, tables: Iterable[str]) -> int:
        return sum(path.stat().st_size for path in self.files(tables))

    def fill_page_cache(self, tables: Iterable[str]) -> None:
        with ThreadPoolExecutor(self.options.cores) as pool:
            list(pool.map(_read, self.files(tables)))

    def drop_page_cache(self, tables: Iterable[str]) -> None:
        for path in self.files(tables):
            with path.open("rb") as file:
                # Dirty pages are not dropped.
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def ceilings(self, table: str, direct: bool) -> dict[str, Any]:
        """What millrace-ceiling measures over the table's files, once in a run."""
        if direct not in self._ceilings:
            command = [stage() / "tools/millrace-ceiling", *(["--direct"] if direct else []), *self.files([table])]
            self._ceilings[direct] = json.loads(subprocess.check_output(list(map(str, command))))
        return self._ceilings[direct]

    def engine_peak_bytes(self) -> int:
        """The most host memory that the engine has held since it started, its shared buffers included."""
        status = Path(f"/proc/{self.cluster.engine_pid()}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    def _load(self, what: str, load: Callable[[], object]) -> None:
        print(f"Loading {what} ... ", end="")
        start = time.monotonic()
        self.restart({"shared_buffers": f"{64 * self.options.cores}MB", "full_page_writes": "off"})
        load()
        self.restart()
        # Writeback would otherwise compete with the first measurements.
        subprocess.run(["sync", "--file-system", self.cluster.data], check=True)
        print(f"{time.monotonic() - start:.0f} s")
