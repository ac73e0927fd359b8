import pytest

from equipoise.errors import Refused
from tests.trials import design, import_counts

MODEL = {"intercept": {"mean": 0, "sd": 1}, "effect": {"mean": 0, "sd": 1}, "time": {"participants": 10, "sd": 0.2}}
TIMED = {"max_participants": 100, "outcomes": {"response": {"prior": None, "model": MODEL}}}
BY_ARM = {"A": (6, 20), "B": (12, 20)}


def test_history_sorted_by_arm_is_refused_under_a_time_term_and_nothing_is_stored(home):
    trial = home.start_trial(design(**TIMED))
    with pytest.raises(Refused, match="sorted by arm"):
        import_counts(trial, BY_ARM)
    assert trial.progress().participants == 0


def test_a_time_term_cannot_be_added_over_history_sorted_by_arm(home):
    trial = home.start_trial(design())
    import_counts(trial, BY_ARM)
    with pytest.raises(Refused, match="sorted by arm"):
        trial.preview_amendment(design(**TIMED))
    with pytest.raises(Refused, match="sorted by arm"):
        trial.amend(design(**TIMED), reason="Adjust for drift")
