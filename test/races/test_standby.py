"""Replay changes pages under a scan on a hot standby."""

import pytest

from harness.cluster import wait_until
from harness.pause import PAUSES, PausedScan
from races.staging import BLOCKS, CHANGES, ROWS, TARGET

pytestmark = pytest.mark.checksums(False)


@pytest.fixture(scope="module")
def standby(cluster):
    with cluster.standby({"max_standby_streaming_delay": 0, "wal_receiver_status_interval": 1}) as server:
        yield server


def read_on(standby, race, connect):
    standby.catch_up()
    race.reader = connect(standby)
    race.flush()


@pytest.mark.parametrize("point", PAUSES)
def test_a_replayed_change_at_each_pause(race, standby, connect, point):
    read_on(standby, race, connect)
    with race.paused(point) as run:
        race.writer.execute(f"{CHANGES['update']}; {CHANGES['insert']}")
        standby.catch_up()
        race.flush()
    plan = run.check(blocks=BLOCKS, host=0, kernel_bounces=int(point in ("sampled", "probed")))
    assert (plan.bounced == 0) == (point == "closed"), plan


@pytest.mark.parametrize("omission", ["none", "lsn_check"])
def test_replay_moves_tuples_in_mid_page(race, standby, connect, omission):
    read_on(standby, race, connect)
    race.omit(omission)
    with race.paused("mid_page") as run:
        race.move_tuples()
        standby.catch_up()
        race.flush()
    assert run.check().bounced >= 1 if omission == "none" else run.wrong_rows


def test_replay_invalidates_the_cache(race, standby, connect):
    read_on(standby, race, connect)
    race.reader.set({"millrace.use_cache": "on"})
    race.scan().check(direct=BLOCKS)
    race.scan().check(cached=BLOCKS)
    race.writer.execute(CHANGES["update"])
    race.vacuum()
    standby.catch_up()
    race.scan().check(cached=0)


def test_without_feedback_cleanup_cancels_the_scan(race, standby, connect):
    read_on(standby, race, connect)
    with PausedScan(race.reader, ROWS, "mid_page", TARGET) as scan:
        race.writer.execute(CHANGES["delete"])
        race.vacuum()
        standby.catch_up()
    outcome, _ = scan.result()
    assert outcome.sqlstate == "40001" and "conflict with recovery" in outcome.message
    race.flush()
    race.scan().check(direct=BLOCKS)


def test_with_feedback_the_scan_keeps_its_rows(race, standby, connect):
    def await_feedback(state):
        held = f"SELECT FROM pg_stat_replication WHERE backend_xmin IS {state}"
        wait_until(lambda: race.admin.rows(held), "the standby's feedback")

    read_on(standby, race, connect)
    standby.reload({"hot_standby_feedback": "on"})
    try:
        with race.paused("mid_page") as run:
            await_feedback("NOT NULL")
            race.writer.execute(CHANGES["delete"])
            race.move_tuples()
            standby.catch_up()
            race.flush()
    finally:
        standby.reload()
        await_feedback("NULL")
    assert run.check(blocks=BLOCKS).bounced >= 1


def test_promotion_in_mid_page(race, cluster, connect):
    with cluster.standby() as standby:
        read_on(standby, race, connect)
        engine = standby.engine_pid()
        race.reader.set({"millrace.use_cache": "on"})
        with race.paused("mid_page") as run:
            standby.promote()
            race.writer = race.admin = connect(standby)
            race.move_tuples()
            race.flush()
        assert run.check(blocks=BLOCKS).bounced >= 1
        race.scan().check(cached=0)
        race.scan().check(cached=BLOCKS)
        race.writer.execute(CHANGES["update"])
        race.vacuum()
        race.scan().check(cached=0)
        assert standby.engine_pid() == engine
