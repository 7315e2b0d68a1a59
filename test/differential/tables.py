"""Random tables: a column of every type, in a random layout, with a history of DDL and writes."""

from random import Random

from differential.values import COLUMN_TYPES, encodable, quote
from harness.session import Session


def column(type_name: str) -> str:
    return f"c_{type_name}"


def _definition(name: str) -> str:
    return f"{column(name)} {COLUMN_TYPES[name].sql} {COLUMN_TYPES[name].collation}"


class Table:
    def __init__(self, db: Session, random: Random, name: str, rows: int, encoding: str) -> None:
        self.name = name
        self._db = db
        self._random = random
        self._encoding = encoding
        self._next_id = 0
        self._nulls = {name: random.choice((0, 0, 0.05, 0.5)) for name in COLUMN_TYPES}
        # Columns without edge values let queries that can fail succeed.
        self._edges = {name: random.choice((0, 0, 0.01, 0.15)) for name in COLUMN_TYPES}
        self._types = random.sample(list(COLUMN_TYPES), len(COLUMN_TYPES))
        added = [self._types.pop() for _ in range(random.choice((0, 0, 2, 4)))]

        self._create(partitioned=random.random() < 0.25)
        self._insert(rows // 2)
        db.execute(f"ALTER TABLE {name} DROP dropped")
        for late in added:
            db.execute(f"ALTER TABLE {name} ADD {_definition(late)} DEFAULT {self._value(late, longest=100)}")
        self._types += added
        self._insert(rows - rows // 2)
        for _ in range(random.choice((0, 0, 3))):
            self.write()
        if random.random() < 0.85:
            self.vacuum()
        if random.random() < 0.3:
            self.write()

    def write(self) -> None:
        random = self._random
        first = random.randint(0, self._next_id)
        where = random.choice((f"id BETWEEN {first} AND {first + 20}", f"id % 97 = {first % 97}"))
        name = random.choice(self._types)
        update = f"UPDATE {self.name} SET {column(name)} = {self._value(name)} WHERE {where}"
        if random.random() < 0.3:
            self._insert(random.randint(1, 30))
        else:
            self._db.execute(
                random.choice((update, f"BEGIN; {update}; ROLLBACK", f"DELETE FROM {self.name} WHERE {where}"))
            )

    def vacuum(self) -> None:
        # Other processes' transactions can hold back the horizon, so a few blocks may stay on the host route.
        self._db.execute(f"VACUUM (ANALYZE) {self.name}")

    def _columns(self) -> str:
        definitions = ["id int", "dropped text DEFAULT 'dropped'", *map(_definition, self._types)]
        self._random.shuffle(definitions)
        return ", ".join(definitions)

    def _create(self, partitioned: bool) -> None:
        db, name = self._db, self.name
        if partitioned:
            db.execute(f"CREATE TABLE {name} ({self._columns()}) PARTITION BY HASH (id)")
            for part in range(3):
                db.execute(f"CREATE TABLE {name}_{part} ({self._columns()})")
                db.execute(
                    f"ALTER TABLE {name} ATTACH PARTITION {name}_{part} FOR VALUES WITH (MODULUS 3, REMAINDER {part})"
                )
        else:
            db.execute(
                f"CREATE TABLE {name} ({self._columns()}) WITH (fillfactor = {self._random.choice((30, 90, 100))})"
            )
        if "text" in self._types:
            db.execute(f"ALTER TABLE {name} ALTER c_text SET STORAGE {self._random.choice(('EXTENDED', 'EXTERNAL'))}")

    def _value(self, name: str, longest: int | None = None) -> str:
        if self._random.random() < self._nulls[name]:
            return "NULL"
        return quote(encodable(COLUMN_TYPES[name].value(self._random, self._edges[name]), self._encoding)[:longest])

    def _insert(self, count: int) -> None:
        ids = range(self._next_id, self._next_id + count)
        self._next_id += count
        if ids:
            rows = ", ".join(f"({row}, {', '.join(map(self._value, self._types))})" for row in ids)
            self._db.execute(f"INSERT INTO {self.name} (id, {', '.join(map(column, self._types))}) VALUES {rows}")
