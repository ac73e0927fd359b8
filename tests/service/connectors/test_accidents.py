"""Whatever goes wrong, each person has one assignment, the log is sound, and someone is told what to do."""

import threading
from datetime import UTC, datetime

import pytest

import equipoise
from equipoise.errors import Unavailable
from equipoise.service.alerts.history import list_alerts
from equipoise.service.connectors import redcap
from equipoise.service.connectors.redcap.connector import Connector
from equipoise.service.connectors.redcap.store import Store
from tests.service.connectors.stand_in import TOKEN
from tests.service.connectors.study import BASELINE, Study, example_design, example_mapping
from tests.trials import assert_sound, csv


class Killed(BaseException):
    pass


def die_after_the_draw(study, monkeypatch):
    """As a kill would, this leaves the lease held."""

    def pulse():
        if study.randomized():
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Store, "release_lease", lambda store: None)
        Connector(study.home, "redcap", pulse).run("changes")
    assert not Connector(study.home, "redcap").run("changes")


def test_a_kill_between_the_draw_and_the_answer_is_made_good(study, clock, monkeypatch):
    study.enrol("1")
    die_after_the_draw(study, monkeypatch)
    assert study.answer("1")[0] == ""
    clock.advance(minutes=2)
    assert (study.poll(), study.randomized(), study.is_answered("1")) == ([], ["1"], True)
    assert_sound(study.home, study.trial)


@pytest.mark.parametrize("answered", [True, False])
def test_a_renamed_record_is_never_randomized_again(study, clock, monkeypatch, answered):
    study.enrol("1")
    study.poll() if answered else die_after_the_draw(study, monkeypatch)
    clock.advance(minutes=2)
    study.server.rename("1", "9")
    study.follow_up("9", 1)
    assert study.reconcile() == [("1", "absent"), ("9", "renamed")]
    assert "Rename it back to 1" in study.status().problems[1].message
    assert (study.randomized(), list(study.server.records), study.outcome("1")) == (["1"], ["9"], "in follow-up")
    study.server.rename("9", "1")
    assert (study.reconcile(), study.is_answered("1"), study.outcome("1")) == ([], True, 1)


def test_a_record_that_is_deleted_during_its_draw_is_not_created_again(study):
    study.enrol("1")
    study.server.before_request = lambda form: study.randomized() and study.server.records.clear()
    study.poll()
    assert (study.reconcile(), study.server.records) == ([("1", "absent")], {})
    study.trial.withdraw("1", "Asked for their data to be deleted")
    assert study.reconcile() == []


def test_a_freed_name_does_not_give_someone_else_the_kit_or_take_their_outcome(study):
    study.enrol("1")
    study.poll()
    del study.server.records["1"]
    study.enrol("1")
    study.follow_up("1", 1)
    assert (study.poll(), study.answer("1"), study.outcome("1")) == ([("1", "unmatched")], ("", "", ""), "in follow-up")
    assert 'enter "record 1" in equipoise_receipt' in study.status().problems[0].message
    study.server.save("1", "allocation", BASELINE, equipoise_receipt="record 1")
    assert (study.poll(), study.is_answered("1"), study.outcome("1")) == ([], True, 1)


@pytest.mark.parametrize("receipt", ["ab" * 32, "record 1", ""])
def test_an_answer_that_the_log_lacks_is_never_drawn_for(study, receipt):
    study.enrol("1")
    study.server.save("1", "allocation", BASELINE, equipoise_receipt=receipt, equipoise_assignment="K1000")
    assert (study.poll(), study.randomized(), study.answer("1")[0]) == ([("1", "unmatched")], [], "K1000")


def test_names_that_read_the_same_do_not_share_an_assignment(study):
    for name in ("L-1", "L 1", "L-01"):
        study.enrol(name)
    assert (study.poll(), study.randomized()) == ([("L 1", "refused"), ("L-01", "refused")], ["L-1"])
    assert study.answer("L 1")[:2] == study.answer("L-01")[:2] == ("", "")


