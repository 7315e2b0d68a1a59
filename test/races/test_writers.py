"""Other transactions change a page while it is on its way."""

import os

import pytest

from harness.pause import PAUSES
from harness.plan import AGGREGATE, JOIN, SCAN
from harness.routes import make_cold, make_visible
from harness.session import PARALLEL, WHOLE
from races.staging import BLOCKS, CHANGES, ON_TARGET, ROWS, TARGET


@pytest.fixture
def stale_image(race):
    """The file has an old all-visible image of the target block, whose successor is dirty and all-visible."""
    old = race.page()
    race.writer.execute(CHANGES["update"])
    race.vacuum()
    assert race.page() == old


@pytest.mark.usefixtures("stale_image")
def test_an_old_image_on_disk_is_not_read(race):
    assert race.scan().check(bounced=0).host >= 1


@pytest.mark.usefixtures("stale_image")
def test_eviction_between_the_sample_and_the_probe(race):
    with race.paused("sampled") as run:
        race.flush()
    run.check(direct=BLOCKS)


def test_the_kernel_bounces_a_page_that_went_stale_between_routing_and_reading(race):
    with race.paused("probed") as run:
        race.writer.execute(CHANGES["update"])
        race.admin.execute("CHECKPOINT")
    run.check(kernel_bounces=1, host=0, blocks=BLOCKS)


