"""Normal and t posteriors. A normal one is a t with infinitely many degrees of freedom."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from equipoise.arrays import Floats, Integers
from equipoise.stats import grid

SMALLEST_DF = 0.2  # below this, mass lies further out than a float can be squared


@dataclass(slots=True)
class StudentArms:
    """parameters[3, arms, rows] holds df, loc and scale."""

    parameters: Floats
    normal: bool
    tolerance: ClassVar[float] = 2e-11

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parameters.shape[1:]

    def take(self, arms: Integers | slice, rows: Integers | slice) -> Self:
        return type(self)(self.parameters[:, arms, rows], self.normal)

    def lower(self, count: int, margin: float) -> Self:
        df, loc, scale = self._centred()
        loc[len(loc) - count :] -= margin
        return type(self)(np.array((df, loc, scale)), self.normal)

    def _centred(self) -> tuple[Floats, Floats, Floats]:
        """The parameters, with loc measured from the narrowest arm, so that a large common offset loses no digits."""
        df, loc, scale = self.parameters
        return df, loc - loc[scale.argmin(0), np.arange(loc.shape[1])], scale

    def _standard_cdf(self, df: Floats, t: Floats) -> Floats:
        from scipy.special import ndtr, stdtr

        cdf: Floats = ndtr(t) if self.normal else stdtr(df, t)
        return cdf

    def _reach(self) -> Floats:
        """The distance from each arm's centre at which its log tail has fallen by grid.LOG_DENSITY_RANGE."""
        df, _, scale = self.parameters
        squared = 2 * grid.LOG_DENSITY_RANGE if self.normal else df * np.expm1(2 * grid.LOG_DENSITY_RANGE / df)
        reach: Floats = scale * np.sqrt(squared)
        return reach

    def tail(self, threshold: Floats, upper: bool) -> Floats:
        df, loc, scale = self.parameters
        return self._standard_cdf(df, (loc - threshold if upper else threshold - loc) / scale)

    def quantile(self, probability: Floats) -> Floats:
        from scipy.special import ndtri, stdtrit

        df, loc, scale = self.parameters
        quantile: Floats = loc + scale * (ndtri(probability) if self.normal else stdtrit(df, probability))
        return quantile

    def sizes(self) -> tuple[int, ...]:
        return grid.sizes(self.shape[0])

    def tabulate(self, nodes: int, cumulated: int) -> grid.Table:
        """The density is (1 + t^2 / df)^(-(df + 1) / 2), or exp(-t^2 / 2), up to a constant."""
        df, loc, scale = self._centred()
        reach = self._reach()
        z, dz = grid.place(nodes, loc, scale, loc - reach, loc + reach)
        log_weight = np.subtract(z, loc[..., None], order="C")
        log_weight *= (1 / (scale if self.normal else scale * np.sqrt(df)))[..., None]
        np.square(log_weight, out=log_weight)
        if self.normal:
            log_weight *= -0.5
        else:
            np.log1p(log_weight, out=log_weight)
            log_weight *= (-0.5 - 0.5 * df)[..., None]
        log_weight += np.log(dz / scale.min(0)[:, None])
        return grid.tabulate(log_weight, cumulated)

    def edges(self) -> Floats:
        """For panels the axis is asinh of the narrowest arm's t. The edges are its ends and the centres."""
        df, loc, scale = self._centred()
        reach = np.where(df < SMALLEST_DF, np.nan, self._reach())
        edges: Floats = np.arcsinh(np.vstack([(loc - reach).min(0), (loc + reach).max(0), loc]) / scale.min(0))
        return edges

    def cdf(self, rows: Integers, z: Floats) -> Floats:
        df, loc, scale = (values[..., None] for values in self.take(slice(None), rows)._centred())
        return self._standard_cdf(df, (scale.min(0) * np.sinh(z) - loc) / scale)
