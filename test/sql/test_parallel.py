"""Parallel workers sharing one job, and partitioned tables."""

import pytest

from harness.plan import AGGREGATE, JOIN, SCAN
from harness.routes import compare_routes, make_visible
from harness.session import PARALLEL

pytestmark = pytest.mark.usefixtures("star")

QUERIES = [
    ("SELECT id, note FROM {} WHERE units = 3", SCAN),
    ("SELECT count(*), sum(price), avg(units), max(day) FROM {} WHERE paid", AGGREGATE),
    ("SELECT code, units, sum(price), stddev(item) FROM {} GROUP BY 1, 2", AGGREGATE),
    ("SELECT id, name FROM {} JOIN shops USING (shop) WHERE units = 3", JOIN),
    ("SELECT region, sum(price) FROM {} LEFT JOIN shops USING (shop) GROUP BY 1", AGGREGATE),
    ("SELECT sum(price * CASE WHEN id % 50 = 0 THEN 1e35 ELSE 1 END) FROM {} JOIN shops USING (shop)", AGGREGATE),
]


@pytest.fixture(scope="module", autouse=True)
def parts(module_db, star):
    """The rows of sales, in partitions whose columns lie at different attribute numbers."""
    module_db.execute("""
        CREATE TABLE parts (LIKE sales) PARTITION BY RANGE (id);
        CREATE TABLE parts_1 PARTITION OF parts FOR VALUES FROM (0) TO (7000);
        CREATE TABLE parts_2 (paid bool, note text, gone int8, code char(8), day date, weight float8,
                              price numeric(10, 2), units int2, item int8, shop int, id int);
        ALTER TABLE parts_2 DROP gone;
        ALTER TABLE parts ATTACH PARTITION parts_2 FOR VALUES FROM (7000) TO (14000);
        CREATE TABLE parts_3 PARTITION OF parts FOR VALUES FROM (14000) TO (30000) PARTITION BY HASH (item);
        CREATE TABLE parts_3a PARTITION OF parts_3 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE parts_3b PARTITION OF parts_3 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE parts_empty PARTITION OF parts DEFAULT;
        INSERT INTO parts TABLE sales""")
    make_visible(module_db, "parts")


@pytest.mark.parametrize("leader", ["on", "off"])
@pytest.mark.parametrize(("sql", "node"), QUERIES)
def test_workers_share_the_blocks(db, sql, node, leader):
    db.set({**PARALLEL, "parallel_leader_participation": leader, "millrace.chunk_size": "32kB"})
    host, direct = compare_routes(db, sql.format("sales"), node, "sales", routes=("host", "direct"))
    assert host.workers > 0
    assert host.only(node).blocks == direct.only(node).blocks == db.blocks("sales")


@pytest.mark.parametrize(("sql", "node"), QUERIES)
def test_a_parallel_plan_that_gets_no_workers(db, sql, node):
    db.set({**PARALLEL, "max_parallel_workers": 0})
    assert db.compare(sql.format("sales"), node).only(node).blocks == db.blocks("sales")


@pytest.mark.parametrize(("sql", "node"), QUERIES)
def test_a_serial_plan_inside_a_worker(db, sql, node):
    name = "debug_parallel_query" if db.connection.info.server_version >= 160000 else "force_parallel_mode"
    db.set({name: "on", "max_parallel_workers_per_gather": 1, "min_parallel_table_scan_size": "1TB"})
    plan = db.compare(sql.format("sales"), node)
    assert plan.workers == 1 and plan.only(node).blocks == db.blocks("sales")


def test_an_error_in_a_worker(db):
    db.set({**PARALLEL, "parallel_leader_participation": "off"})
    db.compare("SELECT sum(1 / (id - 15000)) FROM sales", AGGREGATE, error="22012")
    db.compare("SELECT sum(id) FROM sales", AGGREGATE)


def test_workers_stopped_by_a_limit(db):
    db.set({**PARALLEL, "millrace.chunk_size": 1})
    db.compare("SELECT units FROM sales WHERE units = 3 LIMIT 5", SCAN)


def test_rescan_of_a_gather(db):
    db.set({**PARALLEL, "enable_material": "off"})
    inner = "SELECT units, count(*) FROM sales GROUP BY 1"
    db.compare(f"SELECT * FROM (VALUES (1), (2), (3)) AS v LEFT JOIN ({inner}) AS q ON true", AGGREGATE)


def test_an_initplan_reaches_the_workers(db):
    db.set(PARALLEL)
    db.compare("SELECT count(*) FROM sales WHERE price > (SELECT avg(rent) FROM shops)", AGGREGATE)


@pytest.mark.parametrize("settings", [{}, PARALLEL, {"enable_partitionwise_aggregate": "on"}], ids=str)
@pytest.mark.parametrize(("sql", "node"), QUERIES)
def test_partitions(db, sql, node, settings):
    db.set(settings)
    for plan in compare_routes(db, sql.format("parts"), node, "parts"):
        assert plan.only(node).blocks == sum(db.blocks(f"parts_{name}") for name in ("1", "2", "3a", "3b"))


def test_system_columns_and_whole_rows_of_partitions(db):
    db.compare("SELECT tableoid::regclass, ctid, id FROM parts WHERE shop = 11", SCAN)
    db.compare("SELECT parts FROM parts WHERE shop = 11")
    db.compare("SELECT tableoid, count(*) FROM parts GROUP BY 1")


@pytest.mark.parametrize(("columns", "node"), [("note", SCAN), ("sum(price)", AGGREGATE)])
def test_pruning(db, columns, node):
    db.set({"plan_cache_mode": "force_generic_plan"})
    sql = f"SELECT {columns} FROM parts WHERE id = "
    assert db.compare(sql + "8000", node).blocks == db.blocks("parts_2")
    assert db.compare(sql + "(SELECT 8000)", node).blocks == db.blocks("parts_2")
    db.execute(f"PREPARE q (int) AS {sql} $1")
    for key, partition in ((5, "parts_1"), (8000, "parts_2")):
        assert db.rows(f"EXECUTE q ({key})") == db.expected(f"{sql}{key}").rows
        assert db.explain(f"EXECUTE q ({key})").blocks == db.blocks(partition)


def test_partitioned_inner_side(db):
    db.compare("SELECT sum(p.price) FROM sales AS s JOIN parts AS p ON p.id = s.shop * 150 WHERE p.paid", AGGREGATE)


def test_inheritance(db):
    db.execute("""
        CREATE TABLE parent AS SELECT id, price FROM sales WHERE id < 5000;
        CREATE TABLE child (extra text, price numeric(10, 2), id int);
        ALTER TABLE child INHERIT parent;
        INSERT INTO child SELECT note, price, id FROM sales WHERE id >= 5000""")
    assert db.compare("SELECT id FROM parent WHERE price < 0", SCAN).blocks == db.blocks("parent") + db.blocks("child")
    assert db.compare("SELECT sum(price) FROM ONLY parent", AGGREGATE).blocks == db.blocks("parent")
