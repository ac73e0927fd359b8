import math
from collections import Counter

import numpy as np
import pytest

import equipoise
from equipoise.errors import CannotRandomize, Conflict, Refused
from equipoise.trial.requests import Enrolment
from tests.trials import assert_sound, csv, design, draw_many, facts, import_counts, records, run

THREE = ["A", "B", "C"]
NOT_ADAPTIVE = {"target": None, "burn_in": None, "update_every": None, "min_share": None}
STRATA = {"sex": ["f", "m"], "stage": ["0", "1"]}


def test_a_repeat_gets_the_first_answer_whatever_has_happened_since(any_home):
    trial = any_home.start_trial(design(max_participants=1))
    first = trial.randomize("p-001", site="main")
    trial.close("Stopped for the test")
    length = len(records(any_home, trial))
    assert trial.randomize("  P-001 ", site="MAIN") == first
    assert first.receipt in [digest for _, body, digest in records(any_home, trial) if '"source":"drawn"' in body]
    assert len(records(any_home, trial)) == length


def test_a_list_of_every_arm_is_no_restriction_even_when_repeated_after_an_amendment(home):
    rule = {**NOT_ADAPTIVE, "rule": "fixed"}
    trial = home.start_trial(design(allocation=rule | {"ratio": [1, 1]}))
    first = trial.randomize("1", site="main", eligible=["A", "B"])
    three = design(arms=THREE, eligibility=[["A", "B"]], allocation=rule | {"ratio": [1, 1, 1]})
    trial.amend(three, reason="A new arm")
    assert trial.randomize("1", site="main", eligible=["A", "B"]) == trial.randomize("1", site="main") == first


def test_a_repeat_with_other_details_is_refused(home):
    trial = home.start_trial(design(sites=["main", "york"]))
    trial.randomize("1", site="main")
    with pytest.raises(Conflict, match=r"other details \(site\)"):
        trial.randomize("1", site="york")


@pytest.mark.parametrize(("known", "new"), [("0017", "17"), ("17", "017"), ("P-001", "p-1")])
def test_an_id_that_differs_only_in_leading_zeros_is_a_likely_duplicate(home, known, new):
    trial = home.start_trial(design())
    trial.randomize(known, site="main")
    with pytest.raises(Refused, match="leading zeros"):
        trial.randomize(new, site="main")


def test_zeros_elsewhere_make_another_id(home):
    trial = home.start_trial(design())
    for participant in ("0", "1", "10", "100", "101", "11"):
        trial.randomize(participant, site="main")
    assert trial.status().participants == 6


@pytest.mark.parametrize("participant", ["", "  ", "a\nb", "a\0", "x" * 65, "\ud800", 17, None])
def test_an_impossible_id_is_refused_and_stores_nothing(home, participant):
    trial = home.start_trial(design())
    with pytest.raises(Refused, match="participant id"):
        trial.randomize(participant, site="main")
    assert len(records(home, trial)) == 1


def test_strata_are_matched_by_name_and_zero_is_a_level(home):
    trial = home.start_trial(design(strata=STRATA))
    first = trial.randomize("1", site="main", strata={"stage": 0, "Sex": "F"})
    assert trial.randomize("1", site="main", strata={"sex": "f", "stage": "0"}) == first
    for strata, cause in [({"sex": "f"}, "stage is missing"), ({"sex": "f", "stage": "2"}, "level of stage")]:
        with pytest.raises(Refused, match=cause):
            trial.randomize("2", site="main", strata=strata)


def test_arms_that_look_like_numbers_work(home):
    trial = home.start_trial(design(arms=[1, 2, 3], eligibility=[[1, 2]]))
    import_counts(trial, {1: (1, 1)})
    assert trial.randomize("P", site="main", eligible=[1, "2"]).arm in ("1", "2")
    assert trial.replay("P").probabilities == {"1": 0.666666667, "2": 0.333333333, "3": 0}


