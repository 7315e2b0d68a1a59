"""Random typed expressions.

A form is SQL with a {type} for each operand. Safe forms never raise an error, so they may go where a plan is free
to skip or reorder them. Risky forms may raise one.
"""

import re
from collections import defaultdict
from random import Random

from differential.application import CHOICES, RISKY_FORMS, SAFE_FORMS
from differential.tables import column
from differential.values import COLUMN_TYPES, TYPES, encodable, quote

INTEGERS = ("int2", "int4", "int8")
FLOATS = ("float4", "float8")
NUMBERS = (*INTEGERS, *FLOATS, "numeric", "decimal")
_PLAIN = ("int2", "int4", "int8", "float4", "float8", "numeric")
_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")
_DATE_FIELDS = ("year", "quarter", "month", "week", "day")

SAFE: dict[str, list[str]] = defaultdict(list)
RISKY: dict[str, list[str]] = defaultdict(list)

for _name in TYPES:
    _x = f"{{{_name}}}"
    SAFE["bool"] += [f"{_x} {operator} {_x}" for operator in _COMPARISONS]
    SAFE["bool"] += [f"{_x} IS NULL", f"{_x} IS NOT NULL", f"{_x} BETWEEN {_x} AND {_x}"]
    SAFE["bool"] += [f"{_x} IN ({{list:{_name}}})", f"{_x} NOT IN ({{list:{_name}}})"]
    SAFE[_name] += [f"{function}({_x}, {_x})" for function in ("coalesce", "nullif", "greatest", "least")]
    SAFE[_name] += [f"CASE WHEN {{bool}} THEN {_x} ELSE {_x} END", f"CASE {{int2}} WHEN {{int2}} THEN {_x} END"]
    # A simple CASE on what no row decides, and a guard before an arm that is worth skipping.
    SAFE[_name] += [
        f"CASE {{late:{key}}} WHEN {{{key}}} THEN {_x} WHEN {{late:{key}}} THEN {_x} END" for key in ("int4", "varchar")
    ]
    SAFE[_name] += [f"CASE WHEN {{bool}} THEN {_x} WHEN {{text}} LIKE {{pattern}} THEN {_x} ELSE {_x} END"]
    SAFE["bool"] += [f"{_x} = CASE {{late:{_name}}} WHEN {{late:{_name}}} THEN {{late:{_name}}} END"]

for _family in ((*INTEGERS, "numeric", "decimal"), (*INTEGERS, *FLOATS), ("date", "timestamp", "timestamptz")):
    SAFE["bool"] += [f"{{{a}}} {op} {{{b}}}" for a in _family for b in _family if a != b for op in ("=", "<")]
SAFE["bool"] += ["{bool} AND {bool}", "{bool} OR {bool}", "NOT {bool}", "{bool} IS NOT TRUE"] * 20
SAFE["bool"] += [
    f"{{{x}}} {op} {{pattern}}" for x in ("text", "icu", "varchar", "char") for op in ("LIKE", "NOT LIKE")
] * 4
SAFE["bool"] += ["starts_with({text}, {text})", "{text} = {varchar}", "{char} = {varchar}", "{text} ~ 'a.'"] * 3
SAFE["bool"] += [
    "{bool} OR {text} LIKE {pattern} OR {bool}",
    "{bool} AND ({bool} OR {bool} AND {icu} LIKE {pattern})",
    "{text} LIKE ANY (ARRAY[{pattern}, {pattern}, {pattern}])",
    "{text} NOT LIKE ALL (ARRAY[{pattern}, {pattern}])",
    "{bool} OR {text} < {huge} OR {bool} AND {text} > {huge}",
] * 5
SAFE["int4"] += ["coalesce({int4}, length({text}), {int4})"] * 3
SAFE["int4"] += ["{int2}::int4 * {int2}", "{int2}::int4 - {int2}", "{int4} % 7", "{int4} / 3", "{domain} + 1"]
SAFE["int4"] += [f"length({{{x}}})" for x in ("text", "icu", "varchar", "char", "bytea")]
SAFE["int8"] += ["{int4}::int8 * {int4}", "{int4}::int8 + {int2}", "{int8} % 1000", "{int8} / 7", "abs({int4}::int8)"]
SAFE["float4"] += ["-{float4}", "abs({float4})", "{int4}::float4"]
SAFE["float8"] += ["-{float8}", "abs({float8})", "round({float8})", "{float4}::float8", "{int8}::float8"]
SAFE["float8"] += ["{quarters} * {quarters} + {quarters}", "{quarters} / 3", "{decimal}::float8"]
SAFE["numeric"] += [
    f"{{{a}}} {op} {{{b}}}" for op in "+-*" for a in ("numeric", "decimal") for b in ("decimal", "int4")
]
SAFE["numeric"] += ["{int8}::numeric", "abs({numeric})", "-{numeric}", "round({numeric})", "{decimal} / 7"]
SAFE["numeric"] += [f"round({{numeric}}, {places})" for places in (-2, 1, 4)]
SAFE["numeric"] += [f"extract({field} FROM {{date}})" for field in (*_DATE_FIELDS, "dow", "doy")]
SAFE["numeric"] += [f"extract({field} FROM {{timestamp}})" for field in (*_DATE_FIELDS, "hour", "second", "epoch")]
SAFE["numeric"] += ["extract(hour FROM {timestamptz})", "extract(minute FROM {time})", "extract(day FROM {interval})"]
SAFE["decimal"] += ["abs({decimal})", "-{decimal}"]
SAFE["date"] += ["{date} + {int2}", "{date} - {int2}", "{timestamp}::date"]
SAFE["timestamp"] += [f"date_trunc('{field}', {{timestamp}})" for field in (*_DATE_FIELDS, "hour", "minute")]
SAFE["timestamp"] += [
    "{timestamp} + {interval}",
    "{timestamp} - {interval}",
    "{date} + {interval}",
    "{date}::timestamp",
]
SAFE["timestamptz"] += ["{timestamptz} + {interval}", "date_trunc('day', {timestamptz})"]
SAFE["time"] += ["{time} + {interval}"]
SAFE["interval"] += ["{interval} + {interval}", "{interval} - {interval}", "-{interval}"]
SAFE["text"] += ["substring({text}, {int2})", "substring({text}, {int2}, 2)", "{char}::text", "{varchar}::text"]
SAFE["icu"] += ["substring({icu}, 2, 2)"]

