"""The masking routes, an emergency unblinding, and a backup with its restore."""

import shutil
from collections.abc import Iterator

from equipoise.design import Design
from equipoise.service.store import backups
from equipoise.validation import made_up, reference
from equipoise.validation.rehearsal import answer_to, audit_check, rehearse, scratch_home, variant
from equipoise.validation.results import Check, same

MASKING = (
    "A participant is randomized by site staff under each masking route, the design's own first. What each role is "
    "told is compared with the arm in the database and with the list of kits that was supplied."
)
RESTORING = (
    "The database is backed up, and restored into a new home. The restored trial must refuse to randomize until it "
    "has been recovered, and must then give the same answers as before."
)


def masking_routes(design: Design) -> Iterator[Check]:
    for route in dict.fromkeys([design.masking, "open", "pharmacist", "kit"]):
        yield from _route(variant(design, masking=route), f"Masking by {route}" if route != "open" else "No masking")


def _route(design: Design, label: str) -> Iterator[Check]:
    case = made_up.cases_of(design)[0]
    with rehearse(design) as rehearsal:
        rehearsal.supply_kits([case])
        site, pharmacist = rehearsal.acting_as("site"), rehearsal.acting_as("pharmacist")
        answer = site.randomize("P1", *case)
        logged = rehearsal.new_events()[-1]
        arm = logged["arm"]
        yield same(f"{label}: the arm that the site is told", arm if design.masking == "open" else None, answer.arm)
        yield same(f"{label}: the receipt when asked again", answer.receipt, site.randomize("P1", *case).receipt)
        yield same(f"{label}: the site asks for results", "refused", answer_to(site.status))
        if design.masking == "pharmacist":
            yield same(f"{label}: the arm of {answer.number}", arm, pharmacist.look_up(answer.number or "").arm)
            yield same(f"{label}: the site asks for that arm", "refused", answer_to(lambda: site.look_up("P1")))
        if design.masking == "kit":
            shelf = sorted(code for code, place in rehearsal.kits.items() if place == (arm, case.site))
            due = shelf[reference.ticket(logged["draw"]["link"], "kit") % len(shelf)]
            yield same(f"{label}: the kit that the ticket chooses from the arm's shelf", due, answer.kit)
            spare = site.replace_kit("P1", "Validation").kit
            yield same(f"{label}: a replacement is another kit from that shelf", True, spare in set(shelf) - {due})
        if design.masking != "open":
            yield same(f"{label}: an emergency unblinding", arm, site.unblind("P1", "Validation").arm)
            types = [data["type"] for data in rehearsal.new_events()]
            yield same(f"{label}: the unblinding is logged", True, "ParticipantUnblinded" in types)
        yield audit_check(rehearsal.trial)


def backup_and_restore(design: Design) -> Iterator[Check]:
    case = made_up.cases_of(design)[0]
    with rehearse(variant(design)) as rehearsal:
        rehearsal.supply_kits([case])
        first = rehearsal.trial.randomize("P1", *case)
        stream, folder = f"trial/{design.id}", rehearsal.home.path.with_name("restored")
        head = rehearsal.home.ledger.head(stream)
        copy = backups.backup(rehearsal.home, folder.with_name("backup.db"))
        folder.mkdir()
        shutil.copy(rehearsal.home.path / "key", folder)
        backups.restore(copy, f"sqlite:///{folder / 'ledger.db'}")
        with scratch_home(folder) as home:
            trial = home.trial(design.id)
            restored = next(home.ledger.read(stream, head.seq - 1))[2]
            yield same("The hash of the last event that was backed up", head.hash, restored)
            yield same("A new participant, before recovery", "refused", answer_to(lambda: trial.randomize("P2", *case)))
            trial.recover(f"{head.seq}:{head.hash}:1", "Validation")
            yield same("The first participant's receipt", first.receipt, trial.randomize("P1", *case).receipt)
            yield same("A new participant, after recovery", "answered", answer_to(lambda: trial.randomize("P2", *case)))
            yield audit_check(trial)