@pytest.mark.parametrize("point", PAUSES)
@pytest.mark.parametrize("end", ["COMMIT", "SELECT 'still open'"], ids=["committed", "uncommitted"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_and_a_flush_at_each_pause(race, checksums, change, end, point):
    with race.paused(point) as run:
        race.writer.execute(f"BEGIN; {CHANGES[change]}; {end}")
        race.flush()
    # A read that began before the change has the old flag, and only a checksum can show the kernel the rest.
    seen = point in ("sampled", "probed") or (point == "mid_page" and checksums and change != "insert")
    plan = run.check(blocks=BLOCKS, host=0, kernel_bounces=int(seen))
    assert (plan.bounced == 0) == (point == "closed"), plan


@pytest.mark.parametrize("transport", ["buffered", "direct"])
def test_tuples_move_in_mid_page(race, checksums, transport):
    race.reader.set({"millrace.transport": transport})
    with race.paused("mid_page") as run:
        race.move_tuples()
        race.admin.execute("CHECKPOINT")
    assert run.check(blocks=BLOCKS, kernel_bounces=int(checksums)).bounced >= 1


def test_tuples_move_in_an_unlogged_table(race):
    race.create("UNLOGGED")
    with race.paused("probed") as run:
        race.move_tuples()
        race.flush()
    run.check(host=BLOCKS)


@pytest.mark.parametrize("offset", [10, 24, 64, 2048], ids=["checksum", "header", "line_pointers", "tuples"])
def test_an_old_header_with_a_new_tail(race, offset):
    race.reader.set({"millrace.test_pause_offset": offset, "millrace.transport": "buffered"})
    with race.paused("mid_page") as run:
        race.writer.execute(f"BEGIN; {CHANGES['update']}; {CHANGES['insert']}")
        race.flush()
    assert run.check(blocks=BLOCKS).bounced >= 1


@pytest.mark.parametrize("change", [f"SELECT FROM t WHERE {ON_TARGET} FOR UPDATE", "VACUUM FREEZE t"])
def test_row_locks_and_freezing_in_mid_page_are_no_checksum_error(race, checksums, change):
    race.create(freeze=False)
    failures = "SELECT coalesce(sum(checksum_failures), 0) FROM pg_stat_database"
    old, failed = race.page(), race.admin.value(failures)
    with race.paused("mid_page") as run:
        race.writer.execute(change)
        race.flush()
    half = race.block_size // 2
    assert race.page()[half:] != old[half:]
    run.check(blocks=BLOCKS, host=0, kernel_bounces=int(checksums))
    race.reader.execute("SELECT pg_stat_force_next_flush()")
    assert race.reader.value(failures) == failed


@pytest.mark.checksums(False)
@pytest.mark.parametrize("transport", ["auto", "buffered", "direct", "cufile", "p2p"])
def test_a_page_written_but_not_synced(race, transport):
    race.reader.set({"millrace.transport": transport})
    if (refusal := race.reader.outcome(ROWS)).sqlstate and transport in ("cufile", "p2p"):
        assert "cannot serve" in refusal.message
        pytest.skip(refusal.message)
    with race.admin.files("t")[0].open("rb") as file:
        os.fsync(file.fileno())
    race.writer.execute(CHANGES["update"])
    race.vacuum()
    race.flush()
    # A transport that goes around the page cache may leave a dirty page to the host route.
    plan = race.scan().check(blocks=BLOCKS, host=0)
    assert plan.transports and (plan.direct == BLOCKS or transport == "p2p"), plan


# The new rows have v = 0, and no snapshot of the reader's sees them.
PIPELINES = {
    "scan": ("SELECT id, 100 / v FROM t WHERE 100 / v > 0", SCAN),
    "aggregate": ("SELECT count(*), sum(id), sum(100 / v) FROM t", AGGREGATE),
    "groups": ("SELECT 100 / v, count(*), sum(id) FROM t GROUP BY 1", AGGREGATE),
    "join": ("SELECT t.id, d.n FROM t LEFT JOIN d ON d.k = 7 / t.v", JOIN),
    "join_groups": ("SELECT d.n, count(*), sum(t.id) FROM t JOIN d ON d.k = 7 / t.v GROUP BY 1", AGGREGATE),
    "semi_join": ("SELECT count(*), sum(id) FROM t WHERE EXISTS (SELECT FROM d WHERE k = 7 / v AND n < id)", AGGREGATE),
    "anti_join": ("SELECT id FROM t WHERE NOT EXISTS (SELECT FROM d WHERE k = 7 / v)", JOIN),
    "inner_side": ("SELECT count(*), sum(t.id) FROM d LEFT JOIN t ON d.k = t.v AND 100 / t.v > 0", AGGREGATE),
}


@pytest.mark.parametrize("settings", [{}, {**PARALLEL, "millrace.chunk_size": 2}], ids=["serial", "parallel"])
@pytest.mark.parametrize("point", ["probed", "read"])
@pytest.mark.parametrize("shape", PIPELINES)
def test_a_bounce_counts_each_row_once_and_raises_nothing(race, shape, point, settings):
    sql, node = PIPELINES[shape]
    race.admin.execute("CREATE TABLE d AS SELECT g % 6 AS k, g AS n FROM generate_series(1, 9) AS g")
    make_visible(race.admin, "d")
    make_cold(race.admin, "t")
    race.reader.set(settings)
    with race.paused(point, sql) as run:
        race.writer.execute(f"{CHANGES['update']}; {CHANGES['insert']}")
        race.flush()
    plan = run.check(rechecked=0, kernel_bounces=int(point == "probed"))
    assert plan.only(node).in_engine and plan.bounced >= 1 and plan.joins_in_backend() == 0, plan


STAGES = {
    "distinct": "SELECT count(DISTINCT 100 / v), count(DISTINCT id), sum(id) FROM t",
    "full_join": "SELECT t.id, d.n FROM t FULL JOIN d ON d.k = 7 / t.v",
    "not_in": "SELECT n FROM d WHERE k NOT IN (SELECT 7 / v FROM t)",
    "window": "SELECT id, sum(100 / v) OVER (ORDER BY id) FROM t",
    "read_twice": "SELECT id FROM t WHERE v >= (SELECT min(100 / v) FROM t) / 100 EXCEPT SELECT n FROM d",
}


@pytest.mark.checksums(False)
@pytest.mark.parametrize("point", ["probed", "read"])
@pytest.mark.parametrize("shape", STAGES)
def test_a_bounce_in_a_stage(race, shape, point):
    race.admin.execute("CREATE TABLE d AS SELECT g % 6 AS k, g AS n FROM generate_series(1, 9) AS g")
    make_visible(race.admin, "d")
    make_cold(race.admin, "t")
    race.reader.set(WHOLE)
    with race.paused(point, STAGES[shape]) as run:
        race.writer.execute(f"{CHANGES['update']}; {CHANGES['insert']}")
        race.flush()
    plan = run.check(rechecked=0, is_whole=True)
    assert plan.bounced >= 1, plan


@pytest.mark.checksums(False)
@pytest.mark.parametrize("settings", [{}, {**PARALLEL, "millrace.chunk_size": 2}], ids=["serial", "parallel"])
@pytest.mark.parametrize("point", ["probed", "read"])
def test_bounces_and_hand_backs_meet_under_a_join_of_partitions(race, point, settings):
    """The product is too wide for the device in the larger rows of the target block, and in all that follow."""
    largest = 2**63 // ((2 * TARGET + 1) * race.rows_per_block // 2)
    sql = f"SELECT n, count(*), sum(id::numeric * {largest}) FROM whole LEFT JOIN d ON k = v GROUP BY n"
    race.admin.execute("""
        CREATE TABLE whole (pad text, v int, id int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF whole FOR VALUES FROM (MINVALUE) TO (-9);
        ALTER TABLE whole ATTACH PARTITION t DEFAULT;
        INSERT INTO low VALUES ('', 1, -10);
        CREATE TABLE d AS SELECT g % 6 AS k, g AS n FROM generate_series(1, 9) AS g""")
    make_visible(race.admin, "d", "low")
    make_cold(race.admin, "t")
    race.reader.set(settings)
    with race.paused(point, sql) as run:
        race.writer.execute(f"{CHANGES['update']}; {CHANGES['insert']}")
        race.flush()
    plan = run.check().only(AGGREGATE)
    assert plan.bounced >= 1 and 0 < plan.rechecked < race.rows_per_block * BLOCKS, plan
    assert plan.joins_in_backend() == 0, plan


@pytest.mark.parametrize("write_first", [False, True], ids=["read_first", "write_first"])
@pytest.mark.parametrize("sql", [ROWS, "SELECT count(*) FROM t", "SELECT count(*) FROM t a JOIN t b USING (id)"])
def test_write_skew_is_detected(race, connect, sql, write_first):
    sessions = [race.reader, connect()]
    race.reader.set({"millrace.use_cache": "on"})
    race.scan(sql).check()
    race.flush()
    for session in sessions:
        session.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    # A row fetched by its TID leaves no lock on the table, so only our scans can link the two.
    steps = [
        lambda session, _: assert_host_route(session, sql),
        lambda session, block: session.execute(f"DELETE FROM t WHERE ctid = '({block},1)'"),
    ]
    for step in reversed(steps) if write_first else steps:
        for block, session in enumerate(sessions, TARGET):
            step(session, block)
    sessions[0].execute("COMMIT")
    assert sessions[1].connection.pgconn.exec_(b"COMMIT").error_field(ord("C")) == b"40001"


@pytest.mark.checksums(False)
def test_serializable_lookups_keep_their_narrow_locks(race, connect):
    race.admin.execute("CREATE INDEX ON t (id)")
    sessions = {1: race.reader, 100: connect()}
    for own, session in sessions.items():
        session.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
        assert not session.explain(f"SELECT v FROM t WHERE id = {own}").providers
    for own, session in sessions.items():
        session.execute(f"DELETE FROM t WHERE id = {own}")
    for session in sessions.values():
        session.execute("COMMIT")
    assert race.reader.explain("SELECT v FROM t WHERE id = 2").in_engine


def assert_host_route(session, sql):
    _, plan = session.traced(sql)
    assert plan.in_engine and plan.host == plan.blocks >= BLOCKS, plan


@pytest.mark.parametrize("point", PAUSES)
@pytest.mark.parametrize("change", ["update", "delete"])
def test_a_change_to_one_of_the_few_rows_that_pass(race, point, change):
    """The CPU device picks those out before the bracket closes."""
    row = race.admin.value(f"SELECT id FROM t WHERE ctid = '({TARGET},1)'")
    race.flush()
    race.reader.set({"millrace.transport": "buffered"})
    with race.paused(point, f"SELECT id, v FROM t WHERE id BETWEEN {row} AND {row} + 3") as run:
        race.writer.execute(CHANGES[change])
        race.move_tuples()
        race.flush()
    assert run.check(blocks=BLOCKS).direct + run.plan.bounced == BLOCKS
    assert run.plan.winnowed > 0 or run.plan.devices == {"cuda"}
