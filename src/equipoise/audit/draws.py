"""Re-deriving draws: the link, the weights from the logged probabilities, and the arm from the ticket."""

from datetime import datetime

import numpy as np
from msgspec import Struct

from equipoise.allocation import adaptive
from equipoise.allocation.draw import link_before, pick, ticket
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import MOST_ARMS, PPB
from equipoise.allocation.schedule import Method
from equipoise.arrays import Integers
from equipoise.audit.looks import AddFinding, LookChecker, reporting_errors
from equipoise.audit.tolerance import BATCH, WEIGHT_PARTS, are_parts, are_probabilities, disagreements
from equipoise.design import Design
from equipoise.trial import events as ev
from equipoise.trial.commands.look_data import standing_evidence
from equipoise.trial.commands.supply import drawn_kit
from equipoise.trial.commands.weights import (
    adaptive_weights,
    balance_inputs,
    balanced_weights,
    logged_probabilities,
    notes_of,
)
from equipoise.trial.state.arms import ArmSet, arm_set, to_mask
from equipoise.trial.state.snapshot import AnalysisPlan, Look
from equipoise.trial.state.tallies import Group
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.state.verdicts import VerdictHistory


class _Queued(Struct, gc=False):
    """A draw whose weights have not been checked. It has a `look` if it was adaptive, and else its `inputs`."""

    seq: int
    draw: ev.Draw
    subgroup: int
    available: ArmSet
    look: Look | None
    inputs: list[list[int]]


class _Shared(Struct, gc=False):
    """What the draws of one batch have in common."""

    analysis: AnalysisPlan
    method: Method
    groups: list[Group] | None
    control: int


