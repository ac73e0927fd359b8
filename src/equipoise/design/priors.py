"""The priors of the conjugate models."""

from typing import Annotated

from pydantic import Field

from equipoise.design.fields import Number, Positive, Section

Weight = Annotated[Number, Field(ge=0.001, le=1e6)]


class BetaPrior(Section):
    alpha: Annotated[Number, Field(ge=0.05, le=1e6)]
    beta: Annotated[Number, Field(ge=0.05, le=1e6)]

    def parameters(self, cells: int) -> tuple[float, ...]:
        """The weights of the cells 0 and 1, in that order."""
        return self.beta, self.alpha


class MeanPrior(Section):
    """With `n` and `df`, a normal-inverse-chi-squared prior. Without them, a normal prior on the mean."""

    mean: Number
    sd: Positive
    n: Positive | None = None
    df: Annotated[Number, Field(ge=1)] | None = None

    def parameters(self, cells: int) -> tuple[float, ...]:
        return (self.mean, self.sd) if self.n is None or self.df is None else (self.mean, self.sd, self.n, self.df)


class DirichletPrior(Section):
    """A weight `alpha` for each level, or a `total` weight that is spread evenly over the levels."""

    alpha: Weight | list[Weight] | None = None
    total: Annotated[Number, Field(ge=0.5, le=1e6)] | None = None

    def parameters(self, cells: int) -> tuple[float, ...]:
        if isinstance(self.alpha, list):
            return tuple(self.alpha)
        return (self.alpha or (self.total or 1) / cells,) * cells


Prior = BetaPrior | MeanPrior | DirichletPrior
