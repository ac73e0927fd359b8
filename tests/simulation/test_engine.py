"""Live trials, and then the engine on one batch of their tickets and participants."""

import random
import secrets
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
import pytest

from equipoise import open_home
from equipoise.allocation.draw import ticket
from equipoise.errors import CannotRandomize
from equipoise.simulation.cohort import Cohort
from equipoise.simulation.engine import NOBODY, run_trials
from equipoise.trial.commands.looks import due_analysis
from tests.allocation.designs import BEST, BINARY, CONTINUOUS, KNOWN_SD, ORDINAL, design
from tests.trials import Clock

SIZE, ARMS, SITES = 40, "ABC", ["leeds", "york"]
STRATA = {"sex": ["f", "m"], "age": ["young", "middle", "old"]}
ADAPTIVE = BEST | {"burn_in": 6, "update_every": 4, "binding": True}
BALANCED = {"ratio": [2, 1, 1], "binding": True}
THRESHOLD = ADAPTIVE | {"rule": "threshold", "threshold": 0.6, "fallback": {"below": 0.3, "use": "best"}}
DROP = {"when": "best", "below": 0.1, "then": "drop"}
WIN = {"when": "beats_control", "margin": 0, "above": 0.97, "then": "win"}
OWN_LOOKS = [DROP | {"looks": [9, 17, 30], "below": [0.15, 0.2, 0.3]}, WIN | {"looks": [14, 33]}]
HARM = {"when": "beats_value", "target": "harm", "value": 0.3, "below": 0.2, "then": "drop", "looks": [7, 21]}
LATE = {"follow_up_days": 3.5}
TWO = {
    "y": BINARY | LATE | {"if_missing": 0},
    "harm": BINARY | {"better": "lower", "follow_up_days": 1, "if_missing": "exclude"},
}
UTILITY = {"population": "all", "weights": {"y": 10, "harm": -3}, "prior": {"alpha": 1}}
RESTRICTED = {"eligibility": [["A", "B"], ["B", "C"]]}

DESIGNS = {
    "thompson": {"allocation": BEST},
    "best": {
        "allocation": ADAPTIVE | {"power": "n/2N", "clip_probability": [0.05, 0.95], "min_observed": 2},
        "stopping": [DROP, WIN],
    },
    "best, delayed and restricted": {
        "allocation": ADAPTIVE
        | {"stratify_by_site": True, "control_share": "sqrt", "power": "n/2N", "clip_probability": [0.01, 1]},
        "outcome": BINARY | LATE,
        "stopping": OWN_LOOKS,
        **RESTRICTED,
    },
    "threshold, t": {"allocation": THRESHOLD, "outcome": CONTINUOUS | {"follow_up_days": 1}, "stopping": OWN_LOOKS},
    "threshold over control, normal": {
        "allocation": THRESHOLD | {"versus": "control", "control_share": 0.3},
        "outcome": KNOWN_SD,
        "stopping": [{"when": "equivalent", "margin": 1, "below": 0.3, "then": "drop", "looks": [18]}, WIN],
        **RESTRICTED,
    },
    "ordinal": {"allocation": ADAPTIVE | {"update_every": 15}, "outcome": ORDINAL, "stopping": [DROP]},
    "utility": {
        "allocation": ADAPTIVE
        | {"target": "utility", "update_every": 15, "control_share": "match", "min_share": 0.1, "max_share": 0.45},
        "outcomes": TWO,
        "utility": UTILITY,
        "stopping": [HARM, WIN | {"target": "utility", "at": "final", "above": 0.7}],
    },
    "fixed": {"allocation": BALANCED | {"rule": "fixed", "burn_in": 8, "update_every": 9}, "stopping": [DROP, WIN]},
    "blocks": {
        "allocation": BALANCED | {"rule": "blocks", "block_sizes": [4, 8]},
        "outcome": BINARY | LATE,
        "stopping": OWN_LOOKS,
        **RESTRICTED,
    },
    "minimization": {
        "allocation": BALANCED | {"rule": "minimization", "p": 0.8, "stratify_by_site": True, "burn_in": 4},
        "stopping": OWN_LOOKS,
        **RESTRICTED,
    },
}


@dataclass
class Person:
    day: float
    levels: list[int]
    group: int
    outcomes: list[dict]
    tickets: list[int] = field(default_factory=lambda: [0, 0])
    arm: int = NOBODY


