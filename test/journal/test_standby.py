"""The journal of a hot standby follows replay."""

import pytest

from harness.cluster import DATABASE, wait_until
from journal.staging import judge, suspended, without
from races.staging import BLOCKS, CHANGES


@pytest.fixture(scope="module")
def standby(cluster):
    with cluster.standby({"max_standby_streaming_delay": 0}) as server:
        yield server


@pytest.fixture
def live(live, standby, connect):
    standby.catch_up()
    live.read_on(connect(standby))
    return live


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_before_its_patch_and_after_it(live, change):
    live.fill()
    with live.old_snapshot():
        with live.halted("follower"):
            live.writer.execute(CHANGES[change])
            live.write_wal()
            reader = live.reader
            live.read_on(live.connect())
            live.served(but=1)
        live.await_patch()
        live.served()
        live.read_on(reader)
        live.served(but=1)


def test_a_writer_that_is_older_than_the_tracking(live):
    live.writer.execute("BEGIN")
    for number in range(1, 70):
        live.writer.execute(f"SAVEPOINT s; SELECT FROM t WHERE id = {number} FOR SHARE")
    live.writer.execute(CHANGES["update"])
    live.write_wal()
    live.scan().check(cached=0)
    live.writer.execute("COMMIT")
    live.write_wal()
    live.served(but=1)


def test_paused_replay_holds_nobody_up(live):
    live.fill()
    live.reader.execute("SELECT pg_wal_replay_pause()")
    wait_until(lambda: live.reader.value("SELECT pg_get_wal_replay_pause_state()") == "paused", "the pause")
    live.writer.execute(CHANGES["update"])
    live.served()
    live.reader.execute("SELECT pg_wal_replay_resume()")
    live.write_wal()
    live.await_patch()
    live.served()


@pytest.mark.parametrize("omission", ["none", "wal_bracket"])
def test_replay_prunes_in_the_middle_of_a_direct_read(live, omission):
    live.reader.set({"millrace.use_cache": "off"})
    live.flush()
    live.omit(omission)
    with live.paused("mid_page") as run:
        live.move_tuples()
        live.write_wal()
        live.flush()
    assert run.check(direct=BLOCKS - 1, bounced=1) if omission == "none" else run.wrong_rows


@without("new_files")
def test_a_file_that_is_made_again_under_its_name(live_on, connect, omission):
    """As when OIDs wrap around. Only pg_upgrade's mode chooses a file's name, and for that the primary must stop."""
    live = live_on({})
    primary = live.admin.cluster
    primary.psql("CREATE TABLE reborn AS SELECT generate_series(1, 99) AS n")
    name = primary.psql("SELECT pg_relation_filenode('reborn')")
    with primary.standby({"millrace.test_omit": omission, "wal_retrieve_retry_interval": 20}) as standby:
        standby.catch_up()
        live.read_on(connect(standby))
        standby.psql("SELECT millrace_prewarm('reborn')")
        standby.psql("SELECT pg_wal_replay_pause()")
        primary.psql("TRUNCATE reborn")
        primary.stop()
        script = f"SELECT binary_upgrade_set_next_heap_relfilenode({name}); TRUNCATE reborn\n"
        primary.run("postgres", "--single", "-b", "-D", primary.data, DATABASE, stdin=script)
        primary.start()
        assert primary.psql("INSERT INTO reborn VALUES (7); SELECT pg_relation_filenode('reborn')") == name
        # A running engine might notice that the file is gone.
        with suspended(standby.engine_pid()):
            standby.psql("SELECT pg_wal_replay_resume()")
            standby.catch_up()
        patched = """SELECT FROM pg_stat_millrace_journal WHERE coalesce(lag_bytes, 0) = 0
                     AND NOT EXISTS (SELECT FROM pg_stat_millrace_journal_tables WHERE pending > 0)"""
        wait_until(lambda: live.reader.rows(patched), "the journal's workers")
        judge(live.scan("SELECT sum(n) FROM public.reborn"), omission, cached=0)


@without("gaps")
def test_promotion(live, cluster, connect, omission):
    with cluster.standby({"millrace.test_omit": omission}) as standby:
        standby.catch_up()
        live.read_on(connect(standby))
        live.fill()
        # In the update's block, this would send the scan to the page even if the update were missed.
        live.writer.execute("BEGIN; DELETE FROM t WHERE ctid = '(0,1)'")
        live.write_wal()
        standby.promote()
        live.writer = live.admin = connect(standby)
        live.writer.execute(CHANGES["update"])
        run = live.scan()
        judge(run, omission)
        if omission != "none":
            return
        assert run.plan.journal_fallback
        wait_until(lambda: live.scan().check().cached == BLOCKS, "the cache")
        live.writer.execute(CHANGES["insert"])
        live.await_patch()
        live.served()
