"""A batch of regressions: their data as cells of participants who share a linear predictor, and their priors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from equipoise.arrays import Floats, Integers

if TYPE_CHECKING:
    from equipoise.stats.glm.families import Family

Reals = NDArray[np.floating[Any]]
"""Single or double precision. Draws are single where that is enough, because it is twice as fast."""


class Spread(NamedTuple):
    """A standard deviation: half-normal with this `scale`, or equal to it if `fixed`."""

    of: slice | Literal["sites", "residual"]
    """What it is the standard deviation of: some coefficients, the site effects or the residuals."""
    scale: float
    fixed: bool


@dataclass(frozen=True, eq=False)
class Problem:
    """The linear predictor of a cell is x[B, cell, :] @ coefficients, plus its site's effect.

    The coefficients begin with the family's `baseline` ones, and end with the arms' `effects`.
    A cell of `size` 0 is padding. A cell whose `site` equals `sites` belongs to no site.
    """

    family: "Family"
    x: Floats
    site: Integers
    sites: int
    size: Floats
    """[B, cell]: the number of participants, or for a time to event their days at risk."""
    total: Floats
    """[B, cell]: the number of events, or the sum of the measurements."""
    extra: Floats
    """[B, ...]: any other data that the family needs, as its docstring says."""
    baseline: int
    effects: int
    prior_mean: Floats
    prior_sd: Floats
    """[coefficient]: infinite where the family has the prior, and unused where a `Spread` has it."""
    spreads: tuple[Spread, ...]

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Integers | slice) -> "Problem":
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return replace(
            self,
            x=self.x[rows],
            site=self.site[rows],
            size=self.size[rows],
            total=self.total[rows],
            extra=self.extra[rows],
        )

    def repeated(self, count: int) -> "Problem":
        """This problem's one row, `count` times. The copies share one `x`, stored by columns, which is faster."""
        x = np.asfortranarray(self.x[0])
        return replace(self.take(np.zeros(count, np.intp)), x=np.broadcast_to(x, (count, *x.shape)))

    @cached_property
    def unknown(self) -> list[int]:
        """The places of the spreads that are integrated over."""
        return [place for place, spread in enumerate(self.spreads) if not spread.fixed]

    def spread_of(self, name: str, spreads: Floats) -> Floats:
        """The spread of the "sites" or the "residual", from spreads[..., spread]. It is 1 if the model has none."""
        places = [place for place, spread in enumerate(self.spreads) if spread.of == name]
        return spreads[..., places[0]] if places else np.ones(spreads.shape[:-1])

    def prior_precision(self, spreads: Floats) -> Floats:
        """[..., coefficient], given spreads[..., spread]."""
        precision = np.empty((*spreads.shape[:-1], len(self.prior_sd)))
        precision[...] = self.prior_sd**-2.0
        for place, spread in enumerate(self.spreads):
            if isinstance(spread.of, slice):
                precision[..., spread.of] = spreads[..., place, None] ** -2.0
        return precision

    def log_prior_constant(self, spreads: Floats) -> Floats:
        """The part of the log normalizing constant of the normal priors that depends on spreads[..., spread]."""
        counts = [
            spread.of.stop - spread.of.start if isinstance(spread.of, slice) else self.sites * (spread.of == "sites")
            for spread in self.spreads
        ]
        return -np.log(spreads) @ np.array(counts, np.float64)

    @cached_property
    def _site_of_cell(self) -> Integers:
        return (self.site + (self.sites + 1) * np.arange(len(self))[:, None]).ravel()

    def site_sums(self, weights: Reals) -> Callable[[Reals], Reals]:
        """A function from values[B, cell, k] to their sums[B, site + 1, k], with these weights[B, cell].

        The last site stands for the cells that have none.
        """
        starts, shape = np.arange(weights.size + 1), (len(self) * (self.sites + 1), weights.size)
        matrix = sparse.csc_array((weights.ravel(), self._site_of_cell, starts), shape=shape)
        return lambda values: (matrix @ values.reshape(weights.size, -1)).reshape(len(self), self.sites + 1, -1)

    def at_cells(self, values: Reals) -> Reals:
        """From [B, site, k] to [B, cell, k], with 0 for a cell that has no site."""
        padded = np.concatenate([values, np.zeros_like(values[:, :1])], 1)
        return padded.reshape(-1, values.shape[-1]).take(self._site_of_cell, 0).reshape(*self.site.shape, -1)
