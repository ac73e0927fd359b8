import json

import pytest

from equipoise.errors import CannotRandomize, Conflict, Forbidden, NotFound
from equipoise.service.permissions import Action, Caller, Grant, connector_caller
from equipoise.trial.signatures import Meaning
from tests.trials import csv, design, records, run


def acting(home, role, *sites, signed=False, key=None, asked=b""):
    caller = Caller(role, "test", (Grant(role, "thompson", sites),), signer=role if signed else None)
    return home.trial("thompson", caller.keyed(key, asked) if key else caller)


@pytest.fixture
def trial(home):
    return home.start_trial(design(sites=["main", "york"], arms=["A", "B", "C"], eligibility=[["A", "B"]]))


def test_another_sites_participant_is_as_unknown_as_nobody(home, trial):
    trial.randomize("007", site="york")
    nurse = acting(home, "site", "main")
    with pytest.raises(Forbidden):
        nurse.randomize("2", site="york")
    for participant in ("007", "7", "8"):
        with pytest.raises(NotFound, match=f"^Unknown participant '{participant}'.$"):
            nurse.record_outcomes(participant, {"response": 1})
    assert (nurse.participants().total, nurse.overview().sites) == (0, ["main"])


def test_a_coordinator_sees_no_arm_even_in_an_open_trial(home, trial):
    [arm] = run(trial, 1)
    assert acting(home, "site", "main").participant("P1").arm == arm
    assert acting(home, "coordinator").participant("P1").arm is None


def test_every_cause_of_a_refused_draw_reads_the_same_to_a_site(home, trial):
    nurse, heard = acting(home, "site", "main"), set()
    for cause in (
        lambda: trial.amend(close_arms=["B"], reason="Toxic"),
        lambda: (home.path / "key").unlink(),
        lambda: trial.pause("Review"),
    ):
        cause()
        with pytest.raises(CannotRandomize) as refusal:
            nurse.randomize("1", site="main", eligible=["A", "B"])
        assert refusal.value.__context__ is None
        heard.add(str(refusal.value))
    assert len(heard) == 1


def test_a_signed_action_needs_the_signature_and_stores_its_meaning(home, trial, clock):
    with pytest.raises(Forbidden, match="signed"):
        acting(home, "statistician").close()
    acting(home, "statistician", signed=True).close()
    signature = json.loads(records(home, trial)[-1][1])["actor"]["signature"]
    assert signature == {
        "name": "statistician",
        "at": "2027-01-04T09:00:00Z",
        "meaning": "I close the trial and lock its data",
    }


def test_unblinded_reads_are_logged(home, trial):
    run(trial, 1)
    acting(home, "committee").status()
    acting(home, "auditor").replay("P1")
    acting(home, "pharmacist", "main").look_up("P1")
    reads = [json.loads(body) for _, body, _ in home.ledger.read("access/thompson")]
    assert [(read["actor"]["name"], read["data"]["what"]) for read in reads] == [
        ("committee", "status"),
        ("auditor", "replay"),
        ("pharmacist", "arm"),
    ]


def test_a_late_retry_under_its_key_does_not_undo_a_later_correction(home, trial):
    run(trial, 1, lambda *_: {"response": 0})
    first = acting(home, "site", "main", key="k", asked=b"1").record_outcomes("P1", {"response": 1}, "Misread")
    trial.record_outcomes("P1", {"response": 0}, "Right the first time")
    home.log(trial.id).drop_cache()
    assert acting(home, "site", "main", key="k", asked=b"1").record_outcomes("P1", {"response": 1}, "Misread") == first
    assert trial.participant("P1").outcomes["response"].value == 0
    with pytest.raises(Conflict, match="another request"):
        acting(home, "site", "main", key="k", asked=b"2").withdraw("P1", "Moved")


def test_outcomes_fall_due_and_then_overdue(home, clock):
    trial = home.start_trial(design(outcomes={"response": {"follow_up_days": 28}}))
    dates = {"overdue": "2026-11-20", "due": "2026-12-05", "waiting": "2026-12-20"}
    trial.import_history(
        csv(("participant", "site", "arm", "randomized_at"), *((p, "main", "A", d) for p, d in dates.items()))
    )
    assert [p.participant for p in trial.participants(outstanding="due").participants] == ["overdue", "due"]
    assert trial.progress().outcomes["response"] == {"overdue": 1, "due": 1, "in follow-up": 1}
    assert trial.progress().by_month == {"2026-11": 1, "2026-12": 2}


def test_every_meaning_that_the_audit_requires_belongs_to_the_action_of_that_name():
    assert {meaning.name: Action[meaning.name].meaning for meaning in Meaning} == {m.name: m.value for m in Meaning}


def test_no_blinded_role_has_an_unblinded_action_but_a_site_s_list_of_arms():
    unblinded = {action for action in Action if action.unblinded}
    assert {Action.READ_UNBLINDED, Action.DISPENSE, Action.UNBLIND_FOR_SAFETY, Action.LIFT_HALT} <= unblinded
    for role, allowed in {"site": {Action.LIST_ARMS}, "coordinator": set(), "connector": set(), "admin": set()}.items():
        assert {action for action in unblinded if role in action.roles} == allowed


def test_the_connector_works_at_every_site_of_its_own_trial_and_unblinds_nobody():
    connector = connector_caller("thompson")
    assert {action.name for action in Action if connector.may(action, "thompson", "anywhere")} == {
        "SEE_TRIAL",
        "SEE_PARTICIPANTS",
        "RANDOMIZE",
        "ENTER_OUTCOMES",
    }
    assert not connector.may(Action.SEE_TRIAL, "another")
