"""Each forged log fails the audit, unless the manual lists its change as one that only a checkpoint can show."""

import json
import random
import re
import typing
from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from fnmatch import fnmatchcase
from unittest.mock import patch

import pytest

import equipoise
from equipoise.audit.bundle import open_bundle
from equipoise.audit.verify import audit
from equipoise.errors import Refused
from equipoise.trial.events import TrialFact
from equipoise.versions import LaterRelease
from tests.audit.mutants import examples_in, mutants
from tests.bundles import chained
from tests.designs import PROTOCOLS, kind_of_design
from tests.golden.write import chance, write
from tests.trials import ROOT, Clock

MANUAL = (ROOT / "docs" / "auditing.md").read_text()
TABLE = MANUAL.split("### What only a checkpoint can show")[1].split("\n#")[0]
LISTED = [
    f"{verb} {key}"
    for verbs, keys in re.findall(r"^\|.*\| (.*) \| (`.*) \|$", TABLE, re.M)
    for verb in verbs.split(", ")
    for key in re.findall(r"`(.*?)`", keys)
]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """By trial, the events and the uploads of the logs that a golden home is made of."""
    write(folder := tmp_path_factory.mktemp("honest"))
    return bundles_in(folder)


def bundles_in(folder):
    found = {}
    for path in folder.glob("*.bundle.zip"):
        with open_bundle(path) as log:
            events = [json.loads(body) for _, body, _ in log.records()]
            cited = [event["data"]["upload"] for event in events if "upload" in event["data"]]
            found[log.trial] = events, {digest: log.uploads(digest) for digest in cited}
    return found


def passes(trial, events, uploads):
    try:
        return audit(trial, chained(trial, events), lambda digest: uploads.get(digest, b"")).ok
    except LaterRelease:
        return False


def all_mutants(logs):
    examples = examples_in(events for events, _ in logs.values())
    return [(trial, mutant) for trial, (events, _) in logs.items() for mutant in mutants(events, examples)]


def is_listed(label):
    """An event that someone asked for can be dropped, repeated or moved, if the others do not depend on it."""
    verb, *kinds = label.split()
    if verb in ("drop", "repeat", "swap"):
        derived = "drawn|LookTaken:(?!unscheduled)|ChainStarted|TrialStarted"
        return not all(re.match(derived, kind) for kind in kinds)
    return any(fnmatchcase(label, pattern) for pattern in LISTED)


def unlisted_survivors(logs, chosen):
    survivors = defaultdict(list)
    for trial, mutant in chosen:
        if not is_listed(mutant.label) and passes(trial, mutant.forge(), logs[trial][1]):
            survivors[mutant.label].append(f"{trial}:{mutant.seq}")
    return dict(survivors)


def test_the_honest_logs_pass_and_hold_every_type_of_event(logs):
    assert [trial for trial, (events, uploads) in logs.items() if not passes(trial, events, uploads)] == []
    types = {event["data"]["type"] for events, _ in logs.values() for event in events}
    assert types == {kind.__name__ for kind in typing.get_args(TrialFact)}


def test_a_mutant_of_each_kind_fails_or_is_listed(logs):
    every = all_mutants(logs)
    random.Random(1).shuffle(every)
    every.sort(key=lambda each: each[0] != "regression")  # its audit is slow, so it is the last resort
    sample = {re.sub(r":\w+\.", ".", mutant.label): (trial, mutant) for trial, mutant in every}
    assert len(sample) > 300
    assert unlisted_survivors(logs, sample.values()) == {}


def test_a_look_cannot_carry_the_signature_that_starts_a_trial(logs):
    events, uploads = deepcopy(logs["threshold"])
    look = next(event for event in events if event["data"]["type"] == "LookTaken")
    look["actor"]["signature"] = events[0]["actor"]["signature"] | {"at": look["at"]}
    assert not passes("threshold", events[: events.index(look) + 1], uploads)


@pytest.mark.campaign
def test_every_mutant_fails_or_is_listed(logs):
    assert unlisted_survivors(logs, all_mutants(logs)) == {}


@pytest.mark.campaign
@pytest.mark.parametrize(
    ("kind", "verdict"), [("platform", "graduate"), ("promotion", "promote"), ("prediction", "stop")]
)
@patch.multiple("secrets", token_bytes=chance.randbytes, choice=chance.choice, randbelow=chance.randrange)
def test_every_mutant_of_a_protocols_looks_and_verdicts_fails_or_is_listed(tmp_path, kind, verdict):
    """The rules are graduation, promotion with a hold, and predictive probabilities."""
    chance.seed(1)
    with equipoise.open_home(tmp_path / "home", clock=(clock := Clock())) as home:
        trial = home.start_trial(kind_of_design(kind, allocation=PROTOCOLS[kind]["allocation"] | {"min_observed": 2}))
        for number in range(24):
            clock.advance(days=2)
            with suppress(Refused):
                arm = trial.randomize(f"P{number}", "main", {"sex": "fm"[number % 2]}).arm
                trial.record_outcomes(f"P{number}", {"response": int(arm == "B")})
            if number % 3 == 0 and (waiting := [each for each in trial.status().verdicts if each.fate == "waiting"]):
                trial.decide(waiting[0].id, accept=True, reason="Agreed")
        trial.close("Time is up")
        trial.export_bundle(tmp_path / f"{kind}.bundle.zip")
    logs = bundles_in(tmp_path)
    assert passes(kind, *logs[kind])
    assert verdict in [each["then"] for event in logs[kind][0] for each in event["data"].get("verdicts", [])]
    chosen = [each for each in all_mutants(logs) if re.search("LookTaken|Verdict|drawn.(arm|draw)", each[1].label)]
    assert unlisted_survivors(logs, chosen) == {}
