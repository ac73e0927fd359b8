"""What site staff do: randomize, enter outcomes, and keep each participant's record true."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from equipoise.errors import CannotRandomize, Conflict
from equipoise.service import blinded
from equipoise.service.blinded import Assignment, OutcomeState, Overview, ParticipantPage, ParticipantRecord
from equipoise.service.operations.handle import Handle
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.trial.commands import outcomes, randomizing, records
from equipoise.trial.commands.guards import known_site
from equipoise.trial.events import Flag, TrialFact
from equipoise.trial.requests import Enrolment
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, folded

NOT_NOW = "This participant cannot be randomized now. Contact the trial's coordinator."


class Unblinding(Struct, frozen=True, omit_defaults=True):
    participant: str
    arm: str
    receipt: str | None
    warning: str | None = None


class SiteWork(Handle):
    def randomize(
        self,
        participant: str,
        site: str,
        strata: Mapping[str, str] | None = None,
        eligible: Sequence[str] | None = None,
    ) -> Assignment:
        """Asking again gives the same answer, and never a second draw."""
        return self.enrol(Enrolment(participant, site, strata or {}, eligible))[0]

    def enrol(self, request: Enrolment) -> tuple[Assignment, bool]:
        """As `randomize`, and also says whether the assignment is new."""
        self._require(Action.RANDOMIZE, clean_name("site", request.site))
        new = False

        def command(state: TrialState, now: datetime) -> Iterator[TrialFact]:
            nonlocal new
            for fact in randomizing.randomize(state, now, self._keys.keyring, request):
                new = True
                yield fact

        try:
            stored, state = self._log.write_together(self.caller, command)
        except CannotRandomize:
            if self.may(Action.READ_UNBLINDED):
                raise
            stored = None
        if stored is None:  # raised out here, so that the cause does not travel with it
            raise CannotRandomize(NOT_NOW)
        return self._answer(state, state.roster.known(request.participant), stored.receipt if new else None), new

    def assignment(self, participant: str) -> Assignment:
        """The answer that an earlier randomization gave."""
        self._require(Action.RANDOMIZE)
        with self._log.current() as state:
            return self._answer(state, self._participant(state, Action.RANDOMIZE, participant), None)

    def record_outcomes(self, participant: str, values: Mapping[str, object], reason: str | None = None) -> Stored:
        """The same value again changes nothing. A different one needs a reason."""
        return self._write_about(
            Action.ENTER_OUTCOMES,
            participant,
            lambda state, now, found: outcomes.record_outcomes(state, now, found, values, reason),
        )

    def declare_missing(self, participant: str, names: Sequence[str], reason: str) -> Stored:
        return self._write_about(
            Action.ENTER_OUTCOMES,
            participant,
            lambda state, now, found: outcomes.declare_missing(state, now, found, names, reason),
        )

    def retract_outcomes(self, participant: str, names: Sequence[str], reason: str) -> Stored:
        return self._write_about(
            Action.ENTER_OUTCOMES,
            participant,
            lambda state, _, found: outcomes.retract_outcomes(state, found, names, reason),
        )

    def withdraw(self, participant: str, reason: str) -> Stored:
        """They still count, and their outcomes are still accepted."""
        return self._flag(participant, "withdrawn", reason)

    def mark_in_error(self, participant: str, reason: str) -> Stored:
        """The assignment stands, and they are analysed as randomized."""
        return self._flag(participant, "in_error", reason)

    def mark_duplicate(self, participant: str, same_as: str, reason: str) -> Stored:
        """`participant` is a second id of the person `same_as`, and no longer counts."""
        return self._flag(participant, "duplicate", reason, same_as)

    def lift_flag(self, participant: str, flag: Flag, reason: str) -> Stored:
        """Take back a withdrawal, an error or a duplicate that was recorded by mistake."""
        return self._write_about(
            Action.AMEND_RECORD, participant, lambda state, _, found: records.lift_flag(state, found, flag, reason)
        )

    def correct_strata(self, participant: str, strata: Mapping[str, str], reason: str) -> Stored:
        return self._write_about(
            Action.AMEND_RECORD,
            participant,
            lambda state, _, found: records.correct_strata(state, found, strata, reason),
        )

    def unblind(self, participant: str, reason: str) -> Unblinding:
        """In an emergency, in any state of the trial. It is signed and logged, and raises an alert."""
        action = Action.UNBLIND
        self._require(action)

        def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
            found = self._participant(state, action, participant)
            if state.design.masking == "open":
                raise Conflict("This trial is open, so there is no blind to break.")
            return records.unblind(found, reason)

        stored, state = self._log.write(self.caller, action, command)
        found = self._participant(state, action, participant)
        if "unblinded" not in found.flags:
            raise Conflict("That idempotency key was used for another request.")
        return Unblinding(found.id, state.design.arms[found.arm], stored.receipt, self._log.doubt_about(found.seq))

    def overview(self) -> Overview:
        own = self._at_own_sites(Action.SEE_TRIAL)
        with self._log.current() as state:
            sites = sorted(filter(own, state.sites.values()))
            return blinded.overview(state, sites, randomizes=self.may(Action.RANDOMIZE))

    def participant(self, participant: str) -> ParticipantRecord:
        self._require(Action.SEE_PARTICIPANTS)
        with self._log.current() as state:
            found = self._participant(state, Action.SEE_PARTICIPANTS, participant)
            clock = blinded.OutcomeClock(state.design, self._log.clock())
            return blinded.record_of(state.design, found, clock, treats=self.may(Action.RANDOMIZE, found.site))

    def participants(
        self,
        site: str | None = None,
        search: str = "",
        outstanding: Literal["due", "overdue"] | None = None,
        offset: int = 0,
        limit: int = 50,
    ) -> ParticipantPage:
        """The latest first; or, of those with outcomes `outstanding`, the earliest. Due includes overdue."""
        self._require(Action.SEE_PARTICIPANTS, site or None)
        own, search = self._at_own_sites(Action.SEE_PARTICIPANTS), folded(search)
        with self._log.current() as state:
            clock = blinded.OutcomeClock(state.design, self._log.clock())
            sites = {known_site(state, site)} if site else set(filter(own, state.sites.values()))
            found = [p for p in state.roster if p.site in sites and search in p.id.casefold()]
            if outstanding:
                states: set[OutcomeState] = {outstanding, "overdue"}
                found = [participant for participant in found if clock.has(participant, states)]
            else:
                found.reverse()
            page = [
                blinded.record_of(state.design, p, clock, treats=self.may(Action.RANDOMIZE, p.site))
                for p in found[offset : offset + limit]
            ]
        return ParticipantPage(len(found), page)

    def _write_about(
        self,
        action: Action,
        participant: str,
        command: Callable[[TrialState, datetime, Participant], Iterator[TrialFact]],
    ) -> Stored:
        """The participant is looked up under the trial's lock, and only at the caller's own sites."""
        return self._write(
            action, lambda state, now: command(state, now, self._participant(state, action, participant))
        )

    def _answer(self, state: TrialState, found: Participant, receipt: str | None) -> Assignment:
        arm = state.design.arms[found.arm] if state.design.masking == "open" else None
        receipt = receipt or self._log.record(found.seq)[2]
        return Assignment(found.id, found.randomized_at, receipt, arm, found.number, found.kit)

    def _flag(self, participant: str, kind: Flag, reason: str, same_as: str | None = None) -> Stored:
        def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
            first = None if same_as is None else self._participant(state, Action.AMEND_RECORD, same_as)
            return records.flag(state, self._participant(state, Action.AMEND_RECORD, participant), kind, reason, first)

        return self._write(Action.AMEND_RECORD, command)
