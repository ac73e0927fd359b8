"""What sites and coordinators can find out and change, and what a resent or stale request does."""

from datetime import date

import pytest

from equipoise.errors import CannotRandomize, Conflict, Forbidden, NotFound
from equipoise.service.permissions import Caller, Grant
from tests.receivers import queued
from tests.trials import csv, design

NURSE = Caller("nurse", "http", (Grant("site", "thompson", ("St Mary",)),), signer="A Nurse")
COORDINATOR = Caller("coordinator", "http", (Grant("coordinator", "thompson"),))


@pytest.fixture
def trial(home):
    """Six kits of each arm at each site. Those at York expire on 1 March, and the clock reads 4 January."""
    started = home.start_trial(design(masking="kit", sites=["St Mary", "York"]))
    kits = [(f"M{i}", "AB"[i % 2], "St Mary", "L1", "2030-01-01") for i in range(12)]
    kits += [(f"Y{i}", "AB"[i % 2], "York", "L2", "2027-03-01") for i in range(12)]
    started.import_kits(csv(("code", "arm", "site", "lot", "expiry"), *kits))
    return started


def test_any_kit_that_a_participant_was_given_finds_them_at_their_own_site_only(home, trial):
    nurse = home.trial(trial.id, NURSE)
    first, elsewhere = nurse.randomize("P1", "st-mary").kit, trial.randomize("P2", "York").kit
    second = nurse.replace_kit(first, "Dropped").kit
    for kit in (first, second.lower()):
        assert [record.participant for record in nurse.find_participants(kit)] == ["P1"]
        assert [record.participant for record in nurse.participants(search=kit).participants] == ["P1"]
        assert nurse.unblind(kit, "Anaphylaxis").arm == "AB"[int(first[1:]) % 2]
    assert (nurse.participant("P1").first_kit, nurse.participant("P1").kit) == (first, second)
    assert second in nurse.randomize("P1", "St Mary").warning
    assert nurse.participants(search=elsewhere).total == 0
    for refused in (nurse.find_participants, nurse.find_for_unblinding):
        with pytest.raises(NotFound):
            refused(elsewhere)
    with pytest.raises(Forbidden):
        nurse.randomize("P3", "york")


def test_text_that_is_one_participants_id_and_anothers_kit_names_both(trial):
    kit = trial.randomize("P1", "York").kit
    trial.randomize(kit, "St Mary")
    assert [(match.participant, match.by) for match in trial.find_for_unblinding(kit)] == [(kit, "id"), ("P1", "kit")]
    answer = trial.unblind(kit, "Anaphylaxis")
    assert (answer.participant, "also the kit of P1" in answer.warning) == (kit, True)


def test_a_resent_request_is_known_as_sent_and_its_key_serves_no_other(home, trial):
    trial.randomize("P1", "St Mary")
    keyed = home.trial(trial.id, NURSE.keyed("form", b"replace"))
    assert not keyed.already_sent()
    first = keyed.replace_kit("P1", "Dropped")
    later = trial.replace_kit("P1", "Dropped again").kit
    again = keyed.replace_kit("P1", "Dropped")
    assert (keyed.already_sent(), first.warning, again.kit, later in again.warning) == (True, None, first.kit, True)
    with pytest.raises(Conflict) as refusal:
        home.trial(trial.id, NURSE.keyed("form", b"other")).withdraw("P1", "Moved")
    assert refusal.value.code == "key_reused"


def test_a_form_that_was_opened_before_a_change_cannot_overwrite_it(trial):
    trial.randomize("P1", "York")
    shown = trial.participant("P1").revision
    trial.record_outcomes("P1", {"response": 1}, revision=shown)
    with pytest.raises(Conflict) as refusal:
        trial.declare_missing("P1", ["response"], "Lost", revision=shown)
    assert (refusal.value.code, trial.participant("P1").outcomes["response"].value) == ("stale", 1)


