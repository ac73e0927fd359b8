import numpy as np

from equipoise.allocation.look import evaluate_look, rounded
from equipoise.allocation.ppb import FAILED, PPB
from equipoise.allocation.schedule import NOT_DUE, bounds_due
from equipoise.allocation.status import ArmStatus
from equipoise.models.choice import models_of
from equipoise.versions import ALGORITHMS
from tests.allocation.designs import BEST, BINARY, design, evidence

DROP = {"when": "best", "below": 0.1, "then": "drop"}
WIN = {"when": "best", "above": 0.9, "then": "win"}
FUTILE = {"when": "beats_control", "margin": 0, "below": 0.1, "then": "drop"}
BETTER = {"when": "beats_control", "margin": 0, "above": 0.9, "then": "win"}
POOR, FAIR, GOOD = [30, 5], [15, 15], [5, 30]


def look_at(found, ask=None):
    """A look that runs every rule at its last bound. `ask` answers the stopping rules in place of the model."""
    rows = len(found.data.enrolled)
    bounds = bounds_due(found.design, found.models, "final", {}, {}, rows)

    def source(computed):
        return ask(computed.among) if ask and isinstance(computed.purpose, int) else rounded(computed)

    return evaluate_look(found, ArmStatus.at_start(found.design, rows), bounds, source=source)


def judged(rules, tally, ask=None, control=None, given=None, **allocation):
    made = design(allocation=BEST | {"binding": True} | allocation, stopping=rules, control=control)
    return look_at(evidence(made, tally, **given or {}), ask)


def arms(mask):
    return ["".join(np.array(list("ABC"))[row]) for row in mask.reshape(-1, 3)]


def test_each_row_of_a_batch_gets_its_own_verdicts():
    found = judged([DROP, WIN], [[FAIR, FAIR, FAIR], [POOR, GOOD, GOOD], [POOR, POOR, GOOD]]).status
    assert arms(found.open) == ["ABC", "BC", "C"]
    assert arms(found.won) == ["", "", "C"]
    assert found.ended[:, 0].tolist() == [False, False, True]


def test_the_rules_start_over_after_a_drop():
    answers = {3: [0.05, 0.1, 0.85], 2: [0, 0.09, 0.91]}
    found = judged([WIN, DROP], [FAIR] * 3, lambda among: np.rint(np.array([answers[among.sum()]]) * PPB))
    assert [(verdict.rule, *arms(verdict.arms)) for verdict in found.verdicts] == [(1, "A"), (0, "C")]


