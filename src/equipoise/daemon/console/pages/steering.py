"""Steps in a trial's life: pausing, resuming, deciding a verdict, ending recruitment, closing and reopening.

A signed form first says what will follow, which the service finds by running the step on a copy of the trial.
"""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs
from starlette.responses import Response

from equipoise.daemon.console.web.fields import Field, Values, instant, reason
from equipoise.daemon.console.web.forms import Form, done
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, whole_number
from equipoise.daemon.console.web.text import when
from equipoise.errors import NotFound, Refused
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.trial.views.consequences import Consequences

pages = Pages()

AFTER_A_HALT = {
    "recruiting": "Randomization resumes.",
    "paused": "The trial stays paused until it is resumed.",
    "follow-up": "Recruitment has ended, and this does not restart it.",
    "closed": "The trial stays closed.",
}


@pages.form("/pause", Action.PAUSE, under="progress")
def pause(request: PageRequest) -> Answer:
    intro = "No site can randomize until the trial is resumed. Outcomes and emergency unblinding go on."
    why = reason("It is kept in the trial's log, and blinded coordinators read it. Do not name or hint at an arm.")
    form = _step(request, "Pause randomization", intro, Action.PAUSE, lambda given: request.trial.pause(given), why)
    if paused := request.about.paused:
        return replace(form, blocked=f"The trial is paused already: {paused.by} paused it on {when(paused.at)}.")
    return form if request.about.phase == "recruiting" else replace(form, blocked="Recruitment has ended.")


@pages.form("/resume", Action.PAUSE, under="progress", steers=True)
def resume(request: PageRequest) -> Answer:
    trial, intro = request.about, "Every site that is not suspended can randomize again."
    form = _step(request, "Resume randomization", intro, Action.PAUSE, lambda given: request.trial.resume(given))
    if trial.halted:
        return replace(form, blocked=f"The trial is halted. Only {request.contact('statistician')} can lift that.")
    if not trial.paused:
        return replace(form, blocked="The trial is not paused.")
    facts = {"Paused by": trial.paused.by, "Paused on": when(trial.paused.at), "Reason": trial.paused.reason or ""}
    return replace(form, facts=facts)


@pages.form("/lift-halt", Action.LIFT_HALT, under="progress", pool="slow", steers=True)
def lift_halt(request: PageRequest) -> Answer:
    """The signature says that the faults were reviewed, so the form lists them."""
    intro = f"{AFTER_A_HALT[request.about.phase]} The faults below stay on record. Review each one before you sign."
    form = _step(request, "Lift the halt", intro, Action.LIFT_HALT, lambda given: request.trial.resume(given))
    if request.about.halted is None:
        return replace(form, blocked="The trial is not halted.")
    if request.about.halted != "integrity":
        return replace(form, blocked=f"This halt cannot be lifted here. {request.trial.status().halted}")
    findings = [f"Event {finding.seq:,}: {finding.message}" for finding in request.trial.audit().findings]
    return replace(form, warnings=findings or ["An audit just now found no fault."])


@pages.form("/restart", Action.RESTART, under="progress", steers=True)
def restart(request: PageRequest) -> Answer:
    intro = "This undoes an end of recruitment that a statistician ordered. Sites can randomize again."
    form = _step(request, "Restart recruitment", intro, Action.RESTART, lambda given: request.trial.resume(given))
    if request.about.halted:
        return replace(form, blocked="The trial is halted. Lift the halt before you restart recruitment.")
    if not request.about.can_restart:
        return replace(form, blocked="Recruitment cannot be restarted: it has not ended, or it has ended for good.")
    return form


@pages.form("/end-recruitment", Action.END_RECRUITMENT, under="progress", steers=True)
def end_recruitment(request: PageRequest) -> Answer:
    intro = "The trial goes into follow-up. Nobody else is randomized, and outcomes are still accepted."
    form = _step(
        request, "End recruitment", intro, Action.END_RECRUITMENT, lambda given: request.trial.end_recruitment(given)
    )
    return with_consequences(form, request.trial.preview_end_recruitment)


@pages.form("/close", Action.CLOSE, under="progress", pool="slow", steers=True)
def close(request: PageRequest) -> Answer:
    intro = "This takes the final look and locks the data."
    concerns = request.trial.closing_concerns()
    why = reason("Why the trial closes despite the warnings.") if concerns else reason(required=False)
    form = _step(request, "Close the trial", intro, Action.CLOSE, lambda given: request.trial.close(given or None), why)
    blocked = "The trial is closed already." if request.about.phase == "closed" else None
    return with_consequences(replace(form, warnings=concerns, blocked=blocked), request.trial.preview_close)


