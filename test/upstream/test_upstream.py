"""MILLRACE_PG_SOURCE=DIRECTORY scripts/test upstream. The outputs are kept in build/upstream/."""

import re
import shutil
from pathlib import Path

import pytest

from harness.cluster import Cluster
from upstream.excuses import excused_statements
from upstream.suites import SUITES, pg_config
from upstream.transcript import differences, normalize

OUTPUTS = Path(__file__).parents[2] / "build/upstream"
SETTINGS = {
    "shared_preload_libraries": "pg_millrace, auto_explain",
    "fsync": "off",
    "max_prepared_transactions": 2,
    "log_line_prefix": "> ",
}
# In the suite's database only. The plans in the log tell which statements ran in the engine.
DATABASE_SETTINGS = {
    "millrace.force": "on",
    "auto_explain.log_min_duration": "0",
    "auto_explain.log_analyze": "on",
    "auto_explain.log_timing": "off",
}


def create_database(server, name):
    server.psql('CREATE DATABASE :"name" TEMPLATE template0', name=name)
    # Some tests list what the public schema holds.
    server.psql("CREATE SCHEMA millrace; CREATE EXTENSION pg_millrace SCHEMA millrace", name)
    for setting, value in DATABASE_SETTINGS.items():
        server.psql(f"ALTER DATABASE :\"name\" SET {setting} = :'value'", name=name, value=value)


def read(path):
    return normalize(path.read_text(errors="replace"))


def closest(directory, test):
    """The differences from the closest of the test's expected outputs."""
    found, expected = read(directory / "results" / f"{test}.out"), directory / "expected"
    variants = [read(path) for path in [expected / f"{test}.out", *expected.glob(f"{test}_[0-9].out")]]
    if found in variants:
        return []
    return min((differences(variant, found, excused_statements(test)) for variant in variants), key=len)


def census(log):
    plans = [entry for entry in log.split("\n> ") if re.match(r"LOG:  duration: .* plan:\n", entry)]
    ran = [plan for plan in plans if re.search(r"Device: (cpu|cuda)", plan)]
    return len(plans), ran


@pytest.mark.parametrize("name", SUITES)
def test_only_plans_and_unordered_rows_differ(tree, name, pytestconfig, capsys):
    suite = SUITES[name]
    version = re.search(r"^PACKAGE_VERSION='(.*)'", (tree / "configure").read_text(), re.M)[1]
    assert version == pg_config("--version").split()[1], "the source must be that of the server's own release"
    kept = OUTPUTS / f"{name}-{version}"
    shutil.rmtree(kept, ignore_errors=True)

    with Cluster({**SETTINGS, "millrace.device": pytestconfig.getoption("device")}) as server:
        engine = server.engine_pid()
        create_database(server, suite.database)
        shutil.copytree(suite.run(tree, server), kept)
        shutil.copy(server.log_file, kept)
        log = server.log()
        assert not re.findall(r".*(?:terminated by signal|PANIC).*", log)
        assert server.engine_pid() == engine

    tests, (executed, ran) = suite.tests(tree), census(log)
    with capsys.disabled():
        whole, joins, aggregates = (
            sum(f"(Millrace{node})" in plan for plan in ran) for node in ("Query", "Join", "Aggregate")
        )
        print(f"\n{name} {version}: {len(tests)} tests; of {executed} statements with a plan that ran to its end,")
        print(f"  {len(ran)} ran in the engine, {whole} whole, {joins} with a join and {aggregates} with an aggregate")
    different = {test: lines for test in tests if (lines := closest(kept, test))}
    report = [line for test, lines in different.items() for line in (f"== {test}", *lines, "")]
    (kept / "differences").write_text("\n".join(report))
    assert not list(different), f"see {kept / 'differences'}"
    assert len(ran) > executed / 20
