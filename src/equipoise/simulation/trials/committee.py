"""The verdicts that wait for a committee, in a batch of trials."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from equipoise.allocation.status import ArmStatus, Verdicts
from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Design

OVERALL = -1


class Waiting(NamedTuple):
    """A table with a row for each verdict, oldest first. `control` is the control when it was given."""

    trial: Integers
    rule: Integers
    subgroup: Integers
    control: Integers
    decided_at: Floats
    arms: Mask
    may_win: Mask

    def rows(self, rows: Integers | Mask) -> "Waiting":
        return Waiting._make(column[rows] for column in self)

    def oldest(self) -> Mask:
        """The first verdict of each trial."""
        first = np.zeros(len(self.trial), bool)
        first[np.unique(self.trial, return_index=True)[1]] = True
        return first


class Committee:
    """Applies the rules of a live trial's `VerdictHistory` to a batch of trials. Times may be on any one scale.

    Both use `ArmStatus` to enact a verdict and to find the arms that are still undecided. Each keeps its own list of
    the verdicts that wait, so change them together. `tests/simulation/test_engine.py` checks that they agree.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        none, no_arms = np.zeros(0, np.int64), np.zeros((0, len(design.arms)), bool)
        self.waiting = Waiting(none, none, none, none, np.zeros(0), no_arms, no_arms)

    def add(self, verdicts: Verdicts, control: Integers, decided_at: Floats) -> None:
        """A verdict that closes several arms is split. One that is waiting already is not added again."""
        rows, arms = np.arange(len(verdicts.rows)), verdicts.arms
        if self.design.stopping[verdicts.rule].closes_arms:
            rows, which = np.nonzero(arms)
            arms = np.eye(arms.shape[1], dtype=bool)[which]
        subgroup = OVERALL if verdicts.subgroup is None else verdicts.subgroup
        trial, rule = verdicts.rows[rows], np.full_like(rows, verdicts.rule)
        new = Waiting(
            trial, rule, np.full_like(rows, subgroup), control[trial], decided_at[trial], arms, verdicts.may_win[rows]
        )
        both = Waiting._make(map(np.concatenate, zip(self.waiting, new, strict=True)))
        _, first = np.unique(np.column_stack([both.trial, both.rule, both.subgroup, both.arms]), True, axis=0)
        self.waiting = both.rows(np.sort(first))

    def next_decision(self, trials: int) -> Floats:
        """The time[trial] of the next decision, or infinity if no verdict waits."""
        times = np.full(trials, np.inf)
        np.minimum.at(times, self.waiting.trial, self.waiting.decided_at)
        return times

    def decide(self, status: ArmStatus, now: Floats, overruled: Collection[int]) -> Integers:
        """Decide the verdicts whose time has come by now[trial], oldest first. Returns the trials that had one."""
        trials = np.unique(self.waiting.trial[self._due(now)])
        self.lapse(self._due(now) & np.isin(self.waiting.rule, list(overruled)))
        while (due := self._due(now)).any():
            due[due] = self.waiting.rows(due).oldest()
            accepted = self.waiting.rows(due)
            self.lapse(due)
            self._enact(status, accepted._replace(may_win=accepted.may_win & ~self._awaiting_drop(accepted, len(now))))
            self.lapse_overtaken(status)
        return trials

    def as_if_accepted(self, status: ArmStatus) -> ArmStatus:
        status, left = status.copy(), self.waiting
        while len(left.trial):
            oldest = left.oldest()
            self._enact(status, left.rows(oldest))
            left = left.rows(~oldest)
        return status

    def lapse(self, which: Mask) -> None:
        self.waiting = self.waiting.rows(~which)

    def lapse_overtaken(self, status: ArmStatus) -> None:
        """A verdict can no longer be accepted once recruitment has ended, or its arm or the control is gone."""
        waiting = self.waiting
        if len(waiting.trial):
            scopes = np.array([status.undecided(each) for each in (*range(status.ended.shape[1]), None)])
            gone = (waiting.arms & ~scopes[waiting.subgroup, waiting.trial]).any(-1)
            self.lapse(gone | (waiting.control != status.control[waiting.trial]))

    def lapse_amended(self, before: Mask, after: Mask) -> None:
        """Lapses the verdicts on arms that an amendment closed.

        If the open arms[trial, arm] have changed at all, verdicts that rank the arms lapse too.
        """
        waiting, changed = self.waiting, (before != after).any(-1)
        ranks = np.array([rule.criterion.ranks_arms for rule in self.design.stopping], bool)
        self.lapse((waiting.arms & ~after[waiting.trial]).any(-1) | (changed[waiting.trial] & ranks[waiting.rule]))

    def _due(self, now: Floats) -> Mask:
        return self.waiting.decided_at <= now[self.waiting.trial]

    def _awaiting_drop(self, accepted: Waiting, trials: int) -> Mask:
        """[verdict, arm]: the arms whose own drop is still waiting. They cannot win by being left last."""
        drops = self.waiting.rows(np.array([rule.then == "drop" for rule in self.design.stopping])[self.waiting.rule])
        waiting = np.zeros((len(self.design.subgroups) + 1, trials, len(self.design.arms)), bool)
        np.logical_or.at(waiting, (drops.subgroup, drops.trial), drops.arms)
        found: Mask = waiting[accepted.subgroup, accepted.trial]
        return found

    def _enact(self, status: ArmStatus, verdicts: Waiting) -> None:
        """Changes the status in place. There must be at most one verdict for each trial."""
        for rule, subgroup in set(zip(verdicts.rule.tolist(), verdicts.subgroup.tolist(), strict=True)):
            some = verdicts.rows((verdicts.rule == rule) & (verdicts.subgroup == subgroup))
            scope = None if subgroup == OVERALL else subgroup
            status.enact(self.design.stopping[rule], Verdicts(rule, scope, some.trial, some.arms, some.may_win, True))
