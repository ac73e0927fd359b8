"""The engine, driven one step at a time."""

import numpy as np
import pytest
from pytest import approx

from equipoise.allocation.ppb import PPB
from equipoise.simulation import Scenario
from equipoise.simulation.cohort import Cohort, random_tickets
from equipoise.simulation.population import draw_cohort
from equipoise.simulation.trials import NOBODY, Trials, balancing, run_to_end
from tests.allocation.designs import BEST, BINARY, KNOWN_SD, design

NO_RULES = np.zeros(0, int)


def started(made, arms, trials=3, **cohort):
    batch = Trials(made, Cohort(*random_tickets(made, np.random.default_rng(1), 60, trials), **cohort))
    for arm in arms:
        batch.give(made.arms.index(arm))
    return batch


def test_given_outcomes_can_be_corrected_retracted_and_flagged():
    """Beta(2, 1) beats Beta(1, 2) with a chance of 5/6, and Beta(1, 1) with one of 2/3."""
    batch = started(design("AB"), "AB")

    def weight_of_a():
        batch.look(NO_RULES)
        return batch.weights()[:, 0] / PPB

    batch.record("y", [0, 1], [1, 0])
    assert weight_of_a() == approx(5 / 6)
    batch.record("y", [1, 0], [1, 0])
    assert weight_of_a() == approx(1 / 6)
    batch.set_duplicate(0)
    assert (weight_of_a(), batch.enrolled.tolist()) == (approx(1 / 3), [1] * 3)
    batch.set_duplicate(0, False)
    batch.record("y", [1], [np.nan])
    assert (weight_of_a(), batch.enrolled.tolist()) == (approx(1 / 3), [2] * 3)


def test_corrected_measurements_leave_nothing_behind():
    batch = started(design("AB", KNOWN_SD), "AAB")
    batch.record("y", [0, 1, 2], [1, 90, 5])
    batch.record("y", [1], [3])
    assert batch.tallies["y"].cells[0, 0] == approx(np.array([[2, 2, 2], [1, 5, 0]]))


def test_a_duplicate_makes_room_in_the_burn_in_and_on_a_full_arm():
    batch = started(design("AB", allocation=BEST | {"burn_in": 4, "block_sizes": [2], "max_per_arm": {"A": 2}}), "AA")
    assert not batch.recruiting.any()
    batch.set_duplicate(0)
    batch.enrol(60)
    assert (batch.arms == 0).sum(0).tolist() == [3] * 3


def test_a_verdict_waits_for_its_time_and_the_weights_are_then_found_afresh():
    rule = {"when": "best", "below": 0.2, "then": "drop"}
    batch = started(design(allocation=BEST | {"binding": False}, stopping=[rule]), "AC")
    batch.record("y", [0, 1], [1, 0])
    batch.look(np.array([PPB // 5]), decided_at=np.array([[1], [2], [3]]))
    batch.decide([1, 1, 1])
    assert batch.weights() / PPB == approx(np.array([[2 / 3, 1 / 3, 0], *[[0.6, 0.3, 0.1]] * 2]))
    batch.decide([3, 3, 0], overruled=[0])
    batch.decide(3)
    assert batch.open[:, 2].tolist() == [False, True, False]


def test_a_closed_arm_gets_nobody_and_two_closed_arms_end_recruitment():
    batch = started(design(allocation={"rule": "fixed"}), "")
    batch.amend(closed=["A"])
    batch.enrol(30)
    batch.amend(closed=["B"])
    batch.enrol(60)
    assert (set(batch.arms[:30].ravel()), set(batch.arms[30:].ravel())) == ({1, 2}, {NOBODY})


@pytest.mark.parametrize("rule", [{"rule": "blocks", "block_sizes": [4, 8]}, {"rule": "minimization", "p": 0.8}])
def test_tabulated_weights_give_the_same_arms_as_the_stages(rule, monkeypatch):
    made = design(allocation=rule | {"ratio": [2, 1, 1]}, strata={"age": ["young", "old"]}, eligibility=[["A", "C"]])
    age, restriction = np.random.default_rng(2).integers(2, size=(2, 60, 50))

    def arms():
        batch = started(made, "B", 50, levels=(age,), groups=restriction)
        batch.enrol(np.arange(50))
        batch.amend(closed=["B"])
        batch.enrol(60)
        return batch.arms.tolist()

    tabulated = arms()
    monkeypatch.setattr(balancing, "LARGEST_TABLE", 0)
    assert tabulated == arms()


def test_a_trial_can_be_run_on_from_its_middle():
    made = design("AB", allocation=BEST | {"update_every": 50})
    scenario = Scenario(name="s", truth={"y": {"A": 0, "B": 1}})
    batch = Trials(made, draw_cohort(made, scenario, 5, np.random.default_rng(1)))
    for place in range(70):
        batch.give(place % 2)
    assert (run_to_end(batch).arms == 0).sum(0).tolist() == [35] * 5


def test_a_waiting_verdict_lapses_when_the_same_look_replaces_the_control():
    """C is worse than A on z, but no worse than B, which the look makes the control."""
    versus = {"when": "beats_control", "margin": 0}
    rules = [
        versus | {"target": "z", "arms": ["C"], "below": 0.1, "then": "drop"},
        versus | {"above": 0.9, "then": "promote"},
    ]
    outcomes = {"y": BINARY, "z": BINARY}
    made = design(allocation=BEST | {"binding": True}, outcomes=outcomes, control="A", stopping=rules)
    batch = started(made, "AAABBBCCC")
    batch.record("y", range(9), [0, 0, 0, 1, 1, 1, 0, 0, 0])
    batch.record("z", range(9), [1, 1, 1, 0, 0, 0, 0, 0, 0], reported=0.5)
    batch.look(np.array([0.1 * PPB, 0.9 * PPB], int))
    batch.decide(1.0)
    assert batch.acted[:, 0, 2].all()
    assert (batch.status.control.tolist(), batch.open.tolist()) == ([1] * 3, [[False, True, True]] * 3)
