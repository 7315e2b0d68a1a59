"""Hash joins fused into the scan."""

import pytest

from harness.plan import AGGREGATE, JOIN, SCAN
from harness.routes import compare_routes, make_visible
from harness.session import PARALLEL

pytestmark = pytest.mark.usefixtures("star")

KINDS = {
    "inner": "JOIN {inner} AS d ON {on}",
    "left": "LEFT JOIN {inner} AS d ON {on}",
    "semi": "WHERE EXISTS (SELECT FROM {inner} AS d WHERE {on})",
    "anti": "WHERE NOT EXISTS (SELECT FROM {inner} AS d WHERE {on})",
}


def queries(kind, inner, on, column, outer="sales"):
    """One join, giving rows and under an aggregate, with the node that should run each."""
    tail = f"FROM {outer} AS s " + KINDS[kind].format(inner=inner, on=on)
    column, keyword = (column, "WHERE") if kind in ("inner", "left") else ("s.units", "AND")
    return [
        (f"SELECT s.id, {column} {tail} {keyword} s.item < 9", JOIN),
        (f"SELECT {column}, count(*), sum(s.price) {tail} GROUP BY 1", AGGREGATE),
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("inner", "on", "column"),
    [
        pytest.param("shops", "s.shop = d.shop", "d.name", id="unique"),
        pytest.param("items", "s.item = d.item", "d.variant", id="duplicates"),
        pytest.param("items", "s.item = d.item AND s.code = d.code", "d.note", id="two keys"),
        pytest.param("items", "s.note = d.note", "d.code", id="text key"),
        pytest.param("shops", "s.price = d.rent", "d.rent", id="numeric key"),
        pytest.param("shops", "s.id % 200 = d.shop + 1", "d.region", id="expression keys"),
        pytest.param("items", "s.item = d.item AND d.variant > s.shop", "d.variant", id="residual"),
        pytest.param("(SELECT generate_series(5, 60) AS n)", "s.shop = d.n", "d.n", id="function"),
        pytest.param("(SELECT item, count(*) FROM items GROUP BY 1)", "s.item = d.item", "d.count", id="aggregate"),
    ],
)
def test_join(db, kind, inner, on, column):
    for sql, node in queries(kind, inner, on, column):
        for plan in compare_routes(db, sql, node, "sales", routes=("direct", "cached")):
            assert plan.joins_in_backend() == 0 and plan.rechecked == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("settings", [{}, PARALLEL], ids=["serial", "parallel"])
def test_an_empty_inner_side_ends_a_join_that_needs_a_match(db, kind, settings):
    db.set(settings)
    for sql, node in queries(kind, "shops", "s.shop = d.shop AND d.region = 9", "d.name"):
        assert db.compare(sql, node).only(node).blocks == (0 if kind in ("inner", "semi") else db.blocks("sales"))


def test_an_inner_key_after_a_null_one_is_not_evaluated(db):
    db.execute("CREATE TABLE codes AS SELECT * FROM (VALUES (11, '2'), (NULL, 'n/a')) AS v (shop, units)")
    db.execute("ANALYZE codes")
    sql = "SELECT count(*) FROM sales AS s JOIN codes AS c ON s.shop = c.shop AND s.units = c.units::int"
    with db.using({"enable_mergejoin": "off", "enable_nestloop": "off"}):
        db.compare(sql, AGGREGATE)


@pytest.mark.parametrize("settings", [{}, PARALLEL], ids=["serial", "parallel"])
@pytest.mark.parametrize("condition", ["day < current_date - 30", "id > 9000 AND rent > (SELECT 90)"])
def test_the_inner_side_is_built_once_though_a_late_value_is_unset(db, condition, settings):
    db.set(settings)
    for targets, node in (("id, name", JOIN), ("count(name), sum(price)", AGGREGATE)):
        plan = db.compare(f"SELECT {targets} FROM sales JOIN shops USING (shop) WHERE {condition}", node)
        [table] = [each for each in plan.nodes if each["Node Type"] == "Hash"]
        assert plan.only(node).rechecked == 0 and plan.only(node).blocks == db.blocks("sales")
        assert (table["Actual Loops"], table["Plans"][-1]["Actual Loops"]) == (0, 1), plan


