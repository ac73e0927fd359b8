"""Checks that imported history can be put in the periods of a model that adjusts for time.

Periods of participants follow `randomized_at`, and where that is absent or the same, the order of the files.
If they are sorted by arm or by outcome, the time term absorbs the arms' effects.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from equipoise.design import Design, Target, Value
from equipoise.errors import Refused

FEWEST_EXPECTED_CHANGES = 12
"""A column that would change value less often than this in a random order is too short to be called sorted."""


class ImportedParticipant(NamedTuple):
    """Those whose time is unknown all have the same `randomized_at`, which is earlier than any other."""

    randomized_at: datetime
    arm: str
    values: Mapping[str, Value | None]


def require_known_periods(design: Design, history: Sequence[ImportedParticipant], before: Design | None = None) -> None:
    """Refuse history, given in the order of the log, whose periods would come from how its files were sorted.

    For an amendment, give the design `before` it. A model whose periods stay the same is then not checked, so that a
    trial which already holds such history can still be amended.
    """
    earlier = _period_sizes(before) if before else {}
    for name, size in _period_sizes(design).items():
        if earlier.get(name) != size and (column := _sorted_column(design.targets[name], history, size)):
            raise Refused(
                f"The imported history looks sorted by {column}, and the model of {name} would take that for a change "
                "over time. Import it in order of randomization, or with each participant's own time in "
                "randomized_at. If the order is not known, or part of it is stored already, give the model periods "
                "of days, which put everyone without a date in one period.",
                code="sorted_history",
            )


def require_unsorted_outcomes(
    design: Design, stored: Sequence[ImportedParticipant], completed: Sequence[ImportedParticipant]
) -> None:
    """Refuse new outcomes which show that the stored history was sorted by them. `completed` is it with those."""
    for name, size in _period_sizes(design).items():
        target = design.targets[name]
        column = _sorted_column(target, completed, size)
        if column and not _sorted_column(target, stored, size):
            raise Refused(
                f"These outcomes show that the history was imported sorted by {column}, and the model of {name} would "
                "take that for a change over time. Ask the statistician to amend the model to periods of days, and "
                "then import this file again.",
                code="sorted_history",
            )


def _period_sizes(design: Design) -> dict[str, int]:
    """The participants in a period, for each target whose model has periods of participants."""
    trends = {name: target.regression.time for name, target in design.targets.items() if target.regression}
    return {name: trend.participants for name, trend in trends.items() if trend and trend.participants}


def _sorted_column(target: Target, history: Sequence[ImportedParticipant], period: int) -> str | None:
    """The name of the column that the history is sorted by, if it is the arm or one of the target's values.

    The order of the files matters only if more participants than a `period` holds have the same time, or none.
    """
    if max(Counter(each.randomized_at for each in history).values(), default=0) <= period:
        return None
    history = sorted(history, key=lambda each: each.randomized_at)
    if _is_sorted([each.arm for each in history]):
        return "arm"
    for name, outcome in target.components.items():
        for field, kind in outcome.fields(name).items():
            # Only the days of events are tested. The days of those still followed fall with their order of entry.
            rows = history if field == name else [each for each in history if each.values.get(name)]
            values = [value for each in rows if (value := each.values.get(field)) is not None]
            if kind.type == "continuous" and values:
                middle = median(map(float, values))
                values = [float(value) > middle for value in values]
            if _is_sorted(values):
                return field
    return None


def _is_sorted(column: Sequence[Hashable]) -> bool:
    """Whether neighbours differ less than a third as often as they would in a random order.

    This also finds a column that is sorted within another, such as the arms within each site.
    """
    expected = len(column) - sum(count**2 / len(column) for count in Counter(column).values())
    changes = sum(first != second for first, second in pairwise(column))
    return expected >= FEWEST_EXPECTED_CHANGES and changes < expected / 3
