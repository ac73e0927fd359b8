"""A trial's unblinded results: its design, its status, and the replay of a decision. Each read is logged."""

from contextlib import ExitStack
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
from equipoise.service.store.trial_log import state_of
from equipoise.trial import events as ev
from equipoise.trial.commands.clock import SKEW
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.views import rules
from equipoise.trial.views.rules import RuleHistory
from equipoise.trial.views.status import Status
from equipoise.trial.views.status import status as status_of


def design(trial: TrialContext, as_of: int | None = None) -> Design:
    """The design in force now, or at the event `as_of`. It names the arms, so blinded roles get `overview` instead."""
    trial.require(Action.READ_UNBLINDED)
    seq = None if as_of is None else trial.existing_seq(as_of)
    with trial.log.current() as state:
        return next(design for since, design in reversed(state.looks.designs) if seq is None or since <= seq)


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
    with ExitStack() as lock:
        if as_of is None:
            projection, now = lock.enter_context(trial.log.projection()), trial.log.clock()
            if what_if or state_of(projection).looks.cache.slow:  # a model may have to be fitted
                projection = projection.copy()
                lock.close()
        else:
            projection = trial.log.past.at(trial.existing_seq(as_of))
            now = state_of(projection).last_event_at
        found = status_of(state_of(projection), now, what_if, curves=curves)
        if damaged := projection.unacknowledged:  # shown even before a write has halted the trial
            found = structs.replace(
                found, halted=f"The log is damaged at event {damaged[0].seq}. Run `equipoise audit`."
            )
        elif as_of is None and not found.halted:
            found = structs.replace(found, halted=_misdated(state_of(projection), now))
    trial.log_read("what-if status" if what_if else "status")
    return found


def replay(trial: TrialContext, participant: str) -> Replay:
    """Explain and verify one decision, from the stored events up to it and nothing else."""
    trial.require(Action.READ_UNBLINDED)
    with trial.log.current() as state:
        found = state.roster.known(participant)
    fact = ev.decode(trial.log.record(found.seq)[1]).data
    look = fact.draw.look if isinstance(fact, ev.ParticipantRandomized) and fact.draw else None
    trial.log_read("replay", found.id)
    before = trial.log.past.at(min(max(look or found.seq, 1), found.seq) - 1)
    return replay_decision(before, trial.log.ledger.read(trial.log.stream, before.head.seq, found.seq), found.seq, look)


def replay_corrected(trial: TrialContext, participant: str) -> CorrectedReplay:
    """As `replay`, with what the decision would have been had later corrections been known."""
    found = replay(trial, participant)
    return corrected.replay_corrected(open_log(trial, "corrected replay"), found)


def _misdated(state: TrialState, now: datetime) -> str | None:
    """Why the trial refuses new events, if it is because some are dated in the future."""
    if state.closed or state.timeline.latest <= now + SKEW or not (first := state.timeline.first_after(now + SKEW)):
        return None
    return (
        f"Event {first} is dated {state.timeline.at(first):%Y-%m-%d %H:%M} UTC, and this server's clock reads "
        f"{now:%Y-%m-%d %H:%M} UTC. If the clock is right, do not rely on any look or verdict since that event, and "
        "correct the times with `equipoise trial correct-times`."
    )
