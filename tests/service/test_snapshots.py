import gc
import gzip
import pickle
import shutil
import weakref

import pytest

import equipoise
from equipoise.service.home import upgrade_database
from equipoise.service.nightly.state_digests import encoded_parts
from equipoise.service.store import snapshots
from tests.designs import KINDS, kind_of_design
from tests.service.test_slow_work import with_a_regression
from tests.trials import ROOT, assert_sound, behind_the_guards, design, rebuilt, run


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(snapshots, "SHORTEST_INTERVAL", 5)


@pytest.fixture
def trial(home):
    started = home.start_trial(design())
    run(started, 6, lambda number, arm: {"response": 1})
    home.nightly()
    return started


def stored(home, trial="thompson"):
    return sorted((home.path / "snapshots" / trial).iterdir(), key=lambda path: int(path.stem))


def test_every_past_state_from_a_snapshot_is_that_of_a_full_rebuild(tmp_path, clock):
    shutil.copytree(ROOT / "tests" / "golden" / "format-1" / "home", tmp_path / "home")
    upgrade_database(tmp_path / "home")
    with equipoise.open_home(tmp_path / "home") as home:
        for log in map(home.log, home.trial_ids()):
            log.past.update()
            for seq in range(home.ledger.head(log.stream).seq, 0, -3):
                assert log.past.nearest(seq).head.seq > 0 or seq < 10
                assert encoded_parts(log.past.at(seq), clock()) == encoded_parts(rebuilt(log, seq), clock())


@pytest.mark.parametrize("kind", [*(kind for kind in KINDS if kind != "blocks"), "regression"])
def test_a_new_process_goes_on_from_a_snapshot_and_the_audit_agrees(home, kind):
    changes = {"id": kind, "strata": {"sex": ["f", "m"]}}
    trial = with_a_regression(home, **changes) if kind == "regression" else home.start_trial(kind_of_design(kind))
    run(trial, 12, lambda number, arm: {"response": number % 2}, strata={"sex": "f"})
    home.nightly()
    with equipoise.open_home(home.path, clock=home.clock) as later:
        run(later.trial(kind), 3, start=13, strata={"sex": "m"})
        assert later.log(kind).past.nearest(10**6).head.seq >= 20
        if kind != "regression":  # which the independent verifier does not cover
            assert_sound(later, later.trial(kind))
        assert later.trial(kind).audit().findings == []
        assert later.nightly().details == []


@pytest.mark.parametrize("collecting", [True, False])
def test_loading_a_snapshot_leaves_the_collector_as_it_was_and_no_state_behind(home, trial, collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        loaded = weakref.ref(home.log(trial.id).past.nearest(10).state)
        assert (loaded(), gc.isenabled()) == (None, collecting)
    finally:
        gc.enable()


def test_a_longer_log_keeps_no_more_snapshots(home, trial, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_SNAPSHOTS", 3)
    run(trial, 6, lambda number, arm: {"response": 1}, start=7)
    home.nightly()
    assert [int(path.stem) for path in stored(home)] == [10, 20, 30]


def test_a_snapshot_does_not_hide_a_later_change_to_the_events_before_it(home, trial):
    before = trial.replay("P6")
    assert stored(home)
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = body || ' ' WHERE seq = 4")
    assert [finding.seq for finding in trial.replay("P6").findings] == [4]
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = rtrim(body) WHERE seq = 4")
    assert trial.replay("P6") == before


@pytest.mark.parametrize(
    "statements",
    [
        ["UPDATE events SET body = body || char(0) || 'x' WHERE seq = 4"],
        ["UPDATE events SET hash = upper(hash) WHERE seq = 9"],
        ["DELETE FROM events WHERE seq = 7"],
        ["INSERT INTO events SELECT stream, -3, body, hash FROM events WHERE seq = 2"],
        ["INSERT INTO events SELECT stream, 5.5, body, hash FROM events WHERE seq = 2"],
        [  # The joined text of the page stays the same.
            "UPDATE events SET body = body || (SELECT char(30) || seq || char(30) || hash || char(30) || body"
            " FROM events AS next WHERE next.stream = events.stream AND next.seq = 4) WHERE seq = 3",
            "DELETE FROM events WHERE seq = 4",
        ],
    ],
    ids=["hidden text", "hash", "gap", "row below the first", "row between pages", "two rows as one"],
)
def test_no_snapshot_is_used_over_changed_events(home, trial, statements):
    log = home.log(trial.id)
    assert log.past.at(12).faults == log.past.at(12).faults == []  # the second is kept in memory
    assert log.past.nearest(12).head.seq == 10
    for statement in statements:
        behind_the_guards(home.path / "ledger.db", f"{statement} AND stream = 'trial/thompson'")
    assert log.past.at(12).faults == rebuilt(log, 12).faults != []


def test_snapshots_are_made_and_used_on_postgresql(tmp_path, postgres_url, clock):
    with equipoise.open_home(tmp_path / "home", database_url=postgres_url, clock=clock) as home:
        run(home.start_trial(design()), 6, lambda number, arm: {"response": 1})
        log = home.log("thompson")
        log.past.update()
        assert log.past.nearest(17).head.seq == 15
        assert encoded_parts(log.past.at(17), clock()) == encoded_parts(rebuilt(log, 17), clock())


@pytest.mark.parametrize(("typed", "loads_the_trial"), [("P5", False), ("p 5", True)])
def test_a_new_process_replays_a_decision_as_an_old_one_does(home, trial, typed, loads_the_trial):
    with equipoise.open_home(home.path, clock=home.clock) as later:
        found = later.trial(trial.id).replay(typed)
        assert later.log(trial.id).is_loaded == loads_the_trial
    assert found == trial.replay("P5") and found.verified


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A file that the home did not write was unpickled.",)


def test_a_file_that_the_home_did_not_write_is_never_unpickled(home, trial):
    before = trial.replay("P6")
    for path in stored(home):
        path.write_bytes(path.read_bytes()[:32] + gzip.compress(pickle.dumps(Trap())))
    with equipoise.open_home(home.path, clock=home.clock) as later:
        assert later.trial(trial.id).replay("P6") == before
    assert stored(home) == []
