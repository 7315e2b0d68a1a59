"""Each kind of change, before its patch and after it."""

from contextlib import nullcontext

import pytest

from harness.cluster import wait_until
from harness.plan import QUERY
from harness.session import FORCED, PARALLEL, WHOLE, Session
from journal.staging import judge, suspended, without
from races.staging import BLOCKS, CHANGES, ON_TARGET, ROWS, TARGET, TOTALS

FIRST = f"ctid = '({TARGET},1)'"
FRESH_ROWS = "SELECT fresh_rows FROM pg_stat_millrace_journal_tables WHERE relid = 't'::regclass"
UPSERT = "INSERT INTO t VALUES ({}, 3, repeat('n', 200)) ON CONFLICT (id) DO UPDATE SET v = t.v + 1"


@pytest.mark.parametrize(
    "change",
    [
        *CHANGES.values(),
        f"BEGIN; UPDATE t SET v = 0 WHERE {FIRST}; ROLLBACK",
        "; ".join(["UPDATE t SET v = v + 1 WHERE id = -1"] * 3),
        f"DELETE FROM t WHERE {ON_TARGET}",
        f"{CHANGES['insert']}; DELETE FROM t WHERE id = 0",
        f"{UPSERT.format(-1)}; {UPSERT.format(-9)}",
        "BEGIN; SAVEPOINT a; DELETE FROM t WHERE id = -1; ROLLBACK TO a; DELETE FROM t WHERE id = -2; COMMIT",
    ],
)
def test_a_change_costs_its_block_and_then_nothing(live, change):
    live.admin.execute("CREATE UNIQUE INDEX ON t (id)")
    live.fill()
    with live.halted("keeper"):
        live.writer.execute(change)
        live.write_wal()
        fresh = live.served(but=1).plan.fresh
        assert fresh == int(live.admin.value(f"SELECT count(*) FROM t WHERE {ON_TARGET}"))
    assert int(live.admin.value(FRESH_ROWS)) == fresh
    live.await_patch()
    assert live.served().plan.fresh == 0
    live.vacuum()
    live.served()


def test_a_table_that_was_never_vacuumed(live):
    live.admin.execute("DROP TABLE t; CREATE TABLE t (id int, v int, pad text)")
    live.grow(1, 3000)
    live.fill()


@pytest.mark.parametrize("command", [f"SELECT FROM t WHERE {FIRST} FOR UPDATE", "VACUUM FREEZE t"])
def test_what_changes_no_row_costs_nothing(live, command):
    live.writer.execute(CHANGES["update"])
    live.fill()
    with live.halted("keeper"):
        live.admin.execute(command)
        live.served()


def test_a_line_that_is_freed_and_used_again(live):
    live.fill()
    for number in range(3):
        live.writer.execute(f"DELETE FROM t WHERE ctid = '({TARGET},2)'")
        live.vacuum()
        assert live.writer.value(f"{CHANGES['insert']} RETURNING ctid") == f"({TARGET},2)"
        live.writer.execute(f"UPDATE t SET v = {number} WHERE id = -2")
        live.scan().check()
        live.await_patch()
        live.served()


def test_subtransactions_past_those_that_a_snapshot_lists(live):
    live.fill()
    live.writer.execute("BEGIN")
    for number in range(1, 81):
        live.writer.execute(f"SAVEPOINT s; DELETE FROM t WHERE id = {number % 20 + 1} AND {number} > 70")
        live.writer.execute(f"SELECT FROM t WHERE id = {number + 100} FOR KEY SHARE")
    live.admin.execute(f"{CHANGES['update']}; CHECKPOINT")
    wait_until(lambda: live.scan().check().cached == BLOCKS - 1, "the patch of the other change")
    with live.old_snapshot():
        live.writer.execute("COMMIT")
        live.await_patch()
        live.served(but=1)
    live.served()