def test_prob_best_is_integrated_afresh_over_the_eligible_arms(home):
    trial = home.start_trial(design(arms=THREE, eligibility=[["A", "B"]], allocation={"update_every": 50}))
    import_counts(trial, {"A": (1, 1), "B": (0, 1), "C": (3, 3)})
    trial.randomize("P", site="main", eligible=["B", "A"])
    assert trial.replay("P").weights == {"A": 833333333, "B": 166666667, "C": 0}
    for subset in (["A", "C"], ["A"], [], ["A", "Z"]):
        with pytest.raises(Refused, match="not one of the subsets"):
            trial.randomize("Q", site="main", eligible=subset)
    trial.amend(close_arms=["B"], reason="Supply ended")
    with pytest.raises(CannotRandomize, match="Fewer than two"):
        trial.randomize("Q", site="main", eligible=["A", "B"])
    assert_sound(home, trial)


def test_the_threshold_example_gives_its_worked_weights(home):
    trial = home.start_trial(design("threshold"))
    trial.randomize("P", site="main")
    replay = trial.replay("P")
    assert replay.probability_kind == "threshold"
    assert replay.probabilities == pytest.approx({"A": 1816 / 2048, "B": 0.5}, abs=1e-9)
    assert replay.weights["A"] / 1e9 == pytest.approx(0.6394, abs=5e-5)


@pytest.mark.parametrize(("use", "share"), [("equal", 0.5), ("best", 0.795070255)])
def test_the_fallback_is_used_and_logged_when_no_arm_may_reach_the_threshold(home, use, share):
    trial = home.start_trial(design("threshold", allocation={"threshold": 0.99, "fallback": {"use": use}}))
    trial.randomize("P", site="main")
    assert trial.replay("P").weights["A"] == round(share * 1e9)
    assert facts(home, trial, "ParticipantRandomized")[0]["draw"]["notes"] == ["fallback"]
    assert_sound(home, trial)


def test_lower_is_better_reverses_the_probabilities(home):
    trial = home.start_trial(design(outcomes={"response": {"better": "lower"}}))
    import_counts(trial, {"A": (1, 1), "B": (0, 1)})
    trial.randomize("P", site="main")
    assert trial.replay("P").probabilities == {"A": 0.166666667, "B": 0.833333333}


def test_looks_fall_at_the_end_of_burn_in_and_after_each_further_step(home):
    trial = home.start_trial(design(allocation={"burn_in": 4, "update_every": 3, "block_sizes": [4]}))
    arms = run(trial, 12, lambda number, arm: {"response": number % 2})
    assert Counter(arms[:4]) == {"A": 2, "B": 2}
    counted = [np.sum(look["tallies"]["response"]) for look in facts(home, trial, "LookTaken")]
    assert counted == [4, 7, 10]
    assert_sound(home, trial)


def test_blocks_balance_within_each_stratum_and_site(home):
    rule = {**NOT_ADAPTIVE, "rule": "blocks", "ratio": [2, 1], "block_sizes": [3, 6], "stratify_by_site": True}
    trial = home.start_trial(design(sites=["x", "y"], strata={"sex": ["f", "m"]}, allocation=rule))
    people = [Enrolment(f"P{i}", "xy"[i % 2], {"sex": "fm"[i % 3 == 0]}) for i in range(200)]
    lead = Counter()
    for fact in draw_many(home, trial, people):
        lead[fact.site, fact.strata["sex"]] += 1 if fact.arm == "A" else -2
        assert abs(lead[fact.site, fact.strata["sex"]]) <= 4
    sizes = {tuple(fact["draw"]["weights"]) for fact in facts(home, trial, "ParticipantRandomized")}
    assert (800_000_000, 200_000_000) in sizes or (600_000_000, 400_000_000) in sizes  # only in a block of six
    assert_sound(home, trial)


@pytest.mark.parametrize(
    "rule", [{"rule": "fixed"}, {"rule": "blocks", "block_sizes": [5]}, {"rule": "minimization", "p": 0.8}]
)
def test_three_to_one_to_one_gives_sixty_twenty_twenty(home, rule):
    allocation = {**NOT_ADAPTIVE, **rule, "ratio": {"A": 3, "B": 1, "C": 1}}
    trial = home.start_trial(design(arms=THREE, max_participants=5000, strata=STRATA, allocation=allocation))
    people = [Enrolment(f"P{i}", "main", {"sex": "fm"[i % 2], "stage": "01"[i % 3 == 0]}) for i in range(5000)]
    counts = Counter(fact.arm for fact in draw_many(home, trial, people))
    assert [counts[arm] / 5000 for arm in THREE] == pytest.approx([0.6, 0.2, 0.2], abs=0.035)
    assert trial.audit().ok


