"""Re-deriving draws: the link, the weights from the logged probabilities, and the arm from the ticket."""

from datetime import datetime

import numpy as np
from msgspec import Struct

from equipoise.allocation.draw import link_before, pick, ticket
from equipoise.allocation.ppb import PPB, Integers
from equipoise.audit.looks import LookChecker, Report, surviving
from equipoise.audit.tolerance import BATCH, WEIGHT_PARTS, are_parts, are_probabilities, false_probabilities
from equipoise.design import Design
from equipoise.errors import Refused
from equipoise.stats import JointDraws
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import require_listed
from equipoise.trial.commands.randomizing import (
    adaptive_weights,
    balance_inputs,
    balanced_weights,
    notes_of,
    require_arms,
    require_recruiting,
)
from equipoise.trial.state.arms import ArmSet, arm_set, to_mask
from equipoise.trial.state.snapshot import Look, evidence_of
from equipoise.trial.state.trial_state import Method, TrialState


class _Queued(Struct, gc=False):
    seq: int
    draw: ev.Draw
    available: ArmSet
    inputs: object


class _Shared(Struct, gc=False):
    """What the draws of one batch have in common."""

    design: Design
    method: Method
    groups: list[ArmSet] | None
    draws: JointDraws | None

    def is_as(self, other: "_Shared | None") -> bool:
        if other is None or other.design is not self.design or other.draws is not self.draws:
            return False
        return other.method == self.method and other.groups == self.groups


class DrawChecker:
    """Also adds up, for each arm, how often it was drawn and how often the logged weights would have it."""

    def __init__(self, report: Report, looks: LookChecker) -> None:
        self._report, self._looks = report, looks
        self._shared: _Shared | None = None
        self._unweighed: list[_Queued] = []
        self._seqs: list[int] = []
        self._rows: list[list[int]] = []
        self.actual, self.expected, self.variance = np.zeros((3, 20))

    def check(self, state: TrialState, at: datetime, fact: ev.ParticipantRandomized, draw: ev.Draw) -> None:
        seq, design, method = state.seq + 1, state.design, state.method
        link = bytes.fromhex(draw.link)
        if link_before(link) != state.link or state.links_used >= state.chain.chain_length:
            self._report(seq, "link", "The link is not the next one of the chain that was committed.")
        eligible = None if fact.eligible is None else arm_set(design, fact.eligible)
        available = state.available(eligible)
        try:
            require_recruiting(state)
            require_listed(design, eligible)
            require_arms(state, fact.site, available)
        except Refused as refusal:
            return self._report(seq, "draw", f"Nobody should have been drawn. {refusal}")
        if fact.site in state.suspended or state.look_due(at):
            self._report(seq, "draw", "The site was suspended, or a look that was due was not taken first.")
        if design.masking == "kit" and fact.kit != state.stock.choose(fact.site, fact.arm, ticket(link, b"kit")):
            self._report(seq, "kit", "The kit is not the one that the link chooses for this arm.")

        look = state.look if method == "adaptive" else None
        if look and look.seq in self._looks.false_tallies:
            return self._report(seq, "tally", f"The draw rests on the false tallies of event {look.seq}.")
        shared = _Shared(design, method, look.groups if look else None, state.draws())
        if len(self._seqs) >= BATCH or not shared.is_as(self._shared):
            self.flush()
            self._shared = shared
        earlier = look.decided.get(available) if look else None
        if not (earlier and _same_weighing(earlier, draw)):
            if not self._well_formed(design, draw, look, available):
                return self._report(
                    seq, "weight", "The draw does not log the weights and look that its rule calls for."
                )
            if look:
                look.decided[available] = draw
            inputs = look or balance_inputs(
                state, state.balance.stratum(fact.site, fact.strata, eligible), available, link
            )
            self._unweighed.append(_Queued(seq, draw, available, inputs))
        self._seqs.append(seq)
        self._rows.append([ticket(link), design.arms.index(fact.arm), *draw.weights])
        return None

    def flush(self) -> None:
        unweighed, seqs, rows = self._unweighed, self._seqs, np.array(self._rows)
        self._unweighed, self._seqs, self._rows = [], [], []
        if seqs and self._shared:
            with surviving(self._report, seqs[0]):
                if unweighed:
                    self._check_weights(self._shared, unweighed)
                self._check_arms(self._shared.design, seqs, rows)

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

    @staticmethod
    def _well_formed(design: Design, draw: ev.Draw, look: Look | None, available: ArmSet) -> bool:
        weights = draw.weights
        if not are_parts(design, weights) or sum(weights) != PPB:
            return False
        restricted = available.bit_count() < len(weights)
        if restricted and any(weight and not available >> arm & 1 for arm, weight in enumerate(weights)):
            return False
        if look is None:
            return draw.look is None and draw.probabilities is None and not draw.notes
        return draw.look == look.seq and are_probabilities(design, draw.probabilities)

    def _check_weights(self, shared: _Shared, queue: list[_Queued]) -> None:
        available = [queued.available for queued in queue]
        if shared.groups:
            due = self._adaptive_weights(shared, shared.groups, queue)
        else:
            due = balanced_weights(shared.design, shared.method, np.array([q.inputs for q in queue]), available)
        logged = np.array([queued.draw.weights for queued in queue])
        for row in np.flatnonzero(np.abs(logged - due).max(-1) > WEIGHT_PARTS).tolist():
            message = f"The weights are logged as {logged[row].tolist()}, but the rule gives {due[row].tolist()}."
            self._report(queue[row].seq, "weight", message)

    def _adaptive_weights(self, shared: _Shared, groups: list[ArmSet], queue: list[_Queued]) -> Integers:
        looks = [queued.inputs for queued in queue if isinstance(queued.inputs, Look)]
        logged = [queued.draw.probabilities or {} for queued in queue]
        available = [queued.available for queued in queue]
        evidence = evidence_of(shared.design, groups, [look.tallies for look in looks], shared.draws)
        # The look's own probabilities were checked with the look.
        fresh = [r for r, look in enumerate(looks) if (available[r], logged[r]) != (look.open, look.probabilities)]
        if fresh:
            arms = to_mask(shared.design, [available[row] for row in fresh])
            wrong = false_probabilities(evidence.rows(np.array(fresh)), [logged[row] for row in fresh], arms)
            for index, message in wrong.items():
                self._report(queue[fresh[index]].seq, "probability", message)
        weighing = adaptive_weights(evidence, logged, available, [look.enrolled for look in looks])
        for queued, *taken in zip(queue, weighing.fell_back.tolist(), weighing.relaxed.tolist(), strict=True):
            if (queued.draw.notes or any(taken)) and queued.draw.notes != notes_of(*taken):
                self._report(queued.seq, "weight", "The draw's notes do not say what the rule did.")
        return weighing.weights


def _same_weighing(one: ev.Draw, other: ev.Draw) -> bool:
    return (
        one.weights == other.weights
        and one.probabilities == other.probabilities
        and one.look == other.look
        and one.notes == other.notes
    )
