"""How each type of outcome is simulated. A new type is a class here, and an entry in `LAWS`.

Each participant has one latent number for an outcome, which gives that outcome under every arm. `drift` is the
change so far, and `shift` is what the participant's strata, covariates and site add to the linear predictor.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from equipoise.arrays import Floats, Integers
from equipoise.design import Outcome
from equipoise.design.fields import Number, Positive, Probability, Section
from equipoise.simulation.cohort import Numbers

ROUNDING = 0.005
"""How far from one a set of chances may sum, as when three thirds are written 0.333."""
LARGEST_LOG_RATIO = 20
TINY = 1e-12


class Spread(Section):
    mean: Number
    sd: Positive


class Survival(Section):
    """A Weibull time, in days. A `shape` of 1 is a constant hazard."""

    median: Positive
    shape: Annotated[Number, Field(ge=0.1, le=10)] = 1.0


Truth = Number | list[Probability] | Spread | Survival


def total_problems(key: str, chances: Sequence[float]) -> Iterator[str]:
    if abs((total := sum(chances)) - 1) > ROUNDING:
        yield f"{key}: must sum to 1, not {total:.6g}"


class Law(ABC):
    """One outcome's distribution on each arm. Other methods need truths in which `problems` has found nothing."""

    normal_latent = False
    """Whether the latent number is standard normal. If not, it is uniform."""

    def __init__(self, outcome: Outcome, truths: Sequence[Truth]) -> None:
        self.outcome: Any = outcome
        self.truths: Sequence[Any] = truths

    @abstractmethod
    def problems(self, key: str, truth: Truth) -> Iterator[str]:
        """What is wrong with one arm's true value."""

    def drift_problems(self, key: str, arm: str, truth: Truth, change: float) -> Iterator[str]:
        if abs(change) > LARGEST_LOG_RATIO:
            yield f"{key}: must be a change in log odds or log hazard from -20 to 20"

    @abstractmethod
    def values(self, latent: Numbers, arms: Integers, drift: Floats, shift: Floats | None) -> Numbers:
        """Measurements, levels counted from 0, or days to the event. The arguments broadcast."""

    @abstractmethod
    def means(self, drift: Floats, shift: Floats) -> Floats:
        """The mean score[..., arm], or the mean days free of the event."""

    @abstractmethod
    def linear_predictors(self) -> Floats:
        """Each arm's linear predictor before any drift, on the scale of a regression and up to a constant."""

    def drifted_predictors(self, drift: Floats) -> Floats:
        """The linear predictors[participant, arm] after drift[participant, 1]."""
        return self.linear_predictors() + drift

    @abstractmethod
    def usual_drift(self) -> float:
        """A moderate improvement over the trial, which calibration uses to check a design under drift."""

    @property
    def _sign(self) -> int:
        return 1 if self.outcome.better == "higher" else -1


class OrdinalLaw(Law):
    """Drift and covariates shift the levels by proportional odds."""

    def problems(self, key: str, truth: Truth) -> Iterator[str]:
        if isinstance(truth, list) and len(truth) == len(self.outcome.levels):
            yield from total_problems(key, truth)
        else:
            yield f"{key}: must list a chance for each of the levels {', '.join(self.outcome.levels):.400}"

    def values(self, latent: Numbers, arms: Integers, drift: Floats, shift: Floats | None) -> Numbers:
        if shift is not None:
            latent = _odds_times(latent, np.exp(shift))
        places = arms if len(drift) == 1 else arms + np.arange(len(drift))[:, None] * len(self.truths)
        first, *others = self._cuts(drift).astype(latent.dtype)
        level: Numbers = (latent >= first.take(places)).view(np.uint8)
        for cut in others:
            level += latent >= cut.take(places)
        return level

    def means(self, drift: Floats, shift: Floats) -> Floats:
        scores = np.array(list(self.outcome.scale.values()))
        above = (1 - _odds_times(cut, np.exp(-shift)) for cut in self._cuts(drift))
        means: Floats = scores[0] + sum(step * chance for step, chance in zip(np.diff(scores), above, strict=True))
        return means

    def linear_predictors(self) -> Floats:
        return np.asarray(self.drifted_predictors(np.zeros((1, 1)))[0])

    def drifted_predictors(self, drift: Floats) -> Floats:
        """The mean log odds over the cuts. If the odds are proportional, every cut gives the same differences."""
        cuts = self._cuts(drift).clip(TINY, 1 - TINY)
        return np.asarray(np.log((1 - cuts) / cuts).mean(0))

    def usual_drift(self) -> float:
        scores = list(self.outcome.scale.values())
        return 0.5 * self._sign * (1 if scores[-1] > scores[0] else -1)

    def _cuts(self, drift: Floats) -> Floats:
        """P(at or under each level but the last)[level, participant, arm], for drift[participant, 1]."""
        given = np.array(self.truths)
        return _odds_times((given.cumsum(1) / given.sum(1, keepdims=True)).T[:-1, None], np.exp(-drift))


