"""What a look froze, and each question that a rule can put to it.

"Best" and "beats" follow the target's `better`, and a positive margin means benefit.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from equipoise import stats
from equipoise.allocation.memo import Memo
from equipoise.allocation.posteriors import observed, pool, posterior
from equipoise.allocation.ppb import Floats, Integers, Mask, take
from equipoise.design import Design, StoppingRule, Target


@dataclass(frozen=True)
class Evidence:
    """tallies[target][B, group, arm, cell], where groups[group, arm] were available to a group's members.

    `draws` holds joint draws that were fitted elsewhere. They replace a target's built-in model in every row.
    The `memo` saves integrating the same posterior twice. Looks at one design may share it.
    """

    design: Design
    groups: Mask
    tallies: Mapping[str, Floats]
    draws: Mapping[str, stats.JointDraws] = field(default_factory=dict)
    memo: Memo = field(default_factory=Memo)

    def rows(self, rows: Integers) -> "Evidence":
        tallies = {name: take(tally, rows) for name, tally in self.tallies.items()}
        return Evidence(self.design, self.groups, tallies, self.draws, self.memo)

    def observed(self, target: Target) -> Floats:
        """Counted outcomes[B, arm]."""
        return observed(target, self._tally(target))

    def posterior(self, target: Target, concurrent: Mask | None = None) -> stats.Posterior:
        """From everyone, or only from those to whom all of the `concurrent`[B, arm] arms were available."""
        if target.name in self.draws:
            return self.draws[target.name]
        return posterior(target, self._tally(target, concurrent))

    @property
    def everyone_concurrent(self) -> bool:
        return bool(self.groups.all())

    def best(self, target: Target, among: Mask, *, concurrent: bool = False) -> Floats:
        """P(each arm is the best of `among`)[B, arm]."""
        if target.name in self.draws:
            return stats.prob_best(_benefit(target, self.draws[target.name]), among)
        tally = self._tally(target, among if concurrent else None)

        def integrate(rows: Integers) -> Floats:
            found = posterior(target, take(tally, rows))
            return stats.prob_best(_benefit(target, found), take(among, rows))

        return self._once(("best", target.name), tally * among[..., None], among, integrate)

    def beats_value(self, target: Target, value: float, among: Mask) -> Floats:
        beats = stats.prob_exceeds if target.higher else stats.prob_below
        if target.name in self.draws:
            return np.where(among, beats(self.draws[target.name], value), 0.0)
        rows, arms = np.nonzero(among)
        tally = self._tally(target)[rows, arms, None]
        found = np.zeros_like(among, np.float64)
        found[rows, arms] = self._of_arms(
            (beats, value), target, tally, arms[:, None], lambda each: beats(each, value)
        )[:, 0]
        return found

    def beats_control(self, target: Target, margin: float, among: Mask, *, concurrent: bool = False) -> Floats:
        return self._against_control(stats.prob_exceeds_control, target, margin, among, concurrent)

    def answer(self, rule: StoppingRule, open_arms: Mask) -> Floats:
        """The probabilities[B, arm] that a stopping rule tests, from concurrent participants."""
        target, margin = self.design.target_of(rule), rule.margin or 0.0
        if rule.when == "best":
            return self.best(target, open_arms, concurrent=True)
        if rule.when == "beats_value":
            return self.beats_value(target, rule.value or 0.0, open_arms)
        if rule.when == "beats_control":
            return self.beats_control(target, margin, open_arms, concurrent=True)
        if self.design.control is not None:
            return self._against_control(stats.prob_near_control, target, margin, open_arms, True)
        together = stats.prob_range_below(self.posterior(target, open_arms), margin, open_arms)
        return np.where(open_arms, together[..., None], 0.0)

    def _tally(self, target: Target, concurrent: Mask | None = None) -> Floats:
        if concurrent is None or self.everyone_concurrent:
            return pool(target, self.tallies[target.name])
        offered = ~np.any(concurrent[:, None, :] & ~self.groups, -1)
        return pool(target, self.tallies[target.name], offered)

    def _against_control(
        self, compare: Callable[..., Any], target: Target, margin: float, among: Mask, concurrent: bool
    ) -> Floats:
        control = self.design.control_index
        assert control is not None
        if target.name in self.draws:
            together: Floats = compare(_benefit(target, self.draws[target.name]), control, margin, among)
            return together
        rows, arms = np.nonzero(among & (np.arange(among.shape[1]) != control))
        pairs = np.stack([np.full_like(arms, control), arms], -1)
        tallies = self.tallies[target.name][rows[:, None], :, pairs].swapaxes(1, 2)
        offered = None
        if concurrent and not self.everyone_concurrent:
            offered = self.groups.T[arms] & self.groups[:, control]
        found = np.zeros_like(among, np.float64)
        found[rows, arms] = self._of_arms(
            (compare, margin),
            target,
            pool(target, tallies, offered),
            pairs,
            lambda pair: compare(_benefit(target, pair), 0, margin),
        )[:, 1]
        return found

    def _of_arms(
        self,
        question: Hashable,
        target: Target,
        tally: Floats,
        arms: Integers,
        ask: Callable[[stats.Posterior], Floats],
    ) -> Floats:
        """Ask about the posteriors of arms[case, :]. Arms that have the same prior share their answers."""
        priors = np.array([target.priors.index(prior) for prior in target.priors])
        return self._once(
            (question, target.name),
            tally,
            priors[arms],
            lambda cases: ask(posterior(target, tally.take(cases, 0), arms.take(cases, 0))),
        )

    def _once(
        self, question: Hashable, tally: Floats, labels: Integers | Mask, ask: Callable[[Integers], Floats]
    ) -> Floats:
        """`ask(rows)` for every row, where the answer depends on tally[B, arm, cell] and labels[B, arm]."""
        rows, arms, cells = tally.shape
        if not rows:
            return np.zeros(labels.shape)
        keys = np.empty((rows, arms * (cells + 1)))
        keys[:, :arms], keys[:, arms:] = labels, tally.reshape(rows, -1, order="F")
        return self.memo.answers(question, keys, arms, ask)


def _benefit(target: Target, found: stats.Posterior) -> stats.Posterior:
    return found if target.higher else found.mirrored()
