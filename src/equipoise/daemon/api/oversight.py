"""Routes that start, steer and close a trial."""

from pydantic import StrictBool

from equipoise.daemon.api.inputs import (
    DesignSource,
    Documents,
    Input,
    Name,
    Reasoned,
    Seq,
    Signed,
    SignedReason,
    design_of,
)
from equipoise.daemon.api.routing import Audience, Call, Routes
from equipoise.service.accounts.log import Change
from equipoise.service.blinded import Overview, Progress
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored

routes = Routes("oversight", "/v1/trials")


class StartTrial(Signed):
    design: DesignSource
    documents: Documents = {}


class Amend(SignedReason):
    design: DesignSource | None = None
    close_arms: list[Name] = []
    documents: Documents = {}


class AddSite(Input):
    site: Name


class AboutSite(AddSite, Reasoned):
    pass


class Decide(SignedReason):
    verdict: Seq
    accept: StrictBool


class Close(Signed):
    reason: str | None = None


@routes.get("", Audience.ANY_ACCOUNT)
def list_trials(call: Call) -> list[str]:
    """The ids of those in which the caller has a role."""
    return call.home.trial_ids(call.caller)


@routes.post("", Action.START, statuses=(201,))
def start_trial(call: Call, body: StartTrial) -> Overview:
    """Signed, by a statistician of the trial that the design names."""
    return call.home.start_trial(design_of(body.design), body.documents, call.caller).overview()


@routes.get("/{trial}/progress", Action.OVERSEE)
def progress(call: Call) -> Progress:
    return call.trial.progress()


@routes.get("/{trial}/account-history", Action.OVERSEE)
def history_of_accounts_in_trial(call: Call) -> list[Change]:
    """All that was done to any account that ever had a role in the trial, and by whom."""
    return call.accounts.trial_history(call.caller, call.path["trial"])


@routes.post("/{trial}/sites", Action.MANAGE_SITES)
def add_site(call: Call, body: AddSite) -> Stored:
    return call.trial.add_site(body.site)


@routes.post("/{trial}/sites/suspend", Action.MANAGE_SITES)
def suspend_site(call: Call, body: AboutSite) -> Stored:
    return call.trial.suspend_site(body.site, body.reason)


@routes.post("/{trial}/sites/reinstate", Action.MANAGE_SITES)
def reinstate_site(call: Call, body: AboutSite) -> Stored:
    return call.trial.reinstate_site(body.site, body.reason)


@routes.post("/{trial}/pause", Action.PAUSE)
def pause(call: Call, body: Reasoned) -> Stored:
    return call.trial.pause(body.reason)


@routes.post("/{trial}/resume", Action.PAUSE)
def resume(call: Call, body: SignedReason) -> Stored:
    """After a pause no password is needed. After a halt, or an ordered end of recruitment, it is signed."""
    return call.trial.resume(body.reason)


@routes.post("/{trial}/amendments", Action.AMEND)
def amend(call: Call, body: Amend) -> Stored:
    """Signed. `design` is the whole design as it is to be."""
    design = None if body.design is None else design_of(body.design)
    return call.trial.amend(design, reason=body.reason, close_arms=body.close_arms, documents=body.documents)


@routes.post("/{trial}/looks", Action.STEER)
def take_look(call: Call, body: Reasoned) -> Stored:
    """An unscheduled look. It runs the stopping rules, and later draws use it."""
    return call.trial.look(body.reason)


@routes.post("/{trial}/verdicts", Action.DECIDE)
def decide_verdict(call: Call, body: Decide) -> Stored:
    """Signed. `verdict` is an `id` from the status."""
    return call.trial.decide(body.verdict, accept=body.accept, reason=body.reason)


@routes.post("/{trial}/end-recruitment", Action.END_RECRUITMENT)
def end_recruitment(call: Call, body: SignedReason) -> Stored:
    """Signed. Outcomes are still accepted."""
    return call.trial.end_recruitment(body.reason)


@routes.post("/{trial}/close", Action.CLOSE)
def close(call: Call, body: Close) -> Stored:
    """Signed. Takes the final look and locks the data. Outstanding outcomes need a reason."""
    return call.trial.close(body.reason)


@routes.post("/{trial}/reopen", Action.REOPEN)
def reopen(call: Call, body: SignedReason) -> Stored:
    """Signed."""
    return call.trial.reopen(body.reason)
