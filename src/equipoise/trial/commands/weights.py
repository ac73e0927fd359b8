"""The weights that a draw is made with."""

import numpy as np
from msgspec.structs import replace

from equipoise.allocation import adaptive
from equipoise.allocation.balanced import fixed_shares, minimization_shares
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import FAILED, Integers, apportion
from equipoise.design import Design
from equipoise.errors import CannotRandomize
from equipoise.trial import events as ev
from equipoise.trial.state.arms import ArmSet, to_mask
from equipoise.trial.state.balance import Stratum
from equipoise.trial.state.looks import Method
from equipoise.trial.state.snapshot import Look
from equipoise.trial.state.trial_state import TrialState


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


def next_draw(state: TrialState, stratum: Stratum, available: ArmSet, link: bytes) -> ev.Draw:
    if state.method == "adaptive" and (look := state.look):
        if available not in look.decided:
            look.decided[available] = adaptive_draw(state.evidence(look), look, available)
        return replace(look.decided[available], link=link.hex())
    inputs = np.array([balance_inputs(state, stratum, available, link)])
    return ev.Draw(link.hex(), balanced_weights(state.design, state.method, inputs, [available])[0].tolist())
