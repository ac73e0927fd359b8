"""The example designs, in live trials and in the simulator."""

import pytest
from pytest import approx

from equipoise import load_design, load_scenarios, simulate
from equipoise.audit.bundle import audit_bundle
from tests.trials import EXAMPLES, csv, design, import_counts


def fates(trial):
    return [(verdict.then, *verdict.arms, verdict.subgroup, verdict.fate) for verdict in trial.status().verdicts]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.scenarios.toml")), ids=lambda path: path.name)
def test_each_scenario_file_fits_its_design_and_has_a_null(path):
    fitted = load_design(EXAMPLES / path.name.replace(".scenarios", ""))
    assert "null" in [scenario.name for scenario in load_scenarios(path, fitted)]


def test_arrests_data_give_its_verdict_at_participant_30(home):
    trial = home.start_trial(design("arrest"))
    import_counts(trial, {"ACLS": (1, 15), "ECMO": (6, 14)}, "survival")
    assert fates(trial) == []
    trial.import_history(csv(("participant", "site", "arm", "survival"), ("last", "main", "ECMO", "withdrew")))
    status = trial.status()
    assert (status.participants, fates(trial)) == (30, [("win", "ECMO", None, "waiting")])
    assert status.verdicts[0].probabilities["ECMO"] == approx(0.98613, abs=5e-6)
    assert trial.audit().findings == []


def test_esetts_final_counts_give_the_published_probabilities(home):
    trial = home.start_trial(design("esett"))
    import_counts(trial, {"levetiracetam": (68, 145), "fosphenytoin": (53, 118), "valproate": (56, 121)})
    best, worst, _ = ([*rule.probabilities.values()] for rule in trial.status().rules)
    assert best == approx([0.4078, 0.2398, 0.3524], abs=5e-5)
    assert worst == approx([0.2437, 0.4480, 0.3083], abs=5e-5)


def test_esett_stops_for_futility_when_the_drugs_are_level_late_in_the_trial(home):
    esett = design("esett")
    trial = home.start_trial(esett)
    import_counts(trial, dict.fromkeys(esett.arms, (100, 200)))
    assert fates(trial) == [("stop", *esett.arms, None, "binding")]
    assert trial.audit().findings == []


def test_the_platform_runs_from_its_start_to_a_clean_audit(home, clock, tmp_path):
    """drug-a and drug-c save lives and drug-b does harm, so plainly that the draws cannot change the verdicts."""
    platform = design("platform")
    trial = home.start_trial(design("platform", arms=platform.arms[:3]))
    deaths_in_ten = {"usual-care": 6, "drug-a": 0, "drug-b": 10, "drug-c": 0}
    treated = {}

    def recruit(numbers):
        arms = set()
        for number in numbers:
            severity = platform.strata["severity"][number % 2]
            assigned = trial.randomize(f"P{number}", "main", strata={"severity": severity})
            arm = trial.look_up(assigned.number).arm
            earlier = treated[arm, severity] = treated.get((arm, severity), -1) + 1
            trial.record_outcomes(f"P{number}", {"death": int(earlier * 3 % 10 < deaths_in_ten[arm])})
            arms.add(arm)
        clock.advance(days=28)
        home.nightly()
        return arms

    def accept_what_waits():
        waiting = [verdict for verdict in trial.status().verdicts if verdict.fate == "waiting"]
        for verdict in waiting:
            trial.decide(verdict.id, accept=True, reason="The committee agrees")
        return {(verdict.then, *verdict.arms, verdict.subgroup) for verdict in waiting}

    def in_both(then, arm):
        return {(then, arm, "moderate"), (then, arm, "severe")}

    assert recruit(range(150)) == {"usual-care", "drug-a", "drug-b"}
    assert accept_what_waits() == in_both("graduate", "drug-a") | in_both("drop", "drug-b")
    assert trial.status().phase == "follow-up"

    trial.amend(platform, reason="A new drug")
    assert recruit(range(150, 300)) == {"usual-care", "drug-c"}
    assert accept_what_waits() == in_both("graduate", "drug-c")

    trial.close()
    assert [arm for arm, found in trial.status().arms.items() if found.won] == ["drug-a", "drug-c"]
    trial.export_bundle(tmp_path / "platform.zip")
    audit = audit_bundle(tmp_path / "platform.zip")
    assert (audit.findings, audit.decisions) == ([], 300)


@pytest.mark.campaign
def test_esett_without_its_futility_rule_agrees_with_a_separate_simulation():
    """That simulation had 4,000 trials of each scenario, and tested for the worst arm only at the end."""
    best, worst, _ = design("esett").document()["stopping"]
    at_the_end = {key: value for key, value in worst.items() if key != "looks"} | {"at": "final"}
    esett = design("esett", stopping=[best, at_the_end])
    results = simulate(esett, EXAMPLES / "esett.scenarios.toml", reps=4000, seed=1).results
    assert [1 - result.prob_no_verdict for result in results] == approx([0.044, 0.918, 0.782], abs=0.03)
