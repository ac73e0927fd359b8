"""A trial run again on the simulation's engine, with other tickets and everything else as it happened."""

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
"""A decision's time is so long after that of the event before it."""


class Assignments(NamedTuple):
    """arms[place, trial], and for each place from which it held, the arms in_play[trial, subgroup, arm]."""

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
    """Its clock counts the assignments, and within each count the real trial's events."""

    def __init__(self, script: Script, tickets: Numbers, size_tickets: Numbers, exact: bool) -> None:
        design, self.script = script.design, script
        self.covariates = {name: values.copy() for name, values in script.cohort.covariates.items()}
        cohort = replace(script.cohort, tickets=tickets, size_tickets=size_tickets, covariates=self.covariates)
        late_arms = [arm for stage in script.stages.values() for arm in stage.opened]
        models = models_of(design, exact=exact)
        if not exact:
            models = {name: closely_screened(design, model) for name, model in models.items()}
        self.trials = Trials(design, cohort, models=models, late_arms=late_arms)
        self.place, self.given, self.covariate_news = 0, deque(script.given), deque(script.covariates)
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
            trials.decide(due, range(len(trials.design.stopping)) if due % 1 == OVERRULED else ())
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
        trials, stage = self.trials, self.script.stages[amendment.seq]
        trials.status.add_arms(np.arange(len(trials.recruiting)), np.isin(stage.design.arms, stage.opened))
        trials.roster.next_place[:] = self.place
        trials.algorithm = amendment.algorithm
        trials.watched |= {stage.design.target.name} if stage.design.allocation.adaptive else set()
        trials.amend(stage.opened, stage.closed, stage.design, same_balance=stage.same_balance)

    def _look(self, look: InterimLook) -> None:
        trials = self.trials
        while self.covariate_news and self.covariate_news[0].seq <= look.data_seq:
            _, place, values = self.covariate_news.popleft()
            for name in values.keys() & self.covariates.keys():
                self.covariates[name][place] = values[name]
        for name, news in self.script.news[look.seq].items():
            trials.record(name, *news, reported=look.reported.get(name))
        trials.look(look.bounds, np.flatnonzero(trials.recruiting), decided_at=UNSCHEDULED)

        waiting, levels = trials.committee.waiting, [*trials.design.subgroups, None]
        for row in np.flatnonzero(waiting.decided_at == UNSCHEDULED).tolist():
            rule, level, arms = int(waiting.rule[row]), levels[waiting.subgroup[row]], from_mask(waiting.arms[row])
            accepted, delay, seq = self.script.conduct.response(look.seq, rule, level, arms)
            time = _time(look.assigned + delay, seq or look.seq)
            waiting.decided_at[row] = time + (ACCEPTED if accepted else OVERRULED)


def _time(assigned: int, seq: int) -> float:
    return float(assigned * 2**26 + seq)
