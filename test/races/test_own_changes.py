"""A transaction scans what it has itself changed."""

import pytest

from harness.session import OFF, Outcome
from races.staging import BLOCKS, CHANGES, ROWS, SETTINGS, TARGET, TOTALS, Race, Run


class Cursors:
    """A cursor of ours and one of PostgreSQL's, which see the same commands."""

    def __init__(self, db, hold=""):
        self.db = db
        self.rows = {"ours": [], "theirs": []}
        self.plans = db.watch_plans()
        db.execute(f"DECLARE ours NO SCROLL CURSOR {hold} FOR {ROWS}")
        with db.using(OFF):
            db.execute(f"DECLARE theirs NO SCROLL CURSOR {hold} FOR {ROWS}")

    def fetch(self, count):
        for name, rows in self.rows.items():
            rows += self.db.rows(f"FETCH {count} {name}")

    def finish(self):
        self.fetch("ALL")
        self.db.execute("CLOSE ours")
        [plan] = self.plans
        return Run(Outcome(self.rows["ours"]), Outcome(self.rows["theirs"]), plan)


@pytest.mark.parametrize("when", ["before", "opened", "fetched"])
@pytest.mark.parametrize("change", CHANGES)
def test_changes_around_a_cursor(race, change, when):
    def step(name):
        if name == when:
            race.reader.execute(CHANGES[change])
        race.flush()

    race.reader.set({"millrace.chunk_size": 1})
    race.reader.execute("BEGIN")
    step("before")
    cursors = Cursors(race.reader)
    step("opened")
    # PostgreSQL's cursor waits, because it would pin its page.
    cursors.rows["ours"] += race.reader.rows("FETCH 1 ours")
    step("fetched")
    plan = cursors.finish().check(blocks=BLOCKS)
    assert 0 < plan.direct < BLOCKS, plan


def test_savepoints(race):
    race.reader.execute(f"BEGIN; SAVEPOINT a; {CHANGES['update']}; RELEASE a; SAVEPOINT b")
    race.reader.execute(f"DELETE FROM t WHERE ctid = '({TARGET + 1},1)'; {CHANGES['insert']}")
    for command in ("SELECT", "ROLLBACK TO b"):
        race.reader.execute(command)
        race.flush()
        race.scan().check(host=2, direct=BLOCKS - 2)


def test_a_cursor_outlives_the_savepoint_in_which_it_first_fetched(race):
    race.reader.set({"millrace.chunk_size": 1})
    race.reader.execute("BEGIN")
    cursors = Cursors(race.reader)
    race.reader.execute("SAVEPOINT a")
    cursors.fetch(1)
    race.reader.execute(f"{CHANGES['insert']}; ROLLBACK TO a")
    assert cursors.finish().check(blocks=BLOCKS).direct > 0


def test_a_held_cursor(race):
    race.reader.set({"millrace.chunk_size": 1})
    race.reader.execute(f"BEGIN; {CHANGES['update']}")
    cursors = Cursors(race.reader, "WITH HOLD")
    cursors.fetch(1)
    race.reader.execute(f"{CHANGES['insert']}; COMMIT")
    race.writer.execute("DROP TABLE t")
    assert cursors.finish().check(blocks=BLOCKS).direct > 0


@pytest.mark.parametrize("worker", [False, True], ids=["backend", "worker"])
@pytest.mark.parametrize("between", ["SELECT", "TRUNCATE t"], ids=["appended", "truncated_in_place"])
def test_two_frozen_copies(race, between, worker):
    db = race.reader
    db.set({"millrace.use_cache": "on"})
    if worker:
        name = "debug_parallel_query" if db.connection.info.server_version >= 160000 else "force_parallel_mode"
        db.set({name: "on", "max_parallel_workers_per_gather": 1, "min_parallel_table_scan_size": "1TB"})
    db.execute("BEGIN; TRUNCATE t")
    race.copy_frozen(1, 100)
    file = db.files("t")
    race.scan(TOTALS).check(host=db.blocks("t"), workers=int(worker))
    db.execute(between)
    race.copy_frozen(101, 103)
    assert db.files("t") == file
    race.scan(TOTALS).check(host=db.blocks("t"), workers=int(worker))
    db.execute("COMMIT")
    race.scan(TOTALS).check(cached=0)
    assert race.scan(TOTALS).check().cached > 0


@pytest.mark.checksums(False)
def test_frozen_copy_without_wal_is_read_directly_but_never_cached(new_cluster, connect, checksums):
    server = new_cluster({**SETTINGS, "wal_level": "minimal", "max_wal_senders": 0, "wal_skip_threshold": 0})
    race = Race(connect(server), connect)
    race.reader.set({"millrace.use_cache": "on"})
    race.reader.execute("BEGIN; TRUNCATE t")
    race.copy_frozen(1, race.rows_per_block * BLOCKS)
    race.reader.execute("COMMIT")
    for _ in range(2):
        race.flush()
        race.scan().check(cached=0, direct=BLOCKS)
    race.writer.execute(CHANGES["delete"])
    race.vacuum()
    race.scan().check(cached=0)
    assert race.scan().check().cached >= BLOCKS
