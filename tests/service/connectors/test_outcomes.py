"""A project's data, from the first form to the audit."""

import tomllib

import pytest

from equipoise.design import checked_design
from equipoise.errors import Unavailable
from equipoise.service.connectors import redcap
from equipoise.trial import events as ev
from tests.service.connectors.stand_in import METADATA_KEYS, StandIn
from tests.service.connectors.study import BASELINE, DAY_7, DAY_28, Study, example_design, example_mapping
from tests.trials import assert_sound, csv, records

AGE = {"unit": "years", "range": [18, 110], "centre": 70, "scale": 10}


def events_of(study, kind):
    events = [ev.decode(body) for _, body, _ in records(study.home, study.trial)]
    return [event for event in events if isinstance(event.data, kind)]


def test_a_longitudinal_project_gives_the_tallies_of_the_same_data_from_a_file(any_home, server, clock):
    study = Study(any_home, server)
    names = [f"{number:03}" for number in range(1, 9)]
    for number, name in enumerate(names):
        study.enrol(name, ("leeds", "york")[number % 2], severity=1 + number // 4)
    study.enrol("screened", randomize=0)
    study.enrol("unfinished", status=0)
    assert study.poll() == []
    assert study.randomized() == names
    assert all(map(study.is_answered, names))

    clock.advance(days=30)
    for name, response in zip(names, [1, 0, 1, 1, "UNK", 0, "NA"], strict=False):
        study.follow_up(name, response)
    study.follow_up("008", 1, DAY_7)
    study.follow_up("008", 1, status=1)
    for instance, (pain, status) in enumerate([(7, 2), (3.5, 2), (9, 0)], 1):
        server.save("001", "pain_diary", DAY_28, instance=instance, status=status, pain=pain)
    study.poll()
    study.follow_up("002", 1)
    study.follow_up("007", 0)
    assert study.poll() == study.reconcile() == []

    final = dict(zip(names, [1, 1, 1, 1, "gone", 0, 0, ""], strict=True))
    twin = any_home.start_trial(example_design(id="twin", outcomes={"response": {"missing": ["gone"]}}))
    rows = [
        (each.participant, each.site, each.arm, each.strata["severity"], final[each.participant])
        for each in (event.data for event in events_of(study, ev.ParticipantRandomized))
    ]
    twin.import_history(csv(("participant", "site", "arm", "severity", "response"), *rows))
    twin.import_outcomes(csv(("participant", "pain"), ("001", 3.5)))
    assert study.trial.status().arms == twin.status().arms
    assert [study.outcome(name) for name in names] == [1, 1, 1, 1, "missing", 0, 0, "due"]
    assert study.outcome("001", "pain") == 3.5

    first, correction = (each for each in events_of(study, ev.OutcomesRecorded) if each.data.participant == "002")
    origin = "REDCap project 12, record 002, event day_28_arm_1, field response"
    assert (first.data.origin, first.data.reason, first.actor.name) == (origin, None, "REDCap connector")
    assert correction.data.reason == f"Changed in {origin}"
    assert not any(arm in str(server.requests) for arm in ("placebo", "active"))
    assert_sound(any_home, study.trial)


def test_a_bad_value_holds_up_nothing_else_and_a_blank_erases_nothing(study):
    for name in "12":
        study.enrol(name)
        study.follow_up(name, 1)
    study.server.save("1", "pain_diary", DAY_28, instance=1, pain=77)
    assert study.poll() == [("1", "unusable")]
    assert "77 is out of range" in study.status().problems[0].message
    study.server.save("1", "pain_diary", DAY_28, instance=1, pain=7)
    study.follow_up("2", "")
    assert study.poll() == [("2", "differs")]
    assert [study.outcome("1"), study.outcome("2"), study.outcome("1", "pain")] == [1, 1, 7]


def test_a_correction_that_was_made_in_equipoise_is_not_undone(study):
    study.enrol("1")
    study.follow_up("1", 1)
    study.poll()
    study.trial.record_outcomes("1", {"response": 0}, "Source data verification")
    assert (study.reconcile(), study.outcome("1")) == ([("1", "differs")], 0)
    study.follow_up("1", 0)
    assert study.poll() == []


def test_a_correction_from_before_the_connection_is_not_undone(study):
    rows = [(name, "Leeds", "active", "mild", f"OLD{name}", 1) for name in "123"]
    study.trial.import_history(csv(("participant", "site", "arm", "severity", "kit", "response"), *rows))
    study.trial.record_outcomes("1", {"response": 0}, "Source data verification")
    study.trial.retract_outcomes("2", ["response"], "Another person's form")
    for name, response in zip("123", [1, 1, 0], strict=True):
        study.enrol(name)
        study.follow_up(name, response)
    assert study.poll() == [("1", "differs"), ("2", "differs")]
    assert [study.outcome(name) for name in "123"] == [0, "overdue", 0]


def test_a_closed_trial_takes_nothing_until_it_is_reopened(study):
    study.enrol("1")
    study.poll()
    study.trial.close("Stopped early")
    study.follow_up("1", 1)
    assert study.poll() == [("1", "unusable")]
    study.trial.reopen("Late data")
    assert (study.reconcile(), study.outcome("1")) == ([], 1)


def add_field(server, name, form, kind="text", choices=""):
    row = {"field_name": name, "form_name": form, "field_type": kind, "select_choices_or_calculations": choices}
    after = max(at for at, each in enumerate(server.metadata) if each["form_name"] == form)
    server.metadata.insert(after + 1, dict.fromkeys(METADATA_KEYS, "") | row)


def test_a_classic_project_gives_the_site_and_the_eligible_arms_in_fields(home, server, clock):
    add_field(server, "site", "enrolment", "dropdown", "1, Leeds | 2, York")
    add_field(server, "eligible", "enrolment", "radio", "1, Any arm | 2, Not the high dose")
    arms = ["placebo", "low", "high"]
    allocation = {"rule": "best", "target": "response", "burn_in": 0, "update_every": 1, "min_share": 0.1}
    document = example_design().document() | {"allocation": allocation, "arms": arms, "masking": "open"}
    trial = home.start_trial(checked_design(document | {"eligibility": [["placebo", "low"]]}))
    with StandIn(server.metadata, repeating=[("", "pain_diary")], clock=clock) as classic:
        mapping = tomllib.loads(redcap.draft(home, "redcap", classic.url, "REDCAP_TOKEN", "Europe/London"))
        mapping["eligible"]["codes"] = {"1": "placebo, low, high", "2": "placebo, low"}
        mapping["outcomes"]["pain"]["instance"] = "first"
        redcap.connect(home, "redcap", mapping)
        for name, site, eligible in [("1", 1, 1), ("2", 2, 2), ("3", 2, ""), ("4", "UNK", 1)]:
            classic.save(name, "enrolment", severity=1, randomize=1, site=site, eligible=eligible)
        classic.save("2", "pain_diary", instance=1, pain=4)
        classic.save("2", "pain_diary", instance=2, pain=6)
        redcap.poll(home, "redcap")
    assert [(each.record, each.kind) for each in redcap.status(home, "redcap").problems] == [
        ("3", "refused"),
        ("4", "refused"),
    ]
    chances = [{arm for arm, chance in trial.replay(name).probabilities.items() if chance} for name in "12"]
    assert chances == [set(arms), {"placebo", "low"}]
    second = trial.participant("2")
    assert (second.site, second.outcomes["pain"].value) == ("York", 4)
    assert classic.value("2", "equipoise_assignment") == trial.assignment("2").arm
    assert_sound(home, trial)


def test_a_checkbox_counts_only_on_a_complete_form(home, server):
    add_field(server, "signs", "follow_up", "checkbox", "1, Better | 2, Worse")
    study = Study(home, server, outcomes={"response": {"field": "signs___1"}})
    for name in "123":
        study.enrol(name)
    server.save("1", "follow_up", DAY_28)
    server.save("2", "follow_up", DAY_28, status=0)
    server.save("3", "follow_up", DAY_28, signs___unk=1)
    study.poll()
    assert [study.outcome(name) for name in "123"] == [0, "in follow-up", "missing"]


def test_covariates_and_a_time_to_event_arrive_as_they_become_known(home, server, clock):
    add_field(server, "age", "enrolment")
    add_field(server, "days", "follow_up")
    model = {"intercept": {"mean": -5, "sd": 2}, "effect": {"mean": 0, "sd": 1}, "adjust": {"age": 0.5}}
    death = {"type": "time_to_event", "better": "higher", "follow_up_days": 90, "assess_every_days": 30, "model": model}
    places = {"death": {"field": "response", "event": DAY_28}, "death_days": {"field": "days", "event": DAY_28}}
    design = example_design(covariates={"age": AGE}, outcomes={"death": death})
    study = Study(home, server, design, covariates={"age": {"field": "age", "event": BASELINE}}, outcomes=places)
    study.enrol("1", age=71)
    study.enrol("2", age="UNK")
    study.poll()
    clock.advance(days=60)
    study.enrol("2", age=64)
    study.follow_up("1", 0, days=30)
    study.follow_up("2", 1)
    assert study.poll() == [("2", "unusable")]
    study.follow_up("1", 1, days=45)
    study.follow_up("2", 1, days="UNK")
    assert study.poll() == [("2", "unusable")]
    assert [event.data.covariates for event in events_of(study, ev.ParticipantRandomized)] == [{"age": 71}, {}]
    assert [event.data.values for event in events_of(study, ev.CovariatesRecorded)] == [{"age": 64}]
    deaths = [event.data for event in events_of(study, ev.OutcomesRecorded) if "death" in event.data.values]
    assert [(each.values, each.reason) for each in deaths] == [
        ({"death": 0, "death_days": 30}, None),
        ({"death": 1, "death_days": 45}, None),
    ]


def test_an_amendment_that_the_mapping_lacks_stops_the_connector_until_it_is_connected_again(study):
    study.trial.amend(example_design(covariates={"age": AGE}), reason="Adjust for age")
    study.enrol("1", age=50)
    with pytest.raises(Unavailable, match=r"covariates\.age: is required"):
        study.poll()
    add_field(study.server, "age", "enrolment")
    mapping = example_mapping(study.server, covariates={"age": {"field": "age", "event": BASELINE}})
    redcap.connect(study.home, "redcap", mapping)
    assert (study.poll(), study.is_answered("1")) == ([], True)
    assert_sound(study.home, study.trial)
