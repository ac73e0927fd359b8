"""Designs, a clock and small trials for the tests."""

import json
import sqlite3
import tomllib
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

from equipoise.design import checked_design
from equipoise.errors import Refused
from equipoise.trial.commands.randomizing import randomize
from equipoise.trial.events import decode
from equipoise.trial.state.projection import Projection
from tests.reference_verifier import verify

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SHARED_DATA = ROOT.parent / "shared" / "data"

needs_real_data = pytest.mark.skipif(
    not SHARED_DATA.is_dir(), reason="the public trial data are not beside the checkout"
)


class Clock:
    def __init__(self, now=datetime(2027, 1, 4, 9, tzinfo=UTC)):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


def design(example="thompson", **changes):
    """An example design, changed. A dict merges into its table, and None removes a key."""
    return checked_design(merged(tomllib.loads((EXAMPLES / f"{example}.toml").read_text()), changes))


def merged(table, changes):
    table = dict(table) if isinstance(table, dict) else {}
    for key, value in changes.items():
        if value is None:
            table.pop(key, None)
        elif isinstance(value, dict):
            table[key] = merged(table.get(key, {}), value)
        else:
            table[key] = value
    return table


def csv(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def import_counts(trial, counts, outcome="response", prefix="H"):
    """History with (successes, participants) on each arm."""
    rows = [(f"{prefix}-{arm}-{i + 1}", "main", arm, int(i < k)) for arm, (k, n) in counts.items() for i in range(n)]
    return trial.import_history(csv(("participant", "site", "arm", outcome), *rows))


def records(home, trial):
    return list(home.ledger.read(f"trial/{trial.id}"))


def rebuilt(log, upto=None):
    """The log followed from its first event, with no cache or snapshot."""
    projection = Projection(log.trial, log.ledger.upload)
    projection.follow(log.ledger.read(log.stream, upto=upto))
    return projection


def behind_the_guards(database, statement, parameters=()):
    """Change a SQLite ledger as someone with the file could, and put the triggers back."""
    with closing(sqlite3.connect(database)) as connection, connection:
        triggers = connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
        for name, _ in triggers:
            connection.execute(f"DROP TRIGGER {name}")
        connection.execute(statement, parameters)
        for _, definition in triggers:
            connection.execute(definition)


def run(trial, count, outcome=None, start=1, site="main", **details):
    """Randomize P1, P2, ... and record `outcome(number, arm)` for each. Gives their arms."""
    arms = []
    for number in range(start, start + count):
        arms.append(trial.randomize(f"P{number}", site=site, **details).arm)
        if outcome:
            trial.record_outcomes(f"P{number}", outcome(number, arms[-1]))
    return arms


def draw_many(home, trial, enrolments):
    """Many draws in one transaction. Gives their events' data."""
    log = home.log(trial.id)
    before = home.ledger.head(log.stream).seq
    steps = [partial(randomize, keys=home.keys.keyring, request=enrolment) for enrolment in enrolments]
    log.write(home.owner, None, lambda state, now: steps)
    written = (decode(body).data for _, body, _ in home.ledger.read(log.stream, before))
    return [fact for fact in written if hasattr(fact, "draw")]


def facts(home, trial, kind):
    bodies = (json.loads(body)["data"] for _, body, _ in records(home, trial))
    return [data for data in bodies if data["type"] == kind]


def refusal(call, *arguments, **keywords):
    """The code and the field of the refusal that the call must raise."""
    with pytest.raises(Refused) as refused:
        call(*arguments, **keywords)
    return refused.value.code, refused.value.field


def assert_sound(home, trial):
    """Both the audit and the independent verifier accept the log."""
    audit = trial.audit()
    assert audit.findings == [], audit.findings
    assert verify(f"trial/{trial.id}", records(home, trial)) == audit.decisions
    return audit
