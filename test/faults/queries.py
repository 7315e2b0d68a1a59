"""The tables and the queries that the faults strike."""

from dataclasses import dataclass, field

from harness.cluster import Settings
from harness.plan import AGGREGATE, JOIN, QUERY, SCAN, Plan
from harness.routes import make_cold, make_visible
from harness.session import PARALLEL, WHOLE, Session, difference

# A block of the table that only the outer side has, well after the first rows have gone out.
BLOCK = 100
CHUNKS = {"millrace.chunk_size": 8}


def create_tables(db: Session) -> None:
    db.execute("""
        CREATE TABLE public.facts AS SELECT g AS id, g % 50 AS kind FROM generate_series(1, 40000) AS g;
        CREATE TABLE public.kinds AS SELECT g AS kind, 'kind ' || g % 7 AS name FROM generate_series(0, 40) AS g""")
    make_visible(db, "facts", "kinds")


@dataclass(frozen=True)
class Query:
    sql: str
    node: str
    settings: Settings = field(default_factory=dict)

    def prepare(self, db: Session) -> str:
        """Sets the query up for the direct route, and returns its text."""
        db.set({**CHUNKS, **self.settings})
        make_cold(db, "facts")
        return self.sql

    def check(self, db: Session) -> Plan:
        """Asserts PostgreSQL's rows, and returns the plan of the execution that gave them."""
        outcome, plan = db.traced(self.prepare(db))
        differs = difference(outcome, db.expected(self.sql))
        assert differs is None, f"{differs}\n{plan}"
        assert self.node in plan.providers, plan
        return plan


_GROUPED_JOIN = "SELECT name, count(*), sum(id) FROM facts JOIN kinds USING (kind) GROUP BY name"
QUERIES = {
    "scan": Query("SELECT id FROM facts WHERE kind = 3", SCAN),
    "groups": Query("SELECT kind, count(*), sum(id) FROM facts GROUP BY kind", AGGREGATE),
    "join": Query("SELECT id, name FROM facts LEFT JOIN kinds USING (kind) WHERE id % 20 = 3", JOIN),
    "grouped_join": Query(_GROUPED_JOIN, AGGREGATE),
    "parallel": Query(_GROUPED_JOIN, AGGREGATE, PARALLEL),
    "stages": Query(f"SELECT *, rank() OVER (ORDER BY sum) FROM ({_GROUPED_JOIN}) AS q", QUERY, WHOLE),
}
