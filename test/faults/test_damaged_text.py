"""Stored text need not be valid UTF-8. PostgreSQL has its own answers and errors for such text."""

import pytest

from harness.session import difference

TAILS = {
    "cut_short": "c3",
    "cut_short_inside": "e28261",
    "zero": "0061",
    "stray": "8061",
    "too_long": "c3a9a961",
    "no_first_byte": "f880808080",
}
CALLS = ("length(t)", "substring(t, 10, 2)", "substring(t, 11)", "left(t, -1)", "left(t, 10)", "right(t, 2)")


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
def test_characters_are_counted_by_postgresql(db, tail):
    db.execute(f"""
        CREATE FUNCTION unchecked(bytea) RETURNS text LANGUAGE internal STRICT AS 'byteasend';
        CREATE TABLE damaged AS SELECT 'eight and é' AS t
            UNION ALL SELECT unchecked('eight and'::bytea || '\\x{tail}')""")
    for call in CALLS:
        # As bytes, since the client refuses the text. The subquery leaves only the call to the device.
        sql = f"SELECT textsend(value::text) FROM (SELECT {call} AS value FROM damaged OFFSET 0) AS q"
        outcome, plan = db.traced(sql)
        assert difference(outcome, db.expected(sql)) is None, call
        assert outcome.sqlstate or (plan.in_engine and plan.rechecked == 1), f"{call}\n{plan}"
