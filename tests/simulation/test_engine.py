"""A batch is simulated on the tickets of live trials. Its participants then come to those trials, day by day."""

import heapq
import itertools
import random
import secrets
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from equipoise import open_home
from equipoise.allocation.draw import ticket
from equipoise.design import checked_design
from equipoise.errors import CannotRandomize
from equipoise.simulation import Scenario
from equipoise.simulation.population import draw_cohort
from equipoise.simulation.trials import NOBODY, Trials, run_to_end
from equipoise.trial.commands.look_data import snapshot
from equipoise.trial.commands.looks import take_look
from tests.allocation.designs import BEST, BINARY, CONTINUOUS, KNOWN_SD, ORDINAL, design
from tests.trials import Clock

SIZE, ARMS, SITES = 40, "ABC", ["leeds", "york"]
STRATA = {"sex": ["f", "m"], "age": ["young", "middle", "old"]}
ADAPTIVE = BEST | {"burn_in": 6, "update_every": 4, "binding": True}
BALANCED = {"ratio": [2, 1, 1], "binding": True}
THRESHOLD = ADAPTIVE | {"rule": "threshold", "threshold": 0.6, "fallback": {"below": 0.3, "use": "best"}}
DROP = {"when": "best", "below": 0.1, "then": "drop"}
WIN = {"when": "beats_control", "margin": 0, "above": 0.97, "then": "win"}
FUTILE = {"when": "beats_control", "margin": 0, "below": 0.3, "then": "drop"}
OWN_LOOKS = [DROP | {"looks": [9, 17, 30], "below": [0.15, 0.2, 0.3]}, WIN | {"looks": [14, 33]}]
HARM = {"when": "beats_value", "target": "harm", "value": 0.3, "below": 0.2, "then": "drop", "looks": [7, 21]}
PREDICTED = {"when": "predicted_win", "at": "interim"}
LATE = {"follow_up_days": 3.5}
TWO = {
    "y": BINARY | LATE | {"if_missing": 0},
    "harm": BINARY | {"better": "lower", "follow_up_days": 1, "if_missing": "exclude"},
}
UTILITY = {"population": "all", "weights": {"y": 10, "harm": -3}, "prior": {"alpha": 1}}
RESTRICTED = {"eligibility": [["A", "B"], ["B", "C"]]}
MODEL = {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 1.5}}
BY_SEX = MODEL | {"adjust": {"sex": 1}, "subgroups": {"by": "sex", "sd": 1}}
SLOWER = ADAPTIVE | {"burn_in": 10, "update_every": 10}
SURVIVAL = {
    "type": "time_to_event",
    "better": "lower",
    "follow_up_days": 6,
    "assess_every_days": 2,
    "model": MODEL | {"intervals": [2]},
}


