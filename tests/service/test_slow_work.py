"""Slow work holds no lock, so other requests go on beside it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from equipoise.errors import Forbidden, Refused
from equipoise.service.permissions import Caller, Grant
from equipoise.service.upkeep import run_upkeep
from equipoise.trial.commands import looks
from equipoise.trial.events import SiteAdded
from tests.trials import assert_sound, design, facts, run


@pytest.mark.parametrize(("interruptions", "runs"), [(0, 1), (1, 2), (2, 3)])
def test_a_large_write_runs_again_if_another_gets_in_first(any_home, interruptions, runs):
    trial, seen = any_home.start_trial(design()), []

    def command(state, now):
        seen.append(len(state.roster))
        yield SiteAdded("york")
        if len(seen) <= interruptions:
            assert other.submit(trial.randomize, f"P{len(seen)}", "main").result(20).arm
            assert other.submit(trial.overview).result(20).sites == ["main"]

    with ThreadPoolExecutor(1) as other:
        stored, _ = any_home.log(trial.id).write_large(any_home.owner.keyed("k", b""), None, command)
    assert (seen, stored.changes) == (list(range(runs)), {"SiteAdded": 1})
    assert any_home.log(trial.id).write_large(any_home.owner.keyed("k", b""), None, command)[0] == stored
    trial.randomize("next", "york")
    assert_sound(any_home, trial)


def test_a_large_write_that_is_refused_half_way_leaves_nothing(home):
    def command(state, now):
        return [SiteAdded("york"), refuse]

    def refuse(state, now):
        raise Refused("No.")

    trial = home.start_trial(design())
    with pytest.raises(Refused):
        home.log(trial.id).write_large(home.owner, None, command)
    assert trial.overview().sites == ["main"]


MODEL = {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 1}}


def with_a_regression(home, **changes):
    outcomes = {"response": {"prior": None, "model": MODEL}}
    return home.start_trial(design(outcomes=outcomes, **{"allocation": {"burn_in": 4, "update_every": 4}} | changes))


@pytest.mark.parametrize("command", ["randomize", "look", "close"])
def test_outcomes_are_stored_while_a_model_is_fitted_and_the_look_cites_its_data(any_home, monkeypatch, command):
    trial, evaluate, fitted_at = with_a_regression(any_home), looks.evaluate, []
    run(trial, 2, lambda number, arm: {"response": number % 2})
    run(trial, 2, start=3)

    def fit_beside_another_write(*arguments):
        fitted_at.append(any_home.ledger.head("trial/thompson").seq)
        if len(fitted_at) == 1:
            other.submit(trial.record_outcomes, "P4", {"response": 1}).result(20)
        return evaluate(*arguments)

    with ThreadPoolExecutor(1) as other, monkeypatch.context() as patch:
        patch.setattr(looks, "evaluate", fit_beside_another_write)
        getattr(trial, command)(*(["P5", "main"] if command == "randomize" else ["Asked for"]))
    assert facts(any_home, trial, "LookTaken")[-1]["as_of"][0] == fitted_at[-1]
    assert len(fitted_at) == (2 if command == "close" else 1)  # a final look must see everything
    assert trial.audit().findings == []


@pytest.mark.parametrize("interface", ["python", "http"])
def test_a_slow_look_that_falls_due_does_not_wait_for_the_next_participant(home, interface):
    rule = {"when": "best", "above": 0.99, "then": "win", "looks": [4]}
    trial = with_a_regression(home, allocation={"burn_in": 10, "binding": True}, stopping=[rule])
    caller = Caller("nurse", interface, (Grant("site", trial.id, ("main",)),))
    run(home.trial(trial.id, caller), 4, lambda number, arm: {"response": number % 2})
    assert len(facts(home, trial, "LookTaken")) == (interface == "python")
    run_upkeep(home)
    assert [look["cause"] for look in facts(home, trial, "LookTaken")] == ["stopping"]
    assert trial.audit().findings == []


def test_a_preview_says_what_will_follow_and_stores_only_that_it_was_read(home):
    trial = home.start_trial(design(arms=["A", "B", "C"]))
    run(trial, 3)
    head = home.ledger.head("trial/thompson")
    assert trial.preview_amendment(close_arms=["C"]).closes == ["C"]
    assert trial.preview_end_recruitment().ends_recruitment
    assert trial.preview_close().ends_recruitment
    assert "3 participant" in trial.closing_concerns()[0]
    with pytest.raises(Refused, match="no verdict 1"):
        trial.preview_decision(1, True)
    with pytest.raises(Forbidden):
        home.trial(trial.id, Caller("c", "http", (Grant("coordinator", trial.id),))).preview_close()
    assert (home.ledger.head("trial/thompson"), home.ledger.head("access/thompson").seq) == (head, 4)
