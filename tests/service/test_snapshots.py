import shutil

import pytest

import equipoise
from equipoise.service.home import upgrade_database
from equipoise.service.nightly.snapshot import encoded_parts
from equipoise.service.store import snapshots as past
from tests.trials import ROOT, behind_the_guards, design, run


@pytest.fixture(autouse=True)
def close_marks(monkeypatch):
    monkeypatch.setattr(past, "EVENTS_A_MARK", 5)


def test_every_past_state_from_a_mark_is_that_of_a_cold_rebuild(tmp_path, clock):
    shutil.copytree(ROOT / "tests" / "golden" / "format-1" / "home", tmp_path / "home")
    upgrade_database(tmp_path / "home")
    with equipoise.open_home(tmp_path / "home") as home:
        for log in map(home.log, home.trial_ids()):
            for seq in range(home.ledger.head(log.stream).seq, 0, -1):  # backwards, so that a spoilt mark shows
                assert encoded_parts(log.past.at(seq), clock()) == encoded_parts(log.rebuilt(seq), clock())


def test_a_mark_does_not_hide_a_later_change_to_the_events_before_it(home):
    trial = home.start_trial(design())
    run(trial, 6, lambda number, arm: {"response": 1})
    before = trial.replay("P6")
    assert trial.replay("P6") == before  # from a mark
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = body || ' ' WHERE seq = 4")
    assert [finding.seq for finding in trial.replay("P6").findings] == [4]
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = rtrim(body) WHERE seq = 4")
    assert trial.replay("P6") == before
