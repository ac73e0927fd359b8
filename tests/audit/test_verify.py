import json
import random
from hashlib import sha256

import pytest

import equipoise
from equipoise.audit.replay import replay
from equipoise.audit.seals import Anchors
from equipoise.audit.verify import audit
from equipoise.trial.state.projection import Projection
from tests.trials import Clock, assert_sound, behind_the_guards, design, records, run

SAFETY = {"when": "beats_value", "value": 0.5, "below": 0.2, "then": "drop"}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Blocks, adaptive draws, a restricted participant, a correction, a verdict and a final look."""
    rule = {"burn_in": 6, "update_every": 3, "power": 0.5, "min_share": 0.1, "binding": False}
    with equipoise.open_home(tmp_path_factory.mktemp("home"), clock=Clock()) as home:
        trial = home.start_trial(
            design(arms=["A", "B", "C"], eligibility=[["A", "B"]], allocation=rule, stopping=[SAFETY])
        )
        run(trial, 14, lambda number, arm: {"response": arm == "A"})
        run(trial, 2, lambda number, arm: {"response": 0}, start=15, eligible=["A", "B"])
        trial.record_outcomes("P15", {"response": 1}, "Misread")
        run(trial, 20, lambda number, arm: {"response": 0}, start=17)
        trial.close("The committee has not met")
        assert_sound(home, trial)
        assert trial.status().verdicts
        return records(home, trial)


def check(log, anchors=None):
    return audit("thompson", log, lambda digest: b"", anchors)


def rechained(events):
    previous, chained = sha256(b"trial/thompson").hexdigest(), []
    for seq, event in enumerate(events, 1):
        body = json.dumps(event)
        previous = sha256((previous + body).encode()).hexdigest()
        chained.append((seq, body, previous))
    return chained


def forgeries(log, kind, forge):
    """For each event of a kind that `forge` changes: its seq, and the first finding with all hashes made good."""
    found = []
    for seq in range(1, len(log) + 1):
        events = [json.loads(body) for _, body, _ in log]
        data = events[seq - 1]["data"]
        if data["type"] == kind and forge(data) is not False:
            findings = check(rechained(events)).findings
            found.append((seq, findings[0] if findings else None))
    assert found
    return found


def shift(parts, by):
    """Moves parts from the largest to the next largest."""
    order = sorted(range(len(parts)), key=parts.__getitem__)
    parts[order[-1]] -= by
    parts[order[-2]] += by


def test_recomputing_the_hashes_alone_is_no_fault(log):
    assert check(rechained(json.loads(body) for _, body, _ in log)).ok


def test_changing_any_one_event_fails_at_that_event(log):
    chance = random.Random(1)
    for index, (seq, body, digest) in enumerate(log):
        at = chance.randrange(len(body))
        changed = body[:at] + ("7" if body[at] != "7" else "8") + body[at + 1 :]
        for record in [(seq, changed, digest), (seq, body, digest[::-1])]:
            assert check([*log[:index], record, *log[index + 1 :]]).findings[0].seq == seq


def false_arm(data):
    data["arm"] = "B" if data["arm"] == "A" else "A"


def false_link(data):
    data["draw"]["link"] = sha256(data["draw"]["link"].encode()).hexdigest()


def false_draw_probability(data):
    return "probabilities" in data["draw"] and shift(data["draw"]["probabilities"]["best"], 4)


def false_tally(data):
    data["tallies"]["response"][0][0][1] += 1


@pytest.mark.parametrize(
    ("kind", "forge", "findings"),
    [
        ("ParticipantRandomized", false_arm, {"arm"}),
        ("ParticipantRandomized", false_link, {"link"}),
        ("ParticipantRandomized", lambda data: shift(data["draw"]["weights"], 3), {"weight"}),
        ("ParticipantRandomized", false_draw_probability, {"probability"}),
        ("ParticipantRandomized", lambda data: data.pop("draw"), {"conduct"}),
        ("LookTaken", lambda data: shift(data["probabilities"]["best"], 4), {"probability"}),
        ("LookTaken", lambda data: shift(data["checks"][0]["probabilities"], 4), {"probability"}),
        ("LookTaken", lambda data: data.pop("checks"), {"verdict"}),
        ("LookTaken", lambda data: data.pop("verdicts", False), {"verdict"}),
        ("LookTaken", false_tally, {"tally"}),
        ("LookTaken", lambda data: data["tallies"]["response"][0].append([10**400]), {"tally"}),
        ("OutcomesRecorded", lambda data: data.pop("reason", False), {"conduct"}),
    ],
)
def test_a_false_event_fails_at_that_event_with_every_later_hash_recomputed(log, kind, forge, findings):
    for seq, finding in forgeries(log, kind, forge):
        assert (finding.seq, finding.kind in findings) == (seq, True), finding


def test_a_difference_within_the_tolerances_is_no_fault(log):
    def nudge(data):
        return "look" in data["draw"] and shift(data["draw"]["weights"], 2)

    assert all(finding is None for _, finding in forgeries(log, "ParticipantRandomized", nudge))


def test_a_false_outcome_shows_at_the_next_look(log):
    def flip(data):
        data["values"]["response"] ^= 1

    seq, finding = forgeries(log, "OutcomesRecorded", flip)[0]
    assert (finding.kind, finding.seq) == ("tally", next(s for s, body, _ in log if s > seq and "LookTaken" in body))


def test_a_skipped_look_or_a_second_assignment_is_a_fault(log):
    events = [json.loads(body) for _, body, _ in log]
    look = [i for i, event in enumerate(events) if event["data"]["type"] == "LookTaken"][1]
    assert check(rechained(events[:look] + events[look + 1 :])).findings[0].seq == look + 1
    events[3]["data"]["participant"] = "p1"
    assert check(rechained(events)).findings[0].seq == 4


def test_a_stripped_signature_or_a_design_that_cannot_run_is_a_finding(log):
    events = [json.loads(body) for _, body, _ in log]
    del events[-1]["actor"]["signature"]
    assert {(finding.seq, finding.kind) for finding in check(rechained(events)).findings} == {(len(log), "conduct")}
    events[0]["data"]["design"]["allocation"]["target"] = "nothing"
    assert not check(rechained(events)).ok


def test_a_receipt_is_checked_against_the_log(log):
    assert check(log, Anchors(receipts=[log[1][2]])).receipts == {log[1][2]: 2}
    assert [finding.kind for finding in check(log[:1], Anchors(receipts=[log[1][2]])).findings] == ["receipt"]


def test_an_early_replay_is_the_same_after_later_events_warm_and_cold(any_home, clock, database_url):
    trial = any_home.start_trial(design(outcomes={"response": {"follow_up_days": 1}}))
    run(trial, 5, lambda number, arm: {"response": number % 2})
    clock.advance(days=2)
    run(trial, 1, start=6)
    before = trial.replay("P6")
    trial.record_outcomes("P1", {"response": 0}, "Misread")
    trial.mark_duplicate("P2", "P1", "Same person")
    clock.advance(days=9)
    run(trial, 5, lambda number, arm: {"response": 1}, start=7)
    assert before.verified
    assert trial.replay("P6") == before
    with equipoise.open_home(any_home.path, database_url=database_url) as cold:
        assert cold.trial("thompson").replay("P6") == before


def test_a_replay_reads_the_stored_events_and_not_the_cache(home):
    trial = home.start_trial(design())
    run(trial, 3, lambda number, arm: {"response": 1})
    change = """UPDATE events SET body = replace(body, '"response":1', '"response":0') WHERE seq = 4"""
    behind_the_guards(home.path / "ledger.db", change)
    assert trial.replay("P1").verified
    assert (trial.replay("P3").verified, trial.replay("P3").findings[0].seq) == (False, 4)
    home.log(trial.id).drop_cache()
    assert "damaged at event 4" in trial.status().halted


def test_a_replay_follows_the_links_back_to_the_commitment(log):
    events = [json.loads(body) for _, body, _ in log]
    events[0]["data"]["commitment"] = "00" * 32
    found = replay(Projection("thompson", lambda digest: b""), rechained(events[:4]), 4, None)
    assert (found.participant, [finding.kind for finding in found.findings]) == ("P2", ["link"])


@pytest.mark.parametrize(
    ("at", "data"),
    [
        (10, {"type": "TrialReopened", "reason": "Never closed"}),
        (10, {"type": "ParticipantFlagged", "participant": "P1", "flag": "duplicate", "reason": "Of nobody"}),
        (10, {"type": "TrialPaused", "reason": ""}),
        (-1, {"type": "TrialClosed", "outstanding": 3, "reason": "A false count"}),
    ],
)
def test_an_event_that_no_command_would_store_is_a_fault(log, at, data):
    events = [json.loads(body) for _, body, _ in log]
    forged = [*events[:at], events[-1] | {"data": data}]
    assert check(rechained(forged)).findings[0].seq == len(forged)


def test_a_key_that_is_not_one_is_a_finding(log):
    events = [json.loads(body) for _, body, _ in log]
    events[0]["data"]["public_key"] = "not hex"
    assert [(finding.seq, finding.kind) for finding in check(rechained(events)).findings[:1]] == [(1, "format")]


def test_a_look_cannot_pass_for_another_kind(log):
    for cause in ("upload", "final", "unscheduled"):
        seq, finding = forgeries(log[:30], "LookTaken", lambda data, cause=cause: data.update(cause=cause))[0]
        assert (finding.seq, finding.kind) == (seq, "conduct")
