"""Starting, amending, halting and ending a trial, and what people are told before they sign."""

import re
from hashlib import sha256

import pytest

from equipoise.design import parse_design
from equipoise.service.nightly import run_nightly
from equipoise.service.trial import Trial
from tests.daemon.console.visitors import Visitor
from tests.daemon.serving import PASSWORD, enrolment
from tests.trials import EXAMPLES, behind_the_guards, csv, facts

DROP = [{"when": "best", "below": 0.2, "then": "drop"}]
WIN = [{"when": "best", "above": 0.99, "then": "win"}]


def with_verdicts(api, counts, stopping=DROP):
    """An open trial with (successes, participants) on each arm, after a look."""
    trial = api.start("open", arms=list(counts), allocation={"binding": False}, stopping=stopping)
    rows = [
        (f"{arm}-{n + 1}", "leeds", "1", arm, int(n < k)) for arm, (k, total) in counts.items() for n in range(total)
    ]
    trial.import_history(csv(("participant", "site", "stage", "arm", "response"), *rows))
    trial.look("a meeting")
    return trial


def test_before_deciding_the_committee_is_told_what_will_follow_and_afterwards_who_decided(api, as_):
    trial, committee = with_verdicts(api, {"A": (9, 10), "B": (1, 10), "C": (1, 10)}), as_("committee")
    first, second = (committee.open("verdict", id=number) for number in (1, 2))
    assert "Closed to new participants: B." in first.says and "This does not end recruitment." in second.says
    signed = {"decision": "accept", "reason": "B is futile", "signature": PASSWORD}
    says = committee.send(first, **signed).says
    assert "Accepted" in says and "B is futile" in says and "I record the committee's decision" in says
    stale = committee.send(second, **signed)
    assert stale.status_code == 409 and "Recruitment ends." in stale.says and trial.status().phase == "recruiting"
    committee.send(stale, signature=PASSWORD)
    assert trial.status().phase == "follow-up"
    assert "not waiting: it is accepted" in committee.open("verdict", id=1).says


def test_a_probability_that_was_logged_as_zero_is_not_shown_as_a_certainty(api, as_):
    trial = with_verdicts(api, {"A": (60, 60), "B": (0, 60)})
    assert trial.status().verdicts[0].probabilities == {"B": 0}
    assert "The probability was <0.01% for B" in as_("committee").open("results").says


def test_closing_names_the_verdicts_that_will_lapse(api, as_):
    with_verdicts(api, {"A": (9, 10), "B": (1, 10), "C": (9, 10)})
    says = as_("statistician").open("close").says
    assert "Verdict 1 lapses, and can no longer be accepted: Drop B." in says and "Recruitment ends." in says


def test_a_full_trial_cannot_be_restarted_and_no_signature_is_logged(api, as_):
    trial, statistician = api.start("open", max_participants=2, allocation={"burn_in": 0}), as_("statistician")
    trial.end_recruitment("too slow")
    form = statistician.open("restart")
    statistician.fill("restart", reason="funded", signature=PASSWORD)
    for participant in ("P-1", "P-2"):
        trial.randomize(**enrolment(participant))
    trial.end_recruitment("full")
    assert "Restart" not in statistician.open("progress").says
    assert "cannot be restarted" in statistician.send(form, reason="again", signature=PASSWORD).says
    assert len(facts(api.home, trial, "TrialResumed")) == 1


def test_a_trial_that_a_verdict_concluded_cannot_be_restarted(api, as_):
    trial, statistician = with_verdicts(api, {"A": (9, 10), "B": (1, 10)}, WIN), as_("statistician")
    trial.end_recruitment("a win is waiting")
    form = statistician.open("restart")
    trial.decide(1, accept=True, reason="convincing")
    assert "Restart" not in statistician.open("progress").says
    assert "cannot be restarted" in statistician.send(form, reason="more data", signature=PASSWORD).says
    assert facts(api.home, trial, "TrialResumed") == [] and trial.status().phase == "follow-up"


def test_reopening_names_the_verdicts_of_the_last_closing_that_will_lapse(api, as_):
    trial, statistician = (
        with_verdicts(api, {"A": (9, 10), "B": (1, 10)}, [WIN[0] | {"at": "final"}]),
        as_("statistician"),
    )
    for number in (1, 2):
        trial.close("complete")
        form = statistician.open("reopen")
        assert f"Verdict {number} lapses, and its effect is undone: Declare a win for A." in form.says
        assert form.says.count("lapses") == 1
        statistician.send(form, reason="a late outcome", signature=PASSWORD)
        assert [verdict.fate for verdict in trial.status().verdicts] == ["lapsed"] * number


def halt(api, trial):
    trial.record_outcomes("P-1", {"response": 1})
    change = """UPDATE events SET body = replace(body, '"response":1', '"response":0') WHERE stream = 'trial/masked'"""
    behind_the_guards(api.home.path / "ledger.db", change)
    run_nightly(api.home)


def test_a_halt_shows_everywhere_and_only_someone_who_sees_the_faults_can_lift_it(api, trial, as_):
    halt(api, trial)
    for role, path in (("site", "randomize"), ("coordinator", "progress"), ("coordinator", "checks")):
        page = as_(role).open(path)
        assert ">Halted<" in page.text and "Recruiting" not in page.text and "equipoise " not in page.says
        assert f"Contact the trial's {'coordinator' if role == 'site' else 'statistician'} (" in page.says
    assert "Only the trial's statistician" in as_("coordinator").open("resume").says
    assert as_("coordinator").open("lift-halt").status_code == 403
    form = as_("statistician").open("lift-halt")
    (finding, *_) = trial.audit().findings
    assert f"Event {finding.seq}: {finding.message}" in form.says
    assert ">Recruiting<" in as_("statistician").send(form, reason="reviewed", signature=PASSWORD).text


