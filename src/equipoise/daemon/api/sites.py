"""Routes for site staff. A participant's id is in the body of a write, and last in the path of a read."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from equipoise.daemon.api.dependencies import Call, needs
from equipoise.daemon.api.inputs import Id, Input, Name, Signed, Values
from equipoise.daemon.api.routes import TRIAL, EmergencyRoute, PaddedJson, QuickRoute
from equipoise.service.blinded import Assignment, HistoryEntry, Overview, ParticipantPage, ParticipantRecord
from equipoise.service.operations.unblinding import SiteArm, Unblinding
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.trial.events import Flag
from equipoise.trial.requests import Enrolment

router = APIRouter(prefix=TRIAL, tags=["sites"], route_class=QuickRoute)
emergency_router = APIRouter(prefix=TRIAL, tags=["sites"], route_class=EmergencyRoute)


class Randomize(Input):
    participant: Id
    site: Name
    strata: dict[str, Name] | None = None
    eligible: list[Name] | None = None
    covariates: Values | None = None


class AboutParticipant(Input):
    participant: Id
    reason: str


class Revised(Input):
    revision: int | None = Field(None, description="From the record as it was read. If it has changed since, 409.")


class RecordValues(Revised):
    participant: Id
    values: Values
    reason: str | None = None


class AboutOutcomes(AboutParticipant, Revised):
    outcomes: list[Name]


class MarkDuplicate(AboutParticipant):
    same_as: Id


class LiftFlag(AboutParticipant):
    flag: Flag


class CorrectStrata(AboutParticipant, Revised):
    strata: dict[str, Name]


class Unblind(Signed, AboutParticipant):
    pass


class ParticipantFilter(Input):
    site: str | None = None
    search: str = Field("", description="Part of an id, a randomization number or a kit code.")
    outstanding: Literal["due", "overdue"] | None = None
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=0, le=1000)] = 50


@router.post("/randomizations", status_code=201, responses={200: {"description": "A repeat."}})
def randomize(call: Annotated[Call, needs(Action.RANDOMIZE)], body: Randomize, response: Response) -> Assignment:
    """201 for a new assignment, 200 and the same body for a repeat, 409 for a repeat with other details."""
    enrolment = Enrolment(body.participant, body.site, body.strata or {}, body.eligible, body.covariates or {})
    assignment, new = call.trial.enrol(enrolment)
    response.status_code = 201 if new else 200
    return assignment


@router.post("/outcomes")
def record_outcomes(call: Annotated[Call, needs(Action.ENTER_OUTCOMES)], body: RecordValues) -> Stored:
    """The same value again changes nothing. A different one needs a reason."""
    return call.trial.record_outcomes(body.participant, body.values, body.reason, revision=body.revision)


@router.post("/outcomes/missing")
def declare_outcomes_missing(call: Annotated[Call, needs(Action.ENTER_OUTCOMES)], body: AboutOutcomes) -> Stored:
    return call.trial.declare_missing(body.participant, body.outcomes, body.reason, revision=body.revision)


@router.post("/outcomes/retractions")
def retract_outcomes(call: Annotated[Call, needs(Action.ENTER_OUTCOMES)], body: AboutOutcomes) -> Stored:
    return call.trial.retract_outcomes(body.participant, body.outcomes, body.reason, revision=body.revision)


@router.post("/covariates")
def record_covariates(call: Annotated[Call, needs(Action.AMEND_RECORD)], body: RecordValues) -> Stored:
    """Adds covariates that were not known at randomization. Changing a value needs a reason."""
    return call.trial.record_covariates(body.participant, body.values, body.reason, revision=body.revision)


@router.post("/withdrawals")
def withdraw(call: Annotated[Call, needs(Action.AMEND_RECORD)], body: AboutParticipant) -> Stored:
    return call.trial.withdraw(body.participant, body.reason)


@router.post("/randomized-in-error")
def mark_randomized_in_error(call: Annotated[Call, needs(Action.AMEND_RECORD)], body: AboutParticipant) -> Stored:
    return call.trial.mark_in_error(body.participant, body.reason)


@router.post("/duplicates")
def mark_duplicate(call: Annotated[Call, needs(Action.AMEND_RECORD)], body: MarkDuplicate) -> Stored:
    """`participant` is a second id of the person `same_as`, and no longer counts."""
    return call.trial.mark_duplicate(body.participant, body.same_as, body.reason)


@router.post("/lifted-flags")
def lift_flag(call: Annotated[Call, needs(Action.AMEND_RECORD)], body: LiftFlag) -> Stored:
    """Takes back a withdrawal, an error or a duplicate that was recorded by mistake."""
    return call.trial.lift_flag(body.participant, body.flag, body.reason)


@router.post("/strata-corrections")
def correct_strata(call: Annotated[Call, needs(Action.AMEND_RECORD)], body: CorrectStrata) -> Stored:
    return call.trial.correct_strata(body.participant, body.strata, body.reason, revision=body.revision)


@emergency_router.post("/unblindings", response_class=PaddedJson)
def unblind(call: Annotated[Call, needs(Action.UNBLIND)], body: Unblind) -> Unblinding:
    """For an emergency, in any state of the trial. It is signed. `participant` may also be a number or a kit code."""
    return call.trial.unblind(body.participant, body.reason)


@router.post("/safety-unblindings", response_class=PaddedJson)
def unblind_for_safety(call: Annotated[Call, needs(Action.UNBLIND_FOR_SAFETY)], body: Unblind) -> Unblinding:
    """For a safety report. It is signed, and neither the site nor the coordinator is told of it."""
    return call.trial.unblind_for_safety(body.participant, body.reason)


@router.get("/site-arms/{site:path}")
def list_site_arms(call: Annotated[Call, needs(Action.LIST_ARMS)], site: str) -> list[SiteArm]:
    """The arm of each of the site's participants, once the trial is closed."""
    return call.trial.site_arms(site)


@router.get("")
def overview(call: Annotated[Call, needs(Action.SEE_TRIAL)]) -> Overview:
    return call.trial.overview()


@router.get("/participants")
def list_participants(
    call: Annotated[Call, needs(Action.SEE_PARTICIPANTS)], query: Annotated[ParticipantFilter, Query()]
) -> ParticipantPage:
    return call.trial.participants(query.site, query.search, query.outstanding, query.offset, query.limit)


@router.get("/participants/{participant:path}")
def show_participant(call: Annotated[Call, needs(Action.SEE_PARTICIPANTS)], participant: str) -> ParticipantRecord:
    return call.trial.participant(participant)


@router.get("/participant-histories/{participant:path}")
def participant_history(call: Annotated[Call, needs(Action.SEE_PARTICIPANTS)], participant: str) -> list[HistoryEntry]:
    """Each change to the record since the assignment, the oldest first."""
    return call.trial.participant_history(participant)
