"""An outcome that is a measurement."""

from collections.abc import Iterator
from typing import Literal, Self

from equipoise.design.fields import Number, Positive, Value
from equipoise.design.outcomes.base import OutcomeType, number_of
from equipoise.design.phrases import number
from equipoise.design.priors import MeanPrior
from equipoise.design.problems import Problems, printable
from equipoise.errors import Refused


class Continuous(OutcomeType):
    type: Literal["continuous"]
    unit: str
    range: tuple[Number, Number]
    sd: Positive | None = None
    prior: MeanPrior | None = None
    arm_priors: dict[str, MeanPrior] = {}

    def value_of(self, raw: Value) -> float:
        found = number_of(raw)
        if found is None:
            raise Refused(f"{raw!r:.60} is not a number")
        if not self.range[0] <= found <= self.range[1]:
            raise Refused(f"{found:g} is out of range ({self.range[0]:g} to {self.range[1]:g} {self.unit})")
        return found

    @property
    def span(self) -> tuple[float, float]:
        return self.range

    def describe(self, name: str) -> Iterator[str]:
        yield f"{self.better.capitalize()} {name} is better."
        sd = self.model.residual.sd if self.model and self.model.residual else self.sd
        spread = "is estimated" if sd is None else f"is taken as known, {number(sd)}"
        low, high = map(number, self.range)
        yield f"It runs from {low} to {high} {self.unit}".rstrip() + f", and its standard deviation {spread}."

    def problems(self, key: str) -> Problems:
        if self.range[0] >= self.range[1]:
            yield f"{key}.range: must be [lowest, highest]"
        yield from printable(f"{key}.unit", self.unit)

    def amendment_problems(self, key: str, before: Self) -> Problems:
        low, high = before.range
        if self.range[0] > low or self.range[1] < high:
            yield f"{key}.range: can only widen; it was {low:g} to {high:g}"
