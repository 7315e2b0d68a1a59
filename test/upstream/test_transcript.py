"""The comparison forgives what it should, and no more."""

import pytest

from upstream.transcript import differences, normalize


def output(statement, *rows, heading="a"):
    return "\n".join([statement, f" {heading} ", "-" * (len(heading) + 2), *rows, f"({len(rows)} rows)", ""])


def differs(expected, found, excused=()):
    return bool(differences(normalize(expected), normalize(found), excused))


@pytest.mark.parametrize(
    ("statement", "order_matters"),
    [
        ("SELECT a FROM t;", False),
        ("SELECT a FROM t ORDER BY a;", True),
        ("SELECT a FROM (SELECT a FROM t ORDER BY a) AS q;", False),
        ("SELECT 1 ORDER BY 1;\nSELECT a FROM t; -- no ORDER BY", False),
        ("-- explain nothing\nSELECT a FROM t\nORDER BY a;", True),
    ],
)
def test_rows(statement, order_matters):
    assert differs(output(statement, "1", "2"), output(statement, "2", "1")) == order_matters
    assert differs(output(statement, "1", "2"), output(statement, "1", "3"))
    assert differs(output(statement, "1", "2"), output(statement, "1", "2", "2"))


def test_plans():
    plans = [output("EXPLAIN SELECT 1;", node, heading="QUERY PLAN") for node in ("Seq Scan", "Custom Scan")]
    assert not differs(*plans)
    assert differs(plans[0], "EXPLAIN SELECT 1;\nERROR:  no plan\n")


def test_an_excuse_covers_one_statement_and_no_error():
    first, second = output("SELECT odd;", "1"), output("SELECT even;", "2")
    assert not differs(first + second, output("SELECT odd;", "3") + second, ["odd"])
    assert differs(first + second, first + output("SELECT even;", "4"), ["odd"])
    assert differs(first + second, "SELECT odd;\nERROR:  odd\n" + second, ["odd"])
    assert not differs(first + second, "SELECT odd;\nERROR:  odd\n" + second, ["ERROR:  odd"])
