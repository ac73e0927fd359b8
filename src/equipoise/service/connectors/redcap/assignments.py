"""Randomizing from REDCap's records, writing the answers back, and telling which participant a record is.

A record's name can be changed, or given to someone else, so the receipt field is what identifies a participant.
Before a draw, that field is set to a claim: the words "record NAME". If the connector dies and the record is then
renamed, the claim shows that it may have been randomized already.
"""

from dataclasses import dataclass
from functools import cached_property

from equipoise.errors import Refused, Unavailable
from equipoise.service.connectors.redcap.batch import Batch, required
from equipoise.service.connectors.redcap.mapping import Place
from equipoise.service.connectors.redcap.records import Record
from equipoise.service.store.trial_log import TrialLog
from equipoise.service.trial import Trial
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import checked_covariates
from equipoise.trial.requests import Enrolment
from equipoise.trial.state.roster import Participant

CLAIM = "record "
NOT_RANDOMIZED = "Not randomized."
RANDOMIZED = "Randomized."
PUT_BACK = "Randomized. The assignment on this form was changed, and has been put back. Check what was given."


@dataclass
class Receipts:
    """Finds the participant whom a receipt belongs to. The log is read only when that is first needed."""

    log: TrialLog

    @cached_property
    def _owners(self) -> dict[str, str]:
        with self.log.current() as state:
            ids = {participant.seq: participant.id for participant in state.roster}
        return {receipt: ids[seq] for seq, _, receipt in self.log.ledger.read(self.log.stream) if seq in ids}

    def owner(self, receipt: str) -> str | None:
        """The participant whom this receipt belongs to, or whom this claim names, if they have been randomized."""
        if not receipt.startswith(CLAIM):
            return self._owners.get(receipt)
        with self.log.current() as state:
            found = state.roster.find(receipt.removeprefix(CLAIM))
        return found.id if found else None


