"""scripts/check-host, as a DBA runs it."""

from transports.scans import check_host, verdict

LEFT_OVER = "SELECT count(*) FROM pg_class WHERE relname LIKE 'millrace_check_host%'"


def test_it_measures_what_serves_and_explains_the_rest(db):
    status, output, rows = check_host(db.cluster, "--size", "48")
    assert status == 0 and "it is running as process" in output, output
    assert list(rows) == ["p2p", "cufile", "direct", "buffered"]
    db.execute("CREATE TABLE t AS SELECT 1")
    for name, (star, rate, _, remarks) in rows.items():
        found = verdict(db, name)
        assert (star == "*") == found.chosen and found.detail in remarks, output
        assert (int(rate) > 0 and ", 0 bounced" in remarks) if found.usable else rate == "-", output
    assert rows["direct"][2] == "0%" and db.value(LEFT_OVER) == "0"


def test_it_says_when_nothing_was_read_directly(db, connect):
    # An older snapshot keeps VACUUM from marking any block all-visible.
    connect().execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    status, output, rows = check_host(db.cluster, "--size", "1")
    assert status == 0 and rows["direct"][1] == "-" and rows["direct"][3].startswith("not measured"), output


def test_bad_arguments(db):
    for arguments, complaint in ((["--size", "1GB"], "number of megabytes"), (["no'where"], "does not exist")):
        status, output, _ = check_host(db.cluster, *arguments)
        assert status > 1 and complaint in output and db.value(LEFT_OVER) == "0", output