@pages.form("/reopen", Action.REOPEN, under="progress", pool="slow", steers=True)
def reopen(request: PageRequest) -> Answer:
    intro = "The trial goes back into follow-up. The final look stays in the log, and its verdicts no longer hold."
    form = _step(request, "Reopen the trial", intro, Action.REOPEN, lambda given: request.trial.reopen(given))
    if request.about.phase != "closed":
        return replace(form, blocked="The trial is not closed.")
    lapses = [each for each in request.trial.verdicts() if each.final and each.fate not in ("lapsed", "voided")]
    return replace(form, basis=[each.id for each in lapses], template="results/reopen.html", context={"lapses": lapses})


@pages.form("/correct-times", Action.CORRECT_CLOCK, under="log", pool="slow")
def correct_times(request: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        first, last = (whole_number(values[name]) if values[name] else None for name in ("first", "last"))
        stored = request.trial.correct_times(instant(values, "at"), values["reason"], first=first, last=last)
        return done(request, stored, "signed", "log")

    fields = [
        Field(
            "first", "First misdated event", "integer", "By default, the first that is in the future.", required=False
        ),
        Field("last", "Last misdated event", "integer", "By default, the last of that run.", required=False),
        Field("at", "When the first one really happened, in UTC", "datetime-local"),
        reason(),
    ]
    return Form(
        "Correct misdated events",
        fields,
        "Sign the correction",
        act,
        "For events that a wrong clock dated. They all move by the same amount. Every look from the first of them "
        "onwards becomes void, and so do its verdicts. Assignments stand.",
        signs=Action.CORRECT_CLOCK,
        destructive=True,
        cancel=request.url("log"),
    )


@pages.form("/verdict", Action.DECIDE, under="results", pool="slow", steers=True)
def decide(request: PageRequest) -> Answer:
    number = request.number("id")
    verdict = next((each for each in request.trial.verdicts() if each.id == number), None)
    if verdict is None:
        raise NotFound("There is no such verdict.")

    def act(values: Values) -> Response:
        stored = request.trial.decide(verdict.id, accept=values["decision"] == "accept", reason=values["reason"])
        return done(request, stored, "signed", "results")

    options = {"accept": "Accept: it takes effect now", "overrule": "Overrule: the trial goes on as it is"}
    form = Form(
        f"Decide verdict {verdict.id}",
        [Field("decision", "The committee's decision", "choice", choices=options), reason()],
        "Sign the decision",
        act,
        warnings=["The trial is halted, so the results may be wrong."] if request.about.halted else (),
        signs=Action.DECIDE,
        blocked=None if verdict.fate == "waiting" else f"This verdict is not waiting: it is {verdict.fate}.",
        cancel=request.url("results"),
        template="results/verdict.html",
        context={"verdict": verdict, "heading": "What will follow if you accept"},
    )
    return with_consequences(form, lambda: request.trial.preview_decision(verdict.id, accept=True))


def with_consequences(form: Form, preview: Callable[[], Consequences]) -> Form:
    """The form, showing what `preview` says will follow. It is blocked if the step would be refused."""
    if form.blocked:
        return form
    try:
        consequences = preview()
    except Refused as refusal:
        return replace(form, blocked=str(refusal))
    # A verdict's event number and probabilities move with every new outcome. What it would do is what is signed for.
    reached = [(each.then, each.arms, each.subgroup, each.fate) for each in consequences.verdicts]
    effects = [structs.replace(consequences, verdicts=[]), reached]
    return replace(form, basis=[form.basis, effects], context=form.context | {"consequences": consequences})


def _step(
    request: PageRequest,
    title: str,
    intro: str,
    action: Action,
    write: Callable[[str], Stored],
    why: Field | None = None,
) -> Form:
    """A form that asks for a reason, and for a signature if the action needs one.

    `write` must get `request.trial` only when it is called, since by then the caller has signed.
    """
    signed = action.meaning is not None
    return Form(
        title,
        [why or reason()],
        f"Sign and {title.lower()}" if signed else title,
        lambda values: done(request, write(values["reason"]), "signed" if signed else "saved", "progress"),
        intro,
        signs=action if signed else None,
        cancel=request.url("progress"),
    )
