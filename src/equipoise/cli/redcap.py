"""Commands that connect a trial to REDCap, and show how the connection stands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from equipoise.cli.invocation import Reason, TrialId, home_of
from equipoise.cli.printing import BAD, GOOD, NOTE, Answer, Page, counted
from equipoise.cli.receipts import UNCHANGED
from equipoise.errors import Refused

MappingFile = Annotated[Path, Argument(metavar="FILE", help="The mapping, in TOML.")]

redcap = Typer(help="Randomize from REDCap forms, and read outcomes from them.")


@redcap.command()
def new(
    context: Context,
    trial: TrialId,
    file: MappingFile,
    url: Annotated[str, Option("--url", metavar="URL", help="REDCap's API, ending in /api/.")],
    timezone: Annotated[str, Option(metavar="ZONE", help="The time zone of REDCap's server.")] = "UTC",
    token_variable: Annotated[
        str, Option(metavar="NAME", help="The environment variable that holds the API token.")
    ] = "REDCAP_TOKEN",
) -> Answer:
    """Draft a mapping from the project's metadata."""
    from equipoise.files import output_file
    from equipoise.service.connectors.redcap import draft

    if file.exists():
        raise Refused(f"{file} exists, and is left as it is. Choose another name.", field="file")
    text = draft(home_of(context), trial, url, token_variable, timezone)
    with output_file(file) as output:
        output.write(text.encode())
    page = Page().line(f"Wrote {file}.", GOOD)
    return Answer({"file": str(file)}, page.line(f"Complete it, and run: equipoise redcap connect {trial} {file}"))


@redcap.command()
def connect(context: Context, trial: TrialId, file: MappingFile) -> Answer:
    """Check a mapping against the project, and sign it into the log."""
    from equipoise.service.connectors import redcap as connector

    stored = connector.connect(home_of(context), trial, file)
    path = connector.status(home_of(context), trial).trigger_path
    page = Page().line(f"Connected {trial} to REDCap." if stored.changes else UNCHANGED, GOOD)
    page.fields({"Receipt": stored.receipt})
    page.line(f"Set the project's Data Entry Trigger to the daemon's address, followed by {path}")
    return Answer({"changes": stored.changes, "receipt": stored.receipt, "trigger_path": path}, page)


@redcap.command()
def disconnect(context: Context, trial: TrialId, reason: Reason) -> Answer:
    """Stop reading from REDCap and writing to it."""
    from equipoise.service.connectors import redcap as connector

    stored = connector.disconnect(home_of(context), trial, reason)
    page = Page().line(f"Disconnected {trial} from REDCap." if stored.changes else UNCHANGED, GOOD)
    return Answer(stored, page.fields({"Receipt": stored.receipt}))


@redcap.command()
def sync(
    context: Context,
    trial: TrialId,
    everything: Annotated[bool, Option("--all", help="Reconcile every record, as the nightly check does.")] = False,
) -> Answer:
    """Read the records that have changed now, without waiting for the daemon."""
    from equipoise.service.connectors.redcap import poll, reconcile

    (reconcile if everything else poll)(home_of(context), trial)
    return status(context, trial)


@redcap.command()
def status(context: Context, trial: TrialId) -> Answer:
    """Show when the connector last ran, and the records that need attention."""
    from equipoise.service.connectors import redcap as connector

    found = connector.status(home_of(context), trial)
    if not found.connected:
        return Answer(found, Page().line(f"{trial} is not connected to REDCap."))
    page = Page().line(f"{trial} is connected to REDCap project {found.project_id} at {found.url}")
    page.fields(
        {
            "Last trigger": found.triggered_at or "never",
            "Last poll": found.polled_at or "never",
            "Last reconciled": found.reconciled_at or "never",
            "Trigger's path": found.trigger_path,
        }
    )
    if found.fault:
        page.heading("The connector has stopped", BAD).paragraph(found.fault)
    if found.problems:
        page.heading(f"{counted(len(found.problems), 'problem')} with records", NOTE)
    for problem in found.problems:
        page.paragraph(f"{problem.record} ({problem.kind}): {problem.message}")
    return Answer(found, page, fault=bool(found.fault or found.problems))
