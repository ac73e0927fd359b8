"""Forgeries that once passed the audit, and honest logs that must still pass it."""

import json
import shutil

import pytest

import equipoise
from equipoise.allocation.draw import link_before
from equipoise.audit.replay import replay
from equipoise.audit.verify import audit
from equipoise.service.home import upgrade_database
from equipoise.trial.state.projection import Projection
from tests.audit.rules import FIXED
from tests.bundles import chained
from tests.trials import ROOT, csv, design, import_counts, records, run

HARM = {"when": "beats_value", "value": 0.5, "below": 0.05, "then": "stop", "needs": "any", "looks": [20]}


def events_of(home, trial):
    return [json.loads(body) for _, body, _ in records(home, trial)]


def findings(events):
    found = audit("thompson", chained("thompson", events), lambda digest: b"").findings
    return [(finding.seq, finding.kind) for finding in found]


def test_an_assignment_by_hand_cannot_bring_in_another_chain_of_tickets(home):
    trial = home.start_trial(design(allocation=FIXED))
    run(trial, 2)
    start, first, _ = events_of(home, trial)
    first["data"] |= {"source": "manual", "reason": "Outage", "randomized_at": first["at"], "nonce": "0" * 32}
    first["data"]["draw"]["link"] = link_before(bytes(32)).hex()
    assert findings([start, first]) == [(2, "conduct")]


def test_what_passed_in_format_1_does_not_vouch_for_its_like_in_format_2(home):
    """Format 1 stored a correction and a new value in one event, and format 2 never does."""
    response = design().document()["outcomes"]["response"]
    trial = home.start_trial(design(allocation=FIXED, outcomes={"other": response}))
    run(trial, 3, lambda number, arm: {"response": 1})
    trial.record_outcomes("P1", {"response": 0}, "A slip")
    trial.record_outcomes("P3", {"other": 1})
    trial.record_outcomes("P2", {"response": 0}, "A slip")
    events = events_of(home, trial)
    events[0]["data"]["algorithm"] = 1
    for event in events[:-2]:
        event["version"] = 1
        del event["release"]
    events[-3]["data"]["values"]["other"] = 1
    assert findings(events) == []
    events[-1]["data"]["values"]["other"] = 1
    assert findings(events) == [(len(events), "conduct")]


def test_an_analysis_cannot_be_left_out_or_passed_off_as_failed(home):
    trial = home.start_trial(design(allocation=FIXED | {"binding": True}, stopping=[HARM]))
    run(trial, 20, lambda number, arm: {"response": 0})
    trial.add_site("york")
    *before, look, added = events_of(home, trial)
    assert (look["data"]["verdicts"][0]["then"], findings([*before, look, added])) == ("stop", [])
    assert findings([*before, added]) == [(len(before) + 1, "look")]
    look["data"] = {key: look["data"][key] for key in ("type", "cause", "tallies")} | {"failed": True}
    assert findings([*before, look, added]) == [(len(before) + 1, "look")]


@pytest.mark.parametrize("seq", [2, 3])
def test_recruitment_cannot_be_ended_or_restarted_unsigned(home, seq):
    trial = home.start_trial(design())
    trial.end_recruitment("Funding")
    trial.resume("Funded")
    events = events_of(home, trial)
    del events[seq - 1]["actor"]["signature"]
    assert findings(events) == [(seq, "conduct")]


def test_an_event_cannot_escape_the_newer_rules_by_passing_for_format_1(home):
    trial = home.start_trial(design())
    trial.add_site("york")
    start, added = events_of(home, trial)
    assert findings([start, {key: added[key] for key in ("at", "actor", "data")} | {"version": 1}]) == [(2, "conduct")]


@pytest.mark.parametrize("change", [{"participant": "P 1"}, {"participant": "P03"}, {"nonce": "0" * 32}])
def test_a_draw_like_the_one_before_it_is_still_checked(home, change):
    trial = home.start_trial(design(allocation=FIXED))
    run(trial, 4)
    events = events_of(home, trial)
    events[-1]["data"] |= change
    assert (5, "conduct") in findings(events)


def test_a_replay_does_not_verify_a_draw_that_the_command_would_have_refused(home):
    trial = home.start_trial(design(allocation=FIXED))
    run(trial, 1)
    trial.pause("A break")
    start, drawn, paused = events_of(home, trial)
    found = replay(Projection("thompson", lambda digest: b""), chained("thompson", [start, paused, drawn]), 3, None)
    assert (found.verified, [finding.kind for finding in found.findings]) == (False, ["conduct"])


def test_an_outcome_that_went_through_the_designs_codes_passes(home):
    trial = home.start_trial(design(outcomes={"response": {"codes": {"1": 0, "2": 1}, "missing": ["9"]}}))
    run(trial, 3, lambda number, arm: {"response": ["1", "2", "9"][number - 1]})
    assert trial.audit().findings == []


def test_a_kit_that_format_1_gave_twice_is_a_finding(home):
    """The history came before the kit list, so its kit was put on the shelf."""
    trial = home.start_trial(design(masking="kit", allocation=FIXED))
    trial.import_history(csv(("participant", "site", "arm", "kit"), ("H1", "main", "A", "K1")))
    trial.import_kits(csv(("code", "arm", "site"), ("K1", "A", "main"), ("K2", "A", "main")))
    trial.replace_kit("H1", "Dropped")
    trial.import_history(csv(("participant", "site", "arm"), ("H2", "main", "A")))
    events = [{key: event[key] for key in ("at", "actor", "data")} | {"version": 1} for event in events_of(home, trial)]
    events[0]["data"]["algorithm"] = 1
    assert findings(events) == []
    events[-1]["data"]["kit"] = "K1"
    assert findings(events) == [(5, "kit")]


