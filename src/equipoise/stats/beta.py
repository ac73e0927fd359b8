"""Beta posteriors, integrated on the logit axis, where no density is singular."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from equipoise.arrays import Floats, Integers
from equipoise.stats import grid

LOGIT_LIMIT = 700.0
SMALLEST_PARAMETER = 0.04  # below this, mass lies at logits whose rates a float cannot hold
LARGEST_ON_GRID = 3e6  # a log density is rounded by about 1e-16 times alpha + beta
LARGEST_IN_WINDOW = 3e5  # with a margin, that rounding enters the normalizing constant, and does not average out
CUT = 1e-14  # how close a grid comes to an end of its window that cuts through a posterior


def _cdf(alpha: Floats, beta: Floats, x: Floats, rest: Floats) -> Floats:
    """P(rate <= x), from the nearer end. `rest` is 1 - x, with the digits that x has lost near one."""
    from scipy.special import betainc

    upper = x > 0.999
    tail: Floats = betainc(np.where(upper, beta, alpha), np.where(upper, alpha, beta), np.where(upper, rest, x))
    return np.where(upper, 1 - tail, tail)


def _logit_shape(parameters: Floats, size: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """For x^alpha (1 - x)^beta on the logit axis: the log of its peak, its mode, its sd and its two ends.

    Near the mode it is normal with variance 1/alpha + 1/beta, and its tails fall at rates alpha and beta.
    """
    logs = np.log(parameters / size)
    mode = logs[0] - logs[1]
    logs *= parameters
    inverse = np.reciprocal(parameters)
    variance = inverse[0] + inverse[1]
    reach = np.sqrt(np.square(grid.LOG_DENSITY_RANGE * inverse) + 2 * grid.LOG_DENSITY_RANGE * variance)
    return logs[0] + logs[1], mode, np.sqrt(variance), mode - reach[0], mode + reach[1]


def _stirling_remainder(x: Floats) -> Floats:
    """log Gamma(x) minus Stirling's formula, free of the cancellation that large x would bring."""
    from scipy.special import gammaln

    direct = gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    return np.where(x < 200, direct, (1 - 1 / (30 * x * x)) / (12 * x))


def _combine(powers: tuple[Floats, ...], logs: Floats, out: Floats) -> None:
    """out[arm, row] = sum over i of powers[i][arm, row] * logs[i, row], as one matrix product a row."""
    np.matmul(np.array(powers).T.copy(), logs.swapaxes(0, 1), out=out.swapaxes(0, 1))


