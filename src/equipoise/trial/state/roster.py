"""The participants of a trial."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime

from msgspec import Struct

from equipoise.design import Value
from equipoise.errors import NotFound
from equipoise.trial.names import Names, without_zeros
from equipoise.trial.state.arms import ArmSet

LONG_AGO = datetime.min.replace(tzinfo=UTC)
"""The start of follow-up for an imported participant with no date, whose follow-up is complete."""


class Participant(Struct, gc=False):
    """One participant's record. `strata` and `kit` are as randomized, and `covariates` are as known now.

    `available` holds the arms that they could have had, and `since` is when their follow-up began. `history` has the
    seq of each later event about them. The mappings are shared, so they are replaced and never changed in place.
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
    same_as: str | None = None
    corrected_strata: Mapping[str, str] | None = None
    replacement_kit: str | None = None
    covariates: Mapping[str, float] = {}
    first_covariates: Mapping[str, float] = {}
    history: tuple[int, ...] = ()

    @property
    def revision(self) -> int:
        """Changes whenever the record does. Unlike a seq, it tells blinded staff nothing of the trial's looks."""
        return len(self.history)

    @property
    def counts(self) -> bool:
        """Whether the participant is analysed. Withdrawals and errors are, and only duplicates are not."""
        return "duplicate" not in self.flags

    @property
    def randomized_at(self) -> datetime | None:
        return None if self.since == LONG_AGO else self.since


class Roster:
    """Everyone, in the order of their assignments."""

    def __init__(self) -> None:
        self.by_id = Names[Participant]()

    def __len__(self) -> int:
        return len(self.by_id)

    def __iter__(self) -> Iterator[Participant]:
        return iter(self.by_id.values())

    def __getitem__(self, logged_id: str) -> Participant:
        return self.by_id[logged_id.casefold()]

    def copy(self) -> "Roster":
        twin = Roster()
        twin.by_id = self.by_id.copy()
        twin.by_id.update({key: copy(participant) for key, participant in self.by_id.items()})
        return twin

    def add(self, participant: Participant) -> None:
        """Raises if another id differs only in case and leading zeros. Log format 1 allowed other likenesses."""
        if self.by_id.add(participant.id, participant):
            others = (other for other in self.by_id.alike(participant.id) if other is not participant)
            if without_zeros(participant.id.casefold()) in (without_zeros(other.id.casefold()) for other in others):
                self.by_id.remove(participant.id)
                raise ValueError("the participant was randomized before")

    def find(self, given: str) -> Participant | None:
        """The participant whose id is spelled so, or else the only one whose id reads the same."""
        return self.by_id.find(given)

    def known(self, given: str, field: str = "participant", at: Callable[[str], bool] = lambda _: True) -> Participant:
        """The participant whom a user means. Someone at a site that `at` rejects is treated as unknown."""
        found = self.find(given)
        if found and at(found.site):
            return found
        alike = [] if found else [other.id for other in self.by_id.alike(given) if at(other.site)]
        if not alike:
            raise unknown_participant(given, field)
        hint = "Give the exact id." if len(alike) > 1 else "A spreadsheet may have dropped or added leading zeros."
        raise NotFound(
            f"Participant {given!r} is unknown, but there is {' and '.join(map(repr, alike))}. {hint}",
            code="inexact_id",
            field=field,
        )


def first_randomized_at(participants: Sequence[Participant]) -> datetime | None:
    """When the trial's periods begin: at its first dated assignment, or at an earlier one that was imported later."""
    dated = [each for each in participants if each.randomized_at]
    return min((each.since for each in dated if each is dated[0] or each.source == "imported"), default=None)


def unknown_participant(given: str, field: str = "participant") -> NotFound:
    return NotFound(f"Unknown participant {given!r:.70}.", field=field)
