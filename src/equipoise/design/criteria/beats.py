"""The criteria that an arm beats the control, or a fixed value."""

import math
from typing import TYPE_CHECKING

from equipoise.arrays import Floats, Mask
from equipoise.design.criteria.base import Criterion, Margin, Question, margin_of
from equipoise.design.criteria.ranks import TIE
from equipoise.design.phrases import number
from equipoise.design.problems import Problems
from equipoise.design.targets import Target

if TYPE_CHECKING:
    from equipoise.design.model import Design, StoppingRule
    from equipoise.models.seam import Posterior


class BeatsControl(Criterion):
    keys = ("margin", "margin_ratio")

    def probability(self, posterior: "Posterior", question: Question) -> Floats:
        assert question.control is not None
        return posterior.beats_control(question.control, margin_of(question.rule), question.among, question.scope)

    def event_in_words(self, design: "Design", rule: "StoppingRule", subject: str) -> str:
        return beats_control_in_words(design, design.target_of(rule), margin_of(rule))

    def holds(self, design: "Design", rule: "StoppingRule", benefit: Floats) -> Mask:
        holds: Mask = benefit - benefit[..., design.control_index, None] > true_margin(rule) + TIE
        return holds

    def compares(self, design: "Design", rule: "StoppingRule") -> str:
        return "control"

    def problems(self, key: str, design: "Design", rule: "StoppingRule") -> Problems:
        if design.control is None:
            yield f"{key}.when: needs a control; name one with control = ... at the top of the file"


class BeatsValue(Criterion):
    keys = ("value",)

    def probability(self, posterior: "Posterior", question: Question) -> Floats:
        return posterior.beats_value(question.rule.value or 0.0, question.among, question.scope)

    def event_in_words(self, design: "Design", rule: "StoppingRule", subject: str) -> str:
        return beats_value_in_words(subject, design.target_of(rule), rule.value or 0.0)

    def holds(self, design: "Design", rule: "StoppingRule", benefit: Floats) -> Mask:
        return benefit > (rule.value or 0.0) * (1 if design.target_of(rule).higher else -1) + TIE

    def compares(self, design: "Design", rule: "StoppingRule") -> str:
        return "nothing"


def true_margin(rule: "StoppingRule") -> float:
    """The rule's margin, on the scale of the benefit that `Criterion.holds` is given."""
    return math.log(rule.margin_ratio) if rule.margin_ratio else rule.margin or 0.0


def ratio_name(target: Target) -> str:
    return "hazard ratio" if target.time_to_event else "odds ratio"


def beats_value_in_words(subject: str, target: Target, value: float) -> str:
    side = "above" if target.higher else "below"
    return f"{subject} has a {target.parameter_in_words} {side} {target.level_in_words(value)}"


def beats_control_in_words(design: "Design", target: Target, margin: Margin) -> str:
    if margin.is_ratio:
        lowers = target.higher == bool(target.time_to_event)
        side = f"below {number(1 / margin.amount, 4)}" if lowers else f"above {number(margin.amount)}"
        return f"an arm's {ratio_name(target)} for {target.name} against {design.control} is {side}"
    better, worse = ("higher", "lower") if target.higher else ("lower", "higher")
    start = f"an arm's {target.parameter_in_words} is"
    if margin.amount < 0:
        return f"{start} no more than {target.difference_in_words(-margin.amount)} {worse} than {design.control}'s"
    by = f" by more than {target.difference_in_words(margin.amount)}" if margin.amount else ""
    return f"{start} {better} than {design.control}'s{by}"
