"""Each arm's rate or mean, averaged over the counted participants' covariates and sites, in the latest period."""

import numpy as np

from equipoise.arrays import Floats, Integers
from equipoise.models.regression.participants import Cells, Participants
from equipoise.models.regression.terms import Part, Terms
from equipoise.stats.glm.families import ProportionalOdds, logistic
from equipoise.stats.glm.problem import Reals
from equipoise.stats.glm.sampling import CHUNK


class Population:
    """The counted participants of one subgroup, or of all, in the rows of a `Part`.

    Where there are none, one participant stands in, who is at every covariate's centre and every other factor's
    first level, and at no site. The methods take draws as an `integral.Function` does.
    """

    def __init__(self, terms: Terms, part: Part, participants: Participants, subgroup: int | None) -> None:
        self.terms, self.part, self.contrasts = terms, part, terms.contrasts(subgroup)
        participants = participants.take(part.rows)
        factor = terms.model.subgroups.by if terms.model.subgroups and subgroup is not None else None
        counted = participants.counted
        if factor:
            counted = counted & (participants.adjusted[factor] == subgroup)
        cells = Cells(counted, [participants.site, *participants.adjusted.values()])
        self.x, self.share = terms.adjustment_columns(participants, cells), cells.sum()
        self.site = np.zeros(cells.shape, np.int64) if participants.site is None else cells.shared(participants.site)
        nobody = ~cells.occupied[:, 0]
        self.x[nobody, 0] = [adjustment == (factor, subgroup) for adjustment in terms.adjustments]
        self.share[nobody, 0], self.site[nobody, 0] = 1, part.problem.sites
        self.share /= self.share.sum(1, keepdims=True)

    def effects(self, linear: Reals) -> Reals:
        """[row, arm, draw]: each arm's effect on the linear predictor."""
        return self.contrasts.astype(linear.dtype) @ linear[:, -self.terms.effects :]

    def predictors(self, rows: Integers, linear: Reals, sites: Reals) -> Reals:
        """[row, arm, draw]: the mean linear predictor, without the baseline."""
        share = self.share[rows, None].astype(linear.dtype)
        return share @ self._offsets(rows, linear, sites, slice(None)) + self.effects(linear)

    def means(self, rows: Integers, linear: Reals, sites: Reals) -> Reals:
        """[row, arm, draw]: the rate, the mean, the mean score, or the mean time free of the event."""
        if self.terms.kind == "continuous":
            return linear[:, :1] + self.predictors(rows, linear, sites)
        effects, baseline = self.effects(linear), self.baseline(rows, linear)
        means, step = np.zeros_like(effects), max(CHUNK // effects.size, 1)
        for start in range(0, self.share.shape[1], step):
            cells = slice(start, start + step)
            eta = self._offsets(rows, linear, sites, cells)[:, None] + effects[:, :, None]
            means += (self.share[rows, None, None, cells].astype(eta.dtype) @ self._mean(baseline, eta))[:, :, 0]
        return means

    def baseline(self, rows: Integers, linear: Reals) -> Reals:
        """[row, k, draw]: the intercept, the cut points, or each interval's log hazard."""
        baseline = linear[:, : self.terms.baseline]
        if self.terms.kind != "ordinal":
            return baseline
        return ProportionalOdds.cut_matrix(self.part.problem.extra[rows]).astype(linear.dtype) @ baseline

    def trend(self, rows: Integers, linear: Reals) -> Reals:
        """[row, step, draw]: the time term after each step."""
        start, sizes = self.terms.baseline + len(self.terms.adjustments), self.part.step_sizes[rows, :, None]
        return (linear[:, start : start + sizes.shape[1]] * sizes.astype(linear.dtype)).cumsum(1)

    def cumulative_hazard(self, baseline: Reals, days: Floats) -> Reals:
        """[row, day, draw], where the linear predictor is 0, for days[day] or days[row, day]."""
        edges = self.terms.interval_edges
        at_risk: Floats = np.clip(days[..., None], edges[:-1], edges[1:]) - edges[:-1]
        return at_risk @ np.exp(baseline.astype(np.float64))

    def _offsets(self, rows: Integers, linear: Reals, sites: Reals, cells: slice) -> Reals:
        """[row, cell, draw]: the linear predictor, without the baseline and the effect."""
        start = self.terms.baseline
        offsets = self.x[rows, cells].astype(linear.dtype) @ linear[:, start : start + self.x.shape[-1]]
        if self.part.step_periods.size:
            offsets += self.trend(rows, linear)[:, -1:]
        if known := sites.shape[1]:
            site = self.site[rows, cells]
            offsets += sites[np.arange(len(rows))[:, None], np.minimum(site, known - 1)] * (site < known)[..., None]
        return offsets

    def _mean(self, baseline: Reals, eta: Reals) -> Reals:
        """The outcome's mean at eta[row, arm, cell, draw], which does not include the baseline."""
        coefficients = baseline.swapaxes(0, 1)[:, :, None, None]
        if self.terms.kind == "binary":
            return logistic(eta + coefficients[0])
        if self.terms.kind == "ordinal":
            scores = self.terms.target.scores
            mean = np.full_like(eta, scores[0])
            for rise, cut in zip(np.diff(scores).tolist(), coefficients, strict=True):
                mean += rise * logistic(eta - cut)
            return mean
        mean, surviving = np.zeros_like(eta), np.ones_like(eta)
        for length, log_hazard in zip(np.diff(self.terms.interval_edges).tolist(), coefficients, strict=True):
            hazard = np.exp(np.clip(eta + log_hazard, -60, 60))
            failing = -surviving * np.expm1(-hazard * length)
            mean += failing / hazard
            surviving -= failing
        return mean


class Populations:
    """The population of each subgroup, and of everyone. Each is made when it is first needed.

    An `Integral` keeps its draws under the `means` that made them. So this must not refer to the integral: the draws,
    which can take hundreds of megabytes, would then stay in memory until a full garbage collection.
    """

    def __init__(self, terms: Terms, part: Part, participants: Participants) -> None:
        self._terms, self._part, self._participants = terms, part, participants
        self._made: dict[int | None, Population] = {}

    def of(self, subgroup: int | None) -> Population:
        subgroup = subgroup if self._terms.subgroups else None
        if subgroup not in self._made:
            self._made[subgroup] = Population(self._terms, self._part, self._participants, subgroup)
        return self._made[subgroup]

    def means(self, rows: Integers, linear: Reals, sites: Reals) -> Reals:
        """[row, scope * arm, draw], where the scopes are the subgroups in order, and then everyone."""
        scopes = (*range(self._terms.subgroups), None)
        return np.concatenate([self.of(scope).means(rows, linear, sites) for scope in scopes], 1)
