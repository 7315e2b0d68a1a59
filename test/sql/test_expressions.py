"""Each type, operator and function, over pairs of edge values."""

import pytest

from harness.collations import HAS_ICU, NOT_C
from harness.plan import AGGREGATE, SCAN
from harness.routes import compare_routes, make_visible

# Columns NAME_a and NAME_b of the table `pairs` hold every pair of the type's values and NULL.
TYPES = {
    "bool": ("bool", ["t", "f"]),
    "int2": ("int2", ["0", "1", "-1", "7", "32767", "-32768"]),
    "int4": ("int4", ["0", "1", "-1", "7", "-45", "32768", "2147483647", "-2147483648"]),
    "int8": ("int8", ["0", "1", "-1", "7", "2147483648", "9007199254740993", str(2**63 - 1), str(-(2**63))]),
    "float4": ("float4", ["0", "-0", "1", "-2.5", "0.1", "3.5", "1e-45", "3.4e38", "NaN", "Infinity", "-Infinity"]),
    "float8": ("float8", ["0", "-0", "1", "-2.5", "0.1", "3.5", "5e-324", "1.7e308", "NaN", "Infinity", "-Infinity"]),
    "numeric": (
        "numeric",
        ["0", "0.00", "1", "1.0", "-2.5", "0.00001", "9999.9999", "10000", "9" * 18, "-" + "9" * 19],
    ),
    "wide": ("numeric", ["1", "9" * 36, "0." + "0" * 35 + "1", "1e40", "1e-70", "NaN", "Infinity", "-Infinity"]),
    "decimal": ("numeric(12, 2)", ["0", "1", "-1", "0.01", "-0.05", "2.50", "9999999999.99"]),
    "date": (
        "date",
        ["2000-01-01", "1999-12-31", "2024-02-29", "2021-01-31", "0044-03-15 BC", "infinity", "-infinity"],
    ),
    "timestamp": (
        "timestamp",
        [
            "2000-01-01",
            "1999-12-31 23:59:59.999999",
            "2024-02-29 12:34:56.789",
            "0044-03-15 BC",
            "infinity",
            "-infinity",
        ],
    ),
    "timestamptz": ("timestamptz", ["2000-01-01 0:00Z", "2021-03-14 7:00Z", "1969-12-31 23:59:59.5Z", "infinity"]),
    "time": ("time", ["00:00", "12:34:56.789", "23:59:59.999999", "24:00"]),
    "interval": ("interval", ["0", "1 day", "24 hours", "1 mon", "30 days", "-1 year 2 days -00:00:00.5"]),
    "text": ("text", ["", " ", "a", "a ", "A", "ab", "abc%", "é", "日本語", "a\\b", "x" * 126, "x" * 127]),
    "varchar": ("varchar(10)", ["", "a", "a ", "ab", "é", "abcdefghij"]),
    "char": ("char(5)", ["", "a", "a\t", " a", "ab", "é", "abcde"]),
    "icu": (f"text COLLATE {NOT_C}", ["", "a", "A", "b", "B", "é", "e\u0301"]),
    "bytea": ("bytea", ["", "\\x00", "\\x0000", "\\x61", "\\x7f", "\\x80", "\\xff00"]),
    "uuid": ("uuid", ["0" * 32, "0" * 31 + "1", "7" + "f" * 31, "8" + "0" * 31, "0" * 16 + "f" * 16, "f" * 32]),
    "enum": ("mood", ["sad", "so-so", "glad"]),
    "domain": ("quantity", ["0", "1", "500"]),
}
NUMBERS = ["int2", "int4", "int8", "float4", "float8", "numeric", "decimal"]
UNORDERED = ["enum", "icu"]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]