def modelled(outcome, model):
    return outcome | {"prior": None, "model": model}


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
    "listed looks, information, suspension and full arms": {
        "allocation": ADAPTIVE
        | {"update_every": None, "update_at": [6, 15, 28], "power": [0.5, 1, 2], "weighting": "information"}
        | {"suspend_below": 0.1, "max_per_arm": {"B": 8, "C": 13}},
        "stopping": [WIN | {"looks": [15, 28], "count": "followed", "above": 0.9}],
    },
    "calendar": {
        "allocation": ADAPTIVE | {"update_every": None, "update_every_days": 3},
        "outcome": BINARY | {"follow_up_days": 0.3},
        "stopping": [DROP, WIN],
    },
    "graduate": {"allocation": ADAPTIVE, "stopping": [WIN | {"above": 0.85, "then": "graduate"}]},
    "a committee that promotes": {
        "allocation": ADAPTIVE | {"binding": False, "control_share": 0.4},
        "stopping": [FUTILE | {"below": 0.1}, WIN | {"above": 0.85, "then": "promote"}],
        "scenario": {"committee_days": 2.2},
    },
    "a committee, with a hold": {
        "allocation": ADAPTIVE | {"binding": False, "while_waiting": "hold"},
        "outcome": BINARY | {"follow_up_days": 1},
        "stopping": [DROP | {"below": 0.15}, WIN | {"looks": [12, 20, 30], "above": 0.9}],
        "scenario": {"committee_days": 3.1},
    },
    "late reports": {
        "allocation": ADAPTIVE,
        "outcome": CONTINUOUS | {"follow_up_days": 1},
        "stopping": [DROP, WIN | {"looks": [14, 25], "count": "followed"}],
        "scenario": {"reporting_days": {"y": 2}, "committee_days": 1.3, "dropout": 0.1},
    },
    "predictions": {
        "allocation": ADAPTIVE | {"update_every": 10},
        "outcome": BINARY | {"follow_up_days": 2},
        "stopping": [
            PREDICTED | {"horizon": "now", "above": 0.7, "then": "stop", "needs": "any"},
            PREDICTED | {"horizon": "max", "below": 0.2, "then": "drop"},
            WIN | {"at": "final", "above": 0.9},
        ],
    },
    "a late arm in blocks": {
        "allocation": {"rule": "blocks", "ratio": [1, 1, 1], "block_sizes": [6], "binding": True}
        | {"burn_in": 8, "update_every": 8},
        "stopping": [FUTILE | {"below": 0.15}, WIN | {"above": 0.9}],
        "scenario": {"joins": {"C": 11}},
    },
    "regression on covariates, sites and days": {
        "allocation": SLOWER,
        "outcome": modelled(
            KNOWN_SD | {"sd": None},
            MODEL
            | {
                "adjust": {"weight": 1, "age": 1},
                "site": {"sd": 1},
                "time": {"days": 5, "sd": 0.3},
                "residual": {"sd": 2},
            },
        ),
        "covariates": {"weight": {"unit": "kg", "range": [0, 200], "centre": 70, "scale": 10}},
        "stopping": [DROP],
        "scenario": {"covariate_effects": {"y": {"weight": 1}}},
    },
    "regression with a late arm": {
        "allocation": SLOWER,
        "outcome": modelled(BINARY, MODEL | {"time": {"participants": 10, "sd": 0.3}}),
        "stopping": [WIN | {"above": 0.8, "at": "final"}],
        "scenario": {"joins": {"C": 5}},
    },
    "subgroups": {
        "allocation": SLOWER,
        "outcome": modelled(BINARY | {"follow_up_days": 0.5}, BY_SEX),
        "stopping": [FUTILE, WIN | {"above": 0.88}],
        "scenario": {"strata_effects": {"y": {"sex": {"m": {"C": -2}}}}},
    },
    "subgroups in blocks": {
        "allocation": BALANCED | {"rule": "blocks", "block_sizes": [4]},
        "outcome": modelled(BINARY, BY_SEX),
        "stopping": [WIN | {"above": 0.8, "looks": [10, 20]}, FUTILE | {"scope": "overall", "looks": [25]}],
    },
    "time to event": {
        "allocation": SLOWER,
        "outcome": SURVIVAL,
        "stopping": [FUTILE | {"looks": [8, 14]}, WIN | {"looks": [20], "count": "followed", "above": 0.9}],
        "scenario": {"reporting_days": {"y": 0.4}, "dropout": 0.15, "committee_days": 0.7},
    },
}
TRUTH = {
    "binary": [0.45, 0.25, 0.8],
    "time_to_event": [0.55, 0.3, 0.9],
    "continuous": [{"mean": mean, "sd": 2} for mean in (0, -1.2, 1.6)],
    "ordinal": [[0.3, 0.4, 0.3], [0.55, 0.3, 0.15], [0.1, 0.3, 0.6]],
}


def scenario_for(made, keys):
    return Scenario(
        name="any",
        truth={name: dict(zip(ARMS, TRUTH[each.type], strict=True)) for name, each in made.outcomes.items()},
        accrual_per_day=2,
        missing=dict.fromkeys(made.outcomes, 0.12),
        eligibility=[{"arms": arms, "share": 0.3} for arms in made.eligibility],
        **keys,
    )


