"""Wrote `home`, under release 0.1.0: trials that hold what later releases refuse. Never run it under another."""

from datetime import UTC, datetime
from pathlib import Path

import equipoise
from equipoise.design import checked_design

RESPONSE = {"type": "binary", "better": "higher", "follow_up_days": 0, "prior": {"alpha": 1, "beta": 1}}


def start(home, trial, **keys):
    common = {"title": "T", "arms": ["A", "B"], "max_participants": 20, "sites": ["main"], "masking": "open"}
    rule = {"rule": "blocks", "ratio": [1, 1], "block_sizes": [2]}
    document = common | {"id": trial, "outcomes": {"response": RESPONSE}, "allocation": rule} | keys
    return home.start_trial(checked_design(document))


def write(folder):
    with equipoise.open_home(folder, clock=lambda: datetime(2027, 1, 1, tzinfo=UTC)) as home:
        trial = start(home, "pairs", masking="kit", sites=["St Mary", "StMary"])
        trial.import_kits(b"code,arm,site\n0041,A,St Mary\n0042,B,St Mary\n41,A,StMary\n42,B,StMary\n")
        trial.randomize("LDS 010", "St Mary")
        trial.randomize("LDS010", "StMary")

        trial = start(home, "held", masking="kit")
        trial.import_history(b"participant,site,arm,kit\nH1,main,A,K1\nH2,main,B,K2\n")
        trial.import_kits(b"code,arm,site\nK1,A,main\nK2,B,main\n")

        trial = start(home, "overrun", max_participants=2)
        trial.randomize("P1", "main")
        trial.randomize("P2", "main")
        trial.mark_duplicate("P2", "P1", "Same person")
        trial.randomize("P3", "main")
        trial.lift_flag("P2", "duplicate", "Twins")


if __name__ == "__main__":
    write(Path(__file__).parent / "home")
