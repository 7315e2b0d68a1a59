"""The races bite: each gives wrong rows when its safeguard is left out, and right ones otherwise."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import wait_until
from races.staging import BLOCKS, CHANGES, SETTINGS, TARGET, TOTALS, Race

pytestmark = pytest.mark.checksums(False)


def old_image_on_disk(race):
    race.writer.execute(CHANGES["update"])
    race.vacuum()
    return race.scan()


def lost_write(race):
    """Storage lost VACUUM's write. While the map is true, the bracket rejects all that the flag would."""
    race.writer.execute(f"BEGIN; {CHANGES['insert']}; ROLLBACK")
    race.flush()
    old = race.page()
    race.vacuum()
    race.flush()
    race.overwrite(old)
    return race.scan()


def tuples_move_and_the_bit_returns(race):
    with race.paused("mid_page") as run:
        race.move_tuples()
        race.flush()
    return run


def tuples_move_and_the_bit_stays_clear(race):
    with race.paused("mid_page") as run:
        race.writer.execute(CHANGES["delete"])
        race.move_tuples()
        race.flush()
    return run


def second_frozen_copy(race):
    race.reader.set({"millrace.use_cache": "on"})
    race.reader.execute("BEGIN; TRUNCATE t")
    race.copy_frozen(1, 100)
    race.scan(TOTALS).check()
    race.copy_frozen(101, 103)
    return race.scan(TOTALS)


def update_and_vacuum_after_a_fill(race):
    race.reader.set({"millrace.use_cache": "on"})
    race.scan().check()
    return old_image_on_disk(race)


STAGED = {
    "probe": old_image_on_disk,
    "flag_check": lost_write,
    "lsn_check": tuples_move_and_the_bit_returns,
    "gate": second_frozen_copy,
    "cache_lsn_check": update_and_vacuum_after_a_fill,
}


@pytest.mark.parametrize("safeguard", STAGED)
def test_wrong_rows_without(race, safeguard):
    STAGED[safeguard](race).check()
    race.reader.execute("ROLLBACK")
    race.create()
    race.omit(safeguard)
    assert STAGED[safeguard](race).wrong_rows


def test_wrong_rows_from_an_unlogged_table_without_the_gate(race):
    race.create("UNLOGGED")
    race.omit("gate")
    assert tuples_move_and_the_bit_returns(race).wrong_rows


def write_skew_commits(race):
    """The writer stands between its conflict check and clearing the bit, while the reader scans.

    That is where a DELETE fetches the old row's out-of-line values for logical decoding, so a lock can stop it.
    """
    reader, writer, admin = race.reader, race.writer, race.admin
    admin.execute("ALTER TABLE t REPLICA IDENTITY FULL, ALTER pad SET STORAGE EXTERNAL")
    victim = admin.value(f"INSERT INTO t VALUES (0, 0, repeat('x', {race.block_size})) RETURNING ctid")
    toast = admin.value("SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 't'::regclass")
    race.vacuum()
    reader.set({"millrace.use_cache": "on"})
    race.scan(TOTALS).check()

    def waits(session):
        event = reader.cluster.psql(f"SELECT wait_event FROM pg_stat_activity WHERE pid = {session.pid}")
        return event in ("relation", "BufferContent")

    writer.execute(f"BEGIN ISOLATION LEVEL SERIALIZABLE; {TOTALS}")
    reader.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    admin.execute(f"BEGIN; REINDEX INDEX {toast}_index")
    with ThreadPoolExecutor() as pool:
        deletion = pool.submit(writer.execute, f"DELETE FROM t WHERE ctid = '{victim}'")
        wait_until(lambda: waits(writer), "the writer to stop")
        scan = pool.submit(reader.traced, TOTALS)
        wait_until(lambda: scan.done() or waits(reader), "the scan to end, or to meet the writer's page")
        admin.execute("ROLLBACK")
        deletion.result()
        assert scan.result()[1].in_engine
    reader.execute(f"DELETE FROM t WHERE ctid = '({TARGET + 1},1)'")
    writer.execute("COMMIT")
    return reader.connection.pgconn.exec_(b"COMMIT").error_field(ord("C")) != b"40001"


def test_write_skew_without_the_gate(new_cluster, connect):
    race = Race(connect(new_cluster({**SETTINGS, "wal_level": "logical"})), connect)
    assert not write_skew_commits(race)
    race.create()
    race.omit("gate")
    assert write_skew_commits(race)


def test_the_kernel_accepts_a_stale_page_without_the_flag_check(race):
    race.omit("flag_check")
    with race.paused("probed") as run:
        race.writer.execute(CHANGES["update"])
        race.flush()
    assert run.check(kernel_bounces=0).bounced >= 1


def test_the_bit_check_or_the_lsn_check_must_stand(race):
    """Some releases move the map's LSN when they clear a bit. On those either check is enough for this race."""
    race.omit("lsn_check")
    tuples_move_and_the_bit_stays_clear(race).check(direct=BLOCKS - 1, bounced=1, kernel_bounces=0)

    race.create()
    lsn = "SELECT lsn FROM page_header(get_raw_page('t', 'vm', 0))"
    race.admin.execute("CREATE EXTENSION pageinspect")
    before = race.admin.value(lsn)
    race.omit("bit_check")
    run = tuples_move_and_the_bit_stays_clear(race)
    if race.admin.value(lsn) == before:
        assert run.wrong_rows
    else:
        assert run.check(kernel_bounces=0).bounced >= 1
