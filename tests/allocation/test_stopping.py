import numpy as np

from equipoise.allocation.ppb import FAILED, PPB
from equipoise.allocation.stopping import NOT_DUE, final_bounds, integrating, interim_bounds, judge, looks_reached
from tests.allocation.designs import BEST, BINARY, design, everyone, evidence

DROP = {"when": "best", "below": 0.1, "then": "drop"}
WIN = {"when": "best", "above": 0.9, "then": "win"}
FUTILE = {"when": "beats_control", "margin": 0, "below": 0.1, "then": "drop"}
BETTER = {"when": "beats_control", "margin": 0, "above": 0.9, "then": "win"}
POOR, FAIR, GOOD = [30, 5], [15, 15], [5, 30]


def judged(rules, tally, ask=None, control=None, **allocation):
    made = design(allocation=BEST | {"binding": True} | allocation, stopping=rules, control=control)
    found = evidence(made, tally)
    rows = len(found.tallies["y"])
    return judge(found, everyone(made, rows), np.tile(final_bounds(made), (rows, 1)), ask or integrating(found))


def arms(mask):
    return ["".join(np.array(list("ABC"))[row]) for row in mask]


def test_each_row_of_a_batch_gets_its_own_verdicts():
    found = judged([DROP, WIN], [[FAIR, FAIR, FAIR], [POOR, GOOD, GOOD], [POOR, POOR, GOOD]]).standing
    assert arms(found.open) == ["ABC", "BC", "C"]
    assert arms(found.won) == ["", "", "C"]
    assert found.ended.tolist() == [False, False, True]


def test_the_rules_start_over_after_a_drop():
    answers = {3: [0.05, 0.1, 0.85], 2: [0, 0.09, 0.91]}
    found = judged([WIN, DROP], [FAIR] * 3, lambda _, __, among: np.rint(np.array([answers[among.sum()]]) * PPB))
    assert [(verdict.rule, *arms(verdict.arms)) for verdict in found.verdicts] == [(1, "A"), (0, "C")]


def test_a_probability_on_its_bound_has_not_crossed_it():
    assert not judged([WIN, DROP], [FAIR] * 3, lambda *_: np.array([[1, 1, 9]]) * PPB // 10).verdicts


def test_several_arms_may_win_at_once():
    assert arms(judged([BETTER], [POOR, GOOD, GOOD], control="A").standing.won) == ["BC"]


def test_no_rule_drops_the_control():
    assert arms(judged([DROP], [POOR, GOOD, GOOD], control="A").standing.open) == ["ABC"]


def test_a_control_left_alone_by_futility_has_not_won():
    found = judged([FUTILE], [GOOD, POOR, POOR], control="A").standing
    assert (arms(found.open), arms(found.won), found.ended.tolist()) == (["A"], [""], [True])


def test_verdicts_that_do_not_bind_are_given_and_change_nothing():
    found = judged([DROP, WIN], [POOR, POOR, GOOD], binding=False)
    assert [arms(verdict.arms) for verdict in found.verdicts] == [["AB"], ["C"]]
    assert (arms(found.standing.open), found.standing.ended.any()) == (["ABC"], False)


def test_an_arm_with_too_few_outcomes_gets_no_efficacy_verdict():
    assert arms(judged([DROP], [[9, 0], POOR, GOOD], min_observed=10).standing.open) == ["AC"]


def test_a_safety_rule_does_not_wait_for_min_observed():
    rule = {"when": "beats_value", "target": "harm", "value": 0.3, "below": 0.05, "then": "drop"}
    outcomes = {"y": BINARY, "harm": BINARY | {"better": "lower"}}
    made = design(allocation=BEST | {"binding": True, "min_observed": 10}, stopping=[rule], outcomes=outcomes)
    found = evidence(made, np.zeros((3, 2)))
    found.tallies["harm"] = np.array([[[[5, 0], [0, 5], [5, 0]]]], float)
    standing = judge(found, everyone(made), final_bounds(made)[None], integrating(found)).standing
    assert arms(standing.open) == ["AC"]


def test_a_failed_integral_gives_no_verdict():
    found = judged([DROP, WIN], [FAIR] * 3, lambda *_: np.array([[FAILED, 0, PPB]]))
    assert (found.failed.tolist(), found.verdicts) == ([True], [])


def test_a_rule_with_its_own_looks_runs_once_at_each_and_takes_the_latest_bound():
    rules = [WIN | {"looks": [10, 20], "above": [0.99, 0.95]}, DROP | {"at": "interim"}, WIN | {"at": "final"}]
    made = design(stopping=rules)
    taken = looks_reached(made, {"y": np.array([0, 9, 10, 0])})
    reached = looks_reached(made, {"y": np.array([9, 10, 19, 25])})
    bounds = interim_bounds(made, taken, reached, np.array([True, False, False, True]))
    assert bounds.T.tolist() == [
        [NOT_DUE, 990_000_000, NOT_DUE, 950_000_000],
        [100_000_000, NOT_DUE, NOT_DUE, 100_000_000],
        [NOT_DUE] * 4,
    ]
    assert final_bounds(made).tolist() == [950_000_000, NOT_DUE, 900_000_000]
