"""Commands that start, amend, close and recover a trial, and decide its verdicts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from equipoise.cli import homes, imports
from equipoise.cli.designs import DesignFile, in_words
from equipoise.cli.invocation import Reason, Timezone, TrialId, home_of, parse_time, trial_of
from equipoise.cli.operations import then_alerting
from equipoise.cli.previews import Preview, ReasonUnlessPreview, previewed, required
from equipoise.cli.printing import BAD, GOOD, HEADING, NOTE, Answer, Page, counted
from equipoise.cli.receipts import acknowledged
from equipoise.cli.sites import OUTCOME_STATES
from equipoise.cli.status import add_verdicts
from equipoise.errors import Conflict, Refused

if TYPE_CHECKING:
    from equipoise.service.home import Home
    from equipoise.service.trial import Trial

Documents = Annotated[
    list[Path] | None, Option("--document", metavar="FILE", help="A protocol or plan, whose hash is logged.")
]
VerdictId = Annotated[int, Argument(metavar="VERDICT", help="Its number in `trial verdict list`.")]

trials = Typer(help="Start, steer, close and recover trials.")
verdict = Typer(help="List, accept or overrule the stopping rules' verdicts.")
trials.add_typer(verdict, name="verdict")


@trials.command()
def start(context: Context, file: DesignFile, documents: Documents = None) -> Answer:
    """Start a trial: log its design, its documents' hashes and its ticket commitment."""
    from equipoise.design import cautions, design_hash, load_design
    from equipoise.service.operations.oversight import document_hashes

    design, hashes = load_design(file), document_hashes(documents or ())
    home = home_of(context, create=True)
    home.start_trial(design, hashes)
    page = Page().line(f"Started {design.id}: {design.title}", GOOD)
    page.fields(
        {"Home": home.path, "Design hash": design_hash(design)} | {f"Hash of {n}": h for n, h in hashes.items()}
    )
    for risk in cautions(design):
        page.paragraph(f"Caution: {risk}", NOTE)
    return Answer({"trial": design.id, "design_hash": design_hash(design), "documents": hashes}, page)


@trials.command("list")
def list_trials(context: Context) -> Answer:
    """List the trials in the home."""
    home = home_of(context)
    found = [_listed(home, trial) for trial in home.trial_ids()]
    rows = (
        [each["id"], each.get("title"), "halted" if each["halted"] else each["phase"], each.get("participants")]
        for each in found
    )
    page = Page().table(["Trial", "Title", "State", "Participants"], rows, left=3)
    return Answer(found, page if found else Page().line("There is no trial yet. Run `equipoise trial start`."))


def _listed(home: "Home", trial: str) -> dict[str, object]:
    """A trial that is too damaged to read is listed as halted, so that it does not hide the others."""
    try:
        title, progress = home.trial(trial).overview().title, home.trial(trial).progress()
    except Conflict as damage:
        return {"id": trial, "halted": damage.message}
    sizes = {"participants": progress.participants, "max_participants": progress.max_participants}
    return {"id": trial, "title": title, "phase": progress.phase, "halted": progress.halted, **sizes}


@trials.command()
def show(context: Context, trial: TrialId) -> Answer:
    """Show recruitment and the completeness of the data. It keeps the blind."""
    handle = trial_of(context, trial)
    about, progress = handle.overview(), handle.progress()
    page = Page().line(f"{about.id}: {about.title}", HEADING)
    enrolled = f"{progress.participants:,} of {progress.max_participants:,}, at {counted(len(about.sites), 'site')}"
    state = "halted" if progress.halted else about.phase
    page.fields({"State": state, "Participants": enrolled, "Masking": about.masking})
    if progress.halted:
        page.paragraph(f"Halted. {progress.halted}", BAD)
    if about.paused:
        page.paragraph(f"Paused by {about.paused.by}: {about.paused.reason}", NOTE)
    if short := handle.stock_warnings():
        page.paragraph(f"These sites need kits within 30 days, or must count theirs: {', '.join(short)}.", NOTE)
    rows = ([name, *(counts.get(state, 0) for state in OUTCOME_STATES)] for name, counts in progress.outcomes.items())
    page.line().table(["Outcome", *map(str.capitalize, OUTCOME_STATES)], rows)
    return Answer({"overview": about, "progress": progress, "short_of_kits": short}, page)


@trials.command()
def design(context: Context, trial: TrialId) -> Answer:
    """Show the design in force, in plain words."""
    return in_words(trial_of(context, trial).design(), f"The design of {trial}, with every amendment.")


@trials.command()
def amend(
    context: Context,
    trial: TrialId,
    file: Annotated[Path | None, Argument(metavar="FILE", help="The whole design as it is to be.")] = None,
    reason: ReasonUnlessPreview = None,
    close_arms: Annotated[list[str] | None, Option("--close-arm", metavar="ARM", help="Close this arm.")] = None,
    documents: Documents = None,
    upgrade: Annotated[bool, Option("--upgrade-algorithm", help="Move to this release's algorithm.")] = False,
    dry_run: Preview = False,
) -> Answer:
    """Change the design from now on, close arms, or log new documents."""
    from equipoise.design import changes, load_design

    if not (file or close_arms or documents or upgrade):
        raise Refused("Give the amended design's FILE, or --close-arm, --document or --upgrade-algorithm.")
    handle = trial_of(context, trial)
    before, amended = handle.design(), load_design(file) if file else None
    if dry_run:
        consequences = handle.preview_amendment(amended, close_arms or (), upgrade_algorithm=upgrade)
        return previewed(consequences, list(changes(before, amended or before)))
    stored = handle.amend(
        amended,
        reason=required(reason),
        close_arms=close_arms or (),
        documents=documents or (),
        upgrade_algorithm=upgrade,
    )
    answer = acknowledged(stored, f"{trial} is amended.")
    for change in changes(before, handle.design()):
        answer.page.paragraph(change, indent="  - ")
    return answer


