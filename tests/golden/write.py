"""Writes a golden home for a newly released format: python -m tests.golden.write FOLDER

A folder that is committed is never written again. Its key and password protect nothing.
"""

import json
import random
import shutil
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import equipoise
from equipoise.design import checked_design
from equipoise.errors import CannotRandomize
from equipoise.service.accounts import Accounts
from equipoise.service.nightly import run_nightly
from equipoise.service.permissions import Action, Caller, Grant
from equipoise.service.store.backups import backup
from equipoise.trial.commands import steering
from equipoise.trial.commands.recovery import halt_for_faults
from equipoise.trial.state.projection import Finding
from tests.designs import KINDS, SHARED, VALUES, kind_of_design
from tests.trials import Clock, csv, design

PASSWORD = "a golden password"
OPERATOR = Caller("operator", "python", None, signer="operator")
AGE = {"age": {"unit": "years", "range": [18, 110], "centre": 70, "scale": 10}}
chance = random.Random(1)


def recruit(trial, clock, count):
    for _ in range(count):
        clock.advance(hours=20)
        participant = f"P{trial.progress().participants + 101}-{chance.randrange(10**4)}"
        details = {"site": chance.choice(["main", "york"]), "strata": {"sex": chance.choice("fm")}}
        with suppress(CannotRandomize):
            trial.randomize(participant, eligible=["A", "B"] if chance.random() < 0.2 else None, **details)
            good = trial.look_up(participant).arm != "C"
            values = {name: chance.choice([*given, "UNK"]) for name, given in VALUES.items()}
            trial.record_outcomes(participant, values | ({} if good else {"response": 0}))


def every_rule(home, clock):
    for kind in KINDS:
        trial = home.start_trial(kind_of_design(kind))
        if kind == "blocks":
            places = [(arm, site) for arm in "ABC" for site in ("main", "york")] * 12
            trial.import_kits(csv(("code", "arm", "site"), *((f"K{i}", *place) for i, place in enumerate(places))))
        recruit(trial, clock, 4)
        if kind == "external":
            draws = [(0.5 + i / 1e4, 0.4 + i % 2 / 5, 0.1) for i in range(100)]
            trial.import_draws(csv(("A.response", "B.response", "C.response"), *draws), software="CmdStan 2.36")
        recruit(trial, clock, 12)


def stock_changes(home, clock):
    """Imported history's kit, expiry dates, a kit given by hand, and counts that lose a kit and find it again."""
    trial = home.start_trial(kind_of_design("minimization", id="stock", masking="kit"))
    trial.import_history(csv(("participant", "site", "arm", "sex", "kit"), ("H1", "york", "A", "f", "A-york-0")))
    kits = [(f"{arm}-{site}-{i}", arm, site) for arm in "ABC" for site in ("main", "york") for i in range(9)]
    trial.import_kits(csv(("code", "arm", "site"), *kits))
    dated = [
        ("A-york-1", "A", "york", "L1", "2031-01-31"),
        *((f"{a}-old", a, "york", "L0", "2027-01-31") for a in "ABC"),
    ]
    trial.import_kits(csv(("code", "arm", "site", "lot", "expiry"), *dated))
    trial.replace_kit("H1", "Given at night", kit="A-york-2")
    trial.enter_manual("M1", "york", "B", strata={"sex": "m"}, kit="B-york-0", randomized_at=clock(), reason="Outage")
    present = [code for code, _, site, *_ in kits + dated if site == "york"]
    present = sorted(set(present) - {"A-york-0", "A-york-2", "B-york-0"})
    trial.count_kits("york", present[1:])
    trial.count_kits("york", present)
    recruit(trial, clock, 4)


def misdated(home, clock):
    """Covariates, a connection to REDCap, and events under a clock that was a year ahead."""
    trial = home.start_trial(kind_of_design("ordinal", id="misdated", covariates=AGE))
    trial.set_site_zone("york", "Europe/London")
    trial.randomize("C1", "york", {"sex": "f"}, covariates={"age": 71})
    trial.randomize("C2", "york", {"sex": "m"})
    trial.record_covariates("C2", {"age": 64})
    trial.record_covariates("C2", {"age": 46}, "Transposed")
    trial.declare_missing("C1", ["change"], "Not weighed")
    log = home.log(trial.id)
    log.write(OPERATOR, Action.CONNECT, lambda state, now: steering.connect_redcap(state, {"project": 1}))
    log.write(OPERATOR, Action.CONNECT, lambda state, now: steering.disconnect_redcap(state, "Moved"))
    recruit(trial, clock, 2)
    truly = clock() + timedelta(hours=20)
    clock.advance(days=365)
    recruit(trial, clock, 2)
    clock.advance(days=-365)
    trial.correct_times(truly, "The server's clock was a year ahead")
    recruit(trial, clock, 2)