@pytest.fixture(scope="module", autouse=True)
def tables(module_db):
    module_db.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        ALTER TYPE mood ADD VALUE 'so-so' BEFORE 'glad';
        CREATE DOMAIN quantity AS int CHECK (VALUE >= 0)""")
    columns = ", ".join(f"{name}_{side} {type_}" for name, (type_, _) in TYPES.items() for side in "ab")
    module_db.execute(f"CREATE TABLE pairs (id int, {columns})")
    for row in range(13 * 13):
        cells = [[*values, None][i % (len(values) + 1)] for _, values in TYPES.values() for i in divmod(row, 13)]
        module_db.execute(f"INSERT INTO pairs VALUES ({', '.join(['%s'] * (len(cells) + 1))})", [row, *cells])
    # Values on which no arithmetic fails, so that no row has a reason to go back.
    module_db.execute("""
        CREATE TABLE tame AS
        SELECT g AS id, nullif(g % 23 - 11, 0)::int2 AS int2, nullif(g * 7 % 2001 - 1000, 0) AS int4,
               nullif(g * 7919 % 20001 - 10000, 0)::int8 AS int8, nullif((g % 37 - 18) / 4.0, 0)::float4 AS float4,
               nullif((g % 101 - 50) / 7.0, 0)::float8 AS float8,
               nullif(round((g % 211 - 105) * 1.2345, g % 5), 0) AS numeric,
               nullif((g % 97 - 48) * 0.25, 0)::numeric(12, 2) AS decimal,
               date '1999-11-25' + g * 11 AS date, timestamp '1995-01-31' + g * interval '131:07:03.217' AS timestamp,
               timestamptz '1995-01-31 0:00Z' + g * interval '131:07:03.217' AS timestamptz,
               time '00:00' + g * interval '00:07:03.217' AS time,
               make_interval(0, g % 15 - 3, 0, g % 41 - 9, 0, 0, g * 97.5) AS interval
        FROM generate_series(1, 1000) AS g""")
    make_visible(module_db, "pairs", "tame")


def on_device(db, table, expression, rechecks=False):
    """The value is right as an output, and by every route when a filter makes the device compute it."""
    db.compare(f"SELECT id, {expression} FROM {table}", SCAN, ordered=True)
    if db.value(f"SELECT pg_typeof({expression}) FROM {table} LIMIT 1") == "boolean":
        sql = f"SELECT id FROM {table} WHERE ({expression}) IS NOT DISTINCT FROM (id % 2 = 0) OR ({expression}) IS NULL"
        plans = compare_routes(db, sql, SCAN, table)
        plans += [db.compare(f"SELECT id FROM {table} WHERE {test} ({expression})", SCAN) for test in ("", "NOT")]
    else:
        # With one group for each row, the key shows exactly what the device computed.
        plans = compare_routes(db, f"SELECT id, {expression}, count(*) FROM {table} GROUP BY 1, 2", AGGREGATE, table)
    for plan in plans:
        assert plan.backend_quals == 0, f"{expression}\n{plan}"
        assert rechecks or plan.rechecked == 0, f"{expression}\n{plan}"


@pytest.mark.parametrize("name", TYPES)
def test_values_pass_unchanged(db, name):
    compare_routes(db, f"SELECT id, {name}_a, {name}_b FROM pairs WHERE id >= 0", SCAN, "pairs", ordered=True)


@pytest.mark.parametrize("name", TYPES)
def test_comparisons(db, name):
    operators = COMPARISONS[:2] if name in UNORDERED else COMPARISONS
    for operator in [*operators, "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]:
        sql = f"SELECT id FROM pairs WHERE {name}_a {operator} {name}_b"
        for plan in compare_routes(db, sql, SCAN, "pairs", routes=("host", "cached")):
            assert plan.backend_quals == 0
            assert (plan.rechecked > 0) == (name == "wide")


@pytest.mark.parametrize("name", UNORDERED)
def test_ordering_that_the_device_cannot_know_stays_in_the_backend(db, name):
    assert db.compare(f"SELECT id FROM pairs WHERE id > 3 AND {name}_a < {name}_b", SCAN).backend_quals == 1
    db.compare(f"SELECT min({name}_a), max({name}_b) FROM pairs WHERE id > 3", SCAN)


@pytest.mark.parametrize("name", TYPES)
def test_constants_and_lists(db, name):
    literals = [db.value("SELECT quote_literal(%s::text)", [value]) for value in TYPES[name][1]]
    quals = [f"{name}_a = {literal}" for literal in literals]
    quals += [f"{name}_a {test} ({', '.join(literals[::2])}, {literals[1]})" for test in ("IN", "NOT IN")]
    quals += [f"{name}_a {test} ({literals[0]}, NULL)" for test in ("IN", "NOT IN")]
    quals += [f"{name}_a IS NULL", f"{name}_a IS NOT NULL"]
    for qual in quals:
        plan = db.compare(f"SELECT id FROM pairs WHERE {qual} OR id = 0", SCAN)
        assert name == "wide" or plan.backend_quals == 0, qual


@pytest.mark.parametrize("name", [name for name in TYPES if name not in UNORDERED])
def test_conditionals(db, name):
    a, b = f"{name}_a", f"{name}_b"
    choices = [f"coalesce({a}, {b})", f"nullif({a}, {b})", f"greatest({a}, {b})", f"least({a}, {b})"]
    choices += [f"CASE WHEN id % 3 = 0 THEN {a} WHEN id % 3 = 1 THEN {b} END", f"CASE {a} WHEN {b} THEN {b} END"]
    for choice in choices:
        assert db.compare(f"SELECT id, {choice} FROM pairs WHERE {choice} = {a}", SCAN).backend_quals == 0


@pytest.mark.parametrize(
    ("left", "right"),
    [(a, b) for a in NUMBERS[:5] for b in NUMBERS if a != b]
    + [("numeric", "decimal"), ("date", "timestamp"), ("timestamp", "date"), ("text", "varchar"), ("char", "varchar")],
)
def test_comparisons_across_types(db, left, right):
    for operator in COMPARISONS:
        assert db.compare(f"SELECT id FROM pairs WHERE {left}_a {operator} {right}_b", SCAN).backend_quals == 0


@pytest.mark.parametrize(
    ("left", "operator"), [(name, op) for name in NUMBERS for op in ("+-*/" if "float" in name else "+-*/%")]
)
def test_arithmetic(db, left, operator):
    for right in NUMBERS:
        if operator == "%" and "float" in right:
            continue
        sql = f'SELECT id, "{left}" {operator} "{right}", count(*) FROM tame GROUP BY 1, 2'
        assert db.compare(sql, AGGREGATE).rechecked == 0, sql


@pytest.mark.parametrize("name", [*NUMBERS, "wide"])
def test_arithmetic_at_the_edges(db, name):
    """Each pair alone, so that one error does not hide the other pairs' values."""
    count = len(TYPES[name][1])
    ids = [a * 13 + b for a in range(count) for b in range(count)]
    binary = [f"{name}_a {operator} {name}_b" for operator in ("+-*/" if "float" in name else "+-*/%")]
    casts = [f"{name}_a::{TYPES[target][0]}" for target in NUMBERS]
    for expression in [*binary, f"-{name}_a", f"abs({name}_a)", *casts]:
        states = {}
        with db.using({"millrace.enabled": "off"}):
            for row in ids if expression in binary else ids[::count]:
                state = db.outcome(f"SELECT {expression} FROM pairs WHERE id = {row}").sqlstate
                states.setdefault(state, []).append(row)
        for state, rows in states.items():
            for some in [[row] for row in rows] if state else [rows]:
                where = f"id IN ({', '.join(map(str, some))})"
                sql = f"SELECT id, {expression}, count(*) FROM pairs WHERE {where} GROUP BY 1, 2"
                db.compare(sql, AGGREGATE, error=state)


