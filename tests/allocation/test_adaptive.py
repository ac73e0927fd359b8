import numpy as np
import pytest
from pytest import approx

from equipoise.allocation.adaptive import allocation_weights, probabilities, weigh
from equipoise.allocation.ppb import PPB
from tests.allocation.designs import BEST, BINARY, CONTINUOUS, KNOWN_SD, ORDINAL, controls, design, everyone, evidence

THRESHOLD = BEST | {"rule": "threshold", "fallback": {"below": 0.01, "use": "equal"}}
LETTERS = "ABCDEFGHIJKLMNOPQRST"


def weighing(chances, available=None, observed=None, enrolled=0, best=None, **rule):
    made = design(LETTERS[: len(chances)], allocation=BEST | rule, control="A")
    logged = {"best": best or chances, made.allocation.rule: chances}
    return allocation_weights(
        made,
        {kind: np.rint(np.array([each]) * PPB).astype(int) for kind, each in logged.items()},
        np.array([available or [1] * len(chances)], bool),
        np.array([observed or [0] * len(chances)], float),
        np.array([enrolled]),
        controls(made),
    )


def logged_by(found, available):
    return probabilities(found, 0, np.arange(len(available)), available, controls(found.design, len(available)))


def shares(chances, **keys):
    return weighing(chances, **keys).weights[0] / PPB


def betas(*priors):
    return BINARY | {"arm_priors": {LETTERS[i]: {"alpha": a, "beta": b} for i, (a, b) in enumerate(priors)}}


def normals(*priors):
    return KNOWN_SD | {"arm_priors": {LETTERS[i]: {"mean": m, "sd": s} for i, (m, s) in enumerate(priors)}}


def from_priors(outcome, allocation):
    made = design(outcome["arm_priors"], outcome, allocation)
    nothing = np.zeros((len(made.arms), 2 if made.target.categorical else 3))
    logged = logged_by(evidence(made, nothing), everyone(made))
    weights = allocation_weights(made, logged, everyone(made), nothing.T[:1], np.array([0]), controls(made)).weights
    return logged[allocation["rule"]][0] / PPB, weights[0] / PPB


@pytest.mark.parametrize(
    ("outcome", "expected", "within"),
    [
        (betas((2, 1), (1, 2)), [5 / 6, 1 / 6], 2e-9),
        (betas((2, 1), (1, 1)), [2 / 3, 1 / 3], 2e-9),
        (betas((2, 1), (1, 1), (1, 1)), [1 / 2, 1 / 4, 1 / 4], 2e-9),
        (betas((3, 7), (3, 7), (3, 7)), [1 / 3] * 3, 2e-9),
        (betas((8, 4), (5, 5)), [0.7951, 0.2049], 5e-5),
        (normals((1.1, 1), (0.3, 1)), [0.7142, 0.2858], 5e-5),
        (normals((0.8, 1.5), (0.6, 0.2)), [0.5526, 0.4474], 5e-5),
        (normals((2, 1), (1, 1)), [0.7602, 0.2398], 5e-5),
    ],
)
def test_the_best_rule_gives_the_worked_examples(outcome, expected, within):
    chances, weights = from_priors(outcome, BEST)
    assert chances == approx(expected, abs=within)
    assert weights == approx(expected, abs=within)


