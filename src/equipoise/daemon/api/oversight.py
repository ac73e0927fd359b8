"""Routes that start, steer and close a trial."""

from typing import Annotated

from fastapi import APIRouter

from equipoise.daemon.admission import Audience
from equipoise.daemon.api.dependencies import Call, needs
from equipoise.daemon.api.inputs import (
    DesignSource,
    Documents,
    Input,
    Instant,
    Name,
    Reasoned,
    Seq,
    Signed,
    SignedReason,
    design_of,
)
from equipoise.daemon.api.previews import Amendment, VerdictChoice
from equipoise.daemon.api.routes import QuickRoute, SlowRoute
from equipoise.service.accounts import Change
from equipoise.service.blinded import Overview, Progress
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored

router = APIRouter(prefix="/v1/trials", tags=["oversight"], route_class=QuickRoute)
slow_router = APIRouter(prefix="/v1/trials", tags=["oversight"], route_class=SlowRoute)
"""For the routes that take a look, and so may fit a model."""


class StartTrial(Signed):
    design: DesignSource
    documents: Documents = {}


class Amend(Amendment, SignedReason):
    documents: Documents = {}


class AddSite(Input):
    site: Name
    zone: str | None = None


class SetZone(Input):
    site: Name
    zone: str


class AboutSite(Reasoned):
    site: Name


class CorrectTimes(SignedReason):
    at: Instant
    first: Seq | None = None
    last: Seq | None = None


class Decide(VerdictChoice, SignedReason):
    pass


class Close(Signed):
    reason: str | None = None


@router.get("")
def list_trials(call: Annotated[Call, needs(Audience.ANY_ACCOUNT)]) -> list[str]:
    """The ids of the trials in which the caller has a role."""
    return call.home.trial_ids(call.caller)


@router.post("", status_code=201)
def start_trial(call: Annotated[Call, needs(Action.START)], body: StartTrial) -> Overview:
    """Signed, by a statistician of the trial that the design names."""
    return call.home.start_trial(design_of(body.design), body.documents, call.caller).overview()


@router.get("/{trial}/progress")
def progress(call: Annotated[Call, needs(Action.OVERSEE)]) -> Progress:
    return call.trial.progress()


@router.get("/{trial}/account-history")
def history_of_accounts_in_trial(call: Annotated[Call, needs(Action.OVERSEE)]) -> list[Change]:
    """All that was done to any account that ever had a role in the trial, and by whom."""
    return call.accounts.trial_history(call.caller, call.trial.id)


@router.post("/{trial}/sites")
def add_site(call: Annotated[Call, needs(Action.MANAGE_SITES)], body: AddSite) -> Stored:
    return call.trial.add_site(body.site, body.zone)


@router.post("/{trial}/sites/zone")
def set_site_zone(call: Annotated[Call, needs(Action.MANAGE_SITES)], body: SetZone) -> Stored:
    """`zone` is an IANA name, such as Europe/London."""
    return call.trial.set_site_zone(body.site, body.zone)


@router.post("/{trial}/sites/suspend")
def suspend_site(call: Annotated[Call, needs(Action.MANAGE_SITES)], body: AboutSite) -> Stored:
    return call.trial.suspend_site(body.site, body.reason)


@router.post("/{trial}/sites/reinstate")
def reinstate_site(call: Annotated[Call, needs(Action.MANAGE_SITES)], body: AboutSite) -> Stored:
    return call.trial.reinstate_site(body.site, body.reason)


@router.post("/{trial}/pause")
def pause(call: Annotated[Call, needs(Action.PAUSE)], body: Reasoned) -> Stored:
    return call.trial.pause(body.reason)


@router.post("/{trial}/resume")
def resume(call: Annotated[Call, needs(Action.PAUSE)], body: SignedReason) -> Stored:
    """After a pause no password is needed. After a halt, or an ordered end of recruitment, it is signed."""
    return call.trial.resume(body.reason)


@router.post("/{trial}/amendments")
def amend(call: Annotated[Call, needs(Action.AMEND)], body: Amend) -> Stored:
    """Signed. `design` is the whole design as it is to be."""
    design = None if body.design is None else design_of(body.design)
    return call.trial.amend(
        design,
        reason=body.reason,
        close_arms=body.close_arms,
        documents=body.documents,
        upgrade_algorithm=body.upgrade_algorithm,
    )


@slow_router.post("/{trial}/looks")
def take_look(call: Annotated[Call, needs(Action.STEER)], body: Reasoned) -> Stored:
    """An unscheduled look. It runs the stopping rules, and later draws use it."""
    return call.trial.look(body.reason)


@router.post("/{trial}/verdicts")
def decide_verdict(call: Annotated[Call, needs(Action.DECIDE)], body: Decide) -> Stored:
    """Signed. `verdict` is an `id` from the status."""
    return call.trial.decide(body.verdict, accept=body.accept, reason=body.reason)


@router.post("/{trial}/end-recruitment")
def end_recruitment(call: Annotated[Call, needs(Action.END_RECRUITMENT)], body: SignedReason) -> Stored:
    """Signed. Outcomes are still accepted."""
    return call.trial.end_recruitment(body.reason)


@slow_router.post("/{trial}/close")
def close(call: Annotated[Call, needs(Action.CLOSE)], body: Close) -> Stored:
    """Signed. Takes the final look and locks the data. Outstanding outcomes need a reason."""
    return call.trial.close(body.reason)


@slow_router.post("/{trial}/time-corrections")
def correct_times(call: Annotated[Call, needs(Action.CORRECT_CLOCK)], body: CorrectTimes) -> Stored:
    """Signed. Event `first` really happened `at` this time, those up to `last` move with it, and later looks are void.

    By default, the misdated events are those that are dated in the future.
    """
    return call.trial.correct_times(body.at, body.reason, first=body.first, last=body.last)


@router.post("/{trial}/reopen")
def reopen(call: Annotated[Call, needs(Action.REOPEN)], body: SignedReason) -> Stored:
    """Signed. Unlocks a closed trial's data. The final look's verdicts lapse."""
    return call.trial.reopen(body.reason)
