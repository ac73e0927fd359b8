"""The test on live trials. A p-value is given only where the re-run with the real tickets made the real assignments."""

import random
from contextlib import suppress

import pytest
from scipy.stats import binom

from equipoise.errors import CannotRandomize
from tests.analysis.studies import BLOCKS, enrol
from tests.trials import csv, design, import_counts, run

PAIRS = {"burn_in": 8, "block_sizes": [2], "update_every": 4}
WIN = {"when": "best", "above": 0.99, "then": "win"}
CONTINUOUS = {
    "type": "continuous",
    "better": "lower",
    "unit": "mm",
    "range": [0, 1e7],
    "prior": {"alpha": None, "beta": None, "mean": 1e6, "sd": 1, "n": 1, "df": 3},
}


def only_b(_, arm):
    return {"response": int(arm == "B")}


def rerun(trial, reps=4000):
    return trial.analyze(reps=reps, seed=1, workers=1).randomization_test


def assert_p(found, exact):
    assert found.p_value == pytest.approx(exact, abs=4 * (exact * (1 - exact) / found.reps) ** 0.5 + 1 / found.reps)


def test_four_permuted_pairs_give_the_p_value_of_a_sign_test(home):
    blocks = {"rule": "blocks", "ratio": [1, 1], "block_sizes": [2], "burn_in": None, "update_every": None}
    trial = home.start_trial(design(max_participants=8, allocation=blocks | {"min_share": None}))
    run(trial, 8, only_b)
    found = rerun(trial)
    assert_p(found, 2 / 2**4)
    assert (found.statistic, found.outcomes, found.assumptions) == (pytest.approx(8), 8, [])
    assert found.p_value == (1 + found.as_extreme) / 4001
    assert found.monte_carlo_error == pytest.approx((0.125 * 0.875 / 4000) ** 0.5, rel=0.1)


@pytest.mark.parametrize(
    ("arms", "first_sizes", "sizes", "apart"),
    [
        ("AB", [2, 4, 6], [2, 4, 6], (1 + 2 / 3 + 3 / 5) / 3),
        ("AB", [2, 4, 6], [2, 4], (1 + 2 / 3) / 2),
        ("ABCD", [4], [4] * 16 + [8] * 4, (16 + 4 * 6 / 7) / 20),
    ],
)
def test_reruns_choose_evenly_among_the_block_sizes(home, arms, first_sizes, sizes, apart):
    # In a block of n places, m for each arm, the first two are on different arms with a chance of (n - m) / (n - 1).
    def blocks(name, block_sizes):
        rule = BLOCKS | {"ratio": [1] * len(arms), "block_sizes": block_sizes}
        return design(id=name, arms=list(arms), max_participants=2, allocation=rule)

    for attempt in range(60):
        trial = home.start_trial(blocks(f"t{attempt}", first_sizes))
        if sizes != first_sizes:
            trial.amend(blocks(trial.id, sizes), reason="Other sizes")
        if len(set(run(trial, 2, lambda number, _: {"response": number % 2}))) == 2:
            break
    assert_p(rerun(trial, 20_000), apart)


@pytest.mark.parametrize("reported_in_time", [True, False])
def test_reruns_know_at_each_look_only_what_the_trial_knew(home, reported_in_time):
    # After a success, Thompson sampling gives the same arm 2/3 of the time, and in ignorance 1/2.
    # One success and one failure have a chi-square of 2 if they are on different arms, and otherwise 0.
    for attempt in range(60):
        trial = home.start_trial(design(id=f"t{attempt}", max_participants=2))
        arms = run(trial, 1, (lambda *_: {"response": 1}) if reported_in_time else None) + run(trial, 1, start=2)
        if arms[0] != arms[1]:
            break
    trial.record_outcomes("P1", {"response": 1})
    trial.record_outcomes("P2", {"response": 0})
    assert_p(rerun(trial), 1 / 3 if reported_in_time else 1 / 2)


def stopped_at_the_first_look(home, rule, outcome=only_b, binding=True, **changes):
    trial = home.start_trial(design(allocation=PAIRS | {"binding": binding}, stopping=[rule], **changes))
    run(trial, 8, outcome)
    with suppress(CannotRandomize):
        run(trial, 1, outcome, start=9)
    return trial


def test_a_win_at_the_first_look_has_the_chance_of_such_a_win(home):
    # Only 4/4 against 0/4 passes 99%.
    found = rerun(stopped_at_the_first_look(home, WIN))
    assert_p(found, 2 / 2**4)
    assert found.stopped_at is not None


