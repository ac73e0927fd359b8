"""The command that randomizes a participant."""

from collections.abc import Callable, Container, Iterator
from datetime import datetime

import numpy as np

from equipoise.allocation.draw import pick, ticket
from equipoise.errors import CannotRandomize, Conflict
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import checked_strata, eligible_arms, known_site, require_listed
from equipoise.trial.commands.looks import take_look
from equipoise.trial.commands.weights import (  # noqa: F401
    adaptive_draw,
    adaptive_weights,
    balance_inputs,
    balanced_weights,
    next_draw,
    notes_of,
)
from equipoise.trial.keyring import Keyring
from equipoise.trial.requests import Enrolment
from equipoise.trial.state.arms import ArmSet, arm_names
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, folded


def randomize(
    state: TrialState, now: datetime, keys: Callable[[], Keyring], request: Enrolment
) -> Iterator[ev.TrialFact]:
    """Yields nothing for a repeat, which needs no key. A due look stands even if the draw is then refused."""
    design = state.design
    participant = clean_name("participant id", request.participant)
    site = known_site(state, request.site)
    strata = checked_strata(design, request.strata)
    eligible = eligible_arms(design, request.eligible)
    if earlier := state.roster.earlier(participant):
        _require_same(state, earlier, site, strata, eligible)
        return
    require_listed(design, eligible)
    if site in state.suspended:
        raise Conflict(f"Site {site} is suspended. Contact the trial's coordinator.")
    require_recruiting(state)
    keyring = keys()
    chain = keyring.chain(state.chain)

    if cause := state.look_due(now):
        yield take_look(state, now, cause)
        require_recruiting(state)
    available = state.available(eligible)
    require_arms(state, site, available)
    if state.links_used == state.chain.chain_length:
        fresh = keyring.new_chain(design.max_participants)
        yield ev.ChainStarted("exhausted", fresh.salt, fresh.commitment, fresh.chain_length)
        chain = keyring.chain(fresh)

    link = chain.link(state.links_used + 1)
    draw = next_draw(state, state.balance.stratum(site, strata, eligible), available, link)
    arm = design.arms[pick(np.array([draw.weights]), np.array([[ticket(link)]]))[0, 0]]
    yield ev.ParticipantRandomized(
        participant,
        site,
        arm,
        "drawn",
        strata,
        None if eligible is None else arm_names(design, eligible),
        next_number(state) if design.masking == "pharmacist" else None,
        state.stock.choose(site, arm, ticket(link, b"kit")) if design.masking == "kit" else None,
        draw,
    )


def require_recruiting(state: TrialState) -> None:
    for halt in state.halts.values():
        raise CannotRandomize(f"Randomization is halted. {halt.explanation}")
    if state.phase != "recruiting":
        raise CannotRandomize(f"The trial is not recruiting: it is {state.phase.replace('follow', 'in follow')}.")


def require_arms(state: TrialState, site: str, available: ArmSet) -> None:
    if available.bit_count() < 2:
        raise CannotRandomize("Fewer than two of the participant's eligible arms are open.")
    if state.design.masking == "kit" and not all(
        state.stock.shelf(site, arm) for arm in arm_names(state.design, state.course.open)
    ):
        raise CannotRandomize(f"Site {site} lacks a kit for an open arm.")


def next_number(state: TrialState, ahead: int = 0, taken: Container[str] = ()) -> str:
    """Randomization numbers run in order, so they say nothing of the arm."""
    count = state.next_number + ahead
    while folded(number := f"R-{count:04d}") in state.by_number or folded(number) in taken:
        count += 1
    return number


def _require_same(
    state: TrialState, earlier: Participant, site: str, strata: dict[str, str], eligible: ArmSet | None
) -> None:
    # A list of every arm meant no restriction, and still does after an amendment has added one.
    all_then = max(arms for since, arms in state.arms_since.items() if since < earlier.seq)
    unrecorded = earlier.source != "drawn" and earlier.eligible is None
    same = {
        "site": earlier.site == site,
        "strata": earlier.strata == strata,
        "eligible arms": earlier.eligible == (None if eligible == all_then else eligible) or unrecorded,
    }
    if differing := [what for what, is_same in same.items() if not is_same]:
        raise Conflict(
            f"Participant {earlier.id!r} is already randomized, with other details ({', '.join(differing)}). "
            "The first assignment stands."
        )
