"""What became of everyone who was randomized, for a CONSORT flow diagram."""

import numpy as np

from equipoise.analysis.data import FinalData
from equipoise.analysis.history import History
from equipoise.analysis.results import ArmFlow, Flow
from equipoise.trial.state.tallies import is_reported


def participant_flow(history: History, data: FinalData) -> Flow:
    state, target = history.state, data.target
    arms = [ArmFlow() for _ in state.design.arms]
    for each, due, analysed in zip(
        history.participants, data.due.tolist(), (~np.isnan(data.scores)).tolist(), strict=True
    ):
        if not each.counts:
            continue
        arm = arms[each.arm]
        arm.allocated += 1
        arm.imported += each.source == "imported"
        arm.by_hand += each.source == "manual"
        if each.flags:
            arm.withdrawn += "withdrawn" in each.flags
            arm.in_error += "in_error" in each.flags
            arm.unblinded += "unblinded" in each.flags
        if analysed:
            arm.analysed += 1
            arm.imputed += None in map(each.values.get, target.components)
        elif due and (state.closed or (is_reported(target, each.values) and target.observe(each.values) is None)):
            arm.missing += 1
        else:
            arm.in_follow_up += 1
    randomized = len(history.participants)
    return Flow(randomized, randomized - state.enrolled, dict(zip(state.design.arms, arms, strict=True)))