@pytest.mark.parametrize("source", NUMBERS)
def test_casts(db, source):
    for target in NUMBERS:
        db.compare(f'SELECT id, "{source}"::{TYPES[target][0]}, count(*) FROM tame GROUP BY 1, 2', AGGREGATE)


FIELDS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]


@pytest.mark.parametrize(
    "expression",
    [f'{function}("{name}")' for name in NUMBERS for function in ("abs", "-")]
    + ["round(float8)", 'round("numeric")', 'round("numeric", 2)', 'round("decimal", 1)', 'round("numeric", -1)']
    + [f"date_trunc('{field}', \"timestamp\")" for field in FIELDS]
    + [f'extract({field} FROM "timestamp")' for field in [*FIELDS, "dow", "doy", "epoch"]]
    + [f"extract({field} FROM date)" for field in ["year", "quarter", "month", "day", "dow", "doy"]]
    + ["date + int4", "date - int4", "date - date '2000-03-01'", 'date + "interval"', 'date - "interval"']
    + ['"timestamp" + "interval"', '"timestamp" - "interval"', "\"timestamp\" - timestamp '2000-03-01'"]
    + ["\"interval\" + interval '1 day'", "\"interval\" - interval '1 mon'", "date::timestamp", '"timestamp"::date'],
)
def test_functions(db, expression):
    on_device(db, "tame", expression)


@pytest.mark.parametrize(
    "expression",
    ["bool_a AND bool_b", "bool_a OR bool_b", "NOT bool_a", "bool_a IS TRUE", "bool_a IS NOT FALSE"]
    + ["bool_a IS UNKNOWN", "int4_a BETWEEN int2_b AND int8_b", "int4_a = ANY ('{}')", "int4_a <> ALL ('{1,7}')"]
    + [f"length({name}_a)" for name in ("text", "varchar", "char", "bytea", "icu")]
    + ["substring(text_a, 2)", "substring(text_a FROM 2 FOR 1)", "substring(text_a, -1, 3)", "substr(text_a, 1, 0)"]
    + ["starts_with(text_a, 'a')", "starts_with(text_a, text_b)", "char_a::text", "icu_a LIKE 'a%'"]
    + [
        f"text_a LIKE '{pattern}'"
        for pattern in ("", "%", "_", "a%", "%b%", "%c\\%", "_本_", "%x%x_", "a\\\\b", "%_%_")
    ]
    + ["text_a NOT LIKE 'a_'", "char_a LIKE 'a'", "char_a LIKE 'a%'", "varchar_a LIKE '%j'"],
)
def test_logic_and_strings(db, expression):
    on_device(db, "pairs", expression)


