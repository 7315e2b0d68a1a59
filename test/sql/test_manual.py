"""The reference pages say what the product does."""

import json
import re

import pytest

from harness.manual import REPOSITORY, page, sql_blocks, table_under
from harness.plan import Plan

CONTEXTS = {"user": "`SET`", "superuser": "a superuser's `SET`", "sighup": "reload", "postmaster": "restart"}
VIEWS = "SELECT relname FROM pg_class WHERE relname LIKE 'pg_stat_millrace%'"


def with_unit(number, unit):
    if unit is None or int(number) <= 0:
        return number
    if unit != "kB" and number == "1":
        return "1 block"
    kilobytes = int(number) * int(unit.removesuffix("kB") or 1)
    name, size = next(pair for pair in [("GB", 1 << 20), ("MB", 1 << 10), ("kB", 1)] if kilobytes % pair[1] == 0)
    return f"{kilobytes // size}{name}"


def test_settings(db):
    expected = {}
    for name, default, unit, least, most, choices, context, summary in db.rows("""
        SELECT name, boot_val, unit, min_val, max_val, array_to_string(enumvals, ', '), context, short_desc
        FROM pg_settings WHERE name LIKE 'millrace.%'"""):
        values = choices or (f"{with_unit(least, unit)} to {with_unit(most, unit)}" if least else "on, off")
        expected[f"`{name}`"] = [with_unit(default, unit), values, CONTEXTS[context], summary]
    assert {name: cells for name, *cells in table_under("settings", "Reference")} == expected


def test_functions(cluster):
    _, heading, tables = page("functions").partition("## Operators\n")
    assert (heading + tables).strip() == cluster.psql((REPOSITORY / "docs/functions.sql").read_text())


def test_the_list_of_functions_serves_in_a_select_list(db):
    assert {("int4pl(integer,integer)",), ("sum(numeric)",)} < set(db.rows("SELECT millrace_functions()"))


def test_views(db):
    for (view,) in db.rows(VIEWS):
        documented = [name for names, *_ in table_under("monitoring", view) for name in re.findall(r"`(\w+)`", names)]
        columns = db.rows("SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass", [view])
        assert sorted(documented) == sorted(name for (name,) in columns), view


def test_explain_keys(db, numbers):
    keys = set()
    for sql in (
        "SELECT id FROM t WHERE v = 1 AND md5(v::text) > ''",
        "SELECT id FROM t ORDER BY v LIMIT 1",
        "SELECT sum(id) FROM t GROUP BY v HAVING count(*) > 1",
    ):
        [node] = Plan(json.loads(db.value(f"EXPLAIN (ANALYZE, VERBOSE, FORMAT JSON) {sql}"))[0]["Plan"]).ours
        keys |= set(node)
    rows = table_under("monitoring", "EXPLAIN")
    documented = {name for names, _ in rows for name in re.findall(r"`(.+?)`", names)}
    # These appear only where a drive wrote to a GPU, and where the CPU device read the page cache.
    assert documented - keys == {"Peer-to-Peer Blocks", "Winnowed Blocks", "Decoded Blocks"}


@pytest.mark.parametrize("name", ["install", "monitoring", "settings"])
def test_the_examples_run(new_cluster, name):
    server = new_cluster()
    for block in sql_blocks(name):
        server.psql(block)


def test_every_file_names_the_same_version(db):
    meta = json.loads((REPOSITORY / "META.json").read_text())
    version, provided = meta["version"], meta["provides"]["pg_millrace"]
    assert provided["version"] == version and (REPOSITORY / provided["file"]).exists()
    assert f"VERSION {version} " in (REPOSITORY / "CMakeLists.txt").read_text()
    assert f'PACKAGE_VERSION="{version}"' in (REPOSITORY / "kmod/dkms.conf").read_text()
    assert version.startswith(db.value("SELECT extversion || '.' FROM pg_extension WHERE extname = 'pg_millrace'"))