def test_moved_records_changed_strata_and_changed_answers_are_listed(study):
    for name in "1234":
        study.enrol(name)
    study.poll()
    study.server.records["1"].group = "york"
    study.enrol("2", severity=2)
    study.server.save("3", "allocation", BASELINE, equipoise_assignment="K9")
    study.trial.replace_kit("4", "Dropped")
    assert study.reconcile() == [("1", "moved"), ("2", "differs"), ("3", "differs")]
    assert study.answer("3")[0] == study.trial.assignment("3").kit
    assert study.answer("4")[0] == study.trial.participant("4").kit != study.trial.assignment("4").kit
    study.trial.correct_strata("2", {"severity": "severe"}, "Misread")
    assert study.reconcile() == [("1", "moved"), ("3", "differs")]
    study.server.save("3", "allocation", BASELINE, equipoise_message="")
    redcap.connect(study.home, "redcap", example_mapping(study.server, transfers={"1": "york"}))
    assert (study.poll(), study.is_answered("3")) == ([], True)


def test_a_refusal_is_written_back_and_a_paused_trial_s_is_not_carried_out_later(study):
    study.enrol("1", group="")
    study.enrol("2", severity="")
    study.enrol("3")
    study.trial.pause("Safety review")
    assert study.poll() == [(name, "refused") for name in "123"]
    for name, words in zip(
        "123", ["no data access group", "severity has no value", "set randomize again"], strict=True
    ):
        assert words in study.answer(name)[2]
    study.trial.resume("Reviewed")
    study.enrol("2")
    assert (study.poll(), study.randomized()) == ([("1", "refused"), ("3", "refused")], ["2"])
    study.enrol("3")
    study.poll()
    assert study.is_answered("3")


@pytest.mark.parametrize("accident", ["locked form", "outage"])
def test_a_refused_request_that_could_not_be_emptied_is_not_carried_out_later(study, accident):
    server = study.server
    study.enrol("1")
    study.trial.pause("Safety review")
    if accident == "outage":
        server.before_request = lambda form: setattr(server, "is_down", '"randomize"' in form.get("data", ""))
        with pytest.raises(Unavailable):
            study.poll()
        server.before_request, server.is_down = lambda form: None, False
    else:
        server.locked.add(("1", "enrolment"))
        assert study.poll() == [("1", "refused"), ("1", "unwritten")]
    study.trial.resume("Reviewed")
    study.poll()
    server.locked.clear()
    assert (study.poll(), study.randomized(), server.value("1", "randomize")) == ([("1", "refused")], [], "")
    study.enrol("1")
    assert (study.poll(), study.is_answered("1")) == ([], True)


def test_a_run_draws_no_more_once_the_trial_is_disconnected(study):
    def disconnect(form):
        if form["content"] == "dag":
            redcap.disconnect(study.home, "redcap", "The wrong project")

    study.enrol("1")
    study.server.before_request = disconnect
    with pytest.raises(Unavailable, match="changed or ended"):
        study.poll()
    assert study.randomized() == []


def test_a_locked_record_holds_up_no_other_and_is_not_drawn_for(study):
    for name in "123":
        study.enrol(name)
    study.server.locked.add("2")
    assert (study.poll(), study.randomized()) == ([("2", "unwritten")], ["1", "3"])


def test_a_trigger_does_not_wait_for_a_search_through_locked_records(study):
    def trigger(form):
        if "data" in form and "new" not in study.server.records:
            study.enrol("new")
            Store(study.home, "redcap").add_trigger("new")

    for name in "12345678":
        study.enrol(name)
        study.server.locked.add(name)
    study.server.before_request = trigger
    assert study.poll() == [(name, "unwritten") for name in "12345678"]
    writes = [request["data"] for request in study.server.requests if "data" in request]
    assert (["new" in data for data in writes[:3]], study.is_answered("new")) == ([False, True, True], True)


