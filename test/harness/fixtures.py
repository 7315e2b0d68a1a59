"""The pytest plugin that every suite shares."""

import itertools
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from harness.cluster import Cluster, Settings
from harness.routes import install_tools
from harness.session import FORCED, Session

SERVER_SETTINGS = {
    # Small, so that make_cold is quick.
    "shared_buffers": "6MB",
    # PostgreSQL's own scans then start at the first block, and give an order to compare with.
    "synchronize_seqscans": "off",
    "millrace.cache_size": "256MB",
    # A whole query would hide the nodes that most tests are about, which are also what it falls back on.
    "millrace.whole_queries": "off",
    "autovacuum": "off",
    "fsync": "off",
    "timezone": "UTC",
    "statement_timeout": "60s",
    "max_worker_processes": 16,
}
# Serial and uncached, so that a test's route does not depend on what ran before it.
SESSION_SETTINGS = {**FORCED, "millrace.use_cache": "off", "max_parallel_workers_per_gather": 0}
CACHE_SIZES = {"off": "0", "warm": "256MB", "tiny": "1MB"}

_schemas = itertools.count()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", choices=["auto", "cpu", "cuda"], default="auto", help="the servers' millrace.device")


def pytest_configure() -> None:
    # A termination must tear fixtures down, as Ctrl-C does, or servers would be left running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def start_cluster(stack: ExitStack, config: pytest.Config, settings: Settings | None, **options: Any) -> Cluster:
    """Starts a server for tests, which `stack` destroys."""
    defaults = {**SERVER_SETTINGS, "millrace.device": config.getoption("device")}
    started = stack.enter_context(Cluster({**defaults, **(settings or {})}, **options))
    with Session(started) as session:
        install_tools(session)
    return started


@pytest.fixture(scope="session")
def cluster(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    """The server that a suite shares. A test that restarts or harms a server takes `new_cluster` instead."""
    with ExitStack() as stack:
        yield start_cluster(stack, pytestconfig, None)


@pytest.fixture
def new_cluster(pytestconfig: pytest.Config) -> Iterator[Callable[..., Cluster]]:
    """new_cluster(settings, checksums=, encoding=) starts a server that lasts for one test."""
    with ExitStack() as stack:
        yield lambda settings=None, **options: start_cluster(stack, pytestconfig, settings, **options)


@pytest.fixture
def connect(request: pytest.FixtureRequest) -> Iterator[Callable[..., Session]]:
    """connect(server=the shared one, database=, user=) opens a forced session in the test's own schema."""
    schema = f"test_{next(_schemas)}"
    with ExitStack() as stack:

        def open_session(server: Cluster | None = None, **options: str) -> Session:
            settings = {**SESSION_SETTINGS, "search_path": f"{schema}, public"}
            session = stack.enter_context(Session(server or request.getfixturevalue("cluster"), settings, **options))
            if "user" not in options and session.value("SELECT pg_is_in_recovery()") == "f":
                session.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}; GRANT USAGE ON SCHEMA {schema} TO PUBLIC")
            return session

        yield open_session


@pytest.fixture
def db(cluster: Cluster, connect: Callable[..., Session]) -> Iterator[Session]:
    """A session on the shared server. The test fails if the engine or a backend dies beneath it."""
    session = connect()
    engine = "SELECT pid FROM pg_stat_millrace_device WHERE state = 'ready'"
    if not session.rows(engine):
        cluster.wait_for_engine()
    before, log_start = session.rows(engine), len(cluster.log())
    yield session
    log = cluster.log()[log_start:]
    assert not re.search(r"terminated by signal|PANIC|WARNING: .*(leak|not closed)", log), log[-4000:]
    with Session(cluster) as witness:
        assert witness.rows(engine) == before, f"the engine restarted:\n{log[-4000:]}"


@pytest.fixture
def cpu_device(db: Session) -> None:
    if db.value("SELECT device FROM pg_stat_millrace_device") != "cpu":
        pytest.skip("only the CPU device does this")


@pytest.fixture(scope="module")
def module_db(cluster: Cluster) -> Iterator[Session]:
    """A session for making a module's tables and types. They go in the public schema, and end with the module."""
    with Session(cluster) as session:
        session.execute("CREATE ROLE module_owner SUPERUSER; SET ROLE module_owner")
        yield session
        session.execute("RESET ROLE; DROP OWNED BY module_owner CASCADE; DROP ROLE module_owner")
