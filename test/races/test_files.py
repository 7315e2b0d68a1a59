"""Files with holes, edges, missing ends and damage."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import wait_until
from harness.routes import make_cold
from races.staging import BLOCKS, ROWS, TARGET, TOTALS


def test_zero_pages_at_the_tail(race):
    race.overwrite(bytes(3 * race.block_size), BLOCKS)
    race.scan().check(direct=BLOCKS, host=3)


def test_a_zero_page_whose_bit_is_set(race):
    race.overwrite(bytes(race.block_size))
    race.scan().check(direct=BLOCKS - 1, kernel_bounces=1)


@pytest.mark.checksums(False)
@pytest.mark.parametrize("edge", ["map_page", "segment"])
def test_changes_on_both_sides_of_an_edge(race, edge):
    """The table is a hole, but for copies of one page around the edge. A checksum would tie it to its place."""
    segment = int(race.admin.value("SELECT setting FROM pg_settings WHERE name = 'segment_size'"))
    block = {"map_page": (race.block_size - 24) * 4, "segment": segment}[edge]
    page, [first] = race.page(0), race.admin.files("t")
    for number in range(block - 3, block + 3):
        path = first.with_suffix(f".{number // segment}") if number >= segment else first
        path.touch()
        os.chown(path, first.stat().st_uid, first.stat().st_gid)
        with path.open("r+b") as file:
            file.seek(number % segment * race.block_size)
            file.write(page)
    race.admin.execute("VACUUM t")
    race.flush()
    with race.paused("probed", block=block) as run:
        race.writer.execute(f"DELETE FROM t WHERE ctid IN ('({block - 1},1)', '({block},1)')")
        race.writer.execute(f"UPDATE t SET v = 0 WHERE ctid = '({block + 1},1)'")
        race.flush()
    plan = run.check(blocks=block + 3)
    assert plan.kernel_bounces >= 2 and plan.direct + plan.bounced == BLOCKS + 6, plan
    race.admin.execute("DROP TABLE t")


def test_a_short_read_bounces_the_rest(race):
    race.reader.set({"millrace.test_fault": "short_read", "millrace.test_block": TARGET})
    race.scan().check(direct=TARGET, bounced=BLOCKS - TARGET)


@pytest.mark.parametrize("point", ["probed", "mid_page"])
def test_postgresql_reports_a_file_that_lost_its_end(race, point):
    with race.paused(point) as run:
        os.truncate(race.admin.files("t")[0], TARGET * race.block_size + 100)
    assert run.outcome.sqlstate == "XX001" and "could not read block" in run.outcome.message


@pytest.mark.parametrize("command", ["VACUUM t", "TRUNCATE t"])
def test_a_truncation_waits_for_the_scan(race, command):
    race.admin.execute(f"DELETE FROM t WHERE ctid > '({TARGET},0)'")
    race.admin.execute("VACUUM (TRUNCATE false) t")
    race.flush()
    waiting = f"""SELECT FROM pg_stat_activity
                  WHERE pid = {race.writer.pid} AND wait_event IN ('VacuumTruncate', 'relation')"""
    with ThreadPoolExecutor() as pool:
        with race.paused("mid_page") as run:
            truncation = pool.submit(race.writer.execute, command)
            wait_until(lambda: race.admin.rows(waiting), "the truncation to wait")
        truncation.result()
    run.check(direct=BLOCKS)
    assert race.admin.blocks("t") <= TARGET
    race.grow(1000, 1000 + race.rows_per_block * BLOCKS)
    race.vacuum()
    race.flush()
    race.scan().check(direct=race.admin.blocks("t"))


def damage_a_value(race):
    """The first column of the tuple at the very end of the page."""
    race.overwrite(b"\x7f", offset=race.block_size - 240 + 25)


def damage_the_header(race):
    race.overwrite(b"\xff\xff", offset=12)


@pytest.mark.parametrize("sql", [ROWS, TOTALS], ids=["scan", "aggregate"])
@pytest.mark.parametrize("setting", [None, "ignore_checksum_failure", "zero_damaged_pages"])
@pytest.mark.parametrize("damage", [damage_a_value, damage_the_header])
def test_corruption_is_postgresqls_to_judge(race, checksums, damage, setting, sql):
    intact = race.reader.expected(sql)
    race.flush()
    damage(race)
    race.reader.set({setting: "on"} if setting else {})
    expected = race.reader.expected(sql)
    make_cold(race.admin, "t")
    run = race.scan(sql)
    assert run.expected == expected != intact

    noticed = checksums or damage is damage_the_header
    excused = setting == "zero_damaged_pages" or (setting and damage is damage_a_value)
    if noticed and not excused:
        assert run.outcome == expected and expected.sqlstate == "XX001"
    else:
        run.check(blocks=BLOCKS, host=0, bounced=int(noticed), kernel_bounces=int(noticed))
    race.admin.execute("DROP TABLE t")
