"""Random queries whose answers do not depend on the plan."""

from dataclasses import dataclass
from random import Random

from differential.expressions import INTEGERS, NUMBERS, RISKY, Expressions
from differential.tables import column
from differential.values import TYPES

FACT = "fact"
DIMENSIONS = ("dim1", "dim2")
EXACT = (*INTEGERS, "numeric", "decimal", "domain")
ORDERED = (*NUMBERS, "date", "timestamp", "timestamptz", "time", "interval", "text", "icu", "varchar", "char", "enum")
DIRECTIONS = ("", "DESC", "NULLS FIRST", "DESC NULLS LAST")
_SPREADS = ("stddev", "stddev_pop", "variance", "var_pop")
# Types with enough distinct values that a join on them stays small.
KEYS = [(name, name) for name in TYPES if name not in ("bool", "enum")]
KEYS += [(a, b) for a in INTEGERS for b in INTEGERS] * 2 + [("numeric", "decimal"), ("float4", "float8")]


@dataclass(frozen=True)
class Query:
    sql: str
    # Run serially, it reads its rows in TID order, which fixes their order and which error comes first.
    plain: bool = False
    risky: bool = False
    # Its last column is a float aggregate, whose rounding depends on the order of rows.
    rounded: bool = False
    # Its ORDER BY leaves no choice.
    ordered: bool = False