@dataclass(slots=True)
class BetaArms:
    """parameters[2, arms, rows] holds alpha and beta. `margin` is subtracted from the last `lowered` arms.

    The arms are compared over the window 0 < x < 1 - margin, on the axis z = logit(x / (1 - margin)).
    Its ends are the only points in it at which a density, lowered or not, can be singular.
    """

    parameters: Floats
    margin: float = 0.0
    lowered: int = 0
    tolerance: ClassVar[float] = 2e-11

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parameters.shape[1:]

    def take(self, arms: Integers | slice, rows: Integers | slice) -> Self:
        return type(self)(self.parameters[:, arms, rows], self.margin, self.lowered)

    def lower(self, count: int, margin: float) -> Self:
        return type(self)(self.parameters, min(margin, 1), count) if margin else self

    def _shift(self) -> Floats:
        arms = self.shape[0]
        return np.repeat([0.0, self.margin], [arms - self.lowered, self.lowered])[:, None]

    def tail(self, threshold: Floats, upper: bool) -> Floats:
        alpha, beta = self.parameters
        x = np.clip(threshold, 0, 1)
        return _cdf(beta, alpha, 1 - x, x) if upper else _cdf(alpha, beta, x, 1 - x)

    def quantile(self, probability: Floats) -> Floats:
        from scipy.special import betaincinv

        quantile: Floats = betaincinv(*self.parameters, probability)
        return quantile

    def sizes(self) -> tuple[int, ...]:
        return grid.SIZES[2:] if self.margin else grid.sizes(self.shape[0])

    def tabulate(self, nodes: int, cumulated: int) -> grid.Table:
        """The density in z is x^alpha (1 - x)^beta, up to a constant that the table's own sum gives."""
        if self.margin:
            return self._tabulate_window(nodes, cumulated)
        alpha, beta = self.parameters[0], self.parameters[1]
        size = alpha + beta
        peak, mode, sd, low, high = _logit_shape(self.parameters, size)
        z, dz = grid.place(nodes, mode, sd, low, high)
        logs = np.empty((4, *z.shape))  # of x, 1 - x and dz; then -1, to take off the peak
        odds = np.exp(z, out=z)
        np.multiply(odds, np.reciprocal(odds + 1, out=logs[1]), out=logs[0])
        logs[2], logs[3] = dz, -1.0
        np.log(logs[:3], out=logs[:3])
        log_weight = np.empty((*size.shape, nodes))
        _combine((alpha, beta, size**0, peak), logs, log_weight)
        table = grid.tabulate(log_weight, cumulated)
        np.logical_and(table.resolved, np.maximum.reduce(size) < LARGEST_ON_GRID, out=table.resolved)
        return table

    def _tabulate_window(self, nodes: int, cumulated: int) -> grid.Table:
        """The window holds only part of each posterior, so the normalizing constants come from the gamma function."""
        from scipy.special import betainc

        alpha, beta = self.parameters
        size, width, plain = alpha + beta, 1 - self.margin, len(alpha) - self.lowered
        peak, _, sd, low, high = _logit_shape(self.parameters, size)
        remainder = _stirling_remainder(np.array((alpha, beta, size)))
        mass = np.sqrt(2 * np.pi) * sd * np.exp(remainder[0] + remainder[1] - remainder[2])

        # Where each arm lies in z. If the window cuts it off, it is treated as a Beta with a smaller parameter.
        shift = self._shift()
        cuts = np.array((shift, self.margin - shift))
        inside = self.parameters - cuts * size
        inside = np.where(cuts > 0, (inside + np.sqrt(inside**2 + 4 / sd**2)) / 2, inside)
        mode, sd = np.log(inside[0] / inside[1]), (1 / inside[0] + 1 / inside[1]) / sd
        ends = 1 / (1 + np.exp(np.array(((-low, -high), (low, high)))))
        ends = np.log(np.maximum(ends - cuts[:, None], CUT * ends))
        low, high = ends[0] - ends[1]
        z, dz = grid.place(nodes, np.clip(mode, low, high), sd, low, high)

        logs = np.empty((6, *z.shape))  # of x, 1 - x, dx * width, 1/e, x + margin, 1 - x - margin
        odds = np.exp(z, out=z)
        rest = np.divide(width, odds + 1, out=logs[5])
        x = np.multiply(odds, rest, out=logs[0])
        np.add(rest, self.margin, out=logs[1])
        np.multiply(x * rest, dz, out=logs[2])
        np.add(x, self.margin, out=logs[4])
        logs[3] = 1 / np.e
        np.log(logs, out=logs)
        log_weight = np.empty((*size.shape, nodes))
        a, b, one, constant = alpha - 1, beta - 1, np.ones_like(size), peak + np.log(width)
        _combine(tuple(p[:plain] for p in (a, b, one, constant)), logs[:4], log_weight[:plain])
        _combine(tuple(p[plain:] for p in (one, constant, a, b)), logs[2:], log_weight[plain:])
        table = grid.tabulate(log_weight, cumulated, mass)
        # The grid's own checks can miss a narrow feature between two nodes, so the total mass is checked too.
        cut_off = betainc(*np.where(shift > 0, self.parameters, self.parameters[::-1]), self.margin)
        whole = np.abs(table.total / mass + cut_off - 1) < self.tolerance + 2e-16 * size
        np.logical_and(table.resolved, (whole & (size < LARGEST_IN_WINDOW)).all(0), out=table.resolved)
        return table

    def edges(self) -> Floats:
        """For panels the axis is asinh(z). The edges are its ends and the arms' means."""
        alpha, beta = self.parameters
        room = (1 - self.margin) * (alpha + beta) - alpha
        means = np.log(alpha / np.where(room > 0, room, alpha))
        limit = np.where(self.parameters.min((0, 1)) < SMALLEST_PARAMETER, np.nan, LOGIT_LIMIT)
        edges: Floats = np.arcsinh(np.vstack([-limit, limit, means]))
        return edges

    def cdf(self, rows: Integers, z: Floats) -> Floats:
        odds = np.exp(np.sinh(z))
        rest, shift = (1 - self.margin) / (1 + odds), self._shift()[..., None]
        alpha, beta = self.parameters[:, :, rows, None]
        return _cdf(alpha, beta, np.minimum(rest * odds + shift, 1), rest + (self.margin - shift))
