"""Forms that are sent again, and forms that have gone stale."""

import pytest

from equipoise.service.permissions import Grant
from equipoise.service.trial import Trial
from tests.daemon.console.visitors import Visitor
from tests.daemon.serving import ARMS, PASSWORD
from tests.trials import csv, facts, records

OUTCOME = "values.response"


@pytest.mark.parametrize(
    ("role", "path", "fields", "event"),
    [
        ("site", "participant/outcomes", {OUTCOME: "1", "reason": ""}, "OutcomesRecorded"),
        ("site", "participant/missing", {"outcome": "response"}, "OutcomesRecorded"),
        ("site", "participant/withdraw", {}, "ParticipantFlagged"),
        ("site", "participant/in-error", {}, "ParticipantFlagged"),
        ("site", "participant/duplicate", {"same_as": "P-1"}, "ParticipantFlagged"),
        ("site", "participant/strata", {"strata.stage": "2"}, "StrataCorrected"),
        ("site", "replace-kit", {}, "KitReplaced"),
        ("site", "unblind", {}, "ParticipantUnblinded"),
        ("pharmacist", "kits/retire", {"codes": "K-spare", "condition": "expired"}, "KitsRetired"),
        (
            "pharmacist",
            "manual",
            {
                "participant": "M",
                "strata.stage": "1",
                "arm": ARMS[0],
                "kit": "K-spare",
                "randomized_at": "2027-01-04T09:00",
            },
            "ParticipantRandomized",
        ),
        ("coordinator", "sites/add", {"site": "hull"}, "SiteAdded"),
        ("coordinator", "sites/zone", {"zone": "Europe/London"}, "SiteZoneSet"),
        ("coordinator", "sites/suspend", {}, "SiteSuspended"),
        ("coordinator", "pause", {}, "TrialPaused"),
        ("statistician", "looks/take", {}, "LookTaken"),
        ("statistician", "end-recruitment", {}, "RecruitmentEnded"),
        ("statistician", "close", {}, "TrialClosed"),
    ],
)
def test_a_form_writes_once_whether_it_is_sent_twice_or_again_after_back(api, trial, as_, role, path, fields, event):
    trial.import_kits(csv(("code", "arm", "site"), ("K-spare", ARMS[0], "leeds")))
    before, given = len(facts(api.home, trial, event)), {"reason": "a reason", "signature": PASSWORD, **fields}
    form = as_(role).open(path, id="P-2", site="leeds", once="0" * 32)
    pages = [as_(role).send(form, **given), as_(role).send(form, **given)]
    assert [page.status_code for page in pages] == [200, 200], pages[0].says
    assert ["already sent" in page.says for page in pages] == [False, True]
    back = as_(role).open(form.url.raw_path.decode())
    if path in ("pause", "close"):  # Back shows that it is done, and offers no form
        assert f"The trial is {path}d already" in back.says and not back.document.fields
    else:
        again = as_(role).send(back, **given)
        assert again.status_code == 200 and "already sent" in again.says
    assert len(facts(api.home, trial, event)) == before + 1


@pytest.mark.parametrize(
    ("role", "path", "fields", "undo", "now"),
    [
        (
            "site",
            "participant/outcomes?id=P-1",
            {OUTCOME: "1"},
            ("retract_outcomes", "P-1", ["response"]),
            "Response Due",
        ),
        ("coordinator", "pause", {}, ("resume",), "Pause"),
        ("coordinator", "sites/suspend?site=leeds", {}, ("reinstate_site", "leeds"), "Suspend leeds"),
    ],
)
def test_a_form_sent_again_after_its_effect_was_undone_says_so(api, trial, as_, role, path, fields, undo, now):
    form = as_(role).open(path)
    as_(role).send(form, reason="a reason", **fields)
    getattr(trial, undo[0])(*undo[1:], "undone")
    before, again = records(api.home, trial), as_(role).send(form, reason="a reason", **fields)
    assert "already sent" in again.says and "aved" not in again.says and now in again.says
    assert records(api.home, trial) == before


