"""The column types of generated tables, and their values."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random

from harness.collations import HAS_ICU


@dataclass(frozen=True)
class Type:
    sql: str
    ordinary: Callable[[Random], object]
    edges: tuple[str, ...] = ()
    collation: str = ""
    # Maps equal values that print differently (1.0 and 1.00) to one, since either may stand for a group.
    canonical: str = "{}"

    def value(self, random: Random, edge_share: float) -> str:
        return random.choice(self.edges) if self.edges and random.random() < edge_share else str(self.ordinary(random))

    def literal(self, text: str) -> str:
        return f"{quote(text)}::{self.sql}"


def quote(text: str | None) -> str:
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def _integer(limit: int) -> Callable[[Random], int]:
    return lambda random: random.randint(-5, 30) if random.random() < 0.7 else random.randint(-limit, limit)


def _decimal(random: Random) -> str:
    digits = random.choice((1, 1, 2, 4, 8))
    return f"{random.uniform(-(10**digits), 10**digits):.{random.choice((0, 0, 1, 2, 5))}f}"


def _moment(random: Random) -> datetime:
    clock = random.choice((0, random.randrange(86400_000_000), random.randrange(4 * 3600_000_000)))
    return datetime(1999, 12, 15) + timedelta(
        random.choice((random.randrange(30), random.randint(-40000, 15000))), 0, clock
    )


def _interval(random: Random) -> str:
    return f"{random.randint(-2, 14)} mons {random.randint(-3, 31)} days {random.choice((0, 86400, -0.5, 4000))} secs"


def _word(random: Random) -> str:
    return "".join(random.choices("aabbcAZ é", k=random.randint(0, 4)))


def _ends(bits: int) -> tuple[str, ...]:
    return tuple(map(str, (0, -1, 2 ** (bits - 1) - 1, -(2 ** (bits - 1)), 2 ** (bits // 2))))


_SPECIAL = ("NaN", "Infinity", "-Infinity")
_INFINITE = ("infinity", "-infinity", "0001-01-01", "0044-03-15 BC", "2000-02-29", "2021-01-31")
_STRINGS = ("", " ", "a ", "%", "_", "\\", "a'b", "ÿ", "日本", "😀")
_LONG_STRINGS = ("a" * 126, "a" * 127, "ab" * 400, "abc" * 3000, "é日本語a" * 900)

TYPES = {
    "bool": Type("bool", lambda random: random.choice("tf")),
    "int2": Type("int2", _integer(180), _ends(16)),
    "int4": Type("int4", _integer(40_000), _ends(32)),
    "int8": Type("int8", _integer(3_000_000_000), (*_ends(64), str(2**53 + 1))),
    "float4": Type("float4", _decimal, ("0", "-0", "1e-45", "3.4e38", *_SPECIAL), canonical="({} + 0::float4)"),
    "float8": Type("float8", _decimal, ("0", "-0", "5e-324", "1.7e308", *_SPECIAL), canonical="({} + 0)"),
    # Sums of these are exact, and so do not depend on the order of rows.
    "quarters": Type("float8", lambda random: random.randint(-40, 40) / 4),
    "numeric": Type(
        "numeric",
        _decimal,
        ("0.000", "1.0", "1.00", "9" * 18, "9" * 19, "-" + "9" * 36, "1e37", "1e-20", "1e-70", "0.5", *_SPECIAL),
        canonical="trim_scale({})",
    ),
    "decimal": Type("numeric(14, 2)", _decimal, ("0", "0.01", "-0.5", "999999999999.99", "NaN")),
    "date": Type("date", lambda random: _moment(random).date(), _INFINITE),
    "timestamp": Type("timestamp", _moment, (*_INFINITE, "1999-12-31 23:59:59.999999")),
    "timestamptz": Type("timestamptz", lambda random: f"{_moment(random)}Z", (*_INFINITE, "2021-03-14 07:00Z")),
    "time": Type("time", lambda random: _moment(random).time(), ("24:00", "23:59:59.999999")),
    "interval": Type("interval", _interval, ("0", "1 mon", "30 days", "720 hours"), canonical="justify_interval({})"),
    "text": Type("text", _word, _STRINGS + _LONG_STRINGS, 'COLLATE "C"'),
    "icu": Type("text", _word, _STRINGS, 'COLLATE "und-x-icu"' if HAS_ICU else 'COLLATE "POSIX"'),
    "varchar": Type("varchar(8)", _word, _STRINGS),
    "char": Type("char(6)", _word, _STRINGS),
    "bytea": Type("bytea", lambda random: "\\x" + bytes(random.choices(b"\0a\xff", k=random.randint(0, 3))).hex()),
    "uuid": Type("uuid", lambda random: "".join(random.choice("08f") * 8 for _ in range(4))),
    "enum": Type("mood", lambda random: random.choice(("sad", "calm", "glad"))),
    "domain": Type("quantity", lambda random: random.randint(0, 20)),
}

_LETTERS = (
    "a",
    "b",
    "A",
    "I",
    "i",
    " ",
    "-",
    "1",
    "é",
    "É",
    "ß",
    "İ",
    "ı",
    "Ж",
    "ж",
    "Σ",
    "ά",
    "ǅ",
    "ﬁ",
    "日",
    "😀",
    "\u0307",
)


def _prose(random: Random) -> str:
    return "".join(random.choices(_LETTERS[: random.choice((8, len(_LETTERS)))], k=random.randint(0, 12)))


def _document(random: Random, depth: int = 2) -> str:
    kind = random.choice(("scalar", "object", "object", "array") if depth else ("scalar",))
    if kind == "scalar":
        return random.choice(
            ("1", "1.0", "-2.50", "0", "1e3", "true", "false", "null", '"a"', '"b"', '"1"', '"é\\n"', '""')
        )
    if kind == "array":
        return "[" + ",".join(_document(random, depth - 1) for _ in range(random.randint(0, 3))) + "]"
    keys = random.sample(("a", "b", "0", "ab"), random.randint(0, 3))
    return "{" + ",".join(f'"{key}":{_document(random, depth - 1)}' for key in keys) + "}"


def _short_document(random: Random) -> str:
    return next(text for text in iter(lambda: _document(random), None) if len(text) < 100)


def _array(*elements: str) -> Callable[[Random], str]:
    return lambda random: "{" + ",".join(random.choices((*elements, *elements, "NULL"), k=random.randint(0, 4))) + "}"


def _address(random: Random) -> str:
    if random.random() < 0.25:
        return f"2001:db8:{random.choice('08f')}::{random.choice('01')}/{random.choice((32, 47, 48, 128))}"
    return f"10.{random.choice((0, 16, 31))}.{random.randint(0, 1)}.1/{random.choice((0, 8, 12, 15, 24, 32, 32))}"


# These are only operands: no query groups or sorts by one.
OPERAND_TYPES = {
    "prose": Type("text", _prose, collation='COLLATE "und-x-icu"' if HAS_ICU else ""),
    "turkish": Type("text", _prose, collation='COLLATE "tr-x-icu"' if HAS_ICU else 'COLLATE "C"'),
    "digits": Type("text", _integer(30_000), (" 7", "+7", "007", "-0"), 'COLLATE "C"'),
    "jsonb": Type("jsonb", _short_document, ("[[[[[[[[1]]]]]]]]", '{"a":1e40}', '{"a":"\\u0001\\"\\\\"}')),
    "tags": Type("text[]", _array("a", "b", "é", '""', "abcde"), ("{{a,b},{b,NULL}}", "[2:3]={a,b}")),
    "ints": Type("int4[]", _array("0", "1", "-5", "7"), ("{{1},{7}}",)),
    "inet": Type("inet", _address),
}
COLUMN_TYPES = TYPES | OPERAND_TYPES

# The last three change their offset twice within hours, in the weeks that most moments fall in.
ZONES = (
    *("UTC", "UTC", "UTC", "America/New_York", "Australia/Lord_Howe", "Pacific/Apia"),
    *("AAA0BBB-1,J355/0,J355/3", "AAA0BBB-2,J3/23,J4/2", "AAA3BBB4,J360/1,J361/1:30"),
)

USER_TYPES = """
CREATE TYPE mood AS ENUM ('sad', 'glad');
ALTER TYPE mood ADD VALUE 'calm' BEFORE 'glad';
CREATE DOMAIN quantity AS int CHECK (VALUE >= 0)
"""


def encodable(text: str, encoding: str) -> str:
    return text if encoding == "UTF8" else text.encode("latin-1", "replace").decode("latin-1")