def test_earlier_participants_are_matched_and_an_open_trial_s_problems_name_no_arm(home, server):
    study = Study(home, server, example_design(masking="open"))
    rows = [(name, "Leeds", "active", "mild") for name in "123"]
    study.trial.import_history(csv(("participant", "site", "arm", "severity"), *rows))
    for name, group in zip("123", ["leeds", "york", "leeds"], strict=True):
        study.enrol(name, group)
    server.locked.add("3")
    assert study.poll() == [("2", "unmatched"), ("3", "unwritten")]
    assert [study.answer(name)[0] for name in "123"] == ["active", "", ""]
    assert "active" not in str(study.status())


@pytest.mark.parametrize(
    ("setting", "broken", "advice"),
    [
        ("is_down", True, "tries again every minute"),
        ("token", "another", "refused the token in REDCAP_TOKEN"),
        ("project_id", 13, "belongs to REDCap project 13"),
        ("hidden", {"severity"}, "Full Data Set"),
        ("hidden", {"redcap_data_access_group"}, "out of any data access group"),
        ("repeating", set(), "redcap connect"),
    ],
)
def test_a_fault_stops_the_connector_with_advice_and_it_then_catches_up(study, clock, setting, broken, advice):
    study.poll()
    sound = getattr(study.server, setting)
    setattr(study.server, setting, broken)
    study.enrol("1")
    for _ in range(2):
        with pytest.raises(Unavailable, match=advice):
            study.poll()
        clock.advance(days=3)
    alerts = list_alerts(study.home, study.home.owner)
    assert (advice in study.status().fault, study.randomized(), len(alerts)) == (True, [], 1)
    assert TOKEN not in f"{study.status()}{alerts}"
    setattr(study.server, setting, sound)
    assert (study.poll(), study.status().fault, study.is_answered("1")) == ([], None, True)


@pytest.mark.parametrize("step", [{"minutes": 20}, {"days": -30}], ids=["autumn change", "clock put back"])
def test_no_change_is_lost_when_redcap_s_clock_goes_back(study, clock, step):
    redcap_clock = study.server.clock = type(clock)(datetime(2027, 10, 31, 0, 50, tzinfo=UTC))
    study.poll()
    redcap_clock.advance(**step)
    study.enrol("1")
    study.poll()
    assert study.is_answered("1")
    assert any("dateRangeBegin" in request for request in study.server.requests)


def test_two_nodes_take_turns_and_draw_once_for_each_record(any_home, server, clock, database_url):
    study, names = Study(any_home, server), [f"P{number}" for number in range(6)]
    for name in names:
        study.enrol(name)
    with equipoise.open_home(any_home.path, clock=clock, database_url=database_url) as other:
        nodes = [threading.Thread(target=redcap.poll, args=(node, "redcap")) for node in (any_home, other)]
        for node in nodes:
            node.start()
        for node in nodes:
            node.join()
    assert (study.randomized(), all(map(study.is_answered, names))) == (names, True)
    assert sum("data" in request for request in server.requests) == 2  # the claims, and the answers
    assert_sound(any_home, study.trial)


def test_after_a_restore_nobody_whom_the_log_has_lost_is_randomized_again(tmp_path, server, clock):
    with equipoise.open_home(tmp_path / "home", clock=clock) as home:
        study = Study(home, server)
        study.enrol("1")
        study.poll()
        backup = (home.path / "ledger.db").read_bytes()
        study.enrol("2")
        study.poll()
    answer = study.answer("2")
    (home.path / "ledger.db").write_bytes(backup)
    with equipoise.open_home(home.path, clock=clock) as study.home:
        study.trial = study.home.trial("redcap")
        study.enrol("3")
        assert (study.poll(), study.randomized()) == ([("2", "unmatched"), ("3", "refused")], ["1"])
        assert (study.answer("2"), bool(study.trial.progress().halted)) == (answer, True)