def test_what_format_1_allowed_and_is_now_refused_still_passes(tmp_path):
    shutil.copytree(ROOT / "tests" / "trial" / "awkward" / "home", tmp_path / "home")
    upgrade_database(tmp_path / "home")
    with equipoise.open_home(tmp_path / "home") as home:
        audits = [home.trial(trial).audit() for trial in home.trial_ids()]
    assert audits
    assert [finding for each in audits for finding in each.findings if finding.kind != "kit"] == []


def test_a_verdict_that_closing_lapsed_is_a_headline(home):
    drop = {"when": "beats_value", "value": 0.5, "below": 0.05, "then": "drop"}
    trial = home.start_trial(design(arms=["A", "B", "C"], allocation={"binding": False}, stopping=[drop]))
    import_counts(trial, {"A": (5, 10), "B": (5, 10), "C": (0, 10)})
    trial.look("Safety review")
    trial.close("No time to meet")
    lapsed = [headline.message for headline in trial.audit().headlines if headline.kind == "lapsed"]
    assert lapsed == ["Verdict 1 (drop: C) was still waiting for the committee, and closing lapsed it."]


def test_a_jump_of_the_clock_is_a_headline_once_in_each_direction(home, clock):
    trial = home.start_trial(design(masking="pharmacist", allocation=FIXED))
    clock.advance(days=365)
    run(trial, 2)
    clock.advance(days=-365)
    trial.unblind("P1", "Anaphylaxis")
    trial.pause("The clock")
    assert [(headline.seq, headline.kind) for headline in trial.audit().headlines] == [(2, "clock"), (4, "clock")]


@pytest.mark.parametrize("newer", ["type", "key"])
def test_a_log_that_is_rewritten_as_format_1_cannot_keep_what_only_format_2_has(home, newer):
    trial = home.start_trial(design(allocation=FIXED))
    run(trial, 3)
    trial.set_site_zone("main", "Europe/London")
    *events, zone = [
        {key: each[key] for key in ("at", "actor", "data")} | {"version": 1} for each in events_of(home, trial)
    ]
    events[0]["data"]["algorithm"] = 1
    assert findings(events) == []
    if newer == "type":
        events.append(zone)
    else:
        events[-1]["data"]["origin"] = "REDCap"
    assert findings(events) == [(len(events), "conduct")]


def test_closing_an_arm_or_changing_the_sample_size_after_outcomes_is_a_headline(home):
    trial = home.start_trial(design(arms=["A", "B", "C"], max_participants=50))
    trial.amend(design(arms=["A", "B", "C"], max_participants=60), reason="Before any outcome")
    run(trial, 2, lambda number, arm: {"response": 1})
    trial.amend(design(arms=["A", "B", "C"], max_participants=40), close_arms=["C"], reason="Funding")
    [message] = [each.message for each in trial.audit().headlines if each.kind == "amendment"]
    assert "C was closed; the sample size went from 60 to 40" in message


def test_adding_an_arm_after_outcomes_is_a_headline(home):
    trial = home.start_trial(design(allocation=FIXED))
    run(trial, 2, lambda number, arm: {"response": 1})
    trial.amend(design(allocation=FIXED | {"ratio": [1, 1, 1]}, arms=["A", "B", "C"]), reason="A new drug")
    [message] = [each.message for each in trial.audit().headlines if each.kind == "amendment"]
    assert "C was added" in message


def test_a_checkpoint_from_a_fast_clock_that_a_restore_abandoned_is_no_fault(home, clock):
    trial, database = home.start_trial(design()), home.path / "ledger.db"
    run(trial, 2)
    before = database.read_bytes()
    run(trial, 1, start=3)
    head = home.ledger.head("trial/thompson")
    clock.advance(days=365)
    trial.checkpoint()
    clock.advance(days=-364)
    home.ledger.close()
    database.write_bytes(before)
    with equipoise.open_home(home.path, clock=clock) as restored:
        trial = restored.trial("thompson")
        trial.recover(f"{head.seq}:{head.hash}:3", "A disk failed", incomplete=True)
        found = trial.audit()
    assert (found.findings, "checkpoint" in [each.kind for each in found.headlines]) == ([], True)


@pytest.mark.parametrize(("masking", "key", "forged"), [("pharmacist", "number", "R-0099"), ("kit", "kit", "B-0")])
def test_a_masked_draw_like_the_one_before_it_must_have_the_right_number_or_kit(home, masking, key, forged):
    trial = home.start_trial(design(masking=masking, allocation=FIXED))
    if masking == "kit":
        trial.import_kits(
            csv(("code", "arm", "site"), *((f"{arm}-{n}", arm, "main") for arm in "AB" for n in range(6)))
        )
    for name in ("P1", "P2", "P3"):
        trial.randomize(name, "main")
    events = events_of(home, trial)
    assert findings(events) == []
    last = events[-1]["data"]
    last[key] = "B-1" if last[key] == forged else forged
    assert (len(events), "conduct") in findings(events)


def test_a_correction_needs_its_reason_though_it_looks_like_an_earlier_first_value(home):
    trial = home.start_trial(design(allocation=FIXED))
    run(trial, 2, lambda number, arm: {"response": number % 2})
    events = events_of(home, trial)
    first, second = (event for event in events if event["data"]["type"] == "OutcomesRecorded")
    events.append(second | {"data": first["data"] | {"participant": "P2"}})
    assert findings(events) == [(len(events), "conduct")]
