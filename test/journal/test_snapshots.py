"""Each snapshot sees its own rows. With a safeguard left out, the same race must give wrong ones."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import wait_until
from harness.pause import PAUSES, PausedScan
from harness.session import PARALLEL
from journal.staging import judge, stopped, without
from races.staging import BLOCKS, CHANGES, ROWS, TARGET, TOTALS


@without("tail")
def test_a_change_that_the_follower_has_not_read(live, omission):
    live.fill()
    live.omit(omission)
    with live.halted("follower"):
        live.writer.execute(CHANGES["update"])
        judge(live.scan(), omission, cached=BLOCKS - 1)


@without("commit_flush")
def test_an_asynchronous_commit(live, omission):
    live.fill()
    live.omit(omission)
    live.writer.set({"synchronous_commit": "off"})
    unwritten = "SELECT FROM pg_current_wal_insert_lsn() AS lsn WHERE lsn > pg_current_wal_lsn()"
    with live.halted("follower"), stopped(live.admin, "walwriter"):
        live.writer.execute(CHANGES["update"])
        assert live.admin.rows(unwritten)
        judge(live.scan(), omission, cached=BLOCKS - 1)


@without("own_flush")
@pytest.mark.parametrize("in_workers", [False, True])
def test_its_own_changes(live, omission, in_workers):
    live.fill()
    live.omit(omission)
    live.reader.set({**PARALLEL, "parallel_leader_participation": "off"} if in_workers else {})
    with live.halted("follower"), stopped(live.admin, "walwriter"):
        live.reader.execute(f"BEGIN; {CHANGES['update']}")
        run = live.scan(TOTALS)
    judge(run, omission, cached=BLOCKS - 1)
    assert (run.plan.workers > 0) == in_workers


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_fill_by_a_transaction_that_has_written(live, end):
    live.fill("SELECT FROM t")
    live.reader.execute(f"BEGIN; DELETE FROM t WHERE id BETWEEN 1 AND 5; {CHANGES['update']}")
    live.scan().check(cached=0)
    writer = live.reader
    live.read_on(live.connect())
    live.served(but=2)
    writer.execute(end)
    live.scan().check()
    live.await_patch()
    live.served()


@without("older_writers")
def test_a_writer_that_begins_the_tracking_itself(live, omission):
    live.omit(omission)
    live.reader.execute(f"BEGIN; {CHANGES['update']}")
    live.scan().check(cached=0)
    live.reader.execute("ROLLBACK")
    judge(live.scan(), omission, cached=BLOCKS - 1)


@without("own_xid")
def test_an_asynchronous_commit_by_the_maker_of_the_epoch(live, omission):
    live.omit(omission)
    with live.halted("follower"), stopped(live.admin, "walwriter"):
        live.reader.execute("BEGIN; SET LOCAL synchronous_commit = off; SELECT txid_current()")
        live.admin.execute("SELECT txid_current()")
        live.scan().check(cached=0)
        live.reader.execute(f"{CHANGES['update']}; COMMIT")
        judge(live.scan(), omission, cached=BLOCKS - 1)


@without("older_writers")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("how", ["open", "prepared", "in a multixact", "in a late subtransaction"])
def test_a_writer_that_is_older_than_the_tracking(live, omission, change, how):
    live.omit(omission)
    live.writer.execute("BEGIN")
    if how == "in a multixact":
        live.admin.execute(f"BEGIN; SELECT FROM t WHERE ctid = '({TARGET},1)' AND {change != 'delete'} FOR KEY SHARE")
        live.writer.execute(f"SELECT FROM t WHERE ctid = '({TARGET},1)' FOR KEY SHARE; SAVEPOINT s")
    for number in range(1, 70) if "late" in how else ():
        live.writer.execute(f"SAVEPOINT s; SELECT FROM t WHERE id = {number} FOR SHARE")
    live.writer.execute(CHANGES[change] + ("; PREPARE TRANSACTION 'older'" if how == "prepared" else ""))
    live.admin.execute("COMMIT" if "multixact" in how else "")
    live.scan().check(cached=0)
    live.writer.execute("COMMIT PREPARED 'older'" if how == "prepared" else "COMMIT")
    judge(live.scan(), omission, cached=BLOCKS - 1)


def test_a_commit_that_waits_for_a_standby(live_on):
    live = live_on({"synchronous_standby_names": "absent", "synchronous_commit": "local"})
    live.fill()
    live.writer.set({"synchronous_commit": "on"})
    waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with ThreadPoolExecutor() as pool:
        pool.submit(live.writer.execute, CHANGES["update"])
        wait_until(lambda: live.admin.rows(f"SELECT {waiting}"), "the commit")
        live.admin.execute("DELETE FROM t WHERE id = 1")
        wait_until(lambda: live.scan().check().cached == BLOCKS - 1, "the patch of the other change")
        live.admin.execute(f"SELECT pg_cancel_backend(pid) {waiting}")
    live.scan().check()
    live.await_patch()
    live.served()


@without("cover")
def test_a_patch_that_is_newer_than_the_snapshot(live, omission):
    live.fill()
    live.omit(omission)
    with live.old_snapshot():
        live.writer.execute(CHANGES["update"])
        live.await_patch()
        judge(live.scan(), omission, cached=BLOCKS - 1)


def test_a_fill_that_is_newer_than_the_snapshot(live):
    live.fill()
    with live.old_snapshot():
        live.writer.execute(CHANGES["update"])
        live.await_patch()
        live.admin.execute("SELECT millrace_evict('t')")
        live.fill_elsewhere()
        live.served(but=1)


@without("later_pages")
def test_an_old_snapshot_adds_no_column_to_a_newer_range(live, omission):
    live.fill("SELECT id FROM t")
    live.omit(omission)
    with live.old_snapshot():
        live.writer.execute(CHANGES["update"])
        live.await_patch()
        live.admin.execute("SELECT millrace_evict('t'), millrace_prewarm('t', '{id}')")
        live.scan().check(cached=0)
    judge(live.scan(), omission, cached=0)


def test_a_write_to_another_table_is_not_flushed(live):
    live.writer.execute(CHANGES["update"])
    live.fill()
    live.reader.execute("CREATE TABLE log (n int)")
    with live.halted("follower"), stopped(live.admin, "walwriter"):
        live.reader.execute("BEGIN; INSERT INTO log VALUES (1)")
        live.served()
        assert live.reader.value("SELECT pg_current_wal_insert_lsn() > pg_current_wal_lsn()") == "t"


@without("filled_at")
def test_a_snapshot_that_is_older_than_the_tracking(live, omission):
    live.follow_another_table()
    live.omit(omission)
    with live.old_snapshot():
        live.writer.execute(CHANGES["update"])
        live.fill_elsewhere()
        run = live.scan()
    judge(run, omission, cached=BLOCKS - 1)
    assert omission != "none" or "older than" in run.plan.journal_fallback


@without("patch_wait")
def test_a_patch_whose_snapshot_is_older_than_the_fill(live_on, omission):
    """The entry of one COPY spans the line of a row that an older writer deletes."""
    live = live_on({"millrace.test_omit": omission, "millrace.chunk_size": 4})
    live.admin.execute(f"DELETE FROM t WHERE ctid = '({TARGET},12)'")
    live.vacuum()
    live.admin.execute("DELETE FROM t WHERE id = 1")  # so that the first range needs the journal
    older = live.connect()
    older.execute(f"BEGIN; DELETE FROM t WHERE ctid = '({TARGET},10)'")
    live.scan().check(cached=0)
    live.direct_workers({"millrace.test_halt": "keeper"})
    live.writer.execute(f"DELETE FROM t WHERE ctid = '({BLOCKS - 1},1)'")
    live.direct_workers({"millrace.test_halt": "keeper"}, keeper="halted")
    live.direct_workers({"millrace.test_halt": "both"}, follower="halted")
    live.copy_rows(5)
    held = "halted with a snapshot"
    live.direct_workers({"millrace.test_halt_with_snapshot": "both", "millrace.test_halt": "keeper"}, follower=held)
    live.direct_workers({"millrace.test_halt_with_snapshot": "both"}, keeper=held)
    older.execute("COMMIT")
    # The scan has its epoch, and fills the target's range only after the follower has made the next.
    with live.paused("sampled", block=0) as run:
        live.direct_workers(
            {"millrace.test_halt_with_snapshot": "keeper", "millrace.test_halt": "follower"}, follower="halted"
        )
    run.check()
    live.direct_workers({})
    live.await_patch()
    judge(live.scan(), omission, cached=BLOCKS)


@without("floor")
def test_a_snapshot_that_is_older_than_the_entries(live_on, omission):
    live = live_on({"millrace.journal_size": "64kB"})
    live.follow_another_table()
    live.fill()
    live.omit(omission)
    size = "SELECT bytes FROM pg_stat_millrace_journal_tables WHERE relid = 't'::regclass"
    with live.old_snapshot():
        live.writer.execute(CHANGES["update"])
        live.await_patch()
        for rest in range(4):
            live.writer.execute(f"DELETE FROM other WHERE n % 20 = {rest}")
            live.await_patch("other")
        assert live.admin.value(size) == "0"
        run = live.scan()
    judge(run, omission)
    assert omission != "none" or "older than" in run.plan.journal_fallback
    live.served()


@without("tracking")
def test_a_range_of_an_earlier_tracking(live, omission):
    live.fill()
    live.omit(omission)
    follower = "FROM pg_stat_activity WHERE backend_type = 'pg_millrace follower'"
    live.admin.execute(f"SELECT pg_terminate_backend(pid, 5000) {follower}")
    live.writer.execute(CHANGES["update"])
    wait_until(lambda: live.admin.value("SELECT state FROM pg_stat_millrace_journal") == "idle", "a new follower")
    filler = live.connect()
    filler.set({"millrace.use_cache": "on"})
    with PausedScan(filler, "SELECT pad FROM t", "sampled", TARGET):
        run = live.scan()
    judge(run, omission, cached=0)


@pytest.mark.parametrize("point", PAUSES)
def test_a_change_and_its_patch_during_a_fill(live, point):
    with live.paused(point) as run:
        live.writer.execute(f"{CHANGES['update']}; DELETE FROM t WHERE id = 1")
        live.admin.execute("SELECT millrace_prewarm('t', '{pad}')")
        live.await_patch()
    run.check(cached=0)
    live.scan().check()
    wait_until(lambda: live.scan().check().cached >= BLOCKS - 2, "the cache")


@pytest.mark.parametrize("columns", ["{id,v}", "{v}"])
def test_a_later_fill_with_as_many_rows_is_not_taken_for_the_same(live, columns):
    """On releases where an update leaves the map's LSN alone, nothing else tells the two apart."""
    with live.paused("closed") as run:
        live.writer.execute(CHANGES["update"])
        live.admin.execute("SELECT millrace_prewarm('t', %s)", [columns])
    run.check(cached=0)
    live.await_patch()
    wait_until(lambda: live.scan().check().cached == BLOCKS, "the cache")