class DrawChecker:
    """Checks draws in batches. It also adds up how often each arm was drawn, and how often its weights predict."""

    def __init__(self, report: AddFinding, looks: LookChecker) -> None:
        self._report, self._looks = report, looks
        self._shared: _Shared | None = None
        self._look: Look | None = None
        self._history: VerdictHistory | None = None
        """`_shared` need not be worked out again until the standing look or the verdicts change."""
        self._unweighed: list[_Queued] = []
        self._earlier: dict[tuple[int, ArmSet], ev.Draw] = {}
        self._seqs: list[int] = []
        self._rows: list[list[int]] = []
        self.actual, self.expected, self.variance = np.zeros((3, MOST_ARMS))

    def check(self, state: TrialState, at: datetime, fact: ev.ParticipantRandomized, draw: ev.Draw) -> None:
        seq, design, looks, method = state.seq + 1, state.design, state.looks, state.method
        link = bytes.fromhex(draw.link)
        if link_before(link) != state.link or state.links_used >= state.chain.chain_length or link.hex() != draw.link:
            self._report(seq, "link", "The link is not the next one of the chain that was committed.")
        eligible = None if fact.eligible is None else arm_set(design, fact.eligible)
        subgroup, available = design.subgroup_of(fact.strata), looks.available(fact.strata, eligible)
        if len(available) < 2 or looks.look_due(state, at):
            return self._report(seq, "draw", "Under two arms were available, or a look that was due was not taken.")
        if design.masking == "kit" and fact.kit != drawn_kit(state, at, fact.site, fact.arm, link):
            self._report(seq, "kit", "The kit is not the one that the link chooses for this arm.")

        look = looks.look if method == "adaptive" else None
        if look and look.seq in self._looks.false_tallies:
            return self._report(seq, "tally", f"The draw rests on the false tallies of event {look.seq}.")
        if look is not self._look or looks.history is not self._history or look is None or len(self._seqs) >= BATCH:
            shared = _Shared(looks.analysis(state), method, look.data.groups if look else None, looks.arms.control)
            self._look, self._history = look, looks.history
            if len(self._seqs) >= BATCH or shared != self._shared:
                self.flush()
                self._shared, self._earlier = shared, {}
        earlier = self._earlier.get((subgroup, available)) if look else None
        if not (look and earlier and earlier.look == look.seq and _same_weighing(earlier, draw)):
            if not _well_formed(design, draw, look, available):
                return self._report(
                    seq, "weight", "The draw does not log the weights and look that its rule calls for."
                )
            queued = _Queued(seq, draw, subgroup, available, look, [])
            if look is None:
                stratum = state.balance.stratum(fact.site, fact.strata, eligible)
                queued.inputs = balance_inputs(state, stratum, available, link)
            elif looks.cache.slow and _is_fresh(queued, looks.arms.control):
                self._check_probabilities(standing_evidence(state, look), [queued], looks.arms.control)
            self._earlier[subgroup, available] = draw
            self._unweighed.append(queued)
        self._seqs.append(seq)
        self._rows.append([ticket(link), design.arms.index(fact.arm), *draw.weights])
        return None

    def flush(self) -> None:
        unweighed, seqs, rows = self._unweighed, self._seqs, np.array(self._rows)
        self._unweighed, self._seqs, self._rows = [], [], []
        if seqs and self._shared:
            with reporting_errors(self._report, seqs[0]):
                for subgroup in {queued.subgroup for queued in unweighed}:
                    self._check_weights(self._shared, [each for each in unweighed if each.subgroup == subgroup])
                self._check_arms(self._shared.analysis.design, seqs, rows)

    def _check_arms(self, design: Design, seqs: list[int], rows: Integers) -> None:
        """Each row is a ticket, the logged arm, and the logged weights."""
        arms, weights = rows[:, 1], rows[:, 2:]
        due = pick(weights, rows[:, :1])[:, 0]
        for row in np.flatnonzero(due != arms).tolist():
            said, truth = design.arms[arms[row]], design.arms[due[row]]
            self._report(seqs[row], "arm", f"The arm is logged as {said}, but ticket {rows[row, 0]} gives {truth}.")
        shares, count = weights / PPB, len(design.arms)
        self.actual[:count] += np.bincount(arms, minlength=count)
        self.expected[:count] += shares.sum(0)
        self.variance[:count] += (shares * (1 - shares)).sum(0)

    def _check_weights(self, shared: _Shared, queue: list[_Queued]) -> None:
        design, available = shared.analysis.design, [queued.available for queued in queue]
        if shared.groups:
            due = self._adaptive_weights(shared, queue)
        else:
            due = balanced_weights(design, shared.method, np.array([queued.inputs for queued in queue]), available)
        logged = np.array([queued.draw.weights for queued in queue])
        for row in np.flatnonzero(np.abs(logged - due).max(-1) > WEIGHT_PARTS).tolist():
            message = f"The weights are logged as {logged[row].tolist()}, but the rule gives {due[row].tolist()}."
            self._report(queue[row].seq, "weight", message)

    def _adaptive_weights(self, shared: _Shared, queue: list[_Queued]) -> Integers:
        def evidence_of(some: list[_Queued]) -> Evidence:
            return shared.analysis.evidence([queued.look.data for queued in some if queued.look])

        fresh = [queued for queued in queue if _is_fresh(queued, shared.control)]
        if fresh and not any(model.slow for model in shared.analysis.models.values()):
            self._check_probabilities(evidence_of(fresh), fresh, shared.control)
        logged = [queued.draw.probabilities or {} for queued in queue]
        available = [queued.available for queued in queue]
        weighing = adaptive_weights(evidence_of(queue), queue[0].subgroup, shared.control, logged, available)
        for queued, *taken in zip(queue, weighing.fell_back.tolist(), weighing.relaxed.tolist(), strict=True):
            if (queued.draw.notes or any(taken)) and queued.draw.notes != notes_of(*taken):
                self._report(queued.seq, "weight", "The draw's notes do not say what the rule did.")
        return weighing.weights

    def _check_probabilities(self, evidence: Evidence, queue: list[_Queued], control: int) -> None:
        design, rows = evidence.design, np.arange(len(queue))
        posterior = evidence.posterior_in(design.target, rows)
        arms, controls = to_mask(design, [queued.available for queued in queue]), np.full_like(rows, control)
        for kind in adaptive.probability_kinds(design):
            logged = np.array([(queued.draw.probabilities or {})[kind] for queued in queue])
            found = adaptive.probability(design, posterior, kind, queue[0].subgroup, arms, controls)
            for row, message in disagreements(f"P({kind})", logged, found, posterior.tolerance()).items():
                self._report(queue[row].seq, "probability", message)


def _is_fresh(queued: _Queued, control: int) -> bool:
    """Whether the draw has other probabilities than its look's own, which were checked with the look."""
    look = queued.look
    own = look and logged_probabilities(look, queued.subgroup, queued.available, control)
    return look is not None and queued.draw.probabilities != own


def _well_formed(design: Design, draw: ev.Draw, look: Look | None, available: ArmSet) -> bool:
    weights = draw.weights
    if not are_parts(design, weights) or sum(weights) != PPB:
        return False
    restricted = len(available) < len(weights)
    if restricted and any(weight and arm not in available for arm, weight in enumerate(weights)):
        return False
    if look is None:
        return draw.look is None and draw.probabilities is None and not draw.notes
    return draw.look == look.seq and are_probabilities(design, draw.probabilities)


def _same_weighing(one: ev.Draw, other: ev.Draw) -> bool:
    return (
        one.weights == other.weights
        and one.probabilities == other.probabilities
        and one.look == other.look
        and one.notes == other.notes
    )
