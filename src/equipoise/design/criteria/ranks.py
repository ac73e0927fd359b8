"""The criteria that an arm is the best, or the worst, of the open arms."""

from typing import TYPE_CHECKING

import numpy as np

from equipoise.arrays import Floats, Mask
from equipoise.design.criteria.base import Criterion, Question

if TYPE_CHECKING:
    from equipoise.design.model import Design, StoppingRule
    from equipoise.models.seam import Posterior

TIE = 1e-9


class Best(Criterion):
    ranks_arms = True

    def probability(self, posterior: "Posterior", question: Question) -> Floats:
        return posterior.best(question.among, question.scope)

    def event_in_words(self, design: "Design", rule: "StoppingRule", subject: str) -> str:
        return f"{subject} is the best of the open arms on {design.target_of(rule).name}"

    def holds(self, design: "Design", rule: "StoppingRule", benefit: Floats) -> Mask:
        return _leads(benefit)


class Worst(Criterion):
    ranks_arms = True
    favourable = False

    def probability(self, posterior: "Posterior", question: Question) -> Floats:
        return posterior.worst(question.among, question.scope)

    def event_in_words(self, design: "Design", rule: "StoppingRule", subject: str) -> str:
        return f"{subject} is the worst of the open arms on {design.target_of(rule).name}"

    def holds(self, design: "Design", rule: "StoppingRule", benefit: Floats) -> Mask:
        return _leads(-benefit)


def _leads(values: Floats) -> Mask:
    """Whether each arm is ahead of all the others. A tie does not count."""
    leads: Mask = values > np.sort(values, -1)[..., -2, None] + TIE
    return leads
