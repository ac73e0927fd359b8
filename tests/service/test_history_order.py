import random
from datetime import date, timedelta

import pytest

from equipoise.errors import Refused
from tests.trials import csv, design, import_counts, run

MODEL = {"intercept": {"mean": 0, "sd": 1}, "effect": {"mean": 0, "sd": 1}, "time": {"participants": 10, "sd": 0.2}}
TIMED = {"max_participants": 100, "outcomes": {"response": {"prior": None, "model": MODEL}}}
HEADER = "participant", "site", "arm", "response"
BY_ARM = {"A": (6, 20), "B": (12, 20)}


def test_history_sorted_by_arm_is_refused_under_a_time_term_and_nothing_is_stored(home):
    trial = home.start_trial(design(**TIMED))
    with pytest.raises(Refused, match="sorted by arm"):
        import_counts(trial, BY_ARM)
    assert trial.progress().participants == 0


def history(prefix, count):
    """Participants in their true order, with no drift."""
    chance = random.Random(count)
    return [(f"{prefix}{n}", "main", chance.choice("AB"), chance.randrange(2)) for n in range(count)]


def test_a_sorted_file_is_refused_after_a_sound_one(home):
    trial = home.start_trial(design(**TIMED))
    trial.import_history(csv(HEADER, *history("G", 60)))
    with pytest.raises(Refused, match="sorted by arm"):
        trial.import_history(csv(HEADER, *sorted(history("H", 40), key=lambda row: row[2])))
    assert trial.import_history(csv(HEADER, *history("H", 40))).rows == 40


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("how", ["import_history", "import_outcomes"])
def test_outcomes_that_show_a_sorted_history_are_refused_until_the_periods_are_of_days(home, how, dry_run):
    trial, rows = home.start_trial(design(**TIMED)), sorted(history("H", 60), key=lambda row: row[3])
    trial.import_history(csv(HEADER[:3], *(row[:3] for row in rows)))
    with pytest.raises(Refused, match=r"sorted by response.*periods of days"):
        getattr(trial, how)(csv(HEADER, *rows), dry_run=dry_run)
    by_days = {"response": {"prior": None, "model": MODEL | {"time": {"days": 30, "sd": 0.2}}}}
    trial.amend(design(**TIMED | {"outcomes": by_days}), reason="The order is not known")
    assert getattr(trial, how)(csv(HEADER, *rows), dry_run=dry_run).changes == {"OutcomesRecorded": 60}


def test_outcomes_may_follow_a_history_that_is_in_its_true_order(home):
    trial, rows = home.start_trial(design(**TIMED)), history("H", 60)
    trial.import_history(csv(HEADER[:3], *(row[:3] for row in rows)))
    assert trial.import_outcomes(csv(HEADER, *rows)).changes == {"OutcomesRecorded": 60}


@pytest.mark.parametrize("time", [{"participants": 10}, {"days": 10}])
def test_a_dated_history_gives_the_same_trial_however_it_is_split_into_files(home, time):
    """The rates rise with time, and so does the share of B. There is no true effect."""
    chance, start = random.Random(3), date(2020, 1, 1)
    rows = [
        (f"H{n}", "main", "AB"[chance.random() < n / 60], int(chance.random() < n / 60), start + timedelta(n))
        for n in range(60)
    ]
    splits = {
        "whole": [rows],
        "late-first": [rows[30:], rows[:30]],
        "interleaved": [rows[1::2], rows[::2]],
        "by-arm": [[row for row in rows if row[2] == arm] for arm in "BA"],
    }
    timed, found = {"response": {"prior": None, "model": MODEL | {"time": time | {"sd": 1}}}}, {}
    for name, files in splits.items():
        trial = home.start_trial(design(**TIMED | {"id": name, "outcomes": timed}))
        for file in files:
            trial.import_history(csv((*HEADER, "randomized_at"), *file))
        found[name] = trial.status().arms["B"].prob_best
    assert found == pytest.approx(dict.fromkeys(splits, found["whole"]), abs=1e-6)

    run(trial, 4, lambda number, arm: {"response": number % 2})
    trial.close("Enough")
    assert trial.audit().findings == []
    assert trial.analyze(reps=19, seed=1, workers=1).randomization_test.why_not is None


def test_a_time_term_cannot_be_added_over_history_sorted_by_arm(home):
    trial = home.start_trial(design())
    import_counts(trial, BY_ARM)
    with pytest.raises(Refused, match="sorted by arm"):
        trial.preview_amendment(design(**TIMED))
    with pytest.raises(Refused, match="sorted by arm"):
        trial.amend(design(**TIMED), reason="Adjust for drift")
