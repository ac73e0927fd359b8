"""The utility, which gives each participant one score for several outcomes."""

from typing import Annotated

from pydantic import Field

from equipoise.design.fields import Number, Section, Value
from equipoise.design.priors import DirichletPrior, MeanPrior
from equipoise.design.regression import RegressionModel


class Utility(Section):
    """A `table` row gives each outcome's value, and the score as `value`."""

    population: Annotated[str, Field(min_length=1)]
    prior: DirichletPrior | MeanPrior | None = None
    arm_priors: dict[str, DirichletPrior | MeanPrior] = {}
    weights: dict[str, Number] | None = None
    table: list[dict[str, Value]] | None = None
    model: RegressionModel | None = None

    @property
    def components(self) -> tuple[str, ...]:
        names = self.weights or (self.table[0] if self.table else {})
        return tuple(name for name in names if self.weights or name != "value")