def test_a_column_is_added_to_a_range_that_has_been_patched(live):
    live.fill("SELECT v FROM t")
    live.writer.execute(f"{CHANGES['update']}; DELETE FROM t WHERE id IN (1, 40, -2)")
    live.await_patch()
    live.vacuum()
    live.writer.execute(CHANGES["insert"])
    live.await_patch()
    live.scan("SELECT id, pad FROM t").check(cached=0)
    for sql in ("SELECT v FROM t", "SELECT ctid, id, v, pad FROM t"):
        live.served(sql)
    live.admin.execute("ALTER TABLE t ADD w int DEFAULT 7")
    live.writer.execute("UPDATE t SET w = 8 WHERE id = -3")
    live.await_patch()
    live.fill("SELECT id, w FROM t")
    live.served()


@pytest.mark.parametrize("whole", [False, True])
def test_a_patched_row_outside_what_its_range_had(live, whole):
    live.reader.set(WHOLE if whole else {})
    live.fill("SELECT sum(id), sum(v), count(DISTINCT pad) FROM t")
    live.writer.execute(f"UPDATE t SET v = 100000, id = NULL, pad = 'new' WHERE {FIRST}")
    live.await_patch()
    for sql in (
        "SELECT count(*) FROM t WHERE v > 99",
        "SELECT v, count(*) FROM t WHERE pad = 'new' GROUP BY 1",
        "SELECT id FROM t ORDER BY v DESC LIMIT 1",
        "SELECT count(*) FROM t AS a JOIN t AS b USING (v) WHERE a.id IS NULL",
    ):
        plan = live.scan(sql).check(host=0, direct=0)
        assert plan.cached > 0 and (QUERY in plan.providers) == whole


def test_patched_rows_come_in_the_order_of_their_places(live):
    live.fill()
    live.writer.execute(f"{CHANGES['update']}; {CHANGES['insert']}")
    live.await_patch()
    run = live.served(f"{ROWS} LIMIT {(TARGET + 1) * live.rows_per_block}")
    assert run.outcome == run.expected


def test_a_patched_row_that_goes_back(live):
    live.fill("SELECT sum(length(pad)), sum(v) FROM t")
    live.admin.execute("ALTER TABLE t ALTER pad SET STORAGE EXTERNAL")
    live.writer.execute(f"UPDATE t SET pad = repeat('long', 9000), v = -7 WHERE {FIRST}")
    live.await_patch()
    assert live.served("SELECT sum(length(pad)) FROM t").plan.rechecked == 1
    assert live.reader.outcome("SELECT 1 / (v + 7) FROM t").sqlstate == "22012"


def test_an_end_that_is_truncated_and_grows_again(live):
    live.fill()
    live.writer.execute(f"DELETE FROM t WHERE ctid > '({BLOCKS - 1},0)'")
    live.vacuum()
    assert live.admin.blocks("t") == BLOCKS - 1
    live.scan().check()
    with live.halted("keeper"):
        live.copy_rows(10)
        assert live.admin.blocks("t") == BLOCKS
        assert 0 < live.scan().check().cached < BLOCKS
    live.await_patch()
    live.scan().check()
    live.served()


def test_a_copy_into_unused_lines(live):
    live.fill()
    with live.halted("keeper"):
        live.copy_rows(3)
        live.served(but=1)
    live.await_patch()
    live.served()


def test_a_row_that_ends_inside_a_multixact(live):
    live.fill()
    with live.halted("keeper"):
        live.writer.execute(f"BEGIN; SELECT FROM t WHERE {FIRST} FOR KEY SHARE")
        live.admin.execute(f"BEGIN; SELECT FROM t WHERE {FIRST} FOR KEY SHARE")
        live.writer.execute(f"SAVEPOINT s; {CHANGES['update']}; COMMIT")
        live.served(but=1)
    live.await_patch()
    live.served()
    live.admin.execute("COMMIT")


def test_rows_that_are_appended_get_cached(live):
    live.fill()
    live.grow(1000, 2000)
    live.scan().check()
    live.await_patch()
    live.served()


