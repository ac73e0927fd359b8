"""Paging through the events, and sampling the weights."""

import json

import pytest

from equipoise.errors import Refused
from equipoise.service.operations import browsing
from equipoise.service.permissions import Caller
from tests.audit.rules import FIXED
from tests.trials import behind_the_guards, design, import_counts, records, run


def seqs(trial, **filters):
    """From every page in turn."""
    page = trial.events(limit=2, **filters)
    return [event.seq for event in page.events] + (
        seqs(trial, **filters | {"before": page.older}) if page.older else []
    )


def test_pages_hold_exactly_the_events_that_pass_the_filters(any_home, monkeypatch):
    monkeypatch.setattr(browsing, "SEARCH_WINDOW", 4)
    trial = any_home.start_trial(design(strata={"type": ["LookTaken"], "name": ["nurse_1"]}))
    nurse = any_home.trial(trial.id, Caller("nurse_1", "api", None))
    for number, name in enumerate(["P1", "P11", 'P"%\\é', "P2"]):
        (nurse if number % 2 else trial).randomize(name, "main", {"type": "LookTaken", "name": "nurse_1"})
        trial.record_outcomes(name, {"response": 1}, '"participant":"P1"')
    log = [(seq, json.loads(body)) for seq, body, _ in reversed(records(any_home, trial))]
    assert seqs(trial) == list(range(13, 0, -1))
    assert seqs(trial, type="LookTaken") == [11, 8, 5, 2]
    assert seqs(trial, actor="nurse_1") == [seq for seq, event in log if event["actor"]["name"] == "nurse_1"]
    assert seqs(trial, participant=" p1 ") == [4, 3]
    assert seqs(trial, participant='P"%\\é', type="OutcomesRecorded") == [10]
    assert seqs(trial, participant="P01") == seqs(trial, participant="nobody") == seqs(trial, actor="a\0") == []
    assert seqs(trial, actor=any_home.owner.name.upper()) == seqs(trial, actor=any_home.owner.name) != []
    assert seqs(trial, before=-(10**30)) == []
    assert json.loads(list(any_home.ledger.read("access/thompson"))[-1][1])["data"]["what"] == "event log"


def test_a_damaged_event_is_shown_as_it_is_stored(home):
    trial = home.start_trial(design())
    run(trial, 2)
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = 'rubbish' WHERE seq = 5")
    newest = trial.events().events[0]
    assert (newest.seq, newest.type, newest.data) == (5, "Unreadable", {"body": "rubbish"})
    assert [point.seq for point in trial.weights_over_time().points] == [3]


def test_a_burn_in_is_plotted_at_the_ratio_of_its_time(home):
    trial = home.start_trial(design(arms=["A", "B", "C"], allocation={"burn_in": 30}))
    run(trial, 5)
    trial.amend(
        design(arms=["A", "B", "C"], allocation={"burn_in": 30, "ratio": [3, 1, 1]}), close_arms=["C"], reason="x"
    )
    run(trial, 1, start=6)
    planned = [list(point.planned.values()) for point in trial.weights_over_time().points]
    assert planned == [[1 / 3] * 3] * 5 + [[0.75, 0.25, 0]]


def test_a_request_out_of_bounds_is_refused(home):
    trial = home.start_trial(design())
    for attempt in (
        lambda: trial.events("Nothing"),
        lambda: trial.events(limit=0),
        lambda: trial.weights_over_time(points=1),
    ):
        with pytest.raises(Refused):
            attempt()


def test_weights_are_sampled_evenly_from_the_first_draw_to_the_last(any_home):
    trial = any_home.start_trial(design())
    assert trial.weights_over_time().points == []
    import_counts(trial, {"A": (1, 1), "B": (0, 1)})
    run(trial, 4)
    before, fixed = len(records(any_home, trial)), FIXED | {"ratio": [1, 1, 1]}
    trial.amend(design(arms=["A", "B", "C"], eligibility=[["A", "B"]], allocation=fixed), reason="A new arm")
    run(trial, 1, start=5)
    run(trial, 1, start=6, eligible=["A", "B"])
    timeline = trial.weights_over_time(points=3)
    assert (timeline.arms, timeline.drawn, [point.place for point in timeline.points]) == (list("ABC"), 6, [3, 5, 7])
    assert timeline.points[0].weights == pytest.approx({"A": 5 / 6, "B": 1 / 6})
    earlier = trial.weights_over_time(as_of=before)
    assert (earlier.arms, [point.place for point in earlier.points]) == (["A", "B"], [3, 4, 5, 6])
