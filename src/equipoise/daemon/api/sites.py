"""Routes for site staff. A participant's id is in the body of a write, and last in the path of a read."""

from typing import Annotated, Literal

from pydantic import Field

from equipoise.daemon.api.inputs import Id, Input, Name, Signed
from equipoise.daemon.api.routing import Call, Routes
from equipoise.service.blinded import Assignment, Overview, ParticipantPage, ParticipantRecord
from equipoise.service.operations.site_work import Unblinding
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.trial.events import Flag
from equipoise.trial.requests import Enrolment

routes = Routes("sites", "/v1/trials/{trial}")


class Randomize(Input):
    participant: Id
    site: Name
    strata: dict[str, Name] | None = None
    eligible: list[Name] | None = None


class RecordOutcomes(Input):
    participant: Id
    values: dict[str, bool | int | float | str]
    reason: str | None = None


class AboutParticipant(Input):
    participant: Id
    reason: str


class AboutOutcomes(AboutParticipant):
    outcomes: list[Name]


class MarkDuplicate(AboutParticipant):
    same_as: Id


class LiftFlag(AboutParticipant):
    flag: Flag


class CorrectStrata(AboutParticipant):
    strata: dict[str, Name]


class Unblind(Signed, AboutParticipant):
    pass


class ParticipantFilter(Input):
    site: str | None = None
    search: str = ""
    outstanding: Literal["due", "overdue"] | None = None
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=0, le=1000)] = 50


@routes.post("/randomizations", Action.RANDOMIZE, statuses=(201, 200))
def randomize(call: Call, body: Randomize) -> tuple[Assignment, int]:
    """201 for a new assignment, 200 and the same body for a repeat, 409 for a repeat with other details."""
    assignment, new = call.trial.enrol(Enrolment(body.participant, body.site, body.strata or {}, body.eligible))
    return assignment, 201 if new else 200


@routes.post("/outcomes", Action.ENTER_OUTCOMES)
def record_outcomes(call: Call, body: RecordOutcomes) -> Stored:
    """The same value again changes nothing. A different one needs a reason."""
    return call.trial.record_outcomes(body.participant, body.values, body.reason)


@routes.post("/outcomes/missing", Action.ENTER_OUTCOMES)
def declare_outcomes_missing(call: Call, body: AboutOutcomes) -> Stored:
    return call.trial.declare_missing(body.participant, body.outcomes, body.reason)


@routes.post("/outcomes/retractions", Action.ENTER_OUTCOMES)
def retract_outcomes(call: Call, body: AboutOutcomes) -> Stored:
    return call.trial.retract_outcomes(body.participant, body.outcomes, body.reason)


@routes.post("/withdrawals", Action.AMEND_RECORD)
def withdraw(call: Call, body: AboutParticipant) -> Stored:
    return call.trial.withdraw(body.participant, body.reason)


@routes.post("/randomized-in-error", Action.AMEND_RECORD)
def mark_randomized_in_error(call: Call, body: AboutParticipant) -> Stored:
    return call.trial.mark_in_error(body.participant, body.reason)


@routes.post("/duplicates", Action.AMEND_RECORD)
def mark_duplicate(call: Call, body: MarkDuplicate) -> Stored:
    """`participant` is a second id of the person `same_as`, and no longer counts."""
    return call.trial.mark_duplicate(body.participant, body.same_as, body.reason)


@routes.post("/lifted-flags", Action.AMEND_RECORD)
def lift_flag(call: Call, body: LiftFlag) -> Stored:
    """Takes back a withdrawal, an error or a duplicate that was recorded by mistake."""
    return call.trial.lift_flag(body.participant, body.flag, body.reason)


@routes.post("/strata-corrections", Action.AMEND_RECORD)
def correct_strata(call: Call, body: CorrectStrata) -> Stored:
    return call.trial.correct_strata(body.participant, body.strata, body.reason)


@routes.post("/unblindings", Action.UNBLIND, padded=True)
def unblind(call: Call, body: Unblind) -> Unblinding:
    """In an emergency, in any state of the trial. Signed, and raises an alert."""
    return call.trial.unblind(body.participant, body.reason)


@routes.get("", Action.SEE_TRIAL)
def overview(call: Call) -> Overview:
    return call.trial.overview()


@routes.get("/participants", Action.SEE_PARTICIPANTS)
def list_participants(call: Call, query: ParticipantFilter) -> ParticipantPage:
    return call.trial.participants(query.site, query.search, query.outstanding, query.offset, query.limit)


@routes.get("/participants/{participant:path}", Action.SEE_PARTICIPANTS)
def show_participant(call: Call) -> ParticipantRecord:
    return call.trial.participant(call.path["participant"])
