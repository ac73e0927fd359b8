"""No kit or number is given twice, whatever a restore has lost or a fault has damaged."""

import random
import re
import shutil
from contextlib import ExitStack, suppress
from datetime import timedelta

import pytest

import equipoise
from equipoise.errors import CannotRandomize, Conflict, Refused
from tests.trials import assert_sound, behind_the_guards, csv, design, records, refusal, run

KITS = csv(("code", "arm", "site"), *((f"K{i}", "AB"[i % 2], "main") for i in range(20)))


class Installation:
    """A home with one trial, whose database can be backed up and put back."""

    def __init__(self, folder, clock, stack):
        self._folder, self._clock, self._stack = folder, clock, stack
        self.database = folder / "home" / "ledger.db"
        self.open()

    def open(self):
        self.home = self._stack.enter_context(equipoise.open_home(self._folder / "home", clock=self._clock))

    @property
    def trial(self):
        return self.home.trial("thompson")

    def back_up(self):
        shutil.copy(self.database, self._folder / "backup.db")

    def restore(self):
        """Gives the abandoned head."""
        seq, _, digest = records(self.home, self.trial)[-1]
        abandoned = f"{seq}:{digest}:{self.trial.progress().participants}"
        self.restart(lambda: shutil.copy(self._folder / "backup.db", self.database))
        return abandoned

    def restart(self, meanwhile):
        self._stack.close()
        meanwhile()
        self.open()
        with suppress(CannotRandomize):
            self.trial.randomize("refused", "main")
        assert self.trial.progress().halted

    def shelf(self):
        return sorted(code for shelf in self.trial.kit_stock() for code in shelf.codes)


@pytest.fixture
def site(tmp_path, clock):
    with ExitStack() as stack:
        yield Installation(tmp_path, clock, stack)


@pytest.fixture
def stocked(site):
    site.home.start_trial(design(masking="kit")).import_kits(KITS)
    run(site.trial, 1)
    site.back_up()
    return site


def lost_row(trial, participant):
    found = trial.look_up(participant)
    return participant, "main", found.arm, found.randomized_at.isoformat(), found.kit or found.number


def test_no_kit_is_given_during_a_halt_and_a_complete_recovery_needs_no_count(stocked):
    run(stocked.trial, 1, lambda *_: {"response": 1}, start=2)
    lost = csv(("participant", "site", "arm", "randomized_at", "kit"), lost_row(stocked.trial, "P2"))
    shelf = stocked.shelf()
    abandoned = stocked.restore()
    assert refusal(stocked.trial.replace_kit, "P1", "Broken")[0] == "halted"
    stocked.trial.recover(abandoned, "Disk", lost)
    assert stocked.shelf() == shelf
    run(stocked.trial, 1, start=3)
    assert_sound(stocked.home, stocked.trial)


def test_a_lost_replacement_stops_the_site_until_its_shelf_is_counted(stocked):
    given = stocked.trial.replace_kit("P1", "Broken").kit
    shelf = stocked.shelf()
    abandoned = stocked.restore()
    trial = stocked.trial
    trial.retire_kits([shelf.pop()], "damaged")  # which must not pass for the lost event
    trial.recover(abandoned, "Disk")
    with pytest.raises(CannotRandomize, match="counted"):
        run(trial, 1, start=2)
    assert refusal(trial.replace_kit, "P1", "Broken again")[0] == "no_kit"
    assert refusal(trial.count_kits, "main", [*shelf, "K99"]) == ("unknown_kit", "codes")
    trial.count_kits("main", shelf[1:])
    assert stocked.shelf() == shelf[1:]
    trial.count_kits("main", shelf)
    assert stocked.shelf() == shelf
    trial.replace_kit("P1", "Given before the restore", kit=given)
    assert trial.participant("P1").kit == given
    run(trial, 1, start=2)
    assert_sound(stocked.home, trial)


def test_a_lost_replacement_that_is_entered_during_the_halt_needs_no_count(stocked):
    given = stocked.trial.replace_kit("P1", "Broken").kit
    abandoned = stocked.restore()
    stocked.trial.replace_kit("P1", "Given before the restore", kit=given)
    stocked.trial.recover(abandoned, "Disk")
    assert given not in stocked.shelf()
    run(stocked.trial, 1, start=2)
    assert_sound(stocked.home, stocked.trial)


