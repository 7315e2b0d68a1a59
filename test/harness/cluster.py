"""A throw-away server. Only the standard library is used here, so that the sandbox needs nothing more."""

import os
import pwd
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

Settings = Mapping[str, object]

PORT = 5432
SUPERUSER = "postgres"
DATABASE = "postgres"


def stage() -> Path:
    """The relocated installation that the calling script prepared."""
    if "MILLRACE_STAGE" not in os.environ:
        raise RuntimeError("run this through scripts/test, scripts/sandbox or bench/run")
    return Path(os.environ["MILLRACE_STAGE"])


def wait_until(condition: Callable[[], object], what: str, seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)


def parse_setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.replace(".", "_").isidentifier():
        raise ValueError(f"{text!r} is not name=value")
    return name, value


class Cluster:
    """One data directory and its server, which listens only on a socket in a private directory.

    As a context manager it starts on entry and is destroyed on exit. A `directory` given by the caller is kept,
    and its data is used again; under root, the user `nobody` must be able to reach it.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        checksums: bool = True,
        encoding: str = "UTF8",
        directory: Path | None = None,
        primary: "Cluster | None" = None,
    ) -> None:
        self.settings = {"shared_preload_libraries": "pg_millrace", "jit": "off", **(settings or {})}
        self.bindir = (stage() / "bin").resolve()
        self._checksums = checksums
        self._encoding = encoding
        self._primary = primary
        # PostgreSQL refuses to run as root.
        self._owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self.socket_directory = Path(tempfile.mkdtemp(prefix="millrace."))
        self.directory = (directory or self.socket_directory).resolve()
        self.data = self.directory / "data"
        self.log_file = self.socket_directory / "server.log"
        self.make_directory(self.socket_directory)
        if not self.directory.exists():
            self.make_directory(self.directory)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.destroy()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def make_directory(self, path: Path) -> Path:
        """Makes a directory that the server owns, as a tablespace needs."""
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._owner:
            os.chown(path, self._owner.pw_uid, self._owner.pw_gid)
        return path

    def environment(self) -> dict[str, str]:
        """An environment whose clients reach this server, whatever PG* variables the caller has."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("PG") or name == "PG_CONFIG"
        }
        return inherited | {
            "PATH": f"{self.bindir}:{os.environ['PATH']}",
            "PGHOST": str(self.socket_directory),
            "PGPORT": str(PORT),
            "PGUSER": SUPERUSER,
            "PGDATABASE": DATABASE,
        }

    def run(self, program: str, *arguments: object, stdin: str = "") -> str:
        """Runs one of PostgreSQL's programs as the server's user, and returns its output."""
        result = subprocess.run(
            [self.bindir / program, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.socket_directory,
            env=self.environment() | {"HOME": str(self.socket_directory), "LC_ALL": "C", "PGCLIENTENCODING": "UTF8"},
            user=self._owner.pw_uid if self._owner else None,
            group=self._owner.pw_gid if self._owner else None,
            extra_groups=[] if self._owner else None,
        )
        if result.returncode != 0:
            raise RuntimeError(f"{program} failed: {result.stderr}{self.log()[-4000:]}")
        return result.stdout

    def psql(self, script: str, database: str = DATABASE, **variables: str) -> str:
        assignments = [f"--set={name}={value}" for name, value in {"ON_ERROR_STOP": "1", **variables}.items()]
        return self.run("psql", "-XAtq", *assignments, "--dbname", database, stdin=script).strip()

    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    @property
    def running(self) -> bool:
        pid_file = self.data / "postmaster.pid"
        return pid_file.exists() and Path("/proc", pid_file.read_text().split()[0]).exists()

    def start(self, settings: Settings | None = None, *, wait_for_engine: bool = True) -> None:
        """Starts the server. `settings` overlay the cluster's own until the next start or reload."""
        if not (self.data / "PG_VERSION").exists():
            self._initialize()
        self._write_settings(settings)
        self.run("pg_ctl", "start", "--pgdata", self.data, "--log", self.log_file, "--timeout=300")
        if not self._primary:
            self.psql("CREATE EXTENSION IF NOT EXISTS pg_millrace")
        if wait_for_engine:
            self.wait_for_engine()

    def stop(self, mode: str = "fast") -> None:
        self.run("pg_ctl", "stop", "--pgdata", self.data, "--mode", mode, "--timeout=300")

    def restart(self, settings: Settings | None = None, mode: str = "fast") -> None:
        """Empties shared_buffers and the column cache. The mode `immediate` goes through crash recovery."""
        self.stop(mode)
        self.start(settings)

    def reload(self, settings: Settings | None = None) -> None:
        """Applies `settings` as `start` does, without waiting for them to take effect."""
        self._write_settings(settings)
        self.run("pg_ctl", "reload", "--pgdata", self.data)

    def destroy(self) -> None:
        # The socket shows that the server is ours, and not that of another run sharing a kept directory.
        if self.running and (self.socket_directory / f".s.PGSQL.{PORT}").exists():
            self.stop("immediate" if self.directory == self.socket_directory.resolve() else "fast")
        shutil.rmtree(self.socket_directory)

    def engine_pid(self) -> int | None:
        """The engine's process, while it serves."""
        pid = self.psql("SELECT pid FROM pg_stat_millrace_device WHERE state = 'ready'")
        return int(pid) if pid else None

    def wait_for_engine(self, other_than: int | None = None) -> None:
        try:
            wait_until(lambda: self.engine_pid() not in (None, other_than), "the engine", 60)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the server's log ends:\n{self.log()[-4000:]}") from None

    def create_database(self, name: str, encoding: str = "UTF8") -> None:
        script = "CREATE DATABASE :\"name\" TEMPLATE template0 ENCODING :'encoding' LOCALE 'C'"
        self.psql(script, name=name, encoding=encoding)
        self.psql("CREATE EXTENSION pg_millrace", name)

    def standby(self, settings: Settings | None = None) -> "Cluster":
        """A streaming hot standby of this server, not yet started."""
        return Cluster({**self.settings, **(settings or {})}, primary=self)

    def catch_up(self) -> None:
        """Waits until this standby has replayed what its primary has flushed."""
        assert self._primary, "not a standby"
        # Switching segments flushes records that no commit has, such as those of VACUUM.
        self._primary.psql("SELECT pg_switch_wal()")
        lsn = self._primary.psql("SELECT pg_current_wal_flush_lsn()")

        def has_replayed() -> bool:
            try:
                return self.psql("SELECT pg_last_wal_replay_lsn() >= :'lsn'", lsn=lsn) == "t"
            except RuntimeError as failure:
                # Replay may cancel the very query that asks about it. The lines after the first are the server's log.
                if "conflict with recovery" not in str(failure).partition("\n")[0]:
                    raise
                return False

        wait_until(has_replayed, "replay")

    def promote(self) -> None:
        self.run("pg_ctl", "promote", "--pgdata", self.data)
        self._primary = None

    def _initialize(self) -> None:
        if not self.data.exists():
            self.make_directory(self.data)
        if self._primary:
            source = f"--host={self._primary.socket_directory}"
            self.run("pg_basebackup", source, "-D", self.data, "-R", "--checkpoint=fast", "--no-sync")
            return
        options = ["--auth=trust", "--locale=C", "--no-sync", f"--encoding={self._encoding}"]
        self.run("initdb", "--pgdata", self.data, "--username", SUPERUSER, *options)
        # initdb's own default, and its option for turning them off, differ between versions.
        if (self.run("postgres", "-D", self.data, "-C", "data_checksums").strip() == "on") != self._checksums:
            self.run("pg_checksums", "--enable" if self._checksums else "--disable", "--no-sync", self.data)
        with (self.data / "postgresql.conf").open("a") as conf:
            conf.write("include 'harness.conf'\n")

    def _write_settings(self, overlay: Settings | None) -> None:
        socket = {"listen_addresses": "", "port": PORT, "unix_socket_directories": self.socket_directory}
        lines = []
        for name, value in {**self.settings, **(overlay or {}), **socket}.items():
            text = str(value).replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n")
            lines.append(f"{name} = '{text}'\n")
        conf = self.data / "harness.conf"
        conf.write_text("".join(lines))
        conf.chmod(0o644)
