"""Regression models, subgroups, times to events and the protocol rules, each in a live trial."""

import random

import numpy as np
import pytest

from equipoise.allocation.draw import ticket
from equipoise.analysis.history import History
from equipoise.analysis.rerun import rerun
from equipoise.analysis.script import script_of
from equipoise.design import load_design
from equipoise.errors import CannotRandomize
from equipoise.intake import Reading
from equipoise.reports.analysis import analysis_report
from tests.analysis.studies import BLOCKS, enrol
from tests.trial.test_regression import HEPARIN, REAL
from tests.trials import SHARED_DATA, design, needs_real_data

OTHER_REAL = [name for name in REAL if name != "veteran"]
MODEL = {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 1}}
RULE = {"burn_in": 12, "block_sizes": [2], "update_every": 12, "min_share": 0.1}
AGE = {"age": {"unit": "years", "range": [0, 120], "centre": 60, "scale": 10}}


def assert_rerun_exactly(trial):
    """With the trial's own tickets and exact fits, the script makes the trial's own assignments."""
    history = History(trial.open_log("test"))
    tickets = [
        np.array([[ticket(bytes.fromhex(d.link), label)] for d in history.draws]) for label in (b"draw", b"block")
    ]
    assert history.adapted
    assert rerun(script_of(history), *tickets, exact=True).arms[:, 0].tolist() == [p.arm for p in history.participants]


def test_subgroups_and_late_covariates_are_rerun_and_analysed(home):
    model = MODEL | {"adjust": {"sex": 1, "age": 2}, "subgroups": {"by": "sex", "sd": 2}}
    changes = {
        "strata": {"sex": ["f", "m"]},
        "covariates": AGE,
        "outcomes": {"response": {"prior": None, "model": model}},
    }
    trial = home.start_trial(design(control="A", max_participants=48, allocation=RULE | {"burn_in": 24}, **changes))
    for number in range(48):
        sex = "fm"[number % 2]
        arm = trial.randomize(f"P{number}", "main", strata={"sex": sex}).arm
        trial.record_outcomes(f"P{number}", {"response": int(arm == "B" if sex == "f" else number % 4 == 1)})
        if number >= 5:
            trial.record_covariates(f"P{number - 5}", {"age": 40 + number * 7 % 40})
    assert_rerun_exactly(trial)
    found = trial.analyze(reps=99, seed=1, workers=1)
    women, men = (found.subgroups[sex].contrasts[0] for sex in "fm")
    assert women.p_values.better < 0.03 and women.prob_better > 0.99
    assert (women.aipw.outcomes, men.aipw.outcomes, found.contrasts[0].aipw.outcomes) == (24, 24, 48)
    assert women.posterior.measures[0].name == "odds ratio"
    assert "a simulation's accuracy" in found.randomization_test.assumptions[-1]
    assert "the effect that the subgroups' effects vary around" in found.notes[-1]


def test_a_time_to_event_is_rerun_with_what_each_look_knew(home, clock):
    model = {"intercept": {"mean": -3, "sd": 2}, "effect": {"mean": 0, "sd": 1}}
    outcome = {"type": "time_to_event", "prior": None, "model": model, "follow_up_days": 30, "assess_every_days": 2}
    trial = home.start_trial(design(control="A", max_participants=40, allocation=RULE, outcomes={"response": outcome}))
    arms = []
    for day in range(72):
        clock.advance(days=1)
        if day < 40:
            arms.append(trial.randomize(f"P{day}", "main").arm)
        for number, arm in enumerate(arms):
            if (arm, day - number) in [("A", 3 + number % 5), ("B", 6), ("B", 30)]:
                trial.record_outcomes(f"P{number}", {"response": int(arm == "A"), "response_days": day - number})
    assert_rerun_exactly(trial)
    found = trial.analyze(reps=99, seed=1, workers=1)
    (contrast,) = found.contrasts
    assert contrast.p_values.better < 0.05 and contrast.p_values.worse > 0.95
    assert [each.name for each in contrast.posterior.measures] == ["hazard ratio", "mean difference"]
    assert contrast.posterior.measures[0].interval[1] < 1 < contrast.posterior.measures[1].interval[0]
    assert found.flow.arms["A"].analysed == arms.count("A")


