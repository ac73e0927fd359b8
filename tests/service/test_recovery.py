import shutil

import pytest

import equipoise
from equipoise.audit.seals import Anchors
from equipoise.errors import CannotRandomize, Conflict, Refused
from equipoise.service.nightly import run_nightly
from equipoise.service.store.backups import backup, restore
from tests.trials import assert_sound, behind_the_guards, csv, design, records, run


def head(home, trial):
    seq, _, digest = records(home, trial)[-1]
    return f"{seq}:{digest}"


def lost_file(trial, participants):
    replays = [trial.replay(participant) for participant in participants]
    rows = [(r.participant, r.site, r.arm, r.randomized_at.isoformat()) for r in replays]
    return csv(("participant", "site", "arm", "randomized_at"), *rows)


@pytest.mark.parametrize("warm", [True, False])
def test_a_database_that_is_behind_halts_until_the_lost_assignments_are_back(home, tmp_path, warm):
    trial = home.start_trial(design())
    run(trial, 2)
    shutil.copy(home.path / "ledger.db", tmp_path / "old.db")
    arms = run(trial, 2, start=3)
    abandoned, lost, kept = head(home, trial), lost_file(trial, ["P3", "P4"]), trial.checkpoint()
    used = trial.replay("P3").link
    shutil.copyfile(tmp_path / "old.db", home.path / "ledger.db")
    if not warm:
        home.log(trial.id).drop_cache()

    for _ in range(2):
        with pytest.raises(CannotRandomize, match=abandoned):
            run(trial, 1, start=3)
        trial.record_outcomes("P1", {"response": 1})
    assert trial.randomize("P1", site="main").arm == trial.replay("P1").arm
    with pytest.raises(Conflict, match="recover"):
        trial.resume("Impatient")
    with pytest.raises(Conflict, match="abandoned head is"):
        trial.recover("unknown", "Disk failure", lost)
    with pytest.raises(Conflict, match="2 of them would still be lacking"):
        trial.recover(abandoned, "Disk failure")

    trial.recover(abandoned, "Disk failure", lost)
    assert run(trial, 3, start=3)[:2] == arms
    assert trial.replay("P5").link != used
    kinds = [headline.kind for headline in assert_sound(home, trial).headlines]
    assert sorted(kinds) == ["chain", "checkpoint", "halt", "manual", "manual", "restore"]
    assert [finding.kind for finding in trial.audit(Anchors(kept=[kept])).findings] == ["checkpoint"]


def test_a_database_that_went_another_way_is_caught_even_when_it_is_longer(home, tmp_path):
    trial = home.start_trial(design())
    shutil.copytree(home.path, tmp_path / "fork")
    run(trial, 1)
    with equipoise.open_home(tmp_path / "fork") as fork:
        run(fork.trial("thompson"), 5, start=11)
    shutil.copyfile(tmp_path / "fork" / "ledger.db", home.path / "ledger.db")
    with pytest.raises(CannotRandomize, match="restored or replaced"):
        run(trial, 1, start=2)


def test_a_trial_that_the_database_has_lost_cannot_start_again(home, tmp_path):
    shutil.copy(home.path / "ledger.db", tmp_path / "old.db")
    run(home.start_trial(design()), 1)
    shutil.copyfile(tmp_path / "old.db", home.path / "ledger.db")
    with pytest.raises(Conflict, match="was restored"):
        home.start_trial(design())


def test_a_backup_halts_in_any_home_and_gives_out_no_number_twice(home, tmp_path, database_url):
    trial = home.start_trial(design(masking="pharmacist"))
    run(trial, 2)
    file = backup(home, tmp_path / "backup.db")
    given = [trial.randomize(f"P{i}", site="main").number for i in (3, 4)]
    restore(file, database_url)
    with equipoise.open_home(tmp_path / "new", database_url=database_url) as new:
        assert not (new.path / "key").exists()
        shutil.copy(home.path / "key", new.path)
        restored = new.trial("thompson")
        with pytest.raises(CannotRandomize, match="is a backup"):
            run(restored, 1, start=5)
        restored.recover("unknown", "Fire")
        assert restored.randomize("P5", site="main").number > max(given)
        assert_sound(new, restored)


