"""Which transport `auto` takes for blocks that are on the drive alone."""

import os

import pytest

from harness.routes import make_cold, make_visible

SEGMENT = 1 << 30


@pytest.fixture
def parts(new_cluster, connect):
    """Three partitions, each a third as large as the host's memory. Past their first blocks they are holes."""
    db = connect(new_cluster({"autovacuum": "off", "millrace.device": "cpu"}))
    db.execute("CREATE TABLE p (k int, id int) PARTITION BY LIST (k)")
    for k in range(3):
        db.execute(f"CREATE TABLE p{k} PARTITION OF p FOR VALUES IN ({k})")
    db.execute("INSERT INTO p SELECT g % 3, g FROM generate_series(1, 30000) AS g")
    make_visible(db, "p")
    make_cold(db, "p")
    # Queries get a quarter of the usable memory by default.
    memory = 4 * int(db.value("SELECT query_limit FROM pg_stat_millrace_device"))
    if memory < 6 * SEGMENT:
        pytest.skip("the host has under 6 GB, and a partition is made of whole segments")
    for k in range(3):
        [first] = db.files(f"p{k}")
        with first.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for segment in range(memory // 3 // SEGMENT):
            path = first.with_suffix(f".{segment}") if segment else first
            path.touch()
            os.truncate(path, SEGMENT)
            os.chown(path, first.stat().st_uid, first.stat().st_gid)
    return db


def test_partitions_count_as_one_table(parts):
    if parts.value("SELECT usable FROM millrace_transports('p0') WHERE transport = 'direct'") != "t":
        pytest.skip("the file system has no O_DIRECT")
    assert parts.explain("SELECT id FROM p WHERE id > 5 LIMIT 1").transports == {"direct"}
    make_cold(parts, "p")
    assert parts.explain("SELECT id FROM p WHERE k = 1 AND id > 5 LIMIT 1").transports == {"buffered"}
