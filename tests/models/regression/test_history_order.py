"""Imported history under a model that adjusts for time."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from equipoise.errors import Refused
from equipoise.models.periods import ImportedParticipant, require_known_periods
from equipoise.trial.state.roster import LONG_AGO
from tests.models.regression.cases import design_of

BY_PARTICIPANTS, BY_DAYS = {"participants": 20, "sd": 0.2}, {"days": 30, "sd": 0.2}
START = datetime(2020, 1, 1, tzinfo=UTC)


def history(value=lambda chance: chance.randrange(2)):
    chance = random.Random(1)
    return [ImportedParticipant(LONG_AGO, f"arm{chance.randrange(2)}", {"y": value(chance)}) for _ in range(120)]


def by_arm(rows):
    return sorted(rows, key=lambda row: row.arm)


def dated(rows, days_apart=1):
    return [row._replace(randomized_at=START + timedelta(days=days_apart * n)) for n, row in enumerate(rows)]


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(by_arm(history()), id="undated"),
        pytest.param(dated(by_arm(history()), days_apart=0), id="one date for all"),
        pytest.param([row for n in (0, 40, 80) for row in by_arm(history()[n : n + 40])], id="within each site"),
    ],
)
def test_history_sorted_by_arm_is_refused(rows):
    with pytest.raises(Refused, match="sorted by arm"):
        require_known_periods(design_of(time=BY_PARTICIPANTS), rows)


@pytest.mark.parametrize(
    ("kind", "value"), [("binary", lambda c: c.randrange(2)), ("continuous", lambda c: c.random())]
)
def test_history_sorted_by_outcome_is_refused(kind, value):
    design = design_of(kind, time=BY_PARTICIPANTS)
    require_known_periods(design, history(value))
    with pytest.raises(Refused, match="sorted by y"):
        require_known_periods(design, sorted(history(value), key=lambda row: row.values["y"]))


def test_shorter_follow_up_of_later_participants_is_not_taken_for_sorting():
    design, chance = design_of("time_to_event", time=BY_PARTICIPANTS), random.Random(2)
    followed = [row._replace(values={"y": 0, "y_days": 120 - n}) for n, row in enumerate(history())]
    require_known_periods(design, followed)
    died = [row._replace(values={"y": 1, "y_days": chance.randrange(100)}) for row in history()]
    with pytest.raises(Refused, match="sorted by y_days"):
        require_known_periods(design, sorted(died, key=lambda row: row.values["y_days"]))


def test_sorted_history_is_accepted_where_its_order_is_true_or_does_not_matter():
    require_known_periods(design_of(time=BY_PARTICIPANTS), dated(by_arm(history())))
    require_known_periods(design_of(time=BY_PARTICIPANTS | {"participants": 120}), by_arm(history()))
    require_known_periods(design_of(time=BY_PARTICIPANTS), by_arm(dated(history())))
    require_known_periods(design_of(time=BY_DAYS), by_arm(history()))
    require_known_periods(design_of(), by_arm(history()))


def test_an_amendment_is_refused_only_if_it_changes_the_periods():
    timed, rows = design_of(time=BY_PARTICIPANTS), by_arm(history())
    require_known_periods(timed, rows, before=timed)
    with pytest.raises(Refused, match="sorted by arm"):
        require_known_periods(timed, rows, before=design_of())