@pytest.mark.parametrize(("reader", "omission"), [("follower", "none"), ("scan", "none"), ("scan", "new_files")])
def test_a_database_that_moves_away_and_back(live_on, reader, omission):
    """`reader` is who finds that in the WAL. A running engine might notice that the table's file is gone."""
    live = live_on({})
    cluster = live.reader.cluster
    cluster.psql("CREATE TABLESPACE away LOCATION :'place'", place=str(cluster.make_directory(cluster.directory / "a")))
    cluster.create_database("mobile")
    cluster.psql("CREATE TABLE t AS SELECT generate_series(1, 999) AS n; SELECT millrace_prewarm('t')", "mobile")
    live.await_follower()
    with live.halted("follower") if reader == "scan" else nullcontext():
        with suspended(cluster.engine_pid()):
            cluster.psql("ALTER DATABASE mobile SET TABLESPACE away")
            cluster.psql("SET millrace.enabled = off; DELETE FROM t WHERE n > 3", "mobile")
            cluster.psql("ALTER DATABASE mobile SET TABLESPACE pg_default")
        if reader == "follower":
            live.await_follower()
        with Session(cluster, {**FORCED, "millrace.test_omit": omission}, database="mobile") as db:
            live.read_on(db)
            judge(live.scan("SELECT sum(n) FROM t"), omission, cached=0)


def test_a_table_that_moves_away_and_back(live_on):
    live = live_on({})
    cluster = live.reader.cluster
    cluster.psql("CREATE TABLESPACE away LOCATION :'place'", place=str(cluster.make_directory(cluster.directory / "a")))
    live.fill()
    live.admin.execute(f"ALTER TABLE t SET TABLESPACE away; {CHANGES['delete']}")
    live.admin.execute("ALTER TABLE t SET TABLESPACE pg_default")
    live.fill()


@without("other_records")
def test_a_change_that_is_logged_as_a_page(live, omission):
    live.admin.execute("DROP EXTENSION IF EXISTS pg_surgery; CREATE EXTENSION pg_surgery")
    live.writer.execute(CHANGES["insert"])
    live.fill()
    live.omit(omission)
    with live.halted("follower"):
        live.admin.execute(f"SELECT heap_force_kill('t', ARRAY['({TARGET},1)']::tid[])")
        live.write_wal()
        judge(live.scan(), omission, cached=BLOCKS - 1)
    live.await_patch()
    live.served()


def test_a_worn_range_is_filled_again_with_every_column(live):
    live.fill("SELECT id, v, pad FROM t")
    size = "SELECT bytes FROM pg_stat_millrace_cache WHERE relid = 't'::regclass AND attname = 'ctid'"
    before = int(live.admin.value(size))
    live.writer.execute("DELETE FROM t WHERE id % 3 = 0")
    live.await_patch()
    wait_until(lambda: int(live.admin.value(size)) < before, "a fill")
    live.served("SELECT id, v, pad FROM t")


def test_partitions_travel_in_bundles(live):
    live.admin.execute("CREATE TABLE p (id int, v int) PARTITION BY HASH (id)")
    for n in range(9):
        live.admin.execute(f"CREATE TABLE p{n} PARTITION OF p FOR VALUES WITH (MODULUS 9, REMAINDER {n})")
    live.admin.execute("INSERT INTO p SELECT g, g FROM generate_series(1, 9000) AS g")
    blocks = int(live.admin.value("SELECT millrace_prewarm('p')"))
    live.reader.set(WHOLE)
    live.writer.execute("UPDATE p SET id = -id WHERE id % 1000 = 0")
    sql = "SELECT id % 7, count(*), sum(id) FROM p GROUP BY 1"
    wait_until(lambda: live.scan(sql).check(blocks=blocks).cached == blocks, "the patches")


def test_workers_share_a_patched_table(live):
    live.reader.set({**PARALLEL, "millrace.chunk_size": 2})
    live.fill(TOTALS)
    live.writer.execute(CHANGES["update"])
    live.await_patch()
    assert live.served(TOTALS).plan.workers > 0


def test_a_tail_that_begins_with_a_segment_of_the_wal(live):
    live.fill()
    live.admin.execute("SELECT pg_switch_wal()")
    live.await_follower()
    with live.halted("follower"):
        live.writer.execute(CHANGES["update"])
        live.served(but=1)
    live.await_patch()
    live.served()