def test_a_probability_on_its_bound_has_not_crossed_it():
    assert not judged([WIN, DROP], [FAIR] * 3, lambda *_: np.array([[1, 1, 9]]) * PPB // 10).verdicts


def test_several_arms_may_win_at_once():
    assert arms(judged([BETTER], [POOR, GOOD, GOOD], control="A").status.won) == ["BC"]


def test_no_rule_drops_the_control():
    assert arms(judged([DROP], [POOR, GOOD, GOOD], control="A").status.open) == ["ABC"]


def test_a_control_left_alone_by_futility_has_not_won():
    found = judged([FUTILE], [GOOD, POOR, POOR], control="A").status
    assert (arms(found.open), arms(found.won), found.ended[:, 0].tolist()) == (["A"], [""], [True])


def test_verdicts_that_do_not_bind_are_given_and_change_nothing():
    found = judged([DROP, WIN], [POOR, POOR, GOOD], binding=False)
    assert [arms(verdict.arms) for verdict in found.verdicts] == [["AB"], ["C"]]
    assert (arms(found.status.open), found.status.ended.any()) == (["ABC"], False)


def test_an_arm_with_too_few_outcomes_gets_no_efficacy_verdict():
    assert arms(judged([DROP], [[9, 0], POOR, GOOD], min_observed=10).status.open) == ["AC"]


def test_a_safety_rule_does_not_wait_for_min_observed():
    rule = {"when": "beats_value", "target": "harm", "value": 0.3, "below": 0.05, "then": "drop"}
    outcomes = {"y": BINARY, "harm": BINARY | {"better": "lower"}}
    made = design(allocation=BEST | {"binding": True, "min_observed": 10}, stopping=[rule], outcomes=outcomes)
    found = evidence(made, np.zeros((3, 2)))
    found.data.tallies["harm"] = np.array([[[[5, 0], [0, 5], [5, 0]]]], float)
    standing = look_at(found).status
    assert arms(standing.open) == ["AC"]


def test_a_failed_integral_gives_no_verdict():
    found = judged([DROP, WIN], [FAIR] * 3, lambda *_: np.array([[FAILED, 0, PPB]]))
    assert (found.failed.tolist(), found.verdicts) == ([True], [])


def test_a_rule_with_its_own_looks_runs_once_at_each_and_takes_the_latest_bound():
    rules = [WIN | {"looks": [10, 20], "above": [0.99, 0.95]}, DROP | {"at": "interim"}, WIN | {"at": "final"}]
    made = design(stopping=rules)
    models, counter = models_of(made), ("y", "counted")
    cases = [("allocation", 0, 9), ("stopping", 9, 10), ("stopping", 10, 19), ("unscheduled", 0, 25)]
    bounds = np.vstack(
        [bounds_due(made, models, c, {counter: np.array([a])}, {counter: np.array([b])}) for c, a, b in cases]
    )
    assert bounds.T.tolist() == [
        [NOT_DUE, 990_000_000, NOT_DUE, 950_000_000],
        [100_000_000, NOT_DUE, NOT_DUE, 100_000_000],
        [NOT_DUE] * 4,
    ]
    assert bounds_due(made, models, "final", {}, {})[0].tolist() == [950_000_000, NOT_DUE, 900_000_000]


def test_an_arm_that_graduates_wins_and_closes_and_the_rest_go_on():
    found = judged([BETTER | {"then": "graduate"}], [FAIR, GOOD, FAIR], control="A").status
    assert (arms(found.open), arms(found.won), found.ended.any()) == (["AC"], ["B"], False)


def test_a_promoted_arm_is_the_control_from_then_on_in_its_own_row():
    rules = [BETTER | {"then": "promote"}, FUTILE]
    found = judged(rules, [[POOR, FAIR, FAIR], [FAIR, FAIR, FAIR], [POOR, FAIR, GOOD]], control="A").status
    assert found.control.tolist() == [1, 0, 2]
    assert (arms(found.open), arms(found.won)) == (["BC", "ABC", "C"], ["B", "", "C"])


def test_the_worst_arm_is_dropped_with_above():
    assert arms(judged([{"when": "worst", "above": 0.95, "then": "drop"}], [FAIR, POOR, FAIR]).status.open) == ["AC"]


def test_a_stop_that_needs_all_waits_for_every_judged_arm():
    rule, tallies = FUTILE | {"then": "stop"}, [[FAIR, POOR, FAIR], [FAIR, POOR, POOR]]
    assert judged([rule | {"needs": "all"}], tallies, control="A").status.ended[:, 0].tolist() == [False, True]
    assert judged([rule | {"needs": "any"}], tallies, control="A").status.ended[:, 0].tolist() == [True, True]
    assert judged([rule | {"arms": ["C"]}], tallies, control="A").status.ended[:, 0].tolist() == [False, True]


def test_a_rule_about_a_value_spares_the_control_unless_it_is_named_or_the_trial_runs_algorithm_1():
    rule, tally = (
        {"when": "beats_value", "value": 0.4, "below": 0.05, "then": "stop", "needs": "any"},
        [POOR, GOOD, GOOD],
    )
    assert not judged([rule], tally, control="A").verdicts
    assert judged([rule | {"arms": ["A"]}], tally, control="A").status.ended.all()
    assert judged([rule], tally, control="A", given={"algorithm": ALGORITHMS[1]}).status.ended.all()


def test_min_observed_counts_only_the_outcomes_that_the_verdict_uses():
    """B has 62 of 100 from before C was added, and two failures since."""
    tally = [[[[50, 50], [38, 62], [0, 0]], [[0, 10], [2, 0], [0, 10]]]]
    groups = {"groups": [[1, 1, 0], [1, 1, 1]]}
    assert not judged([DROP], tally, given=groups, min_observed=10).verdicts
    earlier = judged([DROP], tally, given=groups | {"algorithm": ALGORITHMS[1]}, min_observed=10)
    assert arms(earlier.status.open) == ["AC"]


def test_a_binding_verdict_waits_in_a_row_where_too_few_outcomes_are_reported():
    given = {"reported": {"y": np.array([0.8, 0.79])}}
    found = judged([DROP], [[POOR, GOOD, GOOD]] * 2, given=given)
    assert arms(found.status.open) == ["BC", "ABC"]
    assert [(each.rows.tolist(), each.binding) for each in found.verdicts] == [([0], True), ([1], False)]
    assert arms(judged([DROP], [[POOR, GOOD, GOOD]] * 2, given=given, min_reported=0.5).status.open) == ["BC", "BC"]
