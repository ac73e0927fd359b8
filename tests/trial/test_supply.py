import json
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from equipoise.errors import CannotRandomize, Conflict, Refused
from equipoise.service.alerts import alerts
from equipoise.service.permissions import Caller, Grant
from tests.trials import assert_sound, csv, design, refusal, run


def kits(each, site="main"):
    return csv(("code", "arm", "site"), *((f"K{i:03d}", "AB"[i % 2], site) for i in range(2 * each)))


@pytest.fixture
def trial(home):
    return home.start_trial(design(masking="kit", sites=["main", "york"]))


def test_kits_are_of_the_drawn_arm_and_are_not_given_in_order(home, trial):
    trial.import_kits(kits(40))
    codes = [trial.randomize(f"P{i}", site="main").kit for i in range(30)]
    by_arm = {arm: [c for i, c in enumerate(codes) if trial.replay(f"P{i}").arm == arm] for arm in "AB"}
    assert all(int(code[1:]) % 2 == "AB".index(arm) for arm in "AB" for code in by_arm[arm])
    assert len(set(codes)) == 30
    assert any(given != sorted(given) for given in by_arm.values())
    assert_sound(home, trial)


def test_a_site_that_lacks_one_arm_is_refused_before_the_draw(home, trial):
    trial.import_kits(kits(2))
    trial.retire_kits(["k001", "K003"], "expired")
    for site in ("main", "york"):
        with pytest.raises(CannotRandomize, match="lacks a kit for an open arm"):
            run(trial, 1, site=site)
    assert assert_sound(home, trial).decisions == 0
    assert [(shelf.arm, len(shelf.codes), shelf.retired) for shelf in trial.kit_stock()[:2]] == [
        ("A", 2, 0),
        ("B", 0, 2),
    ]


def test_a_replacement_is_of_the_same_arm(home, trial):
    trial.import_kits(kits(3))
    first = trial.randomize("P1", site="main").kit
    with pytest.raises(Conflict, match="dispensed"):
        trial.retire_kits([first], "damaged")
    second = trial.replace_kit("P1", "Dropped").kit
    assert (second != first, int(second[1:]) % 2) == (True, int(first[1:]) % 2)
    assert trial.participant("P1").kit == second
    assert trial.unblind("P1", "Anaphylaxis").arm == "AB"[int(first[1:]) % 2]
    assert_sound(home, trial)


def test_a_kit_list_is_safe_to_repeat_and_cannot_change_a_kit(trial):
    trial.import_kits(kits(2))
    assert trial.import_kits(kits(2)).changes == {}
    with pytest.raises(Refused, match="line 2: Kit 'K000' is already listed"):
        trial.import_kits(csv(("code", "arm", "site"), ("K000", "B", "main")))


def nurse_of(home, trial):
    return home.trial(trial.id, Caller("nurse", "test", (Grant("site", trial.id, ("main",)),)))


def test_a_closed_arm_with_no_stock_stops_no_other_replacement(home):
    trial = home.start_trial(design(masking="kit", arms=["A", "B", "C"]))
    trial.import_kits(csv(("code", "arm", "site"), *((f"K{i}", "ABC"[i % 3], "main") for i in range(30))))
    trial.amend(close_arms=["C"], reason="Toxic")
    trial.retire_kits(trial.kit_stock()[2].codes, "expired")
    first = trial.randomize("P1", "main").kit
    assert int(nurse_of(home, trial).replace_kit("P1", "Dropped").kit[1:]) % 3 == int(first[1:]) % 3
    assert_sound(home, trial)


def stock_alerts(home):
    with home.ledger.connected() as connection:
        raised = [json.loads(body) for body in connection.scalars(select(alerts.c.body))]
    return [(alert["audience"], alert["site"]) for alert in raised if alert["kind"] == "low-stock"]


def low_arms(trial):
    return [shelf.arm for shelf in trial.kit_stock() if shelf.low]


@pytest.fixture
def on_a_closed_arm(home, clock):
    """H1 is being treated on C, which is closed. Its four kits are K2, K5, K8 and K11."""
    trial = home.start_trial(design(masking="kit", arms=["A", "B", "C"], kit_days=60))
    trial.import_history(csv(("participant", "site", "arm", "randomized_at"), ("H1", "main", "C", clock().isoformat())))
    stock = [(f"K{i}", "ABC"[i % 3], "main") for i in range(30) if i % 3 < 2 or i < 12]
    trial.import_kits(csv(("code", "arm", "site"), *stock))
    trial.amend(close_arms=["C"], reason="Futile")
    return trial


def test_the_pharmacist_is_warned_in_time_of_a_closed_arm_that_someone_is_treated_on(home, on_a_closed_arm):
    trial, nurse = on_a_closed_arm, nurse_of(home, on_a_closed_arm)
    assert (low_arms(trial), trial.stock_warnings(), stock_alerts(home)) == ([], [], [])
    given = [nurse.replace_kit("H1", "Dropped").kit]
    assert (low_arms(trial), trial.stock_warnings(), stock_alerts(home)) == (["C"], ["main"], [("pharmacists", "main")])
    given += [nurse.replace_kit("H1", "Dropped").kit for _ in range(3)]  # a closed arm needs no reserve
    assert sorted(given) == ["K11", "K2", "K5", "K8"]
    before = len(stock_alerts(home))
    assert refusal(nurse.replace_kit, "H1", "Dropped") == ("no_kit", None)
    assert stock_alerts(home)[before:] == [("pharmacists", "main")]


