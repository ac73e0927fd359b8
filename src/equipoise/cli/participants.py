"""Randomizing, entering outcomes, and showing and correcting participants' records."""

from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from equipoise.cli.invocation import ParticipantId, Reason, Strata, Timezone, TrialId, parse_time, trial_of
from equipoise.cli.operations import then_alerting
from equipoise.cli.printing import GOOD, HEADING, NOTE, Answer, Page, cell, counted
from equipoise.cli.receipts import acknowledged

AtSite = Annotated[str, Option("--site", metavar="SITE", help="The participant's site.")]
Eligible = Annotated[str | None, Option(metavar="A,B", help="Restrict them to these arms.")]
Covariates = Annotated[list[str] | None, Option("--covariate", metavar="NAME=VALUE", help="Such as age=71.")]
Correction = Annotated[str | None, Option("--reason", metavar="TEXT", help="Needed to correct a recorded value.")]
Revision = Annotated[int | None, Option(metavar="N", help="Refuse if the record has changed since this revision.")]
Outcomes = Annotated[list[str], Argument(metavar="OUTCOME...", help="The outcomes' names.")]

participants = Typer(help="See participants, and record what happened to them.")


def randomize(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    site: AtSite,
    strata: Strata = None,
    eligible: Eligible = None,
    covariates: Covariates = None,
) -> Answer:
    """Randomize a participant. Asking again gives the same answer."""
    from equipoise.trial.requests import Enrolment

    enrolment = Enrolment(participant, site, _strata(strata), _arms(eligible), _covariates(covariates))
    given, new = trial_of(context, trial).enrol(enrolment)
    told = f"arm {given.arm}" if given.arm else f"kit {given.kit}" if given.kit else f"number {given.number}"
    page = Page().line(f"{given.participant}: {told}", GOOD)
    page.fields({"Warning": given.warning, "Randomized": given.randomized_at, "Receipt": given.receipt})
    if not new:
        page.paragraph("They were randomized before. This is the same answer.", NOTE)
    return Answer(given, page)


def outcome(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    values: Annotated[list[str], Argument(metavar="NAME=VALUE...", help="Such as response=1 change=-0.25.")],
    reason: Correction = None,
    revision: Revision = None,
) -> Answer:
    """Record or correct a participant's outcomes.

    A time to event has two values: death=1 death_days=12 for an event, or death=0 death_days=90 for none so far.
    """
    from equipoise.intake.options import pairs

    given = pairs(values, "each outcome as NAME=VALUE")
    stored = trial_of(context, trial).record_outcomes(participant, given, reason, revision=revision)
    return acknowledged(stored, f"Recorded {', '.join(given)} of {participant}.")


@participants.command("list")
def list_participants(
    context: Context,
    trial: TrialId,
    site: Annotated[str | None, Option("--site", metavar="SITE", help="At this site only.")] = None,
    search: Annotated[str, Option(metavar="TEXT", help="With this in their id, number or kit code.")] = "",
    due: Annotated[bool, Option("--due", help="With an outcome that is due or overdue.")] = False,
    overdue: Annotated[bool, Option("--overdue", help="With an outcome that is overdue.")] = False,
    offset: Annotated[int, Option(metavar="N", min=0, help="Skip this many.")] = 0,
    limit: Annotated[int, Option(metavar="N", min=1, help="List at most this many.")] = 50,
) -> Answer:
    """List participants, latest first.

    With --due or --overdue, the earliest come first.
    """
    handle = trial_of(context, trial)
    about = handle.overview()
    found = handle.participants(site, search, "due" if due else "overdue" if overdue else None, offset, limit)
    rows = (
        [each.participant, each.site, each.randomized_at, each.arm or each.kit or each.number, each.flags]
        + [entry.state if entry.value is None else str(entry.value) for entry in each.outcomes.values()]
        for each in found.participants
    )
    told = {"open": "Arm", "pharmacist": "Number", "kit": "Kit"}[about.masking]
    page = Page().line(f"{len(found.participants):,} of {counted(found.total, 'participant')}", HEADING)
    return Answer(
        found, page.table(["Participant", "Site", "Randomized", told, "Flags", *about.outcomes], rows, left=5)
    )


@participants.command()
def show(context: Context, trial: TrialId, participant: ParticipantId) -> Answer:
    """Show one participant's record. A masked arm stays hidden."""
    found = trial_of(context, trial).participant(participant)
    page = Page().line(found.participant, HEADING)
    page.fields(
        {"Site": found.site, "Randomized": found.randomized_at, "Source": found.source}
        | {"Arm": found.arm, "Number": found.number, "Kit": found.kit}
        | {"Strata": found.strata or None, "Covariates": found.covariates or None, "Flags": found.flags or None}
        | {"Revision": found.revision}
    )
    rows = (
        [name, entry.state, None if entry.value is None else str(entry.value), entry.due_at]
        for name, entry in found.outcomes.items()
    )
    return Answer(found, page.line().table(["Outcome", "State", "Value", "Due"], rows, left=4))


@participants.command()
def history(context: Context, trial: TrialId, participant: ParticipantId) -> Answer:
    """List each change to a participant's record, with who made it and why."""
    from msgspec import structs

    entries = trial_of(context, trial).participant_history(participant)
    page = Page() if entries else Page().line("The record has not changed since the assignment.")
    for entry in entries:
        page.heading(f"{cell(entry.at)}  {type(entry.data).__name__}, by {entry.by}")
        details = structs.asdict(entry.data) | {
            "participant": None,
            "signed by": entry.signature and entry.signature.name,
        }
        page.fields({name.replace("_", " ").capitalize(): value or None for name, value in details.items()})
    return Answer(entries, page)