class Replay:
    """One row of a simulated cohort, entered in a live trial. The clock stops whenever a look could fall due."""

    def __init__(self, home, clock, made, scenario):
        self.home, self.clock, self.made, self.scenario = home, clock, made, scenario
        early = made.document() | {"arms": [arm for arm in made.arms if arm not in scenario.joins]}
        if made.allocation.ratio:
            early["allocation"] |= {"ratio": [1, 1], "block_sizes": [4]}
        self.trial = home.start_trial(checked_design(early) if scenario.joins else made)
        self.log, self.arms, self.diary, self.order, self.noted = home.log(made.id), [], [], itertools.count(), 0

    def tickets(self, label):
        with self.log.current() as state:
            chain = self.trial._context.keys.keyring().chain(state.chain)
            return [ticket(chain.link(place + 1), label) for place in range(SIZE)]

    def run(self, cohort, row, turned_away):
        self.cohort, self.row, start = cohort, row, self.clock.now
        for place, day in enumerate(cohort.days[:, row]):
            self.plan(day, self.enrol, place)
        for day in turned_away:
            self.plan(day, self.turn_someone_away)
        while self.diary:
            self.today, _, action, arguments = heapq.heappop(self.diary)
            self.clock.now = start + timedelta(days=self.today)
            action(*arguments)
            self.follow_up()
        self.clock.now += timedelta(days=30)
        self.trial.close()
        self.follow_up()
        while self.diary:
            _, _, action, arguments = heapq.heappop(self.diary)
            action(*arguments)

    def plan(self, day, action, *arguments):
        if np.isfinite(day):
            heapq.heappush(self.diary, (day, next(self.order), action, arguments))

    def follow_up(self):
        """Take the look that the daemon would, and put new verdicts before the committee."""
        self.log.write(self.home.owner, None, self.ready_look)
        with self.log.current() as state:
            verdicts, self.noted = state.looks.verdicts[self.noted :], len(state.looks.verdicts)
            calendar = state.looks.schedule.next_day - self.clock.now.timestamp() / 86_400
            if state.phase == "recruiting" and not any(each[2] is int for each in self.diary) and self.diary:
                self.plan(self.today + calendar + 1e-9, int)
        for verdict in verdicts:
            self.plan(self.today + (self.scenario.committee_days or 0), self.accept, verdict.id)

    def ready_look(self, state, now):
        return [take_look(state, now, cause)] if (cause := state.looks.look_ready(state, now)) else []

    def turn_someone_away(self):
        self.log.write(self.home.owner, None, lambda state, now: [take_look(state, now, "allocation")])

    def accept(self, number):
        with self.log.current() as state:
            waiting = state.looks.verdicts[number - 1].fate == "waiting"
        if waiting:
            self.trial.decide(number, accept=True, reason="as the protocol says")

    def enrol(self, place):
        made, cohort, at = self.made, self.cohort, (place, self.row)
        strata = {factor: STRATA[factor][levels[at]] for factor, levels in zip(STRATA, cohort.levels, strict=True)}
        site = SITES[0 if cohort.sites is None else cohort.sites[at]]
        covariates = {name: float(values[at]) for name, values in cohort.covariates.items()}
        for eligible in ([None, *made.eligibility][0 if cohort.groups is None else cohort.groups[at]], None):
            try:
                arm = ARMS.index(self.trial.randomize(f"P{place}", site, strata, eligible, covariates).arm)
            except CannotRandomize:
                continue
            self.arms.append(arm)
            if place + 1 in self.scenario.joins.values():
                self.trial.amend(made, reason="a new arm")
            for name in made.outcomes:
                self.plan_reports(place, name, arm)
            return

    def plan_reports(self, place, name, arm):
        outcome, arms = self.made.outcomes[name], np.full((1, self.cohort.tickets.shape[1]), arm)
        value, present, days = (
            None if each is None else each[0, self.row]
            for each in self.cohort.observe(self.made.targets[name], slice(place, place + 1), arms)
        )
        since = self.today + (self.cohort.lags[name][place, self.row] if name in self.cohort.lags else 0)
        waits = [outcome.follow_up_days] if days is None else [2, 4, 6]
        for wait in waits:
            if present is not None and not present:
                report = None
            elif days is None:
                report = {name: list(outcome.scale)[value] if outcome.scale else float(value)}
            else:
                report = {name: int(value and days <= wait), f"{name}_days": float(min(days, wait))}
            if name in self.cohort.lags:
                self.plan(since + wait + 1e-10 * bool(wait), self.report, place, name, report)
            else:
                self.report(place, name, report)
            self.plan(self.today + wait + 1e-10, float)

    def report(self, place, name, values):
        if values is None:
            self.trial.declare_missing(f"P{place}", [name], "lost to follow-up")
        else:
            self.trial.record_outcomes(f"P{place}", values)


