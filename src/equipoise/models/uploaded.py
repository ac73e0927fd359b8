"""A posterior that was fitted elsewhere, and uploaded as joint draws. A probability is a share of the draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from equipoise import stats
from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Design, Target
from equipoise.errors import Refused
from equipoise.models.dataset import LookData
from equipoise.models.seam import Estimates, Fit, Forecast, Margin, Scope
from equipoise.stats import JointDraws

MOST_DRAWS = 100_000
DRAWS_IN_THE_TAIL = 5
"""The number of draws that must be able to lie beyond a bound. So a bound of 0.975 needs 200 draws."""


def draws_needed(design: Design) -> tuple[int, float | None]:
    """The fewest distinct draws that the design can use, and the bound that calls for them, if it has one."""
    rule = design.allocation
    bounds = [rule.screen_below, rule.fallback.below if rule.fallback else None]
    for stopping in design.stopping:
        if design.target_of(stopping) is design.target:
            bounds += [stopping.bound(look) for look in range(len(stopping.looks or [None]))]
    tail, bound = min(((min(b, 1 - b), b) for b in bounds if b and b < 1), default=(None, None))
    return (min(math.ceil(round(DRAWS_IN_THE_TAIL / tail, 6)), MOST_DRAWS) if tail else 2), bound


@dataclass(frozen=True)
class Uploaded:
    target: Target

    follows_outcomes = False
    slow = False

    def posterior(self, data: LookData, repeat: Sequence[Fit] = ()) -> "UploadedPosterior | None":
        return UploadedPosterior(data.draws, self.target.higher, len(data.enrolled)) if data.draws else None


@dataclass(frozen=True)
class UploadedPosterior:
    """The same draws serve every row of the batch. Their author chose which participants to fit."""

    draws: JointDraws
    higher: bool
    batch: int

    @property
    def _benefit(self) -> JointDraws:
        return self.draws if self.higher else self.draws.mirrored()

    def rows(self, rows: Integers) -> "UploadedPosterior":
        return replace(self, batch=len(rows))

    def best(self, among: Mask, scope: Scope) -> Floats:
        return stats.prob_best(self._benefit, among)

    def worst(self, among: Mask, scope: Scope) -> Floats:
        return stats.prob_best(self._benefit.mirrored(), among)

    def beats_value(self, value: float, among: Mask, scope: Scope) -> Floats:
        beats = stats.prob_exceeds if self.higher else stats.prob_below
        return np.where(among, beats(self.draws, value), 0.0)

    def beats_control(self, control: int, margin: Margin, among: Mask, scope: Scope) -> Floats:
        return stats.prob_exceeds_control(self._benefit, control, margin.amount, among)

    def near_control(self, control: int, margin: Margin, among: Mask, scope: Scope) -> Floats:
        return stats.prob_near_control(self._benefit, control, margin.amount, among)

    def all_near(self, margin: Margin, among: Mask, scope: Scope) -> Floats:
        return stats.prob_range_below(self.draws, margin.amount, among)

    def predicted_win(self, forecast: Forecast, scope: Scope) -> Floats:
        raise Refused("A win cannot be predicted from uploaded draws, which say nothing of outcomes to come.")

    def mean(self, scope: Scope) -> Floats:
        return self._in_every_row(self.draws.mean)

    def variance(self, scope: Scope) -> Floats:
        return self._in_every_row(self.draws.values.var(0))

    def estimates(self, scope: Scope) -> Estimates:
        found = self.draws.mean, self.draws.values.std(0), *stats.interval(self.draws)
        return Estimates(*map(self._in_every_row, found))

    def effects(self, scope: Scope) -> None:
        return None

    def below(self, values: Floats, scope: Scope) -> Floats:
        return self._in_every_row(stats.prob_below(self.draws, values))

    def report(self) -> None:
        return None

    def tolerance(self, concurrent_with: Mask | None = None) -> Floats:
        return np.full(self.batch, 2 * stats.accuracy(self.draws))

    def fits(self) -> list[Fit]:
        return []

    def _in_every_row(self, by_arm: Floats) -> Floats:
        return np.tile(by_arm, (self.batch, 1))
