"""The base class of the outcome types, and the reading of the labels that data arrive with."""

import math
import unicodedata
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Literal, Self, cast

from pydantic import BeforeValidator, Field

from equipoise.design.fields import Number, Section, Value
from equipoise.design.phrases import number
from equipoise.design.problems import Problems
from equipoise.design.regression import RegressionModel
from equipoise.errors import Refused

if TYPE_CHECKING:
    from equipoise.design.outcomes import Outcome

YES_NO = {"1": 1, "yes": 1, "y": 1, "true": 1, "t": 1, "0": 0, "no": 0, "n": 0, "false": 0, "f": 0}

Values = Mapping[str, Value | None]
"""A participant's recorded values by field. None declares one missing."""


class OutcomeType(Section):
    better: Literal["higher", "lower"]
    follow_up_days: Annotated[Number, Field(ge=0, le=36_500)]
    codes: dict[str, Value] = {}
    missing: Annotated[
        list[str], BeforeValidator(lambda given: [given] if isinstance(given, str | int) else given)
    ] = []
    if_missing: Value | None = None
    model: RegressionModel | None = None

    @abstractmethod
    def value_of(self, raw: Value) -> Value:
        """`raw` on the outcome's own scale, with no codes applied."""

    @abstractmethod
    def describe(self, name: str) -> Iterator[str]:
        """Sentences that say what the values mean."""

    @property
    def scale(self) -> dict[Value, float]:
        """Each possible value, with its score. Empty if the values cannot be listed."""
        return {}

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest score."""
        return min(self.scale.values()), max(self.scale.values())

    @property
    def own_labels(self) -> Collection[str]:
        """The labels that stand for values without any codes."""
        return ()

    def fields(self, name: str) -> dict[str, "Outcome"]:
        """The values that make up one report of this outcome, each with the type that parses it."""
        return {name: cast("Outcome", self)}

    def parse(self, raw: object) -> Value | None:
        """The value that `raw` stands for, or None if it is one of the `missing` labels."""
        if not isinstance(raw, int | float | str) or not str(raw).strip():
            raise Refused("an empty value says nothing; leave the outcome out, or declare it missing")
        label = label_of(raw)
        if any(label == label_of(missing) for missing in self.missing):
            return None
        return self.value_of(next((v for code, v in self.codes.items() if label == label_of(code)), raw))

    def complete(self, name: str, given: Values, recorded: Values) -> Values:
        """The whole report that the `given` values of this outcome's fields make with those already `recorded`."""
        return given

    def is_news(self, name: str, given: Values, recorded: Values) -> bool:
        """Whether a report that differs from the recorded one is a later update, and so not a correction."""
        return False

    def meant_by(self, given: Value) -> Value:
        """Reads a value that is written in the design file. Only the `codes` that are not numbers apply there."""
        worded = {label_of(code): value for code, value in self.codes.items() if number_of(code) is None}
        return self.value_of(worded.get(label_of(given), given))

    @property
    def substitute(self) -> Value | None:
        """The value that counts in place of a missing one, or None if the participant is left out."""
        return None if self.if_missing in (None, "exclude") else self.meant_by(self.if_missing)

    def when_it_counts(self) -> str:
        if self.follow_up_days:
            wait = f"{number(self.follow_up_days)} day{'s' * (self.follow_up_days != 1)}"
            return f"It counts {wait} after randomization, however early it is reported."
        return "It counts as soon as it is reported."

    def problems(self, key: str) -> Problems:
        """What is wrong with this type's own keys."""
        yield from ()

    def amendment_problems(self, key: str, before: Self) -> Problems:
        """The changes under which recorded values would no longer mean what they did."""
        yield from ()


def number_of(raw: Value) -> float | None:
    try:
        found = float(str(raw))
    except ValueError:
        return None
    return found + 0.0 if math.isfinite(found) and "_" not in str(raw) else None


def label_of(raw: Value) -> str:
    """One spelling for 1, "1" and "1.0", and for any letter case."""
    text = unicodedata.normalize("NFC", str(raw)).strip().casefold()
    found = number_of(text) if text[:1].isdigit() or text[:1] in "+-" else None
    return str(int(found)) if found is not None and found.is_integer() else text
