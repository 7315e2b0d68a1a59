"""millrace_check() finds what is wrong with an installation, and says what to do about it."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.cluster import wait_until
from harness.routes import make_cold, make_visible


class Finding(NamedTuple):
    item: str
    subject: str | None
    status: str
    finding: str
    remedy: str | None


def check(db, item=None, subject=None, arguments=""):
    findings = [Finding(*row) for row in db.rows(f"SELECT * FROM millrace_check({arguments})")]
    for each in findings:
        assert each.status in ("ok", "note", "warning") and each.finding, each
        assert (each.status == "ok") == (each.remedy is None), each
    return [each for each in findings if item in (None, each.item) and subject in (None, each.subject)]


def test_a_sound_installation(db):
    db.set({"millrace.force": "off"})
    findings = check(db)
    items = ["engine", "device", "driver", "module", "file system", "PCIe path", "transport"]
    assert list(dict.fromkeys(each.item for each in findings)) == items
    assert findings[0].status == "ok" and str(db.cluster.engine_pid()) in findings[0].finding
    [(device, name, remark)] = db.rows("SELECT device, name, remark FROM pg_stat_millrace_device")
    assert (name if device == "cuda" else remark or "millrace.device") in findings[1].finding
    assert ("not loaded" in findings[3].finding) != Path("/dev/millrace").exists()


def test_the_file_system_is_the_one_that_linux_names(db):
    command = ["findmnt", "--noheadings", "--output=FSTYPE", "--target", db.cluster.data]
    expected = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]
    [finding] = check(db, "file system", "pg_default")
    assert finding.finding.startswith(f"{expected} on ")


def test_each_tablespace_gets_a_transport_and_the_reasons(db, numbers):
    db.execute(f"CREATE TABLESPACE spare LOCATION '{db.cluster.make_directory(db.cluster.directory / 'spare')}'")
    try:
        [finding] = check(db, "transport", "spare")
        assert "no table there" in finding.finding
        db.execute("ALTER TABLE t SET TABLESPACE spare")
        verdicts = db.rows("SELECT * FROM millrace_transports('t')")
        *passed_over, taken = check(db, "transport", "spare")
        transport, _, chosen, _ = verdicts[len(passed_over)]
        assert chosen == "t" and taken.status == "ok" and f"by {transport}" in taken.finding
        for finding, (transport, _, _, detail) in zip(passed_over, verdicts, strict=False):
            assert finding.finding.startswith(transport) and finding.finding.endswith(detail)
    finally:
        db.execute("DROP TABLE t")
        db.execute("DROP TABLESPACE spare")


def test_a_transport_is_called_usable_exactly_if_it_serves(db, numbers):
    verdicts = db.rows("SELECT transport, usable, detail FROM millrace_transports('t')")
    assert [name for name, _, _ in verdicts] == ["p2p", "cufile", "direct", "buffered"]
    for name, usable, detail in verdicts:
        db.set({"millrace.transport": name})
        make_cold(db, "t")
        if usable == "t":
            assert db.explain("SELECT count(*) FROM t").transports == {name}
        else:
            assert detail in db.outcome("SELECT count(*) FROM t").message
            assert [each.status for each in check(db, "transport", "pg_default")].count("warning") == 1


def test_large_tables_that_need_vacuum_are_named(db, numbers):
    def named(size):
        return check(db, "visibility", "t", str(size))

    assert named(0) == []
    db.execute("UPDATE t SET v = 0 WHERE id % 50 = 0")
    size = int(db.value("SELECT pg_relation_size('t')"))
    [finding] = named(size)
    assert f"of its {db.blocks('t')} blocks" in finding.finding and "VACUUM t." in finding.remedy
    assert named(size + 1) == []
    wait_until(lambda: db.execute("VACUUM t") or not named(0), "the remedy to work")


def test_small_partitions_count_together(db):
    db.execute("CREATE TABLE t (v int) PARTITION BY HASH (v)")
    db.execute("CREATE TABLE middle PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0) PARTITION BY HASH (v)")
    for n in range(10):
        db.execute(f"CREATE TABLE p{n} PARTITION OF middle FOR VALUES WITH (MODULUS 10, REMAINDER {n})")
    db.execute("INSERT INTO t SELECT generate_series(1, 30000)")
    size = int(db.value("SELECT sum(pg_relation_size(relid)) FROM pg_partition_tree('t')"))

    def named(least):
        return [each.subject for each in check(db, "visibility", arguments=str(least)) if "." not in each.subject]

    assert (named(size + 1), named(size), named(0)) == ([], ["t"], ["t"])
    make_visible(db, "t")
    db.execute("DELETE FROM p3")
    assert (named(size), named(0)) == ([], ["p3"])


def test_it_does_not_wait_for_a_lock(db, connect, numbers):
    connect().execute("BEGIN; LOCK t")
    db.set({"lock_timeout": "1ms"})
    assert check(db, "transport", "pg_default")


@pytest.mark.parametrize(("name", "value"), [("millrace.enabled", "off"), ("millrace.force", "on")])
def test_a_setting_that_does_harm_is_named(db, name, value):
    db.set({"millrace.force": "off", name: value})
    assert [each.subject for each in check(db, "setting")] == [name]


def test_unworkable_limits_on_memory_are_named(new_cluster, connect):
    limits = {"millrace.max_query_memory": "64kB", "millrace.cache_size": "1900GB"}
    db = connect(new_cluster(limits))
    db.set({"millrace.force": "off"})
    assert [each.subject for each in check(db, "setting")] == list(limits)


def test_an_engine_that_cannot_start(new_cluster, connect):
    server = new_cluster()
    db = connect(server)
    db.set({"millrace.force": "off"})
    server.reload({"millrace.device": "cuda", "millrace.gpu": 1000})
    wait_until(lambda: "could not start the pg_millrace engine" in server.log(), "the engine to fail")
    wait_until(lambda: any(each.status == "warning" for each in check(db, "engine")), "the finding")
    assert check(db, "file system") and db.outcome("SELECT millrace_transports('pg_class')").sqlstate == "55000"

    server.stop()
    server.start({"max_worker_processes": 0}, wait_for_engine=False)
    assert "max_worker_processes" in server.psql("SELECT remedy FROM millrace_check() WHERE item = 'engine'")


def test_only_logged_heaps_have_transports(db):
    db.execute("CREATE TEMP TABLE a (); CREATE UNLOGGED TABLE b (); CREATE TABLE c (v int) PARTITION BY LIST (v)")
    for name in ("a", "b", "c", "pg_tables", "pg_class_oid_index"):
        assert db.outcome(f"SELECT millrace_transports('{name}')").sqlstate == "42809"


def test_it_is_for_monitors(db, connect):
    db.execute("CREATE ROLE checker LOGIN")
    checker = connect(user="checker")
    calls = ["SELECT millrace_check()", "SELECT millrace_transports('pg_class')"]
    assert [checker.outcome(sql).sqlstate for sql in calls] == ["42501"] * 2
    db.execute("GRANT pg_monitor TO checker")
    assert [checker.outcome(sql).sqlstate for sql in calls] == [None] * 2
