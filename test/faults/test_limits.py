"""At each limit the engine does the work. One step past it PostgreSQL does, and the answer is the same."""

import pytest

from harness.plan import AGGREGATE
from harness.routes import make_visible


@pytest.fixture(scope="module", autouse=True)
def wide(module_db):
    columns = ", ".join(f"(g + {n}) % 9 AS c{n}" for n in range(300))
    module_db.execute(f"CREATE TABLE wide AS SELECT {columns} FROM generate_series(1, 50) AS g")
    make_visible(module_db, "wide")


def repeat(pattern, count, separator=", "):
    return separator.join(pattern.format(n) for n in range(count))


def filters(plan):
    return plan.in_engine and plan.backend_quals == 0 and plan.rechecked == 0


def aggregates(plan):
    return plan.only(AGGREGATE).in_engine and plan.joins_in_backend() == 0 and plan.rechecked == 0


LIMITS = {
    "columns": (256, lambda n: f"SELECT {repeat('c{}', n)} FROM wide WHERE c0 > 1", filters),
    "in_list": (65536, lambda n: f"SELECT c0 FROM wide WHERE c0 = ANY ('{{{repeat('{}', n)}}}')", filters),
    "expanded_list": (64, lambda n: f"SELECT c0 FROM wide WHERE c0 < ANY ('{{{repeat('{}', n)}}}')", filters),
    "group_keys": (32, lambda n: f"SELECT count(*) FROM wide GROUP BY {repeat('c{}', n)}", aggregates),
    # Four for each column, of which a sum takes two.
    "accumulators": (32, lambda n: f"SELECT {repeat('min(c{0}), max(c{0}), sum(c{0})', n)} FROM wide", aggregates),
    "registers": (57, lambda n: f"SELECT {repeat('max(c{})', n)} FROM wide", aggregates),
    "joins": (
        8,
        lambda n: f"SELECT count(*) FROM wide {repeat('LEFT JOIN kinds AS k{0} ON k{0}.kind = c{0}', n, ' ')}",
        aggregates,
    ),
    "value_bytes": (32696, lambda n: f"SELECT name FROM kinds WHERE name <> '{'x' * n}'", filters),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limit(db, name):
    limit, sql, in_engine = LIMITS[name]
    for size in (limit, limit + 1):
        plan = db.compare(sql(size))
        assert in_engine(plan) == (size == limit), f"at {size}: {plan!r:.1000}"


@pytest.mark.parametrize(
    ("term", "fits", "too_many"),
    [("c0 * c1 + c2 * c3 = {}", 100, 600), ("c0 = (SELECT {})", 64, 65)],
    ids=["instructions", "late_values"],
)
def test_program_size(db, term, fits, too_many):
    for size in (fits, too_many):
        plan = db.compare(f"SELECT c0 FROM wide WHERE {repeat(term, size, ' OR ')}")
        assert plan.backend_quals == int(size == too_many), f"at {size}: {plan!r:.1000}"


@pytest.mark.parametrize(
    ("qual", "fits", "too_many"),
    [
        (lambda n: f"kind + {repeat('{}', n, ' + ')} > 0", 500, 513),
        (lambda n: repeat(f"name <> '{{}}{'x' * 30000}'", n, " OR "), 34, 35),
    ],
    ids=["count", "bytes"],
)
def test_constants(db, qual, fits, too_many):
    for size in (fits, too_many):
        plan = db.compare(f"SELECT kind FROM kinds WHERE {qual(size)}")
        assert plan.backend_quals == int(size == too_many), f"at {size}: {plan!r:.1000}"


def test_join_keys_past_the_limit_are_compared_after_the_probe(db):
    for count in (8, 9):
        assert aggregates(db.compare(f"SELECT count(*) FROM wide AS a JOIN wide AS b USING ({repeat('c{}', count)})"))
