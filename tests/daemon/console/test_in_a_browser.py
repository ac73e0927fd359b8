"""Each role's main job, in Chromium, against a real daemon on the demo's trial."""

import re
from io import BytesIO
from types import SimpleNamespace

import pytest
from pypdf import PdfReader

from equipoise.audit.bundle import audit_bundle
from equipoise.service import demo
from tests.browser import accessibility_faults, assert_accessible, browser, follow, page, press, unreachable  # noqa: F401
from tests.browser import sign_in as sign_in_at
from tests.daemon.serving import Daemon
from tests.trials import csv, facts

# ruff: noqa: F811


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    demo.populate(folder)
    with demo.open_demo_home(folder) as home, Daemon(folder) as daemon:
        passwords = demo.add_accounts(home)
        yield SimpleNamespace(url=daemon.wait().url, passwords=passwords, home=home, trial=home.trial(demo.TRIAL))


@pytest.fixture(autouse=True)
def no_breach_of_the_policy(page):
    yield
    assert page.problems == []


def sign_in(page, served, name, password=None):
    sign_in_at(page, served.url, name, password or served.passwords[name])


def test_a_nurse_randomizes_once_by_keyboard_on_a_phone_without_script(browser, served):
    with browser.new_context(viewport={"width": 360, "height": 700}, java_script_enabled=False) as context:
        page = context.new_page()
        sign_in(page, served, "nurse-leeds")
        for keys in (["Tab", "Enter", "Tab", *"A/7", "Tab", "Tab", "ArrowDown"], ["Tab", "Enter", "Tab"]):
            for key in keys:
                page.keyboard.press(key)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        kit = page.inner_text("#answer")
        page.reload()
        assert page.inner_text("#answer") == kit
        page.go_back()
        assert "A/7 was already randomized on" in page.inner_text("main")
    drawn = [fact for fact in facts(served.home, served.trial, "ParticipantRandomized") if fact["participant"] == "A/7"]
    assert [(fact["kit"], fact["strata"]) for fact in drawn] == [(kit, {"severity": "severe"})]


@pytest.mark.campaign
def test_a_nurse_enters_an_outcome_and_unblinds_in_an_emergency(page, served):
    served.trial.randomize("<i>N</i>", "leeds", {"severity": "mild"})
    sign_in(page, served, "nurse-leeds")
    follow(page, "Participants")
    follow(page, "<i>N</i>")
    follow(page, "Enter or correct outcomes")
    page.get_by_role("group", name="Toxicity").get_by_label("Yes").check()
    press(page, "Save outcomes")
    assert served.trial.participant("<i>N</i>").outcomes["toxicity"].value == 1
    follow(page, "Unblind in an emergency")
    page.get_by_label("Reason").fill("Anaphylaxis")
    page.get_by_label("Your password").fill(served.passwords["nurse-leeds"])
    press(page, "Sign and show")
    assert page.inner_text("#answer") == served.trial.replay("<i>N</i>").arm
    assert len(facts(served.home, served.trial, "ParticipantUnblinded")) == 1


def upload(page, content):
    page.get_by_label("File", exact=True).set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": content})
    press(page, "Preview")
    press(page, "Confirm and import")


@pytest.mark.campaign
def test_a_pharmacist_looks_up_an_arm_and_uploads_kits(page, served):
    participant = served.trial.participants("leeds").participants[0].participant
    sign_in(page, served, "pharmacist-leeds")
    page.get_by_label("Participant id").fill(participant)
    press(page, "Look up")
    assert page.inner_text("#answer") == served.trial.replay(participant).arm
    follow(page, "Kit stock")
    follow(page, "Upload a kit list")
    upload(page, csv(("code", "arm", "site"), ("NEW-1", "placebo", "leeds")))
    assert facts(served.home, served.trial, "KitsAdded")[-1]["kits"][0][:3] == ["NEW-1", "placebo", "leeds"]


@pytest.mark.campaign
def test_a_coordinator_pauses_resumes_and_uploads_outcomes(page, served):
    sign_in(page, served, "coordinator")
    for verb, phase in (("Pause", "paused"), ("Resume", "recruiting")):
        follow(page, verb)
        page.get_by_label("Reason").fill("A drill")
        press(page, verb)
        assert served.trial.progress().phase == phase
    follow(page, "Upload outcomes")
    upload(page, csv(("participant", "response"), ("P-180", "yes")))
    assert served.trial.participant("P-180").outcomes["response"].value == 1


