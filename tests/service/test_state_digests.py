import pytest
from msgspec.structs import replace

import equipoise
from equipoise.service.nightly import check_node, run_nightly
from equipoise.service.nightly import inspection as nightly_inspection
from tests.receivers import queued
from tests.trials import csv, design

SCORE = {"type": "continuous", "better": "higher", "follow_up_days": 3, "unit": "mm", "range": [0, 100]}
SCORE["prior"] = {"mean": 50, "n": 1, "sd": 10, "df": 3}
ADAPTIVE = dict.fromkeys(("target", "burn_in", "update_every", "min_share"))
ALLOCATIONS = {
    "adaptive": {"burn_in": 3, "update_every": 2},
    "blocks": ADAPTIVE | {"rule": "blocks", "ratio": {"A": 1, "B": 1}, "block_sizes": [4, 6]},
    "minimization": ADAPTIVE | {"rule": "minimization", "ratio": {"A": 1, "B": 1}, "p": 0.8},
}


def lived_in(home, clock, rule):
    """A trial whose cache was built command by command, and has been asked about other times."""
    chosen = design(
        masking="kit", strata={"age": ["young", "old"]}, outcomes={"score": SCORE}, allocation=ALLOCATIONS[rule]
    )
    trial = home.start_trial(chosen)
    trial.import_kits(csv(("code", "arm", "site"), *((f"K{i}", "AB"[i % 2], "main") for i in range(40))))
    keyed = home.trial(trial.id, home.owner.keyed("once", b"asked"))
    keyed.add_site("york")
    trial.suspend_site("york", "Not trained yet")
    for number in range(1, 8):
        trial.randomize(f"P{number}", "main", {"age": "young"})
        trial.record_outcomes(f"P{number}", {"response": number % 2, "score": number * 3})
        clock.advance(days=1)
    trial.record_outcomes("P1", {"score": 0.1}, "Typo")
    trial.mark_duplicate("P3", "P2", "Same person")
    trial.replace_kit("P4", "Dropped")
    trial.correct_strata("P5", {"age": "old"}, "Misread")
    clock.advance(days=2)
    trial.status()
    return trial


@pytest.mark.parametrize("rule", ALLOCATIONS)
def test_a_sound_cache_is_kept(home, clock, rule):
    trial = lived_in(home, clock, rule)
    assert (run_nightly(home).details, check_node(home)) == ([], [])
    with home.log(trial.id).cached() as cache:
        assert cache is not None


def test_a_cache_that_is_only_behind_agrees_with_another_process_at_its_own_event(
    any_home, clock, database_url, monkeypatch
):
    trial = lived_in(any_home, clock, "adaptive")
    with equipoise.open_home(any_home.path, database_url=database_url, clock=clock) as other:
        other.trial(trial.id).randomize("P8", "main", {"age": "old"})
    monkeypatch.setattr(nightly_inspection, "MOST_EVENTS_IN_PROCESS", 0)
    assert run_nightly(any_home).details == []


def first(table):
    return next(iter(table.values()))


@pytest.mark.parametrize(
    ("rule", "part", "damage"),
    [
        ("adaptive", "roster", lambda s: s.roster["P2"].values.update(response=None)),
        ("adaptive", "looks", lambda s: s.looks.tallies.count(s.roster["P1"], 1)),
        ("adaptive", "looks", lambda s: setattr(s.looks, "schedule", replace(s.looks.schedule, next_allocation=99))),
        ("adaptive", "looks", lambda s: s.looks.look_seqs.pop()),
        ("adaptive", "looks", lambda s: first(s.looks.latest.probabilities).append(1)),
        ("adaptive", "looks", lambda s: setattr(s.looks, "open", 1)),
        ("adaptive", "stock", lambda s: s.stock.shelf("main", "A").pop()),
        ("adaptive", "could not be read", lambda s: setattr(s, "enrolled", object())),
        ("adaptive", "link", lambda s: setattr(s, "link", bytes(32))),
        ("adaptive", "suspended", lambda s: s.suspended.clear()),
        ("adaptive", "requests", lambda s: s.requests.clear()),
        ("blocks", "balance", lambda s: first(s.balance._blocks)[1].append(1)),
        ("minimization", "balance", lambda s: s.balance.count(s.balance.stratum("main", {"age": "old"}, None), 0, 1)),
    ],
)
def test_a_damaged_cache_is_dropped_with_a_warning_by_any_node(home, clock, rule, part, damage):
    trial = lived_in(home, clock, rule)
    log = home.log(trial.id)
    with log.current() as state:
        damage(state)
    assert [(notice.kind, notice.is_fault) for notice in check_node(home)] == [("cache", False)]
    assert "nightly-cache" in [alert["kind"] for alert in queued(home)]
    assert check_node(home) == []

    with log.current() as state:
        damage(state)
    found = run_nightly(home)
    assert found.ok
    assert part in found.details[0].message
    trial.randomize("P8", "main", {"age": "old"})
    assert trial.audit().ok