def places(mask):
    return frozenset(np.flatnonzero(mask).tolist())


def by_group(groups, tallies, cells, still_open):
    """Sums by the open arms that were available, subgroup, arm and cell. No rule compares a closed arm again."""
    counts, sums = np.array(tallies)[..., cells], Counter()
    for group, arm, cell in np.argwhere(counts).tolist():
        available, subgroup = groups[group]
        sums[available & still_open, subgroup, arm, cell] += counts[group, arm, cell]
    return dict(sums)


@pytest.mark.parametrize("count", [2, pytest.param(15, marks=pytest.mark.campaign)])
@pytest.mark.parametrize("name", DESIGNS)
def test_a_simulated_trial_equals_the_live_one(name, count, tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "token_bytes", random.Random(1).randbytes)
    keys = {key: value for key, value in DESIGNS[name].items() if key != "scenario"}
    made = design(ARMS, control="A", max_participants=SIZE, strata=STRATA, sites=SITES, **keys)
    scenario, clock = scenario_for(made, DESIGNS[name].get("scenario", {})), Clock()
    drawn, turned_away = draw_cohort(made, scenario, count, np.random.default_rng(1)), [[] for _ in range(count)]
    if drawn.sites is not None:
        drawn.sites[0] = 0  # a live trial numbers its sites as they first appear

    def redraw(rows, start, today, recruiting):
        """An arrival that calls for a look has done so, even if the look's verdict then turns that person away."""
        for row, place, day in zip(rows, start, today, strict=True):
            turned_away[row] += [day] * int(day == drawn.days[place, row])
        drawn.redraw(rows, start, today, recruiting)

    with open_home(tmp_path, clock=clock) as home:
        live = [Replay(home, clock, made.model_copy(update={"id": f"trial-{row}"}), scenario) for row in range(count)]
        tickets, size_tickets = (np.array([each.tickets(label) for each in live]).T for label in (b"draw", b"block"))
        cohort = replace(drawn, tickets=tickets, size_tickets=size_tickets, redraw=redraw)
        simulated = run_to_end(
            Trials(made, cohort, late_arms=scenario.joins), scenario.joins, scenario.committee_days or 0
        )

        assert simulated.acted.any() == bool(made.stopping)
        for row, each in enumerate(live):
            each.run(cohort, row, turned_away[row])
            assert simulated.arms[:, row].tolist() == each.arms + [NOBODY] * (SIZE - len(each.arms))
            with each.log.current() as state:
                looks, tallies = state.looks, snapshot(state, clock.now, final=True).tallies
            status = simulated.status
            found = zip(map(places, status.open[row]), map(places, status.won[row]), status.ended[row], strict=True)
            assert list(found) == [subgroup[:3] for subgroup in looks.arms.subgroups]
            assert status.control[row] == looks.arms.control
            assert simulated.looks[row] == len(looks.look_seqs) - 1
            for number, arms in enumerate(simulated.acted[row], 1):
                given = [verdict.arms for verdict in looks.verdicts if verdict.rule_number == number]
                assert places(arms) == frozenset().union(*given)
            groups = list(zip(map(places, simulated.roster.offered), simulated.roster.subgroups.tolist(), strict=True))
            for target, tally in simulated.tallies.items():
                cells = slice(None if tally.target.categorical or tally.target.time_to_event else 1)
                logged = by_group(looks.tallies.groups, tallies[target], cells, looks.open)
                assert by_group(groups, tally.cells[row], cells, looks.open) == pytest.approx(logged)