def test_stock_is_watched_after_recruitment_until_the_last_treatment_is_over(clock, on_a_closed_arm):
    trial = on_a_closed_arm
    trial.end_recruitment("Enough")
    trial.retire_kits(["K2", *trial.kit_stock()[0].codes[3:]], "damaged")
    clock.advance(days=60)
    assert (low_arms(trial), trial.stock_warnings()) == (["A", "C"], ["main"])
    clock.advance(seconds=1)
    assert (low_arms(trial), trial.stock_warnings()) == ([], [])


def test_the_shelf_keeps_a_kit_of_each_arm_and_a_site_is_refused_alike_for_everyone(home, trial):
    trial.import_kits(kits(4))
    with pytest.raises(CannotRandomize):
        run(trial, 8)
    assert min(len(shelf.codes) for shelf in trial.kit_stock()[:2]) == 1
    everyone = [record.participant for record in trial.participants().participants]
    assert {refusal(nurse_of(home, trial).replace_kit, name, "Dropped") for name in everyone} == {("no_kit", None)}
    assert trial.replace_kit(everyone[0], "A pharmacist may use the reserve").kit
    assert_sound(home, trial)


def test_a_kit_is_not_given_unless_it_outlasts_the_treatment_in_every_time_zone(home, clock):
    trial = home.start_trial(design(masking="kit", kit_days=7))
    rows = [(f"K{i}", "AB"[i % 2], "main", "L1", "2027-01-31" if i < 6 else "2027-01-10") for i in range(60)]
    trial.import_kits(csv(("code", "arm", "site", "lot", "expiry"), *rows))
    assert int(trial.randomize("P1", "main").kit[1:]) < 6
    clock.now = datetime(2027, 1, 24, 9, 59, tzinfo=UTC)
    assert int(trial.replace_kit("P1", "Dropped").kit[1:]) < 6
    clock.advance(minutes=1)  # 25 January begins in Kiribati
    assert refusal(trial.replace_kit, "P1", "Dropped")[0] == "no_kit"
    with pytest.raises(CannotRandomize):
        trial.randomize("P2", "main")
    assert_sound(home, trial)


def test_a_list_that_is_sent_again_can_add_an_expiry_but_not_change_one(home, trial):
    def dated(expiry):
        return csv(("code", "arm", "site", "expiry"), *((f"K{i:03d}", "AB"[i % 2], "main", expiry) for i in range(4)))

    trial.import_kits(kits(2))
    assert trial.import_kits(dated("2025-01-31")).changes == {"KitsRelisted": 1}
    assert trial.import_kits(kits(2)).changes == trial.import_kits(dated("2025-01-31")).changes == {}
    with pytest.raises(Refused, match="another lot or expiry"):
        trial.import_kits(dated("2030-01-31"))
    with pytest.raises(CannotRandomize):
        run(trial, 1)
    assert_sound(home, trial)


def test_kits_that_history_gave_out_are_not_in_stock_when_their_list_comes_later(home, trial):
    trial.import_history(csv(("participant", "site", "arm", "kit"), ("H1", "main", "A", "K000")))
    with pytest.raises(Refused, match="given to another participant"):
        trial.import_history(csv(("participant", "site", "arm", "kit"), ("H2", "main", "A", "k000")))
    with pytest.raises(Refused, match="another arm or site"):
        trial.import_kits(csv(("code", "arm", "site"), ("K000", "B", "main")))
    trial.import_kits(kits(2))
    shelf = trial.kit_stock()[0]
    assert (shelf.codes, shelf.dispensed) == (["K002"], 1)
    assert_sound(home, trial)


def test_a_stored_trial_never_gives_the_held_kits_that_it_has_on_its_shelf(awkward, clock):
    trial = awkward.trial("held")
    assert refusal(trial.replace_kit, "H1", "Dropped")[0] == "no_kit"
    by_hand = {"randomized_at": clock(), "reason": "Outage", "kit": "K1"}
    assert refusal(trial.enter_manual, "M1", "main", "A", **by_hand)[1] == "kit"
    assert [(shelf.codes, shelf.dispensed) for shelf in trial.kit_stock()] == [([], 1), ([], 1)]


def test_a_duplicate_gets_no_new_kit_and_a_withdrawn_participant_only_on_confirmation(home, trial):
    trial.import_kits(kits(6))
    run(trial, 2)
    trial.mark_duplicate("P2", "P1", "Same person")
    trial.withdraw("P1", "Moved away")
    assert refusal(trial.replace_kit, "P2", "Dropped")[0] == "duplicate"
    assert refusal(trial.replace_kit, "P1", "Dropped")[0] == "withdrawn"
    assert trial.replace_kit("P1", "Tapering", despite_withdrawal=True).kit
    assert_sound(home, trial)
