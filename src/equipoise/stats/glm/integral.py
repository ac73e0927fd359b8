"""Posterior probabilities to a stated accuracy, each with the effort that it took and the result of its check.

A probability is the weighted share of draws in which an event holds. For an event about the effects alone, the
normal approximation serves as a control variate: its own probability is found from many more draws, which need no
likelihood, and the weighted draws supply only the difference. The standard error comes from the replicates.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
from equipoise.stats.glm.approximation import Approximation, approximate
from equipoise.stats.glm.normal import cholesky
from equipoise.stats.glm.points import REPLICATES, normal_points
from equipoise.stats.glm.problem import Problem, Reals
from equipoise.stats.glm.sampling import Sample, pieces, sample, transform


class Accuracy(NamedTuple):
    """A probability p may be wrong by relative * sqrt(p (1 - p)) + absolute."""

    relative: float
    absolute: float
    standard_errors: float
    """How many standard errors must fit within the allowed error."""
    first_effort: int
    max_effort: int

    def allowed(self, probability: Floats) -> Floats:
        return self.relative * np.sqrt(probability * (1 - probability)) + self.absolute


LIVE = Accuracy(0.008, 0.0001, 4.5, 2**14, 2**21)
SIMULATION = Accuracy(0.04, 0.001, 3.0, 2**8, 2**17)
LEAST_EFFORT_FOR_SPREAD = 2**9
"""A variance or a quantile needs more draws than a simulation starts with. A mean does not."""
MOST_KEPT = 256
"""A fit keeps its first draws only if it has at most this many coefficients and sites, to limit their memory."""

Event = Callable[[Integers, Reals], Mask]
"""(places among the rows asked about, values[row, value, draw]) -> whether events hold[row, event, draw]"""
Function = Callable[[Integers, Reals, Reals], Reals]
"""(rows of the batch, linear coefficients, site effects) -> values, each [row, :, draw]"""
Statistic = Callable[[Reals, Floats], Floats]
"""(values[row, value, draw], weights[row, draw]) -> [row, ...]"""


class Quantity(NamedTuple):
    """What a question is about: contrasts[value, :] of the effects, or else of the values of a `function`."""

    contrasts: Floats
    function: Function | None = None


class Answer(NamedTuple):
    """values[row, ...], which are NaN if the row's `error`, as a share of what is allowed, is over 1."""

    values: Floats
    effort: Integers
    error: Floats