class Assignments:
    """Randomizes and answers one batch. Afterwards, `matched` names the records that are known to be participants'."""

    def __init__(self, batch: Batch, trial: Trial, receipts: Receipts) -> None:
        self._batch, self._trial, self._receipts = batch, trial, receipts
        self._fields = batch.mapping.answer
        self._places = self._fields.places()
        self._refusals: dict[str, str] = {}
        self.matched: list[str] = []

    def run(self) -> None:
        batch = self._batch
        absent = [participant for name, participant in batch.participants.items() if name not in batch.records]
        for participant in absent:
            if not {"withdrawn", "duplicate", "in_error"}.intersection(participant.flags):
                advice = "If it was renamed, rename it back. If it was deleted, enter it again or flag the participant."
                batch.report(participant.id, "absent", f"REDCap has no record of this participant. {advice}")
        new_records = [record for name, record in batch.records.items() if name not in batch.participants]
        if requests := [request for record in new_records if (request := self._request(record))]:
            self._randomize(requests)
        self._empty_refused_requests()
        known = [record for name, record in batch.records.items() if name in batch.participants]
        self.matched = [record.name for record in known if self._matches(record, batch.participants[record.name])]
        self._write_answers()
        for name in self.matched:
            if name in batch.records:
                self._compare(batch.records[name], batch.participants[name])

    def _request(self, record: Record) -> Enrolment | None:
        """The enrolment that a record asks for, if it is not yet a participant's and can be randomized."""
        batch, mapping, seen = self._batch, self._batch.mapping, self._batch.seen[record.name]
        standing_refusal, seen.refusal = seen.refusal, ""
        if (held := self._in_record(record, "receipt")) and held != CLAIM + record.name:
            owner = self._receipts.owner(held)
            if owner or not held.startswith(CLAIM):
                self._report_foreign_receipt(record, owner)
                return None
        if self._in_record(record, "assignment"):
            cause = f"{self._fields.assignment} is filled in, but the log has no such participant, so no draw is made."
            advice = "If they were randomized, ask the statistician to enter it. If not, empty that field."
            batch.report(record.name, "unmatched", f"{cause} {advice}")
            return None
        asked = record.entry(mapping.randomize)
        if standing_refusal:
            if asked.text == "1":
                seen.refusal = standing_refusal
            else:  # it has been emptied, but the refusal may not have been written yet
                self._refusals[record.name] = f"{standing_refusal} To try again, set {mapping.randomize.field} again."
            return None
        if not (asked.is_complete and asked.text == "1"):
            if (message := self._in_record(record, "message")).startswith(NOT_RANDOMIZED):
                advice = f"If it is not to be randomized, empty {self._fields.message}."
                batch.report(record.name, "refused", f"{message:.500} {advice}")
            return None
        entries = {name: record.entry(place) for name, place in mapping.covariates.items()}
        covariates = {name: each.text for name, each in entries.items() if each.is_complete and not each.is_missing}
        try:
            return Enrolment(
                participant=record.name,
                site=batch.site_of(record),
                strata=batch.strata_of(record),
                eligible=required(record, mapping.eligible).split(",") if mapping.eligible else None,
                covariates=checked_covariates(batch.design, covariates),
                origin=record.origin(mapping.randomize),
            )
        except Refused as refusal:
            self._refusals[record.name] = refusal.message
            return None

    def _randomize(self, requests: list[Enrolment]) -> None:
        batch = self._batch
        claims = {each.participant: {self._fields.receipt: CLAIM + each.participant} for each in requests}
        for name in self._write(self._fields.event, claims):
            if not (request := self._request(batch.records[name])):  # as the record stands now
                continue
            try:
                assignment, _ = self._trial.enrol(request)
                if assignment.participant != name:
                    raise Refused("Its name reads the same as that of a participant, so it is a likely duplicate.")
            except Unavailable:
                raise
            except Refused as refusal:
                batch.seen[name].refusal = refusal.message
                batch.save([name])  # at once, because REDCap may fail before the request is emptied
        batch.catch_up()
        batch.read_again(batch.names)  # a record that was deleted meanwhile must not be written to

    def _empty_refused_requests(self) -> None:
        """Empty each request that the trial refused, so that it is not carried out days later with nobody there."""
        batch, place = self._batch, self._batch.mapping.randomize
        refused = [name for name in batch.records if batch.seen[name].refusal and name not in batch.participants]
        empty = "0" if batch.redcap.project.fields[place.field].type == "checkbox" else ""
        emptied = self._write(place.event, {name: {place.field: empty} for name in refused})
        for name in refused:
            steps = f"set {place.field} again" if name in emptied else f"empty {place.field}, save, and set it again"
            self._refusals[name] = f"{batch.seen[name].refusal} To try again, {steps}."
        for name in emptied:
            batch.seen[name].refusal = ""

    def _matches(self, record: Record, participant: Participant) -> bool:
        """Whether the record is this participant's, and not another that has been given the same name."""
        batch, seen, held = self._batch, self._batch.seen[record.name], self._in_record(record, "receipt")
        if record.name in batch.doubtful:
            batch.report(record.name, "unmatched", "The log of this assignment is damaged. Contact the statistician.")
            return False
        if seen.seq == participant.seq and held == seen.receipt:
            return True
        _, body, receipt = batch.log.record(participant.seq)
        if held != receipt:
            if held not in ("", CLAIM + record.name):
                self._report_foreign_receipt(record, self._receipts.owner(held))
                return False
            drawn = ev.decode(body).data
            was_linked = bool(seen.receipt) or (isinstance(drawn, ev.ParticipantRandomized) and bool(drawn.origin))
            if was_linked and not held:
                cause = (
                    "The receipt is gone, so the name may have been given to someone else. If so, rename the record."
                )
                batch.report(record.name, "unmatched", f"{cause} {self._how_to_confirm(record)}")
                return False
            if not was_linked and (elsewhere := self._other_site(record, participant)):
                batch.report(record.name, "unmatched", elsewhere)
                return False
        seen.seq, seen.receipt, seen.refusal = participant.seq, receipt, ""
        return True

    def _write_answers(self) -> None:
        batch, fields = self._batch, self._fields
        answers = {}
        for name, why in self._refusals.items():
            if name in batch.records and name not in batch.participants:
                batch.report(name, "refused", f"{NOT_RANDOMIZED} {why}")
                answers[name] = {"assignment": "", "receipt": "", "message": f"{NOT_RANDOMIZED} {why}"}
        for name in self.matched:
            participant = batch.participants[name]
            answer, message = self._answer(participant), RANDOMIZED
            held = self._in_record(batch.records[name], "assignment")
            was_changed = held not in ("", answer) and not participant.replacement_kit
            if was_changed or self._in_record(batch.records[name], "message") == PUT_BACK:
                message = PUT_BACK
                cause = f"{fields.assignment} was changed, and is put back."
                batch.report(name, "differs", f"{cause} Check what was given, and then empty {fields.message}.")
            answers[name] = {"assignment": answer, "receipt": batch.seen[name].receipt, "message": message}
        changed = {
            name: {self._places[key].field: text for key, text in answer.items()}
            for name, answer in answers.items()
            if any(self._in_record(batch.records[name], key) != text for key, text in answer.items())
        }
        self._write(fields.event, changed)

    def _write(self, event: str | None, values: dict[str, dict[str, str]]) -> list[str]:
        """Write the values and read them back. Returns the names of the records that now hold them."""
        batch = self._batch
        refusals = batch.redcap.write(event, values)
        batch.read_again(list(values))
        written = []
        for name, fields in values.items():
            record = batch.records.get(name)
            if record and all(record.entry(Place(field=f, event=event)).text == text for f, text in fields.items()):
                written.append(name)
                continue
            # REDCap's words quote the value, which in an open trial is an arm.
            said = "" if batch.design.masking == "open" else refusals.get(name, "")
            cause = f"REDCap did not store {', '.join(fields)}. If the form is locked, unlock and save it. {said}"
            batch.report(name, "unwritten", cause.strip())
        return written

    def _compare(self, record: Record, participant: Participant) -> None:
        """Report any difference between the record and the log in site or strata."""
        if cause := self._other_site(record, participant):
            self._batch.report(record.name, "moved", cause)
        try:
            strata = self._batch.strata_of(record)
        except Refused as refusal:
            self._batch.report(record.name, "differs", f"The strata cannot be checked. {refusal.message}")
            return
        for factor, level in (participant.corrected_strata or participant.strata).items():
            if strata.get(factor, level) != level:
                cause = f"{factor} is {strata[factor]} in REDCap and {level} in the log."
                self._batch.report(record.name, "differs", f"{cause} Correct whichever is wrong.")

    def _other_site(self, record: Record, participant: Participant) -> str | None:
        try:
            site = self._batch.site_of(record)
        except Refused as refusal:
            return f"The participant was randomized at {participant.site}. {refusal.message}"
        if site == (expected := self._batch.present_site(participant)):
            return None
        return (
            f"The participant is at {expected}, and the record is at {site}. Move it back or, after a real transfer, "
            "add the participant to [transfers] in the mapping, and connect again."
        )

    def _report_foreign_receipt(self, record: Record, owner: str | None) -> None:
        if owner:
            message = (
                f"This record was randomized as {owner}, and is not randomized again. "
                f"Rename it back to {owner}, so that its outcomes are read."
            )
        else:
            message = (
                "Its receipt is not in the trial's log, which may have been restored from a backup. "
                f"Contact the statistician, who must enter a lost assignment again. {self._how_to_confirm(record)}"
            )
        self._batch.report(record.name, "renamed" if owner else "unmatched", message)

    def _how_to_confirm(self, record: Record) -> str:
        return (
            f'To confirm that it is participant {record.name}, enter "{CLAIM}{record.name}" in {self._fields.receipt}.'
        )

    def _answer(self, participant: Participant) -> str:
        design = self._batch.design
        if design.masking == "open":
            return design.arms[participant.arm]
        return participant.replacement_kit or participant.kit or participant.number or ""

    def _in_record(self, record: Record, answer: str) -> str:
        """What the record holds in one of the answer's fields: "assignment", "receipt" or "message"."""
        return record.entry(self._places[answer]).text