def test_an_arm_that_joins_a_model_with_a_time_term_keeps_the_test(home):
    def arms(*names):
        outcome = {"prior": None, "model": MODEL | {"time": {"participants": 24, "sd": 1}}}
        rule = RULE | {"block_sizes": [len(names)], "min_share": 0.25}
        return design(
            control="A", arms=list(names), max_participants=60, allocation=rule, outcomes={"response": outcome}
        )

    trial = home.start_trial(arms("A", "B"))
    enrol(home, trial, 24, lambda *_: 0)
    trial.amend(arms("A", "B", "C"), reason="A new drug")
    for _ in range(3):
        enrol(home, trial, 12, lambda *_: 1)
    late = trial.analyze(reps=19, seed=1, workers=1).contrasts[1]
    assert (late.p_values.method, late.p_values.better, late.p_values.worse) == ("Randomization test", 1, 1)


BEATS = {"when": "beats_control", "margin": 0, "above": 0.9}


@pytest.mark.parametrize("binding", [True, False])
@pytest.mark.parametrize(
    "rules",
    [
        [BEATS | {"then": "graduate"}],
        [BEATS | {"then": "promote"}],
        [{"when": "worst", "above": 0.6, "then": "drop"}],
        [
            {"when": "predicted_win", "horizon": "max", "below": 0.2, "then": "drop"},
            BEATS | {"then": "win", "at": "final"},
        ],
    ],
)
def test_the_protocol_rules_are_rerun_exactly(home, rules, binding):
    rule, rng = RULE | {"burn_in": 24, "block_sizes": [4], "binding": binding}, random.Random(1)
    changes = {"control": "A", "arms": list("ABCD"), "max_participants": 72}
    trial = home.start_trial(design(allocation=rule, stopping=rules, **changes))
    for _ in range(6):
        try:
            enrol(home, trial, 12, lambda _, arm: arm == "C" or (arm != "B" and rng.random() < 0.4))
        except CannotRandomize:
            break
        if waiting := [each.id for each in trial.status().verdicts if each.fate == "waiting"][1 - binding :]:
            trial.decide(waiting[0], accept=True, reason="Minuted")
    trial.close("Done")
    found = trial.analyze(reps=19, seed=1, workers=1)
    assert found.verdicts and found.randomization_test.why_not is None
    assert all(arm.prob_best is not None for arm in found.arms.values())


def test_a_promoted_arm_is_compared_with_the_others_too(home):
    rule = BLOCKS | {"ratio": [1, 1, 1], "block_sizes": [3], "binding": True}
    promote = BEATS | {"then": "promote", "looks": [12]}
    changes = {"control": "A", "arms": list("ABC"), "max_participants": 20}
    trial = home.start_trial(design(allocation=rule, stopping=[promote], **changes))
    for count in (12, 8):
        enrol(home, trial, count, lambda _, arm: arm == "B")
    found = [(each.arm, each.versus, each.standard.outcomes) for each in trial.analyze(reps=9).contrasts]
    assert found == [("B", "A", 8), ("C", "A", 8), ("C", "B", 16)]


@needs_real_data
@pytest.mark.parametrize("name", ["veteran", *(pytest.param(each, marks=pytest.mark.campaign) for each in OTHER_REAL)])
def test_real_trials_have_the_reference_probabilities_and_a_report(name, home):
    file, columns, expected = REAL[name]
    made = load_design(SHARED_DATA.parent / "designs" / "models" / f"{name}.toml")
    lines = (SHARED_DATA / file).read_bytes().splitlines(keepends=True)[: 401 if name == "ist-ordinal" else None]
    trial = home.start_trial(made)
    trial.import_history(b"".join(lines), Reading(columns, recode={"arm": {"H": "M"}} if columns is HEPARIN else {}))
    trial.end_recruitment("Enough")
    found = trial.analyze(reps=9, workers=1)
    for level, (best, _, _) in expected.items():
        results = found.subgroups[level] if level else found
        assert [arm.prob_best for arm in results.arms.values()] == pytest.approx(best, abs=0.008)
        assert all(each.posterior.measures and each.standard.estimates and each.p_values for each in results.contrasts)
    assert "Forest plot" in analysis_report(found)
