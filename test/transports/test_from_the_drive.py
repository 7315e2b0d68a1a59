"""What differs when blocks must come from the drive."""

import ctypes
import mmap

import pytest

from harness.cluster import wait_until
from harness.pause import PausedScan
from transports.scans import ROWS, TOTALS, evict, make_table, scan_cold, verdict


def cached_blocks(path, block_size):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as view:
        pages = (ctypes.c_ubyte * (len(view) // mmap.PAGESIZE))()
        assert ctypes.CDLL(None).mincore(ctypes.byref(ctypes.c_char.from_buffer(view)), len(view), pages) == 0
    return {page * mmap.PAGESIZE // block_size for page, state in enumerate(pages) if state & 1}


def test_only_the_backends_own_blocks_are_read_ahead(db):
    make_table(db, 2000)
    [path], block_size = db.files("t"), int(db.value("SHOW block_size"))
    db.execute("BEGIN; DELETE FROM t WHERE ctid IN ('(3,1)', '(4,1)', '(9,1)'); ROLLBACK")
    evict(db)
    if not verdict(db, "direct").usable or cached_blocks(path, block_size):
        pytest.skip("the file system has no O_DIRECT, or keeps its files in memory")
    db.set({"millrace.transport": "direct", "millrace.use_cache": "off"})
    with PausedScan(db, TOTALS, "read", 3) as scan:
        wait_until(lambda: cached_blocks(path, block_size) == {3, 4, 9}, "the read-ahead")
    outcome, plan = scan.result()
    assert outcome == db.expected(TOTALS) and plan.host == 3 and plan.direct == db.blocks("t") - 3


@pytest.mark.parametrize(("use_cache", "counter"), [("off", "winnowed"), ("on", "decoded")])
@pytest.mark.usefixtures("cpu_device")
def test_a_thread_that_waits_for_it_runs_no_program(db, use_cache, counter):
    """Such a thread cannot be cancelled. The table is one chunk, so the kernel's read-ahead brings none in early."""
    make_table(db, 2000)
    evict(db)
    if cached_blocks(db.files("t")[0], int(db.value("SHOW block_size"))):
        pytest.skip("the file system keeps its files in memory")
    db.set({"millrace.transport": "buffered", "millrace.use_cache": use_cache})
    from_drive = scan_cold(db, ROWS)
    assert from_drive.direct == db.blocks("t") and getattr(from_drive, counter) == 0
    db.execute("SELECT millrace_evict('t')")
    assert getattr(scan_cold(db, ROWS), counter) == db.blocks("t")
