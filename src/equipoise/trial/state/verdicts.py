"""Verdicts, and what they have done to the trial: the open arms, the winners, and whether it is concluded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Literal

import numpy as np

from equipoise.allocation.evidence import Evidence
from equipoise.allocation.stopping import Standing, Verdicts, enact, may_be_judged
from equipoise.design import Design, StoppingRule
from equipoise.trial.events import Verdict
from equipoise.trial.state.arms import ArmSet, arm_set, from_mask, to_mask

VerdictStatus = Literal["binding", "waiting", "accepted", "overruled", "lapsed"]


@dataclass(frozen=True)
class Ruling:
    """A verdict as the committee sees it. A drop is one ruling for each arm, to be decided by itself."""

    id: int
    seq: int
    design: Design
    rule_number: int
    arms: ArmSet
    may_win: ArmSet
    final: bool
    fate: VerdictStatus

    @property
    def rule(self) -> StoppingRule:
        return self.design.stopping[self.rule_number - 1]


@dataclass(frozen=True)
class ArmStatus:
    open: ArmSet
    won: ArmSet = 0
    concluded: bool = False
    rulings: tuple[Ruling, ...] = ()

    def after_verdict(self, evidence: Evidence, seq: int, verdict: Verdict, *, final: bool) -> "ArmStatus":
        design, course = evidence.design, self
        rule = design.stopping[verdict.rule - 1]
        may_win = from_mask(may_be_judged(evidence, rule)[0])
        fate: VerdictStatus = "binding" if design.allocation.binding else "waiting"
        waiting = [(r.rule, r.arms, r.final) for r in self.rulings if r.fate == "waiting"]
        for names in [[arm] for arm in verdict.arms] if rule.then == "drop" else [verdict.arms]:
            arms = arm_set(design, names)
            if fate == "binding" or (rule, arms, final) not in waiting:
                ruling = Ruling(len(course.rulings) + 1, seq, design, verdict.rule, arms, may_win, final, fate)
                course = replace(course, rulings=(*course.rulings, ruling))
        return course._enacting(design, rule, arm_set(design, verdict.arms), may_win) if fate == "binding" else course

    def after_decision(self, design: Design, ruling_id: int, *, accepted: bool) -> "ArmStatus":
        ruling = self.rulings[ruling_id - 1]
        if ruling.id != ruling_id or ruling.fate != "waiting":
            raise ValueError("the verdict was not waiting")
        decided = replace(ruling, fate="accepted" if accepted else "overruled")
        course = replace(self, rulings=tuple(decided if r is ruling else r for r in self.rulings))
        if not accepted:
            return course
        doomed = reduce(or_, (r.arms for r in course.rulings if r.fate == "waiting" and r.rule.then == "drop"), 0)
        course = course._enacting(design, ruling.rule, ruling.arms, ruling.may_win & ~doomed)
        return course.lapsing(lambda r: course.concluded or bool(r.arms & ~course.open))

    def amended(self, open_arms: ArmSet) -> "ArmStatus":
        """Which arm is best is a new question once the arms have changed."""
        changed = open_arms != self.open
        course = replace(self, open=open_arms)
        return course.lapsing(lambda r: bool(r.arms & ~open_arms) or (changed and r.rule.when == "best"))

    def lapsing(self, overtaken: Callable[[Ruling], bool]) -> "ArmStatus":
        """A waiting verdict that events have overtaken can no longer be accepted."""
        rulings = (replace(r, fate="lapsed") if r.fate == "waiting" and overtaken(r) else r for r in self.rulings)
        return replace(self, rulings=tuple(rulings))

    def reopened(self, before_final: "ArmStatus") -> "ArmStatus":
        """The final look's verdicts stay on record, and no longer hold."""
        lapsed = tuple(replace(r, fate="lapsed") if r.final else r for r in self.rulings)
        return replace(before_final, rulings=lapsed)

    def _enacting(self, design: Design, rule: StoppingRule, arms: ArmSet, may_win: ArmSet) -> "ArmStatus":
        standing = Standing(to_mask(design, [self.open]), to_mask(design, [self.won]), np.array([self.concluded]))
        enact(rule, Verdicts(0, np.array([0]), to_mask(design, [arms])), standing, to_mask(design, [may_win]))
        return ArmStatus(from_mask(standing.open[0]), from_mask(standing.won[0]), bool(standing.ended[0]), self.rulings)
