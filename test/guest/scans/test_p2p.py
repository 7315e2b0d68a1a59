"""Scans through the kernel module, from an emulated NVMe drive into another PCI device's BAR."""

import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from harness.pause import PausedScan
from harness.routes import make_cold
from harness.session import OFF, PARALLEL, difference
from transports.scans import (
    ROWS,
    TOTALS,
    assert_refused,
    check_host,
    drop_page_cache,
    evict,
    peer_blocks,
    scan_cold,
    verdict,
)

CHUNK_BYTES = 4 << 20
TRIAL_BYTES = 128 << 10
BAR_SCATTERED, BAR_UNREACHABLE, BAR_RAW, BAR_SMALL = 1, 4, 8, 32


def on_faulty_bar(**faults):
    return pytest.mark.parametrize("bar", [faults], indirect=True, ids=["faulty"])


def scan_drive(db, sql=TOTALS):
    evict(db)
    return scan_cold(db, sql)


def scan_by_auto(db):
    """The start of t, which holes make too large for the guest's page cache."""
    evict(db)
    os.truncate(db.files("t")[0], 1 << 30)
    with db.using({"millrace.transport": "auto"}):
        return scan_cold(db, "SELECT id, note FROM t WHERE v = 7 LIMIT 20")


@pytest.mark.parametrize(("tablespace", "namespace", "sector"), [("pg_default", 3, 512), ("sectors_4k", 1, 4096)])
def test_every_block_comes_by_dma(db, fill, tablespace, namespace, sector):
    fill(db, tablespace)
    found = verdict(db, "p2p")
    drive = rf"nvme\d+ \(QEMU NVMe Ctrl\), namespace {namespace}, {sector}-byte sectors"
    assert found.chosen and re.fullmatch(f"{drive}, 2 PCIe hops from the GPU, through a host bridge", found.detail)
    for sql, settings in ((TOTALS, PARALLEL), (ROWS, {"millrace.chunk_size": 37})):
        with db.using(settings):
            plan = scan_drive(db, sql)
        assert plan.transports == {"p2p"} and peer_blocks(plan) == plan.direct == db.blocks("t"), plan
    totals = db.rows("SELECT read_by_p2p, peer_blocks FROM pg_stat_millrace_tables WHERE relid = 't'::regclass")
    assert totals == [(str(2 * db.blocks("t")),) * 2]


def test_auto_takes_it_and_the_check_says_so(db, fill):
    fill(db)
    [(finding,)] = db.rows("SELECT finding FROM millrace_check() WHERE item = 'transport' AND subject = 'pg_default'")
    assert "by p2p: nvme" in finding
    plan = scan_by_auto(db)
    assert plan.transports == {"p2p"} and peer_blocks(plan) > 0, plan