@pytest.mark.parametrize("chunk_size", [1, "4MB"])
@pytest.mark.parametrize(
    "joins",
    [
        "JOIN shops USING (shop) JOIN items USING (item) JOIN regions USING (region)",
        "LEFT JOIN shops USING (shop) LEFT JOIN regions USING (region) JOIN items USING (item)",
        "LEFT JOIN (shops JOIN regions USING (region)) USING (shop)",
        "LEFT JOIN shops USING (shop) LEFT JOIN regions USING (region) WHERE title IS NULL OR rent > price",
        "JOIN shops USING (shop) JOIN regions USING (region) WHERE item IN (SELECT item FROM items)"
        " AND NOT EXISTS (SELECT FROM items WHERE variant = id)",
    ],
)
def test_several_joins(db, joins, chunk_size):
    db.set({"millrace.chunk_size": chunk_size})
    sql = f"SELECT title, count(*), sum(price * rent) FROM sales {joins} GROUP BY 1"
    assert db.compare(sql, AGGREGATE).joins_in_backend() == 0
    db.compare(f"SELECT id, name, title FROM sales {joins}", JOIN)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*), count(name), count(id) FROM sales FULL JOIN shops USING (shop)",
        "SELECT count(*), count(id) FROM sales RIGHT JOIN shops USING (shop)",
        "SELECT count(*) FROM sales JOIN regions ON units < region",
        "SELECT count(*) FROM sales WHERE shop NOT IN (SELECT shop FROM shops)",
        "SELECT count(*) FROM sales JOIN shops USING (shop) WHERE name || note ~ '1.*2'",
        "SELECT k, count(*) FROM sales LEFT JOIN (SELECT shop, coalesce(region, 7) AS k FROM shops) q USING (shop)"
        " GROUP BY k",
        "SELECT id, one FROM sales LEFT JOIN (SELECT shop, 1 AS one FROM shops) AS q USING (shop) WHERE units = 1",
        "SELECT count(*) FROM sales LEFT JOIN shops ON sales.shop = shops.shop AND (SELECT false)",
        "SELECT count(*), count(name) FROM sales LEFT JOIN shops ON sales.shop = shops.shop AND paid",
        "SELECT count(*) FROM sales JOIN shops USING (shop) WHERE current_setting('jit') = 'on' OR 1 = (SELECT 1)",
    ],
)
def test_other_joins_are_right_and_use_the_engine_in_part(db, sql):
    assert db.compare(sql).in_engine


def test_cached_inner_sides_that_depend_on_an_outer_row(db):
    """Their scans begin before they are asked for a row."""
    db.set({"millrace.use_cache": "on", "millrace.whole_queries": "off"})
    db.execute("SELECT millrace_prewarm(name) FROM unnest('{sales,shops,items}'::regclass[]) AS name")
    sql = """SELECT n, (SELECT sum(s.units) FROM sales AS s JOIN shops USING (shop) JOIN items AS i ON i.item = s.item
                        WHERE region <> n AND variant <> n) FROM generate_series(0, 3) AS n"""
    scans = db.compare(sql, AGGREGATE).only(SCAN)
    assert len(scans.ours) == 2 and scans.cached == 4 * (db.blocks("shops") + db.blocks("items")), scans


def test_a_row_with_more_matches_than_any_buffer(db):
    db.execute("CREATE TABLE many AS SELECT 11 AS shop, g FROM generate_series(1, 15000) AS g; ANALYZE many")
    db.compare("SELECT id, g FROM sales JOIN many USING (shop) WHERE id % 10100 = 11", JOIN)
    db.compare("SELECT count(*), sum(g) FROM sales JOIN many USING (shop) WHERE id < 2000", AGGREGATE)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("settings", [{}, PARALLEL], ids=["serial", "parallel"])
def test_an_inner_side_larger_than_its_memory(db, kind, settings):
    # The planner expects a few rows from this filter, and gets nearly all.
    inner = "(SELECT * FROM sales WHERE id + 0 = id AND id % 10 > 0)"
    db.set({**settings, "millrace.work_mem": "64kB"})
    for sql, node in queries(kind, inner, "s.id = d.id + 1", "d.note"):
        assert node in db.compare(sql).providers


