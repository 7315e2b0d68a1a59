"""Random queries of the shapes that only a whole query takes to the engine. Their answers do not depend on the plan."""

from random import Random

from differential.expressions import INTEGERS, Expressions
from differential.queries import DIMENSIONS, DIRECTIONS, EXACT, FACT, KEYS, ORDERED, Queries, Query
from differential.tables import column
from differential.values import COLUMN_TYPES, TYPES

_COLUMNS = ", ".join(["id", *map(column, COLUMN_TYPES)])
# Equal values of these look the same, so any of them may stand for the others.
_PLAIN = [name for name in ORDERED if TYPES[name].canonical == "{}" and name != "enum"]
_FRAMES = (
    "",
    "",
    "ROWS UNBOUNDED PRECEDING",
    "RANGE BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    "GROUPS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW",
)


class WholeQueries(Queries):
    def __init__(self, random: Random, encoding: str) -> None:
        super().__init__(random, encoding)
        self._aliases = 0

    def make(self) -> Query:
        shapes = (self._rows, self._rows, self._groups, self._groups, self._sets, self._rollup, self._windows)
        query = self._random.choice((*shapes, self._percentiles, self._sorted))()
        common = (
            f"WITH common AS (SELECT {_COLUMNS} FROM dim1 AS c WHERE {self._over('c').make('bool', 1)} IS NOT FALSE)"
        )
        return Query(f"{common} {query.sql}", rounded=query.rounded, ordered=query.ordered)

    def _over(self, *aliases: str) -> Expressions:
        return Expressions(self._random, list(aliases), self._encoding)

    def _alias(self) -> str:
        self._aliases += 1
        return f"t{self._aliases}"

    def _order(self, values: Expressions, most: int = 2) -> str:
        random = self._random
        keys = (values.make(random.choice(ORDERED), random.choice((0, 0, 1))) for _ in range(random.randint(1, most)))
        return ", ".join(f"CASE WHEN true THEN {key} END {random.choice(DIRECTIONS)}" for key in keys)

    def _table(self, name: str) -> str:
        """Something that has all of a table's columns."""
        random = self._random
        if random.random() < 0.6:
            return name if name == FACT else random.choice((name, name, "common"))
        own = self._over("s")
        key, rows = own.make(random.choice(ORDERED), 0), f"{_COLUMNS} FROM {name} AS s"
        rank = f"{random.choice(('rank', 'dense_rank'))}() OVER (PARTITION BY {key} ORDER BY {self._order(own)})"
        return random.choice(
            (
                f"(SELECT {rows} WHERE {own.make('bool', 1)} UNION ALL SELECT {_COLUMNS} FROM dim2 WHERE id < 20)",
                f"(SELECT DISTINCT ON ({key}) {rows} ORDER BY {key}, {self._order(own)}, id)",
                f"(SELECT {rows} ORDER BY {self._order(own)}, id LIMIT 20 OFFSET {random.choice((0, 0, 3))})",
                f"(SELECT {rows} ORDER BY {self._order(own)} FETCH FIRST 7 ROWS WITH TIES)",
                f"(SELECT * FROM (SELECT {rank} AS place, {rows}) AS r WHERE place {random.choice(('<=', '='))} 2)",
            )
        )

    def _link(self, outer: str, inner: str, unique: bool = False, residual: bool = True) -> str:
        random = self._random
        terms = [f"{outer}.{column(a)} = {inner}.{column(b)}" for a, b in random.sample(KEYS, random.choice((1, 1, 2)))]
        if unique or random.random() < 0.4:
            terms[0] = f"{outer}.{random.choice(('id', *map(column, INTEGERS)))} = {inner}.id"
        if residual and random.random() < 0.25:
            terms.append(self._over(outer, inner).make("bool", 1))
        return " AND ".join(terms)

    def _subquery(self, aliases: list[str], depth: int = 1) -> str:
        """A condition."""
        random = self._random
        outer, inner = random.choice(aliases), self._alias()
        own, (left, right) = self._over(inner), random.choice(KEYS)
        source = f"FROM {self._table(random.choice(DIMENSIONS))} AS {inner} WHERE "
        local = self._subquery([inner], 0) if depth and random.random() < 0.2 else own.make("bool", 1) + " IS NOT FALSE"
        linked = f"{source}{self._link(outer, inner, residual=False)} AND {local}"
        rows = random.choice((source + local, linked))
        total = f"{random.choice(('count', 'sum', 'avg', 'min', 'max'))}({own.make(random.choice(EXACT), 0)})"
        value = f"{outer}.{column(random.choice(EXACT))}"
        return random.choice(
            (
                f"{random.choice(('', 'NOT '))}EXISTS (SELECT {source}{self._link(outer, inner)} AND {local})",
                f"{outer}.{column(left)} {random.choice(('IN', 'NOT IN'))} (SELECT {inner}.{column(right)} {rows})",
                f"({outer}.{column(left)} IN (SELECT {inner}.{column(right)} {rows})) IS NULL",
                f"{value} {random.choice(('<', '>=', '='))} (SELECT {total} {rows})",
                f"({outer}.{column(left)}, {outer}.id % 5) {random.choice(('NOT IN', '<> ALL', 'IN'))} "
                f"(SELECT {inner}.{column(right)}, nullif({inner}.id % 6, 5) {rows})",
                f"{outer}.id % 7 < (SELECT {inner}.id % 7 {linked} ORDER BY {self._order(own)}, {inner}.id LIMIT 1)",
                f"{outer}.id > (SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY {inner}.id) + count(*) {rows})",
                f"(SELECT count(*) {rows} HAVING count(*) <> 1) {random.choice(('= 0', '> 1', 'IS NULL'))}",
                f"{value} < (SELECT {own.make('int4', 1)} FROM dim2 AS {inner} WHERE {self._link(outer, inner, True)})",
            )
        )

    def _source(self) -> tuple[str, list[str]]:
        random = self._random
        aliases = [self._alias()]
        source = f"{self._table(FACT)} AS {aliases[0]}"
        for number in range(random.choice((0, 1, 1, 2, 2, 3))):
            kind = random.choice(("", "", "LEFT", "RIGHT", "FULL"))
            side = [self._alias()]
            inner = f"{self._table(random.choice(DIMENSIONS))} AS {side[0]}"
            if random.random() < 0.25:
                side.append(self._alias())
                on = self._link(side[0], side[1], unique=True)
                inner = f"({inner} {random.choice(('', 'LEFT'))} JOIN dim2 AS {side[1]} ON {on})"
            # A full join is refused if the planner folds its condition's only equality away.
            on = self._link(random.choice(aliases), side[0], unique=number > 0, residual=kind != "FULL")
            if kind == "LEFT" and len(side) == 1 and random.random() < 0.3:
                rows = f"FROM {inner} WHERE {on} ORDER BY {self._order(self._over(*side))}, {side[0]}.id LIMIT 2"
                inner, on = f"LATERAL (SELECT {side[0]}.* {rows}) AS {side[0]}", "true"
            if kind != "FULL" and random.random() < 0.1:
                on += f" AND {self._subquery(random.choice((aliases, side)), 0)}"
            source += f" {kind} JOIN {inner} ON {on}"
            aliases += side
        quals = [self._subquery(aliases) for _ in range(random.choice((0, 0, 1, 1, 2)))]
        quals += [self._over(*aliases).make("bool", 1) for _ in range(random.choice((0, 0, 1)))]
        where = f" WHERE {random.choice((' AND ', ' OR ')).join(quals)}" if quals else ""
        return f"FROM {source}{where}", aliases

    def _rows(self) -> Query:
        random = self._random
        source, aliases = self._source()
        outputs = [f"{alias}.id" for alias in aliases]
        outputs += [self._over(*aliases).make(name, 1) for name in random.choices(list(TYPES), k=2)]
        outputs += [self._subquery(aliases) for _ in range(random.choice((0, 1)))]
        return Query(f"SELECT {', '.join(outputs)} {source}")

    def _sorted(self) -> Query:
        source, aliases = self._source()
        ids = ", ".join(f"{alias}.id" for alias in aliases)
        cut = self._random.choice(("", "", "LIMIT 10", "LIMIT 5 OFFSET 4", "OFFSET 30", "LIMIT 0"))
        # Rows that tie to the end are the same in all that is shown.
        return Query(f"SELECT {ids} {source} ORDER BY {self._order(self._over(*aliases))}, {ids} {cut}", ordered=True)

    def _groups(self) -> Query:
        random = self._random
        source, aliases = self._source()
        values = self._over(*aliases)
        if random.random() < 0.6:
            return self._aggregate(values, list(TYPES), source, False)
        key = values.make(random.choice(list(TYPES)), 0)
        inner = f"SELECT count(*) AS n, sum({values.make(random.choice(EXACT), 0)}) AS s {source} GROUP BY {key}"
        return Query(f"SELECT n, count(*), avg(s), sum(DISTINCT n), count(DISTINCT s) FROM ({inner}) AS q GROUP BY n")

    def _sets(self) -> Query:
        random = self._random
        names = random.choices(list(TYPES), k=random.randint(1, 2))

        def arm() -> str:
            source, aliases = self._source()
            values = (self._over(*aliases).make(name, random.randint(0, 1)) for name in names)
            return f"SELECT {', '.join(f'{value} AS o{n}' for n, value in enumerate(values))} {source}"

        sql = arm()
        for _ in range(random.choice((1, 1, 2))):
            sql += f" {random.choice(('UNION', 'INTERSECT', 'EXCEPT'))} {random.choice(('', 'ALL'))} {arm()}"
        return Query(
            f"SELECT {', '.join(TYPES[name].canonical.format(f'o{n}') for n, name in enumerate(names))} "
            f"FROM ({sql}) AS q"
        )

    def _rollup(self) -> Query:
        random = self._random
        source, aliases = self._source()
        values = self._over(*aliases)
        a, b, c = (values.make(name, 0) for name in random.sample(_PLAIN, 3))
        sets = (f"ROLLUP ({a}, {b}, {c})", f"CUBE ({a}, {b}), {c}", f"GROUPING SETS (({a}, {b}), ({c}), (), ({c}))")
        calls = [random.choice((self._call, self._call, self._distinct_call))(values) for _ in range(2)]
        shown = ", ".join(canonical.format(call) for call, canonical in calls)
        return Query(f"SELECT {a}, {b}, {c}, grouping({c}, {a}), {shown} {source} GROUP BY {random.choice(sets)}")

    def _windows(self) -> Query:
        random = self._random
        values = self._over("f")
        calls = []
        for _ in range(random.randint(1, 3)):
            partition = f"PARTITION BY {values.make(random.choice(list(TYPES)), 0)}" if random.random() < 0.7 else ""
            with_ties = f"{partition} ORDER BY {self._order(values)}"
            value, name = values.make(random.choice(_PLAIN), 0), random.choice(list(TYPES))
            total, canonical = self._call(values)
            frame = random.choice(_FRAMES)
            shift = f"{random.choice(('lag', 'lead'))}({values.make(name, 0)}, {random.randint(-1, 3)}"
            shift += random.choice((")", f", {values.make(name, 0)})"))
            calls += random.choice(
                (
                    [f"{rank}() OVER ({with_ties})" for rank in ("rank", "dense_rank", "percent_rank", "cume_dist")],
                    [f"row_number() OVER ({with_ties}, id)", f"{shift} OVER ({with_ties}, id)"],
                    [f"{random.choice(('first', 'last'))}_value({value}) OVER ({with_ties}, id {frame})"],
                    [canonical.format(f"{total} OVER ({with_ties}{', id' * ('ROWS' in frame)} {frame})")],
                    [canonical.format(f"{total} FILTER (WHERE {values.make('bool', 1)}) OVER ({partition})")],
                )
            )
        return Query(f"SELECT id, {', '.join(calls)} FROM {FACT} AS f WHERE {values.make('bool', 1)} IS NOT FALSE")

    def _percentiles(self) -> Query:
        random = self._random
        source, aliases = self._source()
        values = self._over(*aliases)
        calls = [
            f"percentile_{kind}({random.choice((0, 0.1, 0.5, 0.95, 1))}) WITHIN GROUP "
            f"(ORDER BY {values.make(random.choice(names), 0)} {random.choice(DIRECTIONS)})"
            f"{random.choice(('', f' FILTER (WHERE {aliases[0]}.id % 3 > 0)'))}"
            for kind, names in random.choices((("disc", _PLAIN), ("cont", (*INTEGERS, "quarters", "decimal"))), k=2)
        ]
        key = values.make(random.choice(list(TYPES)), 0)
        key = random.choice(("()", key, key, f"ROLLUP ({key})"))
        return Query(f"SELECT count(*), {', '.join(calls)} {source} GROUP BY {key}")