@trials.command()
def look(context: Context, trial: TrialId, reason: Reason) -> Answer:
    """Take an unscheduled look, which runs the stopping rules."""
    return acknowledged(trial_of(context, trial).look(reason), "The look is logged. `equipoise status` shows it.")


@verdict.command("list")
def list_verdicts(context: Context, trial: TrialId) -> Answer:
    """List every verdict so far, and what became of it. Unblinded."""
    verdicts = trial_of(context, trial).verdicts()
    return Answer(verdicts, add_verdicts(Page(), verdicts) if verdicts else Page().line("There is no verdict."))


@verdict.command()
def accept(
    context: Context, trial: TrialId, number: VerdictId, reason: ReasonUnlessPreview = None, dry_run: Preview = False
) -> Answer:
    """Let a waiting verdict take effect."""
    return _decide(trial_of(context, trial), number, reason, accept=True, dry_run=dry_run)


@verdict.command()
def overrule(
    context: Context, trial: TrialId, number: VerdictId, reason: ReasonUnlessPreview = None, dry_run: Preview = False
) -> Answer:
    """Set a waiting verdict aside."""
    return _decide(trial_of(context, trial), number, reason, accept=False, dry_run=dry_run)


def _decide(trial: "Trial", number: int, reason: str | None, *, accept: bool, dry_run: bool) -> Answer:
    if dry_run:
        return previewed(trial.preview_decision(number, accept=accept))
    stored = trial.decide(number, accept=accept, reason=required(reason))
    return acknowledged(stored, f"Verdict {number} is {'accepted' if accept else 'overruled'}.")


@trials.command()
def pause(context: Context, trial: TrialId, reason: Reason) -> Answer:
    """Stop randomizing for now. Outcomes are still accepted."""
    return acknowledged(trial_of(context, trial).pause(reason), f"{trial} is paused.")


@trials.command()
def resume(context: Context, trial: TrialId, reason: Reason) -> Answer:
    """Lift a halt, or else a pause, or else an ordered end of recruitment."""
    handle = trial_of(context, trial)
    stored, after = handle.resume(reason), handle.progress()
    return acknowledged(stored, f"Resumed. The state of {trial} is now: {'halted' if after.halted else after.phase}.")


@trials.command()
def end_recruitment(
    context: Context, trial: TrialId, reason: ReasonUnlessPreview = None, dry_run: Preview = False
) -> Answer:
    """End recruitment. Outcomes are still accepted."""
    if dry_run:
        return previewed(trial_of(context, trial).preview_end_recruitment())
    return acknowledged(trial_of(context, trial).end_recruitment(required(reason)), f"{trial} is in follow-up.")


@trials.command()
def close(
    context: Context,
    trial: TrialId,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Needed if --dry-run lists a concern.")] = None,
    dry_run: Preview = False,
) -> Answer:
    """Take the final look, lock the data and sign a checkpoint."""
    handle = trial_of(context, trial)
    if dry_run:
        return previewed(handle.preview_close(), handle.closing_concerns())
    answer = acknowledged(handle.close(reason), f"{trial} is closed, and its data are locked.")
    answer.page.paragraph(f"`equipoise trial verdict list {trial}` shows any verdict of the final look.")
    return then_alerting(context, answer)


@trials.command()
def reopen(context: Context, trial: TrialId, reason: Reason) -> Answer:
    """Unlock a closed trial's data. Both final looks stay in the log."""
    return acknowledged(trial_of(context, trial).reopen(reason), f"{trial} is reopened, and in follow-up.")


@trials.command()
def correct_times(
    context: Context,
    trial: TrialId,
    at: Annotated[str, Option("--at", metavar="TIME", help="When the first misdated event really happened.")],
    reason: Reason,
    first: Annotated[int | None, Option(metavar="SEQ", help="Default: the first that is dated in the future.")] = None,
    last: Annotated[int | None, Option(metavar="SEQ", help="The last misdated event.")] = None,
    timezone: Timezone = "UTC",
) -> Answer:
    """Correct events that a wrong clock dated, and void the looks taken since."""
    stored = trial_of(context, trial).correct_times(parse_time(at, timezone), reason, first=first, last=last)
    return acknowledged(stored, "The times are corrected, and any look from the first misdated event on is void.")


@trials.command()
@imports.reads_a_file
def recover(
    context: Context,
    trial: TrialId,
    abandoned: Annotated[str, Option(metavar="SEQ:HASH:ASSIGNMENTS", help="The head that was lost, or `unknown`.")],
    reason: Reason,
    lost: Annotated[Path | None, Option(metavar="FILE", help="The lost assignments, as a history file.")] = None,
    incomplete: Annotated[bool, Option("--incomplete", help="Go on although some cannot be re-entered.")] = False,
) -> Answer:
    """Recover from a restore: re-enter the lost assignments, and start new tickets."""
    reading = imports.reading_of(context)
    stored = trial_of(context, trial).recover(abandoned, reason, lost, reading, incomplete=incomplete)
    entered = counted(stored.changes.get("ParticipantRandomized", 0), "assignment")
    return acknowledged(stored, f"{trial} is recovered, with {entered} re-entered and a new chain of tickets.")


trials.command()(homes.rekey)
