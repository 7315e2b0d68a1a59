"""The cache's second tier, in the host's memory."""

import pytest

from harness.cluster import wait_until
from harness.routes import make_visible

QUERY = "SELECT kind, count(*), sum(id % 1000), max(note), sum(amount) FROM {} WHERE v < 90 GROUP BY 1"
ROWS = "SELECT ctid, note FROM {} WHERE v = 7 AND kind = 'kind 3'"
MEGABYTE = 1 << 20


@pytest.fixture
def tiered(new_cluster, connect):
    def start(device, host):
        db = connect(new_cluster({"millrace.cache_size": device, "millrace.host_cache_size": host}))
        db.set({"millrace.use_cache": "on", "millrace.chunk_size": "256kB"})
        for table in "abc":
            db.execute(
                f"CREATE TABLE {table} AS SELECT hashint8extended(g, 1) AS id, g % 100 AS v, 'kind ' || g % 7 AS kind,"
                " CASE WHEN g % 50 > 0 THEN g || 'x' END AS note, g / 8.0 AS amount FROM generate_series(1, 40000) g"
            )
            make_visible(db, table)
        return db

    return start


def used(db):
    return tuple(map(int, db.rows("SELECT cache_bytes, host_cache_bytes FROM pg_stat_millrace_device")[0]))


def is_served(db, table):
    return all(db.compare(query.format(table)).cached == db.blocks(table) for query in (QUERY, ROWS))


def prewarm(db, table):
    return int(db.value("SELECT millrace_prewarm(%s)", [table])) == db.blocks(table)


def test_a_table_larger_than_the_device_is_served_whole(tiered):
    db = tiered("512kB", "16MB")
    db.compare(QUERY.format("a"))
    assert is_served(db, "a")
    device, host = used(db)
    assert MEGABYTE // 4 < device <= MEGABYTE // 2 < host
    assert db.value("SELECT host_cache_limit FROM pg_stat_millrace_device") == str(16 * MEGABYTE)
    assert int(db.value("SELECT sum(bytes) FROM pg_stat_millrace_cache")) == device + host

    db.execute("UPDATE a SET note = 'zz', v = 7, kind = 'kind 3' WHERE id % 4001 = 0")
    wait_until(lambda: is_served(db, "a"), "a patch")


def test_what_the_device_evicts_goes_to_the_host_and_comes_back(tiered):
    db = tiered("3MB", "16MB")
    assert prewarm(db, "a")
    one_table, host = used(db)
    assert host == 0 and one_table > 3 * MEGABYTE / 2
    assert prewarm(db, "b") and prewarm(db, "c")
    assert is_served(db, "a") and used(db)[1] > one_table

    db.execute("SELECT millrace_evict('b'), millrace_evict('c')")
    assert is_served(db, "a")
    wait_until(lambda: used(db) == (one_table, 0), "the host's copy to go")


def test_the_host_gives_up_what_was_used_longest_ago(tiered):
    db = tiered("2MB", "3MB")
    assert all(prewarm(db, table) for table in "abc")
    device, host = used(db)
    assert device <= 2 * MEGABYTE and host <= 3 * MEGABYTE
    held = dict(db.rows("SELECT relname, min(blocks) FROM pg_stat_millrace_cache GROUP BY 1"))
    total = dict(db.rows("SELECT relname, sum(bytes) FROM pg_stat_millrace_cache GROUP BY 1"))
    assert int(held["b"]) == int(held["c"]) == db.blocks("b") and int(total.get("a", 0)) < int(total["b"])
    for table in "abc":
        db.compare(QUERY.format(table))
