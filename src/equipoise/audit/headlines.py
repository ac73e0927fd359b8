"""What is allowed in a trial, but must be brought to an inspector's attention."""

from collections.abc import Iterator
from datetime import timedelta

from equipoise.design import Design, changes_science
from equipoise.trial import events as ev
from equipoise.trial.commands.clock import SKEW
from equipoise.trial.state.arms import arm_names
from equipoise.trial.state.trial_state import TrialState

Headlines = Iterator[tuple[str, str]]
"""The kind and the message of each."""

LONG_GAP = timedelta(days=180)
NEW_CHAINS = {"exhausted": "the old one ran out", "rekey": "the key was replaced", "restore": "of a restore"}


def headlines(state: TrialState, event: ev.Event) -> Headlines:
    """`state` is as it was just before the event."""
    match data := event.data:
        case ev.DesignAmended():
            yield from _amendment(state, data)
        case ev.LookTaken():
            yield from _look(state, data)
        case ev.ChainStarted():
            yield "chain", f"A new chain of tickets was committed, because {NEW_CHAINS[data.cause]}."
        case ev.TrialRecovered():
            seq, digest = data.abandoned
            head = f"the head {seq}:{digest}" if seq else "an unknown head"
            lost = f" {data.unrecovered} of its assignments were not re-entered." if data.unrecovered else ""
            yield "restore", f"The database was restored, abandoning {head}.{lost} Reason: {data.reason}"
        case ev.TrialHalted():
            yield "halt", f"Randomization was halted. {data.explanation}"
        case ev.TimesCorrected():
            moved = f"Events {data.first:,} to {data.last:,} were redated, to begin at {data.at:%Y-%m-%d %H:%M} UTC"
            yield "clock", f"{moved}, and the looks since then were voided. Reason: {data.reason}"
        case ev.TrialReopened():
            yield "reopened", f"The locked data were reopened. Reason: {data.reason}"
        case ev.TrialClosed():
            if data.outstanding:
                yield "closed", f"Closed with outcomes outstanding for {data.outstanding:,}. Reason: {data.reason}"
            if state.draws_are_stale:
                yield "closed", f"Closed with no draws fitted to the last outcomes. Reason: {data.reason}"
        case ev.VerdictDecided(accepted=False):
            yield "overruled", f"Verdict {data.verdict} was overruled. Reason: {data.reason}"
        case ev.ParticipantRandomized(source="manual"):
            yield "manual", f"{data.participant} was assigned by hand, not drawn here. Reason: {data.reason}"
        case ev.ParticipantFlagged(flag="duplicate", lifted=True):
            yield (
                "duplicate",
                f"{data.participant} had been flagged as a duplicate, and counts again. Reason: {data.reason}",
            )
        case ev.KitReplaced(by_hand=True):
            yield "kit", f"{data.participant} was given the kit {data.kit} by hand. Reason: {data.reason}"
        case ev.KitsCounted() if data.missing:
            yield "kit", f"A count at {data.site} found {len(data.missing):,} of its kits missing."


def clock_headline(state: TrialState, event: ev.Event) -> str | None:
    """For an event that is dated long after the one before it, or that begins a run of events dated too early."""
    latest = state.timeline.latest
    gap = event.at - latest
    if gap > LONG_GAP and not state.closed:
        return (
            f"This event is dated {gap.days:,} days after the one before it. If the clock was ahead, the looks from "
            "here on counted outcomes too early."
        )
    if -gap > SKEW and latest - state.last_event_at <= SKEW and not isinstance(event.data, ev.TimesCorrected):
        return (
            f"This event is dated {event.at:%Y-%m-%d %H:%M}, before an earlier one ({latest:%Y-%m-%d %H:%M}). "
            "A clock was wrong, so follow-up may have been counted wrongly."
        )
    return None


def _amendment(state: TrialState, data: ev.DesignAmended) -> Headlines:
    old, new = state.design, Design.model_validate(data.design)
    changed = [*changes_science(old, new), *(f"{arm} was closed" for arm in data.closed_arms)]
    changed += [f"{arm} was added" for arm in new.arms[len(old.arms) :]]
    if new.max_participants != old.max_participants:
        changed.append(f"the sample size went from {old.max_participants:,} to {new.max_participants:,}")
    if state.outcomes_changed and changed:
        what = "; ".join(change.rstrip(".") for change in changed)
        yield "amendment", f"The design was changed after outcomes were known: {what}. Reason: {data.reason}"
    if data.algorithm is not None:
        moved = f"The trial moved from algorithm {state.algorithm.number} to algorithm {data.algorithm}"
        yield "algorithm", f"{moved}. Reason: {data.reason}"


def _look(state: TrialState, look: ev.LookTaken) -> Headlines:
    if look.failed:
        message = "The look could not be integrated, so no stopping rule ran, and the look before it stood."
        if not state.guards.true_failures:
            message += " It is in log format 1, so the audit cannot confirm that it really failed."
        yield "failed-look", message
    elif look.cause == "unscheduled":
        yield "unscheduled-look", f"An unscheduled look was taken. Reason: {look.reason}"
    elif look.cause == "final":
        for verdict in state.looks.verdicts:
            if verdict.fate == "waiting" and not verdict.final:
                what = f"{verdict.rule.then}: {', '.join(arm_names(verdict.design, verdict.arms))}"
                yield (
                    "lapsed",
                    f"Verdict {verdict.id} ({what}) was still waiting for the committee, and closing lapsed it.",
                )
