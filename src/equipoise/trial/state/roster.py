"""The participants of a trial, and what makes two ids the same."""

import re
from collections.abc import Iterator, Mapping
from copy import copy
from datetime import UTC, datetime

from msgspec import Struct

from equipoise.design import Value
from equipoise.errors import NotFound, Refused
from equipoise.trial.state.arms import ArmSet
from equipoise.trial.text import folded

LONG_AGO = datetime.min.replace(tzinfo=UTC)
"""The start of follow-up for an imported participant with no date, whose follow-up is complete."""

_without_zeros = re.compile(r"0(?<![0-9]0)0*(?=[0-9])").sub


class Participant(Struct, gc=False):
    """`strata` and `kit` are as randomized. `available` holds the arms that they could have had.

    Its mappings are replaced, and never changed in place.
    """

    id: str
    seq: int
    site: str
    arm: int
    available: ArmSet
    source: str
    since: datetime
    strata: Mapping[str, str]
    eligible: ArmSet | None
    number: str | None
    kit: str | None
    values: dict[str, Value | None]
    flags: tuple[str, ...] = ()
    corrected_strata: Mapping[str, str] | None = None
    replacement_kit: str | None = None

    @property
    def counts(self) -> bool:
        """Withdrawals and errors are analysed as randomized. Only a duplicate does not count."""
        return "duplicate" not in self.flags

    @property
    def randomized_at(self) -> datetime | None:
        return None if self.since == LONG_AGO else self.since


def normalized_id(participant: str) -> str:
    """What is left of a clean id without letter case and leading zeros."""
    return _without_zeros("", participant.casefold())


class Roster:
    """Everyone, in the order of their assignments."""

    def __init__(self) -> None:
        self._by_likeness: dict[str, Participant] = {}

    def __len__(self) -> int:
        return len(self._by_likeness)

    def __iter__(self) -> Iterator[Participant]:
        return iter(self._by_likeness.values())

    def __getitem__(self, logged_id: str) -> Participant:
        return self._by_likeness[normalized_id(logged_id)]

    def copy(self) -> "Roster":
        twin = Roster()
        twin._by_likeness = {key: copy(participant) for key, participant in self._by_likeness.items()}
        return twin

    def add(self, participant: Participant) -> None:
        if self._by_likeness.setdefault(normalized_id(participant.id), participant) is not participant:
            raise ValueError("the participant was randomized before")

    def find(self, given: str) -> Participant | None:
        return self._by_likeness.get(normalized_id(folded(given)))

    def known(self, given: str) -> Participant:
        """The participant whom a user means."""
        found = self.find(given)
        if found is None:
            raise unknown_participant(given)
        if folded(found.id) != folded(given):
            raise NotFound(
                f"Participant {given!r} is unknown, but {found.id!r} exists: "
                "a spreadsheet probably dropped or added leading zeros."
            )
        return found

    def earlier(self, clean_id: str) -> Participant | None:
        """The earlier assignment of someone about to be enrolled, if there is one."""
        found = self.find(clean_id)
        if found and found.id.casefold() != clean_id.casefold():
            raise likely_duplicate(clean_id)
        return found


def unknown_participant(given: str) -> NotFound:
    return NotFound(f"Unknown participant {given!r:.70}.")


def likely_duplicate(given: str) -> Refused:
    return Refused(f"Participant {given!r} differs from another id only in leading zeros: a likely duplicate.")
