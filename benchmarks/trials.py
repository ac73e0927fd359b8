"""Large made-up trials for the benchmarks, built quickly: the real commands, many to a transaction."""

import random
from functools import partial
from pathlib import Path

from equipoise.design import Binary, Continuous, checked_design, load_design
from equipoise.trial.commands import outcomes, randomizing
from equipoise.trial.requests import Enrolment

EXAMPLES = Path(__file__).parents[1] / "examples"
TRANSACTION = 10_000


def large_design(participants, example="four-arm", **allocation):
    """An example with room for so many, and no stopping rule to end it early."""
    document = load_design(EXAMPLES / f"{example}.toml").document()
    document["allocation"] |= allocation
    document["allocation"].pop("binding", None)
    return checked_design(document | {"max_participants": participants, "stopping": []})


def enrol(home, trial, participants, *, with_outcomes=True, seed=1):
    """Draw so many more, named P-0000001 and on. Each one's outcomes follow at once, and later arms' are higher."""
    chance = random.Random(seed)
    keyring = home.keys.keyring()

    def report(name, state, now):
        drawn = state.roster[name]
        values = {key: _value(outcome, drawn.arm, chance) for key, outcome in state.design.outcomes.items()}
        return outcomes.record_outcomes(state, now, drawn, values, None)

    def command(count, state, now):
        design, sites, first = state.design, list(state.sites.values()), len(state.roster) + 1
        for number in range(first, first + count):
            name = f"P-{number:07d}"
            strata = {factor: chance.choice(levels) for factor, levels in design.strata.items()}
            request = Enrolment(name, chance.choice(sites), strata)
            yield partial(randomizing.randomize, keys=lambda: keyring, request=request)
            if with_outcomes:
                yield partial(report, name)

    for done in range(0, participants, TRANSACTION):
        count = min(TRANSACTION, participants - done)
        home.log(trial.id).write(home.owner, None, lambda state, now, count=count: command(count, state, now))


def large_trial(home, participants, design=None):
    """A new trial with so many drawn participants, each with outcomes. By default, four arms and a look every 100."""
    trial = home.start_trial(design or large_design(participants))
    enrol(home, trial, participants)
    return trial


def _value(outcome, arm, chance):
    if isinstance(outcome, Binary):
        return int(chance.random() < 0.3 + 0.01 * arm)
    return chance.uniform(*outcome.range) if isinstance(outcome, Continuous) else chance.choice(outcome.levels)
