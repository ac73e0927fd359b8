"""Regression models in live trials."""

import threading

import pytest
from pytest import approx

from equipoise import Reading, load_design
from equipoise.audit.bundle import audit_bundle
from equipoise.errors import CannotRandomize
from equipoise.trial.commands import looks
from tests.trials import SHARED_DATA, csv, design, facts, import_counts, needs_real_data, run

MODEL = {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 2}}
BY_SEX = MODEL | {"adjust": {"sex": 1}, "subgroups": {"by": "sex", "scale": 3}}
HEPARIN = {"participant": "row", "site": "HOSPNUM", "arm": "RXHEP"}

REAL = {
    "indo": ("indo_rct.csv", {"participant": "id", "arm": "rx"}, {None: ([0.0021, 0.9979], 4e-5, [(-0.709, 0.252)])}),
    "cdystonia": (
        "cdystonia.csv",
        {"participant": "uid", "arm": "treat"},
        {None: ([0, 0.075, 0.925], 4e-4, [(-4.481, 1.939), (-7.274, 1.939)])},
    ),
    "ist-ordinal": ("ist.csv", HEPARIN, {None: ([0.7506, 0.1417, 0.1077], 5e-4, [(-0.22, 0.221), (-0.247, 0.219)])}),
    "veteran": (
        "veteran.csv",
        {"participant": "row", "arm": "trt", "death": "status", "death_days": "time"},
        {
            "squamous": ([0.4086, 0.5914], 0.0013, [(-0.093, 0.322)]),
            "smallcell": ([0.9531, 0.0469], 0.0006, [(0.487, 0.307)]),
            "adeno": ([0.6239, 0.3761], 0.0013, [(0.085, 0.322)]),
            "large": ([0.8589, 0.1411], 0.001, [(0.315, 0.305)]),
        },
    ),
    "ist-full": (
        "ist.csv",
        HEPARIN,
        {
            "F": ([0.051, 0.7119, 0.2371], 0.001, [(-0.102, 0.081), (-0.04, 0.084)]),
            "D": ([0.129, 0.7666, 0.1044], 0.001, [(-0.077, 0.079), (0.024, 0.079)]),
            "U": ([0.0847, 0.792, 0.1233], 0.001, [(-0.139, 0.144), (0.031, 0.138)]),
        },
    ),
}
"""The data, their columns, and by subgroup: P(best), its standard error, and each effect's mean and sd."""


def modelled(model=MODEL, **changes):
    return design(outcomes={"response": {"prior": None, "model": model}}, control="A", **changes)


def assert_agrees(arms, best, error, effects):
    for arm, expected in zip(arms.values(), best, strict=True):
        assert arm.prob_best == approx(expected, abs=0.008 * (expected * (1 - expected)) ** 0.5 + 1e-4 + 3 * error)
    for arm, (mean, sd) in zip([*arms.values()][1:], effects, strict=True):
        assert (arm.effect.mean, arm.effect.sd) == approx((mean, sd), abs=0.02 * sd + 0.0005)  # given to three places


def test_few_events_give_the_reference_posterior(home):
    trial = home.start_trial(modelled())
    import_counts(trial, {"A": (1, 15), "B": (6, 14)})
    assert_agrees(trial.status().arms, [0.0232, 0.9768], 1e-4, [(1.648, 0.858)])


@needs_real_data
@pytest.mark.parametrize("name", [*[*REAL][:-1], pytest.param("ist-full", marks=pytest.mark.campaign)])
def test_real_trials_give_the_reference_figures_go_on_live_and_audit_from_a_bundle(name, home, tmp_path):
    file, columns, expected = REAL[name]
    made = load_design(SHARED_DATA.parent / "designs" / "models" / f"{name}.toml")
    lines = (SHARED_DATA / file).read_bytes().splitlines(keepends=True)[: 401 if name == "ist-ordinal" else None]
    trial = home.start_trial(made)
    trial.import_history(b"".join(lines), Reading(columns, recode={"arm": {"H": "M"}} if columns is HEPARIN else {}))
    status = trial.status()
    for level, figures in expected.items():
        assert_agrees(status.subgroups[level] if level else status.arms, *figures)

    strata = {factor: levels[0] for factor, levels in made.strata.items()}
    trial.randomize("next", "main", strata, covariates={key: each.centre for key, each in made.covariates.items()})
    replay = trial.replay("next")
    shown = status.subgroups[replay.known.subgroup] if status.subgroups else status.arms
    assert replay.verified
    assert [*replay.probabilities.values()] == approx([arm.prob_best for arm in shown.values()], abs=1e-9)
    trial.export_bundle(tmp_path / "bundle.zip")
    assert audit_bundle(tmp_path / "bundle.zip").findings == []


