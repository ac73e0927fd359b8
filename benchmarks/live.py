"""A live trial's writes, rebuilds and audits, each beside its peer. Run: python -m benchmarks.live [PART...]"""

import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from statistics import median

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from sqlalchemy import make_url

import equipoise
from benchmarks.trials import large_design, large_trial
from tests.databases import PostgresServer
from tests.trials import rebuilt


class PeerTrial(Aggregate):
    """The least that an event-sourced trial would keep."""

    def __init__(self):
        self.arms = {}

    @event("Randomized")
    def randomize(self, participant, arm):
        self.arms[participant] = arm


def rates(*actions, repeats=1, rounds=5):
    """Calls a second for each action: the median of several rounds, in which they take turns."""
    seconds = [[] for _ in actions]
    for _ in range(rounds):
        for action, taken in zip(actions, seconds, strict=True):
            started = time.perf_counter()
            for _ in range(repeats):
                action()
            taken.append(time.perf_counter() - started)
    return [repeats / median(taken) for taken in seconds]


def report(work, ours, peer, theirs):
    print(f"{work}: {ours:,.0f} a second; {peer}: {theirs:,.0f}; {ours / theirs:.2f}x", flush=True)


def grown(home, name, participants, update_every=100):
    """A four-arm trial whose participants all have an outcome."""
    design = large_design(200_000, update_every=update_every).model_copy(update={"id": name})
    return large_trial(home, participants, design)


def randomizer(trial):
    numbers = count()
    return lambda: trial.randomize(f"new-{next(numbers)}", site="main")


@contextmanager
def side_by_side(database):
    """A home and the peer's application, on the same kind of database."""
    with tempfile.TemporaryDirectory() as folder:
        if database == "SQLite":
            settings = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": f"{folder}/peer.db"}
            with equipoise.open_home(folder) as home, closing(Application(env=settings)) as peer:
                yield home, peer
            return
        with PostgresServer() as server:
            url = make_url(server.new_database())
            settings = {
                "PERSISTENCE_MODULE": "eventsourcing.postgres",
                "POSTGRES_DBNAME": url.database,
                "POSTGRES_HOST": url.host,
                "POSTGRES_PORT": str(url.port),
                "POSTGRES_USER": url.username,
                "POSTGRES_PASSWORD": url.password,
            }
            with (
                equipoise.open_home(folder, database_url=server.new_database()) as home,
                closing(Application(env=settings)) as peer,
            ):
                yield home, peer


def writes():
    with side_by_side("PostgreSQL") as (home, peer):
        aggregate, numbers = PeerTrial(), count()

        def save():
            aggregate.randomize(f"new-{next(numbers)}", "A")
            peer.save(aggregate)

        ours, theirs = rates(randomizer(grown(home, "t", 200)), save, repeats=400)
        report("Durable randomize, PostgreSQL", ours, "eventsourcing's save", theirs)
    with (
        side_by_side("SQLite") as (home, _),
        closing(sqlite3.connect(home.path / "bare.db", isolation_level=None)) as bare,
    ):
        bare.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; CREATE TABLE notes (body TEXT)")
        ours, theirs = rates(
            randomizer(grown(home, "t", 200)),
            lambda: bare.execute("INSERT INTO notes VALUES (?)", ["x" * 400]),
            repeats=200,
        )
        report("Durable randomize, SQLite", ours, "a bare commit", theirs)


def reads(participants=15_000):
    for database in ("SQLite", "PostgreSQL"):
        with side_by_side(database) as (home, peer):
            trial, aggregate = grown(home, "t", participants), PeerTrial()
            events = home.ledger.head("trial/t").seq
            for number in range(events - 1):
                aggregate.randomize(f"old-{number}", "A")
            peer.save(aggregate)
            rebuild, audit, replay = rates(
                partial(rebuilt, home.log("t")),
                trial.audit,
                lambda peer=peer, key=aggregate.id: peer.repository.get(key),
            )
            assert trial.audit().ok
            report(f"Cold rebuild, events, {database}", rebuild * events, "eventsourcing's replay", replay * events)
            report(f"Full audit, events, {database}", audit * events, "eventsourcing's replay", replay * events)


def thompson(participants=10_000):
    with side_by_side("SQLite") as (home, _):
        trial = grown(home, "t", participants, update_every=1)
        [audit] = rates(trial.audit)
        assert trial.audit().ok
        print(f"Full audit, four arms, a look for each participant: {audit * participants:,.0f} decisions a second")


def growth():
    for database in ("SQLite", "PostgreSQL"):
        with side_by_side(database) as (home, _):
            small, large = rates(*(randomizer(grown(home, f"n{n}", n)) for n in (100, 100_000)), repeats=100, rounds=7)
            times = f"{1e3 / small:.2f} ms at 100 participants, {1e3 / large:.2f} ms at 100,000"
            print(f"Warm randomize, {database}: {times}; {small / large:.2f}x the time")


if __name__ == "__main__":
    for part in (writes, reads, thompson, growth):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
