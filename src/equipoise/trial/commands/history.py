"""Commands for assignments that were not drawn here: a trial's earlier history, and those made by hand."""

import secrets
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from equipoise.errors import Conflict, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import checked_strata, known_site, refuse_rows, require_unlocked
from equipoise.trial.commands.outcomes import Sheet
from equipoise.trial.commands.randomizing import next_number
from equipoise.trial.requests import HistoryRow, Rows
from equipoise.trial.state.roster import LONG_AGO, Participant, likely_duplicate, normalized_id
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, clean_reason, folded, one_of

Source = Literal["imported", "manual"]

CLOCK_SLACK = timedelta(days=1)
"""A date without a time or zone can seem to lie this far ahead."""


def planned_history(state: TrialState, now: datetime, rows: Rows[HistoryRow]) -> list[ev.TrialFact]:
    """What importing the rows would store. Refuses them all if any is bad."""
    planned = planned_assignments(state, now, rows, "imported", None)
    new = sum(isinstance(fact, ev.ParticipantRandomized) for fact in planned)
    if new and state.drawn:
        raise Conflict("History can be imported only before the first draw.")
    if new and state.enrolled + new > state.design.max_participants:
        raise Conflict(
            f"That makes {state.enrolled + new:,} participants, "
            f"and max_participants is {state.design.max_participants:,}."
        )
    return planned


def enter_manual(state: TrialState, now: datetime, row: HistoryRow, reason: str) -> Iterator[ev.TrialFact]:
    """An assignment that was made by hand during an outage. It happened, so no limit or pause refuses it."""
    if fact := _Batch(state, now, "manual", clean_reason(reason)).assignment(row):
        require_unlocked(state)
        yield fact


def planned_assignments(
    state: TrialState, now: datetime, rows: Rows[HistoryRow], source: Source, reason: str | None
) -> list[ev.TrialFact]:
    """New sites, then the assignments in order of time, then their outcomes."""
    problems = list(rows.problems)
    batch, sheet = _Batch(state, now, source, reason), Sheet(state.design, problems)
    assignments = []
    for row in rows.rows:
        participant = None
        try:
            if fact := batch.assignment(row):
                assignments.append(fact)
            participant = batch.spelling(row.participant)
        except Refused as refusal:
            problems.append((row.line, refusal.message))
        sheet.read(participant, row.line, row.values)
    outcomes = sheet.changes(state, reason)
    refuse_rows(problems)
    if assignments or outcomes:
        require_unlocked(state)
    assignments.sort(key=lambda fact: fact.randomized_at or LONG_AGO)
    return [*(ev.SiteAdded(site) for site in batch.new_sites.values()), *assignments, *outcomes]


class _Batch:
    """Checks each row against the trial and against the rows before it."""

    def __init__(self, state: TrialState, now: datetime, source: Source, reason: str | None) -> None:
        self._state, self._now, self._source, self._reason = state, now, source, reason
        self.new_sites: dict[str, str] = {}
        self._new: dict[str, tuple[int, ev.ParticipantRandomized]] = {}
        self._codes: set[str] = set()

    def spelling(self, participant: str) -> str:
        known = self._state.roster.find(participant)
        return known.id if known else self._new[normalized_id(folded(participant))][1].participant

    def assignment(self, row: HistoryRow) -> ev.ParticipantRandomized | None:
        """None for a row that repeats what is known."""
        state, design = self._state, self._state.design
        participant = clean_name("participant id", row.participant)
        site, arm = self._site(row.site), one_of("arm", row.arm, design.arms)
        strata, at = checked_strata(design, row.strata), self._time(row.randomized_at)
        eligible = row.eligible and [one_of("arm", name, design.arms) for name in row.eligible]
        if eligible and arm not in eligible:
            raise Refused(f"The arm {arm} is not among the participant's eligible arms.")
        if earlier := state.roster.earlier(participant):
            self._require_same(earlier, site, arm, strata, at)
            return None
        if seen := self._new.get(normalized_id(participant)):
            line, first = seen
            if first.participant.casefold() != participant.casefold():
                raise likely_duplicate(participant)
            if (first.site, first.arm, first.strata, first.randomized_at) != (site, arm, strata, at):
                raise Refused(f"The assignment of {participant!r} contradicts line {line}.")
            return None
        fact = ev.ParticipantRandomized(
            participant,
            site,
            arm,
            self._source,
            strata,
            eligible=[name for name in design.arms if name in eligible]
            if eligible and set(eligible) != set(design.arms)
            else None,
            number=self._number(row.number) if design.masking == "pharmacist" else None,
            kit=self._kit(row.kit, site, arm) if design.masking == "kit" else None,
            randomized_at=at,
            reason=self._reason,
            nonce=secrets.token_hex(16),
        )
        self._new[normalized_id(participant)] = row.line, fact
        return fact

    def _require_same(
        self, earlier: Participant, site: str, arm: str, strata: dict[str, str], at: datetime | None
    ) -> None:
        same_time = at is None or earlier.source == "drawn" or at == earlier.since
        if (earlier.site, self._state.design.arms[earlier.arm], earlier.strata) != (
            site,
            arm,
            strata,
        ) or not same_time:
            raise Conflict(f"Participant {earlier.id!r} is already randomized, with other details.")

    def _site(self, given: str) -> str:
        if self._source == "manual" or folded(given) in self._state.sites:
            return known_site(self._state, given)
        return self.new_sites.setdefault(folded(given), clean_name("site", given))

    def _time(self, at: datetime | None) -> datetime | None:
        if at is None:
            if self._source == "manual":
                raise Refused("The time of the assignment, randomized_at, is needed.")
            return None
        if at.tzinfo is None:
            raise Refused("randomized_at needs a time zone.")
        if at > self._now + CLOCK_SLACK or at.year < 1900:
            raise Refused(f"randomized_at, {at.date()}, is in the future or before 1900.")
        if self._source == "manual" and at < self._state.started.at - CLOCK_SLACK:
            raise Refused(f"randomized_at, {at.date()}, is before the trial started. Earlier ones are its history.")
        return at.astimezone(UTC)

    def _number(self, given: str | None) -> str:
        if given is None:
            return self._claim(next_number(self._state, len(self._new), self._codes))
        if folded(given) in self._state.by_number:
            raise Refused(f"The randomization number {given!r} is already in use.")
        return self._claim(clean_name("randomization number", given))

    def _kit(self, given: str | None, site: str, arm: str) -> str | None:
        stock = self._state.stock
        kit = stock.find(given) if given else None
        if kit is None and self._source == "imported":
            return given and self._claim(clean_name("kit code", given))
        if kit is None or (kit.site, kit.arm) != (site, arm) or kit.code in stock.gone:
            raise Refused(
                "The code of the kit that was given is needed, and it must be in stock for that site and arm."
            )
        return self._claim(kit.code)

    def _claim(self, code: str) -> str:
        if folded(code) in self._codes:
            raise Refused(f"{code!r} is given to two participants.")
        self._codes.add(folded(code))
        return code