class Integral:
    """The posteriors of a batch of problems. Draws are made when first needed, and kept for later questions.

    A row's effort, which is its number of weighted draws, rises until its check passes. If an `effort` is given,
    as in an audit, exactly that is spent, and the values are returned whatever the check says.
    """

    def __init__(self, problem: Problem, accuracy: Accuracy) -> None:
        self.problem, self.accuracy = problem, accuracy
        self._samples: dict[tuple[int, Function | None, bytes], Sample] = {}
        _, cells, coefficients = problem.x.shape
        limit = min(2**26 // (coefficients + problem.sites), 2**33 // cells, accuracy.max_effort)
        self.max_effort = max(1 << (limit.bit_length() - 1), accuracy.first_effort)
        """The limit that keeps a fit within about a gigabyte and a minute."""
        self._keeps_draws = len(problem) == 1 and not problem.family.exact and coefficients + problem.sites <= MOST_KEPT
        """Whether the first draws are kept for every `Function`, which saves working out their likelihood again."""

    @cached_property
    def approximation(self) -> Approximation:
        with np.errstate(all="ignore"):
            return approximate(self.problem)

    def probability(self, rows: Integers, quantity: Quantity, event: Event, effort: int | None = None) -> Answer:
        """The probabilities[row, event]. Those about a function have no control variate, and start with more draws."""
        first = self.accuracy.first_effort * (4 if quantity.function else 1)
        return self._refine(
            len(rows), first, effort, lambda some, now: self._estimate(rows, some, quantity, event, now)
        )

    def statistic(self, rows: Integers, quantity: Quantity, statistic: Statistic, effort: int | None = None) -> Answer:
        """Moments or quantiles. The check is that uneven weights add little to their error."""

        def estimate(some: Integers, now: int) -> tuple[Floats, Floats]:
            drawn, places = self.sample(rows[some], now, quantity.function)
            weights = drawn.weights[places].reshape(len(some), -1)
            noise = np.maximum((weights**2).sum(1) - 1 / now, 0)
            return statistic(_values(drawn, places, quantity), weights), np.sqrt(noise) / self.accuracy.relative

        least = 0 if statistic is mean else LEAST_EFFORT_FOR_SPREAD
        return self._refine(len(rows), max(self.accuracy.first_effort, least), effort, estimate)

    def sample(self, rows: Integers, effort: int, function: Function | None = None) -> tuple[Sample, Integers]:
        """A sample that has these rows, and their places in it. The first draws are made for the whole batch."""
        places, is_first = np.arange(len(rows)), effort == self.accuracy.first_effort
        if is_first and not function:
            rows, places = np.arange(len(self.problem)), rows
        key = effort, function, rows.tobytes()
        if key not in self._samples:
            summary = (lambda some, linear, sites: function(rows[some], linear, sites)) if function else None
            keep = is_first and self._keeps_draws
            if keep and summary:
                self._samples[key] = self.sample(rows, effort)[0].summarized(summary, self.problem.x.shape[1])
            else:
                problem, approximation = self.problem.take(rows), self.approximation.take(rows)
                self._samples[key] = sample(problem, approximation, effort, summary, keep=keep)
        return self._samples[key], places

    def _refine(
        self, rows: int, first: int, effort: int | None, estimate: Callable[[Integers, int], tuple[Floats, Floats]]
    ) -> Answer:
        """Calls `estimate(rows, effort)` for values and errors, with more effort while a row's error is over 1."""
        if effort and (effort.bit_count() != 1 or not self.accuracy.first_effort <= effort <= self.max_effort):
            effort = None  # no fit can have logged that effort, so it is ignored
        efforts = np.full(rows, effort or min(first, self.max_effort))
        values, errors, waiting = None, np.zeros(rows), np.ones(rows, bool)
        while waiting.any():
            now = int(efforts[waiting].min())
            some = np.flatnonzero(waiting & (efforts == now))
            with np.errstate(all="ignore"):
                found, error = estimate(some, now)
            if values is None:
                values = np.empty((rows, *found.shape[1:]))
            values[some], errors[some] = found, np.where(np.isnan(error), np.inf, error)
            waiting[some] = again = (error > 1) & (error < np.inf) & (not effort and now < self.max_effort)
            doublings = np.minimum(np.ceil(1.4 * np.log2(error[again])), 3).astype(np.intp)
            efforts[some[again]] = np.minimum(now << doublings, self.max_effort)
        assert values is not None
        if not effort:
            values[errors > 1] = np.nan
        return Answer(values, efforts, errors)

    def _estimate(
        self, asked: Integers, rows: Integers, quantity: Quantity, event: Event, effort: int
    ) -> tuple[Floats, Floats]:
        """The probabilities in asked[rows] at one effort, and each row's error as a share of what is allowed."""
        drawn, places = self.sample(asked[rows], effort, quantity.function)
        weights = drawn.weights[places].reshape(len(rows), REPLICATES, -1)
        effective = 1 / np.einsum("brd,brd->b", weights, weights)
        if not quantity.function:
            weights = weights - drawn.normal_weights[places].reshape(weights.shape)
        holds = event(rows, _values(drawn, places, quantity)).reshape(len(rows), -1, *weights.shape[1:])
        hits, mass = np.einsum("berd,brd->ber", holds, weights), weights.sum(-1)
        if not quantity.function:
            shares = np.empty((*hits.shape[:2], drawn.spreads.shape[1]))
            skip = len(self.problem.unknown)
            for some, at, values in _normal_values(drawn, places, quantity.contrasts, effort, skip):
                holds = event(rows[some], values.reshape(*values.shape[:2], -1))
                shares[some, :, at] = _share(holds.reshape(*holds.shape[:2], *values.shape[2:]))
            node_weights = drawn.normal_weights[places].sum(-1)
            hits += (shares * node_weights[:, None]).reshape(*hits.shape, -1).sum(-1)
            mass += node_weights.reshape(*mass.shape, -1).sum(-1)
        probability = hits.sum(-1)
        squares = ((hits - probability[..., None] * mass[:, None]) ** 2).sum(-1) * REPLICATES / (REPLICATES - 1)
        probability = np.clip(probability, 0, 1)
        error = (self.accuracy.standard_errors * np.sqrt(squares) / self.accuracy.allowed(probability)).max(-1)
        # A few heavy weights can make the replicates agree by chance, so too few effective draws also fail.
        return probability, np.maximum(error, np.sqrt(self.accuracy.first_effort / 4 / effective))


def moments(values: Reals, weights: Floats) -> Floats:
    """[row, 1 + value, value]: the means, and then the covariance matrix."""
    means = mean(values, weights)
    centred = values - means[..., None]
    return np.concatenate([means[:, None], (centred * weights[:, None]) @ centred.mT], 1)


def mean(values: Reals, weights: Floats) -> Floats:
    return np.asarray(values @ weights[..., None])[..., 0]


def variance(values: Reals, weights: Floats) -> Floats:
    return mean((values - mean(values, weights)[..., None]) ** 2, weights)


def summary(values: Reals, weights: Floats) -> Floats:
    """[row, 4, value]: the mean, the sd, and the 2.5% and 97.5% quantiles."""
    order = values.argsort(-1)
    below = np.take_along_axis(weights[:, None], order, -1).cumsum(-1)
    places = np.stack([(below < level).sum(-1) for level in (0.025, 0.975)], -1)
    low, high = np.take_along_axis(values, np.take_along_axis(order, places, -1), -1).transpose(2, 0, 1)
    return np.stack([mean(values, weights), np.sqrt(variance(values, weights)), low, high], 1)


def _values(drawn: Sample, places: Integers, quantity: Quantity) -> Reals:
    values = drawn.values[places].reshape(len(places), drawn.values.shape[1], -1)
    return quantity.contrasts.astype(values.dtype) @ values


def _normal_values(
    drawn: Sample, places: Integers, contrasts: Floats, effort: int, skip: int
) -> Iterator[tuple[slice, slice, Reals]]:
    """Pieces of the contrasts' values[row, value, node, draw] under the normal approximation."""
    nodes, varying = drawn.spreads.shape[1], contrasts.any(1)
    draws = max(min(16 * effort, 2**19), effort // 2)
    # A factor of the contrasts' own covariance needs fewer dimensions than the effects', so the points lie closer.
    points = normal_points("effects", nodes, draws, int(varying.sum()), skip).values
    loadings = contrasts[varying] @ drawn.effect_root[places]
    root = np.zeros((len(places), nodes, len(contrasts), points.shape[1]), drawn.values.dtype)
    root[:, :, varying] = cholesky(loadings @ loadings.mT)[..., ::-1]
    root *= drawn.reflections[places, None, None, -points.shape[1] :]
    centre = (contrasts @ drawn.effect_mean[places].mT).astype(drawn.values.dtype)
    for some, at in pieces(len(places), nodes, len(contrasts) * draws // nodes):
        values = transform(root[some, at], points[at])
        values += centre[some, :, at, None]
        yield some, at, values


def _share(holds: Mask) -> Floats:
    """The mean along the last axis, whose length is a multiple of 8. Counting bits is many times faster."""
    return np.asarray(np.bitwise_count(np.ascontiguousarray(holds).view(np.uint64)).sum(-1) / holds.shape[-1])
