"""What a statistician reads of a trial's past, and what an operator's program is told when it is refused."""

import pytest

import equipoise
from equipoise.errors import Forbidden
from equipoise.service.permissions import Caller, Grant
from equipoise.service.settings import load_settings
from equipoise.service.store.backups import backup, restore
from tests.trials import assert_sound, behind_the_guards, design, facts, import_counts, refusal, run

COORDINATOR = Caller("coordinator", "http", (Grant("coordinator", "thompson"),))


def test_the_design_is_that_of_the_event_asked_for_and_blinded_roles_get_no_arms(home):
    trial = home.start_trial(design())
    trial.add_site("york")
    trial.amend(design(max_participants=300), reason="Slow events")
    assert [trial.design(seq).max_participants for seq in (1, 2, 3, None)] == [200, 200, 300, 300]
    assert (refusal(trial.design, 4)[1], trial.arms()) == ("as_of", ["A", "B"])
    blinded = home.trial(trial.id, COORDINATOR)
    for read in (blinded.design, blinded.arms, blinded.rule_history, blinded.verdicts, blinded.status_with_history):
        with pytest.raises(Forbidden):
            read()


def test_a_rules_history_has_the_probability_of_each_look_up_to_the_event_asked_for(home):
    """With flat priors, P(A is better) is 5/6 after 1 of 1 against 0 of 1, and 19/20 after 2 of 2 against 0 of 2."""
    rule = {"when": "best", "above": 0.99, "then": "stop", "needs": "any", "at": "interim"}
    trial = home.start_trial(design(stopping=[rule], allocation={"binding": True}))
    for prefix in "GH":
        import_counts(trial, {"A": (1, 1), "B": (0, 1)}, prefix=prefix)
        trial.look("The committee meets")
    [history] = trial.rule_history()
    by_size = {look.participants: look.probabilities["A"] for look in history.looks}
    assert by_size == pytest.approx({2: 5 / 6, 4: 19 / 20}, abs=1e-8)
    assert trial.rule_history(history.looks[0].seq)[0].looks == history.looks[:1]
    assert sum("stopping rules" in body for _, body, _ in home.ledger.read("access/thompson")) == 2


def test_a_trial_moves_to_the_homes_new_key_once(home):
    trial = home.start_trial(design())
    assert trial.change_key("There is no new key").changes == {}
    home.keys.add_key()
    assert [trial.change_key("Yearly").changes for _ in range(2)] == [{"KeyChanged": 1}, {}]
    assert facts(home, trial, "KeyChanged")[0]["public_key"] == home.keys.keyring().public_key
    run(trial, 1)
    assert_sound(home, trial)


def test_an_operators_refusals_have_a_code_or_a_field(home, tmp_path):
    trial = home.start_trial(design())
    run(trial, 1)
    assert refusal(backup, home, home.path / "key") == ("exists", "path")
    assert refusal(restore, tmp_path / "absent.db", "sqlite:///unused.db") == ("not_found", "path")
    assert refusal(equipoise.open_home, tmp_path / "absent", create=False)[0] == "no_home"
    assert refusal(equipoise.open_home, home.path / "key" / "inside")[0] == "cannot_write"
    behind_the_guards(home.path / "ledger.db", "DELETE FROM events WHERE stream = 'trial/thompson' AND seq > 1")
    assert refusal(trial.checkpoint)[0] == "halted"
    heads = ["yesterday", "unknown", f"99:{'0' * 64}"]
    assert [refusal(trial.recover, head, "Restored")[0] for head in heads] == [
        "bad_head",
        "earlier_head",
        "count_needed",
    ]
    (home.path / "settings.toml").write_text("colour = 'red'")
    assert refusal(load_settings, home.path)[0] == "bad_settings"
