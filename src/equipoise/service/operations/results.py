"""A trial's unblinded results: its design, its status, and the replay of a decision. Each read is logged."""

from datetime import datetime

from msgspec import structs

from equipoise.audit import corrected
from equipoise.audit.corrected import CorrectedReplay
from equipoise.audit.replay import Replay
from equipoise.audit.replay import replay as replay_decision
from equipoise.design import Design
from equipoise.errors import NotFound
from equipoise.service.operations.context import TrialContext
from equipoise.service.operations.evidence import open_log
from equipoise.service.permissions import Action
from equipoise.trial import events as ev
from equipoise.trial.state.projection import Projection
from equipoise.trial.views.status import Status
from equipoise.trial.views.status import status as status_of


def design(trial: TrialContext) -> Design:
    """As amended. It names the arms, so blinded roles get `overview` instead."""
    trial.require(Action.READ_UNBLINDED)
    with trial.log.current() as state:
        return state.design


def status(
    trial: TrialContext, as_of: int | None = None, what_if: Design | None = None, *, curves: bool = False
) -> Status:
    """Now, or just after the event `as_of`. `what_if` tries another design and changes nothing.

    `curves` adds the target's posterior densities, for a plot.
    """
    trial.require(Action.READ_UNBLINDED)
    if as_of is None:
        with trial.log.current(), trial.log.cached() as projection:
            found = _status(projection, trial.log.clock(), what_if, curves)
    else:
        found = _status(trial.log.past.at(trial.existing_seq(as_of)), None, what_if, curves)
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


def _status(projection: Projection | None, now: datetime | None, what_if: Design | None, curves: bool) -> Status:
    """A damaged log's figures never pass for sound ones, even before a write has halted the trial."""
    if projection is None or (state := projection.state) is None:
        raise NotFound("The trial's first event is damaged. Run `equipoise audit`.")
    found = status_of(state, now or state.last_event_at, what_if, curves=curves)
    if damaged := projection.unacknowledged:
        return structs.replace(found, halted=f"The log is damaged at event {damaged[0].seq}. Run `equipoise audit`.")
    return found
