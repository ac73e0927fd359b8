"""Refusing a clock that is behind the log, and correcting the events that a wrong clock dated."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from equipoise.errors import Conflict, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import require_unlocked
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason

SKEW = timedelta(minutes=5)
"""How far two sound clocks may disagree."""

UNDER_ANY_CLOCK = (
    ev.ParticipantUnblinded,
    ev.TrialHalted,
    ev.TrialPaused,
    ev.KitsRetired,
    ev.TrialReopened,
    ev.TimesCorrected,
)
"""The events that are stored even if the clock is behind: those that safety needs, and those that correct times."""


def require_clock(state: TrialState, now: datetime, data: ev.TrialFact) -> None:
    """Refuse to date the next event before the latest one in the log."""
    if now + SKEW < state.timeline.latest and state.guards.sound_clock and not isinstance(data, UNDER_ANY_CLOCK):
        raise Conflict(
            f"The server's clock reads {_shown(now)}, which is before the trial's latest event. If the clock is "
            "wrong, the operator must set it. If it is right, the statistician must correct the misdated events.",
            code="clock_behind",
        )


def first_misdated(state: TrialState, now: datetime) -> int | None:
    """The first event that is dated in the future, if there is one. The trial then refuses most new events."""
    return state.timeline.first_after(now + SKEW) if state.timeline.latest > now + SKEW else None


def first_misdated_unless_closed(state: TrialState, now: datetime) -> int | None:
    """The misdated event for which readers are shown a halt, if any. A closed trial has nothing to halt."""
    return None if state.closed else first_misdated(state, now)


def correct_times(
    state: TrialState, now: datetime, at: datetime, reason: str, *, first: int | None = None, last: int | None = None
) -> Iterator[ev.TrialFact]:
    """Redate event `first` to its true time `at`, and move the events up to `last` by the same amount.

    Every look from `first` on is void. By default the misdated events are the first unbroken run of those
    that are dated in the future.
    """
    require_unlocked(state)
    reason, timeline = clean_reason(reason), state.timeline
    if at.tzinfo is None:
        raise Refused("The true time needs a time zone.", field="at")
    if first is None:
        first = first_misdated(state, now)
        if first is None:
            raise Conflict("No event is dated in the future. Name the first misdated event.", field="first")
    if not 1 <= first <= state.seq:
        raise Refused(f"There is no event {first}: the log has {state.seq}.", field="first")
    if last is None:
        if timeline.at(first) <= now + SKEW and timeline.at(first) != at:
            raise Refused("Name the last misdated event too.", code="required", field="last")
        last = next((seq for seq in range(first, state.seq) if timeline.at(seq + 1) <= now + SKEW), state.seq)
    if not first <= last <= state.seq:
        raise Refused(f"The last misdated event must be from {first} to {state.seq}.", field="last")
    shift = at - timeline.at(first)
    if not shift:
        return
    if abs(shift) <= SKEW:
        raise Refused(f"Event {first} is dated within {SKEW.seconds // 60} minutes of that already.", field="at")
    times = timeline.between(first, last)
    if max(times) - timeline.at(first) > now + SKEW - at:
        latest = _shown(now - (max(times) - timeline.at(first)))
        raise Refused(
            f"That would leave an event dated in the future, because events {first} to {last} keep their intervals. "
            f"Give a time no later than {latest}, or correct fewer events at once.",
            field="at",
        )
    if first > 1 and min(times) - timeline.at(first) < timeline.at(first - 1) - SKEW - at:
        before = _shown(timeline.at(first - 1))
        raise Refused(f"That would date an event before event {first - 1}, which happened at {before}.", field="at")
    yield ev.TimesCorrected(first, last, at.astimezone(UTC), reason)


def _shown(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