class BinaryLaw(OrdinalLaw):
    """Drift is a change in the rate itself, so it also changes the odds ratio between two arms."""

    def problems(self, key: str, truth: Truth) -> Iterator[str]:
        if not isinstance(truth, float) or not 0 <= truth <= 1:
            yield f"{key}: must be a rate from 0 to 1"

    def drift_problems(self, key: str, arm: str, truth: Truth, change: float) -> Iterator[str]:
        yield from _out_of_range(key, arm, truth, change, 0, 1)

    def usual_drift(self) -> float:
        better, worse = (1 - max(self.truths), min(self.truths))[:: self._sign]
        return float(self._sign * (min(better, 0.1) if better >= min(worse, 0.1) else -min(worse, 0.1)))

    def _cuts(self, drift: Floats) -> Floats:
        return np.array([1 - np.array(self.truths) - drift]).clip(0, 1)


class ContinuousLaw(Law):
    """Measurements are normal, and are not cut off at the design's range."""

    normal_latent = True

    def problems(self, key: str, truth: Truth) -> Iterator[str]:
        low, high = self.outcome.range
        if not (isinstance(truth, Spread) or (isinstance(truth, float) and self.outcome.sd is not None)):
            yield f"{key}: must be a table {{ mean = ..., sd = ... }}"
        elif not low <= (truth.mean if isinstance(truth, Spread) else truth) <= high:
            yield f"{key}: the mean must be in the range {low:g} to {high:g}"

    def drift_problems(self, key: str, arm: str, truth: Truth, change: float) -> Iterator[str]:
        yield from _out_of_range(key, arm, getattr(truth, "mean", truth), change, *self.outcome.range)

    def values(self, latent: Numbers, arms: Integers, drift: Floats, shift: Floats | None) -> Numbers:
        values: Floats = self.linear_predictors().take(arms) + drift + self._sds().take(arms) * latent
        return values if shift is None else values + shift

    def means(self, drift: Floats, shift: Floats) -> Floats:
        return self.linear_predictors() + drift + shift

    def linear_predictors(self) -> Floats:
        return np.array([getattr(truth, "mean", truth) for truth in self.truths])

    def usual_drift(self) -> float:
        return self._sign * float(self._sds().max()) / 4

    def _sds(self) -> Floats:
        return np.array([getattr(truth, "sd", self.outcome.sd) for truth in self.truths])


class TimeToEventLaw(Law):
    """Proportional hazards on a Weibull baseline: the cumulative hazard by day t is H (t / follow_up_days)^shape."""

    def problems(self, key: str, truth: Truth) -> Iterator[str]:
        if not (isinstance(truth, Survival) or (isinstance(truth, float) and 0 <= truth < 1)):
            yield f"{key}: must be the chance of the event during follow-up, under 1, or a table {{ median = ... }}"

    def values(self, latent: Numbers, arms: Integers, drift: Floats, shift: Floats | None) -> Numbers:
        hazard = np.exp(self.linear_predictors().take(arms) + drift + (0 if shift is None else shift))
        share = -np.log1p(-np.minimum(latent.astype(float), 1 - TINY)) / hazard
        days: Floats = self.outcome.follow_up_days * np.minimum(share, 2) ** (1 / self._shapes().take(arms))
        return days

    def means(self, drift: Floats, shift: Floats) -> Floats:
        from scipy.special import gamma, gammainc

        hazard, power = np.exp(self.linear_predictors() + drift + shift), 1 / self._shapes()
        means: Floats = self.outcome.follow_up_days * gamma(1 + power) * gammainc(power, hazard) / hazard**power
        return means

    def linear_predictors(self) -> Floats:
        """The logarithm of each arm's H."""
        hazards = [
            math.log(2) * (self.outcome.follow_up_days / truth.median) ** truth.shape
            if isinstance(truth, Survival)
            else -math.log1p(-truth)
            for truth in self.truths
        ]
        return np.log(np.maximum(hazards, TINY))

    def usual_drift(self) -> float:
        return -0.3 * self._sign

    def _shapes(self) -> Floats:
        return np.array([getattr(truth, "shape", 1.0) for truth in self.truths])


LAWS: dict[str, type[Law]] = {
    "binary": BinaryLaw,
    "ordinal": OrdinalLaw,
    "continuous": ContinuousLaw,
    "time_to_event": TimeToEventLaw,
}


def _odds_times(chance: Numbers, factor: Floats) -> Floats:
    scaled: Floats = chance * factor / (1 - chance + chance * factor)
    return scaled


def _out_of_range(key: str, arm: str, start: object, change: float, low: float, high: float) -> Iterator[str]:
    if isinstance(start, float) and not low - TINY <= start + change <= high + TINY:
        yield f"{key}: takes {arm:.64} to {start + change:g}, outside {low:g} to {high:g}"
