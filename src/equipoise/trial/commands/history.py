"""Commands for assignments that were not drawn here: a trial's earlier history, and those made by hand."""

import secrets
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from equipoise.errors import Conflict, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.clock import SKEW
from equipoise.trial.commands.guards import (
    checked_covariates,
    checked_strata,
    known_site,
    refuse_rows,
    require_distinct,
    require_unlocked,
)
from equipoise.trial.commands.outcomes import ImportedValues
from equipoise.trial.commands.randomizing import earlier_assignment, has_covariates, next_number, require_same_details
from equipoise.trial.commands.supply import alike_codes, given_kit
from equipoise.trial.names import Names, reads_the_same
from equipoise.trial.requests import HistoryRow, Rows
from equipoise.trial.state.arms import arm_set
from equipoise.trial.state.roster import LONG_AGO, Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, clean_reason, folded, one_of

Source = Literal["imported", "manual"]

DATE_SLACK = timedelta(days=1)
"""A date without a time or zone can seem to lie this far ahead."""


def planned_history(state: TrialState, now: datetime, rows: Rows[HistoryRow]) -> list[ev.TrialFact]:
    """What importing the rows would store. Refuses them all if any is bad."""
    planned = planned_assignments(state, now, rows, "imported", None)
    new = sum(isinstance(fact, ev.ParticipantRandomized) for fact in planned)
    if new and state.drawn:
        raise Conflict("History can be imported only before the first draw.", code="already_drawing")
    if new and state.enrolled + new > state.design.max_participants:
        raise Conflict(
            f"That makes {state.enrolled + new:,} participants, "
            f"and max_participants is {state.design.max_participants:,}.",
            code="trial_full",
        )
    return planned


def enter_manual(state: TrialState, now: datetime, row: HistoryRow, reason: str) -> Iterator[ev.TrialFact]:
    """Record an assignment that was made by hand. It has been made, so the sample size and a pause do not apply."""
    fact = _AssignmentChecker(state, now, "manual", clean_reason(reason)).assignment(row)
    if fact:
        require_unlocked(state)
        yield fact
    else:
        earlier = state.roster[folded(row.participant)]
        require_same_details(earlier, earlier.site, {"time": row.randomized_at == earlier.since})


def planned_assignments(
    state: TrialState, now: datetime, rows: Rows[HistoryRow], source: Source, reason: str | None
) -> list[ev.TrialFact]:
    """The events that the rows call for: new sites, then the assignments in order of time, then their outcomes."""
    problems = list(rows.problems)
    checker, imported = _AssignmentChecker(state, now, source, reason), ImportedValues(state.design, problems)
    assignments = []
    for row in rows.rows:
        participant = None
        try:
            if fact := checker.assignment(row):
                assignments.append(fact)
            participant = checker.spelling(row.participant)
        except Refused as refusal:
            problems.append((row.line, refusal.message))
        imported.read(participant, row.line, row.values, {})
    outcomes = imported.changes(state, reason)
    refuse_rows(problems)
    if assignments or outcomes:
        require_unlocked(state)
    assignments.sort(key=lambda fact: fact.randomized_at or LONG_AGO)
    return [*(ev.SiteAdded(site) for site in checker.new_sites.values()), *assignments, *outcomes]