def test_a_second_node_accepts_a_recovery_only_if_it_covers_what_that_node_saw(tmp_path):
    url = f"sqlite:///{tmp_path / 'shared.db'}"
    with equipoise.open_home(tmp_path / "one", database_url=url) as one:
        first = one.start_trial(design())
        shutil.copy(tmp_path / "shared.db", tmp_path / "old.db")
        shutil.copytree(one.path, tmp_path / "two")
        with equipoise.open_home(tmp_path / "two", database_url=url) as two:
            second = two.trial("thompson")
            run(first, 1)
            earlier, lost_first = head(one, first), lost_file(first, ["P1"])
            run(second, 1, start=2)
            later, lost = head(two, second), lost_file(second, ["P1", "P2"])
            shutil.copyfile(tmp_path / "old.db", tmp_path / "shared.db")
            one.log("thompson").drop_cache()
            first.recover(earlier, "Restored", lost_first)
            with pytest.raises(CannotRandomize, match=later):
                run(second, 1, start=3)
            second.recover(later, "One more was lost", lost)
            run(first, 1, start=3)
            run(second, 1, start=4)
            assert assert_sound(one, first).manual == 2


def test_a_broken_chain_halts_until_a_signed_resume_and_emergencies_still_work(home):
    trial = home.start_trial(design(masking="pharmacist"))
    run(trial, 2, lambda *_: {"response": 1})
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = body || ' ' WHERE seq = 4")
    home.log(trial.id).drop_cache()
    with pytest.raises(CannotRandomize, match="halted"):
        run(trial, 1, start=3)
    assert trial.unblind("P1", "Anaphylaxis").arm in "AB"
    trial.resume("Only a space was added")
    home.log(trial.id).drop_cache()
    run(trial, 1, start=3)
    assert [finding.seq for finding in trial.audit().findings] == [4]


@pytest.mark.parametrize("content", [None, "not a key", "ab" * 32])
def test_without_the_right_key_nothing_is_drawn_and_everything_still_reads(home, content):
    trial = home.start_trial(design())
    first = trial.randomize("P1", site="main")
    key, right = home.path / "key", (home.path / "key").read_text()
    assert key.stat().st_mode & 0o777 == 0o600
    key.unlink()
    if content:
        key.write_text(content)
    with pytest.raises(CannotRandomize, match="trial rekey"):
        run(trial, 1, start=2)
    assert (trial.randomize("P1", site="main"), trial.audit().events) == (first, 3)
    key.write_text(right)
    run(trial, 1, start=2)


def test_a_lost_key_is_a_finding_until_the_inspector_has_the_new_fingerprint(home):
    trial = home.start_trial(design())
    run(trial, 1)
    trial.checkpoint()
    (home.path / "key").unlink()
    trial.rekey("The disk died")
    run(trial, 1, start=2)
    trial.checkpoint()
    audit = trial.audit()
    assert [finding.kind for finding in audit.findings] == ["key"]
    assert not trial.audit(Anchors(fingerprints=audit.fingerprints[:1])).ok
    assert trial.audit(Anchors(fingerprints=audit.fingerprints[1:])).ok


def test_a_rotation_is_signed_by_the_old_key_and_keeps_the_chain(home):
    trial = home.start_trial(design())
    run(trial, 1)
    old = trial.checkpoint()
    assert home.rotate_key("Yearly") == ["thompson"]
    run(trial, 1, start=2)
    assert trial.checkpoint().public_key != old.public_key
    audit = assert_sound(home, trial)
    assert ([headline.kind for headline in audit.headlines], audit.checkpoints) == (["key"], 2)
    trial.rekey("The key was exposed")
    run(trial, 1, start=3)
    assert [headline.kind for headline in assert_sound(home, trial).headlines] == ["key", "key", "chain"]


def test_a_head_from_another_node_must_bring_its_count_of_assignments(home, tmp_path):
    trial = home.start_trial(design())
    shutil.copy(home.path / "ledger.db", tmp_path / "old.db")
    run(trial, 1)
    lost = lost_file(trial, ["P1"])
    shutil.copyfile(tmp_path / "old.db", home.path / "ledger.db")
    later = "9:" + "ab" * 32
    with pytest.raises(Refused, match="add its number of assignments"):
        trial.recover(later, "Restored", lost)
    with pytest.raises(Conflict, match="1 of them would still be lacking"):
        trial.recover(f"{later}:2", "Restored", lost)
    assert "abandoned head" not in trial.progress().halted