def test_a_verdict_in_one_subgroup_leaves_the_other_recruiting(home):
    rule = {"when": "beats_control", "margin": 0, "above": 0.99, "then": "win"}
    made = modelled(
        BY_SEX, strata={"sex": ["f", "m"]}, allocation={"binding": True, "update_every": 50}, stopping=[rule]
    )
    trial = home.start_trial(made)
    rates = {("f", "A"): 4, ("f", "B"): 27, ("m", "A"): 15, ("m", "B"): 13}
    rows = [(f"{sex}{arm}{n}", "main", arm, sex, int(n <= k)) for (sex, arm), k in rates.items() for n in range(1, 31)]
    trial.import_history(csv(("participant", "site", "arm", "sex", "response"), *rows))
    run(trial, 2, strata={"sex": "m"})
    with pytest.raises(CannotRandomize, match="ended where sex is f"):
        run(trial, 1, start=3, strata={"sex": "f"})
    status = trial.status()
    assert [(each.subgroup, each.arms) for each in status.verdicts] == [("f", ["B"])]
    assert (status.phase, status.subgroups["f"]["B"].won, status.subgroups["m"]["B"].won) == ("recruiting", True, False)
    assert trial.audit().findings == []


def test_outcomes_go_on_during_a_fit_and_the_look_cites_the_event_that_it_saw(home, monkeypatch):
    trial = home.start_trial(modelled(arms=["A", "B", "C"], eligibility=[["A", "B"]], allocation={"update_every": 50}))
    trial.import_history(csv(("participant", "site", "arm"), *((f"H{n}", "main", "AB"[n % 2]) for n in range(1, 5))))
    evaluate = looks.evaluate

    def while_another_thread_writes(requests):
        writer = threading.Thread(target=trial.record_outcomes, args=("H1", {"response": 1}))
        monkeypatch.setattr(looks, "evaluate", evaluate)
        writer.start()
        writer.join(10)
        assert not writer.is_alive()
        return evaluate(requests)

    monkeypatch.setattr(looks, "evaluate", while_another_thread_writes)
    run(trial, 1)
    home.log(trial.id).drop_cache()
    run(trial, 1, start=2, eligible=["A", "B"])

    [look] = facts(home, trial, "LookTaken")
    assert (look["as_of"][0], look["tallies"]["response"]) == (5, [[[0, 0]] * 3])
    assert [*trial.replay("P2").probabilities.values()] == approx([0.5, 0.5, 0], abs=0.004)
    assert trial.status(as_of=7).arms["B"].observed == 0
    assert trial.audit().findings == []


def test_a_corrected_replay_fits_the_corrected_outcomes_and_covariates(home):
    age = {"age": {"unit": "years", "range": [18, 110], "centre": 60, "scale": 10}}
    header = ("participant", "site", "arm", "age", "response")
    right, wrong = (
        home.start_trial(modelled(MODEL | {"adjust": {"age": 1}}, covariates=age, id=name))
        for name in ("right", "wrong")
    )
    right.import_history(csv(header, ("H1", "main", "A", 40, 1), ("H2", "main", "B", 80, 0)))
    wrong.import_history(csv(header, ("H1", "main", "A", 90, 1), ("H2", "main", "B", 80, 1)))
    run(right, 1), run(wrong, 1)
    wrong.record_covariates("H1", {"age": 40}, reason="Misread")
    wrong.record_outcomes("H2", {"response": 0}, reason="Misread")
    assert wrong.replay_corrected("P1").corrected.weights == right.replay("P1").weights != wrong.replay("P1").weights


def test_time_at_risk_counts_only_up_to_the_latest_assessment_and_looks_count_events(home, clock):
    death = {"type": "time_to_event", "better": "higher", "follow_up_days": 100, "assess_every_days": 30, "prior": None}
    rule = {"when": "best", "below": 0.001, "then": "drop", "looks": [1]}
    outcomes = {"response": death | {"model": MODEL | {"intercept": {"mean": -5, "sd": 2}}}}
    trial = home.start_trial(design(outcomes=outcomes, allocation={"burn_in": 50, "binding": True}, stopping=[rule]))
    run(trial, 2)
    clock.advance(days=50)
    trial.record_outcomes("P1", {"response": 1, "response_days": 45})
    trial.record_outcomes("P2", {"response": 0, "response_days": 50})
    assert facts(home, trial, "LookTaken") == []
    trial.look("Day 50")
    clock.advance(days=10)
    home.log(trial.id).take_due_looks()
    clock.advance(days=100)
    trial.record_outcomes("P2", {"response": 1, "response_days": 130})
    trial.close()
    seen = [
        (look["cause"], *map(sum, zip(*look["tallies"]["response"][0], strict=True)))
        for look in facts(home, trial, "LookTaken")
    ]
    assert seen == [("unscheduled", 2, 0, 60), ("stopping", 2, 1, 95), ("final", 2, 1, 145)]
    assert trial.audit().findings == []
