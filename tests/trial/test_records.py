from datetime import timedelta

import pytest

from equipoise.errors import CannotRandomize, Refused
from tests.trials import assert_sound, csv, design, facts, refusal, run

AGE = {"age": {"unit": "years", "range": [18, 110], "centre": 70, "scale": 10}}
BINARY = {"type": "binary", "better": "lower", "follow_up_days": 0, "prior": {"alpha": 1, "beta": 1}}
DEATH = {
    "type": "time_to_event",
    "better": "higher",
    "follow_up_days": 365,
    "assess_every_days": 30,
    "model": {"intervals": [90], "intercept": {"mean": -5, "sd": 2}, "effect": {"mean": 0, "sd": 1}},
}
FIXED = {"rule": "fixed", "ratio": [1, 1], "burn_in": None, "update_every": None, "min_share": None}


def logged(home, trial, kind="OutcomesRecorded"):
    return [(fact["values"], fact.get("reason")) for fact in facts(home, trial, kind)]


def test_a_covariate_comes_at_randomization_in_history_by_hand_or_later(home, clock):
    trial = home.start_trial(design(covariates=AGE))
    trial.import_history(csv(("participant", "site", "arm", "age"), ("H1", "main", "A", 64.5), ("H2", "main", "B", "")))
    first = trial.randomize("P1", "main", covariates={"Age": "71"})
    trial.enter_manual("M1", "main", "A", randomized_at=clock(), reason="Outage", covariates={"age": 18})
    given = [fact.get("covariates") for fact in facts(home, trial, "ParticipantRandomized")]
    assert given == [{"age": 64.5}, None, {"age": 71}, {"age": 18}]

    trial.import_outcomes(csv(("participant", "response", "age"), ("H2", 1, 80)), reason="Another row's correction")
    assert trial.record_covariates("P1", {"age": 71}).changes == {}
    assert refusal(trial.record_covariates, "P1", {"age": 72}) == ("reason_needed", "reason")
    trial.record_covariates("P1", {"age": 72}, "Wrong birthday")
    assert logged(home, trial, "CovariatesRecorded") == [({"age": 80}, None), ({"age": 72}, "Wrong birthday")]
    assert trial.randomize("P1", "main", covariates={"age": 71}) == first
    assert refusal(trial.randomize, "P1", "main", covariates={"age": 50})[0] == "already_randomized"
    assert_sound(home, trial)


def test_a_bad_covariate_is_named_and_nobody_is_drawn(home):
    trial = home.start_trial(design(covariates=AGE))
    for bad in (17, "old", "nan", float("inf"), True, "7_1"):
        assert refusal(trial.randomize, "P1", "main", covariates={"age": bad})[1] == "covariates.age"
    assert refusal(trial.randomize, "P1", "main", covariates={"height": 1})[1] == "covariates"
    assert facts(home, trial, "ParticipantRandomized") == []


def test_later_news_of_a_time_to_event_needs_no_reason_and_a_correction_does(home):
    trial = home.start_trial(design(outcomes={"death": DEATH}, allocation=FIXED))
    run(trial, 1)
    assert refusal(trial.record_outcomes, "P1", {"death": 1})[1] == "values.death_days"
    for death, days in [(0, 30), (0, 90), (0, 90), (1, 120)]:
        trial.record_outcomes("P1", {"death": death, "death_days": days})
    for death, days in [(0, 90), (0, 150), (1, 121)]:
        assert refusal(trial.record_outcomes, "P1", {"death": death, "death_days": days})[0] == "reason_needed"
    trial.record_outcomes("P1", {"death": 1, "death_days": 121}, "From the certificate")
    reports = [(values["death"], values["death_days"], why) for values, why in logged(home, trial)]
    assert reports == [(0, 30, None), (0, 90, None), (1, 120, None), (1, 121, "From the certificate")]
    trial.retract_outcomes("P1", ["death"], "Another participant")
    assert facts(home, trial, "OutcomesRetracted")[0]["outcomes"] == ["death", "death_days"]
    trial.declare_missing("P1", ["death"], "Lost")
    assert logged(home, trial)[-1] == ({"death": None, "death_days": None}, "Lost")
    assert trial.audit().findings == []


def test_a_file_with_a_row_for_each_visit_gives_the_latest_report_of_a_time_to_event(home):
    trial = home.start_trial(design(outcomes={"death": DEATH}, allocation=FIXED))
    run(trial, 1)
    header = ("participant", "death", "death_days")
    with pytest.raises(Refused, match="contradicts line 2"):
        trial.import_outcomes(csv(header, ("P1", 1, 40), ("P1", 0, 90)))
    trial.import_outcomes(csv(header, ("P1", 0, 30), ("P1", 1, 70), ("P1", 0, 60)))
    assert logged(home, trial) == [({"death": 1, "death_days": 70}, None)]


