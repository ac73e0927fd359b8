"""Commands that add to a participant's record. None of them changes an assignment."""

from collections.abc import Container, Iterator, Mapping
from datetime import datetime
from typing import TypeVar, get_args

from equipoise.errors import Conflict, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import (
    by_name,
    checked_covariates,
    checked_strata,
    require_unchanged,
    require_unlocked,
)
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason, optional_text

Entry = TypeVar("Entry")


def flag(
    state: TrialState,
    participant: Participant,
    kind: ev.Flag,
    reason: str,
    same_as: Participant | None = None,
) -> Iterator[ev.TrialFact]:
    """Flag a participant. For a duplicate, `same_as` is the same person's earlier assignment."""
    reason = clean_reason(reason)
    if kind in participant.flags:
        if same_as and same_as.id != participant.same_as:
            message = f"{participant.id!r} is already flagged as a duplicate of someone else. Lift that flag first."
            raise Conflict(message, field="same_as")
        return
    require_unlocked(state)
    if same_as and same_as.seq >= participant.seq:
        raise Refused(
            "A person's first assignment stands: flag the later one as the duplicate of the earlier.", field="same_as"
        )
    if same_as and not same_as.counts:
        raise Conflict(f"{same_as.id!r} is itself a duplicate. Name the person's first assignment.", field="same_as")
    yield ev.ParticipantFlagged(participant.id, kind, reason, same_as.id if same_as else None)


def lift_flag(state: TrialState, participant: Participant, kind: ev.Flag, reason: str) -> Iterator[ev.TrialFact]:
    reason = clean_reason(reason)
    if kind not in get_args(ev.Flag):
        raise Refused(f"The flags are: {', '.join(get_args(ev.Flag))}.", field="flag")
    if kind in participant.flags:
        require_unlocked(state)
        if kind == "duplicate" and state.guards.firm_sample_size and state.enrolled >= state.design.max_participants:
            raise Conflict(
                "The trial is full, so this participant cannot count again until the statistician has raised "
                "max_participants.",
                code="trial_full",
            )
        yield ev.ParticipantFlagged(participant.id, kind, reason, lifted=True)


def correct_strata(
    state: TrialState, participant: Participant, given: Mapping[str, str], reason: str, *, revision: int | None = None
) -> Iterator[ev.TrialFact]:
    """Factors that are not given keep their levels. Blocks and minimization go on using the strata as randomized."""
    reason, current = clean_reason(reason), participant.corrected_strata or participant.strata
    named = by_name("stratification factor", given, state.design.strata, "strata")
    strata = checked_strata(state.design, {**current, **named})
    if strata != current:
        require_unlocked(state)
        require_unchanged(participant, revision)
        yield ev.StrataCorrected(participant.id, strata, reason)


def record_covariates(
    state: TrialState,
    participant: Participant,
    given: Mapping[str, object],
    reason: str | None,
    *,
    origin: str | None = None,
    revision: int | None = None,
) -> Iterator[ev.TrialFact]:
    """Record covariates. The same value again changes nothing, and a different one needs a reason."""
    values = checked_covariates(state.design, given)
    if not values:
        raise Refused("No covariate was given.", code="required", field="covariates")
    known, origin = participant.covariates, optional_text(origin, "origin")
    if changed := changed_values(known, values):
        require_unlocked(state)
        require_unchanged(participant, revision)
        for part, why in with_reasons(participant.id, changed, known, optional_text(reason)):
            yield ev.CovariatesRecorded(participant.id, part, why, origin)


def changed_values(recorded: Mapping[str, Entry], values: Mapping[str, Entry]) -> dict[str, Entry]:
    return {name: value for name, value in values.items() if name not in recorded or recorded[name] != value}


def with_reasons(
    participant: str, changed: Mapping[str, Entry], corrected: Container[str], reason: str | None
) -> list[tuple[dict[str, Entry], str | None]]:
    """Split the changes into the new values, with no reason, and the corrections, which must have one."""
    corrections = {name: value for name, value in changed.items() if name in corrected}
    if corrections and not reason:
        raise Conflict(
            f"Participant {participant!r} already has another value of {', '.join(corrections)}. "
            "A correction needs a reason.",
            code="reason_needed",
            field="reason",
        )
    new = {name: value for name, value in changed.items() if name not in corrections}
    return [(values, why) for values, why in [(new, None), (corrections, reason)] if values]


def unblind(participant: Participant, reason: str, *, answered_at: datetime | None = None) -> Iterator[ev.TrialFact]:
    """Allowed in every trial state, including halted and closed."""
    yield ev.ParticipantUnblinded(participant.id, clean_reason(reason), answered_at)
