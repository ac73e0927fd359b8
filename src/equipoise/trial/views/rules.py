"""The stopping rules as a committee reads them: what each would test now, what it tested before, and the verdicts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct

from equipoise.allocation import stopping
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import PPB
from equipoise.allocation.schedule import counter_of
from equipoise.allocation.status import ArmStatus
from equipoise.arrays import Integers, Mask
from equipoise.design import Design, StoppingRule, describe_rule
from equipoise.trial import events as ev
from equipoise.trial.state.arms import ArmSet, arm_names, from_mask, to_mask
from equipoise.trial.state.looks import RuleLook, bounds_at
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.state.verdicts import Decision, TrialArms, Verdict, VerdictStatus
from equipoise.trial.views.summary import numbers
from equipoise.versions import Algorithm

TOO_FEW_REPORTED = (
    "Too few of the outcomes that are due had been reported for this verdict to act by itself, so it waits for the "
    "committee. Outcomes that are reported first can differ from the rest."
)


class RuleReport(Struct, frozen=True, kw_only=True):
    """The rule acts on an arm whose probability is on this `side` of the `bound`, at a look where it runs."""

    rule: int
    in_words: str
    subgroup: str | None
    side: str
    bound: float
    probabilities: dict[str, float | None]


class RulePoint(Struct, frozen=True):
    seq: int
    at: datetime
    participants: int
    bound: float
    probabilities: dict[str, float]


class RuleHistory(Struct, frozen=True):
    """What one rule logged at each look. A rule that an amendment changed has a history of its own."""

    rule: int
    in_words: str
    side: str
    subgroup: str | None
    looks: list[RulePoint]


class VerdictReport(Struct, frozen=True, kw_only=True):
    id: int
    seq: int
    rule: int
    rule_in_words: str
    then: str
    arms: list[str]
    final: bool
    fate: VerdictStatus
    subgroup: str | None
    probabilities: dict[str, float]
    bound: float
    why_waiting: str | None
    decision: Decision | None


def verdict_report(verdict: Verdict) -> VerdictReport:
    design, arms = verdict.design, arm_names(verdict.design, verdict.arms)
    return VerdictReport(
        id=verdict.id,
        seq=verdict.seq,
        rule=verdict.rule_number,
        rule_in_words=describe_rule(design, verdict.rule),
        then=verdict.rule.then,
        arms=arms,
        final=verdict.final,
        fate=verdict.fate,
        subgroup=verdict.subgroup,
        probabilities={arm: verdict.probabilities[design.arms.index(arm)] / PPB for arm in arms},
        bound=verdict.bound / PPB,
        why_waiting=TOO_FEW_REPORTED if verdict.too_few_reported else None,
        decision=verdict.decision,
    )


def rule_reports(state: TrialState, evidence: Evidence, just_taken: RuleLook | None) -> Iterator[RuleReport]:
    """Each rule's probabilities on the outcomes that count. A rule that ran at `just_taken` shows what it logged."""
    design, looks = state.design, state.looks
    status = looks.arms.row
    logged = {(check.rule, check.subgroup): check for check in (just_taken.checks if just_taken else ())}
    for number, rule in enumerate(design.stopping, 1):
        posterior = evidence.posterior(design.target_of(rule))
        for subgroup in stopping.subgroups_judged(design, rule):
            level = None if subgroup is None else design.subgroups[subgroup]
            among = status.undecided(subgroup)
            if not among.any():
                among = to_mask(design, [looks.open]) if subgroup is None else status.open[:, subgroup]
            found: Sequence[float | None] = [None] * len(design.arms)
            bound = _next_bound(state, rule)
            if just_taken and (check := logged.get((number, level))):
                found, bound = [part / PPB for part in check.probabilities], _bounds(state, just_taken)[number - 1]
                among = among | (np.array(check.probabilities) > 0)
            elif posterior and among.sum() > 1 and (evidence.data.outlook or not rule.horizon):
                found = numbers(stopping.rule_probabilities(design, rule, posterior, subgroup, among, status.control))
            yield RuleReport(
                rule=number,
                in_words=describe_rule(design, rule),
                subgroup=level,
                side=_side(rule),
                bound=bound,
                probabilities=_of_arms(design, _shown(design, state.algorithm, rule, among, status.control), found),
            )


def rule_history(state: TrialState) -> list[RuleHistory]:
    """Where a verdict started the rules over at a look, each arm shows the last probability that it was tested on."""
    histories: dict[tuple[int, str, str | None], RuleHistory] = {}
    words: dict[tuple[int, int], str] = {}
    enacted: defaultdict[int, list[Verdict]] = defaultdict(list)
    for verdict in state.looks.verdicts:
        if verdict.design.allocation.binding and not verdict.too_few_reported:
            enacted[verdict.seq].append(verdict)
    for look in state.looks.rule_looks:
        design, bounds = look.arms.design, _bounds(state, look) if look.checks else []
        for check, status in _checks_with_status(look, enacted.get(look.seq, [])):
            rule = design.stopping[check.rule - 1]
            if (id(design), check.rule) not in words:
                words[id(design), check.rule] = describe_rule(design, rule)
            key = check.rule, words[id(design), check.rule], check.subgroup
            points = histories.setdefault(key, RuleHistory(*key[:2], _side(rule), check.subgroup, [])).looks
            if not points or points[-1].seq != look.seq:
                points.append(RulePoint(look.seq, look.at, look.enrolled, bounds[check.rule - 1], {}))
            subgroup = None if check.subgroup is None else design.subgroups.index(check.subgroup)
            for arm in sorted(_shown(design, state.algorithm, rule, status.undecided(subgroup), status.control)):
                points[-1].probabilities[design.arms[arm]] = check.probabilities[arm] / PPB
    return list(histories.values())


def _checks_with_status(look: RuleLook, enacted: list[Verdict]) -> Iterator[tuple[ev.Check, ArmStatus]]:
    """Each check, with the arms' status when it was made. It logs a zero for an arm that the look had closed."""
    arms = look.arms
    if look.cause == "final":
        arms = TrialArms.of(arms.design, arms.row.for_final_look())
    for check in look.checks:
        yield check, arms.row
        tested = check.rule, check.subgroup, tuple(check.probabilities)
        for verdict in enacted:
            if (verdict.rule_number, verdict.subgroup, verdict.probabilities) == tested:
                arms = arms.enacting(verdict)


def _shown(design: Design, algorithm: Algorithm, rule: StoppingRule, among: Mask, control: Integers) -> ArmSet:
    """The arms that the rule judges, and any others that it ranks them against."""
    arms = among if rule.criterion.ranks_arms else stopping.judged_arms(design, algorithm, rule, among, control)
    return from_mask(arms[0])


def _bounds(state: TrialState, look: RuleLook) -> list[float]:
    bounds: list[float] = (
        bounds_at(look.arms.design, state.looks.cache, look.cause, look.seen, look.counts) / PPB
    ).tolist()
    return bounds


def _next_bound(state: TrialState, rule: StoppingRule) -> float:
    seen = state.looks.schedule.seen[counter_of(state.design, rule)]
    ahead = [place for place, count in enumerate(rule.looks or ()) if count > seen]
    return rule.bound(ahead[0] if ahead and not state.looks.final_at else -1)


def _side(rule: StoppingRule) -> str:
    return "below" if rule.above is None else "above"


def _of_arms(design: Design, arms: ArmSet, values: Sequence[float | None]) -> dict[str, float | None]:
    return {arm: values[design.arms.index(arm)] for arm in arm_names(design, arms)}