def people_for(made, rng):
    def value(outcome, arm):
        score = rng.normal([0, -0.6, 0.8][arm])
        if rng.random() < 0.12:
            return None
        if outcome.type == "ordinal":
            return outcome.levels[np.digitize(score, [-0.5, 0.5])]
        return int(score > 0) if outcome.type == "binary" else 2 * score

    return [
        Person(
            round(day, 5),
            [rng.integers(len(levels)) for levels in [*STRATA.values(), SITES]],
            rng.integers(1 + len(made.eligibility)),
            [{name: value(outcome, arm) for name, outcome in made.outcomes.items()} for arm in range(len(ARMS))],
        )
        for day in rng.exponential(0.5, SIZE).cumsum()
    ]


def run_live(made, people, folder):
    """Outcomes are entered at once, and the clock stops at each arrival and each end of follow-up."""
    clock = Clock()
    start, waits = clock.now, {outcome.follow_up_days for outcome in made.outcomes.values()} - {0}
    calendar = [(each.day, index) for index, each in enumerate(people)]
    calendar += [(each.day + wait, -1) for each in people for wait in waits]
    with open_home(folder, clock=clock) as home:
        trial, log = home.start_trial(made), home.log(made.id)
        for day, index in sorted(calendar):
            clock.now = start + timedelta(seconds=round(day * 86_400, 3))
            if index < 0:
                log.write(home.owner, None, due_analysis)
            else:
                enrol(trial, log, made, f"P{index}", people[index])
        trial.close()
        with log.current() as state:
            return state.course, state.tallies_at(clock.now, final=True)


def enrol(trial, log, made, name, person):
    strata = {factor: levels[level] for (factor, levels), level in zip(STRATA.items(), person.levels[:-1], strict=True)}
    for eligible in ([None, *made.eligibility][person.group], None):
        try:
            person.arm = ARMS.index(trial.randomize(name, SITES[person.levels[-1]], strata, eligible).arm)
        except CannotRandomize:
            continue
        with log.current() as state:
            link = state.link
        person.tickets = [ticket(link), ticket(link, b"block")]
        values = person.outcomes[person.arm]
        if lost := [outcome for outcome, value in values.items() if value is None]:
            trial.declare_missing(name, lost, "lost to follow-up")
        if known := {outcome: value for outcome, value in values.items() if value is not None}:
            trial.record_outcomes(name, known)
        return


def cohort_of(made, trials):
    def column(read):
        return np.array([[read(person) for person in people] for people in trials]).swapaxes(0, 1)

    def observe(target, some, arms):
        under_each = column(lambda person: [target.observe(values) for values in person.outcomes]).astype(float)
        values = np.take_along_axis(under_each[some], arms[..., None], -1)[..., 0]
        return np.nan_to_num(values).astype(int if target.categorical else float), ~np.isnan(values)

    levels = np.moveaxis(column(lambda person: person.levels), -1, 0)
    return Cohort(
        column(lambda person: person.tickets[0]),
        column(lambda person: person.tickets[1]),
        observe,
        column(lambda person: person.day),
        tuple(levels if made.allocation.stratify_by_site else levels[:-1]),
        column(lambda person: person.group) if made.eligibility else None,
    )


def bits(mask):
    return sum(2**arm for arm in np.flatnonzero(mask).tolist())


@pytest.mark.parametrize("count", [2, pytest.param(25, marks=pytest.mark.campaign)])
@pytest.mark.parametrize("name", DESIGNS)
def test_the_engine_assigns_and_judges_as_a_live_trial_does(name, count, tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "token_bytes", random.Random(1).randbytes)
    made = design(ARMS, control="A", max_participants=SIZE, strata=STRATA, sites=SITES, **DESIGNS[name])
    rng = np.random.default_rng(1)
    trials = [people_for(made, rng) for _ in range(count)]
    live = [
        run_live(made.model_copy(update={"id": f"trial-{row}"}), people, tmp_path) for row, people in enumerate(trials)
    ]

    simulated = run_trials(made, cohort_of(made, trials))

    assert simulated.arms.T.tolist() == [[person.arm for person in people] for people in trials]
    assert simulated.acted.any() == bool(made.stopping)
    for row, (course, tallies) in enumerate(live):
        assert (bits(simulated.open[row]), bits(simulated.won[row])) == (course.open, course.won)
        assert simulated.ended[row] == course.concluded
        for number, arms in enumerate(simulated.acted[row], 1):
            assert bits(arms) == sum(ruling.arms for ruling in course.rulings if ruling.rule_number == number)
        for target, tally in simulated.tallies.items():
            cells = slice(None if tally.target.categorical else 1)
            assert (tally.cells[row].sum(0)[:, cells] == np.sum(tallies[target], 0)[:, cells]).all()
