"""Failed statements, lost replies, full disks, locks and kills: nothing acknowledged is lost or doubled."""

import itertools
import json
import os
import resource
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, contextmanager
from functools import partial

import pytest

import equipoise
from equipoise.errors import Unavailable
from equipoise.ledger import failures
from equipoise.service.operations.unblinding import Unblinding
from tests.designs import kind_of_design
from tests.ledger.faults import SECRET, failing
from tests.trials import assert_sound, csv, design, facts, records, run

WOMAN = {"site": "main", "strata": {"sex": "f"}}
HISTORY = csv(
    ("participant", "site", "arm", "sex", "response"), ("H1", "hull", "A", "f", 1), ("H2", "hull", "B", "m", 0)
)
KITS = csv(("code", "arm", "site"), *((f"K{i}", "ABC"[i % 3], "main") for i in range(12)), ("SPARE", "A", "york"))
DRAWS = csv(
    ("A.response", "B.response", "C.response"), *((0.5, 0.4 + 0.2 * (i % 2), 0.1 + i / 1e4) for i in range(200))
)

COMMANDS = {
    "import history": lambda trial: trial.import_history(HISTORY),
    "import kits": lambda trial: trial.import_kits(KITS),
    "import draws": lambda trial: trial.import_draws(DRAWS),
    "randomize": lambda trial: trial.randomize("P1", **WOMAN),
    "outcome": lambda trial: trial.record_outcomes("P1", {"response": 1}),
    "import outcomes": lambda trial: trial.import_outcomes(csv(("participant", "change"), ("P1", 1), ("H1", 2))),
    "declare missing": lambda trial: trial.declare_missing("P1", ["grade"], "Lost"),
    "retract": lambda trial: trial.retract_outcomes("P1", ["change"], "Wrong form"),
    "withdraw": lambda trial: trial.withdraw("P1", "Moved"),
    "in error": lambda trial: trial.mark_in_error("P1", "Not eligible"),
    "duplicate": lambda trial: trial.mark_duplicate("H2", "H1", "Same person"),
    "correct strata": lambda trial: trial.correct_strata("P1", {"sex": "m"}, "Wrong box"),
    "replace kit": lambda trial: trial.replace_kit("P1", "Dropped", despite_withdrawal=True),
    "retire kits": lambda trial: trial.retire_kits(["SPARE"], "damaged"),
    "unblind": lambda trial: trial.unblind("P1", "Anaphylaxis"),
    "add site": lambda trial: trial.add_site("bath"),
    "suspend site": lambda trial: trial.suspend_site("bath", "Inspection"),
    "reinstate site": lambda trial: trial.reinstate_site("bath", "Passed"),
    "pause": lambda trial: trial.pause("Review"),
    "resume": lambda trial: trial.resume("Reviewed"),
    "look": lambda trial: trial.look("Asked for"),
    "decide": lambda trial: trial.decide(1, accept=True, reason="Minuted"),
    "amend": lambda trial: trial.amend(reason="New plan", documents={"plan.pdf": "0" * 64}),
    "end recruitment": lambda trial: trial.end_recruitment("Funding"),
    "close": lambda trial: trial.close("Time is up"),
    "reopen": lambda trial: trial.reopen("A late form"),
}


def whole_life(home, trial_id, attempt):
    """Run every command through `attempt`, and count the events that the log then has."""

    def start():
        design = kind_of_design("external", id=trial_id, masking="kit")
        home.start_trial(design, caller=home.owner.keyed("start", b""))

    attempt(start)
    for name, command in COMMANDS.items():
        attempt(partial(command, home.trial(trial_id, home.owner.keyed(name, b""))))
    trial = home.trial(trial_id)
    assert_sound(home, trial)
    return Counter(json.loads(body)["data"]["type"] for _, body, _ in records(home, trial))


