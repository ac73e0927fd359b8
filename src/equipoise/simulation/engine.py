"""A batch of trials, run through the allocation stages in the order that a live trial takes them.

The engine has no randomness of its own, and decides nothing: it keeps the calendar and the counts.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from equipoise.allocation import adaptive, stopping
from equipoise.allocation.balanced import fixed_shares
from equipoise.allocation.draw import pick
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.memo import Memo
from equipoise.allocation.ppb import FAILED, Floats, Integers, Mask, apportion, take
from equipoise.design import Design
from equipoise.simulation.balancing import Blocks, Minimization
from equipoise.simulation.cohort import Cohort, eligibility_groups
from equipoise.simulation.counting import INSTANT, Tally, arrived_by, between, stretches

NOBODY = -1

Asking = Callable[[Evidence, Integers, Integers], stopping.Ask]
"""(a look's evidence, its trials, their bounds) -> what answers the stopping rules."""


def run_trials(design: Design, cohort: Cohort, asking: Asking | None = None) -> "Trials":
    """Run each trial to its end. Verdicts act only if the design makes them binding."""
    trials = Trials(design, cohort, asking or (lambda evidence, _, __: stopping.integrating(evidence)))
    rule, size = design.allocation, len(cohort.tickets)
    has_looks = rule.update_every and (rule.adaptive or design.stopping)
    for enrolled in range(rule.burn_in or 0, size, rule.update_every or 1) if has_looks else ():
        trials.recruit(enrolled)
        if trials.ended.all():
            break
        trials.allocation_look(enrolled)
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
        self.open = np.ones((trials, arms), bool, order="F")
        self.won = np.zeros_like(self.open)
        self.ended = np.zeros(trials, bool)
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
        self._taken = np.zeros((trials, len(design.stopping)), np.int64, order="F")
        self._looked = np.zeros(trials, bool)
        self._weights = [np.zeros_like(self.open, np.int64) for _ in self._offered]
        self._memo = Memo()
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
            due &= (self._reached() > self._taken).any(-1)
            self._look(np.flatnonzero(due), self._bounds(allocation_look=False))

    def allocation_look(self, enrolled: int) -> None:
        self._count(~self.ended, np.broadcast_to(self._days[enrolled], self.ended.shape))
        self._look(np.flatnonzero(~self.ended), self._bounds(allocation_look=True))

    def final_look(self) -> None:
        for tally in self.tallies.values():
            tally.advance(self.cohort, self.arms, self._groups, self.enrolled)
        bounds = np.broadcast_to(stopping.final_bounds(self.design), self._taken.shape)
        self._look(np.flatnonzero(~self.ended), bounds, final=True)

    def _next_own_look(self) -> tuple[Floats, Integers]:
        """The first day[trial] on which a rule could reach one of its `looks`, and the arrivals before it.

        If outcomes turn out to be missing, the look is not due yet, and the next call gives a later day.
        """
        size, trials = self.arms.shape
        day, before = np.full(trials, np.inf), np.full(trials, size + 1)
        for index, rule in enumerate(self.design.stopping):
            if rule.looks and "interim" in rule.at:
                tally = self.tallies[self.design.target_of(rule).name]
                wanted = np.array([*rule.looks, size + 1])[self._taken[:, index]]
                needed = tally.followed + wanted - tally.counted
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

    def _reached(self) -> Integers:
        if not any(rule.looks for rule in self.design.stopping):
            return self._taken
        counted = {name: self.tallies[name].counted for name in self._watched}
        return stopping.looks_reached(self.design, counted)

    def _bounds(self, *, allocation_look: bool) -> Integers:
        everywhere = np.full(len(self.ended), allocation_look)
        return stopping.interim_bounds(self.design, self._taken, self._reached(), everywhere)

    def _look(self, rows: Integers, bounds: Integers, *, final: bool = False) -> None:
        """Judge, and then weigh the arms that remain. A look that fails changes nothing."""
        if not len(rows):
            return
        tallies = {name: take(self.tallies[name].cells, rows) for name in self._watched}
        evidence = Evidence(self.design, self._offered, tallies, memo=self._memo)
        bounds = take(bounds, rows)
        judgement = stopping.judge(evidence, take(self.open, rows), bounds, self._asking(evidence, rows, bounds))
        standing, failed = judgement.standing, judgement.failed
        if self.design.allocation.adaptive and not final:
            going = np.flatnonzero(~standing.ended & ~failed)
            failed[going] = self._weigh(evidence.rows(going), rows[going], take(standing.open, going))
        self.failed_looks[rows[failed]] += 1
        if (reached := self._reached()) is not self._taken:
            self._taken[rows] = reached[rows]
        for verdicts in judgement.verdicts:
            stands = ~failed[verdicts.rows]
            here = verdicts.rows[stands]
            there = rows[here]
            self.acted[there, verdicts.rule] |= verdicts.arms[stands]
            self.open[there], self.won[there] = standing.open[here], standing.won[here]
            self.ended[there] = standing.ended[here]

    def _weigh(self, evidence: Evidence, rows: Integers, open_arms: Mask) -> Mask:
        """Set each group's weights until the next look. Returns the rows where an integral failed."""
        if not len(rows):
            return np.zeros(0, bool)
        available = [self._available(open_arms, offered[None]) for offered in self._offered]
        logged = [adaptive.probabilities(evidence, arms) for arms in available]
        failed: Mask = np.any([(parts == FAILED).any(-1) for each in logged for parts in each.values()], 0)
        if failed.any():
            sound = np.flatnonzero(~failed)
            self._weigh(evidence.rows(sound), rows[sound], take(open_arms, sound))
            return failed
        observed = evidence.observed(self.design.target)
        for kept, parts, arms in zip(self._weights, logged, available, strict=True):
            weights = adaptive.allocation_weights(self.design, parts, arms, observed, self.enrolled[rows]).weights
            for stored, weight in zip(kept.T, weights.T, strict=True):
                stored[rows] = weight
        self._looked[rows] = True
        return failed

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