def test_a_reason_is_logged_only_on_the_values_that_it_corrects(home):
    trial = home.start_trial(design(outcomes={"harm": BINARY}))
    run(trial, 2)
    trial.record_outcomes("P1", {"response": 0})
    trial.import_outcomes(csv(("participant", "response", "harm"), ("P1", 1, 0), ("P2", 1, 1)), reason="Misread")
    assert logged(home, trial)[1:] == [
        ({"harm": 0}, None),
        ({"response": 1}, "Misread"),
        ({"response": 1, "harm": 1}, None),
    ]
    assert_sound(home, trial)


def test_a_stale_form_overwrites_nothing(home):
    trial = home.start_trial(design(strata={"sex": ["f", "m"], "stage": ["0", "1"]}))
    run(trial, 1, strata={"sex": "f", "stage": "0"})
    trial.correct_strata("P1", {"stage": "1"}, "A colleague's correction", revision=0)
    assert refusal(trial.correct_strata, "P1", {"sex": "m", "stage": "0"}, "Wrong box", revision=0)[0] == "stale"
    trial.record_outcomes("P1", {"response": 1}, revision=1)
    assert refusal(trial.declare_missing, "P1", ["response"], "Lost", revision=1)[0] == "stale"
    assert refusal(trial.retract_outcomes, "P1", ["response"], "Wrong form", revision=1)[0] == "stale"
    assert refusal(trial.record_outcomes, "P1", {"response": 0}, "Misread", revision=1)[0] == "stale"
    record = trial.participant("P1")
    assert (record.strata, record.outcomes["response"].value) == ({"sex": "f", "stage": "1"}, 1)


def test_an_assignment_by_hand_that_is_sent_again_with_other_details_says_so(home, clock):
    trial = home.start_trial(design(masking="pharmacist", arms=["A", "B", "C"]))
    run(trial, 1)
    first = {"arm": "A", "randomized_at": clock(), "number": "H-1", "reason": "Outage"}
    trial.enter_manual("N", "main", **first)
    assert trial.enter_manual("N", "main", **first).changes == {}
    earlier = clock() - timedelta(hours=1)
    for other in ({"arm": "B"}, {"number": "H-2"}, {"randomized_at": earlier}, {"eligible": ["A", "B"]}):
        assert refusal(trial.enter_manual, "N", "main", **first | other)[0] == "already_randomized"
    drawn = {"arm": trial.look_up("P1").arm, "randomized_at": earlier, "reason": "Outage"}
    assert refusal(trial.enter_manual, "P1", "main", **drawn)[0] == "already_randomized"


def test_a_duplicate_flag_neither_restarts_a_full_trial_nor_overfills_one(home):
    trial = home.start_trial(design(max_participants=3))
    run(trial, 3)
    trial.mark_duplicate("P3", "P1", "Same person")
    assert refusal(trial.mark_duplicate, "P3", "P2", "Or that one")[1] == "same_as"
    with pytest.raises(CannotRandomize):
        run(trial, 1, start=4)
    trial.resume("The protocol replaces duplicates")
    assert trial.events(type="TrialResumed").events[0].actor.signature.meaning == "I restart recruitment"
    run(trial, 1, start=4)
    assert refusal(trial.lift_flag, "P3", "duplicate", "Twins")[0] == "trial_full"
    trial.amend(design(max_participants=4), reason="They were twins")
    trial.lift_flag("P3", "duplicate", "Twins")
    assert (trial.progress().participants, trial.overview().phase) == (4, "follow-up")
    assert_sound(home, trial)


def test_a_stored_trial_that_was_overfilled_still_passes_its_audit(awkward):
    trial = awkward.trial("overrun")
    assert (trial.progress().participants, trial.audit().findings) == (3, [])


def test_a_restart_that_would_restart_nothing_is_refused(home):
    trial = home.start_trial(design(max_participants=1))
    run(trial, 1)
    trial.end_recruitment("Full")
    assert refusal(trial.resume, "Once more")[0] == "nothing_to_resume"
    assert facts(home, trial, "TrialResumed") == []


def test_a_sites_time_zone_is_an_iana_name(home):
    trial = home.start_trial(design())
    assert refusal(trial.set_site_zone, "main", "../Mars/Olympus")[1] == "zone"
    trial.set_site_zone("Main", "europe/london")
    assert trial.set_site_zone("main", "Europe/London").changes == {}
    assert facts(home, trial, "SiteZoneSet") == [{"type": "SiteZoneSet", "site": "main", "zone": "Europe/London"}]
    assert_sound(home, trial)
