"""The column cache, while and after its table changes."""

import os
import signal

import pytest

from harness.cluster import wait_until
from harness.pause import PAUSES
from harness.routes import make_visible, make_warm
from races.staging import BLOCKS, CHANGES, ROWS, SETTINGS, TOTALS, Race

pytestmark = pytest.mark.checksums(False)


@pytest.fixture
def race(race):
    race.reader.set({"millrace.use_cache": "on"})
    return race


def fill(race, sql=ROWS):
    race.scan(sql).check()
    race.scan(sql).check(cached=race.admin.blocks("t"))


@pytest.mark.parametrize("sql", [ROWS, TOTALS], ids=["scan", "aggregate"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_and_vacuum_between_queries(race, change, sql):
    fill(race, sql)
    race.writer.execute(CHANGES[change])
    assert race.scan(sql).check().cached < BLOCKS
    race.vacuum()
    race.scan(sql).check(cached=0)
    race.scan(sql).check(cached=BLOCKS)


@pytest.mark.parametrize("omission", ["none", "cache_lsn_check"])
@pytest.mark.parametrize("sides", ["t LEFT JOIN d", "d LEFT JOIN t"])
def test_either_side_of_a_join_changes_between_queries(race, sides, omission):
    sql = f"SELECT t.v, count(*), sum(n) FROM {sides} ON t.v = n % 8 GROUP BY 1"
    race.admin.execute("CREATE TABLE d AS SELECT generate_series(1, 20) AS n")
    make_visible(race.admin, "d")
    race.scan(sql).check()
    assert race.scan(sql).check(cached=BLOCKS + 1).joins_in_backend() == 0
    race.writer.execute(CHANGES["update"])
    race.vacuum()
    race.omit(omission)
    if omission == "none":
        race.scan(sql).check(cached=1)
    else:
        assert race.scan(sql).wrong_rows


def test_a_tiny_cache_under_changes(new_cluster, connect):
    race = Race(connect(new_cluster({**SETTINGS, "millrace.cache_size": "1MB"})), connect)
    race.reader.set({"millrace.use_cache": "on", "millrace.chunk_size": "256kB"})
    race.grow(1000, 20_000)
    sql = "SELECT v, count(*), sum(id), sum(length(pad)) FROM t GROUP BY v"
    for turn in range(3):
        race.writer.execute(f"UPDATE t SET v = -v WHERE id % 1000 = {turn}")
        race.vacuum()
        # A range that keeps changing must stand still for some scans before it is filled again.
        for _ in range(20):
            if (plan := race.scan(sql).check()).cached:
                break
        assert 0 < plan.cached < plan.blocks, plan


@pytest.mark.parametrize(
    ("route", "point"), [("host", "sampled"), ("host", "probed"), *(("direct", p) for p in PAUSES)]
)
@pytest.mark.parametrize("change", ["update", "delete", "move"])
def test_a_change_during_a_fill(race, change, route, point):
    if route == "host":
        make_warm(race.admin, "t")
    with race.paused(point) as run:
        if change == "move":
            race.move_tuples()
        else:
            race.writer.execute(CHANGES[change])
        race.admin.execute("VACUUM t")
        if route == "direct":
            race.flush()
    run.check(cached=0, host=BLOCKS if route == "host" else 0)
    assert race.scan().check().cached < BLOCKS
    race.vacuum()
    fill(race)


def test_a_change_after_the_cache_was_chosen(race):
    fill(race)
    with race.paused("sampled") as run:
        race.writer.execute(CHANGES["update"])
    run.check(cached=BLOCKS)
    assert race.scan().check().cached < BLOCKS


@pytest.mark.parametrize("loss", ["evicted", "refilled"])
def test_the_entries_go_after_the_cache_was_chosen(race, loss):
    fill(race)
    with race.paused("sampled") as run:
        if loss == "evicted":
            race.admin.execute("SELECT millrace_evict('t')")
        else:
            race.move_tuples()
            race.admin.execute("SELECT millrace_prewarm('t')")
    run.check(cached=0 if loss == "evicted" else BLOCKS, blocks=BLOCKS)


@pytest.mark.parametrize("command", ["DELETE FROM t", "DELETE FROM t WHERE id > 40 OR id < 0", "TRUNCATE t"])
def test_truncate_and_regrow(race, command):
    fill(race)
    race.admin.execute(command)
    race.vacuum()
    assert race.admin.blocks("t") <= 2
    race.grow(5001, 5000 + race.rows_per_block * BLOCKS)
    race.vacuum()
    race.scan().check(cached=0)
    fill(race)


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("int DEFAULT 1", "DROP x, ADD x int DEFAULT 2"),
        ("int DEFAULT 1", "ALTER x SET DEFAULT 2"),
        ("int DEFAULT 1", "DROP x, ADD x text DEFAULT 'two'"),
        ("numeric(6, 2) DEFAULT 1.5", "ALTER x TYPE numeric(30, 2)"),
        ("numeric(6, 2) DEFAULT 1.5", "ALTER x TYPE numeric"),
        ("varchar(9) DEFAULT 'a  '", "ALTER x TYPE text"),
        ("text DEFAULT 'a  '", "ALTER x TYPE bpchar"),
        ("timestamp DEFAULT '2020-01-01'", "ALTER x TYPE timestamptz"),
    ],
)
def test_ddl_that_does_not_rewrite(race, column, change):
    sql = "SELECT x, count(*), sum(id) FROM t GROUP BY x"
    race.admin.execute(f"ALTER TABLE t ADD x {column}")
    race.admin.execute(f"{CHANGES['update']}")
    race.vacuum()
    fill(race, sql)
    files = race.admin.files("t")
    race.admin.execute(f"ALTER TABLE t {change}")
    assert race.admin.files("t") == files
    fill(race, sql)


def test_a_map_that_is_truncated_and_built_again(race):
    fill(race)
    race.admin.execute("SELECT harness.pg_truncate_visibility_map('t')")
    race.writer.execute(CHANGES["update"])
    race.scan().check(host=BLOCKS)
    race.vacuum()
    race.scan().check(cached=0)
    fill(race)


def test_old_and_new_snapshots_fill_for_each_other(race, connect):
    old, new = race.reader, connect()
    new.set({"millrace.use_cache": "on"})
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = old.expected(ROWS)
    race.writer.execute(CHANGES["update"])
    race.admin.execute("VACUUM t")
    for filler, user in ((old, new), (new, old)):
        race.admin.execute("SELECT millrace_evict('t')")
        for race.reader, cached in ((filler, 0), (user, BLOCKS - 1)):
            race.scan().check(cached=cached, blocks=BLOCKS)
    assert old.outcome(ROWS) == before != new.outcome(ROWS)


def test_a_crash_restart_empties_the_cache(new_cluster, connect, checksums):
    server = new_cluster(SETTINGS)
    race = Race(connect(server), connect)
    race.reader.set({"millrace.use_cache": "on"})
    fill(race)
    # Recovery must find the map as the cache knew it, or the LSN alone would turn the entries away.
    race.admin.execute("CHECKPOINT")
    engine = server.engine_pid()
    os.kill(race.writer.pid, signal.SIGKILL)
    wait_until(lambda: server.log().count("ready to accept connections") == 2, "recovery")
    server.wait_for_engine(other_than=engine)
    race.reader = connect(server)
    race.reader.set({"millrace.use_cache": "on"})
    race.scan().check(cached=0, direct=BLOCKS)
