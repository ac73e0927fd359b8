"""A time to an event, reported as two values: `death=1 death_days=45`, or `death=0 death_days=90` if last seen alive.

Events are reported sooner than survival. So a participant's time counts only up to the latest assessment that has
passed for them, whether or not they have had the event.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from equipoise.arrays import Floats, Mask
from equipoise.design.fields import Number
from equipoise.design.outcomes.base import Values, label_of
from equipoise.design.outcomes.binary import YesOrNo
from equipoise.design.outcomes.continuous import Continuous
from equipoise.design.phrases import number
from equipoise.design.problems import Problems
from equipoise.errors import Refused

if TYPE_CHECKING:
    from equipoise.design.outcomes import Outcome

INSTANT = 1e-12
"""A tolerance, as a share of the time between assessments, so that rounding cannot miss one that is just due."""


def days_field(name: str) -> str:
    return f"{name}_days"


class TimeToEvent(YesOrNo):
    """A time to an event. `better = "higher"` means that a longer time is better."""

    type: Literal["time_to_event"]
    assess_every_days: Annotated[Number, Field(ge=0.01, le=36_500)]

    @property
    def span(self) -> tuple[float, float]:
        """The range of the mean time free of the event, up to the end of follow-up."""
        return 0.0, self.follow_up_days

    def fields(self, name: str) -> dict[str, "Outcome"]:
        """The event and its day. A missing code that is a whole number, such as 99, is a real day in the second."""
        days = Continuous(
            type="continuous",
            unit="days",
            range=(0.0, 36_500.0),
            better=self.better,
            follow_up_days=self.follow_up_days,
            missing=[label for label in self.missing if not label_of(label).isdigit()],
        )
        return {name: self, days_field(name): days}

    def complete(self, name: str, given: Values, recorded: Values) -> Values:
        days = days_field(name)
        if given.get(name) and days in given and given[days] is None:
            raise Refused(
                "the event happened, so it needs a day and not a missing code", code="incomplete_outcome", field=days
            )
        if None in given.values():
            return {name: None, days: None}
        if name not in given or days not in given:
            message = f"a time to event is two values: give {name} (0 or 1) and {days} together"
            raise Refused(message, code="incomplete_outcome", field=days if name in given else name)
        return given

    def is_news(self, name: str, given: Values, recorded: Values) -> bool:
        then, now = recorded.get(days_field(name)), given.get(days_field(name))
        return recorded.get(name) == 0 and now is not None and then is not None and float(now) >= float(then)

    def assessed(self, elapsed: Floats) -> Floats:
        """The day of the latest assessment that has passed, `elapsed` days after randomization."""
        latest = np.floor(np.maximum(elapsed, 0) / self.assess_every_days + INSTANT) * self.assess_every_days
        return np.where(elapsed >= self.follow_up_days, self.follow_up_days, latest)

    def known_after(self, event: Mask, days: Floats, elapsed: Floats) -> tuple[Mask, Floats]:
        """Whether the event counts, and the days at risk that count, `elapsed` days after randomization."""
        assessed = self.assessed(elapsed)
        return event & (days <= assessed) & (assessed > 0), np.minimum(days, assessed)

    def counts_after(self, days: Floats) -> Floats:
        """The days after randomization from which a report about this day counts in full."""
        assessments = np.maximum(np.ceil(days / self.assess_every_days - INSTANT), 1)
        return np.minimum(assessments * self.assess_every_days, self.follow_up_days)

    def describe(self, name: str) -> Iterator[str]:
        yield f"A {'longer' if self.better == 'higher' else 'shorter'} time to {name} is better."
        yield (
            f"It is reported as {name} = 1 with the day of the event in {days_field(name)}, or as {name} = 0 with the "
            "day on which the participant was last seen free of it."
        )

    def when_it_counts(self) -> str:
        every = "day" if self.assess_every_days == 1 else f"{number(self.assess_every_days)} days"
        return (
            f"Each participant's time counts up to their latest assessment, with one every {every}. "
            f"Follow-up ends at {number(self.follow_up_days)} days."
        )

    def problems(self, key: str) -> Problems:
        if not self.model:
            yield f"{key}.model: is required for a time to event"
        if self.assess_every_days > self.follow_up_days:
            yield f"{key}.assess_every_days: must be at most follow_up_days, {self.follow_up_days:g}"
        if self.if_missing not in (None, "exclude"):
            yield f'{key}.if_missing: can only be "exclude" for a time to event'