def test_a_verdict_widens_the_intervals_of_the_arms_that_it_cut_short(home):
    drop = {"when": "best", "below": 0.01, "looks": [30], "then": "drop"}
    rule = {"burn_in": 60, "block_sizes": [3], "binding": True}
    trial = home.start_trial(design(arms=["A", "B", "C"], max_participants=60, allocation=rule, stopping=[drop]))
    run(trial, 60, lambda number, arm: {"response": int(arm != "A" and number > 3)})
    found = trial.analyze(reps=9)
    assert [arm.aipw.widened for arm in found.arms.values()] == [True, False, False]
    assert [each.aipw.widened for each in found.contrasts] == [True, True, False]
    # Pocock's 2.450 for two looks at 2.5% leaves 0.71% in each tail, and the dropped arm had no response in ten.
    assert found.arms["A"].standard.estimates[0].interval == pytest.approx((0, 1 - 0.00714**0.1), abs=0.003)
    assert found.randomization_test.why_not is None


def test_an_early_stop_for_futility_is_no_evidence(home):
    stop = {"when": "equivalent", "margin": 0.3, "above": 0.5, "then": "stop"}
    found = rerun(stopped_at_the_first_look(home, stop, lambda *_: {"response": 0}))
    assert found.p_value == 1


def test_a_trial_that_went_on_ranks_below_reruns_that_won_early(home):
    trial = home.start_trial(design(max_participants=9, allocation=PAIRS | {"binding": True}, stopping=[WIN]))
    run(trial, 8, lambda number, arm: {"response": int((arm == "B") != (number <= 2))})
    run(trial, 1, start=9)
    # 3/4 against 1/4 is matched in 8 of 16 orders of the pairs, and two more win at the look.
    found = rerun(trial)
    assert_p(found, 10 / 16)
    assert found.stopped_at is None


def test_those_randomized_while_a_win_waited_are_counted(home):
    trial = stopped_at_the_first_look(home, WIN, binding=False)
    trial.decide(1, accept=True, reason="Convincing")
    found = rerun(trial)
    assert_p(found, 2 / 2**4)
    assert found.outcomes == 9
    assert "accepts it after 1 more participant." in found.assumptions[1]


