"""A target is an outcome or the utility, reduced to what its posterior needs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from equipoise.design.fields import Value
from equipoise.design.outcomes import Binary, Continuous, Ordinal, Outcome, TimeToEvent
from equipoise.design.phrases import number, percent
from equipoise.design.regression import RegressionModel
from equipoise.design.utility import Utility

Distribution = Literal["beta", "dirichlet", "normal", "t", "survival"]


@dataclass(frozen=True, eq=False)
class Target:
    """Something that has a posterior for each arm.

    A categorical target (`beta`, `dirichlet`) has a cell for each combination of its components' values,
    the last component varying fastest. `scores` and each arm's `priors` have one entry for each cell.
    A continuous target (`normal`, `t`) scores a participant by `weights`. Its `priors` are (mean, sd)
    beside a known `sd`, or else (mean, sd, n, df). A target with a `regression` has no `priors`.
    """

    name: str
    model: Distribution
    higher: bool
    components: Mapping[str, Outcome]
    weights: tuple[float, ...] | None
    cells: Mapping[tuple[Value, ...], int]
    scores: tuple[float, ...]
    priors: tuple[tuple[float, ...], ...]
    sd: float | None = None
    regression: RegressionModel | None = None

    @property
    def categorical(self) -> bool:
        return bool(self.cells)

    @cached_property
    def time_to_event(self) -> TimeToEvent | None:
        outcome = self.components.get(self.name)
        return outcome if isinstance(outcome, TimeToEvent) else None

    @cached_property
    def follow_up_days(self) -> float:
        return max(outcome.follow_up_days for outcome in self.components.values())

    @property
    def adjusts_for_time(self) -> bool:
        return bool(self.regression and self.regression.time)

    @property
    def has_subgroups(self) -> bool:
        return bool(self.regression and self.regression.subgroups)

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest value that the parameter can take."""
        if self.categorical:
            return min(self.scores), max(self.scores)
        ends = [
            sorted(weight * end for end in outcome.span)
            for weight, outcome in zip(self.weights or (), self.components.values(), strict=True)
        ]
        return sum(low for low, _ in ends), sum(high for _, high in ends)

    def observe(self, values: Mapping[str, Value | None]) -> float | None:
        """A participant's cell, or score if continuous. None while a component is absent or excluded."""
        found: list[Value] = []
        for name, outcome in self.components.items():
            value = values.get(name)
            if value is None and name in values:
                value = outcome.substitute
            if value is None:
                return None
            found.append(value)
        if self.cells:
            return self.cells[tuple(found)]
        return _weighted_score(self.weights or (), self.components, found)

    @property
    def unit(self) -> str:
        outcome = self.components.get(self.name)
        return "days" if self.time_to_event else outcome.unit if isinstance(outcome, Continuous) else ""

    @property
    def parameter_in_words(self) -> str:
        if self.model == "beta":
            return f"rate of {self.name}"
        if self.time_to_event:
            return f"mean time free of {self.name}"
        scored = self.model == "dirichlet" and self.name != "utility"
        return f"mean {self.name} score" if scored else f"mean {self.name}"

    def level_in_words(self, level: float, digits: int = 10) -> str:
        return percent(level, digits) if self.model == "beta" else f"{number(level, digits)} {self.unit}".rstrip()

    def difference_in_words(self, amount: float) -> str:
        return f"{number(100 * amount)} percentage points" if self.model == "beta" else self.level_in_words(amount)


def outcome_target(name: str, outcome: Outcome, arms: Sequence[str]) -> Target:
    cells = _cells([outcome])
    sd = outcome.sd if isinstance(outcome, Continuous) else None
    model: Distribution = "t" if sd is None else "normal"
    if isinstance(outcome, TimeToEvent):
        model = "survival"
    elif cells:
        model = "beta" if isinstance(outcome, Binary) else "dirichlet"
    return Target(
        name=name,
        model=model,
        higher=outcome.better == "higher",
        components={name: outcome},
        weights=(1.0,),
        cells=cells,
        scores=tuple(outcome.scale.values()),
        priors=() if isinstance(outcome, TimeToEvent) else _priors(outcome, arms, len(cells)),
        sd=sd,
        regression=outcome.model,
    )


def utility_target(utility: Utility, outcomes: Mapping[str, Outcome], arms: Sequence[str]) -> Target:
    components = {name: outcomes[name] for name in utility.components}
    weights = tuple(utility.weights.values()) if utility.weights else None
    cells = _cells(list(components.values()))
    if weights:
        scores = tuple(_weighted_score(weights, components, cell) for cell in cells)
    else:
        table = {
            tuple(outcome.meant_by(row[name]) for name, outcome in components.items()): float(row["value"])
            for row in utility.table or ()
        }
        scores = tuple(table[cell] for cell in cells)
    return Target(
        name="utility",
        model="dirichlet" if cells else "t",
        higher=True,
        components=components,
        weights=weights,
        cells=cells,
        scores=scores,
        priors=_priors(utility, arms, len(cells)),
        regression=utility.model,
    )


def _cells(outcomes: Sequence[Outcome]) -> dict[tuple[Value, ...], int]:
    """Numbers each combination of the outcomes' values. It is empty if any outcome's values cannot be listed."""
    combinations = itertools.product(*(outcome.scale for outcome in outcomes))
    return {combination: cell for cell, combination in enumerate(combinations)}


def _priors(
    owner: Binary | Continuous | Ordinal | Utility, arms: Sequence[str], cells: int
) -> tuple[tuple[float, ...], ...]:
    given = (owner.arm_priors.get(arm, owner.prior) for arm in arms)
    return tuple(prior.parameters(cells) for prior in given if prior)


def _weighted_score(weights: Sequence[float], components: Mapping[str, Outcome], values: Sequence[Value]) -> float:
    return math.fsum(
        weight * (outcome.scale[value] if isinstance(outcome, Ordinal) else float(value))
        for weight, outcome, value in zip(weights, components.values(), values, strict=True)
    )
