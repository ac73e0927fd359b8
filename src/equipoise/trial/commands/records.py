"""Commands that add to a participant's record. None of them changes an assignment."""

from collections.abc import Iterator, Mapping
from typing import get_args

from equipoise.errors import Conflict, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import checked_strata, require_unlocked
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason


def flag(
    state: TrialState,
    participant: Participant,
    kind: ev.Flag,
    reason: str,
    same_as: Participant | None = None,
) -> Iterator[ev.TrialFact]:
    """A duplicate names the assignment that stands for the same person, which must be the earlier one."""
    reason = clean_reason(reason)
    if kind in participant.flags:
        return
    require_unlocked(state)
    if same_as and same_as.seq >= participant.seq:
        raise Refused("A person's first assignment stands: flag the later one as the duplicate of the earlier.")
    if same_as and not same_as.counts:
        raise Conflict(f"{same_as.id!r} is itself a duplicate. Name the person's first assignment.")
    yield ev.ParticipantFlagged(participant.id, kind, reason, same_as.id if same_as else None)


def lift_flag(state: TrialState, participant: Participant, kind: ev.Flag, reason: str) -> Iterator[ev.TrialFact]:
    reason = clean_reason(reason)
    if kind not in get_args(ev.Flag):
        raise Refused(f"The flags are: {', '.join(get_args(ev.Flag))}.")
    if kind in participant.flags:
        require_unlocked(state)
        yield ev.ParticipantFlagged(participant.id, kind, reason, lifted=True)


def correct_strata(
    state: TrialState, participant: Participant, given: Mapping[str, str], reason: str
) -> Iterator[ev.TrialFact]:
    """Blocks and minimization go on using the strata as randomized."""
    reason, current = clean_reason(reason), participant.corrected_strata or participant.strata
    named = {factor.strip().casefold() for factor in given}
    kept = {factor: level for factor, level in current.items() if factor.casefold() not in named}
    strata = checked_strata(state.design, {**kept, **given})
    if strata != current:
        require_unlocked(state)
        yield ev.StrataCorrected(participant.id, strata, reason)


def unblind(participant: Participant, reason: str) -> Iterator[ev.TrialFact]:
    """An emergency knows no state of the trial."""
    yield ev.ParticipantUnblinded(participant.id, clean_reason(reason))