@pytest.mark.parametrize("earlier", [0, 1, 1000])
def test_minimization_counts_a_history_of_any_length(home, earlier):
    rule = {**NOT_ADAPTIVE, "rule": "minimization", "ratio": [1, 1], "p": 0.8}
    trial = home.start_trial(design(max_participants=2000, strata={"sex": ["f", "m"]}, allocation=rule))
    if earlier:
        trial.import_history(
            csv(("participant", "site", "arm", "sex"), *((i, "main", "A", "f") for i in range(earlier)))
        )
    trial.randomize("woman", site="main", strata={"sex": "f"})
    trial.randomize("man", site="main", strata={"sex": "m"})
    assert trial.replay("woman").weights["B"] == (800_000_000 if earlier else 500_000_000)
    assert trial.replay("man").weights["B"] == 500_000_000
    assert_sound(home, trial)


def test_100_000_draws_follow_the_weights_and_agree_with_literal_thompson_sampling(home):
    n, counts = 100_000, {"A": (6, 20), "B": (9, 22), "C": (4, 9)}
    trial = home.start_trial(design(arms=THREE, max_participants=n + 51, allocation={"update_every": 1_000_000}))
    import_counts(trial, counts)
    drawn = draw_many(home, trial, (Enrolment(f"P{i}", "main") for i in range(n)))
    ones, totals = np.array(list(counts.values())).T
    literal = np.bincount(np.random.default_rng(1).beta(1 + ones, 1 + totals - ones, (n, 3)).argmax(1))
    ours = Counter(fact.arm for fact in drawn)
    for arm, weight, sampled in zip(THREE, drawn[0].draw.weights, literal, strict=True):
        error = math.sqrt(n * weight / 1e9 * (1 - weight / 1e9))
        assert abs(ours[arm] - n * weight / 1e9) < 5 * error
        assert abs(ours[arm] - sampled) < 5 * math.sqrt(2) * error


def test_a_rehearsal_with_the_same_key_does_not_predict_the_live_trial(home, tmp_path):
    with equipoise.open_home(tmp_path / "rehearsal") as rehearsal:
        (rehearsal.path / "key").write_bytes((home.path / "key").read_bytes())
        started = [facts(each, each.start_trial(design()), "TrialStarted")[0] for each in (home, rehearsal)]
    assert started[0]["public_key"] == started[1]["public_key"]
    assert started[0]["commitment"] != started[1]["commitment"]


def test_randomization_numbers_run_in_order_and_only_the_look_up_gives_the_arm(home):
    trial = home.start_trial(design(masking="pharmacist"))
    answers = [trial.randomize(f"P{i}", site="main") for i in (1, 2, 3)]
    assert [(answer.number, answer.arm) for answer in answers] == [(f"R-000{i}", None) for i in (1, 2, 3)]
    assert trial.look_up("r-0002").arm == trial.replay("P2").arm


def test_a_failed_look_is_logged_and_the_one_before_it_stands(home, monkeypatch):
    trial = home.start_trial(design())
    import_counts(trial, {"A": (1, 1), "B": (0, 1)})
    run(trial, 1, lambda *_: {"response": 1})
    with monkeypatch.context() as patch:
        patch.setattr("equipoise.stats.prob_best", lambda posterior, among: np.full(among.shape, np.nan))
        trial.randomize("P2", site="main")
    assert trial.replay("P2").weights == {"A": 833333333, "B": 166666667}
    audit = trial.audit()
    assert [headline.kind for headline in audit.headlines] == ["imported", "failed-look"]
    assert [finding.kind for finding in audit.findings] == ["look"]  # the audit's integral does not fail
    with home.ledger.connected() as connection:
        assert "look-failed" in connection.exec_driver_sql("SELECT body FROM alerts").scalar_one()
