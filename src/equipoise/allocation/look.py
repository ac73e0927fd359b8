"""One look at the data. The live trial, the audit, the simulator and every preview all call `evaluate_look`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from equipoise.allocation import adaptive, stopping
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import FAILED, to_ppb
from equipoise.allocation.schedule import NOT_DUE
from equipoise.allocation.status import ArmStatus, Verdicts
from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.models.seam import Posterior


class Computed(NamedTuple):
    """Probabilities[row, arm] for some `rows` of a batch, whose open arms are `among`[row, arm]."""

    purpose: int | str
    """The index of a stopping rule, or a kind of probability that the allocation rule uses."""
    subgroup: int | None
    rows: Integers
    among: Mask
    probabilities: Floats
    posterior: Posterior


ProbabilitySource = Callable[[Computed], Integers]
"""Gives the parts per billion that the look goes on with. An audit answers with those that were logged."""


def rounded(computed: Computed) -> Integers:
    return to_ppb(computed.probabilities)


class Check(NamedTuple):
    """A stopping rule was tested on parts[row, arm] in some `rows` of the batch."""

    rule: int
    subgroup: int | None
    rows: Integers
    parts: Integers


@dataclass
class LookResult:
    """What a batch of looks found.

    In a row that has `failed`, an integral missed its accuracy. Its status is unchanged, and its results are void.
    """

    evidence: Evidence
    status: ArmStatus
    failed: Mask
    checks: list[Check] = field(default_factory=list)
    verdicts: list[Verdicts] = field(default_factory=list)
    probabilities: dict[int, tuple[Integers, adaptive.Probabilities]] = field(default_factory=dict)
    """By subgroup: the rows that have the allocation rule's probabilities, and those over their open arms."""

    def weights(self, subgroup: int, eligible: Mask | None = None) -> tuple[Integers, Integers]:
        """The rows that have probabilities, and their weights[row, arm] among the `eligible`[B, arm] arms.

        A row whose probabilities over the restricted arms cannot be integrated has FAILED for its weights.
        """
        rows, parts = self.probabilities[subgroup]
        available, control = take(self.status.open[:, subgroup], rows), self.status.control[rows]
        if eligible is not None:
            available = available & take(eligible, rows)
            parts = adaptive.probabilities(self.evidence, subgroup, rows, available, control)
        return rows, adaptive.weigh(self.evidence, subgroup, rows, available, control, parts).weights


def evaluate_look(
    evidence: Evidence,
    status: ArmStatus,
    bounds: Integers,
    *,
    final: bool = False,
    source: ProbabilitySource = rounded,
    draws_only: bool = False,
) -> LookResult:
    """Run the stopping rules that are due at bounds[B, rule], and find the probabilities of the arms that remain.

    With `draws_only`, probabilities that no later draw can use are left out.
    """
    result = LookResult(evidence, status.for_final_look() if final else status.copy(), np.zeros(len(bounds), bool))
    starting = np.ones(len(bounds), bool)
    while evidence.design.stopping and starting.any():
        starting = _run_rules(result, bounds, starting, source)
    design = evidence.design
    if design.allocation.adaptive and not (final and draws_only) and evidence.posterior(design.target):
        for subgroup in range(len(design.subgroups)):
            _find_probabilities(result, subgroup, source, draws_only)
    if result.failed.any():
        failed = np.flatnonzero(result.failed)
        result.status.set_rows(failed, status.rows(failed))
    return result


def _run_rules(result: LookResult, bounds: Integers, running: Mask, source: ProbabilitySource) -> Mask:
    """Run the rules in file order, until a binding verdict acts. Returns the rows that must then start over."""
    design, changed = result.evidence.design, np.zeros_like(running)
    for index, rule in enumerate(design.stopping):
        due = running & (bounds[:, index] != NOT_DUE)
        if not due.any() or not result.evidence.posterior(design.target_of(rule)):
            continue
        for subgroup in stopping.subgroups_judged(design, rule):
            among = result.status.undecided(subgroup)
            rows = np.flatnonzero(due & ~result.failed & ~changed & among.any(-1))
            if not len(rows):
                continue
            for verdicts in _test(result, index, subgroup, rows, take(among, rows), bounds[rows, index], source):
                result.verdicts.append(verdicts)
                if verdicts.binding:
                    result.status.enact(rule, verdicts)
                    changed[verdicts.rows] = True
    return changed


def _test(
    result: LookResult,
    index: int,
    subgroup: int | None,
    rows: Integers,
    among: Mask,
    bound: Integers,
    source: ProbabilitySource,
) -> list[Verdicts]:
    """Test one rule in one subgroup. Its verdicts depend only on the integers that `source` gives."""
    evidence, control = result.evidence, result.status.control[rows]
    rule = evidence.design.stopping[index]
    posterior = evidence.posterior_in(evidence.design.target_of(rule), rows)
    found = stopping.rule_probabilities(evidence.design, rule, posterior, subgroup, among, control)
    parts = source(Computed(index, subgroup, rows, among, found, posterior))
    result.checks.append(Check(index, subgroup, rows, parts))
    failed = (parts == FAILED).any(-1)
    result.failed[rows[failed]] = True
    crossed = (parts < bound[:, None] if rule.above is None else parts > bound[:, None]) & among & ~failed[:, None]
    if not crossed.any():
        return []
    judged = stopping.judged_arms(evidence.design, evidence.algorithm, rule, among, control)
    enough = stopping.has_enough_outcomes(evidence, rule, subgroup, rows, among, control)
    arms = stopping.qualifying_arms(evidence.design, rule, parts, crossed & judged & enough, judged)
    acting, binds = arms.any(-1), stopping.binds(evidence, rule, rows)
    return [
        Verdicts(index, subgroup, rows[some], take(arms, some), take(enough, some), binding)
        for binding in (True, False)
        if len(some := np.flatnonzero(acting & (binds == binding)))
    ]


def _find_probabilities(result: LookResult, subgroup: int, source: ProbabilitySource, draws_only: bool) -> None:
    evidence, status = result.evidence, result.status
    open_arms = status.undecided(subgroup) if draws_only else status.open[:, subgroup]
    rows = np.flatnonzero((open_arms.sum(-1) > 1) & ~result.failed)
    if not len(rows):
        return
    design, among, control = evidence.design, take(open_arms, rows), status.control[rows]
    posterior = evidence.posterior_in(design.target, rows)
    parts = {}
    for kind in adaptive.probability_kinds(design):
        found = adaptive.probability(design, posterior, kind, subgroup, among, control)
        parts[kind] = source(Computed(kind, subgroup, rows, among, found, posterior))
        result.failed[rows[(parts[kind] == FAILED).any(-1)]] = True
    result.probabilities[subgroup] = rows, parts