for _name in _PLAIN:
    _x = f"{{{_name}}}"
    RISKY[_name] += [f"{_x} {operator} {_x}" for operator in ("+-*/" if _name in FLOATS else "+-*/%")] * 2
    RISKY[_name] += [f"-{_x}", f"abs({_x})", *(f"{{{source}}}::{_name}" for source in NUMBERS if source != _name)]
RISKY["int4"] += ["{int4} * {int2}", "{date} - {date}"]
RISKY["int8"] += ["{int8} + {int4}", "{int2} * {int8}", "{int8} / {int4}"]
RISKY["float8"] += ["{float4} * {float8}", "{float8} + {int4}"]
RISKY["decimal"] += ["{numeric}::numeric(14, 2)", "({decimal} * {decimal})::numeric(14, 2)"]
RISKY["date"] += ["{date} + {int4}"]
RISKY["interval"] += ["{timestamp} - {timestamp}"]
RISKY["text"] += ["substring({text}, {int2}, {int2})"]
for _name in _PLAIN:
    _x = f"{{{_name}}}"
    RISKY[_name] += [f"CASE WHEN {_x} = 0 THEN {_x} ELSE {_x} / {_x} END", f"coalesce({_x}, {_x} / {_x})"]
RISKY["bool"] += [f"{{{name}}} {operator} {{{name}}}" for name in NUMBERS for operator in ("<", "=")]

for _forms, _more in ((SAFE, SAFE_FORMS), (RISKY, RISKY_FORMS)):
    for _name, _some in _more.items():
        _forms[_name] += _some


class Expressions:
    """Expressions over the tables that `aliases` name."""

    def __init__(self, random: Random, aliases: list[str], encoding: str, risky: bool = False) -> None:
        self._random = random
        self._aliases = aliases
        self._encoding = encoding
        self._risky = risky

    def make(self, name: str, depth: int, constant: bool = False) -> str:
        """Only operands after the first may be `constant`, so that the planner cannot fold the expression away."""
        random = self._random
        if constant and random.random() < 0.4:
            literal = self._literal(name)
            return f"(SELECT {literal})" if random.random() < 0.1 else f"({literal})"
        if depth == 0 or not SAFE[name] or (name != "bool" and random.random() < 0.25):
            return f"{random.choice(self._aliases)}.{column(name)}"
        forms = RISKY[name] if self._risky and RISKY[name] and random.random() < 0.6 else SAFE[name]
        return self.fill(random.choice(forms), depth)

    def fill(self, form: str, depth: int) -> str:
        random = self._random
        first = True

        def operand(match: re.Match[str]) -> str:
            nonlocal first
            kind, _, element = match[1].partition(":")
            if kind == "pattern":
                pieces = random.choices(("%", "%", "_", "a", "b", "é", " ", "\\%", "\\\\"), k=random.randint(0, 4))
                return quote("".join(pieces))
            if kind in CHOICES:
                return encodable(random.choice(CHOICES[kind]), self._encoding)
            if kind == "const":
                return self._literal(element)
            if kind == "late":
                return self._late(element)
            if kind == "huge":
                # A few of these are more than a program has room for.
                return f"(SELECT repeat('{random.choice('ab')}', {random.choice((300, 30_000, 600_000))}))"
            if kind == "list":
                return ", ".join(self._literal(element) for _ in range(random.choice((2, 3, 12))))
            later, first = not first, False
            return self.make(kind, depth - 1, constant=later)

        return "(" + re.sub(r"\{([\w:]+)\}", operand, form) + ")"

    def _late(self, name: str) -> str:
        """A value that is the same for every row, but that the planner cannot fold."""
        literal = self._literal(name)
        forms = (
            f"(SELECT {literal})",
            f"(CASE WHEN now() > '2000-01-01' THEN {literal} END)",
            f"(CASE current_user WHEN '' THEN NULL ELSE {literal} END)",
        )
        return self._random.choice(forms)

    def _literal(self, name: str) -> str:
        type_ = COLUMN_TYPES[name]
        if self._random.random() < 0.02:
            return f"NULL::{type_.sql}"
        return type_.literal(encodable(type_.value(self._random, 0.15), self._encoding)[:200])