def test_an_accounts_form_sent_again_says_so_and_changes_nothing(api, trial, as_):
    admin, owner = as_("admin"), api.home.owner
    undoing = {
        "/accounts/disable?name=auditor": lambda: api.accounts.enable(owner, "auditor"),
        "/accounts/revoke?name=auditor&role=auditor&trial=masked": lambda: api.accounts.grant(
            owner, "auditor", Grant("auditor", "masked")
        ),
    }
    for path, undo in undoing.items():
        form = admin.open(path)
        assert "Saved." in admin.send(form).says
        undo()
        says = admin.send(form).says
        assert "already sent" in says and "Active" in says and "Auditor in masked Take away" in says
    form = admin.open("/accounts/password?name=site")
    assert "Saved." in admin.send(form, password="the first temporary one").says
    assert "already sent" in admin.send(form, password="the second temporary one").says
    Visitor(api.client.app, "site", "the first temporary one")


def test_a_kit_replacement_sent_again_never_names_a_superseded_kit(api, trial, as_):
    form = as_("site").open("replace-kit", id="P-1")
    first = as_("site").send(form, reason="lost")
    superseded, held = trial.participant("P-1").kit, trial.replace_kit("P-1", "lost again").kit
    assert f"Give kit {superseded}" in first.says
    for page in (as_("site").send(form, reason="lost"), as_("site").open(first.url.raw_path.decode())):
        assert held in page.says and f"Give kit {superseded}" not in page.says


def test_an_unblinding_sent_again_shows_no_arm_until_it_is_signed_again(api, trial, as_):
    form, given = as_("site").open("unblind", id="P-1"), {"reason": "collapse", "signature": PASSWORD}
    arm = trial.replay("P-1").arm
    assert arm in as_("site").send(form, **given).says
    again = as_("site").send(form, **given)
    assert "already sent" in again.says and arm not in again.text
    assert arm in as_("site").send(again, **given).says
    assert len(facts(api.home, trial, "ParticipantUnblinded")) == 2


def test_correcting_one_stratum_keeps_a_colleagues_correction_of_another(api, as_):
    trial = api.start(strata={"stage": ["1", "2"], "sex": ["f", "m"]})
    trial.randomize("P-1", "leeds", {"stage": "1", "sex": "f"})
    form = as_("site").open("participant/strata", id="P-1")
    trial.correct_strata("P-1", {"sex": "m"}, "a colleague's")
    stale = as_("site").send(form, reason="mine", **{"strata.stage": "2"})
    assert stale.status_code == 409 and "Recorded: m." in stale.says
    as_("site").send(stale)
    assert trial.participant("P-1").strata == {"stage": "2", "sex": "m"}


def test_a_value_entered_between_the_check_and_the_write_is_not_overwritten(api, trial, as_, monkeypatch):
    form, already_sent = as_("site").open("participant/missing", id="P-1"), Trial.already_sent

    def meanwhile(self):
        trial.record_outcomes("P-1", {"response": 1})
        return already_sent(self)

    monkeypatch.setattr(Trial, "already_sent", meanwhile)
    page = as_("site").send(form, outcome="response", reason="lost")
    assert page.status_code == 409 and "Recorded: Yes." in page.says
    assert trial.participant("P-1").outcomes["response"].value == 1


def test_a_stale_resume_does_not_lift_a_later_pause(api, trial, as_):
    trial.pause("a drill")
    form = as_("coordinator").open("resume")
    trial.resume("the drill is over")
    trial.pause("a safety signal")
    assert "a safety signal" in as_("coordinator").send(form, reason="the drill is over").says
    assert trial.progress().phase == "paused"


@pytest.mark.parametrize("role", ["site", "pharmacist"])
def test_two_people_who_replace_the_same_lost_kit_give_one_replacement(api, trial, as_, role):
    form = as_(role).open("replace-kit", id="P-1")
    kit = trial.replace_kit("P-1", "lost").kit
    page = as_(role).send(form, reason="lost")
    assert page.status_code == 409 and f"Kit held by P-1 {kit}" in page.says
    assert trial.participant("P-1").kit == kit


def test_a_form_left_open_while_the_trial_closes_says_so(api, trial, as_):
    form = as_("site").open("participant/outcomes", id="P-1")
    trial.close("the end")
    for page in (as_("site").send(form, **{OUTCOME: "1"}), as_("site").open("participant/outcomes", id="P-1")):
        assert "its data are locked" in page.says and "Save outcomes" not in page.says
