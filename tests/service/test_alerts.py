import numpy as np

import equipoise
from equipoise.service.store.backups import backup
from tests.receivers import queued
from tests.trials import csv, design, import_counts


def told(home):
    return [(alert["kind"], alert["audience"], alert.get("site")) for alert in queued(home)]


def test_only_unblinded_recipients_hear_of_a_verdict_and_not_which(home):
    trial = home.start_trial(
        design(allocation={"binding": False}, stopping=[{"when": "best", "above": 0.9, "then": "win"}])
    )
    import_counts(trial, {"A": (19, 20), "B": (1, 20)})
    trial.randomize("P1", "main")
    trial.randomize("P2", "main")
    assert told(home) == [("verdict", "unblinded", None)]
    assert "win" not in queued(home)[0]["message"]


def test_only_unblinded_recipients_hear_of_a_failed_look(home, monkeypatch):
    trial = home.start_trial(design())
    monkeypatch.setattr("equipoise.stats.prob_best", lambda posterior, among: np.full(among.shape, np.nan))
    trial.look("For the committee")
    assert told(home) == [("look-failed", "unblinded", None)]


def test_low_stock_and_an_unblinding_name_the_site_and_neither_arm_nor_participant(home):
    arms = ["verum", "placebo"]
    trial = home.start_trial(design(masking="kit", arms=arms))
    trial.import_kits(csv(("code", "arm", "site"), *((f"K{i}", arms[i % 2], "main") for i in range(6))))
    assert told(home) == []
    trial.randomize("P-17", "main")
    trial.unblind("P-17", "Rash, perhaps from verum")
    assert told(home) == [("low-stock", "pharmacists", "main"), ("unblinding", "operators", "main")]
    assert not any(word in str(queued(home)) for word in [*arms, "P-17"])


def test_pharmacists_are_told_to_count_their_shelf_after_a_restore(home, tmp_path):
    trial = home.start_trial(design(masking="kit"))
    trial.import_kits(csv(("code", "arm", "site"), *((f"K{i}", "AB"[i % 2], "main") for i in range(10))))
    backup(home, tmp_path / "backup.db")
    with equipoise.open_home(
        home.path, database_url=f"sqlite:///{tmp_path / 'backup.db'}", clock=home.clock
    ) as restored:
        restored.trial(trial.id).recover("unknown", "Disk failure")
        assert ("count-kits", "pharmacists", "main") in told(restored)