@without("quiet_fills")
def test_two_fills_of_a_block_that_keeps_changing(live, omission):
    """Its bit is clear already, so the second update moves the map's LSN on no release."""
    update = "UPDATE t SET v = v + 1 WHERE id = 1"
    live.writer.execute(update)
    live.omit(omission)
    live.admin.set({"millrace.test_omit": omission})
    with live.paused("sampled", block=0) as run:
        live.writer.execute(update)
        live.admin.execute("SELECT millrace_prewarm('t')")
    judge(run, omission, cached=0)


@pytest.mark.parametrize("then", ["SELECT millrace_prewarm('t')", "DELETE FROM t WHERE id % 3 = 0"])
def test_a_scan_keeps_the_ranges_that_it_began_with(live, then):
    live.writer.execute("DELETE FROM t WHERE id = 2")
    live.fill()
    with live.paused("sampled") as run:
        live.writer.execute(CHANGES["update"])
        live.admin.execute(then)
        live.await_patch()
    run.check(cached=BLOCKS)


@pytest.mark.parametrize("point", ["sampled", "probed", "mid_page", "read"])
def test_a_change_bounces_only_its_own_block(live, point):
    live.reader.set({"millrace.use_cache": "off"})
    with live.paused(point) as run:
        live.writer.execute(CHANGES["update"])
        live.admin.execute("BEGIN; DELETE FROM t WHERE id = 1; ROLLBACK")
        live.admin.execute("VACUUM t")
        live.flush()
    run.check(direct=BLOCKS - 2, bounced=2)


@without("wal_bracket")
def test_pruning_in_the_middle_of_a_direct_read(live, omission):
    live.reader.set({"millrace.use_cache": "off"})
    live.omit(omission)
    with live.paused("mid_page", ROWS) as run:
        live.move_tuples()
        live.flush()
    judge(run, omission, direct=BLOCKS - 1, bounced=1)
