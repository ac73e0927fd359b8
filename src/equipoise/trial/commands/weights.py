"""The weights that a draw is made with."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from equipoise.allocation import adaptive
from equipoise.allocation.balanced import fixed_shares, minimization_shares
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import FAILED, apportion
from equipoise.allocation.schedule import Method
from equipoise.arrays import Integers
from equipoise.design import Design
from equipoise.errors import CannotRandomize
from equipoise.trial import events as ev
from equipoise.trial.commands.look_data import standing_evidence
from equipoise.trial.state.arms import ArmSet, to_mask
from equipoise.trial.state.balance import Stratum
from equipoise.trial.state.snapshot import Look, Probabilities
from equipoise.trial.state.trial_state import TrialState


def next_draw(state: TrialState, stratum: Stratum, available: ArmSet, link: bytes) -> ev.Draw:
    if state.method == "adaptive" and (look := state.looks.look):
        subgroup = state.design.subgroup_of(dict(zip(state.design.strata, stratum.levels, strict=False)))
        return replace(standing_draw(state, look, subgroup, available), link=link.hex())
    inputs = np.array([balance_inputs(state, stratum, available, link)])
    return ev.Draw(link.hex(), balanced_weights(state.design, state.method, inputs, [available])[0].tolist())


def balance_inputs(state: TrialState, stratum: Stratum, available: ArmSet, link: bytes) -> list[list[int]]:
    """Returns counts[row][arm]: the places left in a block, or minimization's counts. A fixed ratio has none."""
    if state.method == "blocks":
        return [state.balance.places(stratum, available, link)]
    return state.balance.alike(stratum) if state.method == "minimization" else []


def balanced_weights(design: Design, method: Method, inputs: Integers, available: list[ArmSet]) -> Integers:
    if method == "blocks":
        return apportion(inputs[:, 0])
    arms = to_mask(design, available)
    return apportion(fixed_shares(design, arms) if method == "fixed" else minimization_shares(design, inputs, arms))


def standing_draw(state: TrialState, look: Look, subgroup: int, available: ArmSet) -> ev.Draw:
    """All of an adaptive draw but its link. It is the same for everyone with the same subgroup and arms."""
    known, key = state.looks.cache.draws_of(look.seq), (subgroup, available, state.looks.arms.control)
    if key not in known:
        logged = logged_probabilities(look, *key)
        if logged:
            known[key] = adaptive_draw(state.looks.analysis(state).evidence([look.data]), look.seq, *key, logged)
        else:
            with state.looks.cache.fitting:
                known[key] = adaptive_draw(standing_evidence(state, look), look.seq, *key, None)
    return known[key]


def logged_probabilities(look: Look, subgroup: int, available: ArmSet, control: int) -> Probabilities | None:
    """The look's probabilities if they are over these arms and this control. If None, they must be integrated."""
    return look.probabilities[subgroup] if (available, control) == (look.open[subgroup], look.control) else None


def adaptive_draw(
    evidence: Evidence, look_seq: int, subgroup: int, available: ArmSet, control: int, logged: Probabilities | None
) -> ev.Draw:
    if logged is None:
        arms = to_mask(evidence.design, [available])
        found = adaptive.probabilities(evidence, subgroup, np.array([0]), arms, np.array([control]))
        logged = {kind: parts[0].tolist() for kind, parts in found.items()}
        if any(FAILED in parts for parts in logged.values()):
            message = "The probabilities over this participant's arms could not be integrated."
            raise CannotRandomize(message, code="integral_failed")
    weighing = adaptive_weights(evidence, subgroup, control, [logged], [available])
    notes = notes_of(weighing.fell_back[0], weighing.relaxed[0])
    return ev.Draw("", weighing.weights[0].tolist(), look_seq, logged, notes)


def adaptive_weights(
    evidence: Evidence, subgroup: int, control: int, logged: Sequence[Probabilities], available: Sequence[ArmSet]
) -> adaptive.Weighing:
    """The weights that follow from logged probabilities, with one row for each row of the evidence."""
    design, rows = evidence.design, np.arange(len(logged))
    parts = {kind: np.array([row[kind] for row in logged]) for kind in adaptive.probability_kinds(design)}
    return adaptive.weigh(evidence, subgroup, rows, to_mask(design, available), np.full_like(rows, control), parts)


def notes_of(fell_back: bool, relaxed: bool) -> list[ev.Note]:
    notes: list[tuple[ev.Note, bool]] = [("fallback", fell_back), ("relaxed", relaxed)]
    return [note for note, applies in notes if applies]
