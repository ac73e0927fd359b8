"""The command that randomizes a participant."""

from collections.abc import Callable, Container, Iterator
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from equipoise.allocation import adaptive
from equipoise.allocation.balanced import fixed_shares, minimization_shares
from equipoise.allocation.draw import pick, ticket
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import FAILED, Integers, apportion
from equipoise.design import Design
from equipoise.errors import CannotRandomize, Conflict
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import checked_strata, eligible_arms, known_site, require_listed
from equipoise.trial.commands.looks import take_look
from equipoise.trial.keyring import Keyring
from equipoise.trial.requests import Enrolment
from equipoise.trial.state.arms import ArmSet, arm_names, to_mask
from equipoise.trial.state.balance import Stratum
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.snapshot import Look
from equipoise.trial.state.trial_state import Method, TrialState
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
    draw = _draw(state, state.balance.stratum(site, strata, eligible), available, link)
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


def balance_inputs(state: TrialState, stratum: Stratum, available: ArmSet, link: bytes) -> list[list[int]]:
    """What the next draw's method needs to know of earlier participants, if it does not adapt: [row][arm]."""
    if state.method == "blocks":
        return [state.balance.places(stratum, available, link)]
    return state.balance.alike(stratum) if state.method == "minimization" else []


def balanced_weights(design: Design, method: Method, inputs: Integers, available: list[ArmSet]) -> Integers:
    if method == "blocks":
        return apportion(inputs[:, 0])
    arms = to_mask(design, available)
    return apportion(fixed_shares(design, arms) if method == "fixed" else minimization_shares(design, inputs, arms))


def adaptive_weights(
    evidence: Evidence, logged: list[dict[str, list[int]]], available: list[ArmSet], enrolled: list[int]
) -> adaptive.Weighing:
    """From logged probabilities, one row for each of the evidence's."""
    design = evidence.design
    parts = {kind: np.array([row[kind] for row in logged]) for kind in adaptive.probability_kinds(design)}
    observed = evidence.observed(design.target)
    return adaptive.allocation_weights(design, parts, to_mask(design, available), observed, np.array(enrolled))


def notes_of(fell_back: bool, relaxed: bool) -> list[ev.Note]:
    notes: list[tuple[ev.Note, bool]] = [("fallback", fell_back), ("relaxed", relaxed)]
    return [note for note, applies in notes if applies]


def adaptive_draw(evidence: Evidence, look: Look, available: ArmSet) -> ev.Draw:
    """All of a draw but its link. Probabilities are integrated afresh over the available arms."""
    logged = look.probabilities
    if logged is None or available != look.open:
        found = adaptive.probabilities(evidence, to_mask(evidence.design, [available]))
        logged = {kind: parts[0].tolist() for kind, parts in found.items()}
        if any(FAILED in parts for parts in logged.values()):
            raise CannotRandomize("The probabilities over this participant's arms could not be integrated.")
    weighing = adaptive_weights(evidence, [logged], [available], [look.enrolled])
    notes = notes_of(weighing.fell_back[0], weighing.relaxed[0])
    return ev.Draw("", weighing.weights[0].tolist(), look.seq, logged, notes)


def _draw(state: TrialState, stratum: Stratum, available: ArmSet, link: bytes) -> ev.Draw:
    if state.method == "adaptive" and (look := state.look):
        if available not in look.decided:
            look.decided[available] = adaptive_draw(state.evidence(look), look, available)
        return replace(look.decided[available], link=link.hex())
    inputs = np.array([balance_inputs(state, stratum, available, link)])
    return ev.Draw(link.hex(), balanced_weights(state.design, state.method, inputs, [available])[0].tolist())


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