def test_no_number_is_issued_twice_when_the_same_backup_is_restored_again(site):
    site.home.start_trial(design(masking="pharmacist"))
    site.back_up()
    numbers = []
    for attempt in range(3):
        numbers.append(site.trial.randomize(f"P{attempt}", "main").number)
        unnumbered = csv(("participant", "site", "arm", "randomized_at"), lost_row(site.trial, f"P{attempt}")[:4])
        abandoned = site.restore()
        with pytest.raises(Refused, match="number that was given is needed"):
            site.trial.recover(abandoned, "Disk", unnumbered)
        site.trial.recover(abandoned, "Disk", incomplete=True)
    assert len(set(numbers)) == 3
    number = site.trial.randomize("P3", "main").number
    assert re.fullmatch(r"R(-[1-9][0-9]{2}){3}-0001", number)
    for heard in (number.replace("-", " "), number.replace("-", "").lower()):
        assert site.trial.look_up(heard).participant == "P3"
    assert_sound(site.home, site.trial)


def test_the_kits_of_a_damaged_list_are_not_given_until_it_is_imported_again(stocked):
    shelf = stocked.shelf()
    change = """UPDATE events SET body = replace(body, ?, ?) WHERE seq = 2 AND stream = 'trial/thompson'"""
    arm, other = ("A", "B") if int(shelf[0][1:]) % 2 == 0 else ("B", "A")
    swapped = f'"{shelf[0]}","{arm}"', f'"{shelf[0]}","{other}"'
    stocked.restart(lambda: behind_the_guards(stocked.database, change, swapped))
    trial = stocked.trial
    trial.resume("Reviewed")
    assert stocked.shelf() == []
    trial.import_kits(KITS)
    trial.count_kits("main", shelf)
    assert stocked.shelf() == shelf
    assert shelf[0] in trial.kit_stock()["AB".index(arm)].codes
    run(trial, 1, start=2)


def test_a_participant_whose_assignment_is_damaged_gets_only_a_kit_that_a_pharmacist_names(stocked):
    arm, shelf = stocked.trial.look_up("P1").arm, stocked.shelf()
    change = "UPDATE events SET body = replace(body, '\"python\"', '\"pithon\"') WHERE body LIKE '%\"drawn\"%'"
    stocked.restart(lambda: behind_the_guards(stocked.database, change))
    trial = stocked.trial
    trial.resume("Reviewed")
    trial.count_kits("main", shelf)
    assert refusal(trial.replace_kit, "P1", "Broken")[0] == "doubtful_arm"
    named = trial.kit_stock()["AB".index(arm)].codes[0]
    assert trial.replace_kit("P1", "Arm confirmed", kit=named).kit == named


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.campaign) for seed in range(1, 40))])
def test_no_run_of_work_and_restores_gives_out_a_box_that_is_not_on_the_shelf_and_in_date(site, clock, seed):
    """The real shelf is kept here, and no restore puts a box back on it."""
    chance, start = random.Random(seed), clock().date()
    boxes = {f"K{i}": ("AB"[i % 2], start + timedelta(days=chance.randrange(5, 200))) for i in range(80)}
    listed = csv(("code", "arm", "site", "expiry"), *((code, arm, "main", day) for code, (arm, day) in boxes.items()))
    site.home.start_trial(design(masking="kit")).import_kits(listed)
    site.back_up()
    shelf, people, given = set(boxes), {}, 0

    def take(participant, code):
        arm, expiry = boxes[code]
        shelf.remove(code)
        assert expiry >= clock().date()
        assert site.trial.look_up(participant).arm == arm

    for step in range(80):
        trial, action = (
            site.trial,
            chance.choices(["draw", "replace", "break", "wait", "back up", "restore", "count"], [8, 3, 1, 2, 1, 1, 2])[
                0
            ],
        )
        with suppress(Conflict):
            if action == "draw":
                take(f"P{step}", trial.randomize(f"P{step}", "main").kit)
                people[f"P{step}"], given = lost_row(trial, f"P{step}"), given + 1
            elif action == "replace" and people:
                participant = chance.choice(sorted(people))
                take(participant, trial.replace_kit(participant, "Broken").kit)
        if action == "break":
            shelf.remove(code := chance.choice(sorted(shelf)))
            trial.retire_kits([code], "damaged")
        elif action == "wait":
            clock.advance(days=chance.randrange(1, 10))
        elif action == "back up":
            site.back_up()
        elif action == "count":
            trial.count_kits("main", sorted(shelf))
        elif action == "restore":
            trial.add_site(f"site {step}")  # so that the restore loses something
            abandoned = site.restore()
            lost = csv(("participant", "site", "arm", "randomized_at", "kit"), *people.values())
            site.trial.recover(abandoned, "Disk", lost if people else None)
    assert given > 5
    assert_sound(site.home, site.trial)
