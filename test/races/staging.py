"""The table, the sessions and the moves that the races share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness.pause import PausedScan
from harness.plan import Plan
from harness.routes import make_cold, make_visible
from harness.session import OFF, Outcome, Session, difference

# Nothing writes a page unless a test asks for it. The races with the journal are in the suite of that name.
SETTINGS = {
    "bgwriter_lru_maxpages": 0,
    "checkpoint_timeout": "1d",
    "max_wal_size": "100GB",
    "millrace.use_journal": "off",
}

# The table is one chunk on any device, so that one bracket decides every block's route.
BLOCKS = 12
TARGET = 5
ROW_BYTES = 244  # with its line pointer

ROWS = "SELECT ctid, id, v FROM t WHERE v > -1000"
TOTALS = "SELECT count(*), sum(id), sum(v) FROM t"

# Each touches the target block and no other. Only that block has room, so new rows land in it.
ON_TARGET = f"ctid > '({TARGET},0)' AND ctid < '({TARGET + 1},0)'"
CHANGES = {
    "insert": "INSERT INTO t VALUES (0, 0, repeat('n', 200))",
    "update": f"UPDATE t SET v = 0 WHERE ctid = '({TARGET},1)'",
    "delete": f"DELETE FROM t WHERE ctid = '({TARGET},1)'",
}


@dataclass
class Run:
    """One execution, beside a plain scan under the same snapshot."""

    outcome: Outcome
    expected: Outcome
    plan: Plan

    @property
    def wrong_rows(self) -> bool:
        return self.outcome.sqlstate is None and difference(self.outcome, self.expected) is not None

    def check(self, **counters: int) -> Plan:
        """Asserts PostgreSQL's rows from the engine, and the given counters of the plan."""
        assert self.expected.sqlstate is None, self.expected
        differs = difference(self.outcome, self.expected)
        assert differs is None, f"{differs}\n{self.plan}"
        assert self.plan.in_engine, self.plan
        assert {name: getattr(self.plan, name) for name in counters} == counters, self.plan
        return self.plan


class Race:
    """A cold, all-visible table t. `reader` scans it, `writer` changes it, and `admin` vacuums it."""

    def __init__(self, reader: Session, connect: Callable[..., Session]) -> None:
        self.reader = reader
        self.writer, self.admin = (connect(reader.cluster) for _ in range(2))
        for session in (self.writer, self.admin):
            session.set(OFF)
        self.block_size = int(self.admin.value("SHOW block_size"))
        self.rows_per_block = self.block_size // ROW_BYTES
        self.create()

    def create(self, persistence: str = "", freeze: bool = True) -> None:
        """The target block gets unused line pointers, and tuples out of the order into which pruning would put them."""
        self.admin.execute(f"DROP TABLE IF EXISTS t; CREATE {persistence} TABLE t (id int, v int, pad text)")
        self.grow(1, self.rows_per_block * BLOCKS)
        self.admin.execute(f"DELETE FROM t WHERE ctid BETWEEN '({TARGET},2)' AND '({TARGET},9)'")
        self.vacuum(freeze)
        self.grow(-4, -1)
        self.vacuum(freeze)
        assert self.admin.value(f"SELECT count(*) FROM t WHERE id < 0 AND {ON_TARGET}") == "4"
        assert self.admin.blocks("t") == BLOCKS
        make_cold(self.admin, "t")

    def grow(self, first: int, last: int) -> None:
        self.admin.execute(
            f"INSERT INTO t SELECT g, abs(g) % 7 + 1, rpad(g::text, 200) FROM generate_series({first}, {last}) AS g"
        )

    def vacuum(self, freeze: bool = True) -> None:
        if freeze:
            make_visible(self.admin, "t")
        else:
            self.admin.execute("VACUUM (ANALYZE) t")

    def flush(self) -> None:
        """Writes the table's dirty pages on the reader's server, and takes them out of shared_buffers."""
        with Session(self.reader.cluster, {"search_path": self.admin.value("SHOW search_path")}) as session:
            make_cold(session, "t")

    def move_tuples(self) -> None:
        """An aborted INSERT and VACUUM: whatever snapshot is held, this moves tuples and sets flag and bit again."""
        self.writer.execute(f"BEGIN; {CHANGES['insert']}; ROLLBACK")
        self.admin.execute("VACUUM t")

    def page(self, block: int = TARGET) -> bytes:
        with self.admin.files("t")[0].open("rb") as file:
            file.seek(block * self.block_size)
            return file.read(self.block_size)

    def overwrite(self, data: bytes, block: int = TARGET, offset: int = 0) -> None:
        with self.admin.files("t")[0].open("r+b") as file:
            file.seek(block * self.block_size + offset)
            file.write(data)

    def omit(self, safeguard: str) -> None:
        self.reader.set({"millrace.test_omit": safeguard})

    def scan(self, sql: str = ROWS) -> Run:
        """A scan that nothing disturbs."""
        outcome, plan = self.reader.traced(sql)
        return Run(outcome, self.reader.expected(sql), plan)

    @contextmanager
    def paused(self, point: str, sql: str = ROWS, block: int = TARGET) -> Iterator[Run]:
        """A scan that waits at `point` while the with-block runs. The Run is complete after that."""
        run = Run(Outcome([]), Outcome([]), Plan({}))
        self.reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        with PausedScan(self.reader, sql, point, block) as scan:
            yield run
        run.outcome, run.plan = scan.result()
        run.expected = self.reader.expected(sql)
        self.reader.execute("COMMIT")

    def copy_frozen(self, first: int, last: int) -> None:
        with self.reader.connection.cursor().copy("COPY t FROM STDIN (FREEZE)") as copy:
            copy.write("".join(f"{n}\t{n % 7}\t{n:<200}\n" for n in range(first, last + 1)))
