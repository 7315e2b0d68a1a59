"""A backend keeps its connections to the engine between queries, and does without those that are gone."""

import os
import signal
from pathlib import Path

import pytest

from harness.cluster import wait_until
from harness.session import difference

COUNT = "SELECT count(*) FROM kinds"


def mailboxes(db):
    """The inodes of those that the backend has mapped."""
    maps = Path(f"/proc/{db.value('SELECT pg_backend_pid()')}/maps").read_text().splitlines()
    return {line.split()[4] for line in maps if "millrace mailbox" in line}


def run_in_engine(db, sql=COUNT):
    outcome, plan = db.traced(sql)
    assert plan.in_engine and difference(outcome, db.expected(sql)) is None


@pytest.mark.parametrize("sql", [COUNT, "SELECT * FROM facts WHERE id < 5000"])
def test_the_next_query_takes_the_same_one(db, sql):
    def is_kept():
        run_in_engine(db, sql)
        first = mailboxes(db)
        run_in_engine(db, sql)
        return len(first) == 1 and mailboxes(db) == first

    # Other backends may have all the places for a moment.
    wait_until(is_kept, "a connection that is used again")


def test_one_that_the_engine_has_ended_is_replaced(db, cluster):
    run_in_engine(db)
    (first,) = mailboxes(db)
    maps = Path(f"/proc/{cluster.engine_pid()}/maps")
    wait_until(lambda: f" {first} " not in maps.read_text(), "the end of the rest")
    run_in_engine(db)
    assert first not in mailboxes(db)


def test_one_to_an_earlier_engine_is_replaced(db, cluster):
    run_in_engine(db)
    engine = cluster.engine_pid()
    os.kill(engine, signal.SIGKILL)
    cluster.wait_for_engine(other_than=engine)
    run_in_engine(db)
    assert len(mailboxes(db)) == 1


def test_one_that_has_held_many_rows_is_closed(db):
    run_in_engine(db)
    run_in_engine(db, "SELECT * FROM facts")
    assert not mailboxes(db)


def test_few_are_kept(db):
    """Each cursor has had all its answers, and stays open."""

    db.execute("BEGIN")
    for number in range(10):
        db.execute(f"DECLARE c{number} NO SCROLL CURSOR FOR SELECT 1 FROM kinds; FETCH c{number}")
    assert len(mailboxes(db)) == 10
    db.execute("ROLLBACK")
    assert len(mailboxes(db)) == 4
    run_in_engine(db)
