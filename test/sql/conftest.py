"""Tables that several modules read and none changes."""

import pytest

from harness.routes import make_visible


@pytest.fixture(scope="module")
def star(module_db):
    """A fact table and three dimensions, with NULL, duplicate and unmatched keys."""
    module_db.execute("""
        CREATE TABLE sales AS
        SELECT g AS id, nullif(g % 101, 7) AS shop, (g % 53)::int8 AS item, nullif(g % 9, 8)::int2 AS units,
               (g % 1999 * 0.37 - 50)::numeric(10, 2) AS price, (g % 64 / 4.0)::float8 AS weight,
               date '2020-01-01' + g % 400 AS day, ('code' || g % 17)::char(8) AS code,
               CASE WHEN g % 13 > 0 THEN 'note ' || g % 29 END AS note, nullif(g % 3, 2) = 1 AS paid
        FROM generate_series(1, 20000) AS g;
        CREATE TABLE shops AS
        SELECT nullif(g, 40) AS shop, 'shop ' || g AS name, g % 5 AS region, (g * 1.5)::numeric AS rent
        FROM generate_series(10, 120) AS g;
        CREATE TABLE items AS
        SELECT g % 45 AS item, g AS variant, ('code' || g % 17)::char(12) AS code, 'note ' || g % 20 AS note
        FROM generate_series(1, 130) AS g;
        CREATE TABLE regions AS SELECT g AS region, 'region ' || g AS title FROM generate_series(0, 3) AS g""")
    make_visible(module_db, "sales", "shops", "items", "regions")


@pytest.fixture
def numbers(db):
    """The test's own all-visible table t(id, v), of 20,000 rows."""
    db.execute("CREATE TABLE t AS SELECT g AS id, g % 100 AS v FROM generate_series(1, 20000) AS g")
    make_visible(db, "t")
