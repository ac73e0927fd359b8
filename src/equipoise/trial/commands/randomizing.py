"""The command that randomizes a participant."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from equipoise.allocation.draw import pick, ticket
from equipoise.errors import CannotRandomize, Conflict
from equipoise.trial import events as ev
from equipoise.trial.commands import supply
from equipoise.trial.commands.guards import (
    checked_covariates,
    checked_strata,
    eligible_arms,
    known_site,
    require_distinct,
    require_listed,
)
from equipoise.trial.commands.looks import take_look
from equipoise.trial.commands.running import Step
from equipoise.trial.commands.weights import next_draw
from equipoise.trial.keyring import Keyring
from equipoise.trial.names import Names
from equipoise.trial.requests import Enrolment
from equipoise.trial.state.arms import ArmSet, arm_names
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, folded, optional_text


class Admission(Struct, frozen=True):
    """A request to randomize someone new, checked and in the design's spelling."""

    participant: str
    site: str
    strata: dict[str, str]
    eligible: ArmSet | None
    covariates: dict[str, float]
    origin: str | None


def randomize(state: TrialState, now: datetime, keys: Callable[[], Keyring], request: Enrolment) -> Iterator[Step]:
    """Take any look that is due, and then draw. The look is stored even if the draw is refused.

    A repeated request yields nothing, and needs no key.
    """
    if admitted := admit(state, request):
        keyring = keys()
        keyring.chain(state.chain)  # a wrong key is refused before any look is taken
        if cause := state.looks.look_due(state, now):
            yield take_look(state, now, cause)
        yield partial(_draw, keyring=keyring, admitted=admitted)


def _draw(state: TrialState, now: datetime, keyring: Keyring, admitted: Admission) -> Iterator[Step]:
    available = available_arms(state, now, admitted)
    if state.links_used == state.chain.chain_length:
        fresh = keyring.new_chain(state.design.max_participants)
        yield ev.ChainStarted("exhausted", fresh.salt, fresh.commitment, fresh.chain_length)
        yield partial(_draw, keyring=keyring, admitted=admitted)
    else:
        link = keyring.chain(state.chain).link(state.links_used + 1)
        stratum = state.balance.stratum(admitted.site, admitted.strata, admitted.eligible)
        yield assignment(state, now, admitted, next_draw(state, stratum, available, link))


def admit(state: TrialState, request: Enrolment) -> Admission | None:
    """The checks that come before any look. Returns None for a repeat of an earlier request."""
    design = state.design
    admitted = Admission(
        participant=clean_name("participant id", request.participant, "participant"),
        site=known_site(state, request.site),
        strata=checked_strata(design, request.strata),
        eligible=eligible_arms(design, request.eligible),
        covariates=checked_covariates(design, request.covariates),
        origin=optional_text(request.origin, "origin"),
    )
    if earlier := earlier_assignment(state, admitted.participant, admitted.site):
        _require_same(state, earlier, admitted)
        return None
    require_listed(design, admitted.eligible)
    if admitted.site in state.suspended:
        message = f"Site {admitted.site} is suspended. Contact the trial's coordinator."
        raise Conflict(message, code="site_suspended", field="site")
    require_recruiting(state)
    return admitted


def available_arms(state: TrialState, now: datetime, admitted: Admission) -> ArmSet:
    """The checks that come after any look, and the arms that the draw is among."""
    require_recruiting(state)
    available = state.looks.available(admitted.strata, admitted.eligible)
    if len(available) < 2:
        state.looks.require_drawable(admitted.strata)
        raise CannotRandomize("Fewer than two of the participant's eligible arms are open.")
    if state.design.masking == "kit" and (lack := supply.shortage(state, now, admitted.site)):
        raise CannotRandomize(lack)
    return available