@participants.command()
def covariates(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    values: Annotated[list[str], Argument(metavar="NAME=VALUE...", help="Such as age=71.")],
    reason: Correction = None,
    revision: Revision = None,
) -> Answer:
    """Add covariates that were not known at randomization, or correct them."""
    given = _covariates(values)
    stored = trial_of(context, trial).record_covariates(participant, given, reason, revision=revision)
    return acknowledged(stored, f"Recorded {', '.join(given)} of {participant}.")


@participants.command()
def withdraw(context: Context, trial: TrialId, participant: ParticipantId, reason: Reason) -> Answer:
    """Record a withdrawal. The participant still counts in the analysis."""
    return acknowledged(trial_of(context, trial).withdraw(participant, reason), f"{participant} is withdrawn.")


@participants.command()
def in_error(context: Context, trial: TrialId, participant: ParticipantId, reason: Reason) -> Answer:
    """Record that a participant was randomized in error. The assignment stands."""
    stored = trial_of(context, trial).mark_in_error(participant, reason)
    return acknowledged(stored, f"{participant} is marked as randomized in error.")


@participants.command()
def duplicate(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    same_as: Annotated[str, Option(metavar="PARTICIPANT", help="The person's first id.")],
    reason: Reason,
) -> Answer:
    """Record a person's second id, which then no longer counts."""
    stored = trial_of(context, trial).mark_duplicate(participant, same_as, reason)
    return acknowledged(stored, f"{participant} is marked as a duplicate of {same_as}.")


@participants.command()
def unflag(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    flag: Annotated[Literal["withdrawn", "in_error", "duplicate"], Option(help="The flag to take back.")],
    reason: Reason,
) -> Answer:
    """Take back a withdrawal, an error or a duplicate that was recorded by mistake."""
    stored = trial_of(context, trial).lift_flag(participant, flag, reason)
    return acknowledged(stored, f"{participant} is no longer marked as {flag.replace('_', ' ')}.")


@participants.command()
def correct_stratum(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    strata: Annotated[list[str], Option("--stratum", metavar="FACTOR=LEVEL", help="The right level.")],
    reason: Reason,
    revision: Revision = None,
) -> Answer:
    """Record a participant's true stratum. The assignment stands."""
    stored = trial_of(context, trial).correct_strata(participant, _strata(strata), reason, revision=revision)
    return acknowledged(stored, f"The strata of {participant} are corrected.")


@participants.command()
def missing(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    names: Outcomes,
    reason: Reason,
    revision: Revision = None,
) -> Answer:
    """Declare that outcomes will never come."""
    stored = trial_of(context, trial).declare_missing(participant, names, reason, revision=revision)
    return acknowledged(stored, f"Declared {', '.join(names)} of {participant} missing.")


@participants.command()
def retract(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    names: Outcomes,
    reason: Reason,
    revision: Revision = None,
) -> Answer:
    """Take recorded outcomes back, so that they are pending again."""
    stored = trial_of(context, trial).retract_outcomes(participant, names, reason, revision=revision)
    return acknowledged(stored, f"Retracted {', '.join(names)} of {participant}.")


@participants.command()
def manual(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    site: AtSite,
    arm: Annotated[str, Option("--arm", metavar="ARM", help="The arm that they were given.")],
    at: Annotated[str, Option("--at", "--randomized-at", metavar="TIME", help="Such as '2027-03-04 14:30'.")],
    reason: Reason,
    strata: Strata = None,
    timezone: Timezone = "UTC",
    number: Annotated[str | None, Option(metavar="TEXT", help="The number that they were given.")] = None,
    kit: Annotated[str | None, Option(metavar="CODE", help="The kit that they were given.")] = None,
    eligible: Eligible = None,
    covariates: Covariates = None,
) -> Answer:
    """Enter an assignment that was made by hand during an outage."""
    when = parse_time(at, timezone)
    stored = trial_of(context, trial).enter_manual(
        participant,
        site,
        arm,
        randomized_at=when,
        reason=reason,
        strata=_strata(strata),
        number=number,
        kit=kit,
        eligible=_arms(eligible),
        covariates=_covariates(covariates),
    )
    return acknowledged(stored, f"The assignment of {participant} is entered, and marked as made by hand.")


@participants.command()
def unblind(
    context: Context,
    trial: TrialId,
    participant: Annotated[str, Argument(metavar="PARTICIPANT", help="Their id, number or kit code.")],
    reason: Reason,
    for_safety: Annotated[bool, Option("--for-safety", help="For a safety report, without telling the site.")] = False,
) -> Answer:
    """Break the blind in an emergency. It is logged, and raises an alert."""
    handle = trial_of(context, trial)
    found = (handle.unblind_for_safety if for_safety else handle.unblind)(participant, reason)
    page = Page().line(f"{found.participant}: arm {found.arm}", GOOD)
    page.fields({"Warning": found.warning, "Receipt": found.receipt})
    return then_alerting(context, Answer(found, page))


def _covariates(given: list[str] | None) -> dict[str, str]:
    from equipoise.intake.options import pairs

    return pairs(given, "each covariate as NAME=VALUE")


def _arms(given: str | None) -> list[str] | None:
    return None if given is None else [arm.strip() for arm in given.split(",")]


def _strata(given: list[str] | None) -> dict[str, str]:
    from equipoise.intake.options import pairs

    return pairs(given, "--stratum FACTOR=LEVEL")
