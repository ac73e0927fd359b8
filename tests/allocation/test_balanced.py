import numpy as np
import pytest
from pytest import approx

from equipoise.allocation.balanced import block_places, minimization_shares
from equipoise.simulation import Scenario
from equipoise.simulation.population import draw_cohort
from equipoise.simulation.trials import Trials, run_to_end
from tests.allocation.designs import design, everyone

STRATA = {"sex": ["f", "m"], "age": ["young", "middle", "old"]}


def assigned(made, trials):
    """arms[participant, trial], and each participant's level of each factor."""
    scenario = Scenario(name="null", truth={"y": dict.fromkeys(made.arms, 0.5)})
    cohort = draw_cohort(made, scenario, trials, np.random.default_rng(1))
    return run_to_end(Trials(made, cohort)).arms, cohort.levels


@pytest.mark.parametrize(
    "rule", [{"rule": "fixed"}, {"rule": "blocks", "block_sizes": [5, 10]}, {"rule": "minimization", "p": 0.8}]
)
@pytest.mark.parametrize("ratio", [[3, 1, 1], {"C": 1, "A": 3, "B": 1}])
def test_three_to_one_to_one_gives_sixty_twenty_twenty(rule, ratio):
    made = design(allocation=rule | {"ratio": ratio}, strata=STRATA, max_participants=400)
    arms, _ = assigned(made, 200)
    assert np.bincount(arms.ravel()) / arms.size == approx([0.6, 0.2, 0.2], abs=0.006)


def test_each_block_of_each_stratum_is_balanced_and_every_order_is_as_likely():
    made = design("AB", allocation={"rule": "blocks", "ratio": [1, 1], "block_sizes": [4]}, strata=STRATA)
    arms, (sex, age) = assigned(made, 2000)
    blocks = np.array([trial[alike][:8] for trial, alike in zip(arms.T, ((sex == 1) & (age == 2)).T, strict=True)])
    blocks = blocks.reshape(-1, 4)
    assert (blocks.sum(-1) == 2).all()
    assert np.unique(blocks, axis=0, return_counts=True)[1] / len(blocks) == approx([1 / 6] * 6, abs=0.02)


def test_the_size_ticket_matters_only_when_a_block_opens():
    made = design(allocation={"rule": "blocks", "ratio": [2, 1, 1], "block_sizes": [4, 12]})
    left = np.array([[0, 0, 0], [0, 0, 0], [1, 0, 1], [0, 2, 0]])
    available = np.array([[1, 1, 1], [1, 1, 1], [1, 1, 1], [1, 0, 1]], bool)
    places = block_places(made, left, available, np.array([10, 11, 11, 11]))
    assert places.tolist() == [[2, 1, 1], [6, 3, 3], [1, 0, 1], [6, 0, 3]]


@pytest.mark.parametrize(
    ("alike", "expected"),
    [
        ([[0, 0, 0], [0, 0, 0]], [1 / 3, 1 / 3, 1 / 3]),
        ([[1, 0, 0], [0, 0, 0]], [0.1, 0.45, 0.45]),
        ([[3, 1, 2], [1, 2, 2]], [0.1, 0.8, 0.1]),
        ([[334, 333, 333], [100, 102, 100]], [0.1, 0.1, 0.8]),
    ],
)
def test_minimization_prefers_the_arm_that_leaves_least_imbalance(alike, expected):
    made = design(allocation={"rule": "minimization", "ratio": [1, 1, 1], "p": 0.8})
    assert minimization_shares(made, np.array([alike]), everyone(made))[0] == approx(expected)


def test_minimization_never_prefers_an_arm_that_is_not_available():
    made = design(allocation={"rule": "minimization", "ratio": [1, 1, 1], "p": 0.8})
    found = minimization_shares(made, np.array([[[0, 5, 4]]]), np.array([[False, True, True]]))
    assert found[0] == approx([0, 0.2, 0.8])


def test_minimization_is_exact_with_twenty_ratios_that_share_no_factor():
    ratio = [97, 89, 83, 79, 73, 71, 67, 61, 59, 53, 47, 43, 41, 37, 31, 29, 23, 19, 17, 13]
    made = design([f"arm{n}" for n in ratio], allocation={"rule": "minimization", "ratio": ratio, "p": 0.8})
    found = minimization_shares(made, np.array([[[*ratio[:-1], 12]]]), everyone(made))[0]
    assert found[-1] == approx(0.8)
    assert found.sum() == approx(1)


def test_strata_too_many_to_list_are_still_kept_apart():
    many = {f"factor{n}": ["no", "yes"] for n in range(8)}
    made = design("AB", allocation={"rule": "blocks", "ratio": [1, 1], "block_sizes": [2]}, strata=many)
    arms, levels = assigned(made, 20)
    strata = sum(level * 2**n for n, level in enumerate(levels))
    leads = np.array([np.bincount(where, 2 * trial - 1, 256) for where, trial in zip(strata.T, arms.T, strict=True)])
    assert np.abs(leads).max() == 1
    assert np.abs(leads.sum(-1)).max() > 4
