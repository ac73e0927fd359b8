"""The conjugate models: an independent posterior for each arm, from its tally alone."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from equipoise import stats
from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.design import Target
from equipoise.models.dataset import LookData
from equipoise.models.forecasts import on_concurrent_future
from equipoise.models.memo import Memo
from equipoise.models.seam import Estimates, Fit, Forecast, Margin, Scope
from equipoise.models.tallies import concurrent_groups, pool
from equipoise.stats import Beta, DirichletMean, Normal, StudentT
from equipoise.stats.posteriors import Independent


@dataclass(frozen=True)
class Conjugate:
    """A conjugate model. With `exact=False`, as in a simulation, a predictive probability uses fewer points."""

    target: Target
    exact: bool = True
    memo: Memo = field(default_factory=Memo)

    follows_outcomes = True
    slow = False

    def posterior(self, data: LookData, repeat: Sequence[Fit] = ()) -> "ConjugatePosterior":
        return ConjugatePosterior(self, data)


@dataclass(frozen=True)
class ConjugatePosterior:
    model: Conjugate
    data: LookData

    def rows(self, rows: Integers) -> "ConjugatePosterior":
        return ConjugatePosterior(self.model, self.data.rows(rows))

    def best(self, among: Mask, scope: Scope) -> Floats:
        return self._rank(among, scope, highest=self.model.target.higher)

    def worst(self, among: Mask, scope: Scope) -> Floats:
        return self._rank(among, scope, highest=not self.model.target.higher)

    def beats_value(self, value: float, among: Mask, scope: Scope) -> Floats:
        beats = stats.prob_exceeds if self.model.target.higher else stats.prob_below
        rows, arms = np.nonzero(among)
        tally = self.tally()[rows, arms, None]
        found = np.zeros_like(among, np.float64)
        found[rows, arms] = self._of_arms((beats, value), tally, arms[:, None], lambda each: beats(each, value))[:, 0]
        return found

    def beats_control(self, control: int, margin: Margin, among: Mask, scope: Scope) -> Floats:
        return self._against_control(stats.prob_exceeds_control, control, margin.amount, among, scope)

    def near_control(self, control: int, margin: Margin, among: Mask, scope: Scope) -> Floats:
        return self._against_control(stats.prob_near_control, control, margin.amount, among, scope)

    def all_near(self, margin: Margin, among: Mask, scope: Scope) -> Floats:
        posterior = update(self.model.target, self.tally(among if scope.concurrent else None))
        return stats.prob_range_below(posterior, margin.amount, among)

    def predicted_win(self, forecast: Forecast, scope: Scope) -> Floats:
        from equipoise.models.predictive import predicted_win  # that module imports this one

        assert self.data.outlook is not None
        return on_concurrent_future(self.data.outlook, forecast, scope, lambda each: predicted_win(self, each))

    def mean(self, scope: Scope) -> Floats:
        return update(self.model.target, self.tally()).mean

    def variance(self, scope: Scope) -> Floats:
        return variance_of(update(self.model.target, self.tally()))

    def estimates(self, scope: Scope) -> Estimates:
        posterior = update(self.model.target, self.tally())
        return Estimates(posterior.mean, np.sqrt(variance_of(posterior)), *stats.interval(posterior))

    def effects(self, scope: Scope) -> None:
        return None

    def below(self, values: Floats, scope: Scope) -> Floats:
        return stats.prob_below(update(self.model.target, self.tally()), values)

    def report(self) -> None:
        return None

    def tolerance(self, concurrent_with: Mask | None = None) -> Floats:
        return 2 * stats.accuracy(update(self.model.target, self.tally(concurrent_with)))

    def fits(self) -> list[Fit]:
        return []

    def tally(self, concurrent_with: Mask | None = None) -> Floats:
        """[B, arm, cell], over everyone, or over those who had all of the arms `concurrent_with`[B, arm] available."""
        target, groups = self.model.target, self.data.groups
        included = None if concurrent_with is None or groups.all() else concurrent_groups(groups, concurrent_with)
        return pool(target, self.data.tallies[target.name], included)

    def _rank(self, among: Mask, scope: Scope, *, highest: bool) -> Floats:
        tally = self.tally(among if scope.concurrent else None)

        def integrate(rows: Integers) -> Floats:
            posterior = update(self.model.target, take(tally, rows))
            return stats.prob_best(posterior if highest else posterior.mirrored(), take(among, rows))

        return self._cached(("rank", highest), tally * among[..., None], among, integrate)

    def _against_control(
        self, compare: Callable[..., Floats], control: int, margin: float, among: Mask, scope: Scope
    ) -> Floats:
        target, groups = self.model.target, self.data.groups
        rows, arms = np.nonzero(among & (np.arange(among.shape[1]) != control))
        pairs = np.stack([np.full_like(arms, control), arms], -1)
        tallies = self.data.tallies[target.name][rows[:, None], :, pairs].swapaxes(1, 2)
        had_both = groups.T[arms] & groups[:, control] if scope.concurrent and not groups.all() else None

        def integrate(pair: Independent) -> Floats:
            return compare(pair if target.higher else pair.mirrored(), 0, margin)

        found = np.zeros_like(among, np.float64)
        found[rows, arms] = self._of_arms((compare, margin), pool(target, tallies, had_both), pairs, integrate)[:, 1]
        return found

    def _of_arms(
        self, question: Hashable, tally: Floats, arms: Integers, integrate: Callable[[Independent], Floats]
    ) -> Floats:
        """Integrate over the posteriors of arms[case, :]. Arms that have the same prior share their answers."""
        target = self.model.target
        priors = np.array([target.priors.index(prior) for prior in target.priors])
        return self._cached(
            question,
            tally,
            priors[arms],
            lambda cases: integrate(update(target, tally.take(cases, 0), arms.take(cases, 0))),
        )

    def _cached(
        self, question: Hashable, tally: Floats, labels: Integers | Mask, integrate: Callable[[Integers], Floats]
    ) -> Floats:
        """Calls `integrate(rows)` for the rows that are not cached. Only tally[B, arm, cell] and labels may matter."""
        rows, arms, cells = tally.shape
        if not rows:
            return np.zeros(labels.shape)
        keys = np.empty((rows, arms * (cells + 1)))
        keys[:, :arms], keys[:, arms:] = labels, tally.reshape(rows, -1, order="F")
        return self.model.memo.answers(question, keys, arms, integrate)


def update(target: Target, tally: Floats, arms: Integers | None = None) -> Independent:
    """The conjugate update of each arm's prior, on the target's own scale.

    Counts add to a Beta or Dirichlet prior. With a known sd, precisions add. Otherwise the prior is
    normal-inverse-chi-squared, and the mean's marginal is a t. `arms`[..., arm] says whose tallies
    these are, if not all.
    """
    prior = np.array(target.priors) if arms is None else np.array(target.priors).take(arms, 0)
    if target.model == "beta":
        return Beta(tally[..., 1] + prior[..., 1], tally[..., 0] + prior[..., 0])
    if target.model == "dirichlet":
        return DirichletMean(tally + prior, np.array(target.scores))
    n, mean, squares = np.moveaxis(tally, -1, 0)
    shift = mean - prior[..., 0]
    if target.sd is not None:
        from_data = n / target.sd**2
        precision = prior[..., 1] ** -2 + from_data
        return Normal(prior[..., 0] + shift * from_data / precision, precision**-0.5)
    prior_mean, prior_sd, prior_n, prior_df = np.moveaxis(prior, -1, 0)
    total, df = prior_n + n, prior_df + n
    spread = prior_df * prior_sd**2 + squares + prior_n * n / total * shift**2
    return StudentT(df, prior_mean + shift * n / total, np.sqrt(spread / (df * total)))


def variance_of(posterior: Independent) -> Floats:
    """Each arm's variance. A t is given at least three degrees of freedom, so that its variance is finite."""
    if isinstance(posterior, Beta):
        return np.asarray(posterior.mean * (1 - posterior.mean) / (posterior.alpha + posterior.beta + 1))
    if isinstance(posterior, Normal):
        return posterior.sd**2
    if isinstance(posterior, StudentT):
        df = np.maximum(posterior.df, 3)
        return np.asarray(posterior.scale**2 * df / (df - 2))
    total = posterior.alpha.sum(-1)
    squares: Floats = (posterior.alpha * (posterior.scores - posterior.mean[..., None]) ** 2).sum(-1)
    variance: Floats = squares / total / (total + 1)
    return variance
