"""One stopping rule at one look: the probabilities that it tests, and the arms that it acts on."""

import numpy as np

from equipoise.allocation.evidence import Evidence, by_control
from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.design import Design, StoppingRule
from equipoise.design.criteria.base import Question
from equipoise.design.model import MIN_REPORTED
from equipoise.models.seam import Posterior, Scope
from equipoise.models.tallies import concurrent_groups
from equipoise.versions import Algorithm


def subgroups_judged(design: Design, rule: StoppingRule) -> list[int | None]:
    """The subgroups that the rule judges one by one, or [None] if it gives one verdict on them all."""
    return list(range(len(design.subgroups))) if design.by_subgroup(rule) else [None]


def rule_probabilities(
    design: Design, rule: StoppingRule, posterior: Posterior, subgroup: int | None, among: Mask, control: Integers
) -> Floats:
    """[B, arm]: what the rule tests, where the open arms are `among`[B, arm]."""
    scope = Scope(subgroup, concurrent=rule.controls != "all")

    def ask(some: Posterior, arms: Mask, their_control: int | None) -> Floats:
        return rule.criterion.probability(some, Question(design, rule, arms, their_control, scope))

    return by_control(posterior, among, control, ask)


def judged_arms(design: Design, algorithm: Algorithm, rule: StoppingRule, among: Mask, control: Integers) -> Mask:
    """[B, arm]: those of the open arms that the rule judges."""
    if rule.when == "beats_value" and not (rule.arms or algorithm.value_rules_spare_control):
        rule = rule.model_copy(update={"arms": design.arms})
    controls = [*design.arms, None]
    by_arm = np.zeros((len(controls), len(design.arms)), bool)
    for arm in np.unique(control).tolist() if (control != control[0]).any() else control[:1].tolist():
        judged = design.judged_arms(rule, controls[arm])
        by_arm[arm] = [name in judged for name in design.arms]
    judging: Mask = among & take(by_arm, control)
    return judging


def has_enough_outcomes(
    evidence: Evidence, rule: StoppingRule, subgroup: int | None, rows: Integers, among: Mask, control: Integers
) -> Mask:
    """[row, arm]: whether the arm has the `min_observed` outcomes that an efficacy verdict needs.

    A rule that drops or stops on a target other than the allocation's is a safety rule, and needs no minimum.
    """
    design, groups = evidence.design, evidence.data.groups
    target, least = design.target_of(rule), design.allocation.min_observed
    if not least or not (target is design.target or rule.wins):
        return np.ones_like(among)
    used = None
    compares = rule.criterion.compares(design, rule)
    concurrent = rule.controls != "all" and compares != "nothing" and evidence.models[target.name].follows_outcomes
    if concurrent and evidence.algorithm.counts_outcomes_used and not groups.all():
        used = np.zeros((len(evidence.data.enrolled), len(groups)), bool)
        used[rows] = groups.T[control] if compares == "control" else concurrent_groups(groups, among)
    enough: Mask = take(evidence.observed(target, subgroup, used), rows) >= least
    return enough


def qualifying_arms(design: Design, rule: StoppingRule, parts: Integers, crossed: Mask, judged: Mask) -> Mask:
    """[B, arm]: the arms that the verdict is about, of those that `crossed` the bound. Only one can be promoted."""
    if rule.needs == "all":
        if rule.wins and rule.arms:  # a win that needs these arms is lost when one of them closes
            judged = np.isin(design.arms, rule.arms)
        qualifying: Mask = crossed & (crossed == judged).all(-1, keepdims=True)
        return qualifying
    if rule.then == "promote":
        return np.asarray(crossed & (np.arange(crossed.shape[1]) == np.where(crossed, parts, -1).argmax(-1)[:, None]))
    return crossed


def binds(evidence: Evidence, rule: StoppingRule, rows: Integers) -> Mask:
    """[row]: whether the verdict acts at once. It waits for the committee if too few outcomes have been reported."""
    allocation, reported = evidence.design.allocation, evidence.data.reported
    target = evidence.design.target_of(rule).name
    least = allocation.min_reported
    if least is None:
        least = MIN_REPORTED if evidence.algorithm.needs_reported_outcomes else 0.0
    if not allocation.binding or reported is None or not evidence.models[target].follows_outcomes:
        return np.full(len(rows), bool(allocation.binding))
    enough: Mask = reported[target][rows] >= least
    return enough
