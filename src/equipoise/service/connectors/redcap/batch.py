"""A batch of REDCap records beside the trial's participants, and what is found wrong with them."""

from collections.abc import Sequence
from copy import copy

from equipoise.errors import Refused
from equipoise.service.connectors.redcap.mapping import Place
from equipoise.service.connectors.redcap.records import Record, Records
from equipoise.service.connectors.redcap.store import Kind, Problem, Store
from equipoise.service.store.trial_log import TrialLog
from equipoise.trial.commands.guards import checked_strata
from equipoise.trial.state.roster import Participant


class Batch:
    """Some records, with a copy in `participants` of each participant whose id is spelt exactly as a record's name."""

    def __init__(self, log: TrialLog, redcap: Records, store: Store, names: Sequence[str]) -> None:
        self.log, self.redcap, self.mapping = log, redcap, redcap.mapping
        self._store, self.names, self.seen = store, names, store.seen(names)
        self.problems: list[Problem] = []
        self.catch_up()  # before the export, so that nobody who is randomized meanwhile seems to be absent
        self.records = redcap.read(names)

    def catch_up(self) -> None:
        """Read the design, the sites and the batch's participants from the trial's present state."""
        with self.log.current() as state:
            self.design, self._sites = state.design, state.sites.copy()
            found = {name: state.roster.find(name) for name in self.names}
            self.participants: dict[str, Participant] = {n: copy(p) for n, p in found.items() if p and p.id == n}
            self.doubtful = {name for name, each in self.participants.items() if state.is_doubtful(each.seq)}

    def read_again(self, names: Sequence[str]) -> None:
        for name in names:
            self.records.pop(name, None)
        self.records |= self.redcap.read(names)

    def report(self, name: str, kind: Kind, message: str) -> None:
        self.problems.append(Problem(name, kind, message))

    def save(self, names: Sequence[str]) -> None:
        """Store what is known of these records, with their problems."""
        self._store.save({name: self.seen[name] for name in names}, self.problems)

    def present_site(self, participant: Participant) -> str | None:
        return self._sites.find(self.mapping.transfers.get(participant.id, participant.site))

    def site_of(self, record: Record) -> str:
        mapping = self.mapping
        if mapping.site:
            given = required(record, mapping.site)
        elif not mapping.groups:
            return next(iter(self._sites.values()))
        elif not record.group:
            raise Refused("The record is in no data access group. Assign it to its site's group.")
        elif not (given := mapping.groups.get(record.project.groups.get(record.group, ""), "")):
            raise Refused(f"The data access group {record.group} is not in the mapping. Ask the trial's coordinator.")
        if (site := self._sites.find(given)) is None:
            raise Refused(f"The trial has no site {given!r:.70}. Ask the trial's coordinator.")
        return site

    def strata_of(self, record: Record) -> dict[str, str]:
        return checked_strata(self.design, {name: required(record, at) for name, at in self.mapping.strata.items()})


def required(record: Record, place: Place) -> str:
    """The field's text. It is refused if it is empty or missing, or if its form is not complete."""
    entry = record.entry(place)
    if not entry.text or entry.is_missing:
        raise Refused(f"The field {place.field} has no value. Fill it in, and save its form.")
    if not entry.is_complete:
        raise Refused(f"The form {record.project.fields[place.field].form} is not marked Complete.")
    return entry.text
