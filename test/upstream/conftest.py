import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tree():
    path = Path(os.environ.get("MILLRACE_PG_SOURCE", ""))
    if not (path / "src/test/regress/parallel_schedule").exists():
        pytest.exit("MILLRACE_PG_SOURCE must name a source tree of PostgreSQL, as `apt-get source` unpacks", 2)
    return path
