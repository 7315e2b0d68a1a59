"""A coordinator and two postgres_fdw shards, set up by the SQL of docs/sharding.md."""

from contextlib import ExitStack

import pytest

from harness.fixtures import start_cluster
from harness.manual import sql_blocks
from harness.routes import make_cold, make_visible
from harness.session import Session, difference

BY_SHOP = "SELECT shop, count(*), sum(price), avg(price), max(id) FROM {} WHERE price > 1 GROUP BY shop"
TOTALS = "SELECT scans, fallback_scans, direct_blocks + host_blocks + bounced_blocks + cached_blocks"


@pytest.fixture(scope="module")
def servers(pytestconfig):
    """Sessions on the coordinator and on the shards, with nothing forced."""
    with ExitStack() as stack:
        coordinator, *shards = (start_cluster(stack, pytestconfig, None) for _ in range(3))
        coordinator.stop()
        coordinator.start({"shared_preload_libraries": ""}, wait_for_engine=False)
        coordinator.psql("DROP EXTENSION pg_millrace")
        for block in sql_blocks("sharding"):
            for number, shard in enumerate(shards, 1):
                block = block.replace(f"shard{number}.example.com", str(shard.socket_directory))
            assert "example.com" not in block
            for server in {"-- On each shard": shards, "-- On the coordinator": [coordinator]}[block.splitlines()[0]]:
                server.psql(block)
        coordinator.psql("CREATE TABLE whole AS TABLE sales")
        sessions = [stack.enter_context(Session(server)) for server in (coordinator, *shards)]
        for shard in sessions[1:]:
            make_visible(shard, "sales")
        yield sessions


@pytest.fixture
def coordinator(servers):
    return servers[0]


@pytest.fixture
def shards(servers):
    for shard in servers[1:]:
        shard.execute("SELECT pg_stat_millrace_reset(), millrace_evict('sales')")
    return servers[1:]


def compare(coordinator, template):
    """Asserts that the shards give what a local copy of their rows does."""
    sharded, local = (coordinator.outcome(template.format(table)) for table in ("sales", "whole"))
    assert local.rows and difference(sharded, local) is None


def remote_scans(coordinator, template):
    plan = coordinator.explain(template.format("sales"), analyze=False)
    return [node for node in plan.nodes if node["Node Type"] == "Foreign Scan"]


def assert_scanned_in_engines(shards, times=1):
    for shard in shards:
        expected = (str(times), "0", str(times * shard.blocks("sales")))
        assert shard.rows(f"{TOTALS} FROM pg_stat_millrace_tables") == [expected]


@pytest.mark.parametrize(
    "template", [BY_SHOP, "SELECT sum(n) FROM (SELECT count(*) AS n FROM {} GROUP BY shop) AS by_shop"]
)
def test_aggregates_run_in_the_shards_engines_at_once(coordinator, shards, template):
    scans = remote_scans(coordinator, template)
    assert [(node["Async Capable"], node["Relations"].split()[0]) for node in scans] == [(True, "Aggregate")] * 2
    for shard in shards:
        make_cold(shard, "sales")
    compare(coordinator, template)
    assert_scanned_in_engines(shards)
    for shard in shards:
        assert int(shard.value("SELECT direct_blocks FROM pg_stat_millrace_tables")) == shard.blocks("sales")


@pytest.mark.parametrize(
    ("outputs", "partitionwise", "at_once"), [("*", "on", True), ("avg(id)", "off", True), ("avg(id)", "on", False)]
)
def test_filters_run_in_the_shards_engines(coordinator, shards, outputs, partitionwise, at_once):
    template = f"SELECT {outputs} FROM {{}} WHERE price < 0.2"
    with coordinator.using({"enable_partitionwise_aggregate": partitionwise}):
        assert [node["Async Capable"] for node in remote_scans(coordinator, template)] == [at_once] * 2
        compare(coordinator, template)
    assert_scanned_in_engines(shards)


def test_a_remote_scan_can_start_again(coordinator, shards):
    # More rows than one fetch brings, and a condition that is checked locally, make postgres_fdw rewind its cursor.
    template = "SELECT (SELECT count(*) FROM {} WHERE price < 3 AND id::text > g::text) FROM generate_series(1, 2) AS g"
    compare(coordinator, template)
    assert_scanned_in_engines(shards, times=2)


def test_a_write_is_seen_past_the_shards_caches(coordinator, shards):
    for shard in shards:
        shard.execute("SELECT millrace_prewarm('sales')")
    compare(coordinator, BY_SHOP)
    assert all(int(shard.value("SELECT cached_blocks FROM pg_stat_millrace_tables")) > 0 for shard in shards)
    coordinator.execute("BEGIN")
    try:
        for table in ("sales", "whole"):
            coordinator.execute(f"UPDATE {table} SET price = price + 1 WHERE id > 199900")
        compare(coordinator, BY_SHOP)
    finally:
        coordinator.execute("ROLLBACK")
        for shard in shards:
            make_visible(shard, "sales")
