"""When the journal cannot help, scans go by the visibility map, say why, and recover. It holds nothing back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import wait_until
from harness.session import Session
from journal.staging import Live, judge, without
from races.staging import BLOCKS, CHANGES

WORKER = "FROM pg_stat_activity WHERE backend_type = 'pg_millrace {}'"


def recovers(live):
    def is_served():
        live.scan().check()
        live.writer.execute("UPDATE t SET v = v + 1 WHERE id = -1")
        plan = live.scan().check()
        return plan.cached > 0 and not plan.journal_fallback

    wait_until(is_served, "the journal")
    live.await_patch()
    live.scan().check()
    live.served()


def reason_in_view(live):
    return live.admin.value("SELECT last_fallback_reason FROM pg_stat_millrace_journal_tables WHERE relname = 't'")


def test_a_bulk_update_outgrows_the_journal(live_on):
    live = live_on({"millrace.journal_size": "64kB"})
    live.grow(1000, 30000)
    live.fill()
    live.writer.execute("BEGIN; UPDATE t SET v = 0 WHERE id % 3 = 0")
    live.write_wal()
    wait_until(lambda: live.admin.value("SELECT tables FROM pg_stat_millrace_journal") == "0", "the follower")
    assert "journal_size" in live.scan().check().journal_fallback and "journal_size" in reason_in_view(live)
    assert live.admin.rows("SELECT bytes, byte_limit FROM pg_stat_millrace_journal") == [("0", "65536")]
    live.writer.execute("COMMIT")
    recovers(live)


def test_the_follower_is_killed(live):
    live.fill()
    live.admin.execute(f"SELECT pg_terminate_backend(pid, 5000) {WORKER.format('follower')}")
    live.served()
    live.writer.execute(CHANGES["update"])
    reason = live.scan().check().journal_fallback
    assert "not running" in reason or "has missed" in reason
    recovers(live)


def test_the_keeper_is_killed(live):
    live.fill()
    live.writer.execute(CHANGES["update"])
    live.await_patch()
    assert live.admin.rows(f"SELECT pg_terminate_backend(pid, 5000) {WORKER.format('keeper')}")
    recovers(live)


def test_scans_do_without_a_keeper(live):
    live.fill()
    with live.halted("keeper"):
        live.writer.execute("DELETE FROM t WHERE id % 20 = 0")
        wait_until(lambda: live.scan().check().cached == BLOCKS, "a scan to fill it again")


@pytest.mark.parametrize("chunk_size", ["8MB", "1MB"])
def test_a_range_that_cannot_be_filled_again_is_given_up(live, chunk_size):
    live.grow(1000, 40000)
    live.reader.set({"millrace.chunk_size": chunk_size})
    live.fill()
    with live.halted("keeper"):
        live.writer.execute("DELETE FROM t WHERE id > 5000")
        live.vacuum()
    live.await_patch()
    recovers(live)


def test_prewarm_waits_for_a_follower_that_is_behind(live):
    live.fill()
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'Extension' AND query LIKE 'SELECT millrace_prewarm%'"
    with ThreadPoolExecutor() as pool, live.halted("follower"):
        live.writer.execute("CREATE TABLE loaded AS SELECT repeat('x', 1000) FROM generate_series(1, 7000)")
        cached = pool.submit(live.writer.value, "SELECT millrace_prewarm('loaded')")
        wait_until(lambda: live.admin.rows(waiting), "the wait")
    assert int(cached.result()) == live.admin.blocks("loaded")


def test_the_wal_is_recycled_beneath_the_follower(live_on):
    live = live_on({"min_wal_size": "32MB"})
    live.fill()
    with live.halted("follower"):
        live.writer.execute(CHANGES["update"])
        first = live.admin.value("SELECT pg_walfile_name(pg_current_wal_lsn())")
        for _ in range(2):
            live.admin.execute("SELECT txid_current(), pg_switch_wal(); CHECKPOINT")
        assert not live.admin.rows("SELECT FROM pg_ls_waldir() WHERE name = %s", [first])
        assert "behind" in live.scan().check().journal_fallback and "behind" in reason_in_view(live)
        assert int(live.admin.value("SELECT lag_bytes FROM pg_stat_millrace_journal")) > 16 << 20
    recovers(live)


@without("gaps")
def test_the_follower_meets_recycled_wal(live_on, omission):
    live = live_on({"min_wal_size": "32MB", "millrace.test_omit": omission})
    live.fill()
    with live.halted("follower"):
        live.writer.execute(CHANGES["update"])
        for _ in range(2):
            live.admin.execute("SELECT txid_current(), pg_switch_wal(); CHECKPOINT")
    live.await_follower()
    judge(live.scan(), omission, cached=0)


def test_a_record_that_is_cut_by_the_end_of_the_wal(live):
    live.fill()
    live.writer.execute(CHANGES["update"])
    live.await_patch()
    with live.halted("follower"):
        live.writer.execute("BEGIN; SELECT pg_logical_emit_message(false, 'long', repeat('x', 1500000))")
        assert 0 < int(live.admin.value("SELECT lag_bytes FROM pg_stat_millrace_journal")) < 1500000
        live.served()
    live.served()
    live.writer.execute(f"{CHANGES['insert']}; COMMIT")
    live.await_patch()
    live.served()


def test_xids_wrap_around(live_on, connect):
    server = live_on({}).reader.cluster
    server.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
    server.run("vacuumdb", "--all", "--freeze", "--quiet")
    server.stop()
    first = 2**32 - 40
    (server.data / "pg_xact/0FFF").write_bytes(bytes(262144))
    (server.data / "pg_xact/0FFF").chmod(0o666)
    server.run("pg_resetwal", f"--next-transaction-id={first}", f"--oldest-transaction-id={first}", server.data)
    server.start()
    live = Live(connect(server), connect)
    live.fill()
    live.admin.execute("BEGIN; DELETE FROM t WHERE id = 1")
    with live.old_snapshot():
        assert int(live.admin.value("SELECT txid_current()")) < 2**32
        while int(live.writer.value("SELECT txid_current()")) < 2**32 + 5:
            pass
        live.writer.execute(CHANGES["update"])
        live.admin.execute("COMMIT")
        live.await_patch()
        live.served(but=2)
    live.served()


@pytest.mark.parametrize("setting", [{"millrace.use_journal": "off"}, {"millrace.journal_size": 0}])
def test_it_can_be_turned_off(live_on, setting):
    live = live_on(setting)
    live.fill()
    live.writer.execute(CHANGES["update"])
    assert live.scan().check(journal_fallback="", fresh=0).cached < BLOCKS
    assert live.admin.rows("SELECT state, tables FROM pg_stat_millrace_journal") == [("off", "0")]


def test_it_needs_no_more_than_minimal_wal(live_on):
    live = live_on({"wal_level": "minimal", "max_wal_senders": 0})
    live.reader.execute("BEGIN; TRUNCATE t")
    live.copy_frozen(-5, 300)
    live.reader.execute("COMMIT")
    live.fill()
    recovers(live)


def test_its_workers_hold_back_no_vacuum(live):
    live.fill()
    live.writer.execute(CHANGES["delete"])
    live.await_patch()
    live.vacuum()
    assert not live.admin.rows("SELECT FROM pg_replication_slots")


def test_a_keeper_leaves_a_database_that_is_wanted(cluster):
    cluster.create_database("busy")
    with Session(cluster, database="busy") as db:
        db.execute("CREATE TABLE t AS SELECT generate_series(1, 999) AS n")
        db.execute("SELECT millrace_prewarm('t')")
        db.execute("DELETE FROM t WHERE n = 1")
        wait_until(lambda: db.rows(f"SELECT {WORKER.format('keeper')} AND datname = 'busy'"), "a keeper")
    cluster.psql("SET statement_timeout = '3s'; CREATE DATABASE copied TEMPLATE busy; DROP DATABASE busy")


def test_a_keeper_ignores_transaction_timeout(live_on):
    live = live_on({})
    if not live.admin.rows("SELECT FROM pg_settings WHERE name = 'transaction_timeout'"):
        pytest.skip("transaction_timeout came with PostgreSQL 17")
    live.grow(1000, 30000)
    live.fill()
    live.admin.execute(f"ALTER DATABASE {live.admin.value('SELECT current_database()')} SET transaction_timeout = 1")
    live.writer.execute("DELETE FROM t WHERE id % 5 = 0")
    patched = "SELECT FROM pg_stat_millrace_journal_tables WHERE relname = 't' AND pending = 0 AND bytes > 0"
    wait_until(lambda: live.admin.rows(patched), "a patch")
    assert "transaction timeout" not in live.reader.cluster.log()


def test_an_owner_may_drop_a_database_by_force(cluster):
    cluster.create_database("owned")
    cluster.psql("CREATE ROLE owner LOGIN; ALTER DATABASE owned OWNER TO owner")
    with Session(cluster, database="owned") as db:
        db.execute("CREATE TABLE t AS SELECT generate_series(1, 999) AS n")
        db.execute("SELECT millrace_prewarm('t')")
        db.execute("DELETE FROM t WHERE n = 1")
        wait_until(lambda: db.rows("SELECT FROM pg_stat_millrace_journal_tables WHERE bytes > pending"), "a change")
        wait_until(lambda: db.rows("SELECT FROM pg_stat_millrace_journal_tables WHERE pending = 0"), "a patch")
    clients = "SELECT count(*) FROM pg_stat_activity WHERE datname = 'owned' AND backend_type = 'client backend'"
    wait_until(lambda: cluster.psql(clients) == "0", "the superuser to leave")
    with Session(cluster, user="owner") as db:
        db.execute("DROP DATABASE owned WITH (FORCE)")