class _AssignmentChecker:
    """Checks each row against the trial and against the rows before it."""

    def __init__(self, state: TrialState, now: datetime, source: Source, reason: str | None) -> None:
        self._state, self._now, self._source, self._reason = state, now, source, reason
        self.new_sites = Names[str]()
        self._new = Names[tuple[int, ev.ParticipantRandomized]]()
        self._codes = Names[str]()

    def spelling(self, participant: str) -> str:
        known = self._state.roster.by_id.get(name := folded(participant))
        return known.id if known else self._new[name][1].participant

    def assignment(self, row: HistoryRow) -> ev.ParticipantRandomized | None:
        """The row's event, or None if the row repeats what is known."""
        state, design = self._state, self._state.design
        fact = self._checked(row)
        participant = fact.participant
        if earlier := earlier_assignment(state, participant, fact.site):
            require_same_details(earlier, fact.site, self._compared(earlier, fact, row))
            return None
        if seen := self._new.get(participant.casefold()):
            line, first = seen
            as_first = replace(fact, participant=first.participant, number=first.number, kit=first.kit)
            codes = (row.number, first.number), (row.kit, first.kit)
            same_codes = all(_agrees(given, known) for given, known in codes if known)
            if replace(as_first, nonce=first.nonce) != first or not same_codes:
                raise Refused(f"The assignment of {participant!r} contradicts line {line}.")
            return None
        alike = [other.participant for _, other in self._new.alike(participant)]
        require_distinct(state, "participant id", participant, alike, "participant")
        fact = replace(
            fact,
            number=self._number(row.number) if design.masking == "pharmacist" else None,
            kit=self._kit(row.kit, fact.site, fact.arm) if design.masking == "kit" else None,
            nonce=secrets.token_hex(16),
        )
        self._new.add(participant, (row.line, fact))
        return fact

    def _checked(self, row: HistoryRow) -> ev.ParticipantRandomized:
        """The row as an event, still without its number or kit."""
        design = self._state.design
        participant = clean_name("participant id", row.participant, "participant")
        site, arm = self._site(row.site), one_of("arm", row.arm, design.arms, "arm")
        eligible = {one_of("arm", name, design.arms, "eligible") for name in row.eligible or design.arms}
        if arm not in eligible:
            raise Refused(f"The arm {arm} is not among the participant's eligible arms.", field="arm")
        return ev.ParticipantRandomized(
            participant=participant,
            site=site,
            arm=arm,
            source=self._source,
            strata=checked_strata(design, row.strata),
            eligible=[name for name in design.arms if name in eligible] if len(eligible) < len(design.arms) else None,
            randomized_at=self._time(row.randomized_at),
            reason=self._reason,
            covariates=checked_covariates(design, row.covariates),
        )

    def _compared(self, earlier: Participant, again: ev.ParticipantRandomized, row: HistoryRow) -> dict[str, bool]:
        """Whether each detail is as before. One that the row leaves out is no contradiction."""
        design = self._state.design
        return {
            "arm": again.arm == design.arms[earlier.arm],
            "strata": again.strata in (earlier.strata, earlier.corrected_strata),
            "time": again.randomized_at in (None, earlier.since) or earlier.source == "drawn",
            "eligible arms": again.eligible is None or arm_set(design, again.eligible) == earlier.eligible,
            "covariates": has_covariates(earlier, again.covariates),
            "number": design.masking != "pharmacist" or _agrees(row.number, earlier.number),
            "kit": design.masking != "kit" or _agrees(row.kit, earlier.kit),
        }

    def _site(self, given: str) -> str:
        state = self._state
        if self._source == "manual":
            return known_site(state, given)
        if site := state.sites.find(given) or self.new_sites.find(given):
            return site
        site = clean_name("site", given, "site")
        require_distinct(state, "site", site, [*state.sites.alike(site), *self.new_sites.alike(site)], "site")
        self.new_sites.add(site, site)
        return site

    def _time(self, at: datetime | None) -> datetime | None:
        manual, field = self._source == "manual", "randomized_at"
        if at is None:
            if manual:
                raise Refused("The time of the assignment, randomized_at, is needed.", code="required", field=field)
            return None
        if at.tzinfo is None:
            raise Refused("randomized_at needs a time zone.", field=field)
        if at.year < 1900:
            raise Refused(f"randomized_at, {at.date()}, is before 1900.", field=field)
        if at > self._now + (SKEW if manual and self._state.guards.sound_clock else DATE_SLACK):
            raise Refused(f"randomized_at, {at:%Y-%m-%d %H:%M %Z}, is in the future.", code="future", field=field)
        if manual and at < self._state.timeline.at(1) - DATE_SLACK:
            message = f"randomized_at, {at.date()}, is before the trial started. Earlier ones are its history."
            raise Refused(message, field=field)
        return at.astimezone(UTC)

    def _number(self, given: str | None) -> str:
        state = self._state
        if given is None:
            if "restore" in state.halts and state.guards.safe_kits:
                message = "The randomization number that was given is needed, since the pharmacy knows them by it."
                raise Refused(message, code="required", field="number")
            return self._claim("randomization number", next_number(state, len(self._new), self._codes), "number")
        number = clean_name("randomization number", given, "number")
        if folded(number) in state.by_number:
            raise Refused(f"The randomization number {number!r} is already in use.", code="in_use", field="number")
        require_distinct(
            state, "randomization number", number, [p.number for p in state.by_number.alike(number)], "number"
        )
        return self._claim("randomization number", number, "number")

    def _kit(self, given: str | None, site: str, arm: str) -> str | None:
        state, stock = self._state, self._state.stock
        listed = given and (stock.find(given) if state.guards.lookalike_names else folded(given) in stock.kits)
        if listed or self._source == "manual":
            return self._claim("kit code", given_kit(state, given, site, arm), "kit")
        if not given:
            return None
        code = clean_name("kit code", given, "kit")
        if state.guards.safe_kits and folded(code) in stock.holders:
            raise Refused(f"Kit {code!r} was given to another participant.", code="in_use", field="kit")
        require_distinct(state, "kit code", code, alike_codes(state, code), "kit")
        return self._claim("kit code", code, "kit")

    def _claim(self, what: str, code: str, field: str) -> str:
        if folded(code) in self._codes:
            raise Refused(f"The {what} {code!r} is given to two participants.", code="in_use", field=field)
        require_distinct(self._state, what, code, self._codes.alike(code), field)
        self._codes.add(code, code)
        return code


def _agrees(given: str | None, known: str | None) -> bool:
    return not given or (known is not None and reads_the_same(given.strip(), known))
