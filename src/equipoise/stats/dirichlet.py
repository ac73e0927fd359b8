"""The mean score U of a Dirichlet posterior, which has no distribution function in closed form.

Its density is a cosine series whose coefficients follow from a short recurrence. Where that series
converges too slowly, P(U > t) = P(sum (score - t) G > 0) for independent gammas G is found point by point.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
from equipoise.stats import grid
from equipoise.stats.gamma_sum import prob_positive

SIZES = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
MAX_SERIES_ERROR = 4e-7
TERMS_PER_SD = 4.3  # a normal density needs this over its sd, since its coefficients are exp(-(n sd)^2 / 2)
FEW_OUTCOMES = 10
FEW_OUTCOMES_SLACK = 100  # with few outcomes, the allowed error is this many times larger


def has_few_outcomes(alpha: Floats) -> Mask:
    """Whether each arm is known to have under ten outcomes. A level cannot have more than floor(alpha)."""
    few: Mask = np.floor(alpha).sum(-1) < FEW_OUTCOMES
    return few


def _chebyshev_moments(alpha: Floats, scores: Floats, count: int) -> Floats:
    """E[T_n(U)] for n < count, from alpha and scores in [-1, 1], both [levels, cases].

    Let A = sum(alpha), and let u_n[c] be the mean of the Chebyshev polynomial U_n after one more outcome
    at level c. For any g, that outcome raises the mean of g(U) by the new mean of (score_c - U) g'(U) / A.
    With g = T_n this gives a recurrence that does not amplify rounding errors:

        (A + n) u_n = 2 A E[T_n] + 2 n score u_(n-1) + (A - n) u_(n-2)
        E[T_n] = sum over c of (alpha_c / A) (score_c u_(n-1)[c] - u_(n-2)[c])
    """
    total = alpha.sum(0)
    share = alpha / total
    moments = np.ones((count, len(total)))
    order = np.arange(count)[:, None]
    gain = 2 * order / (total + order)
    before, last = np.zeros_like(alpha), np.ones_like(alpha)
    for n in range(1, count):
        change = scores * last
        change -= before
        moment = np.einsum("lc,lc->c", share, change, out=moments[n])
        change -= moment
        change *= gain[n]
        before += change
        before += moment + moment
        before, last = last, before
    return moments


def _series_error(moments: Floats, weight: Floats) -> Floats:
    """A cautious estimate of each row's error, from moments[terms, arms, rows].

    What is cut from one arm's series matters only as far as the product of the others' curves has terms
    as high, and a product of k curves carries their terms about sqrt(k) times higher. The midpoint rule's
    error is likewise a product, of two arms' weights at an end of the range.
    """
    terms, arms, _ = moments.shape
    ends = np.abs(weight[..., [0, -1]]).max(-1)
    start = terms - max(8, terms // 8)
    last, high = (
        np.maximum(np.abs(moments[first:]).max(0), ends) for first in (start, int(start / math.sqrt(arms - 1)))
    )
    second, first = np.sort(high, axis=0)[-2:]
    error: Floats = (last * np.minimum(np.where(high == first, second, first), last.max(0))).max(0)
    return error


@dataclass(slots=True)
class DirichletArms:
    """alpha[arms, rows, levels] for three or more distinct, rising scores[arms, levels]."""

    alpha: Floats
    scores: Floats
    tolerance: ClassVar[float] = 5e-8

    @property
    def shape(self) -> tuple[int, ...]:
        return self.alpha.shape[:2]

    def take(self, arms: Integers | slice, rows: Integers | slice) -> Self:
        """Rows may pick different arms only before `lower` is called, while all arms still have the same scores."""
        return type(self)(self.alpha[arms, rows], self.scores[arms if isinstance(arms, slice) else arms[:, 0]])

    def lower(self, count: int, margin: float) -> Self:
        scores = self.scores.copy()
        scores[len(scores) - count :] -= margin
        return type(self)(self.alpha, scores)

    def _mean_and_sd(self, scores: Floats) -> tuple[Floats, Floats]:
        total = self.alpha.sum(-1)
        mean = (self.alpha * scores[:, None]).sum(-1) / total
        spread = (self.alpha * (scores[:, None] - mean[..., None]) ** 2).sum(-1)
        return mean, np.sqrt(spread / (total * (total + 1)))

    def _unit_scores(self) -> Floats:
        low, high = self.scores.min(), self.scores.max()
        scores: Floats = (2 * self.scores - (low + high)) / (high - low)
        return scores

    def tail(self, threshold: Floats, upper: bool) -> Floats:
        low, high = self.scores.min(), self.scores.max()
        gap = self.scores[:, None] - np.clip(threshold, low, high)[..., None]
        return prob_positive(self.alpha, gap if upper else -gap)

    def quantile(self, probability: Floats) -> Floats:
        """Starts from the bounds of Cantelli's inequality, and narrows them eightfold in each round."""
        mean, sd = self._mean_and_sd(self.scores)
        odds = np.sqrt(probability / (1 - probability))
        low = np.maximum(mean - sd / odds, self.scores.min())
        high = np.minimum(mean + sd * odds, self.scores.max())
        for _ in range(11):
            step = (high - low) / 8
            cuts = low + np.multiply.outer(np.arange(1, 8), step)
            low = low + step * (self.tail(cuts, upper=False) <= probability).sum(0)
            high = low + step
        quantile: Floats = (low + high) / 2
        return quantile

    def sizes(self) -> tuple[int, ...]:
        return SIZES

    def terms_needed(self) -> Floats:
        """For each row, about how many terms the series of its narrowest arm needs."""
        mean, sd = self._mean_and_sd(self._unit_scores())
        needed: Floats = TERMS_PER_SD * (np.sqrt(1 - mean**2) / sd).max(0)
        return needed

    def tabulate(self, terms: int, cumulated: int) -> grid.Table:
        """With U = -cos(angle), the angle has density (1 + 2 sum c_n cos(n angle)) / pi, c_n = E[T_n(-U)].

        Its running integral is the matching sine series. One Fourier transform gives the sum of the two,
        of which the first is the even part and the second the odd part.
        """
        arms, rows, levels = self.alpha.shape
        alpha = self.alpha.reshape(-1, levels).T.copy()
        moments = _chebyshev_moments(alpha, np.repeat(-self._unit_scores().T, rows, axis=1), terms)

        # A product of k such series has about sqrt(k) times as many terms, and two need no extra nodes.
        nodes, order = terms * math.ceil(math.sqrt(2 * max(cumulated, 2))) // 2, np.arange(terms)
        factor = np.exp(0.5j * np.pi * order / nodes) * (1 - 1j * nodes / np.pi / np.maximum(order, 1))
        both = np.fft.irfft(np.multiply(moments.T, factor, order="C"), 2 * nodes).reshape(arms, rows, -1)
        ahead, behind = both[..., :nodes], both[..., : nodes - 1 : -1]
        running = ahead[:cumulated] - behind[:cumulated]
        running += (np.arange(nodes) + 0.5) / nodes
        weight, whole = ahead + behind, np.ones((arms, rows))
        error = _series_error(moments.reshape(terms, arms, rows), weight)
        limit = MAX_SERIES_ERROR * np.where(has_few_outcomes(self.alpha).any(0), FEW_OUTCOMES_SLACK, 1)
        return grid.Table(weight, running, whole, whole, error < limit)

    def edges(self) -> Floats:
        """For panels the axis is U itself. The edges are its ends and the arms' means."""
        mean, _ = self._mean_and_sd(self.scores)
        return np.vstack([mean, np.outer([self.scores.min(), self.scores.max()], np.ones(self.shape[1]))])

    def cdf(self, rows: Integers, z: Floats) -> Floats:
        gap = (z[..., None] - scores for scores in self.scores)
        return np.array([prob_positive(alpha[rows, None], g) for alpha, g in zip(self.alpha, gap, strict=True)])
