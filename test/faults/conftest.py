import pytest

from faults.queries import QUERIES, create_tables
from harness.cluster import wait_until
from harness.session import Session

_timings = []


@pytest.fixture(scope="session")
def tables(cluster):
    with Session(cluster) as session:
        create_tables(session)


@pytest.fixture
def db(cluster, connect, tables):
    """The engine may die under this session. Another's transaction must survive, and the engine must end up idle."""
    cluster.wait_for_engine()
    bystander = connect()
    bystander.execute("BEGIN")
    transaction = bystander.value("SELECT now()")
    session = connect()
    yield session
    session.close()
    idle = "SELECT FROM pg_stat_millrace_device WHERE state = 'ready' AND connections = 0 AND query_bytes = 0"
    wait_until(lambda: bystander.rows(idle), "an idle engine")
    assert bystander.value("SELECT now()") == transaction
    assert bystander.compare("SELECT count(*) FROM kinds").in_engine


@pytest.fixture(params=QUERIES)
def query(request):
    return QUERIES[request.param]


@pytest.fixture
def report(request):
    """report(text) shows a measurement after the run."""
    return lambda text: _timings.append(f"{request.node.name}: {text}")


def pytest_terminal_summary(terminalreporter):
    for line in _timings:
        terminalreporter.write_line(line)
