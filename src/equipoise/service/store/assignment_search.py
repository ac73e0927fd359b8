"""Finding a participant's assignment in the stored events, for an emergency in which the trial's state is not at hand.

The database picks out the events whose id, number or kit code has the typed digits. Those are then compared by the
same rules as in the state, so every spelling finds the same participant.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

from msgspec import DecodeError
from sqlalchemy import or_

from equipoise.ledger.chain import Record, link_fault
from equipoise.ledger.store import Ledger
from equipoise.service.store.doubt import RECORD_DAMAGED, doubt_from
from equipoise.service.store.search import holding, of_type_beginning, records_where, text_like
from equipoise.trial import events as ev
from equipoise.trial.names import Names, search_key
from equipoise.trial.text import folded

MatchedBy = Literal["id", "number", "kit"]
HaltOrLift = ev.TrialHalted | ev.TrialResumed | ev.TrialRecovered

LONGEST_SEARCH = 1000
"""Far longer than any id, and well within SQLite's limit on a LIKE pattern."""


class StoredAssignment(NamedTuple):
    record: Record
    data: ev.ParticipantRandomized


class AssignmentSearch:
    """A search for the text `given`, which is run when the object is made.

    `found` has the assignment whose id is that text, the one whose number is, and the one whose kit code is, in that
    order. If there is none, `alike` has those whose ids differ from the text only in leading zeros.
    """

    def __init__(self, ledger: Ledger, stream: str, given: str) -> None:
        self._ledger, self._stream, self._given = ledger, stream, given
        self._halts_and_lifts: list[HaltOrLift] = []
        self.alike: list[StoredAssignment] = []
        digits = "%".join(re.findall("[0-9]", given[:LONGEST_SEARCH]))
        self.found = self._search(f"%{digits}%")
        if digits and not self.found:  # the stored digits may be of another script
            self.found = self._search("%")

    def doubt_about(self, assignment: StoredAssignment) -> str | None:
        """The warning for an assignment, from its event's own hash and the halts in the log.

        Damage to other events is not seen until a write has halted the trial for it.
        """
        seq = assignment.record[0]
        before = [(row[0], row[2]) for row in self._ledger.read(self._stream, seq - 2, seq - 1)]
        if not before or link_fault(before[-1], assignment.record):
            return RECORD_DAMAGED
        halts: dict[str, list[str]] = {}
        acknowledged: set[str] = set()
        for data in self._halts_and_lifts:
            if isinstance(data, ev.TrialHalted):
                halts[data.cause] = data.faults
            else:
                acknowledged.update(halts.pop("restore" if isinstance(data, ev.TrialRecovered) else "integrity", ()))
        return doubt_from(acknowledged.union(*halts.values()), acknowledged, seq, restored="restore" in halts)

    def is_masked(self) -> bool:
        """Whether the trial is masked. It is taken to be so if its first event cannot be read."""
        first = _readable(list(self._ledger.read(self._stream, upto=1)))
        return not any(isinstance(data, ev.TrialStarted) and data.design.get("masking") == "open" for _, data in first)

    def _search(self, pattern: str) -> dict[MatchedBy, StoredAssignment]:
        gives_code = holding(type="ParticipantRandomized") | holding(type="KitReplaced")
        has_digits = or_(*(text_like(self._ledger, member, pattern) for member in ("participant", "number", "kit")))
        named = {by: Names[StoredAssignment]() for by in get_args(MatchedBy)}
        self._halts_and_lifts, key = [], _without_any_zero(self._given)

        def is_near(name: str | None) -> bool:
            return name is not None and _without_any_zero(name) == key

        wanted = (gives_code & has_digits) | of_type_beginning("Trial")
        for record, data in _readable(records_where(self._ledger, self._stream, wanted)):
            codes, assignment = {}, None
            if isinstance(data, ev.ParticipantRandomized):
                codes = {"id": data.participant, "number": data.number, "kit": data.kit}
                assignment = StoredAssignment(record, data)
            elif isinstance(data, ev.KitReplaced) and is_near(data.kit):
                codes, assignment = {"kit": data.kit}, assignment_of(self._ledger, self._stream, data.participant)
            elif isinstance(data, HaltOrLift):
                self._halts_and_lifts.append(data)
            for by, name in codes.items():
                if assignment and name and is_near(name) and folded(name) not in named[by]:
                    named[by].add(name, assignment)
        self.alike = named["id"].alike(self._given)
        return {by: found for by, names in named.items() if (found := names.find(self._given))}


def assignment_of(ledger: Ledger, stream: str, participant: str) -> StoredAssignment | None:
    """The event that assigned the participant whose id is spelt exactly so."""
    if len(participant) > LONGEST_SEARCH or re.search("[\ud800-\udfff]", participant):  # no stored id is like this
        return None
    condition = holding(type="ParticipantRandomized", participant=participant)
    for record, data in _readable(records_where(ledger, stream, condition)):
        if isinstance(data, ev.ParticipantRandomized) and data.participant == participant:
            return StoredAssignment(record, data)
    return None


def _readable(records: list[Record]) -> Iterator[tuple[Record, ev.TrialFact]]:
    for record in records:
        with suppress(DecodeError, RecursionError):
            yield record, ev.decode(record[1]).data


def _without_any_zero(name: str) -> str:
    """A cheap key that is the same for any two names that are alike, and so rules out most others."""
    return search_key(folded(name)).replace("0", "")
