"""Importing outcomes, history, posterior draws and kits from files."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

from equipoise.cli.invocation import TrialId, trial_of
from equipoise.cli.previews import add_consequences
from equipoise.cli.printing import GOOD, NOTE, Answer, Page, counted, progress_bar
from equipoise.cli.receipts import UNCHANGED
from equipoise.cli.status import status_page

if TYPE_CHECKING:
    from equipoise.intake import Reading
    from equipoise.service.operations.importing import Imported

File = Annotated[Path, Argument(metavar="FILE", help="A CSV or xlsx file.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check the file and say what would change. Store nothing.")]
ListAll = Annotated[bool, Option("--all", help="With --dry-run, list every change.")]
Plan = Annotated[
    str | None, Option("--plan", metavar="DIGEST", help="From a dry run. Refuse if the import would now differ.")
]
READING_OPTIONS = {
    "column": Annotated[list[str] | None, Option(metavar="FIELD=HEADER", help="Where a field is in the file.")],
    "recode": Annotated[list[str] | None, Option(metavar="FIELD:OLD=NEW", help="Replace a value. NEW may be empty.")],
    "where": Annotated[
        list[str] | None, Option(metavar="HEADER=VALUE", help="Read only these rows. HEADER!=VALUE leaves them out.")
    ],
    "dates": Annotated[str | None, Option(metavar="dmy|mdy", help="How to read 03/04/2027.")],
    "decimal": Annotated[str | None, Option(metavar="MARK", help="The decimal mark: '.' or ','.")],
    "timezone": Annotated[str | None, Option(metavar="ZONE", help="For times with no offset. UTC by default.")],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")],
    "encoding": Annotated[str | None, Option(metavar="NAME", help="A CSV file's encoding. UTF-8 by default.")],
}
STORED_AS = {
    "SiteAdded": "New sites",
    "ParticipantRandomized": "Assignments",
    "OutcomesRecorded": "Participants with new or changed outcomes",
    "CovariatesRecorded": "Participants with new or changed covariates",
    "KitsAdded": "Batches of kits",
    "DrawsUploaded": "Sets of draws",
}

imports = Typer(help="Load outcomes, history, posterior draws or kits from a file.")


def reads_a_file(command: Callable[..., Answer]) -> Callable[..., Answer]:
    """Add the READING_OPTIONS to a command. The command gets their values from `reading_of`."""
    own = inspect.signature(command)
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in READING_OPTIONS.items()
    ]

    @wraps(command)
    def with_options(**given: Any) -> Answer:
        return command(**{name: given[name] for name in own.parameters})

    vars(with_options)["__signature__"] = own.replace(parameters=[*own.parameters.values(), *added])
    return with_options


def reading_of(context: Context) -> "Reading":
    from equipoise.intake.options import reading_from

    return reading_from(**{name: value for name in READING_OPTIONS if (value := context.params[name]) is not None})


@imports.command()
@reads_a_file
def outcomes(
    context: Context,
    trial: TrialId,
    file: File,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Needed if recorded values change.")] = None,
    dry_run: DryRun = False,
    list_all: ListAll = False,
    plan: Plan = None,
) -> Answer:
    """Import outcomes, with a row for each participant or visit."""
    listing = {"preview_limit": None} if list_all else {}
    load = trial_of(context, trial).import_outcomes
    return _import(context, load, file, reason=reason, dry_run=dry_run, plan=plan, **listing)


@imports.command()
@reads_a_file
def history(
    context: Context, trial: TrialId, file: File, dry_run: DryRun = False, list_all: ListAll = False, plan: Plan = None
) -> Answer:
    """Import assignments that were made elsewhere, before the first draw here."""
    listing = {"preview_limit": None} if list_all else {}
    return _import(context, trial_of(context, trial).import_history, file, dry_run=dry_run, plan=plan, **listing)


@imports.command()
@reads_a_file
def draws(
    context: Context,
    trial: TrialId,
    file: File,
    data_as_of: Annotated[int | None, Option(metavar="SEQ", help="The last event that the model saw.")] = None,
    model_file: Annotated[Path | None, Option(metavar="FILE", help="The model. Its name and hash are logged.")] = None,
    software: Annotated[str | None, Option(metavar="TEXT", help="What fitted it, with its version.")] = None,
    diagnostics: Annotated[str | None, Option(metavar="TEXT", help="Such as R-hat and divergences.")] = None,
    dry_run: DryRun = False,
    plan: Plan = None,
) -> Answer:
    """Import joint posterior draws from another model, in columns ARM.OUTCOME."""
    about = {"data_as_of": data_as_of, "model_file": model_file, "software": software, "diagnostics": diagnostics}
    return _import(context, trial_of(context, trial).import_draws, file, dry_run=dry_run, plan=plan, **about)


@imports.command()
@reads_a_file
def kits(context: Context, trial: TrialId, file: File, dry_run: DryRun = False, plan: Plan = None) -> Answer:
    """Import a list of kits, with each one's code, arm and site."""
    return _import(context, trial_of(context, trial).import_kits, file, dry_run=dry_run, plan=plan)


def _import(context: Context, load: "Callable[..., Imported]", file: Path, **options: object) -> Answer:
    with progress_bar("Importing") as progress:
        done = load(file, reading_of(context), progress=progress, **options)
    rows = f"{counted(done.rows, 'row')} of {file}"
    if not done.changes:
        page = Page().line(f"Read {rows}. {UNCHANGED}")
    elif done.dry_run:
        page = Page().line(f"Dry run: {rows} can be imported. Nothing was stored.", NOTE)
    else:
        page = Page().line(f"Imported {rows}.", GOOD)
    page.fields(
        {STORED_AS.get(kind, kind): count for kind, count in done.changes.items()}
        | {"Corrections": done.corrections or None, "Columns not used": done.ignored or None, "Receipt": done.receipt}
        | {"Plan": done.plan if done.changes else None}
    )
    if done.corrections and not options.get("reason"):
        page.line("To import the corrections, give --reason.", NOTE)
    for note in done.notes:
        page.line(note, NOTE)
    if done.consequences and done.consequences.verdicts:
        add_consequences(page, done.consequences)
    if done.kits:
        page.heading("New kits")
        page.table(["Site", "Arm", "Kits"], ([each.site, each.arm, each.count] for each in done.kits), left=2)
    if done.preview:
        changes = (
            [
                each.participant,
                each.outcome,
                _value(each.before) if each.correction else each.before,
                _value(each.value),
            ]
            for each in done.preview
        )
        partly = f"The first {len(done.preview):,} of {done.values:,} changes (--all lists every one)"
        page.heading("The changes" if len(done.preview) == done.values else partly)
        page.table(["Participant", "Outcome", "Now", "Would be"], changes, left=2)
    return Answer(done, page.extend(status_page(done.status)) if done.status else page)


def _value(value: object) -> str:
    return "missing" if value is None else str(value)