def test_a_history_gives_each_change_and_keeps_an_unblindings_reason_from_the_coordinator(home, trial):
    nurse = home.trial(trial.id, NURSE)
    nurse.randomize("P1", "St Mary")
    nurse.record_outcomes("P1", {"response": 1})
    nurse.record_outcomes("P1", {"response": 0}, "Misread")
    nurse.unblind("P1", "Rash typical of B")
    for caller, last in ((NURSE, "Rash typical of B"), (COORDINATOR, "")):
        history = home.trial(trial.id, caller).participant_history("P1")
        assert [(entry.by, entry.data.reason) for entry in history] == [("nurse", r) for r in (None, "Misread", last)]
    assert history[-1].signature.name == "A Nurse"


def test_a_site_sees_who_paused_and_only_the_coordinator_why(home, trial, clock):
    coordinator = home.trial(trial.id, COORDINATOR)
    coordinator.pause("Supply problem")
    seen = home.trial(trial.id, NURSE).overview().paused
    assert (seen.by, seen.at, seen.reason) == ("coordinator", clock.now, None)
    assert coordinator.overview().paused.reason == "Supply problem"


def test_the_pharmacist_and_the_coordinator_are_warned_before_kits_expire(home, trial, clock):
    coordinator = home.trial(trial.id, COORDINATOR)
    assert (coordinator.stock_warnings(), home.nightly().summary.notices) == ([], [])
    clock.advance(days=40)
    assert coordinator.stock_warnings() == ["York"]
    shelf = trial.kit_stock()[-1]
    assert (shelf.site, shelf.expiring, shelf.kits[0].lot, shelf.kits[0].expires) == ("York", 6, "L2", date(2027, 3, 1))
    home.nightly()
    told = {(alert["kind"], alert["audience"], alert.get("site")) for alert in queued(home)}
    assert told >= {("nightly-stock", "operators", None), ("low-stock", "pharmacists", "York")}
    trial.randomize("P1", "York")
    clock.advance(days=20)
    assert trial.kit_stock()[-1].codes == []
    with pytest.raises(CannotRandomize):
        trial.randomize("P2", "York")
    with pytest.raises(Forbidden):
        home.trial(trial.id, NURSE).stock_warnings()


def test_a_history_does_not_name_another_sites_participant(home, trial):
    trial.randomize("Y1", "York")
    trial.randomize("P1", "St Mary")
    trial.mark_duplicate("P1", "Y1", "Transferred")
    seen = [home.trial(trial.id, who).participant_history("P1")[0].data.same_as for who in (NURSE, COORDINATOR)]
    assert seen == [None, "Y1"]


def test_a_form_can_ask_for_covariates_and_for_both_values_of_a_time_to_event(home, clock):
    prior = {"mean": 0, "sd": 1}
    model = {"intercept": prior, "effect": prior, "adjust": {"age": 0.5}}
    death = {"type": "time_to_event", "better": "lower", "follow_up_days": 90, "assess_every_days": 1, "model": model}
    age = {"unit": "years", "range": [18, 100], "centre": 60, "scale": 10}
    chosen = design(
        outcomes={"response": None, "death": death},
        covariates={"age": age},
        allocation={"target": "death", "burn_in": 10},
    )
    trial = home.start_trial(chosen)
    form = trial.overview()
    assert {name: field.type for name, field in form.outcomes.items()} == {
        "death": "time_to_event",
        "death_days": "continuous",
    }
    assert form.covariates["age"].range == (18, 100)
    trial.randomize("P1", "main", covariates={"age": 70})
    trial.record_covariates("P1", {"age": 71}, "Misread")
    clock.advance(days=20)
    trial.record_outcomes("P1", {"death": 1, "death_days": 12})
    record = trial.participant("P1")
    assert (record.covariates, record.outcomes["death_days"].value) == ({"age": 71}, 12)
    assert trial.progress().sites["main"].outcomes == {"recorded": 1}
