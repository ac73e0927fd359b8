"""A batch of trials, run through the allocation stages in the order that a live trial takes them.

The engine has no randomness of its own, and decides nothing: it keeps the calendar and the counts.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from equipoise.allocation import schedule
from equipoise.allocation.balanced import fixed_shares
from equipoise.allocation.draw import pick
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.look import LookResult, ProbabilitySource, evaluate_look, rounded
from equipoise.allocation.ppb import FAILED, apportion
from equipoise.allocation.schedule import INSTANT
from equipoise.allocation.status import ArmStatus
from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.design import Design
from equipoise.models.choice import models_of
from equipoise.models.dataset import LookData
from equipoise.simulation.balancing import Blocks, Minimization
from equipoise.simulation.cohort import Cohort, eligibility_groups
from equipoise.simulation.counting import Tally, arrived_by, between, stretches
from equipoise.versions import LATEST_ALGORITHM

NOBODY = -1

Asking = Callable[[Evidence, Integers, Integers], ProbabilitySource]
"""(a look's evidence, its trials, their bounds) -> what answers the stopping rules."""


def run_trials(design: Design, cohort: Cohort, asking: Asking | None = None) -> "Trials":
    """Run each trial to its end. Verdicts act only if the design makes them binding."""
    trials = Trials(design, cohort, asking or (lambda *_: rounded))
    rule, size = design.allocation, len(cohort.tickets)
    enrolled = schedule.first_allocation_look(design) if rule.adaptive or design.stopping else size
    while enrolled < size:
        trials.recruit(int(enrolled))
        if trials.ended.all():
            break
        trials.allocation_look(int(enrolled))
        enrolled = schedule.next_allocation_look(design, int(enrolled))
    trials.recruit(size)
    trials.final_look()
    return trials


class Trials:
    """arms[participant, trial] (NOBODY after a trial's end), and each trial's standing.

    acted[trial, rule, arm] says where each stopping rule gave a verdict.
    """

    def __init__(self, design: Design, cohort: Cohort, asking: Asking) -> None:
        self.design, self.cohort, self._asking = design, cohort, asking
        (size, trials), arms = cohort.tickets.shape, len(design.arms)
        self.arms = np.full((size, trials), NOBODY, "int8")
        self.enrolled = np.zeros(trials, np.int64)
        self.status = ArmStatus.at_start(design, trials)
        self.open, self.won, self.ended = self.status.open[:, 0], self.status.won[:, 0], self.status.ended[:, 0]
        self.acted = np.zeros((trials, len(design.stopping), arms), bool)
        self.failed_looks = np.zeros(trials, np.int64)

        self._offered = eligibility_groups(design)[: 1 if cohort.groups is None else None]
        self._groups = None if cohort.groups is None else np.zeros((size, trials), np.int64)
        self.tallies = {
            name: Tally(target, trials, len(self._offered), arms) for name, target in design.targets.items()
        }
        judged = {design.target_of(rule).name for rule in design.stopping}
        self._watched = judged | {design.target.name} if design.allocation.adaptive else judged
        self._days = np.arange(size, dtype=float)[:, None] if cohort.days is None else cohort.days
        self._seen = {schedule.counter_of(design, r): np.zeros(trials, np.int64) for r in design.stopping if r.looks}
        self._looked = np.zeros(trials, bool)
        self._weights = [np.zeros_like(self.open, np.int64) for _ in self._offered]
        self._models, self.algorithm = models_of(design, exact=False), LATEST_ALGORITHM
        self._minimization = (
            Minimization(design, cohort, self._groups) if design.allocation.rule == "minimization" else None
        )

    def recruit(self, stop: int) -> None:
        """Enrol up to `stop`, and take the stopping rules' own looks that come before the next arrival."""
        while True:
            day, before = self._next_own_look()
            due = ~self.ended & (before <= stop)
            self._enrol(np.where(self.ended, self.enrolled, np.minimum(before, stop)))
            if not due.any():
                return
            self._count(due, day)
            bounds = self._bounds("stopping")
            self._look(np.flatnonzero(due & (bounds != schedule.NOT_DUE).any(-1)), bounds)

    def allocation_look(self, enrolled: int) -> None:
        self._count(~self.ended, np.broadcast_to(self._days[enrolled], self.ended.shape))
        self._look(np.flatnonzero(~self.ended), self._bounds("allocation"))

    def final_look(self) -> None:
        for tally in self.tallies.values():
            tally.advance(self.cohort, self.arms, self._groups, self.enrolled)
        self._look(np.flatnonzero(~self.ended | self.status.awaits_final_look[:, 0]), self._bounds("final"), final=True)

    def _next_own_look(self) -> tuple[Floats, Integers]:
        """The first day[trial] on which a rule could reach one of its `looks`, and the arrivals before it.

        If outcomes turn out to be missing, the look is not due yet, and the next call gives a later day.
        """
        size, trials = self.arms.shape
        day, before = np.full(trials, np.inf), np.full(trials, size + 1)
        for rule in self.design.stopping:
            if rule.looks and "interim" in rule.at:
                tally = self.tallies[self.design.target_of(rule).name]
                counter = schedule.counter_of(self.design, rule)
                wanted = np.minimum(schedule.next_own_look(rule, self._seen[counter]), size + 1).astype(np.int64)
                needed = tally.followed + wanted - self._reached(counter)
                last = np.take_along_axis(self._days, needed.clip(1, size)[None] - 1, 0)[0]
                when = np.where(needed <= size, last + tally.target.follow_up_days, np.inf)
                day = np.minimum(day, when)
                before = np.minimum(before, np.maximum(needed, arrived_by(self._days, when - INSTANT)))
        return day, before

    def _count(self, trials: Mask, day: Floats) -> None:
        """Count the outcomes whose follow-up has passed by day[trial]."""
        for name in self._watched:
            tally, followed = self.tallies[name], self.enrolled
            if wait := tally.target.follow_up_days:
                followed = np.minimum(followed, arrived_by(self._days, day - wait + INSTANT))
            tally.advance(self.cohort, self.arms, self._groups, np.where(trials, followed, tally.followed))

    def _reached(self, counter: schedule.Counter) -> Integers:
        tally = self.tallies[counter[0]]
        return tally.followed if counter[1] == "followed" else tally.counted

    def _bounds(self, cause: schedule.Cause) -> Integers:
        counts = {counter: self._reached(counter) for counter in self._seen}
        return schedule.bounds_due(self.design, self._models, cause, self._seen, counts, len(self.ended))

    def _look(self, rows: Integers, bounds: Integers, *, final: bool = False) -> None:
        """A look that fails changes nothing."""
        if not len(rows):
            return
        tallies = {name: take(self.tallies[name].cells, rows) for name in self._watched}
        data = LookData(self._offered, np.zeros(len(self._offered), np.int64), tallies, self.enrolled[rows])
        evidence, bounds = Evidence(self.design, self.algorithm, self._models, data), take(bounds, rows)
        source = self._asking(evidence, rows, bounds)
        result = evaluate_look(evidence, self.status.rows(rows), bounds, final=final, source=source, draws_only=True)
        self.failed_looks[rows[result.failed]] += 1
        for counter, seen in self._seen.items():
            seen[rows] = self._reached(counter)[rows]
        for verdicts in result.verdicts:
            stands = ~result.failed[verdicts.rows]
            self.acted[rows[verdicts.rows[stands]], verdicts.rule] |= verdicts.arms[stands]
        if result.verdicts or final:
            self.status.set_rows(rows, result.status)
        if result.probabilities:
            self._keep_weights(result, rows)

    def _keep_weights(self, result: LookResult, rows: Integers) -> None:
        """Each group's weights until the next look. Whoever cannot be weighed is turned away, as in a live trial."""
        for group, offered in enumerate(self._offered):
            eligible = self._available(result.status.open[:, 0], offered[None]) if group else None
            some, weights = result.weights(0, eligible)
            if result.failed.any():
                some, weights = some[~result.failed[some]], weights[~result.failed[some]]
            if group:
                weights = np.where(weights == FAILED, self._weights[0][rows[some]], weights)
            for stored, weight in zip(self._weights[group].T, weights.T, strict=True):
                stored[rows[some]] = weight
            self._looked[rows[some]] = True

    @staticmethod
    def _available(open_arms: Mask, offered: Mask) -> Mask:
        """Someone with under two open arms is turned away, and the next arrival has no restriction."""
        if offered.all():
            return open_arms
        both = open_arms & offered
        return np.where(both.sum(-1, keepdims=True) < 2, open_arms, both)

    def _enrol(self, stop: Integers) -> None:
        """Assign the participants up to stop[trial]."""
        moving = stop > self.enrolled
        if not moving.any():
            return
        rule = self.design.allocation
        first, last = int(self.enrolled[moving].min()), int(stop[moving].max())
        if self._groups is not None and self.cohort.groups is not None:
            self._admit(self._groups, self.cohort.groups, slice(first, last), stop)
        weighed = rule.rule == "fixed" or (rule.adaptive and self._looked[moving].all())
        singly_until = max(first, min(last, rule.burn_in or 0)) if weighed else last
        for participant in range(first, singly_until):
            self._assign_one(participant, (self.enrolled <= participant) & (participant < stop))
        for some in stretches(singly_until, last, len(stop)):
            self._keep(some, self._by_weights(some), between(some, self.enrolled, stop))
        self.enrolled = stop

    def _admit(self, admitted: Integers, arriving: Integers, some: slice, stop: Integers) -> None:
        """Record each participant's group. Those who stand in for someone turned away are in the first."""
        usable = (self.open[:, None] & self._offered).sum(-1).T >= 2
        groups = arriving[some] * usable[arriving[some], np.arange(len(stop))]
        due = between(some, self.enrolled, stop)
        admitted[some] = groups if due is None else np.where(due, groups, admitted[some])

    def _assign_one(self, participant: int, drawing: Mask) -> None:
        rule, one = self.design.allocation, slice(participant, participant + 1)
        available = self.open
        if self._groups is not None:
            available = self._available(available, take(self._offered, self._groups[participant]))
        if not drawing.all():  # a trial that has ended may have no arm left
            available = available | ~drawing[:, None]
        if participant < (rule.burn_in or 0) or rule.rule == "blocks":
            arms = self._blocks.draw(participant, available, drawing)
        elif self._minimization:
            arms = self._minimization.draw(participant, available)
        else:
            unweighed = self._blocks.draw(participant, available, drawing & ~self._looked)
            arms = np.where(self._looked, self._by_weights(one)[0], unweighed)
        if self._minimization:
            self._minimization.remember(participant, arms, drawing)
        self._keep(one, arms[None], drawing[None])

    def _by_weights(self, some: slice) -> Integers:
        weights = self._weights
        if self.design.allocation.rule == "fixed":
            open_arms = self.open | self.ended[:, None]
            available = [self._available(open_arms, offered[None]) for offered in self._offered]
            weights = [apportion(fixed_shares(self.design, arms)) for arms in available]
        picks = [pick(each, self.cohort.tickets[some].T).T for each in weights]
        return picks[0] if self._groups is None else np.take_along_axis(np.array(picks), self._groups[None, some], 0)[0]

    def _keep(self, some: slice, arms: Integers, due: Mask | None) -> None:
        """Store the arms that are due. Their places hold NOBODY until then."""
        if due is None:
            self.arms[some] = arms
        else:
            self.arms[some] += (arms.astype(np.int8) - NOBODY) * due

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks(self.design, self.cohort, self._groups)
