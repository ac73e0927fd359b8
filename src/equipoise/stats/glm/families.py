"""The logistic, piecewise-exponential, linear and proportional-odds likelihoods.

Arrays of draws are [B, cell or coefficient, draw].
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from equipoise.arrays import Floats
from equipoise.stats.glm.points import Histogram, midpoints
from equipoise.stats.glm.problem import Problem, Reals

_NORMAL_NODES, _NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_NORMAL_WEIGHTS /= _NORMAL_WEIGHTS.sum()


def softplus(values: Reals) -> Reals:
    """log(1 + exp(values)), several times faster than `np.logaddexp`."""
    if values.max(initial=0) > 80:  # exp would overflow in single precision
        return np.asarray(np.logaddexp(values, 0))
    result: Reals = np.exp(values)
    result += 1
    np.log(result, out=result)
    return result


def logistic(values: Reals) -> Reals:
    """1 / (1 + exp(-values)). It works in one array, which is several times faster than `special.expit`."""
    result: Reals = np.clip(values, -80, np.inf)  # exp would overflow in single precision
    np.exp(np.negative(result, out=result), out=result)
    result += 1
    np.reciprocal(result, out=result)
    return result


class Family(ABC):
    """A cell's log likelihood is total * eta - size * cumulant(eta), where eta is its linear predictor."""

    exact = False
    """Whether the posterior is normal once the spreads are given."""

    @abstractmethod
    def start(self, problem: Problem) -> Floats:
        """[B, baseline]: a first guess at the baseline coefficients."""

    @abstractmethod
    def cumulant(self, eta: Reals) -> Reals:
        """The function of eta that defines the likelihood."""

    @abstractmethod
    def moments(self, eta: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The cumulant's first and second derivatives, averaged over a normal linear predictor."""

    def linear(self, problem: Problem, coefficients: Reals) -> Reals:
        """The values that `x` multiplies. These are the coefficients, unless the family transforms some of them."""
        return coefficients

    def linearized(self, problem: Problem, coefficients: Floats) -> tuple[Floats, Floats | float, Floats | float]:
        """At coefficients[B, :]: the derivative of eta, and the gradient and curvature of `log_extra`."""
        return problem.x, 0.0, 0.0

    def log_extra(self, problem: Problem, coefficients: Reals) -> Reals | float:
        """[B, draw]: any term of the log posterior that is neither a cell's nor a normal prior's."""
        return 0.0


class Logistic(Family):
    def start(self, problem: Problem) -> Floats:
        events, size = problem.total.sum(1, keepdims=True), problem.size.sum(1, keepdims=True)
        guess = np.clip(special.expit(problem.prior_mean[0]), 1e-6, 1 - 1e-6)
        return np.asarray(special.logit((events + guess) / (size + 1)))

    def cumulant(self, eta: Reals) -> Reals:
        return softplus(eta)

    def moments(self, eta: Floats, variance: Floats) -> tuple[Floats, Floats]:
        chance = logistic(eta + np.sqrt(variance) * _NORMAL_NODES[:, None, None])
        return np.tensordot(_NORMAL_WEIGHTS, chance, 1), np.tensordot(_NORMAL_WEIGHTS, chance * (1 - chance), 1)


class PiecewiseExponential(Family):
    """Poisson events in each interval, whose log hazards are the baseline coefficients."""

    def start(self, problem: Problem) -> Floats:
        interval = problem.x[..., : problem.baseline]
        events, days = (np.einsum("bc,bck->bk", each, interval) for each in (problem.total, problem.size))
        return np.asarray(np.log((events + 0.5) / (days + 0.5 * np.exp(-problem.prior_mean[: problem.baseline]))))

    def cumulant(self, eta: Reals) -> Reals:
        return np.exp(np.minimum(eta, 40))

    def moments(self, eta: Floats, variance: Floats) -> tuple[Floats, Floats]:
        hazard = np.exp(np.minimum(eta + np.minimum(variance, 9) / 2, 40))
        return hazard, hazard


class Linear(Family):
    """Normal residuals. `extra`[B] is the sum of squared distances of measurements from their cells' means."""

    exact = True

    def start(self, problem: Problem) -> Floats:
        return np.asarray((problem.total.sum(1) + problem.prior_mean[0]) / (problem.size.sum(1) + 1))[:, None]

    def cumulant(self, eta: Reals) -> Reals:
        """For a residual sd of 1."""
        return eta**2 / 2

    def moments(self, eta: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return eta, np.ones_like(eta)


class ProportionalOdds(Logistic):
    """Cumulative logits with a Dirichlet prior, written as a logistic regression.

    With F the logistic function and the gap d = c[k] - c[k-1] between a level's cut points,
    P(Y = k) = F(eta - c[k-1]) * (1 - F(eta - c[k])) * (1 - exp(-d)). So a participant is an event at the cut below
    their level and a non-event at the cut above it. The Dirichlet prior has the same form, with alpha
    participants at each level and eta = 0. The baseline coefficients are logit(1 - exp(-d)) for each inner level,
    and then the `anchor` cut. `extra`[B, level] is each level's count plus its alpha.
    """

    @staticmethod
    def anchor(counts: Floats) -> Floats:
        """[B, 1]: the cut that comes nearest to halving counts[B, level]."""
        below = counts.cumsum(1)[:, :-1] / counts.sum(1, keepdims=True)
        return np.asarray(np.abs(below - 0.5).round(9).argmin(1))[:, None]

    @classmethod
    def cut_matrix(cls, counts: Floats) -> Floats:
        """[B, cut, baseline]: the cut points are this times the `linear` baseline coefficients."""
        cuts = np.arange(counts.shape[1] - 1)
        gaps = (cuts[1:] <= cuts[:, None]).astype(np.float64) - (cuts[1:] <= cls.anchor(counts))[:, None]
        return np.concatenate([gaps, np.ones((*gaps.shape[:2], 1))], -1)

    def _sides(self, problem: Problem) -> tuple[Floats, Floats]:
        """The counts below and above the anchor."""
        below = np.take_along_axis(problem.extra.cumsum(1), self.anchor(problem.extra).astype(np.intp), 1)
        return below, problem.extra.sum(1, keepdims=True) - below

    def start(self, problem: Problem) -> Floats:
        counts = problem.extra
        cuts = np.log(counts.cumsum(1)[:, :-1] / counts[:, ::-1].cumsum(1)[:, -2::-1])
        below, above = self._sides(problem)
        return np.concatenate([np.log(np.expm1(np.diff(cuts))), np.log(below / above)], 1)

    def linear(self, problem: Problem, coefficients: Reals) -> Reals:
        gaps = problem.baseline - 1
        return np.concatenate([softplus(coefficients[:, :gaps]), coefficients[:, gaps:]], 1)

    def linearized(self, problem: Problem, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        gaps = problem.baseline - 1
        slope, gradient = np.ones_like(coefficients), np.zeros_like(coefficients)
        slope[:, :gaps] = special.expit(coefficients[:, :gaps])
        gradient[:, :gaps] = problem.extra[:, 1:-1] * special.expit(-coefficients[:, :gaps])
        # Two curvatures are due: that of `log_extra`, and the one that the change of slope adds to the cells' terms.
        # At the mode, their sum equals the gradient of `log_extra`.
        return problem.x * slope[:, None], gradient, gradient

    def log_extra(self, problem: Problem, coefficients: Reals) -> Reals:
        return -(problem.extra[:, None, 1:-1] @ softplus(-coefficients[:, : problem.baseline - 1]))[:, 0]

    def skew(self, problem: Problem, mode: Floats) -> Histogram:
        """[B, baseline]: skewed densities to draw the baseline coefficients from, in place of standard normals.

        Each is the logit of a Beta(a, b), scaled to have mode 0 and curvature 1 there. That shape is exact for a level
        far from the anchor, however small its count.
        """
        below, above = self._sides(problem)
        inner = problem.extra[:, 1:-1]
        a = np.concatenate([inner, below], 1)[..., None]
        b = np.concatenate([inner * np.exp(-mode[:, : problem.baseline - 1]), above], 1)[..., None]
        sd = np.sqrt(1 / a + 1 / b)
        unit = np.minimum(sd, 2.0)
        reach = np.linspace(0, 1, 49)
        left, right = (unit * np.sinh(np.arcsinh((30 / n + 12 * sd) / unit) * reach) for n in (a, b))
        edges = np.concatenate([-left[..., :0:-1], right], -1)
        logit = np.log(a / b) + midpoints(edges)
        return Histogram.of(edges / sd, -a * np.logaddexp(0, -logit) - b * np.logaddexp(0, logit))
