"""A regression as a `Model`, and its answers to the criteria's questions."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Design, Target
from equipoise.design.criteria.base import Forecast, Margin, Scope
from equipoise.design.regression import MEASURES
from equipoise.models.dataset import LookData
from equipoise.models.forecasts import on_concurrent_future
from equipoise.models.regression.fitting import Fits, Fitted
from equipoise.models.regression.prediction import predict
from equipoise.models.regression.report import report_of
from equipoise.models.regression.terms import Terms
from equipoise.models.report import RegressionReport
from equipoise.models.seam import Estimates, Fit
from equipoise.stats.glm.integral import LIVE, SIMULATION, Answer, Quantity, Statistic, mean, summary, variance
from equipoise.stats.glm.problem import Reals

REPEAT_TOLERANCE = 0.0005
"""How closely an audit that spends the logged effort must agree with a logged probability."""

Event = Callable[[Reals, Mask], Mask]
"""(each arm's benefit[row, arm, draw], among[row, arm, 1]) -> [row, arm, draw]"""


class Regression:
    """A regression model. With `exact` it works to a live trial's accuracy, and otherwise to a simulation's."""

    follows_outcomes = True
    slow = True

    def __init__(self, design: Design, target: Target, *, exact: bool) -> None:
        self.terms, self.accuracy = Terms(design, target), LIVE if exact else SIMULATION

    def posterior(self, data: LookData, repeat: Sequence[Fit] = ()) -> "RegressionPosterior":
        return RegressionPosterior(Fits(self.terms, data, self.accuracy, repeat), np.arange(len(data.enrolled)), {})


class RegressionPosterior:
    """The posterior in some `rows` of a batch of fits. It follows `seam.Posterior`."""

    def __init__(self, fits: Fits, rows: Integers, answers: dict[str, tuple[Mask, Floats]]) -> None:
        self.batch, self.batch_rows, self.terms = fits, rows, fits.terms
        self._arms = len(fits.terms.design.arms)
        self._answers = answers
        """For each question: the arms[B, arm] that each row was last asked about, and its answer."""

    def rows(self, rows: Integers) -> "RegressionPosterior":
        return RegressionPosterior(self.batch, self.batch_rows[rows], self._answers)

    def best(self, among: Mask, scope: Scope) -> Floats:
        return self._probability("best", among, scope, lambda benefit, among: _highest(benefit, among))

    def worst(self, among: Mask, scope: Scope) -> Floats:
        return self._probability("worst", among, scope, lambda benefit, among: _highest(-benefit, among))

    def beats_value(self, value: float, among: Mask, scope: Scope) -> Floats:
        bar = value if self.terms.target.higher else -value
        scope = scope._replace(concurrent=False)
        return self._probability(f"beats {value!r}", among, scope, lambda benefit, _: benefit > bar, on_means=True)

    def beats_control(self, control: int, margin: Margin, among: Mask, scope: Scope) -> Floats:
        return self._against_control("beats", control, margin, among, scope, np.greater)

    def near_control(self, control: int, margin: Margin, among: Mask, scope: Scope) -> Floats:
        return self._against_control("near", control, margin, among, scope, lambda gain, amount: abs(gain) < amount)

    def all_near(self, margin: Margin, among: Mask, scope: Scope) -> Floats:
        amount, on_means = self._margin(margin)

        def near(benefit: Reals, among: Mask) -> Mask:
            gap = np.where(among, benefit, -np.inf).max(1) - np.where(among, benefit, np.inf).min(1)
            return np.asarray(among & (gap < amount)[:, None])

        found: Floats = self._probability(f"all within {_in_words(margin)}", among, scope, near, on_means).max(1)
        return found

    def predicted_win(self, forecast: Forecast, scope: Scope) -> Floats:
        outlook = self.batch.data.rows(self.batch_rows).outlook
        assert outlook is not None
        return on_concurrent_future(outlook, forecast, scope, lambda each: self._predicted_win(each, scope))

    def _predicted_win(self, forecast: Forecast, scope: Scope) -> Floats:
        amount, on_means = self._margin(forecast.margin)
        on_means |= forecast.when == "beats_value"
        among = np.broadcast_to(forecast.among, (len(self.batch_rows), self._arms))

        def ask(left_out: Mask) -> Floats:
            def solve(fitted: Fitted, own: Integers, places: Integers, effort: int | None) -> Answer:
                asked = forecast._replace(among=among[places], margin=Margin(amount))
                return predict(self.batch, self.batch_rows[places], fitted, own, asked, scope, on_means, effort)

            name = self._name("predicted win at the end" if forecast.recruit else "predicted win", among, scope)
            return self.batch.answer(name, self.batch_rows, left_out, (self._arms,), solve)

        if forecast.when in ("beats_control", "equivalent"):
            assert forecast.control is not None
            return self._by_pair(forecast.control, among, scope, lambda _, left_out: ask(left_out))
        concurrent = scope.concurrent and forecast.when != "beats_value"
        return np.where(among, ask(self.batch.left_out(self.batch_rows, among if concurrent else None)), 0.0)

    def mean(self, scope: Scope) -> Floats:
        return self._statistic("mean", scope, mean, (self._arms,), on_means=True)

    def variance(self, scope: Scope) -> Floats:
        return self._statistic("variance", scope, variance, (self._arms,), on_means=True)

    def estimates(self, scope: Scope) -> Estimates:
        return Estimates(*self._statistic("means", scope, summary, (4, self._arms), on_means=True).swapaxes(0, 1))

    def effects(self, scope: Scope) -> Estimates:
        """The control's effect is exactly 0."""
        return Estimates(*self._statistic("effects", scope, summary, (4, self._arms), on_means=False).swapaxes(0, 1))

    def below(self, values: Floats, scope: Scope) -> Floats:
        """For plots only: it comes from the draws that `estimates` uses, with no check of its own."""

        def share(means: Reals, weights: Floats) -> Floats:
            return np.asarray(((means < np.asarray(values)[..., None]) * weights[:, None]).sum(-1))

        return self._statistic("means", scope, share, (self._arms,), on_means=True)

    def difference_quantiles(
        self,
        levels: Floats,
        scales: Mapping[str, Callable[[Floats], Floats]],
        pair: list[int],
        subgroup: int | None,
        compared: Mask | None,
    ) -> dict[str, Floats]:
        """Quantiles of the difference between a pair of arms on each scale, for a batch of one row.

        An odds or hazard ratio is the model's own. The others compare the arms' averages over the participants.
        """
        rows, terms = self.batch_rows[:1], self.terms
        fitted, own, _ = next(self.batch.fitted(rows, self.batch.left_out(rows, compared)))

        def quantiles(of_arms: Quantity, scale: Callable[[Floats], Floats]) -> Floats:
            def statistic(values: Reals, weights: Floats) -> Floats:
                differences = np.subtract(*scale(values[0, pair].astype(np.float64)))
                order: Integers = differences.argsort()
                return np.asarray(differences[order[np.searchsorted(weights[0, order].cumsum(), levels)]])[None]

            return np.asarray(fitted.integral.statistic(own, of_arms, statistic).values[0])

        own_measure = "mean difference" if terms.kind == "continuous" else MEASURES[terms.kind]
        found = {own_measure: quantiles(Quantity(terms.contrasts(subgroup)), np.asarray)}
        means = fitted.means(subgroup)
        return found | {name: quantiles(means, scale) for name, scale in scales.items() if name != own_measure}

    def report(self) -> RegressionReport | None:
        return report_of(self.batch, self.batch_rows[:1], self.effects)

    def tolerance(self, concurrent_with: Mask | None = None) -> Floats:
        return np.full(len(self.batch_rows), REPEAT_TOLERANCE)

    def fits(self) -> list[Fit]:
        return list(self.batch.done.values())

    def _margin(self, margin: Margin) -> tuple[float, bool]:
        """The margin's size, and whether it applies to the arms' means. If not, it applies to their effects."""
        if margin.is_ratio:
            return math.log(margin.amount), False
        return margin.amount, margin.amount != 0 and self.terms.kind != "continuous"

    def _against_control(
        self, verb: str, control: int, margin: Margin, among: Mask, scope: Scope, holds: Callable[[Reals, float], Mask]
    ) -> Floats:
        amount, on_means = self._margin(margin)
        question = f"{verb} {self.terms.design.arms[control]}, margin {_in_words(margin)}"

        def event(benefit: Reals, _: Mask) -> Mask:
            return holds(benefit - benefit[:, control, None], amount)

        return self._by_pair(
            control,
            among,
            scope,
            lambda arms, left_out: self._probability(question, arms, scope, event, on_means, left_out),
        )

    def _by_pair(self, control: int, among: Mask, scope: Scope, ask: Callable[[Mask, Mask], Floats]) -> Floats:
        """Asks at once about all arms whose comparisons with the control leave out the same participants."""
        shape, alone = (len(self.batch_rows), self._arms), np.eye(self._arms, dtype=bool)
        among = np.broadcast_to(among, shape) & ~alone[control]
        sets: dict[bytes, tuple[Mask, Mask]] = {}
        for arm in np.flatnonzero(among.any(0)):
            pair = (alone[arm] | alone[control]) & among[:, arm, None]
            left_out = self.batch.left_out(self.batch_rows, pair if scope.concurrent else None)
            sets.setdefault(left_out.tobytes(), (left_out, np.zeros(self._arms, bool)))[1][arm] = True
        found = np.zeros(shape)
        for left_out, arms in sets.values():
            found = np.where(among & arms, ask(among & arms, left_out), found)
        return found

    def _probability(
        self,
        question: str,
        among: Mask,
        scope: Scope,
        event: Event,
        on_means: bool = False,
        left_out: Mask | None = None,
    ) -> Floats:
        """P(event)[row, arm]. The event is about the arms' rates or means if `on_means`, and else their effects."""
        rows, among = self.batch_rows, np.broadcast_to(among, (len(self.batch_rows), self._arms))
        if left_out is None:
            left_out = self.batch.left_out(rows, among if scope.concurrent else None)
        # Allocation and several rules often ask the same question, so answers are remembered. One that leaves some
        # participants out is not, since the key does not say who they were.
        shape, everyone = (self.batch.size, self._arms), ~left_out.any(1)
        asked, known = self._answers.setdefault(
            f"{question} {scope.subgroup}", (np.zeros(shape, bool), np.zeros(shape))
        )
        new = np.flatnonzero(among.any(1) & ~(everyone & (asked[rows] == among).all(1)))

        def solve(fitted: Fitted, own: Integers, places: Integers, effort: int | None) -> Answer:
            chosen = among[new[places], :, None]

            def holds(some: Integers, values: Reals) -> Mask:
                return event(values, chosen[some]) & chosen[some]

            quantity = self._quantity(fitted, scope, on_means, self.terms.sign(on_means))
            if not on_means:  # only differences between effects matter, and there is one fewer of those
                quantity = Quantity(quantity.contrasts - quantity.contrasts[self.terms.design.control_index or 0])
            return fitted.integral.probability(own, quantity, holds, effort)

        found = known[rows]
        found[new] = self.batch.answer(self._name(question, among, scope), rows[new], left_out[new], shape[1:], solve)
        found = np.where(among, found, 0.0)
        asked[rows[everyone]], known[rows[everyone]] = among[everyone], found[everyone]
        return found

    def _statistic(
        self, question: str, scope: Scope, statistic: Statistic, shape: tuple[int, ...], *, on_means: bool
    ) -> Floats:
        def solve(fitted: Fitted, own: Integers, _: Integers, effort: int | None) -> Answer:
            return fitted.integral.statistic(own, self._quantity(fitted, scope, on_means, 1), statistic, effort)

        rows = self.batch_rows
        return self.batch.answer(self._name(question, None, scope), rows, self.batch.left_out(rows, None), shape, solve)

    def _quantity(self, fitted: Fitted, scope: Scope, on_means: bool, sign: int) -> Quantity:
        if on_means:
            return fitted.means(scope.subgroup, sign)
        return Quantity(sign * self.terms.contrasts(scope.subgroup))

    def _name(self, question: str, among: Mask | None, scope: Scope) -> str:
        """The question's name, as a look logs it."""
        design = self.terms.design
        if among is not None and len(among):
            question += f": {', '.join(arm for arm, asked in zip(design.arms, among[0], strict=True) if asked)}"
        if self.terms.subgroups and scope.subgroup is not None:
            question += f" in {design.subgroups[scope.subgroup]}"
        return question


def _highest(benefit: Reals, among: Mask) -> Mask:
    if not among.all():
        benefit = benefit + np.where(among, 0, -np.inf).astype(benefit.dtype)
    return np.asarray(benefit == benefit.max(1, keepdims=True))


def _in_words(margin: Margin) -> str:
    return f"ratio {margin.amount!r}" if margin.is_ratio else repr(margin.amount)