@pytest.fixture
def awkward(db):
    """sales, with one price in a hundred too wide for the device."""
    db.execute("""
        CREATE TABLE awkward AS
        SELECT id, shop, item, units, CASE WHEN id % 100 = 0 THEN 1e45 ELSE price END AS price FROM sales""")
    make_visible(db, "awkward")


@pytest.mark.usefixtures("awkward")
@pytest.mark.parametrize("kind", KINDS)
def test_outer_rows_that_go_back(db, kind):
    for sql, node in queries(kind, "items", "s.item = d.item AND s.price > d.variant", "d.variant", "awkward"):
        for plan in compare_routes(db, sql, node, "awkward"):
            assert 0 < plan.rechecked <= 200


@pytest.mark.parametrize("kind", KINDS)
def test_one_match_that_the_device_cannot_finish_takes_back_the_whole_row(db, kind):
    db.execute("""
        CREATE TABLE odd AS SELECT item, variant, CASE WHEN variant = 50 THEN 1e45 ELSE variant END AS bound,
          CASE WHEN variant = 51 THEN repeat('long', 3000) ELSE note END AS note FROM items;
        ANALYZE odd""")
    for sql, node in queries(kind, "odd", "s.item = d.item AND s.price < d.bound AND s.note > d.note", "d.variant"):
        db.compare(sql, node)


@pytest.mark.usefixtures("awkward")
@pytest.mark.parametrize("settings", [{}, PARALLEL], ids=["serial", "parallel"])
def test_an_inner_side_that_cannot_be_repeated_runs_once(db, settings):
    db.set(settings)
    db.execute("CREATE SEQUENCE s")
    inner = "SELECT shop, nextval('s') AS n FROM shops"
    sql = f"SELECT shop, max(n) - min(n), sum(price) FROM awkward JOIN ({inner}) AS q USING (shop) GROUP BY shop"
    plan = db.explain(sql)
    assert plan.only(AGGREGATE).rechecked > 0
    assert db.value("SELECT currval('s')") == db.value("SELECT count(*) FROM shops")
    assert {spread for _, spread, _ in db.rows(sql)} == {"0"}

    lottery = "SELECT g AS item FROM generate_series(0, 52) AS g ORDER BY random() LIMIT 10"
    assert len(db.rows(f"SELECT item, sum(price) FROM awkward JOIN ({lottery}) AS q USING (item) GROUP BY 1")) == 10


def test_errors_come_only_from_rows_that_join(db):
    sql = "SELECT sum(1000 / (sales.shop - {})) FROM sales JOIN shops ON sales.shop = shops.shop"
    db.compare(sql.format(5), AGGREGATE)
    db.compare(sql.format(11), AGGREGATE, error="22012")


@pytest.mark.parametrize(
    ("inner", "on", "null"),
    [
        pytest.param("shops", "s.shop = d.shop AND d.rent > s.price", "d.rent", id="unique"),
        pytest.param("items", "s.item = d.item AND d.variant > s.shop", "d.variant", id="duplicates"),
    ],
)
def test_the_inner_columns_of_an_anti_join_are_null(db, inner, on, null):
    # The planner makes an anti join of this, whose inner columns can still be read. A candidate that failed the
    # residual must not show through them.
    tail = f"FROM sales AS s LEFT JOIN {inner} AS d ON {on} WHERE {null} IS NULL"
    assert "Anti Join" in str(db.rows(f"EXPLAIN SELECT {null} {tail}"))
    for sql, node in [(f"SELECT s.id, {null} {tail}", JOIN), (f"SELECT count(*), sum({null}) {tail}", AGGREGATE)]:
        for plan in compare_routes(db, sql, node, "sales", routes=("direct", "cached")):
            assert plan.joins_in_backend() == 0 and plan.rechecked == 0


def test_stored_sizes_are_those_of_the_table(db):
    db.compare("SELECT id, pg_column_size(name), pg_column_size(rent) FROM sales JOIN shops USING (shop)")
    db.compare("SELECT pg_column_size(note) FROM (SELECT note FROM sales GROUP BY note) AS notes")
