"""The sets of queries."""

import re
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).parent.parent
FACT_TABLES = ("lineorder", "lineitem")


@dataclass(frozen=True)
class Query:
    name: str
    sql: str
    # The table whose size gives the query's rate, if one table dominates.
    fact: str | None = None


def workload() -> list[Query]:
    texts = {path.stem: path.read_text() for path in sorted((BENCH / "workload/queries").glob("*.sql"))}
    return [Query(name, sql, next(table for table in FACT_TABLES if table in sql)) for name, sql in texts.items()]


def application(folder: str) -> list[Query]:
    return [Query(path.stem, path.read_text()) for path in sorted((BENCH / "app" / folder).glob("*.sql"))]


@dataclass
class Suite:
    """Queries with tables of their own."""

    name: str
    setup: str
    # Fills the column cache, as some report would have.
    warm: str
    queries: list[Query]


def slower() -> list[Suite]:
    suites = []
    for path in sorted((BENCH / "slower").glob("*.sql")):
        head, *pieces = re.split(r"^-- query (\w+)\n", path.read_text(), flags=re.MULTILINE)
        setup, _, warm = head.partition("-- warm\n")
        queries = [Query(name, sql) for name, sql in zip(pieces[::2], pieces[1::2], strict=True)]
        suites.append(Suite(path.stem, setup, warm, queries))
    return suites
