"""Statements whose output shows which plan ran, though it is not a plan's text.

For each reason: the test, and a piece of the statement or the start of its error.
"""

_EXCUSES = {
    "it inspects the plan": [
        ("join_hash", "$$);"),
        ("partition_prune", "\\gexec"),
        ("select_parallel", "::int2 from tenk1 where unique1 = 1"),
    ],
    "it shows the plan's estimate of groups, which our paths cap": [("stats_ext", "FROM ndistinct GROUP BY")],
    "the ORDER BY leaves ties": [
        ("geometry", "ORDER BY distance, area(c1.f1), p1.f1[0];"),
        ("groupingsets", "order by coalesce(a,0)+coalesce(b,0)"),
        ("merge", "SELECT * FROM pa_target ORDER BY tid;"),
        ("tuplesort", "FROM abbrev_abort_uuids ORDER BY abort_increasing LIMIT"),
        ("window", "FROM empsalary ORDER BY depname, salary;"),
        ("window", "ORDER BY rank() OVER w;"),
        ("window", "SELECT last_value(four) OVER (ORDER BY ten), ten, four"),
        ("window", "WHERE first_emp = 1 OR last_emp = 1;"),
        ("window", ") e WHERE rn <= 1 AND c1 <= 3;"),
    ],
    "it shows the order of unordered rows in another form": [
        ("psql_crosstab", "\\crosstabview"),
        ("updatable_views", "DELETE FROM v1 WHERE snoop(a)"),
    ],
    "either of two equal values may stand for a group": [("collate.icu.utf8", "pagg_tab3")],
    "without its indexes PostgreSQL swaps a merge join's sides, which the test's incomplete operator cannot bear": [
        ("equivclass", "ERROR:  could not find commutator for operator")
    ],
    "it counts on an index scan": [
        ("mvcc", "clean_aborted_self_key_before"),
        ("psql", "1/(15-unique2)"),
        ("stats", "st.relname='tenk2'"),
    ],
}


def excused_statements(test: str) -> list[str]:
    return [piece for statements in _EXCUSES.values() for name, piece in statements if name == test]
