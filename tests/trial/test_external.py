import pytest

from equipoise.errors import Conflict, Refused
from tests.trials import assert_sound, behind_the_guards, csv, design, facts, run

EXTERNAL = {"posterior": "external", "update_every": None}
BINARY = {"type": "binary", "follow_up_days": 0, "prior": {"alpha": 1, "beta": 1}, "if_missing": "exclude"}
AMOUNT = {"type": "continuous", "unit": "points", "range": [0, 20], "follow_up_days": 0, "if_missing": "exclude"}
MEAN = {"mean": 5, "n": 1, "sd": 3, "df": 2}
RATES = csv(
    ("A.response", "A.toxicity", "B.response", "B.toxicity"),
    (0.70, 0.10, 0.66, 0.05),
    (0.75, 0.08, 0.68, 0.07),
    (0.72, 0.12, 0.65, 0.04),
    (0.69, 0.06, 0.70, 0.09),
)


def rates_design(scale=1, **changes):
    outcomes = {"response": {"if_missing": "exclude"}, "toxicity": {**BINARY, "better": "lower"}}
    weights = {"response": 10 * scale, "toxicity": -30 * scale}
    utility = {"population": "All", "weights": weights, "prior": {"alpha": 0.25}}
    return design(outcomes=outcomes, utility=utility, allocation={**EXTERNAL, "target": "utility"}, **changes)


@pytest.mark.parametrize("scale", [1, 0.37])
def test_blocks_go_on_until_the_first_upload_which_is_a_look(any_home, scale):
    trial = any_home.start_trial(rates_design(scale))
    run(trial, 1)
    preview = trial.import_draws(RATES, dry_run=True).status.arms["A"]
    assert (preview.next_weight, preview.monte_carlo_error) == (0.5, 0.25)
    assert facts(any_home, trial, "DrawsUploaded") == []
    trial.import_draws(RATES, data_as_of=2)
    assert trial.import_draws(RATES).changes == {}
    any_home.log(trial.id).drop_cache()
    run(trial, 1, start=2)
    assert (trial.replay("P1").method, trial.replay("P2").probabilities) == ("blocks", {"A": 0.5, "B": 0.5})
    assert [fact["data_as_of"] for fact in facts(any_home, trial, "DrawsUploaded")] == [2]
    assert_sound(any_home, trial)


@pytest.mark.parametrize(("weight", "best"), [(0.5, 1), (3, 0.5), (1, 0.75)])
def test_rows_stay_paired_and_ties_split(home, weight, best):
    outcomes = {
        "response": None,
        "benefit": {**AMOUNT, "better": "higher", "prior": MEAN},
        "burden": {**AMOUNT, "better": "lower", "prior": MEAN},
    }
    utility = {"population": "All", "weights": {"benefit": 1, "burden": -weight}, "prior": MEAN}
    trial = home.start_trial(design(outcomes=outcomes, utility=utility, allocation={**EXTERNAL, "target": "utility"}))
    header = ("A.benefit", "A.burden", "B.benefit", "B.burden")
    trial.import_draws(csv(header, (10, 2, 8, 0), (9, 0, 7, 1), (10, 2, 9, 1), (8, 1, 7, 2)))
    run(trial, 1)
    assert trial.replay("P1").probabilities["A"] == best


def test_scored_draws_serve_and_a_new_arm_waits_for_draws_of_its_own(home):
    trial = home.start_trial(rates_design())
    trial.import_draws(RATES)
    trial.amend(rates_design(arms=["A", "B", "C"]), reason="A new arm")
    run(trial, 1)
    scored = [(8, 7, 6.5), (5, 9, 7), (6, 8, 10), (9, 8, 7), (7, 6, 8), (4, 7, 6)]
    trial.import_draws(csv(("A.utility", "B.utility", "C.utility"), *scored))
    run(trial, 1, start=2)
    assert trial.replay("P1").method == "blocks"
    assert trial.replay("P2").probabilities == dict.fromkeys("ABC", 0.333333333)
    assert_sound(home, trial)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("A.response", "B.response"), (0.5, 1.2)], "line 2"),
        ([("A.response", "B.response"), (0.5, "NaN")], "line 2"),
        ([("A.response",), (0.5,)], "B.response"),
    ],
)
def test_impossible_draws_are_refused(home, rows, cause):
    trial = home.start_trial(design(allocation=EXTERNAL))
    with pytest.raises(Refused, match=cause):
        trial.import_draws(csv(*rows))
    assert trial.status().seq == 1


def test_a_design_with_its_own_model_takes_no_draws(home):
    with pytest.raises(Conflict, match="external"):
        home.start_trial(design()).import_draws(csv(("A.response", "B.response"), (0.5, 0.6)))


def test_the_audit_catches_changed_draws(home):
    trial = home.start_trial(rates_design())
    trial.import_draws(RATES)
    behind_the_guards(
        home.path / "ledger.db", "UPDATE uploads SET content = CAST(replace(content, '0.75', '0.76') AS BLOB)"
    )
    assert trial.audit().findings[0].seq == 2


def test_closing_on_draws_that_predate_the_outcomes_needs_a_reason_and_is_headlined(home):
    trial = home.start_trial(design(allocation=EXTERNAL))
    trial.import_draws(csv(("A.response", "B.response"), (0.5, 0.4), (0.6, 0.4)))
    run(trial, 1, lambda *_: {"response": 1})
    with pytest.raises(Conflict, match="fitted to the last outcomes"):
        trial.close()
    trial.close("The model would not converge")
    assert "no draws fitted" in assert_sound(home, trial).headlines[0].message


def test_an_amendment_cannot_test_a_new_bound_on_too_few_draws(home):
    trial = home.start_trial(design(allocation=EXTERNAL))
    header, rows = ("A.response", "B.response"), [(0.5 + n % 7 / 100, 0.6 - n / 1000) for n in range(200)]
    stricter = design(
        allocation=EXTERNAL | {"binding": True}, stopping=[{"when": "best", "above": 0.975, "then": "win"}]
    )
    trial.import_draws(csv(header, *rows[:199]))
    with pytest.raises(Conflict, match="needs 200 distinct draws"):
        trial.amend(stricter, reason="A stopping rule")
    trial.import_draws(csv(header, *rows))
    assert trial.amend(stricter, reason="A stopping rule").changes == {"DesignAmended": 1}
