"""Checks that imported history can be put in the periods of a model that adjusts for time.

Periods follow the log. One import is logged in order of `randomized_at`, and otherwise in the order of its file.
A file is often sorted by arm or by outcome, and the time term would then absorb the arms' effects.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate

from equipoise.design import Design
from equipoise.errors import Refused

UNDATED = datetime.min.replace(tzinfo=UTC)


def require_known_periods(design: Design, times: Sequence[datetime | None], before: Design | None = None) -> None:
    """Refuse history whose periods would depend on how its files were sorted or split.

    `times` has each imported participant's `randomized_at`, in the order of the log. For an amendment, give the design
    `before` it. A model whose periods it leaves unchanged is not checked, so that the trial can still be amended.
    """
    earlier = _periods(before) if before else {}
    for name, (participants, days) in _periods(design).items():
        if earlier.get(name) == (participants, days):
            continue
        if participants and not _in_order(times, participants):
            raise Refused(
                f"The model of {name} adjusts for time in periods of {participants:,} participants, and the imported "
                "history does not show in which order they were randomized. Import it as one file with a randomized_at "
                f"column, with the time of day if over {participants:,} share a date. Or give the model periods of "
                "days, in which undated history belongs to the first period.",
                code="unknown_order",
            )
        dated = [at for at in times if at]
        if days and dated and dated[0] - min(dated) >= timedelta(days=days):
            raise Refused(
                f"The model of {name} counts its periods from the first imported participant, on {dated[0].date()}, "
                f"and the history goes back to {min(dated).date()}. Import it as one file, or the earliest file first.",
                code="unknown_order",
            )


def _periods(design: Design) -> dict[str, tuple[int | None, float | None]]:
    """The length of a period, in participants or in days, for each target whose model adjusts for time."""
    trends = {name: target.regression.time for name, target in design.targets.items() if target.regression}
    return {name: (trend.participants, trend.days) for name, trend in trends.items() if trend}


def _in_order(times: Sequence[datetime | None], period: int) -> bool:
    """Whether everyone was randomized after all those who are logged a whole period or more before them."""
    known = [at or UNDATED for at in times]
    return all(latest < at for latest, at in zip(accumulate(known, max), known[period:], strict=False))
