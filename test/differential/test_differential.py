import math
from random import Random

import pytest

from differential.application import SAFE_FORMS
from differential.expressions import Expressions
from differential.queries import Query
from differential.runner import ENCODINGS, ROUND, judge, run
from differential.tables import Table
from differential.values import USER_TYPES, ZONES
from harness.fixtures import CACHE_SIZES
from harness.session import FORCED, WHOLE, Outcome, Session


def pytest_generate_tests(metafunc):
    if "mode" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("mode")
        metafunc.parametrize("mode", [chosen] if chosen else CACHE_SIZES)


def test_forced_equals_off(new_cluster, pytestconfig, capsys, mode):
    seed, count, jobs, only = map(pytestconfig.getoption, ("seed", "count", "jobs", "mode"))
    if not only:
        rounds = math.ceil(count / len(CACHE_SIZES) / ROUND)
        seed, count = seed + rounds * list(CACHE_SIZES).index(mode), rounds * ROUND
    processes = 3 * jobs + 8
    server = new_cluster(
        {
            "millrace.cache_size": CACHE_SIZES[mode],
            "millrace.host_cache_size": CACHE_SIZES[mode],
            "shared_buffers": f"{max(4, jobs)}MB",
            "max_connections": processes,
            "max_worker_processes": processes,
            "max_parallel_workers": processes,
        }
    )
    engine = server.engine_pid()
    report = run(server, seed, count, jobs, use_cache=mode != "off")
    with capsys.disabled():
        print(f"\ncache {mode}, from seed {seed}: {report}")

    if report.failures:
        pytest.fail("\n\n".join(f"--mode {mode}, {failure}" for failure in report.failures), pytrace=False)
    assert server.engine_pid() == engine, server.log()[-4000:]
    assert report.share("in the engine") > 0.6
    assert report.counts["pruned"] > 0 and report.counts["sieved"] > 0 and report.share("whole") > 0.1
    assert mode != "warm" or report.counts["cached"] > 0
    is_cpu = server.psql("SELECT device FROM pg_stat_millrace_device") == "cpu"
    assert mode != "warm" or not is_cpu or report.counts["decoded"] > 0
    assert mode != "off" or (report.counts["direct"] > 0 and report.counts["cached"] == 0)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_form_of_applications(new_cluster, pytestconfig, encoding):
    """Each on the bare columns, in a scan and in a whole query, since random queries reach a form only now and then."""
    server = new_cluster(encoding=encoding)
    random = Random(pytestconfig.getoption("seed"))
    with Session(server, FORCED) as db:
        db.execute(USER_TYPES)
        Table(db, random, "t", 400, encoding).vacuum()
        expressions, failures, wholes = Expressions(random, ["t"], encoding), [], []
        forms = sorted({form for some in SAFE_FORMS.values() for form in some})
        for form in forms * max(1, pytestconfig.getoption("count") // 600):
            value = expressions.fill(form, 1)
            db.set({"timezone": random.choice(ZONES)})
            for settings, sql in (
                ({"millrace.whole_queries": "off"}, f"SELECT id, {value} FROM t"),
                (WHOLE, f"SELECT id, count(*), {value} FROM t GROUP BY 1, 3"),
            ):
                db.set(settings)
                forced, plan = db.traced(sql)
                if problem := judge(Query(sql), forced, db.expected(sql), serial=False):
                    failures.append(f"{sql}\n{problem}")
            wholes.append(plan.is_whole)
    assert not failures, "\n\n".join(failures)
    assert sum(wholes) > 0.85 * len(wholes)


def test_it_fails_without_the_caches_lsn_check(new_cluster):
    settings = {"millrace.cache_size": CACHE_SIZES["warm"], "millrace.test_omit": "cache_lsn_check"}
    # Patches would mend most of what the omission lets through.
    settings["millrace.journal_size"] = "0"
    # Few rounds read a stale range, and which do changes with the generator.
    runs = (
        run(new_cluster({**settings, "shared_buffers": "4MB"}), seed, 4 * ROUND, 2, use_cache=True)
        for seed in range(17, 117, 4)
    )
    assert any("only forced" in failure or "only off" in failure for each in runs for failure in each.failures)


@pytest.mark.parametrize(
    ("query", "forced", "off"),
    [
        (Query(""), Outcome([("1.0",)]), Outcome([("1.00",)])),
        (Query(""), Outcome([("1",), ("1",)]), Outcome([("1",)])),
        (Query(""), Outcome([(None,)]), Outcome([("",)])),
        (Query("", plain=True), Outcome([("1",), ("2",)]), Outcome([("2",), ("1",)])),
        (Query("", rounded=True), Outcome([("k", "1.001")]), Outcome([("k", "1")])),
        (Query("", risky=True), Outcome([]), Outcome([], "22012")),
        (Query("", risky=True), Outcome([], "XX000"), Outcome([], "22012")),
        (Query("", risky=True, plain=True), Outcome([], "22003"), Outcome([], "22012")),
        (Query(""), Outcome([], "42601"), Outcome([], "42601")),
    ],
)
def test_the_judge_notices(query, forced, off):
    assert judge(query, forced, off, serial=True)
