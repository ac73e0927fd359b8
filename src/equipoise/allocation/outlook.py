"""How the rest of a trial would be recruited, for a predictive probability."""

import numpy as np

from equipoise.arrays import Floats, Integers
from equipoise.design import Design


def predicted_targets(design: Design) -> set[str]:
    return {design.target_of(rule).name for rule in design.stopping if rule.horizon}


def to_recruit(design: Design, assigned: Floats | Integers, weights: Floats | Integers) -> Floats:
    """[B, subgroup, arm]: the places left, split as the subgroups have come so far and by the weights in force.

    Both arguments are [B, subgroup, arm]. An arm that can no longer be drawn has a weight of zero, and gets
    no places. Any other has a positive weight, however small.
    """
    total = weights.sum(-1, keepdims=True)
    arrivals = (assigned.sum(-1, keepdims=True) + 1) * (total > 0)
    shares = arrivals / np.maximum(arrivals.sum(1, keepdims=True), 1) * weights / np.maximum(total, 1e-300)
    places: Floats = np.maximum(design.max_participants - assigned.sum((1, 2), keepdims=True), 0) * shares
    if design.allocation.max_per_arm:
        room = np.maximum(np.array(design.max_per_arm) - assigned.sum(1, keepdims=True), 0)
        places *= np.minimum(room / np.maximum(places.sum(1, keepdims=True), 1e-9), 1)
    return places