def regression(home, clock):
    """A time to event with covariates, subgroups and a trend, and rules that graduate an arm or hold it.

    The priors are narrow, which keeps the fits quick.
    """
    model = {
        "intercept": {"mean": -3, "sd": 0.15},
        "effect": {"mean": 0, "sd": 0.2},
        "adjust": {"sex": 0.1, "age": 0.05},
        "time": {"participants": 10, "sd": 0.1},
        "subgroups": {"by": "sex", "sd": 0.1},
    }
    death = {"type": "time_to_event", "better": "higher", "follow_up_days": 30, "assess_every_days": 1, "model": model}
    rule = {"target": "death", "burn_in": 3, "update_every": 3, "weighting": "information", "binding": False}
    graduate = {"when": "beats_control", "margin": 0, "above": 0.58, "then": "graduate"}
    changes = {"covariates": AGE, "outcomes": {"death": death}, "allocation": rule | {"while_waiting": "hold"}}
    trial = home.start_trial(design(**SHARED | changes, id="regression", stopping=[graduate]))
    rows = [
        (f"H{i}", "main", "ABC"[i % 3], "fm"[i % 2], 60 + i, int(i % 3 < 2), 3 + 27 * (i % 3 == 2)) for i in range(6)
    ]
    trial.import_history(csv(("participant", "site", "arm", "sex", "age", "death", "death_days"), *rows))
    for number, sex in enumerate("fmfm"):
        trial.randomize(f"R{number}", "york", {"sex": sex}, ["A", "B"] if number == 1 else None, {"age": 50 + number})
        clock.advance(days=3)
        trial.record_outcomes(f"R{number}", {"death": 0, "death_days": 2})
    trial.record_outcomes("R0", {"death": 1, "death_days": 7})
    trial.decide(1, accept=True, reason="It works")
    trial.close("Enough is known")


def every_event(home, clock):
    trial = home.trial("blocks")
    first, second, third = (row.participant for row in trial.participants().participants[:-4:-1])
    trial.replace_kit(first, "Dropped")
    trial.retire_kits(trial.kit_stock()[0].codes[:1], "expired")
    trial.unblind(first, "Anaphylaxis")
    trial.record_outcomes(first, {"change": 1.125}, "Misread")
    trial.retract_outcomes(second, ["grade"], "Wrong form")
    trial.withdraw(second, "Moved")
    trial.mark_in_error(third, "Not eligible")
    trial.mark_duplicate(third, first, "Same person")
    trial.lift_flag(second, "withdrawn", "Came back")
    for sex in "fm":
        trial.correct_strata(first, {"sex": sex}, "Wrong box")
    trial.close("Time is up")
    trial.reopen("A late form")
    trial.close("It did not come")

    trial = home.trial("external")
    trial.decide(1, accept=False, reason="Too early")
    trial.look("The committee asked")
    trial.decide(2, accept=True, reason="Agreed")
    recruit(trial, clock, 2)

    trial = home.start_trial(kind_of_design("ordinal", id="eventful", max_participants=4), {"protocol.pdf": "ab" * 32})
    trial.import_history(csv(("participant", "site", "arm", "sex", "grade"), ("H1", "hull", "A", "f", "good")))
    recruit(trial, clock, 3)
    amended = trial.design().document() | {"max_participants": 30}
    trial.amend(checked_design(amended), close_arms=["C"], reason="C was withdrawn")
    recruit(trial, clock, 4)
    fixed = home.trial("minimization")
    enlarged = fixed.design().document() | {"arms": [*"ABCD"]}
    enlarged["allocation"]["ratio"].append(1)
    fixed.amend(checked_design(enlarged), reason="A new arm")
    recruit(fixed, clock, 3)
    at = clock() - timedelta(hours=90)
    trial.enter_manual("M1", "hull", "B", strata={"sex": "m"}, randomized_at=at, reason="Outage")
    trial.suspend_site("hull", "Inspection")
    trial.reinstate_site("hull", "Passed")
    for stop in (trial.pause, trial.end_recruitment):
        stop("A break")
        trial.resume("Again")
    home.log(trial.id).write(
        OPERATOR, None, lambda state, now: halt_for_faults(state, [Finding(2, "hash", "A made-up fault.")])
    )
    trial.resume("The triggers are back")
    home.rotate_key("Yearly")
    trial.rekey("The key was exposed")
    recruit(trial, clock, 2)


@patch.multiple("secrets", token_bytes=chance.randbytes, choice=chance.choice, randbelow=chance.randrange)
def write(folder):
    """Seeded, keys included, so that each run tells the same story."""
    chance.seed(1)
    clock, scratch = Clock(), folder / "before-restore"
    with equipoise.open_home(scratch, clock=clock) as home:
        home.owner = OPERATOR
        every_rule(home, clock)
        stock_changes(home, clock)
        misdated(home, clock)
        regression(home, clock)
        every_event(home, clock)
        Accounts(home).add_user(OPERATOR, "nurse-york", [Grant("site", "fixed", ("york",))], password=PASSWORD)
        (folder / "home").mkdir()
        backup(home, folder / "home" / "ledger.db")
    for name in ("key", "checkpoints", "accounts.jsonl"):
        shutil.move(scratch / name, folder / "home")
    shutil.rmtree(scratch)

    expected = {}
    with equipoise.open_home(folder / "home", clock=clock) as home:
        home.owner = OPERATOR
        for trial in map(home.trial, home.trial_ids()):
            trial.recover("unknown", "Moved to another machine")
            recruit(trial, clock, 1)
        with patch("socket.gethostname", lambda: "node-1"):
            checked = run_nightly(home, force=True)
        assert checked.ok, checked
        for trial in map(home.trial, home.trial_ids()):
            trial.export_bundle(folder / f"{trial.id}.bundle.zip")
            replays = [trial.replay(row.participant) for row in trial.participants().participants]
            decisions = {r.participant: " ".join(map(str, [r.arm, *r.weights.values()])) for r in replays}
            expected[trial.id] = {"head": trial.audit().head, "decisions": decisions}
    (folder / "home" / "settings.toml").unlink()
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    write(Path(sys.argv[1]))
