"""Small designs and evidence, for tests of the stages and of the simulator."""

from pathlib import Path

import numpy as np

from equipoise.allocation.evidence import Evidence
from equipoise.allocation.status import ArmStatus
from equipoise.allocation.stopping import rule_probabilities
from equipoise.design import Design
from equipoise.models.choice import models_of
from equipoise.models.dataset import LookData
from equipoise.versions import LATEST_ALGORITHM

EXAMPLES = Path(__file__).parents[2] / "examples"
BINARY = {"type": "binary", "better": "higher", "follow_up_days": 0, "prior": {"alpha": 1, "beta": 1}}
CONTINUOUS = BINARY | {
    "type": "continuous",
    "unit": "points",
    "range": [-100, 100],
    "prior": {"mean": 0, "n": 1, "sd": 2, "df": 3},
}
KNOWN_SD = CONTINUOUS | {"sd": 2, "prior": {"mean": 0, "sd": 5}}
ORDINAL = BINARY | {
    "type": "ordinal",
    "levels": ["poor", "fair", "good"],
    "scores": [0, 1, 3],
    "prior": {"alpha": 1},
}
BEST = {"rule": "best", "target": "y", "burn_in": 0, "update_every": 1, "min_share": 0}


def design(arms="ABC", outcome=BINARY, allocation=BEST, **keys):
    """One arm for each letter, and one outcome, `y`."""
    document = {
        "id": "test",
        "title": "A test",
        "arms": list(arms),
        "max_participants": 200,
        "masking": "open",
        "outcomes": {"y": outcome},
        "allocation": allocation,
    }
    return Design.model_validate(document | keys)


def evidence(design, tally, groups=None, models=None, algorithm=LATEST_ALGORITHM, **data):
    """From tally[arm, cell] or tally[B, arm, cell]; with `groups`, from tally[B, group, arm, cell]."""
    tally = np.array(tally, float, ndmin=3)
    if groups is None:
        groups, tally = np.ones((1, len(design.arms))), tally[:, None]
    groups, enrolled = np.array(groups, bool), np.zeros(len(tally), int)
    found = LookData(groups, np.zeros(len(groups), int), {"y": tally}, enrolled, **data)
    return Evidence(design, algorithm, models or models_of(design), found)


def controls(design, rows=1):
    return ArmStatus.at_start(design, rows).control


def answer(found, rule, among):
    """The probabilities that a stopping rule would test."""
    made = found.design
    return rule_probabilities(made, rule, found.posterior(made.target), None, among, controls(made, len(among)))


def everyone(design, rows=1):
    return np.ones((rows, len(design.arms)), bool)
