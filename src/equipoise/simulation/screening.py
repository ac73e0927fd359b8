"""A conjugate model for simulations, whose probabilities are only as exact as their decisions need.

A comparison is approximated first. It is integrated exactly if it may lie on the other side of a stopping rule's
bound, or if the approximation does not apply. So verdicts are those of a live trial on the same data, and only the
allocation's weights differ, within the approximation's tolerance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.design import Design, Target
from equipoise.models.conjugate import Conjugate, ConjugatePosterior, update
from equipoise.models.dataset import LookData
from equipoise.models.seam import Fit, Forecast, Margin, Model, Scope
from equipoise.simulation import approximations
from equipoise.stats import DirichletMean


def screened(design: Design, model: Model, at: str) -> Model:
    """Returns a quicker model for the looks `at` "interim" or "final", or the same one if it has no approximation."""
    if isinstance(model, Conjugate):
        target = model.target
        if target.model == "dirichlet" or (target.model == "beta" and len(set(target.priors)) == 1):
            return Screened(model, {when: _bounds(design, target, when, at) for when in ("best", "beats_control")})
    return model


def closely_screened(design: Design, model: Model) -> Model:
    """Returns a model for the randomization test. It approximates only Dirichlet posteriors, and only closely.

    The exact integral of a Dirichlet posterior takes longer the more outcomes there are, while cumulants get closer.
    """
    found = screened(design, model, "interim")
    return replace(found, close=True) if isinstance(found, Screened) and found.exact.target.model != "beta" else model


def _bounds(design: Design, target: Target, when: str, at: str) -> list[float]:
    """The probabilities at which a decision changes: the rules' bounds, and the allocation's screen and fallback."""
    allocation = design.allocation
    rules = [each for each in design.stopping if design.target_of(each) is target and at in each.at]
    bounds = {rule.bound(look) for rule in rules if rule.when == when for look in range(len(rule.looks or [0]))}
    steps = allocation.screen_below, allocation.fallback and allocation.fallback.below
    return sorted(bounds | {step for step in steps if step})


@dataclass(frozen=True)
class Screened:
    exact: Conjugate
    bounds: dict[str, list[float]]
    close: bool = False

    follows_outcomes = True
    slow = False

    def posterior(self, data: LookData, repeat: Sequence[Fit] = ()) -> "ScreenedPosterior":
        shape = len(data.enrolled), data.groups.shape[1]
        ranked = {key: (np.zeros(shape, bool, order="F"), np.zeros(shape, order="F")) for key in (False, True)}
        return ScreenedPosterior(self.exact, data, self, np.arange(shape[0]), ranked)


@dataclass(frozen=True)
class ScreenedPosterior(ConjugatePosterior):
    screen: Screened
    batch_rows: Integers
    ranked: dict[bool, tuple[Mask, Floats]]
    """The arms that each row of the batch was last ranked among, and the answer, since several rules ask the same.

    The key says whether the question was put to concurrent participants alone.
    """

    def rows(self, rows: Integers) -> "ScreenedPosterior":
        return ScreenedPosterior(self.model, self.data.rows(rows), self.screen, self.batch_rows[rows], self.ranked)

    def best(self, among: Mask, scope: Scope) -> Floats:
        key, rows = scope.concurrent and not self.data.groups.all(), self.batch_rows
        asked, answers = self.ranked[key]
        new = np.flatnonzero((take(asked, rows) != among).any(-1))
        if len(new) == len(asked):
            asked[:], answers[:] = among, self._best(among, scope)
        elif len(new):
            asked[rows[new]], answers[rows[new]] = among[new], self.rows(new)._best(take(among, new), scope)
        return take(answers, rows)

    def _best(self, among: Mask, scope: Scope) -> Floats:
        tally = self.tally(among if scope.concurrent else None)
        if self.model.target.model == "beta":
            found, share = approximations.beta_best(*self._counts(tally), among), np.ones(1)
        elif self.screen.close:
            benefit = self._benefit(tally)
            found, share = approximations.dirichlet_best_closely(benefit, among), np.ones(1)
            found[~approximations.well_described(benefit, among)] = np.nan
        else:
            benefit = self._benefit(tally)
            found, share = approximations.dirichlet_best(benefit, among), approximations.tolerance_share(benefit, among)
        return self._refined(found, share, "best", lambda exact, rows, _: exact.best(take(among, rows), scope))

    def beats_control(self, control: int, margin: Margin, among: Mask, scope: Scope) -> Floats:
        if scope.concurrent and not self.data.groups.all():
            return super().beats_control(control, margin, among, scope)
        if self.model.target.model == "beta":
            found = approximations.beta_beats(*self._counts(self.tally()), among, control, margin.amount)
        else:
            benefit = self._benefit(self.tally())
            found = approximations.dirichlet_beats(benefit, among, control, margin.amount)
            if self.screen.close:
                compared = among | (np.arange(among.shape[1]) == control)
                found[~approximations.well_described(benefit, compared)] = np.nan

        def integrate(exact: ConjugatePosterior, rows: Integers, doubtful: Mask) -> Floats:
            integrated = exact.beats_control(control, margin, doubtful & take(among, rows), scope)
            return np.where(doubtful, integrated, take(found, rows))

        return self._refined(found, np.ones(1), "beats_control", integrate)

    def predicted_win(self, forecast: Forecast, scope: Scope) -> Floats:
        return ConjugatePosterior(self.model, self.data).predicted_win(forecast, scope)

    def _refined(
        self, found: Floats, share: Floats, when: str, integrate: Callable[[ConjugatePosterior, Integers, Mask], Floats]
    ) -> Floats:
        """Integrates exactly each row that has no approximation, or one that is too near a bound."""
        doubtful = np.isnan(found)
        for bound in self.screen.bounds[when]:
            doubtful |= np.abs(found - bound) <= share * approximations.tolerance(np.array(bound))
        if len(rows := np.flatnonzero(doubtful.any(-1))):
            found[rows] = integrate(ConjugatePosterior(self.model, self.data.rows(rows)), rows, take(doubtful, rows))
        return found

    def _counts(self, tally: Floats) -> tuple[tuple[float, float], Floats, Floats]:
        """The prior, the successes and the failures, where a success is the better result."""
        good, prior = int(self.model.target.higher), self.model.target.priors[0]
        return (prior[good], prior[1 - good]), tally[..., good], tally[..., 1 - good]

    def _benefit(self, tally: Floats) -> DirichletMean:
        posterior = cast(DirichletMean, update(self.model.target, tally))
        return posterior if self.model.target.higher else posterior.mirrored()
