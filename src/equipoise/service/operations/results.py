"""A trial's unblinded results: its design, its status, and the replay of a decision. Each read is logged."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from msgspec import structs

from equipoise.audit import corrected
from equipoise.audit.corrected import CorrectedReplay
from equipoise.audit.replay import Replay
from equipoise.audit.replay import replay as replay_decision
from equipoise.design import Design
from equipoise.service.operations.context import TrialContext
from equipoise.service.operations.evidence import open_log
from equipoise.service.permissions import Action
from equipoise.service.store.assignment_search import assignment_of
from equipoise.service.store.trial_log import state_of
from equipoise.trial import events as ev
from equipoise.trial.commands.clock import first_misdated_unless_closed
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.views import rules
from equipoise.trial.views.rules import RuleHistory, VerdictReport
from equipoise.trial.views.status import Status
from equipoise.trial.views.status import status as status_of
from equipoise.trial.views.status import verdicts as verdicts_of


def design(trial: TrialContext, as_of: int | None = None) -> Design:
    """The design in force now, or at the event `as_of`. It names the arms, so blinded roles get `overview` instead."""
    trial.require(Action.READ_UNBLINDED)
    seq = None if as_of is None else trial.existing_seq(as_of)
    with trial.log.current() as state:
        return next(design for since, design in reversed(state.looks.designs) if seq is None or since <= seq)


def verdicts(trial: TrialContext) -> list[VerdictReport]:
    """Every verdict so far, as `status` lists them. It fits no model, so it is always quick."""
    trial.require(Action.READ_UNBLINDED)
    with trial.log.current() as state:
        found = verdicts_of(state)
    trial.log_read("verdicts")
    return found


def rule_history(trial: TrialContext, as_of: int | None = None) -> list[RuleHistory]:
    """Each stopping rule's probability against its bound, at every look up to now or to the event `as_of`."""
    trial.require(Action.READ_UNBLINDED)
    if as_of is None:
        with trial.log.current() as state:
            found = rules.rule_history(state)
    else:
        found = rules.rule_history(state_of(trial.log.past.at(trial.existing_seq(as_of))))
    trial.log_read("history of the stopping rules")
    return found


def status(
    trial: TrialContext, as_of: int | None = None, what_if: Design | None = None, *, curves: bool = False
) -> Status:
    """The results now, or just after the event `as_of`. `what_if` tries another design and changes nothing.

    `curves` adds the target's posterior densities, for a plot.
    """
    trial.require(Action.READ_UNBLINDED)
    with _projection(trial, as_of, may_fit=what_if is not None) as (projection, now):
        found = _status(projection, now, what_if, curves=curves, is_past=as_of is not None)
    trial.log_read("what-if status" if what_if else "status")
    return found


def status_with_history(trial: TrialContext, as_of: int | None = None) -> tuple[Status, list[RuleHistory]]:
    """What `status` with its curves and `rule_history` give, from one reading of the log."""
    trial.require(Action.READ_UNBLINDED)
    with _projection(trial, as_of) as (projection, now):
        found = _status(projection, now, None, curves=True, is_past=as_of is not None)
        history = rules.rule_history(state_of(projection))
    trial.log_read("status")
    trial.log_read("history of the stopping rules")
    return found, history


def replay(trial: TrialContext, participant: str) -> Replay:
    """Explain and verify one decision, from the stored events up to it and nothing else."""
    trial.require(Action.READ_UNBLINDED)
    logged_id, seq = _find_assignment(trial, participant)
    fact = ev.decode(trial.log.record(seq)[1]).data
    look = fact.draw.look if isinstance(fact, ev.ParticipantRandomized) and fact.draw else None
    trial.log_read("replay", logged_id)
    first_checked = min(max(look or seq, 1), seq)  # a forged draw can cite any look
    before = trial.log.past.at(first_checked - 1)
    return replay_decision(before, trial.log.ledger.read(trial.log.stream, before.head.seq, seq), seq, look)


def replay_corrected(trial: TrialContext, participant: str) -> CorrectedReplay:
    """As `replay`, with what the decision would have been had later corrections been known."""
    found = replay(trial, participant)
    return corrected.replay_corrected(open_log(trial, "corrected replay"), found, trial.log.past.at)


def _find_assignment(trial: TrialContext, participant: str) -> tuple[str, int]:
    """The participant's id as logged, and the seq of their assignment. A search is quicker than loading the trial."""
    if not trial.log.is_loaded and (stored := assignment_of(trial.log.ledger, trial.log.stream, participant)):
        return stored.data.participant, stored.record[0]
    with trial.log.current() as state:
        found = state.roster.known(participant)
    return found.id, found.seq


@contextmanager
def _projection(
    trial: TrialContext, as_of: int | None, *, may_fit: bool = False
) -> Iterator[tuple[Projection, datetime]]:
    """The trial and the time, now or just after the event `as_of`.

    The present is read under the trial's lock, unless a slow model may have to be fitted. Then it is a copy.
    """
    if as_of is not None:
        past = trial.log.past.at(trial.existing_seq(as_of))
        yield past, state_of(past).last_event_at
        return
    with trial.log.projection() as present:
        now = trial.log.clock()
        if not (may_fit or state_of(present).looks.cache.slow):
            yield present, now
            return
        copy = present.copy()
    yield copy, now


def _status(projection: Projection, now: datetime, what_if: Design | None, *, curves: bool, is_past: bool) -> Status:
    """Damage and misdated events are shown as a halt, even before a write has halted the trial."""
    state = state_of(projection)
    found = status_of(state, now, what_if, curves=curves)
    if damaged := projection.unacknowledged:
        return structs.replace(found, halted=f"The log is damaged at event {damaged[0].seq}. Run `equipoise audit`.")
    return found if is_past or found.halted else structs.replace(found, halted=_misdated(state, now))


def _misdated(state: TrialState, now: datetime) -> str | None:
    """Why the trial refuses new events, if it is because some are dated in the future."""
    if not (first := first_misdated_unless_closed(state, now)):
        return None
    return (
        f"Event {first} is dated {state.timeline.at(first):%Y-%m-%d %H:%M} UTC, and this server's clock reads "
        f"{now:%Y-%m-%d %H:%M} UTC. If the clock is right, do not rely on any look or verdict since that event, and "
        "correct the times with `equipoise trial correct-times`."
    )
