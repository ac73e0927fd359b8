"""An outcome that is yes or no."""

from collections.abc import Collection, Iterator
from typing import Literal

from equipoise.design.fields import Value
from equipoise.design.outcomes.base import YES_NO, OutcomeType, label_of, number_of
from equipoise.design.priors import BetaPrior
from equipoise.errors import Refused


class YesOrNo(OutcomeType):
    """Reads 0 and 1, for a binary outcome and for whether an event has happened."""

    def parse(self, raw: object) -> Value | None:
        """If the codes are numbers, a 0 or 1 that is not among them is refused, since it may stand for unknown."""
        value, label = super().parse(raw), label_of(str(raw))
        if value is not None and self.codes and label in ("0", "1"):
            numbered = [label_of(code) for code in self.codes if number_of(code) is not None]
            if len(numbered) > 1 and label not in numbered:
                raise Refused(f"{label} is not one of the codes {', '.join(self.codes)}; use those, yes or no")
        return value

    def value_of(self, raw: Value) -> int:
        if label_of(raw) not in YES_NO:
            raise Refused(f"{raw!r:.60} is not binary; use 0, 1, yes or no")
        return YES_NO[label_of(raw)]

    @property
    def own_labels(self) -> Collection[str]:
        """Once there are codes, 0 and 1 may mean something else in the source's own coding."""
        return () if self.codes else YES_NO


class Binary(YesOrNo):
    type: Literal["binary"]
    prior: BetaPrior | None = None
    arm_priors: dict[str, BetaPrior] = {}

    @property
    def scale(self) -> dict[Value, float]:
        return {0: 0.0, 1: 1.0}

    def describe(self, name: str) -> Iterator[str]:
        result = "good" if self.better == "higher" else "bad"
        yield f"{self.better.capitalize()} {name} is better: 1 (yes) is the {result} result."
