"""An outcome that is one of several ordered levels."""

from collections.abc import Collection, Iterator
from typing import Annotated, Literal, Self

from pydantic import Field

from equipoise.design.fields import Name, Number, Value
from equipoise.design.outcomes.base import OutcomeType, label_of
from equipoise.design.phrases import listed, number
from equipoise.design.priors import DirichletPrior
from equipoise.design.problems import Problems, distinct
from equipoise.errors import Refused


class Ordinal(OutcomeType):
    """Under a regression model `scores` may be left out, and the levels then score 1, 2, 3 and so on."""

    type: Literal["ordinal"]
    levels: Annotated[list[Name], Field(min_length=2, max_length=256)]
    scores: list[Number] | None = None
    prior: DirichletPrior | None = None
    arm_priors: dict[str, DirichletPrior] = {}

    def value_of(self, raw: Value) -> str:
        label = label_of(raw)
        for level in self.levels:
            if label == label_of(level):
                return level
        raise Refused(f"{raw!r:.60} is not one of the levels {', '.join(self.levels)}")

    @property
    def scale(self) -> dict[Value, float]:
        return dict(zip(self.levels, self.scores or map(float, range(1, len(self.levels) + 1)), strict=True))

    @property
    def own_labels(self) -> Collection[str]:
        return self.levels

    def describe(self, name: str) -> Iterator[str]:
        yield f"{self.better.capitalize()} {name} is better."
        scored = listed(f"{level} scores {number(score)}" for level, score in self.scale.items())
        if self.model:
            yield f"The levels are in this order, from lowest to highest, and for a mean score {scored}."
        else:
            yield f"Arms are compared by mean score: {scored}."

    def problems(self, key: str) -> Problems:
        yield from distinct(f"{key}.levels", self.levels, label_of)
        if self.scores is None:
            if not self.model:
                yield f"{key}.scores: is required, unless the outcome has a model"
        elif len(self.scores) != len(self.levels):
            yield f"{key}.scores: needs one for each of the {len(self.levels)} levels"
        elif len(set(self.scores)) == 1:
            yield f"{key}.scores: are all the same, so no arm could be better than another"
        elif self.model and self.scores != sorted(self.scores):
            yield f"{key}.scores: must rise along the levels, which a model takes to run from lowest to highest"

    def amendment_problems(self, key: str, before: Self) -> Problems:
        if self.levels != before.levels:
            yield f"{key}.levels: cannot change; they were {', '.join(before.levels)}"
