"""Runs a trial again on the simulation's engine, with other tickets and everything else as it happened."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from equipoise.allocation.status import ArmStatus
from equipoise.analysis.history import Amendment, Duplicate, InterimLook
from equipoise.analysis.script import Script
from equipoise.arrays import Mask
from equipoise.models.choice import models_of
from equipoise.simulation.cohort import Numbers
from equipoise.simulation.screening import closely_screened
from equipoise.simulation.trials import Trials
from equipoise.trial.state.arms import from_mask

UNSCHEDULED = -1.0
ACCEPTED, OVERRULED = 0.25, 0.5
"""A decision's time is that of the event before it plus one of these fractions, which also records the answer."""


class Assignments(NamedTuple):
    """arms[place, trial] are the arms that were assigned.

    `in_play` lists each place at which the recruiting arms changed, with their mask[trial, subgroup, arm] from then on.
    """

    arms: Numbers
    in_play: list[tuple[int, Mask]]


def arms_in_play(status: ArmStatus) -> Mask:
    return status.open & ~status.ended[..., None]


def rerun(script: Script, tickets: Numbers, size_tickets: Numbers, *, exact: bool = False) -> Assignments:
    """Runs one trial for each column of the tickets.

    With `exact`, every probability has a live trial's accuracy. Without it, those that take sampling have a
    simulation's, and large Dirichlet posteriors are `closely_screened`.
    """
    return _Rerun(script, tickets, size_tickets, exact).run()


class _Rerun:
    """Takes a batch of trials through the steps of a script. Its times are those of `_time`."""

    def __init__(self, script: Script, tickets: Numbers, size_tickets: Numbers, exact: bool) -> None:
        design, self.script = script.design, script
        self.covariates = {name: values.copy() for name, values in script.cohort.covariates.items()}
        cohort = replace(script.cohort, tickets=tickets, size_tickets=size_tickets, covariates=self.covariates)
        late_arms = [arm for change in script.design_changes.values() for arm in change.opened]
        models = models_of(design, exact=exact)
        if not exact:
            models = {name: closely_screened(design, model) for name, model in models.items()}
        self.trials = Trials(design, cohort, models=models, late_arms=late_arms)
        self.place, self.given, self.covariate_changes = 0, deque(script.given), deque(script.covariates)
        self.in_play: list[tuple[int, Mask]] = []

    def run(self) -> Assignments:
        trials = self.trials
        for step in self.script.steps:
            self._advance(step.assigned, step.seq)
            if isinstance(step, InterimLook):
                self._look(step)
            elif isinstance(step, Duplicate):
                trials.set_duplicate(step.place, not step.lifted)
            elif isinstance(step, Amendment):
                self._amend(step)
        self._advance(self.script.size, 0)
        return Assignments(trials.arms, self.in_play)

    def _advance(self, assigned: int, seq: int) -> None:
        """Assign participants, and decide the verdicts whose time comes on the way."""
        trials = self.trials
        while (due := trials.committee.waiting.decided_at.min(initial=math.inf)) < _time(assigned, seq):
            self._assign(int(due // _time(1, 0)))
            every_rule = range(len(trials.design.stopping))
            trials.decide(due, overruled=every_rule if due % 1 == OVERRULED else ())
        self._assign(assigned)

    def _assign(self, stop: int) -> None:
        if stop <= self.place:
            return
        in_play = arms_in_play(self.trials.status)
        if not (self.in_play and np.array_equal(in_play, self.in_play[-1][1])):
            self.in_play.append((self.place, in_play))
        while self.given and self.given[0][0] < stop:
            place, arm = self.given.popleft()
            self.trials.enrol(place)
            self.trials.give(arm)
        self.trials.enrol(stop)
        self.place = stop

    def _amend(self, amendment: Amendment) -> None:
        """As in a live trial, a new arm restarts a re-run that had only its control left."""
        trials, change = self.trials, self.script.design_changes[amendment.seq]
        trials.status.add_arms(np.arange(len(trials.recruiting)), np.isin(change.design.arms, change.opened))
        trials.roster.next_place[:] = self.place
        trials.algorithm = amendment.algorithm
        trials.watched |= {change.design.target.name} if change.design.allocation.adaptive else set()
        trials.amend(change.opened, change.closed, change.design, same_balance=change.same_balance)

    def _look(self, look: InterimLook) -> None:
        trials = self.trials
        while self.covariate_changes and self.covariate_changes[0].seq <= look.data_seq:
            _, place, values = self.covariate_changes.popleft()
            for name in values.keys() & self.covariates.keys():
                self.covariates[name][place] = values[name]
        for name, outcome_changes in self.script.outcome_changes[look.seq].items():
            trials.record(name, *outcome_changes, reported=look.reported.get(name))
        trials.look(look.bounds, np.flatnonzero(trials.recruiting), decided_at=UNSCHEDULED)

        waiting, levels = trials.committee.waiting, [*trials.design.subgroups, None]
        for row in np.flatnonzero(waiting.decided_at == UNSCHEDULED).tolist():
            rule, level, arms = int(waiting.rule[row]), levels[waiting.subgroup[row]], from_mask(waiting.arms[row])
            accepted, delay, seq = self.script.committee.response(look.seq, rule, level, arms)
            time = _time(look.assigned + delay, seq or look.seq)
            waiting.decided_at[row] = time + (ACCEPTED if accepted else OVERRULED)


def _time(assigned: int, seq: int) -> float:
    """Orders moments by the number of assignments so far, and then by the seq of the real trial's event."""
    return float(assigned * 2**26 + seq)
