"""A look as later decisions use it, and the way from logged tallies to the stages' arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from equipoise.allocation.evidence import Evidence
from equipoise.design import Design
from equipoise.stats import JointDraws
from equipoise.trial.events import Draw
from equipoise.trial.state.arms import ArmSet, to_mask
from equipoise.trial.state.tallies import TallySnapshot


@dataclass(slots=True)
class Look:
    """`open` holds the arms that its `probabilities` run over, after any binding verdict."""

    seq: int
    at: datetime
    enrolled: int
    groups: list[ArmSet]
    tallies: TallySnapshot
    open: ArmSet
    probabilities: dict[str, list[int]] | None
    decided: dict[ArmSet, Draw] = field(default_factory=dict, compare=False)
    """Spares the work for the next participant with the same available arms."""


def evidence_of(
    design: Design, groups: list[ArmSet], tallies: Sequence[TallySnapshot], draws: JointDraws | None
) -> Evidence:
    """One row for each of `tallies`."""
    arrays = {}
    for name in design.targets:  # flattened first, since NumPy is slow to find the shape of nested lists
        cells = [cell for tally in tallies for group in tally[name] for arm in group for cell in arm]
        arrays[name] = np.fromiter(cells, float).reshape(len(tallies), len(groups), len(design.arms), -1)
    return Evidence(design, to_mask(design, groups), arrays, {} if draws is None else {design.target.name: draws})
