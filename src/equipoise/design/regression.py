"""The `[covariates]` of a design, and an outcome's `model` section. `checks.regression` says how they must fit."""

from typing import Annotated, Literal

from pydantic import Field

from equipoise.design.fields import Name, Number, Positive, PositiveCount, Section

Kind = Literal["binary", "continuous", "ordinal", "time_to_event"]
"""The type of outcome that a model is for. A utility's score counts as continuous."""
MEASURES: dict[Kind, str] = {
    "binary": "odds ratio",
    "continuous": "difference",
    "ordinal": "odds ratio",
    "time_to_event": "hazard ratio",
}
"""What an effect measures."""
Concentration = Annotated[Number, Field(ge=0.001, le=1e6)]


class Covariate(Section):
    """A number that is given at randomization. A model sees it as (value - centre) / scale."""

    unit: str
    range: tuple[Number, Number]
    centre: Number
    scale: Positive


class NormalPrior(Section):
    mean: Number
    sd: Positive


class Spread(Section):
    """A standard deviation: unknown, with a half-normal prior of this `scale`, or else fixed at `sd`."""

    scale: Positive | None = None
    sd: Positive | None = None


class TimeTrend(Spread):
    """A random walk over periods, each of so many `participants` or of so many `days`."""

    participants: PositiveCount | None = None
    days: Annotated[Number, Field(ge=1, le=36_500)] | None = None


class Subgroups(Spread):
    """Each arm's effect varies between the levels of the stratification factor `by`."""

    by: Name


class Baseline(Section):
    """A Dirichlet prior on the chances of an ordinal outcome's levels, where the linear predictor is zero."""

    alpha: Concentration | list[Concentration]


class RegressionModel(Section):
    """The terms of the linear predictor, each with its prior."""

    intercept: NormalPrior | None = None
    baseline: Baseline | None = None
    effect: NormalPrior
    arm_effects: dict[str, NormalPrior] = {}
    adjust: dict[str, Positive] = {}
    site: Spread | None = None
    time: TimeTrend | None = None
    subgroups: Subgroups | None = None
    residual: Spread | None = None
    intervals: Annotated[list[Positive], Field(max_length=30)] | None = None

    @property
    def spreads(self) -> dict[str, Spread]:
        """The terms that have a standard deviation of their own, by their keys."""
        given = {"residual": self.residual, "site": self.site, "time": self.time, "subgroups": self.subgroups}
        return {name: spread for name, spread in given.items() if spread}