class Queries:
    def __init__(self, random: Random, encoding: str) -> None:
        self._random = random
        self._encoding = encoding

    def make(self) -> Query:
        random = self._random
        risky = random.random() < 0.2
        joins = 0 if risky else random.choice((0, 0, 0, 1, 1, 2, 3))
        source, aliases, quals = self._joins(joins)
        safe = Expressions(random, aliases, self._encoding)
        values = Expressions(random, aliases, self._encoding, risky)
        if risky and random.random() < 0.4:
            # One qual, which the planner cannot split and reorder, is evaluated for every row under any plan.
            quals, values = [f"coalesce({values.make('bool', 3)}, false)"], safe
        else:
            quals += [safe.make("bool", random.randint(1, 3)) for _ in range(random.choice((0, 1, 1, 2)))]
        tail = f"FROM {source}" + (f" WHERE {' AND '.join(quals)}" if quals else "")
        types = [name for name in TYPES if not risky or RISKY[name]]
        if random.random() < 0.08:
            return self._distinct(values, types, tail, risky)
        if random.random() < 0.6:
            return self._aggregate(values, types, tail, risky)
        outputs = [values.make(random.choice(types), random.randint(0, 2)) for _ in range(random.randint(1, 4))]
        if not risky and random.random() < 0.3:
            tail += self._first([values.make(random.choice(ORDERED), random.randint(0, 1)) for _ in range(2)])
            return Query(f"SELECT f.id, {', '.join(outputs)} {tail}")
        return Query(f"SELECT f.id, {', '.join(outputs)} {tail}", plain=not joins, risky=risky)

    def _first(self, keys: list[str]) -> str:
        """WITH TIES leaves no choice of rows. A key stands in a CASE, since a bare constant would name a column."""
        random = self._random
        order = ", ".join(f"CASE WHEN true THEN {key} END {random.choice(DIRECTIONS)}" for key in keys)
        return f" ORDER BY {order} FETCH FIRST {random.choice((1, 2, 5, 30))} ROWS WITH TIES"

    def _having(self, values: Expressions) -> str:
        random = self._random
        if random.random() < 0.3:
            return f"count(*) > {random.randint(0, 5)}"
        left, right = (
            f"{random.choice(('count', 'sum', 'avg', 'min', 'max'))}({values.make(random.choice(EXACT), 0)})"
            for _ in range(2)
        )
        return f"{left} {random.choice(('<', '<=', '=', '<>', '>'))} {right}"

    def _joins(self, count: int) -> tuple[str, list[str], list[str]]:
        random = self._random
        source, aliases, quals = f"{FACT} AS f", ["f"], []
        for number in range(count):
            alias, table = f"d{number}", random.choice(DIMENSIONS)
            if random.random() < 0.15:
                table = f"(SELECT * FROM {table} ORDER BY id LIMIT 25)"
            outer = random.choice(aliases)
            keys = random.sample(KEYS, random.choice((1, 1, 1, 2)))
            # Only the first join multiplies rows, or results would grow without bound.
            terms = [f"{outer}.{column(a)} = {alias}.{column(b)}" for a, b in keys]
            if number > 0 or random.random() < 0.3:
                terms = [f"{outer}.{column(random.choice(INTEGERS))} = {alias}.id", *terms[1:]]
            if random.random() < 0.3:
                terms.append(Expressions(random, [outer, alias], self._encoding).make("bool", 1))
            kind = random.choice(("JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "EXISTS", "NOT EXISTS"))
            if kind == "LEFT JOIN" and random.random() < 0.3:
                # The planner makes an anti join of this, whose inner columns stay in scope.
                tested = column(random.choice(INTEGERS))
                terms.append(f"{outer}.{tested} {random.choice(('<', '>=', '<>'))} {alias}.{tested}")
                quals.append(f"{alias}.{tested} IS NULL")
            if "JOIN" in kind:
                source += f" {kind} {table} AS {alias} ON {' AND '.join(terms)}"
                aliases.append(alias)
            else:
                quals.append(f"{kind} (SELECT FROM {table} AS {alias} WHERE {' AND '.join(terms)})")
        return source, aliases, quals

    def _aggregate(self, values: Expressions, types: list[str], tail: str, risky: bool) -> Query:
        random = self._random
        keys = random.choices(types, k=random.choice((0, 0, 1, 1, 2, 3)))
        outputs = [(values.make(name, random.randint(0, 1)), TYPES[name].canonical) for name in keys]
        distinct = random.random() < 0.15
        for _ in range(random.randint(1, 4)):
            call, canonical = self._distinct_call(values) if distinct else self._call(values)
            if random.random() < 0.2:
                call += f" FILTER (WHERE {values.make('bool', 1)})"
            outputs.append((call, canonical))
        rounded = random.random() < 0.1
        if rounded:
            outputs.append((f"{random.choice(_SPREADS)}({values.make('quarters', 0)})", "{}"))

        inner = f"SELECT {', '.join(f'{sql} AS o{n}' for n, (sql, _) in enumerate(outputs))} {tail}"
        if keys:
            inner += f" GROUP BY {', '.join(str(n + 1) for n in range(len(keys)))}"
        # A group that is left out may take with it an error that PostgreSQL would have raised.
        if not risky and random.random() < 0.3:
            inner += f" HAVING {self._having(values)}"
        if not risky and random.random() < 0.3:
            first = [self._call(values)[0], *(sql for sql, _ in outputs[: len(keys)])]
            inner += self._first(random.sample(first, min(len(first), random.randint(1, 2))))
        shown = ", ".join(canonical.format(f"o{n}") for n, (_, canonical) in enumerate(outputs))
        return Query(f"SELECT {shown} FROM ({inner}) AS q", risky=risky, rounded=rounded)

    def _distinct(self, values: Expressions, types: list[str], tail: str, risky: bool) -> Query:
        names = self._random.choices(types, k=self._random.randint(1, 3))
        inner = ", ".join(f"{values.make(name, self._random.randint(0, 1))} AS o{n}" for n, name in enumerate(names))
        shown = ", ".join(TYPES[name].canonical.format(f"o{n}") for n, name in enumerate(names))
        return Query(f"SELECT {shown} FROM (SELECT DISTINCT {inner} {tail}) AS q", risky=risky)

    def _distinct_call(self, values: Expressions) -> tuple[str, str]:
        function, names = self._random.choice((("count", tuple(TYPES)), ("sum", INTEGERS), ("avg", INTEGERS)))
        return f"{function}(DISTINCT {values.make(self._random.choice(names), self._random.randint(0, 1))})", "{}"

    def _call(self, values: Expressions) -> tuple[str, str]:
        random = self._random
        functions, names = random.choice(
            (
                (("count",), tuple(TYPES)),
                (("sum", "avg"), EXACT),
                (("sum", "avg"), (*EXACT, "quarters", "interval")),
                (("min", "max"), ORDERED),
                (_SPREADS, EXACT),
                (("bool_and", "bool_or"), ("bool",)),
            )
        )
        function, name = random.choice(functions), random.choice(names)
        if function == "count" and random.random() < 0.5:
            return "count(*)", "{}"
        canonical = TYPES[name].canonical if function in ("min", "max") else "{}"
        return f"{function}({values.make(name, random.randint(0, 2))})", canonical