def two_arms(home, rule, successes, size):
    """Blocks of two, in which each arm's `successes` are given by the participant's number on that arm."""
    allocation = BLOCKS | {"ratio": [1, 1], "block_sizes": [2], "binding": False}
    trial = home.start_trial(design(control="A", max_participants=400, allocation=allocation, stopping=[rule]))
    enrol(home, trial, size, lambda number, arm: successes((number + 1) // 2, arm))
    return trial


def test_after_an_overruled_win_the_p_values_use_all_of_the_data(home):
    def successes(number, arm):
        return number <= (35 if arm == "B" else 15) or 50 < number <= (115 if arm == "B" else 135)

    win = {"when": "beats_control", "margin": 0, "looks": [100], "above": 0.999, "then": "win", "at": "interim"}
    trial = two_arms(home, win, successes, 100)
    trial.decide(1, accept=False, reason="Too early")
    enrol(home, trial, 300, lambda number, arm: successes((number + 1) // 2, arm))
    found = trial.analyze(reps=999, seed=1, workers=1)
    assert [arm.standard.events for arm in found.arms.values()] == [100, 100]
    assert found.randomization_test.p_value == 1
    assert min(found.contrasts[0].p_values.better, found.contrasts[0].p_values.worse) > 0.5


def test_a_stop_for_harm_has_the_small_p_value_of_a_sign_test_and_no_certain_winner(home):
    def successes(number, arm):
        return number <= 60 if arm == "A" else 30 < number <= 73

    drop = {"when": "beats_control", "margin": 0, "looks": [200], "below": 0.025, "then": "drop", "at": "interim"}
    trial = two_arms(home, drop, successes, 200)
    trial.decide(1, accept=True, reason="Harm")
    found = trial.analyze(reps=9999, seed=1, workers=1)
    exact = binom.cdf(13, 43, 0.5)  # of the 43 pairs that differ, 13 favour B
    assert found.contrasts[0].p_values.worse == pytest.approx(exact, abs=0.003)
    assert found.contrasts[0].p_values.better > 0.99
    assert found.randomization_test.p_value == pytest.approx(2 * exact, abs=0.006)
    assert found.arms["B"].prob_best == pytest.approx(found.contrasts[0].prob_better) == pytest.approx(0.008, abs=0.001)
    assert found.arms["A"].prob_best_of_open is None


DROP = {"when": "best", "below": 0.05, "then": "drop", "arms": ["A"]}
THIRDS = {"burn_in": 12, "block_sizes": [3], "update_every": 6, "min_share": 0.2, "binding": False}


@pytest.mark.parametrize("waiting", ["continue", "hold"])
@pytest.mark.parametrize("answers", [[True], [False], [False, True]])
def test_reruns_follow_a_committee_that_takes_its_time(home, answers, waiting):
    rule = THIRDS | {"while_waiting": waiting}
    trial = home.start_trial(design(arms=["A", "B", "C"], max_participants=60, allocation=rule, stopping=[DROP]))
    enrol(home, trial, 12, lambda _, arm: arm != "A")
    for verdict, accept in enumerate(answers, 1):
        enrol(home, trial, 12, lambda _, arm: arm != "A")
        trial.decide(verdict, accept=accept, reason="Minuted")
    enrol(home, trial, 9, lambda _, arm: arm != "A")
    trial.end_recruitment("No funds")
    found = rerun(trial)
    if (answers, waiting) == ([True], "hold"):
        assert_p(found, 1 / 3**4)  # A must get the one failure in each of the first four blocks
    assert found.p_value < 0.02
    assert "where 60 were planned" in found.assumptions[0]
    assert ("accepts it after" if answers[-1] else "overrules it") in found.assumptions[1]


def test_arms_that_come_and_go_are_tested_on_concurrent_participants(home):
    def arms(*names):
        rule = BLOCKS | {"ratio": [1] * len(names), "block_sizes": [len(names)], "binding": True}
        never = {"when": "beats_control", "margin": 0, "looks": [4], "below": 1e-6, "then": "drop"}
        return design(control="A", arms=list(names), max_participants=23, allocation=rule, stopping=[never])

    trial = home.start_trial(arms("A", "B"))
    enrol(home, trial, 8, lambda *_: 0)
    trial.amend(arms("A", "B", "C"), reason="A new drug")
    enrol(home, trial, 9, lambda *_: 1)
    trial.amend(arms("A", "B", "C"), reason="No supply", close_arms=["B"])
    enrol(home, trial, 6, lambda _, arm: arm == "C")
    found = trial.analyze(reps=4000, seed=1, workers=1)
    # Only the last three pairs differ, and all of them favour C.
    assert found.contrasts[1].p_values.better == pytest.approx(1 / 8, abs=0.02)
    assert (found.contrasts[0].p_values.better, found.contrasts[0].p_values.worse) == (1, 1)
    assert [arm.prob_best for arm in found.arms.values()] == pytest.approx([1 / 3] * 3)
    assert "Each amendment (event" in found.randomization_test.assumptions[-1]


def test_a_new_arm_restarts_a_trial_that_had_only_its_control_left(home):
    def arms(*names):
        rule = BLOCKS | {"ratio": [1] * len(names), "block_sizes": [len(names)], "binding": True}
        drop = {"when": "beats_control", "margin": 0, "looks": [8], "below": 0.01, "then": "drop"}
        return design(control="A", arms=list(names), max_participants=20, allocation=rule, stopping=[drop])

    trial = home.start_trial(arms("A", "B"))
    enrol(home, trial, 8, lambda _, arm: arm == "A")
    trial.amend(arms("A", "B", "C"), reason="A new drug")
    enrol(home, trial, 12, lambda _, arm: arm == "C")
    dropped, added = trial.analyze(reps=4000, seed=1, workers=1).contrasts
    assert 1 / 16 - 0.015 < dropped.p_values.worse < 1 / 16 + 0.03  # a few re-runs that keep B are as extreme
    assert added.p_values.better < 0.03


def test_an_amendment_stops_the_test_only_if_it_changed_the_question_midway(home):
    def amended(name, before, **changes):
        trial = home.start_trial(design(id=name, max_participants=12))
        run(trial, before, only_b)
        trial.amend(design(id=name, max_participants=12, **changes), reason="Protocol 2")
        run(trial, 12 - before, only_b, start=before + 1)
        return rerun(trial, 9)

    prior = {"outcomes": {"response": {"prior": {"alpha": 3, "beta": 3}}}}
    assert "changed an outcome, a prior or the target" in amended("midway", 6, **prior).why_not
    assert amended("before", 0, **prior).why_not is None
    assert amended("after", 12, **prior).why_not is None
    assert amended("softer", 6, allocation={"power": 0.5}).why_not is None
    never = {"when": "best", "above": 0.999999, "then": "win"}
    assert amended("rule", 6, allocation={"binding": True}, stopping=[never]).why_not is None


def test_draws_that_followed_an_external_posterior_cannot_be_rerun(home):
    rule = {"posterior": "external", "update_every": None, "burn_in": 8, "block_sizes": [2]}
    trial = home.start_trial(design(max_participants=20, allocation=rule))
    run(trial, 8, only_b)
    trial.import_draws(csv(("A.response", "B.response"), *[(0.5, (i + 0.5) / 2000) for i in range(2000)]))
    run(trial, 12, only_b, start=9)
    found = trial.analyze(reps=9)
    assert "fitted elsewhere" in found.randomization_test.why_not
    assert found.arms["B"].prob_best == 0.5
    assert found.contrasts[0].p_values.method == "AIPW z test"
    assert found.contrasts[0].p_values.better < 0.01


def test_imported_participants_keep_their_arms_and_stay_out_of_the_statistic(home):
    trial = home.start_trial(design(max_participants=28, allocation=PAIRS | {"burn_in": 28}))
    import_counts(trial, {"A": (10, 10), "B": (0, 10)})
    run(trial, 8, only_b)
    found = rerun(trial)
    assert_p(found, 2 / 2**4)
    assert found.outcomes == 8


NOT_ADAPTIVE = {"burn_in": None, "update_every": None, "min_share": None, "ratio": [2, 1, 1], "stratify_by_site": True}
ADAPTIVE = {"burn_in": 6, "update_every": 2, "stratify_by_site": True}


@pytest.mark.parametrize(
    ("rule", "outcome"),
    [
        (ADAPTIVE, {}),
        (ADAPTIVE | {"power": "n/2N", "clip_probability": [0.01, 0.99]}, {}),
        (ADAPTIVE, CONTINUOUS),
        (ADAPTIVE | {"max_per_arm": [60, 12, 60], "weighting": "information"}, {}),
        (NOT_ADAPTIVE | {"rule": "blocks", "block_sizes": [4, 8]}, {}),
        (NOT_ADAPTIVE | {"rule": "minimization", "p": 0.9}, {}),
        (NOT_ADAPTIVE | {"rule": "minimization", "p": 0.9, "burn_in": 16}, {}),
        (NOT_ADAPTIVE | {"rule": "fixed", "stratify_by_site": None}, {}),
    ],
)
def test_an_untidy_trial_is_rerun_exactly(home, clock, rule, outcome):
    """With strata, restricted eligibility, and outcomes that come late, out of order, wrong or never."""
    changes = {"arms": ["A", "B", "C"], "sites": ["main", "york"], "eligibility": [["A", "C"]]}
    strata = {} if rule.get("rule") == "fixed" else {"age": ["young", "old"]}
    outcomes = {"response": outcome | {"follow_up_days": 3}}
    trial = home.start_trial(design(allocation=rule, outcomes=outcomes, strata=strata or None, **changes))
    rng, waiting = random.Random(1), []

    def value():
        return {"response": 1e6 + rng.gauss(0, 1) if outcome else rng.randrange(2)}

    for number in range(1, 61):
        clock.advance(hours=rng.randrange(30))
        details = {"strata": {name: rng.choice(levels) for name, levels in strata.items()}}
        if number == 20:
            trial.enter_manual("P20", "york", "B", randomized_at=clock(), reason="Outage", **details)
        else:
            trial.randomize(
                f"P{number}", rng.choice(["main", "york"]), eligible=rng.choice([None, "AC"]) and ["A", "C"], **details
            )
        waiting.append(f"P{number}")
        if number <= 3 or rng.random() < 0.8:
            trial.record_outcomes(waiting.pop(rng.randrange(len(waiting))), value())
        if number == 15:
            trial.retract_outcomes("P1", ["response"], "Wrong chart")
            trial.mark_duplicate("P2", "P1", "Same person")
        if number % 7 == 0:
            trial.record_outcomes("P3", value(), reason="Corrected")
    trial.end_recruitment("Enough")
    found = rerun(trial, 19)
    assert found.why_not is None
    assert 0 < found.p_value <= 1
