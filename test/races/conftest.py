from contextlib import ExitStack

import pytest

from harness.fixtures import start_cluster
from races.staging import SETTINGS, Race


@pytest.fixture(scope="session", params=[True, False], ids=["checksums", "no_checksums"], autouse=True)
def checksums(request):
    """Checksums catch a torn page whatever else does, so every race runs without them too."""
    return request.param


@pytest.fixture(scope="session")
def cluster(pytestconfig, checksums):
    with ExitStack() as stack:
        yield start_cluster(stack, pytestconfig, SETTINGS, checksums=checksums)


@pytest.fixture
def race(db, connect):
    return Race(db, connect)


def pytest_collection_modifyitems(items):
    """A test that is marked with one setting of checksums does not exist for the other."""

    def applies(item):
        mark = item.get_closest_marker("checksums")
        return mark is None or mark.args[0] == item.callspec.params["checksums"]

    items[:] = filter(applies, items)


def pytest_configure(config):
    config.addinivalue_line("markers", "checksums(on): run only on the server with this setting")
