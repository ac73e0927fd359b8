"""Checks that imported history can be put in the periods of a model that adjusts for time.

Periods follow the log. An import is logged in order of `randomized_at`, and otherwise in the order of its file.
If that file is sorted by arm or by outcome, the time term absorbs the arms' effects.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

from equipoise.design import Design, Target, Value
from equipoise.errors import Refused

UNDATED = datetime.min.replace(tzinfo=UTC)
FEWEST_EXPECTED_CHANGES = 12
"""A column that would change value less often than this in a random order is too short to be called sorted."""


class ImportedParticipant(NamedTuple):
    randomized_at: datetime | None
    arm: str
    values: Mapping[str, Value | None]


def require_known_periods(design: Design, history: Sequence[ImportedParticipant], before: Design | None = None) -> None:
    """Refuse history, given in the order of the log, whose periods would come from how its files were sorted.

    For an amendment, give the design `before` it. A model whose periods stay the same is then not checked, so that a
    trial which already holds such history can still be amended.
    """
    earlier = _period_lengths(before) if before else {}
    dates = [each.randomized_at for each in history if each.randomized_at]
    for name, (participants, days) in _period_lengths(design).items():
        if earlier.get(name) == (participants, days):
            continue
        if column := _sorted_column(design.targets[name], history, participants):
            raise Refused(
                f"The imported history is sorted by {column}, and the model of {name} would take that for a change "
                "over time. Import it as one file, in order of randomization or with each participant's own time in "
                "randomized_at. If the order is not known, give the model periods of days.",
                code="sorted_history",
            )
        if days and dates and dates[0] - min(dates) >= timedelta(days=days):
            raise Refused(
                f"The model of {name} counts its periods from the first imported participant, on {dates[0].date()}, "
                f"but the history goes back to {min(dates).date()}. Import it as one file, or the earliest file first.",
                code="sorted_history",
            )


def require_unsorted_outcomes(
    design: Design, stored: Sequence[ImportedParticipant], completed: Sequence[ImportedParticipant]
) -> None:
    """Refuse new outcomes which show that the stored history was sorted by them. `completed` is it with those."""
    for name, (participants, _) in _period_lengths(design).items():
        target = design.targets[name]
        column = _sorted_column(target, completed, participants)
        if column and not _sorted_column(target, stored, participants):
            raise Refused(
                f"These outcomes show that the history was imported sorted by {column}, and the model of {name} would "
                "take that for a change over time. Ask the statistician to amend the model to periods of days, and "
                "then import this file again.",
                code="sorted_history",
            )


def _period_lengths(design: Design) -> dict[str, tuple[int | None, float | None]]:
    """(participants, days) for each target whose model adjusts for time. One of the two is None."""
    trends = {name: target.regression.time for name, target in design.targets.items() if target.regression}
    return {name: (trend.participants, trend.days) for name, trend in trends.items() if trend}


def _is_dated_in_order(history: Sequence[ImportedParticipant], period: int) -> bool:
    """Whether everyone is dated after all those who are logged a whole period or more before them."""
    times = [each.randomized_at or UNDATED for each in history]
    return all(latest < at for latest, at in zip(accumulate(times, max), times[period:], strict=False))


def _sorted_column(target: Target, history: Sequence[ImportedParticipant], period: int | None) -> str | None:
    """The name of the column that the history is sorted by, if it is the arm or one of the target's values.

    The order matters only if periods count participants, `period` in each, and the dates do not settle them.
    """
    if not period or _is_dated_in_order(history, period):
        return None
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
