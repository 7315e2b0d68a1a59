"""Settings are checked, are the right people's to change, and bound what the engine takes."""

import os
import re
from pathlib import Path

import psycopg
import pytest

from harness.cluster import wait_until
from harness.plan import AGGREGATE
from harness.routes import make_visible

ENGINE_SETTINGS = ["device", "gpu", "threads", "cache_size", "host_cache_size", "max_query_memory"]


def engine(db, columns):
    [row] = db.rows(f"SELECT {columns} FROM pg_stat_millrace_device")
    return row


def change(server, settings):
    before = server.engine_pid()
    server.reload(settings)
    server.wait_for_engine(other_than=before)


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("device", "gpu", "Available values: auto, "),
        ("transport", "dma", "Available values: auto, p2p, cufile, direct, buffered"),
        ("cache_size", "8", 'Write a unit, as in "8GB"'),
        ("max_query_memory", "4", 'Write a unit, as in "4GB"'),
        ("cache_size", "8G", "Valid units"),
        ("cache_size", "-2", "valid range"),
        ("chunk_size", "0", "valid range"),
        ("chunk_size", "2GB", "valid range"),
        ("work_mem", "1kB", "valid range"),
        ("threads", "-1", "(0 .. 256)"),
        ("gpu", "-1", "(0 .. 1023)"),
        ("enabled", "maybe", "Boolean"),
    ],
)
def test_a_bad_value_is_refused_with_advice(db, name, value, advice):
    with pytest.raises(psycopg.errors.InvalidParameterValue) as refusal:
        db.execute(f"ALTER SYSTEM SET millrace.{name} = '{value}'")
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    "command", ["SET", "ALTER SYSTEM SET", "ALTER ROLE CURRENT_USER SET", "ALTER DATABASE template1 SET"]
)
def test_a_value_out_of_range_gets_a_hint(db, command):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="valid range") as refusal:
        db.execute(f"{command} Millrace.Work_Mem = 1")
    assert "at least 64kB" in refusal.value.diag.message_hint


def test_every_number_has_a_hint(db):
    numbers = db.rows("SELECT name, min_val FROM pg_settings WHERE name LIKE 'millrace.%' AND vartype = 'integer'")
    assert len(numbers) >= 8
    for name, least in numbers:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="valid range") as refusal:
            db.execute(f"ALTER SYSTEM SET {name} = {int(least) - 1}")
        assert refusal.value.diag.message_hint, name


def test_a_misspelt_name_is_refused(db):
    with pytest.raises(psycopg.errors.InvalidName, match="reserved prefix"):
        db.execute("SET millrace.enable = off")


def test_no_connection_can_change_the_engine(db):
    for name in ENGINE_SETTINGS:
        with pytest.raises(psycopg.errors.CantChangeRuntimeParam):
            db.execute(f"SET millrace.{name} TO DEFAULT")


def test_threads_follow_the_cores_allowed_unless_they_are_set(new_cluster, connect):
    def workers():
        tasks = Path(f"/proc/{server.engine_pid()}/task").iterdir()
        return [(task / "comm").read_text() for task in tasks].count("millrace worker\n")

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        server = new_cluster({"millrace.device": "cpu"})
    finally:
        os.sched_setaffinity(0, cores)
    db = connect(server)
    assert engine(db, "threads") == ("1",) and workers() == 1
    change(server, {"millrace.threads": 3})
    assert engine(db, "threads") == ("3",) and workers() == 3


def test_memory_stays_within_its_caps(new_cluster, connect):
    server = new_cluster({"millrace.cache_size": "256kB", "millrace.max_query_memory": "2MB"})
    db = connect(server)
    db.execute("CREATE TABLE t AS SELECT g AS id, md5(g::text) AS v FROM generate_series(1, 60000) AS g")
    make_visible(db, "t")
    db.set({"millrace.work_mem": "1GB"})
    assert engine(db, "cache_limit, query_limit") == (str(256 << 10), str(2 << 20))

    assert int(db.value("SELECT millrace_prewarm('t')")) < db.blocks("t")
    db.execute("BEGIN; DECLARE c CURSOR FOR SELECT v, count(*) FROM t GROUP BY v; FETCH c")
    assert engine(db, "cache_bytes <= cache_limit, query_bytes <= query_limit") == ("t", "t")
    db.execute("COMMIT")
    db.compare("SELECT v, count(*) FROM t GROUP BY v", AGGREGATE)

    join = "SELECT count(*), max(b.v) FROM t AS a JOIN t AS b USING (id)"
    assert not db.compare(join).only(AGGREGATE).in_engine
    change(server, {"millrace.max_query_memory": "64MB"})
    db.compare(join, AGGREGATE)
    change(server, {"millrace.max_query_memory": 0})
    db.compare(join)


def test_a_gpu_that_is_not_there(new_cluster, connect):
    server = new_cluster({"millrace.device": "auto", "millrace.gpu": 1000})
    db = connect(server)
    device, remark = engine(db, "device, remark")
    assert device == "cpu" and re.search("no CUDA support|driver is not installed|millrace.gpu is 1000", remark)
    server.reload({"millrace.device": "cuda"})
    wait_until(lambda: f"could not start the pg_millrace engine: {remark}" in server.log(), "the engine to refuse")
