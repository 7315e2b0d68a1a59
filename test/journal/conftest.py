from contextlib import ExitStack

import pytest

from harness.fixtures import start_cluster
from journal.staging import SETTINGS, Live


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    """Without checksums, which would catch a torn page whatever else does."""
    with ExitStack() as stack:
        yield start_cluster(stack, pytestconfig, SETTINGS, checksums=False)


@pytest.fixture
def live(db, connect):
    return Live(db, connect)


@pytest.fixture
def live_on(new_cluster, connect):
    """live_on(settings) stages the table on a server of the test's own."""
    return lambda settings: Live(connect(new_cluster({**SETTINGS, **settings})), connect)
