"""Blocks that the backend must read itself are fetched beside the direct ones."""

import ctypes
import mmap

import pytest

from harness.cluster import wait_until
from harness.pause import PausedScan
from transports.scans import TOTALS, evict, make_table, verdict


def cached_blocks(path, block_size):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as view:
        pages = (ctypes.c_ubyte * (len(view) // mmap.PAGESIZE))()
        assert ctypes.CDLL(None).mincore(ctypes.byref(ctypes.c_char.from_buffer(view)), len(view), pages) == 0
    return {page * mmap.PAGESIZE // block_size for page, state in enumerate(pages) if state & 1}


def test_only_those_reach_the_page_cache(db):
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
