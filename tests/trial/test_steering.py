from datetime import timedelta
from hashlib import sha256

import pytest

from equipoise.errors import CannotRandomize, Conflict, Refused
from equipoise.trial.events import SiteAdded
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.tallies import Tallies
from tests.trials import assert_sound, csv, design, facts, import_counts, records, run


def responds(number, arm):
    return {"response": arm == "A"}


def test_a_trial_starts_once_and_logs_its_documents(home, tmp_path):
    (tmp_path / "protocol.pdf").write_bytes(b"the protocol")
    trial = home.start_trial(design(), [tmp_path / "protocol.pdf"])
    assert facts(home, trial, "TrialStarted")[0]["documents"] == {"protocol.pdf": sha256(b"the protocol").hexdigest()}
    for again in ("thompson", "Thompson"):
        with pytest.raises(Conflict):
            home.start_trial(design(id=again))


def test_a_pause_or_a_suspended_site_stops_draws_but_not_outcomes(home):
    trial = home.start_trial(design())
    run(trial, 2)
    trial.pause("Supply")
    with pytest.raises(CannotRandomize, match="paused"):
        run(trial, 1, start=3)
    trial.record_outcomes("P1", {"response": 1})
    trial.resume("Supplied")
    trial.suspend_site("main", "Inspection")
    with pytest.raises(Conflict, match="suspended"):
        run(trial, 1, start=3)
    trial.record_outcomes("P2", {"response": 1})
    trial.reinstate_site("main", "Passed")
    trial.end_recruitment("Funding")
    assert trial.status().phase == "follow-up"
    trial.resume("Funded")
    run(trial, 1, start=3)
    assert assert_sound(home, trial).decisions == 3


def test_an_amendment_applies_from_then_on_and_leaves_earlier_replays_alone(home):
    trial = home.start_trial(design(arms=["A", "B", "C"], allocation={"update_every": 100}))
    import_counts(trial, {"A": (1, 1)})
    run(trial, 1)
    before = trial.replay("P1")
    trial.amend(design(arms=["A", "B", "C"], allocation={"update_every": 100, "min_share": 0.3}), reason="A floor")
    run(trial, 1, start=2)
    assert trial.replay("P2").probabilities == {"A": 0.5, "B": 0.25, "C": 0.25}
    assert trial.replay("P2").weights == {"A": 400_000_000, "B": 300_000_000, "C": 300_000_000}
    assert trial.replay("P1") == before
    assert [headline.kind for headline in assert_sound(home, trial).headlines] == ["imported"]


def test_a_change_of_prior_is_headlined_only_after_an_outcome(home):
    trial = home.start_trial(design())
    trial.amend(design(outcomes={"response": {"prior": {"alpha": 2}}}), reason="Before any data")
    run(trial, 1, responds)
    assert trial.audit().headlines == []
    trial.amend(design(outcomes={"response": {"prior": {"alpha": 3}}}), reason="After a peek")
    [headline] = assert_sound(home, trial).headlines
    assert "prior" in headline.message
    assert "After a peek" in headline.message


def test_raising_the_sample_size_starts_a_new_chain_when_the_old_one_runs_out(home):
    trial = home.start_trial(design(max_participants=3))
    run(trial, 3, responds)
    with pytest.raises(CannotRandomize):
        run(trial, 1, start=4)
    trial.amend(design(max_participants=6), reason="More power")
    run(trial, 3, responds, start=4)
    assert [headline.kind for headline in assert_sound(home, trial).headlines] == ["amendment", "chain"]


def test_too_few_arms_relax_the_maximum_and_the_draw_says_so(home):
    trial = home.start_trial(design(arms=["A", "B", "C"], allocation={"max_share": 0.4}))
    trial.amend(close_arms=["c"], reason="Withdrawn from the market")
    run(trial, 1)
    assert "relaxed" in trial.replay("P1").notes[0]
    with pytest.raises(Conflict, match="fewer than two"):
        trial.amend(close_arms=["B"], reason="And another")
    assert_sound(home, trial)


def test_history_comes_only_before_the_first_draw_and_is_marked(home):
    trial = home.start_trial(design())
    history = csv(("participant", "site", "arm"), ("old", "elsewhere", "b"))
    assert trial.import_history(history, dry_run=True).changes == {"SiteAdded": 1, "ParticipantRandomized": 1}
    assert trial.status().participants == 0
    trial.import_history(history)
    run(trial, 1, site="elsewhere")
    assert trial.import_history(history).changes == {}
    with pytest.raises(Conflict, match="before the first draw"):
        trial.import_history(csv(("participant", "site", "arm"), ("older", "main", "A")))
    replay, audit = trial.replay("old"), assert_sound(home, trial)
    assert (replay.source, replay.arm, replay.verified, replay.link) == ("imported", "B", False, None)
    assert (audit.imported, audit.decisions) == (1, 1)


def test_every_bad_row_of_a_history_is_named_and_nothing_is_stored(home):
    trial = home.start_trial(design())
    rows = [(1, "main", "A", 1), (2, "main", "Z", 1), (1, "main", "B", 1), ("01", "main", "A", 1), (5, "new", "A", 7)]
    with pytest.raises(Refused) as refusal:
        trial.import_history(csv(("participant", "site", "arm", "response"), *rows))
    assert [problem.split(":")[0] for problem in refusal.value.problems] == [f"line {n}" for n in (3, 4, 5, 6)]
    assert (trial.status().seq, trial.overview().sites) == (1, ["main"])


def test_an_assignment_by_hand_counts_and_is_marked(home, clock):
    trial = home.start_trial(design())
    run(trial, 1)
    trial.enter_manual("night", "main", "B", randomized_at=clock() - timedelta(hours=5), reason="Outage")
    assert trial.randomize("night", site="main").arm == "B"
    audit = assert_sound(home, trial)
    assert (audit.manual, audit.headlines[0].kind, trial.status().participants) == (1, "manual", 2)


def test_closing_says_which_waiting_verdicts_would_lapse_and_needs_a_reason(home):
    rule = {"when": "best", "below": 0.01, "then": "drop", "at": "interim"}
    trial = home.start_trial(design(arms=["A", "B", "C"], stopping=[rule], allocation={"binding": False}))
    import_counts(trial, {"A": (20, 30), "B": (20, 30), "C": (1, 30)})
    trial.look("Review")
    with pytest.raises(Conflict, match=r"Verdict 1 \(drop: C\) is waiting for the committee, and will lapse"):
        trial.close()
    trial.close("The funding has ended")
    assert_sound(home, trial)


def test_a_command_sees_the_state_unchanged_until_its_next_step(home):
    trial, seen = home.start_trial(design()), []

    def count_sites(state, now):
        seen.append(len(state.sites))
        return []

    def command(state, now):
        yield SiteAdded("york")
        count_sites(state, now)
        yield count_sites

    home.log(trial.id).write(home.owner, None, command)
    assert seen == [1, 2]


def test_loading_tallies_each_participant_once_however_many_amendments_leave_the_outcomes_alone(home, monkeypatch):
    trial = home.start_trial(design())
    import_counts(trial, {"A": (3, 5), "B": (2, 5)})
    for version in range(4):
        trial.amend(reason="New protocol", documents={"protocol": f"{version:064x}"})
    enrolled, enrol = [], Tallies.enrol
    monkeypatch.setattr(Tallies, "enrol", lambda tallies, who: enrolled.append(who.id) or enrol(tallies, who))
    Projection(trial.id, home.ledger.upload).follow(records(home, trial))
    assert len(enrolled) == 10
