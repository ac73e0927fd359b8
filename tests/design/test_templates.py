"""The templates state a type I error, and hold it when outcomes drift."""

import math

import pytest

from equipoise import simulate
from equipoise.design import KINDS, parse_design, template
from equipoise.simulation import Scenario
from equipoise.simulation.variants import overruled

SIMULATED = [kind for kind in KINDS if kind != "external"]
STATED = 0.025

DRIFTING_NULLS = {
    "response": (0.3, 0.25),
    "toxicity": (0.15, -0.1),
    "pain": ({"mean": 55, "sd": 20}, -15),
    "recovery": ([0.2, 0.15, 0.25, 0.4], 1.0),
    "death": ({"median": 280}, -0.7),
}
"""For each outcome: what is true of every arm at the start, and how much it improves during recruitment."""


def drifting_null(design, shape="line"):
    return Scenario(
        name=f"null with a {shape}",
        truth={name: dict.fromkeys(design.arms, DRIFTING_NULLS[name][0]) for name in design.outcomes},
        drift={name: {"change": DRIFTING_NULLS[name][1], "shape": shape} for name in design.outcomes},
        accrual_per_day=1,
    )


@pytest.mark.parametrize("kind", SIMULATED)
def test_a_template_states_its_type_i_error_and_adjusts_for_time_if_it_adapts(kind):
    design = parse_design(template(kind))
    (stated,) = (line for line in template(kind).splitlines() if line.startswith("# Type I error"))
    assert f" {100 * STATED}%" in stated
    assert design.target.adjusts_for_time == design.allocation.adaptive


@pytest.mark.campaign
@pytest.mark.parametrize("shape", ["line", "step"])
@pytest.mark.parametrize("kind", SIMULATED)
def test_a_template_holds_its_type_i_error_under_drift_whatever_the_committee_does(kind, shape):
    design, reps = parse_design(template(kind)), 4000
    variants = [overruled(design), design]
    for result in simulate(variants, drifting_null(design, shape), reps, seed=1).results:
        assert 0.002 < result.prob_win <= STATED + 3 * math.sqrt(STATED * (1 - STATED) / reps)
        assert result.failed_looks <= 0.01 * reps