def test_an_entry_by_hand_during_the_halt_takes_no_lost_number_and_hides_no_lost_participant(home, tmp_path, clock):
    trial = home.start_trial(design(masking="pharmacist"))
    shutil.copy(home.path / "ledger.db", tmp_path / "old.db")
    run(trial, 2)
    rows = [
        (d.participant, d.site, d.arm, d.randomized_at.isoformat(), d.number) for d in map(trial.look_up, ["P2", "P1"])
    ]
    header = ("participant", "site", "arm", "randomized_at", "number")
    abandoned, one, both = head(home, trial), csv(header, rows[0]), csv(header, *rows)
    shutil.copyfile(tmp_path / "old.db", home.path / "ledger.db")
    with pytest.raises(Refused, match="number that was given is needed"):
        trial.enter_manual("outage", "main", "A", randomized_at=clock(), reason="Outage")
    trial.enter_manual("outage", "main", "A", randomized_at=clock(), reason="Outage", number="BY-HAND-1")
    with pytest.raises(Conflict, match="1 of them would still be lacking"):
        trial.recover(abandoned, "Restored", one)
    trial.recover(abandoned, "Restored", both)
    assert [trial.look_up(number).participant for number in ("R-0001", "R-0002")] == ["P1", "P2"]


def test_a_lost_event_needs_a_recovery_so_that_nobody_is_drawn_twice_and_no_ticket_is_reused(home):
    trial = home.start_trial(design(allocation={"update_every": 100}))
    arms, lost = run(trial, 4), lost_file(trial, ["P2"])
    used = {trial.replay(f"P{number}").link for number in range(1, 5)}
    behind_the_guards(home.path / "ledger.db", "DELETE FROM events WHERE seq = 4")
    assert not run_nightly(home, force=True).ok
    trial.resume("Reviewed")
    with pytest.raises(CannotRandomize, match="An event is lost"):
        run(trial, 1, start=2)
    with pytest.raises(Conflict, match="1 of them would still be lacking"):
        trial.recover("unknown", "A row was deleted")
    trial.recover("unknown", "A row was deleted", lost)
    assert run(trial, 5)[:4] == arms
    assert trial.replay("P5").link not in used
    assert run_nightly(home, force=True).ok


def test_a_cut_tail_that_only_a_checkpoint_shows_is_a_restore(home):
    trial = home.start_trial(design())
    run(trial, 2)
    trial.checkpoint()
    abandoned, lost = head(home, trial), lost_file(trial, ["P2"])
    behind_the_guards(home.path / "ledger.db", "DELETE FROM events WHERE seq > 3")
    (home.path / "heads" / "thompson").unlink()
    home.log(trial.id).drop_cache()
    assert not run_nightly(home, force=True).ok
    trial.recover(abandoned, "Restored", lost)
    run(trial, 1, start=3)
    assert run_nightly(home, force=True).ok


def test_a_damaged_assignment_comes_with_a_warning_and_signing_for_it_excuses_no_other_change(home):
    trial = home.start_trial(design(masking="pharmacist"))
    run(trial, 2)
    for edit in (" ", "  "):
        behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = body || ? WHERE seq = 3", [edit])
        assert not run_nightly(home, force=True).ok
        trial.resume("Reviewed")
    assert "may be wrong" in trial.unblind("P1", "Anaphylaxis").warning
    assert (bool(trial.look_up("P1").warning), trial.look_up("P2").warning) == (True, None)


def test_a_recovery_needs_the_trials_own_key(home, tmp_path):
    home.start_trial(design())
    file = backup(home, tmp_path / "backup.db")
    with equipoise.open_home(tmp_path / "new") as new:
        restore(file, f"sqlite:///{new.path / 'ledger.db'}")
        with pytest.raises(Conflict, match="not the trial's"):
            new.trial("thompson").recover("unknown", "Fire")


def test_rekeying_several_trials_makes_one_new_key(home):
    trials = [home.start_trial(design(id=name)) for name in ("one", "two")]
    for trial in trials:
        trial.rekey("The key was exposed")
    assert len({trial.audit().fingerprints[-1] for trial in trials}) == 1
    assert len(home.keys.keyring().keys) == 2


def test_a_log_that_has_lost_an_event_is_backed_up_and_restored_as_it_is(home, tmp_path, database_url):
    trial = home.start_trial(design())
    run(trial, 2, lambda *_: {"response": 1})
    behind_the_guards(home.path / "ledger.db", "DELETE FROM events WHERE stream = 'trial/thompson' AND seq = 4")
    restore(backup(home, tmp_path / "backup.db"), database_url)
    with equipoise.open_home(tmp_path / "new", database_url=database_url) as new:
        assert records(new, trial)[:-1] == records(home, trial)
