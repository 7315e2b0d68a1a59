"""Nothing of a hidden row, or of another query, reaches a user. test/sql/test_access.py has the plain cases."""

import os
import stat

import pytest

from harness.pause import PausedScan
from harness.plan import AGGREGATE, JOIN, SCAN
from harness.routes import make_cold, make_visible, make_warm
from harness.session import PARALLEL

SECRET = "hunter2"


@pytest.fixture(scope="module")
def guarded(module_db, tables):
    """Each hidden row has a zero divisor, and values that the device would hand back."""
    module_db.execute("""
        CREATE ROLE guest LOGIN;
        CREATE TABLE rows (id int, shown bool, divisor int, amount numeric, note text);
        ALTER TABLE rows ALTER note SET STORAGE EXTERNAL;
        INSERT INTO rows SELECT g, true, g % 9 + 1, g, 'note' FROM generate_series(1, 5000) AS g;
        INSERT INTO rows SELECT g, false, 0, 1e200, repeat('x', 40000) FROM generate_series(1, 20) AS g;
        CREATE VIEW behind_barrier WITH (security_barrier) AS SELECT * FROM rows WHERE shown;
        CREATE TABLE behind_policy (LIKE rows INCLUDING STORAGE);
        INSERT INTO behind_policy SELECT * FROM rows;
        ALTER TABLE behind_policy ENABLE ROW LEVEL SECURITY;
        CREATE POLICY shown ON behind_policy USING (shown);
        GRANT SELECT ON behind_barrier, behind_policy, kinds, facts TO guest""")
    make_visible(module_db, "rows", "behind_policy")


@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize("table", ["behind_policy", "behind_barrier"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM {} WHERE note LIKE '%t%' AND amount * 2 > 100 / divisor",
        # Leakproof, so PostgreSQL may evaluate it first.
        "SELECT id FROM {} WHERE note = 'note'",
        "SELECT 100 / divisor, sum(amount), max(length(note)) FROM {} GROUP BY 1",
        "SELECT count(*) FROM {} JOIN kinds ON kind = 9 / divisor AND note <> name",
        "SELECT count(*) FROM facts LEFT JOIN {} AS g ON facts.id = g.id AND kind > 9 / divisor AND note LIKE 'n%'",
    ],
    ids=["scan", "leakproof", "groups", "outer_side", "inner_side"],
)
def test_hidden_rows_raise_nothing_and_are_not_counted(db, connect, table, sql):
    guest = connect(user="guest")
    for settings in ({}, {"millrace.use_cache": "on"}, PARALLEL):
        guest.set(settings)
        plan = guest.compare(sql.format(table))
        assert plan.in_engine and plan.rechecked == 0, plan


def create_twins(db):
    """Two tables of one shape, of which only `secret` holds the secret."""
    for table, word in (("secret", SECRET), ("plain", "abcdefg")):
        db.execute(f"""
            CREATE TABLE {table} AS
            SELECT g AS id, repeat('{word}', g % 9) AS word, '{word}'::name,
                   g * 1.5 AS amount, g * interval '1 s' AS span
            FROM generate_series(1, 3000) AS g""")
    make_visible(db, "secret", "plain")


@pytest.mark.parametrize("prepare", [make_cold, make_warm])
@pytest.mark.parametrize(
    ("sql", "node"),
    [
        ("SELECT *, substring(word, 2, 3) FROM {0} WHERE id > 0", SCAN),
        ("SELECT word, span, sum(amount) FROM {0} GROUP BY 1, 2", AGGREGATE),
        ("SELECT a.id, b.word, b.name, b.amount FROM {0} AS a LEFT JOIN {0} AS b ON a.id = b.id * 2", JOIN),
    ],
    ids=["scan", "groups", "join"],
)
def test_not_even_padding_comes_from_another_query(db, prepare, sql, node):
    """A stored result keeps every byte of its values, including those that no output function shows."""
    create_twins(db)
    for table in ("secret", "plain"):
        prepare(db, table)
        assert db.explain(f"CREATE TABLE {table}_copy AS {sql.format(table)}").only(node).in_engine
    db.execute("CHECKPOINT")
    assert SECRET.encode() in db.files("secret_copy")[0].read_bytes()
    assert SECRET[:5].encode() not in db.files("plain_copy")[0].read_bytes()


@pytest.mark.parametrize("transport", ["buffered", "direct"])
def test_a_read_that_delivers_nothing_does_not_show_the_buffers_last_pages(db, transport):
    """The other table's pages have the same block numbers, so they would pass every check."""
    create_twins(db)
    make_cold(db, "secret", "plain")
    db.set({"millrace.transport": transport})
    file = db.files("plain")[0]
    assert db.explain("SELECT max(length(word)) FROM secret").direct == db.blocks("plain")
    with PausedScan(db, "SELECT word FROM plain WHERE id > 0", "probed", 0) as scan:
        os.truncate(file, 0)
    assert scan.result()[0].sqlstate == "XX001"
    db.execute("DROP TABLE plain")


def test_only_the_servers_user_can_reach_the_engine(cluster):
    [socket] = [path for path in cluster.data.rglob("*") if path.is_socket()]
    assert stat.S_IMODE(socket.stat().st_mode) == 0o600 and socket.stat().st_uid == cluster.data.stat().st_uid
