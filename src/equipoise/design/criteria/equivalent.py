"""The criterion that an arm is within a margin of the control.

With no control, it is that all open arms are within the margin of each other.
"""

from typing import TYPE_CHECKING

import numpy as np

from equipoise.arrays import Floats, Mask
from equipoise.design.criteria.base import Criterion, Question, margin_of
from equipoise.design.criteria.beats import ratio_name, true_margin
from equipoise.design.criteria.ranks import TIE
from equipoise.design.phrases import number
from equipoise.design.problems import Problems

if TYPE_CHECKING:
    from equipoise.design.model import Design, StoppingRule
    from equipoise.models.seam import Posterior


class Equivalent(Criterion):
    keys = ("margin", "margin_ratio")
    favourable = None

    def probability(self, posterior: "Posterior", question: Question) -> Floats:
        margin, among = margin_of(question.rule), question.among
        if question.control is None:
            return np.where(among, posterior.all_near(margin, among, question.scope)[..., None], 0.0)
        return posterior.near_control(question.control, margin, among, question.scope)

    def event_in_words(self, design: "Design", rule: "StoppingRule", subject: str) -> str:
        target = design.target_of(rule)
        what, margin = target.parameter_in_words, target.difference_in_words(rule.margin or 0.0)
        if rule.margin_ratio:
            what = f"effect on {target.name}"
            margin = f"a factor of {number(rule.margin_ratio)} in the {ratio_name(target)}"
        if design.control:
            return f"an arm's {what} is within {margin} of {design.control}'s"
        return f"the open arms differ in {what} by less than {margin}"

    def holds(self, design: "Design", rule: "StoppingRule", benefit: Floats) -> Mask:
        if design.control is None:
            gap = np.ptp(benefit, -1, keepdims=True) + np.zeros_like(benefit)
        else:
            gap = np.abs(benefit - benefit[..., design.control_index, None])
        holds: Mask = gap < true_margin(rule) - TIE
        return holds

    def compares(self, design: "Design", rule: "StoppingRule") -> str:
        return "control" if design.control else "open arms"

    def problems(self, key: str, design: "Design", rule: "StoppingRule") -> Problems:
        if rule.margin is not None and rule.margin <= 0:
            yield f"{key}.margin: must be above 0, the largest difference that counts as equivalent"
        if rule.margin_ratio is not None and rule.margin_ratio <= 1:
            yield f"{key}.margin_ratio: must be above 1, the largest ratio that counts as equivalent"
        if design.control is None and rule.then != "stop":
            yield f'{key}.then: with no control, equivalence is a verdict on all arms together; use "stop"'