def assignment(state: TrialState, now: datetime, admitted: Admission, draw: ev.Draw) -> ev.ParticipantRandomized:
    """The event that follows from a draw's link and weights."""
    design, link = state.design, bytes.fromhex(draw.link)
    arm = design.arms[pick(np.array([draw.weights]), np.array([[ticket(link)]]))[0, 0]]
    number, kit = number_and_kit(state, now, admitted.site, arm, draw)
    return ev.ParticipantRandomized(
        participant=admitted.participant,
        site=admitted.site,
        arm=arm,
        source="drawn",
        strata=admitted.strata,
        eligible=None if admitted.eligible is None else arm_names(design, admitted.eligible),
        number=number,
        kit=kit,
        draw=draw,
        covariates=admitted.covariates,
        origin=admitted.origin,
    )


def number_and_kit(
    state: TrialState, now: datetime, site: str, arm: str, draw: ev.Draw
) -> tuple[str | None, str | None]:
    """What blinded staff are given in place of the arm. A masked trial has one of the two, and an open one neither."""
    if state.design.masking == "kit":
        return None, supply.drawn_kit(state, now, site, arm, bytes.fromhex(draw.link))
    return next_number(state) if state.design.masking == "pharmacist" else None, None


def require_recruiting(state: TrialState) -> None:
    if state.halts:
        halt = next(iter(state.halts.values()))
        raise CannotRandomize(f"Randomization is halted. {halt.explanation}")
    if state.phase != "recruiting":
        phase = "in follow-up" if state.phase == "follow-up" else state.phase
        raise CannotRandomize(f"The trial is not recruiting: it is {phase}.")


def next_number(state: TrialState, ahead: int = 0, taken: Names[str] | None = None) -> str:
    """The next free randomization number. They run in order, so they say nothing of the arm.

    Each recovery starts a random series, since the log cannot show which numbers the lost events gave out.
    """
    series = state.recoveries[-1].series if state.recoveries else None
    prefix = f"R-{series}-" if series else "R-"
    for count in itertools.count(state.next_number + ahead):
        number = f"{prefix}{count:04d}"
        if not (_is_in_use(state, number, state.by_number) or (taken and _is_in_use(state, number, taken))):
            break
    return number


def _is_in_use(state: TrialState, number: str, numbers: Names[Any]) -> bool:
    return bool(numbers.alike(number)) if state.guards.lookalike_names else folded(number) in numbers


def earlier_assignment(state: TrialState, participant: str, site: str) -> Participant | None:
    """The assignment under this very id, if any. An id that is only alike to another is refused."""
    found = state.roster.by_id.get(participant.casefold())
    if found is None and (others := state.roster.by_id.alike(participant)):
        alike = [other.id if other.site == site else None for other in others]
        require_distinct(state, "participant id", participant, alike, "participant")
    return found


def require_same_details(earlier: Participant, site: str, same: Mapping[str, bool]) -> None:
    """Refuse a repeat with other details. Another site is not told which, since it could find them out by trying."""
    differing = ["site"] if site != earlier.site else [what for what, is_same in same.items() if not is_same]
    if differing:
        raise Conflict(
            f"Participant {earlier.id!r} is already randomized, with other details ({', '.join(differing)}). "
            "The first assignment stands.",
            code="already_randomized",
            field="participant",
        )


def has_covariates(participant: Participant, given: Mapping[str, float]) -> bool:
    return given == participant.first_covariates or given.items() <= participant.covariates.items()


def _require_same(state: TrialState, earlier: Participant, again: Admission) -> None:
    # A list of every arm meant no restriction, and still does after an amendment has added one.
    all_then = max((arms for since, arms in state.arms_since.items() if since < earlier.seq), key=len)
    unrecorded = earlier.source != "drawn" and earlier.eligible is None
    same = {
        "strata": again.strata in (earlier.strata, earlier.corrected_strata),
        "eligible arms": earlier.eligible == (None if again.eligible == all_then else again.eligible) or unrecorded,
        "covariates": has_covariates(earlier, again.covariates),
    }
    require_same_details(earlier, again.site, same)