@pytest.mark.campaign
def test_a_statistician_prints_a_past_look_and_no_page_overflows_a_phone(page, served):
    sign_in(page, served, "statistician")
    follow(page, "Looks")
    follow(page, re.compile("UTC$"))
    assert page.inner_text("h1") == f"Results as of event {served.trial.status().last_look}"
    assert page.evaluate("document.querySelector('img.plot').naturalWidth") > 0
    page.emulate_media(media="print")
    assert page.is_visible(".banner") and not page.is_visible(".menu")
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 320, "height": 640})
    for path in ("results", "progress", "sites", "participants", "kits", "log", "decision?id=P-180"):
        page.goto(f"{served.url}/trials/demo/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path


def test_every_printed_sheet_of_the_closed_report_is_marked_and_none_of_the_open_one(page, served):
    def sheets():
        return [sheet.extract_text() for sheet in PdfReader(BytesIO(page.pdf())).pages]

    sign_in(page, served, "committee")
    follow(page, "Open report")
    assert not re.search("Unblinded|-dose", " ".join(sheets()))
    follow(page, "Results")
    follow(page, "Closed report")
    closed = sheets()
    assert len(closed) > 2 and all("Unblinded." in sheet for sheet in closed)


def test_the_unblinding_tab_stays_on_a_phones_screen_at_large_text(page, served):
    sign_in(page, served, "nurse-leeds")
    page.set_viewport_size({"width": 320, "height": 640})
    page.evaluate("document.documentElement.style.fontSize = '200%'")
    box = page.get_by_role("link", name="Emergency unblinding").bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= 320
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_sites_most_used_pages_are_accessible(page, served):
    sign_in(page, served, "nurse-leeds")
    assert_accessible(page)
    follow(page, "Emergency unblinding")
    press(page, "Sign and show")
    assert_accessible(page)


@pytest.mark.campaign
def test_the_checks_notice_a_field_with_no_label_and_a_link_that_tab_skips(page, served):
    page.goto(f"{served.url}/sign-in")
    page.evaluate("document.querySelector('label').remove(); document.querySelector('.brand').tabIndex = -1")
    assert [fault.split()[0] for fault in accessibility_faults(page)] == ["label"]
    assert len(unreachable(page)) == 1


@pytest.mark.campaign
def test_the_committee_signs_its_decision(page, served):
    sign_in(page, served, "committee")
    follow(page, "Results")
    follow(page, "Accept or overrule verdict 1")
    page.get_by_label("Overrule").check()
    page.get_by_label("Reason").fill("Too early to say")
    page.get_by_label("Your password").fill(served.passwords["committee"])
    press(page, "Sign the decision")
    assert served.trial.status().verdicts[0].fate == "overruled"
    assert served.trial.events("VerdictDecided").events[0].actor.signature.name == "Demo committee"


def test_an_auditor_verifies_a_decision_and_takes_a_bundle_that_passes(page, served):
    sign_in(page, served, "auditor")
    follow(page, "Event log")
    page.get_by_label("Participant id").fill("P-150")
    press(page, "Filter")
    follow(page, "P-150")
    assert "Verified just now" in page.inner_text("main")
    page.locator(".menu").get_by_role("link", name="Audit").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the bundle").click()
    assert audit_bundle(download.value.path()).ok


@pytest.mark.campaign
def test_an_administrator_adds_a_nurse_who_then_chooses_a_password(page, served):
    sign_in(page, served, "admin")
    follow(page, "Add a person")
    given = {
        "Account name": "nurse-york",
        "Temporary password": "for one day only",
        "Full name": "The nurse at York",
    }
    for label, value in given.items():
        page.get_by_label(label).fill(value)
    press(page, "Add account")
    press(page, "Choose the role")
    page.get_by_label("Site: randomizes").check()
    page.get_by_label("york").check()
    press(page, "Give a role")
    press(page, "Sign out")
    sign_in(page, served, "nurse-york", "for one day only")
    page.get_by_label("Present password").fill("for one day only")
    for field in page.get_by_label("New password").all():
        field.fill("known to nobody else")
    press(page, "Change password")
    follow(page, "Equipoise")
    assert page.get_by_label("york").is_checked()