@pytest.mark.parametrize("reply_lost", [False, True])
def test_each_statement_of_each_command_fails_in_turn(any_home, reply_lost):
    failed = []

    def stubbornly(send):
        for statement in itertools.count():
            for trial_id in any_home.trial_ids():
                any_home.trial(trial_id).overview()  # a warm cache, so that the statements keep their places
            with failing(any_home.ledger, statement, reply_lost=reply_lost) as seen:
                try:
                    answer = send()
                except Unavailable as refusal:
                    assert "again" in str(refusal)
                    assert SECRET not in str(refusal)
                    failed.append(seen.statements[statement])
                else:
                    if not seen.struck:
                        return
                    assert isinstance(answer, Unblinding)  # nothing else is answered unless it is stored

    assert whole_life(any_home, "faulty", stubbornly) == whole_life(any_home, "clean", lambda send: send())
    assert sum("COMMIT" in statement for statement in failed) > len(COMMANDS)


@contextmanager
def no_room_past(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_refuses_and_loses_nothing(home):
    trial, told = home.start_trial(design()), {}
    with no_room_past((home.path / "ledger.db").stat().st_size + 8192), pytest.raises(Unavailable, match="disk"):
        for number in range(1, 200):
            told[f"P{number}"] = trial.randomize(f"P{number}", site="main").arm
    assert told
    assert {fact["participant"]: fact["arm"] for fact in facts(home, trial, "ParticipantRandomized")} == told
    run(trial, 2, start=len(told) + 1)
    assert assert_sound(home, trial).decisions == len(told) + 2


def test_a_head_that_cannot_be_noted_withholds_the_answer_until_it_can(home, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    trial = home.start_trial(design())
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", full)
        with pytest.raises(Unavailable, match="No space left"):
            run(trial, 1)
    answer = trial.randomize("P1", site="main")
    assert answer.receipt in (home.path / "heads" / "thompson").read_text()
    assert assert_sound(home, trial).decisions == 1


def test_a_locked_database_refuses_and_then_works_again(tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "PATIENCE_SECONDS", 0.2)
    with equipoise.open_home(tmp_path) as home:
        trial = home.start_trial(design())
        with closing(sqlite3.connect(tmp_path / "ledger.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(Unavailable, match="busy"):
                run(trial, 1)
        run(trial, 1)
        assert assert_sound(home, trial).decisions == 1


# Forks from one warm parent, so that each kill lands among the writes and not among the imports.
KILLER = """
import os, random, signal, sys, time, equipoise, equipoise.service.home, equipoise.ledger.postgres
folder, url, kills = sys.argv[1:]
for life in range(int(kills)):
    ready, say_ready = os.pipe()
    if child := os.fork():
        os.close(say_ready)
        assert os.read(ready, 1)
        time.sleep(random.uniform(0, 0.02))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        os.close(ready)
        continue
    trial = equipoise.open_home(folder, database_url=url).trial("thompson")
    known = trial.progress().participants
    for number in range(max(known - 1, 1), 10**6):
        answer = trial.randomize(f"P{number}", site="main")
        os.write(1, f"{answer.participant} {answer.arm} {answer.receipt}\\n".encode())
        trial.record_outcomes(f"P{number}", {"response": number % 2})
        os.write(1, f"P{number} outcome\\n".encode())
        if number > known + 2:
            os.write(say_ready, b".")
"""


@pytest.mark.parametrize("kills", [15, pytest.param(200, marks=pytest.mark.campaign)])
def test_kills_during_writes_lose_and_double_nothing(any_home, database_url, kills):
    trial = any_home.start_trial(design(max_participants=20_000, allocation={"update_every": 3}))
    command = [sys.executable, "-c", KILLER, str(any_home.path), database_url, str(kills)]
    told = {tuple(line.split()) for line in subprocess.check_output(command, text=True, timeout=600).splitlines()}
    stored = Counter()
    for _, body, digest in records(any_home, trial):
        data = json.loads(body)["data"]
        if data["type"] in ("ParticipantRandomized", "OutcomesRecorded"):
            stored[
                (data["participant"], data["arm"], digest) if "arm" in data else (data["participant"], "outcome")
            ] += 1
    assert len(told) > kills
    assert told <= stored.keys()
    assert set(stored.values()) == {1}
    audit = trial.audit()
    assert (audit.findings, audit.headlines) == ([], [])