def test_the_restart_form_does_not_lift_a_halt_and_lifting_it_promises_no_restart(api, trial, as_):
    trial.end_recruitment("too slow")
    statistician = as_("statistician")
    form = statistician.open("restart")
    halt(api, trial)
    assert "Lift the halt before" in statistician.send(form, reason="funded", signature=PASSWORD).says
    assert trial.overview().halted and "Restart recruitment" not in statistician.open("progress").says
    form = statistician.open("lift-halt")
    assert "this does not restart it" in form.says and "Randomization resumes" not in form.says
    assert ">Follow-up<" in statistician.send(form, reason="reviewed", signature=PASSWORD).text


def test_a_second_pause_is_told_of_the_first_and_not_that_its_reason_was_recorded(api, trial, as_):
    form = as_("coordinator").open("pause")
    as_("statistician").fill("pause", reason="a drill")
    assert "paused already: statistician paused it" in as_("coordinator").send(form, reason="a safety signal").says


def test_an_old_check_is_not_shown_as_passed(api, trial, clock):
    run_nightly(api.home)
    assert "Last nightly check Passed" in Visitor(api.client.app, "coordinator").open("progress").says
    clock.advance(days=10)
    says = Visitor(api.client.app, "coordinator").open("progress").says
    assert "None for 10 days" in says and "Passed" not in says


def design_file(**replaced):
    text = (EXAMPLES / "thompson.toml").read_text().replace('"thompson"', '"masked"')
    for key, value in replaced.items():
        text = re.sub(rf"(?m)^{key} = .*", f"{key} = {value}", text)
    return "\N{BYTE ORDER MARK}".encode() + text.replace("\n", "\r\n").encode()


def test_a_trial_is_started_from_a_file_after_it_is_read_back(api, as_):
    statistician = as_("statistician")
    assert "Start masked" in statistician.open("/").says
    assert "max_participants" in statistician.fill("/start", design_file(max_participants=-1)).says
    assert "You may not start" in statistician.fill("/start", design_file(id='"other"')).says
    page = statistician.fill("/start", {"file": ("d.toml", design_file()), "document": ("protocol.pdf", b"abc")})
    assert "I approve this design" in page.says and api.home.trial_ids() == []
    assert "Signed and saved." in statistician.send(page, signature=PASSWORD).says
    assert "Signed by Statistician on 4 Jan 2027, 09:00 UTC: I approve this design" in statistician.open("design").says
    (started,) = facts(api.home, api.home.trial("masked"), "TrialStarted")
    assert started["documents"] == {"protocol.pdf": sha256(b"abc").hexdigest()}
    assert "has started already" in statistician.send(page, signature=PASSWORD).says


def test_an_amendment_is_read_back_and_goes_stale_when_another_is_made(api, as_):
    trial = api.home.start_trial(parse_design(design_file(max_participants=100).decode()))
    page = as_("statistician").fill("amend", design_file(max_participants=300))
    assert "max_participants changed from 100 to 300" in page.says and "The design will now say" in page.says
    trial.amend(parse_design(design_file(max_participants=400).decode()), reason="a colleague's")
    stale = as_("statistician").send(page, reason="more power", signature=PASSWORD)
    assert "changed from 400 to 300" in stale.says and trial.design().max_participants == 400
    as_("statistician").send(stale, signature=PASSWORD)
    assert trial.design().max_participants == 300
    assert "masking: cannot change" in as_("statistician").fill("amend", design_file(masking='"kit"')).says


def test_closing_an_arm_by_amendment_says_which_verdict_lapses(api, as_):
    trial = with_verdicts(api, {"A": (9, 10), "B": (1, 10), "C": (9, 10)})
    page = as_("statistician").fill("amend", close_arms="B")
    assert "Closed to new participants: B." in page.says and "Verdict 1 lapses" in page.says
    as_("statistician").send(page, reason="no supply", signature=PASSWORD)
    assert not trial.status().arms["B"].open


def pause_again(trial):
    trial.resume("the drill is over")
    trial.pause("a safety signal")


@pytest.mark.parametrize(
    ("role", "path", "change", "event"),
    [
        ("committee", "verdict?id=2", lambda trial: trial.decide(1, accept=True, reason="futile"), "VerdictDecided"),
        (
            "statistician",
            "close",
            lambda trial: trial.record_outcomes("A-1", {"response": 0}, "misread"),
            "TrialClosed",
        ),
        ("statistician", "amend", lambda trial: trial.decide(2, accept=False, reason="early"), "DesignAmended"),
        ("coordinator", "resume", pause_again, "TrialResumed"),
    ],
)
def test_a_change_between_the_check_and_the_write_stops_a_steering_step(
    api, as_, monkeypatch, role, path, change, event
):
    trial, already_sent = with_verdicts(api, {"A": (9, 10), "B": (1, 10), "C": (1, 10)}), Trial.already_sent
    trial.pause("a drill")
    form = as_(role).fill(path, close_arms="B") if path == "amend" else as_(role).open(path)
    before = []

    def meanwhile(self):
        monkeypatch.setattr(Trial, "already_sent", already_sent)
        change(trial)
        before.extend(facts(api.home, trial, event))
        return False

    monkeypatch.setattr(Trial, "already_sent", meanwhile)
    page = as_(role).send(form, decision="accept", reason="agreed", signature=PASSWORD)
    assert page.status_code == 409 and "has changed since you opened" in page.says
    assert facts(api.home, trial, event) == before
    assert ("a safety signal" in page.says) == (path == "resume")
    as_(role).send(page, signature=PASSWORD)
    assert len(facts(api.home, trial, event)) == len(before) + 1