@pytest.mark.parametrize(
    "expression",
    ["date_a + 1", "date_a + interval_b", "timestamp_a - interval_b", "date_trunc('month', timestamp_a)"]
    + ["extract(year FROM date_a)", "extract(year FROM timestamp_a)", "timestamp_a::date", "round(wide_a, 2)"],
)
def test_functions_of_infinities_and_distant_values(db, expression):
    on_device(db, "pairs", expression, rechecks=True)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Kathmandu"])
@pytest.mark.parametrize(
    "qual",
    ["extract(hour FROM timestamptz) < 7", "date_trunc('day', timestamptz) > '2000-01-01'", "timestamptz::date = date"]
    + ['timestamptz > "timestamp"', "timestamptz + \"interval\" > '2001-04-01'", "timestamptz < date"],
)
def test_time_zones(db, zone, qual):
    db.set({"timezone": zone})
    db.compare(f"SELECT id FROM tame WHERE id > 0 AND {qual}", SCAN)


@pytest.mark.parametrize(
    ("expression", "sqlstate"),
    [
        ("substring(text_a, 1, int2_b) = ''", "22011"),
        ("text_a LIKE 'a\\'", "22025"),
        ("date_a + int4_b > date_b", "22008"),
    ],
)
def test_errors_are_postgresqls(db, expression, sqlstate):
    db.compare(f"SELECT id FROM pairs WHERE id >= 0 AND {expression}", SCAN, error=sqlstate)


def test_other_types_pass_through(db):
    db.execute("""
        CREATE TABLE t AS SELECT point(g, 1) AS p, jsonb_build_object('k', g) AS j, 'n'::name AS n, ARRAY[g, NULL] AS a,
          'x'::"char" AS c, '10.0.0.1'::inet + g AS i, '08:00:2b:01:02:03'::macaddr AS m, g AS id
        FROM generate_series(1, 3000) AS g""")
    make_visible(db, "t")
    compare_routes(db, "SELECT * FROM t WHERE id % 7 = 0", SCAN, "t", routes=("host", "direct"))
    assert db.compare("SELECT id FROM t WHERE id % 7 = 0 AND j @? '$.k'", SCAN).backend_quals == 1


@pytest.mark.skipif(not HAS_ICU, reason="this server is built without ICU")
def test_nondeterministic_collation_is_not_compared_by_bytes(db):
    db.execute("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    assert db.compare("SELECT id FROM pairs WHERE id > 0 AND text_a = 'A' COLLATE blind", SCAN).backend_quals == 1
    db.compare("SELECT count(*) FROM pairs WHERE id > 0 GROUP BY text_a COLLATE blind", AGGREGATE)


def test_an_operator_is_known_by_its_function_and_not_its_name(db):
    db.execute("""
        CREATE FUNCTION abs(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN 7; END';
        CREATE OPERATOR < (leftarg = int, rightarg = int, function = int4gt)""")
    db.set({"search_path": db.value("SELECT current_schema()") + ", public, pg_catalog"})
    db.compare("SELECT id FROM tame WHERE id < 900 AND abs(int4) = 7", SCAN)


@pytest.mark.parametrize("encoding", ["LATIN1", "EUC_JP", "SQL_ASCII"])
def test_other_encodings(cluster, connect, encoding):
    cluster.create_database(encoding, encoding)
    db = connect(database=encoding)
    letter = "日" if encoding == "EUC_JP" else "é"
    db.execute(f"CREATE TABLE t AS SELECT g AS id, repeat('{letter}', g % 4) || 'a' AS s FROM generate_series(1, 99) g")
    for qual in ("s LIKE '__a'", f"s LIKE '%{letter}a'", "length(s) = 3", "substring(s, 3) = 'a'", "s > 'b'"):
        plan = db.compare(f"SELECT id FROM t WHERE id > 0 AND {qual}", SCAN)
        assert encoding != "LATIN1" or plan.backend_quals == 0