def test_blocks_in_the_page_cache_are_copied_and_scattered_ones_arrive(db, fill):
    fill(db)
    blocks, size = db.blocks("t"), int(db.value("SHOW block_size"))
    db.execute("DELETE FROM t WHERE id % 450 = 0 OR id BETWEEN 1000 AND 1200")
    evict(db)
    with db.files("t")[0].open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        os.pread(file.fileno(), blocks // 4 * size, blocks // 2 * size)
    # The host route's read-ahead brings more blocks into the page cache.
    plan = scan_cold(db)
    assert plan.host > 0 and plan.bounced == 0 and 0 < peer_blocks(plan) < plan.direct, plan
    plan = scan_cold(db)
    assert plan.transports == {"p2p"} and plan.direct > peer_blocks(plan) == 0, plan


def test_a_page_that_goes_stale_before_its_dma_is_bounced(db, connect, fill):
    fill(db)
    writer = connect()
    writer.set(OFF)
    evict(db)
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    with PausedScan(db, TOTALS, "probed", 5) as scan:
        writer.execute("UPDATE t SET v = -1 WHERE ctid = '(5,1)'")
        writer.execute("CHECKPOINT")
        drop_page_cache(writer)
    outcome, plan = scan.result()
    assert difference(outcome, db.expected(TOTALS)) is None
    # Where clearing a bit moves the map's LSN, the rest of the chunk bounces too.
    assert plan.kernel_bounces >= 1 and plan.transports == {"p2p"} and peer_blocks(plan) == plan.direct, plan


def test_beside_update_checkpoint_and_vacuum(db, connect, fill):
    fill(db)
    db.set({"millrace.chunk_size": 16})
    done, counts, blocks = Event(), {}, db.blocks("t")

    def repeat(name, statement):
        counts[name] = 0
        session = connect()
        session.set(OFF)

        def loop():
            while not done.wait(0.3):
                session.execute(statement())
                counts[name] += 1

        return pool.submit(loop)

    def update():
        block = random.randrange(blocks)
        ending = random.choice(["COMMIT", "ROLLBACK"])
        return f"BEGIN; UPDATE t SET v = v + 1 WHERE ctid > '({block},0)' AND ctid < '({block},9)'; {ending}"

    plans = []
    with ThreadPoolExecutor(3) as pool:
        others = [
            repeat("update", update),
            repeat("checkpoint", lambda: "CHECKPOINT"),
            repeat("vacuum", lambda: "VACUUM (TRUNCATE off) t"),
        ]
        try:
            while (len(plans) < 10 or min(counts.values()) < 5) and not any(other.done() for other in others):
                sql = (TOTALS, ROWS)[len(plans) % 2]
                drop_page_cache(db)
                db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
                outcome, plan = db.traced(sql)
                assert outcome.sqlstate is None and difference(outcome, db.expected(sql)) is None, f"{outcome}\n{plan}"
                db.execute("COMMIT")
                plans.append(plan)
        finally:
            done.set()
    for other in others:
        other.result()
    by_dma, host, bounced = (sum(map(count, plans)) for count in (peer_blocks, lambda p: p.host, lambda p: p.bounced))
    print(f"{len(plans)} scans beside {counts}: {by_dma} blocks by DMA, {host} by the host route, {bounced} bounced")
    assert by_dma > 0 and host > 0 and all(plan.transports <= {"p2p"} for plan in plans)


def test_files_that_it_cannot_serve(db, fill):
    fill(db, "memory")
    assert_refused(db, "p2p", "the file system is neither ext4 nor XFS")
    db.execute("CREATE TABLE empty ()")
    assert verdict(db, "p2p", "empty") == (False, False, "no canary read could be made: the file is empty")


def test_a_reflinked_file(db, fill):
    fill(db)
    make_cold(db, "t")
    if subprocess.run(["cp", "--reflink=always", db.files("t")[0], "/run/nvme/clone"], capture_output=True).returncode:
        pytest.skip("this file system has no reflinks")
    assert_refused(db, "p2p", "unwritten or shared extent")


def test_an_array_serves_until_a_reshape_has_its_submissions_refused(db, array):
    drive = r"nvme\d+ \(QEMU NVMe Ctrl\), namespace 1, 512-byte sectors, 2 PCIe hops"
    assert re.match(f"md0, a raid0 whose farthest of 2 NVMe drives is {drive}", verdict(db, "p2p").detail)
    paths = db.value("SELECT finding FROM millrace_check() WHERE item = 'PCIe path' AND subject = 'striped'")
    assert len(paths.split("; ")) == 2, paths
    assert peer_blocks(scan_drive(db)) == db.blocks("t")

    evict(db)
    db.set({"millrace.chunk_size": 4})
    with PausedScan(db, TOTALS, "probed", 150) as scan:
        Path("/sys/block/md0/md/level").write_text("raid4")
    outcome, plan = scan.result()
    assert difference(outcome, db.expected(TOTALS)) is None
    assert peer_blocks(plan) > 0 and plan.bounced >= db.blocks("t") - 150, plan
    assert_refused(db, "p2p", "is being reshaped (use a file system directly on an NVMe drive")


def test_without_libnvme(no_libnvme, db, fill):
    fill(db)
    assert "(libnvme is not installed), namespace 3, 512-byte sectors" in verdict(db, "p2p").detail
    assert peer_blocks(scan_drive(db)) == db.blocks("t")


def test_check_host_measures_it(db):
    status, output, rows = check_host(db.cluster, "--size", "2", "sectors_4k")
    star, rate, by_peer, remarks = rows["p2p"]
    assert status == 0 and (star, by_peer) == ("*", "100%") and rate.isdigit() and "4096-byte" in remarks, output


@on_faulty_bar(lost_from_end=1 << 40, lost_size=1 << 40)
def test_the_canary_catches_a_dma_that_never_arrives(db, fill):
    fill(db)
    assert_refused(db, "p2p", "the canary read never arrived")
    findings = db.rows("SELECT finding FROM millrace_check() WHERE item = 'transport' AND subject = 'pg_default'")
    assert findings[0][0].startswith("p2p cannot serve, so scans fail: the canary read never arrived")
    plan = scan_by_auto(db)
    assert plan.transports == {"direct"} and plan.direct > 0 and plan.bounced == 0, plan


# The last buffer is the first to be used. It loses the second half of its second 8 kB.
@on_faulty_bar(lost_from_end=TRIAL_BYTES + CHUNK_BYTES - (12 << 10), lost_size=4096, flags=BAR_SCATTERED)
def test_a_dma_that_is_lost_after_the_canary_passed_bounces(db, fill):
    fill(db)
    # What stays there is then the tail of a sound page, with other values.
    assert scan_cold(db).bounced == 0
    db.execute("CREATE TABLE other AS SELECT id + 1 AS id, v, note FROM t; DROP TABLE t; ALTER TABLE other RENAME TO t")
    db.execute("VACUUM (FREEZE) t")
    plan = scan_drive(db)
    assert plan.kernel_bounces == plan.bounced >= 1 and peer_blocks(plan) == db.blocks("t") - plan.bounced, plan


@on_faulty_bar(flags=BAR_UNREACHABLE)
def test_memory_that_the_drive_cannot_reach(db, fill):
    fill(db)
    assert_refused(db, "p2p", "the region cannot be mapped for the controller")


@on_faulty_bar(flags=BAR_RAW | BAR_SMALL)
def test_raw_addresses_in_a_small_bar(many_threads, db, fill):
    fill(db)
    assert peer_blocks(scan_drive(db)) == db.blocks("t")
