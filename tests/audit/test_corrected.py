import random

import pytest

from equipoise.audit import corrected
from equipoise.audit.corrected import Corrections, revisions
from equipoise.trial.state.projection import Projection
from tests.designs import KINDS, VALUES, kind_of_design
from tests.trials import csv, design, import_counts, records, run


@pytest.fixture
def trial(home):
    """A is Beta(2, 1) and B is Beta(1, 2) when P1 is drawn, so P(A is best) is 5/6."""
    trial = home.start_trial(design())
    import_counts(trial, {"A": (1, 1), "B": (0, 1)})
    run(trial, 1)
    return trial


def chance_of_a(trial, participant="P1"):
    return trial.replay_corrected(participant).corrected.probabilities["A"]


def all_revisions(trial):
    log, corrections = trial.open_log("test"), Corrections()
    Projection(log.trial, log.uploads).follow(log.records(), corrections.observe)
    return revisions(log, corrections)


def test_a_correction_changes_the_counterfactual_and_not_the_record(home, trial):
    trial.record_outcomes("H-A-1", {"response": 0}, "Misread")
    trial.record_outcomes("H-B-1", {"response": 1}, "Misread")
    before, found = records(home, trial), trial.replay_corrected("P1")
    assert (found.verified, found.probabilities["A"]) == (True, pytest.approx(5 / 6))
    assert found.corrected.weights == {"A": 166_666_667, "B": 833_333_333}
    assert found.corrected.arm == ("A" if found.ticket < 166_666_667 else "B")
    assert found.corrected.changed == (found.corrected.arm != found.arm)
    assert records(home, trial) == before


def test_an_outcome_that_merely_came_later_is_no_correction(home):
    trial = home.start_trial(design())
    run(trial, 2)
    trial.record_outcomes("P1", {"response": 1}, "Late, with a reason")
    assert chance_of_a(trial, "P2") == 0.5
    trial.record_outcomes("P1", {"response": 0}, "Corrected, but P2 never saw it")
    assert chance_of_a(trial, "P2") == 0.5
    assert all_revisions(trial) == []


def test_only_the_last_of_several_corrections_counts(trial):
    trial.record_outcomes("H-B-1", {"response": 1}, "Misread")
    assert chance_of_a(trial) == pytest.approx(1 / 2)
    run(trial, 1, start=2)
    trial.record_outcomes("H-B-1", {"response": 0}, "It was right after all")
    assert (chance_of_a(trial), chance_of_a(trial, "P2")) == pytest.approx((5 / 6, 5 / 6))
    assert [revision.first.participant for revision in all_revisions(trial)] == ["P2"]


def test_a_retracted_entry_was_never_made_and_its_successor_counts_from_its_own_time(trial):
    trial.retract_outcomes("H-B-1", ["response"], "Wrong record")
    trial.record_outcomes("H-B-1", {"response": 1})
    run(trial, 1, start=2)
    assert (chance_of_a(trial), chance_of_a(trial, "P2")) == pytest.approx((2 / 3, 1 / 2))


def test_a_duplicate_counts_neither_in_the_posterior_nor_in_the_power(home):
    rule = {"power": "n/2N", "clip_probability": [0.001, 0.999]}
    trial = home.start_trial(design(max_participants=4, allocation=rule))
    import_counts(trial, {"A": (1, 1), "B": (0, 1)})
    run(trial, 1)
    trial.mark_duplicate("H-B-1", "H-A-1", "The same person")
    found, odds = trial.replay_corrected("P1").corrected, 2 ** (1 / 8)
    assert (found.probabilities["A"], found.weights["A"] / 1e9) == pytest.approx((2 / 3, odds / (1 + odds)))


def test_what_cannot_be_worked_out_again_says_so(home):
    trial = home.start_trial(design(allocation={"posterior": "external", "update_every": None}))
    import_counts(trial, {"A": (1, 1)})
    run(trial, 1)
    trial.import_draws(csv(("A.response", "B.response"), *[(0.6, 0.5), (0.4, 0.5)] * 200))
    run(trial, 1, start=2)
    trial.record_outcomes("H-A-1", {"response": 0}, "Misread")
    assert trial.replay_corrected("H-A-1").corrected is None
    assert trial.replay_corrected("P1").corrected.changed is False
    uploaded = trial.replay_corrected("P2")
    assert uploaded.corrected is None
    assert "only its author" in uploaded.notes[-1]


@pytest.mark.parametrize("kind", ["threshold", "versus-control", "ordinal", "utility-weights"])
def test_the_counterfactual_is_what_a_twin_trial_with_the_right_outcomes_logs(home, clock, monkeypatch, kind):
    """Each twin imports the assignments before a decision, with the true outcomes, and then draws."""
    monkeypatch.setattr(corrected, "BATCH", 3)
    chance, truth, history = random.Random(kind), {}, []

    def started(name):
        plan = kind_of_design(kind, id=name, masking="open", stopping=[], allocation=rule)
        return home.start_trial(plan)

    rule = KINDS[kind]["allocation"] | {"update_every": 1, "burn_in": 0, "binding": None, "min_share": 0.05}
    trial, twins = started("real"), {}
    for number in range(8):
        name, eligible = f"P{number}", ["A", "B"] if number == 7 else None
        if number in (4, 7):
            twin = started(f"twin-{number}")
            twin.import_history(csv(("participant", "site", "sex", "arm", "randomized_at", *VALUES), *history))
            twin.randomize(name, "main", {"sex": "f"}, eligible)
            twins[name] = twin.replay(name)
        arm = trial.randomize(name, "main", {"sex": "f"}, eligible).arm
        truth[name] = {outcome: chance.choice(values[1:]) for outcome, values in VALUES.items()}
        history.append((name, "main", "f", arm, clock.now.isoformat(), *truth[name].values()))
        trial.record_outcomes(name, truth[name] if number % 2 else {key: each[0] for key, each in VALUES.items()})
        clock.advance(days=1)
    for name, values in truth.items():
        trial.record_outcomes(name, values, "Checked against the source")

    together = {revision.first.participant: revision for revision in all_revisions(trial)}
    for name, twin in twins.items():
        found = trial.replay_corrected(name)
        assert found.corrected.probabilities == pytest.approx(twin.probabilities, abs=1e-8)
        assert found.corrected.weights == pytest.approx(twin.weights, abs=20)
        assert together[name].weights == pytest.approx(list(twin.weights.values()), abs=20)


def test_every_decision_of_a_look_is_drawn_again_with_its_own_ticket(home):
    trial = home.start_trial(design(allocation={"update_every": 100}))
    import_counts(trial, {"A": (30, 30), "B": (0, 30)})
    arms = run(trial, 5)
    flipped = [(f"H-{arm}-{number}", int(arm == "B")) for arm in "AB" for number in range(1, 31)]
    trial.import_outcomes(csv(("participant", "response"), *flipped), reason="The codes were swapped")
    (revision,) = all_revisions(trial)
    assert (arms, revision.decisions) == (["A"] * 5, 5)
    assert [(decision.participant, arm) for decision, arm in revision.changed] == [(f"P{n}", "B") for n in range(1, 6)]
