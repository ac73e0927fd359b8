"""A fitted regression as people read it: every term, the effects by subgroup, the time trend and survival curves."""

from typing import Literal

from msgspec import Struct


class Estimate(Struct, frozen=True):
    """A posterior mean, standard deviation and central 95% interval."""

    mean: float
    sd: float
    interval: tuple[float, float]


class Effect(Struct, frozen=True):
    """An arm's effect on the linear predictor, overall if `subgroup` is None, and the data that it has there."""

    arm: str
    subgroup: str | None
    effect: Estimate | None
    """None for the control."""
    participants: int
    events: int | None


class SurvivalCurve(Struct, frozen=True):
    """The chance of being free of the event, for a participant with the arm's mean linear predictor."""

    arm: str
    days: list[float]
    chances: list[Estimate]


class RegressionReport(Struct, frozen=True):
    target: str
    measure: str
    """What an effect measures: "odds ratio", "hazard ratio" or "difference".

    For a ratio, effects and terms are its logarithm.
    """
    benefit: Literal["higher", "lower"]
    """Which way a good effect points."""
    arms: list[str]
    control: str | None
    participants: int
    sites: int | None
    digest: str
    effects: list[Effect]
    terms: dict[str, Estimate]
    """The baseline, the adjustments, and the standard deviations that were learned."""
    trend: dict[int, Estimate]
    """The time term in each period that has counted participants. Periods are numbered from 1."""
    survival: list[SurvivalCurve]
