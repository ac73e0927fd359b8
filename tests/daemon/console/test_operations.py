"""Alerts, kits and their expiry, a wrong clock, a damaged trial, and the REDCap connector."""

import sqlite3
from contextlib import closing

import pytest

from equipoise.errors import Unavailable
from equipoise.service.trial import Trial
from tests.daemon.console.visitors import Visitor
from tests.daemon.serving import ARMS, PASSWORD, enrolment
from tests.service.connectors.conftest import server, study  # noqa: F401
from tests.trials import behind_the_guards, csv, facts

# ruff: noqa: F811


def test_an_alert_that_nobody_was_sent_is_shown_to_those_who_may_read_it(api, as_):
    trial = api.start(kits=6)
    trial.randomize(**enrolment("P-1"))
    trial.unblind("P-1", "shock")
    for role, path in (("coordinator", "alerts"), ("admin", "/alerts")):
        page = as_(role).open(path)
        assert "Unblinding." in page.says and "No recipient" in page.says and 'class="banner"' not in page.text
    page = as_("pharmacist").open("alerts")
    assert "Low stock." in page.says and "Unblinding." not in page.says and 'class="banner"' in page.text


def test_the_pharmacist_sees_lots_and_expiry_and_the_coordinator_only_the_site(api, as_):
    trial = api.start(kits=2)
    rows = [(f"E-{n}", ARMS[n % 2], "leeds", "LOT-7", "2027-01-20") for n in range(4)]
    trial.import_kits(csv(("code", "arm", "site", "lot", "expiry"), *rows))
    assert "4 kits will soon be too close to expiry" in as_("pharmacist").open("kits").says
    assert f"E-0 {ARMS[0]} LOT-7 20 Jan 2027" in as_("pharmacist").open("kits/codes", site="leeds", q="lot-7").says
    says = as_("coordinator").open("progress").says
    assert "Kits are running low or expiring at leeds" in says and not [arm for arm in ARMS if arm in says]


def test_the_pharmacist_counts_the_shelf_and_records_a_replacement_made_by_hand(api, trial, as_):
    arm = trial.replay("P-1").arm
    given, *kept = next(shelf.codes for shelf in trial.kit_stock() if (shelf.site, shelf.arm) == ("leeds", arm))[:3]
    assert f"Their kit is {given}" in as_("pharmacist").fill("kits/given?id=P-1", kit=given, reason="an outage").says
    as_("pharmacist").fill("kits/count", codes="\r\n".join(kept))
    assert sorted(code for shelf in trial.kit_stock() for code in shelf.codes) == sorted(kept)


def test_the_statistician_signs_a_correction_of_misdated_events(api, trial, as_, clock):
    clock.advance(days=365)
    trial.randomize(**enrolment("P-3"))
    clock.advance(days=-365, hours=2)
    given = {"reason": "the clock was a year ahead", "signature": PASSWORD}
    page = as_("statistician").fill("correct-times", at="2027-01-05T10:00", **given)
    assert page.document.invalid == {"at"}
    assert "I correct the times" in as_("statistician").send(page, at="2027-01-04T10:00", **given).says
    assert "Randomized 4 Jan 2027, 10:00 UTC" in as_("site").open("participant", id="P-3").says


def test_an_arm_from_a_damaged_record_comes_with_a_warning(api, trial, as_):
    change = """UPDATE events SET body = replace(body, '"stage":"1"', '"stage":"2"') WHERE body LIKE '%"P-2"%'"""
    behind_the_guards(api.home.path / "ledger.db", change)
    api.home.nightly()
    for page in (
        as_("pharmacist").open("look-up", number="P-2"),
        as_("site").open("assignment", id="P-2"),
        as_("site").fill("unblind?id=P-2", reason="shock", signature=PASSWORD),
    ):
        assert "the arm may be wrong" in page.says, page.url


def test_a_doctor_reaches_the_arm_when_the_trials_other_pages_cannot_be_shown(api, trial, as_, monkeypatch):
    def busy(_):
        raise Unavailable("The trial is busy.")

    monkeypatch.setattr(Trial, "overview", busy)
    assert "Emergency unblinding" in as_("site").open("randomize").says
    page = as_("site").fill("unblind", participant="P-1", reason="shock", signature=PASSWORD)
    assert f"Treatment {facts(api.home, trial, 'ParticipantRandomized')[0]['arm']}" in page.says


def test_a_doctor_gets_the_arm_once_while_the_database_is_locked(api, trial, as_):
    arm, given = trial.replay("P-1").arm, {"reason": "shock", "signature": PASSWORD}
    form = as_("site").open("unblind", id="P-1")
    with closing(sqlite3.connect(api.home.path / "ledger.db")) as another_writer:
        another_writer.execute("BEGIN IMMEDIATE")
        says = as_("site").send(form, **given).says
        assert f"Treatment {arm}" in says and "could not be logged yet" in says and "are logged" not in says
        assert arm not in as_("site").send(form, **given).text


def test_the_redcap_page_lists_problem_records_and_notices_silence(api, study, clock):
    study.enrol("1", group="nowhere")
    study.poll()
    (problem,) = study.status().problems
    api.add("manager", "coordinator", trial=study.trial.id)
    path = f"/trials/{study.trial.id}/redcap"
    says = Visitor(api.client.app, "manager").open(path).says
    assert problem.message.replace("`", "") in says and "has not been read" not in says
    clock.advance(minutes=11)
    assert "REDCap has not been read since" in Visitor(api.client.app, "manager").open(path).says


def test_the_redcap_page_says_why_the_connector_has_stopped_until_it_runs_again(api, study):
    api.add("manager", "coordinator", trial=study.trial.id)
    manager, path = Visitor(api.client.app, "manager"), f"/trials/{study.trial.id}/redcap"
    token, study.server.token = study.server.token, "another"
    with pytest.raises(Unavailable):
        study.poll()
    says = manager.open(path).says
    assert "The connector has stopped." in says and "refused the token" in says and token not in says
    study.server.token = token
    study.poll()
    assert "has stopped" not in manager.open(path).says


def test_a_count_with_no_codes_empties_the_shelf_only_when_that_is_confirmed(api, trial, as_):
    def in_stock():
        return sum(len(shelf.kits) for shelf in trial.kit_stock())

    page = as_("pharmacist").fill("kits/count")
    assert page.document.invalid == {"codes"} and in_stock() == 38
    as_("pharmacist").send(page, empty="yes")
    assert in_stock() == 0