@pytest.mark.parametrize(
    ("outcome", "threshold", "exceeds", "expected"),
    [
        (betas((8, 4), (5, 5)), 0.5, [0.8867, 0.5], [0.6394, 0.3606]),
        (normals((1.1, 1), (0.3, 1)), 0.5, [0.7257, 0.4207], [0.6330, 0.3670]),
        (normals((0.8, 1.5), (0.6, 0.2)), 0.5, [0.5793, 0.6915], [0.4559, 0.5441]),
        (normals((2, 1), (1, 1)), 1.5, [0.6915, 0.3085], [0.6915, 0.3085]),
    ],
)
def test_the_threshold_rule_gives_the_worked_examples(outcome, threshold, exceeds, expected):
    chances, weights = from_priors(outcome, THRESHOLD | {"threshold": threshold})
    assert chances == approx(exceeds, abs=5e-5)
    assert weights == approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("chances", "rule", "expected"),
    [
        ([0.1, 0.3, 0.6], {"control_share": 0.2}, [0.2, 0.8 / 3, 1.6 / 3]),
        ([0.1, 0.3, 0.6], {"min_share": [0.15, 0.2, 0]}, [0.15, 0.85 / 3, 1.7 / 3]),
        ([0.1, 0.3, 0.6], {"control_share": "match"}, [0.4, 0.2, 0.4]),
        ([0.9, 0.07, 0.03], {"min_share": 0.1, "max_share": 0.6}, [0.6, 0.28, 0.12]),
        ([0.2] * 5, {"control_share": "sqrt"}, [1 / 3] + [1 / 6] * 4),
        ([0.64, 0.36], {"power": 0.5}, [4 / 7, 3 / 7]),
        ([0.64, 0.36], {"power": "n/2N", "enrolled": 200}, [4 / 7, 3 / 7]),
        ([0.64, 0.36], {"power": "n/2N", "enrolled": 0}, [0.5, 0.5]),
        ([0.99, 0.01], {"clip_probability": [0.04, 0.64], "power": 0.5}, [0.8, 0.2]),
        ([0.04, 0.32, 0.64], {"screen_below": 0.05}, [0, 1 / 3, 2 / 3]),
        ([1, 0, 0], {"max_share": 0.6}, [0.6, 0.2, 0.2]),
        ([0.1, 0.3, 0.6], {"min_observed": 5, "observed": [4, 5, 9]}, [1 / 3, 2 / 9, 4 / 9]),
        ([0, 0.5, 0.5], {"available": [0, 1, 1], "min_share": 0.1, "control_share": 0.4}, [0, 0.5, 0.5]),
        ([0.5, 0, 0.5], {"available": [1, 0, 1], "power": 0, "clip_probability": [0.1, 1]}, [0.5, 0, 0.5]),
    ],
)
def test_each_safeguard_gives_the_shares_worked_by_hand(chances, rule, expected):
    assert shares(chances, **rule) == approx(expected, abs=1e-9)


