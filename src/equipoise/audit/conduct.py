"""The rules of conduct: what no event may do, whatever the numbers say, and what an inspector must be told."""

from collections.abc import Iterator

from equipoise.design import Continuous, Design, changes_science, check_amendment
from equipoise.errors import Refused, Unavailable
from equipoise.trial import events as ev
from equipoise.trial.commands.looks import check_upload
from equipoise.trial.commands.steering import outstanding
from equipoise.trial.state.trial_state import TrialState

SIGNED = (
    ev.TrialStarted,
    ev.DesignAmended,
    ev.VerdictDecided,
    ev.TrialClosed,
    ev.TrialReopened,
    ev.ParticipantUnblinded,
    ev.TrialRecovered,
    ev.KeyChanged,
)
ALLOWED_WHEN_LOCKED = (
    ev.TrialReopened,
    ev.ParticipantUnblinded,
    ev.VerdictDecided,
    ev.KitsRetired,
    ev.TrialHalted,
    ev.TrialResumed,
    ev.TrialRecovered,
    ev.ChainStarted,
    ev.KeyChanged,
)


def outcome_breach(state: TrialState, fact: ev.OutcomesRecorded) -> str | None:
    for name, value in fact.values.items():
        outcome = state.design.outcomes.get(name)
        if outcome is None:
            return "The outcome is not in the design."
        if isinstance(outcome, Continuous):
            possible = isinstance(value, float) and outcome.range[0] <= value <= outcome.range[1]
        else:
            possible = value in outcome.scale
        if value is not None and not possible:
            return f"The value of {name} is not one that the design allows."
    if not fact.reason and not state.roster[fact.participant].values.keys().isdisjoint(fact.values):
        return "An outcome was changed without a reason."
    return None


def breach(state: TrialState, event: ev.Event, before: ev.TrialFact | None) -> str | None:
    """What is wrong with an event that is neither a draw, a look nor an outcome."""
    fact = event.data
    lifts_halt = isinstance(fact, ev.TrialResumed) and "integrity" in state.halts
    if (isinstance(fact, SIGNED) or lifts_halt) and not event.actor.signature:
        return "The event had to be signed, and is not."
    if getattr(fact, "reason", None) == "":
        return "The event gives no reason."
    match fact:
        case ev.LookTaken() if (fact.cause == "upload") != isinstance(before, ev.DrawsUploaded):
            return "A look is for an upload if, and only if, it follows one."
        case ev.LookTaken(cause="unscheduled", reason=None):
            return "An unscheduled look gives no reason."
        case ev.ParticipantFlagged(flag="duplicate", lifted=False) if not _names_first_assignment(state, fact):
            return "A duplicate does not name the person's earlier assignment."
        case ev.DesignAmended() if state.design.control in fact.closed_arms:
            return "The control was closed."
        case ev.ParticipantRandomized(source="drawn"):
            return "The assignment is said to be drawn, and has no draw."
        case ev.ParticipantRandomized(source="imported") if state.drawn:
            return "History was imported after the first draw."
        case ev.ParticipantRandomized(source="manual") if not (fact.reason and fact.randomized_at):
            return "An assignment by hand lacks its reason or its time."
        case ev.KitReplaced():
            kit, participant = state.stock.find(fact.kit), state.roster[fact.participant]
            if not kit or (kit.site, kit.arm) != (participant.site, state.design.arms[participant.arm]):
                return "The replacement kit is not of the participant's arm and site."
        case ev.TrialClosed() if not (isinstance(before, ev.LookTaken) and is_final(before)):
            return "The trial was closed without a final look."
        case ev.TrialClosed() if fact.outstanding != outstanding(state, event.at):
            return "The number of outstanding outcomes is false."
        case ev.TrialClosed(reason=None) if fact.outstanding or state.draws_are_stale:
            return "The trial was closed on incomplete data, with no reason."
        case ev.ChainStarted() if not _may_start_chain(state, fact, before):
            return "A new chain was committed, though the old one had not run out and nothing was lost."
    try:
        if isinstance(fact, ev.DesignAmended):
            check_amendment(state.design, Design.model_validate(fact.design))
        elif isinstance(fact, ev.DrawsUploaded):
            check_upload(state, state.uploaded(fact), fact.data_as_of)
    except Unavailable:
        raise
    except Refused as refusal:
        return str(refusal)
    return None


def headlines(state: TrialState, event: ev.Event) -> Iterator[tuple[str, str]]:
    """(kind, message) for what is allowed, but must not be overlooked."""
    match fact := event.data:
        case ev.DesignAmended() if state.outcomes_changed:
            if changed := changes_science(state.design, Design.model_validate(fact.design)):
                what = "; ".join(change.rstrip(".") for change in changed)
                yield (
                    "amendment",
                    f"The design was changed after outcomes were known: {what}. Reason: {fact.reason}",
                )
        case ev.ChainStarted():
            why = {
                "exhausted": "the old one ran out",
                "rekey": "the key was replaced",
                "restore": "of a restore",
            }
            yield "chain", f"A new chain of tickets was committed, because {why[fact.cause]}."
        case ev.TrialRecovered():
            seq, digest = fact.abandoned
            head = f"the head {seq}:{digest}" if seq else "an unknown head"
            lost = f" {fact.unrecovered} of its assignments were not re-entered." if fact.unrecovered else ""
            yield "restore", f"The database was restored, abandoning {head}.{lost} Reason: {fact.reason}"
        case ev.TrialHalted():
            yield "halt", f"Randomization was halted. {fact.explanation}"
        case ev.TrialReopened():
            yield "reopened", f"The locked data were reopened. Reason: {fact.reason}"
        case ev.TrialClosed():
            if fact.outstanding:
                yield "closed", f"Closed with outcomes outstanding for {fact.outstanding:,}. Reason: {fact.reason}"
            if state.draws_are_stale:
                yield "closed", f"Closed with no draws fitted to the last outcomes. Reason: {fact.reason}"
        case ev.VerdictDecided(accepted=False):
            yield "overruled", f"Verdict {fact.verdict} was overruled. Reason: {fact.reason}"
        case ev.ParticipantRandomized(source="manual"):
            yield "manual", f"{fact.participant} was assigned by hand, not drawn here. Reason: {fact.reason}"
        case ev.LookTaken(failed=True):
            yield (
                "failed-look",
                "The look could not be integrated, so no stopping rule ran at it, and the one before it stood.",
            )
        case ev.LookTaken(cause="unscheduled"):
            yield "unscheduled-look", f"An unscheduled look was taken. Reason: {fact.reason}"


def is_final(look: ev.LookTaken) -> bool:
    return look.cause == "final" and not look.failed


def _names_first_assignment(state: TrialState, fact: ev.ParticipantFlagged) -> bool:
    first = state.roster.find(fact.same_as or "")
    return first is not None and first.seq < state.roster[fact.participant].seq


def _may_start_chain(state: TrialState, fact: ev.ChainStarted, before: ev.TrialFact | None) -> bool:
    if fact.cause == "exhausted":
        return state.links_used == state.chain.chain_length
    return isinstance(before, ev.TrialRecovered if fact.cause == "restore" else ev.KeyChanged)