def test_maximums_that_too_few_arms_cannot_cover_are_relaxed_just_enough():
    found = weighing([0.9, 0.1, 0], available=[1, 1, 0], max_share=0.4)
    assert found.weights.tolist() == [[PPB // 2, PPB // 2, 0]]
    assert found.relaxed.all()
    assert not weighing([0.8, 0.1, 0.1], max_share=0.4).relaxed.any()


@pytest.mark.parametrize(("use", "expected"), [("equal", [0.5, 0.5]), ("best", [0.7, 0.3])])
def test_the_fallback_acts_only_when_every_arm_is_at_or_under_its_bound(use, expected):
    rule = {"rule": "threshold", "threshold": 0.5, "fallback": {"below": 0.01, "use": use}, "best": [0.7, 0.3]}
    assert weighing([0.01, 0.001], **rule).fell_back.all()
    assert shares([0.01, 0.001], **rule) == approx(expected)
    assert shares([0.015, 0.005], **rule) == approx([0.75, 0.25])


def test_a_threshold_over_control_integrates_over_the_control():
    rule = THRESHOLD | {"threshold": 1, "versus": "control", "control_share": 0.5}
    made = design("ABC", normals((0, 3), (1, 4), (6, 4)), rule, control="A")
    found = logged_by(evidence(made, np.zeros((3, 3))), everyone(made))["threshold"]
    assert found[0] / PPB == approx([0, 0.5, 0.841344746], abs=2e-9)


def test_the_best_of_a_subset_is_integrated_afresh_and_not_renormalized():
    made = design("ABC", betas((2, 1), (1, 1), (50, 1)))
    found = logged_by(evidence(made, np.zeros((3, 2))), np.array([[True, True, False]]))["best"]
    assert found[0] / PPB == approx([2 / 3, 1 / 3, 0], abs=2e-9)


def random_rule(rng, arms):
    low = rng.dirichlet(np.ones(arms + 1))[:arms] * rng.integers(2, size=arms)
    high = np.minimum(low + rng.dirichlet(np.ones(arms)) + rng.random(arms) / arms, 1)
    return {"min_share": low.tolist(), "max_share": high.tolist(), "power": float(rng.choice([0.5, 1, 3]))}


@pytest.mark.parametrize("arms", [2, 3, 5, 9, 20])
def test_weights_keep_the_limits_match_their_rows_and_follow_relabelling(arms):
    rng = np.random.default_rng(arms)
    for _ in range(8):
        rule, order = random_rule(rng, arms), rng.permutation(arms)
        logged = np.rint(rng.dirichlet(np.full(arms, rng.choice([0.05, 1])), 12) * PPB).astype(int)

        def weights(rule, logged):
            made = design(LETTERS[:arms], allocation=BEST | rule)
            rows = len(logged)
            return allocation_weights(
                made, {"best": logged}, everyone(made, rows), logged * 0.0, np.zeros(rows, int), controls(made, rows)
            ).weights

        found = weights(rule, logged)
        assert (found.sum(-1) == PPB).all()
        assert (found > np.array(rule["min_share"]) * PPB - 1).all()
        assert (found < np.array(rule["max_share"]) * PPB + 1).all()
        assert (found == weights(rule, np.asfortranarray(logged))).all()
        assert (found == np.vstack([weights(rule, row[None]) for row in logged])).all()
        moved = rule | {key: np.array(rule[key])[order].tolist() for key in ("min_share", "max_share")}
        assert np.abs(weights(moved, logged[:, order]) - found[:, order]).max() <= 1


@pytest.mark.parametrize(
    ("outcome", "reverse", "threshold", "reversed_threshold"),
    [
        (BINARY, lambda tally: tally[..., ::-1], 0.3, 0.7),
        (ORDINAL | {"scores": [0, 1, 2]}, lambda tally: tally[..., ::-1], 0.8, 1.2),
        (CONTINUOUS, lambda tally: tally * [1, -1, 1], 9, -9),
        (KNOWN_SD, lambda tally: tally * [1, -1, 1], 9, -9),
    ],
)
@pytest.mark.parametrize("kind", ["best", "threshold", "versus"])
def test_reversing_the_scale_and_its_direction_changes_nothing(outcome, reverse, threshold, reversed_threshold, kind):
    tally = np.random.default_rng(1).integers(5, 14, (2, 3, 2 if outcome is BINARY else 3))

    def found(better, tally, threshold):
        rule = {
            "best": BEST,
            "threshold": THRESHOLD | {"threshold": threshold},
            "versus": THRESHOLD | {"threshold": 0.1, "versus": "control"},
        }[kind]
        made = design("ABC", outcome | {"better": better}, rule, control="A")
        return logged_by(evidence(made, tally), everyone(made, 2))[rule["rule"]]

    higher = found("higher", tally, threshold)
    assert np.abs(higher - found("lower", reverse(tally), reversed_threshold)).max() <= 2000
    assert np.abs(higher - found("lower", tally, threshold)).max() > PPB / 20


def test_information_weights_give_the_worked_example():
    made = design(allocation=BEST | {"weighting": "information", "power": 0.5})
    found = evidence(made, [[38, 62], [52, 48], [52, 48]])
    weights = weigh(found, 0, np.array([0]), everyone(made), controls(made), logged_by(found, everyone(made))).weights
    assert weights[0] / PPB == approx([0.7642, 0.1179, 0.1179], abs=5e-5)


def test_a_small_share_is_suspended_and_the_rest_are_rescaled():
    assert shares([0.04, 0.36, 0.6], suspend_below=0.05) == approx([0, 0.375, 0.625])
    assert shares([0.05, 0.35, 0.6], suspend_below=0.05) == approx([0.05, 0.35, 0.6])


@pytest.mark.parametrize(("enrolled", "expected"), [(20, 1 / 3), (59, 1 / 3), (60, 0.2), (150, 1 / 17)])
def test_each_listed_look_has_its_own_power(enrolled, expected):
    rule = {"update_every": None, "update_at": [20, 60, 100], "power": [0.5, 1, 2]}
    assert shares([0.2, 0.8], enrolled=enrolled, **rule)[0] == approx(expected)


def test_suspending_an_arm_keeps_the_controls_fixed_share_and_the_maximum():
    assert shares([0.1, 0.03, 0.57, 0.3], suspend_below=0.05, control_share=0.4) == approx(
        [0.4, 0, 0.6 * 57 / 87, 0.6 * 30 / 87]
    )
    assert shares([0.02, 0.9, 0.06, 0.02], suspend_below=0.15, max_share=0.5) == approx([0, 0.5, 0.5, 0])
