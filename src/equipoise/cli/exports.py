"""Exporting a trial as a bundle, a table or a Stan program, and listing its events."""

import json
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from equipoise.cli.invocation import AsOf, TrialId, check_output, trial_of
from equipoise.cli.printing import GOOD, NOTE, Answer, Page, cell
from equipoise.errors import Refused


def export(
    context: Context,
    trial: TrialId,
    bundle: Annotated[Path | None, Option(metavar="FILE", help="The whole log, for `audit --bundle`.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="One row for each participant.")] = None,
    stan: Annotated[
        Path | None, Option(metavar="FOLDER", help="A regression as a Stan program, with its data.")
    ] = None,
    target: Annotated[str | None, Option(metavar="OUTCOME", help="With --stan, another outcome's model.")] = None,
    as_of: AsOf = None,
) -> Answer:
    """Write a trial's evidence, its data or its model to a file. Unblinded."""
    from msgspec.structs import asdict

    chosen = [path for path in (bundle, csv, stan) if path]
    if len(chosen) != 1 or (target and not stan):
        raise Refused("Give either --bundle FILE or --csv FILE, or else --stan FOLDER with or without --target.")
    file, handle = chosen[0], trial_of(context, trial)
    if stan:
        made = handle.export_stan(stan, as_of, target)
    else:
        check_output(file)
        made = (handle.export_bundle if bundle else handle.export_csv)(file, as_of)
    page = Page().line(f"Wrote {file}. It holds unblinded data.", GOOD)
    page.fields(
        {
            "As of event": str(made.events),
            "Head": made.head,
            "Participants": made.participants,
            "Checkpoints": made.checkpoints,
        }
    )
    for note in made.notes:
        page.paragraph(note, NOTE)
    return Answer(asdict(made) | {"file": str(file)}, page)


def events(
    context: Context,
    trial: TrialId,
    kind: Annotated[str | None, Option("--type", metavar="TYPE", help="Such as LookTaken.")] = None,
    participant: Annotated[str | None, Option(metavar="ID", help="About this participant.")] = None,
    actor: Annotated[str | None, Option(metavar="NAME", help="By this account.")] = None,
    before: Annotated[int | None, Option(metavar="SEQ", help="Earlier than this event.")] = None,
    limit: Annotated[int, Option(metavar="N", help="List at most this many.")] = 50,
) -> Answer:
    """Page through the log, newest first. Unblinded."""
    found = trial_of(context, trial).events(kind, participant, actor, before, limit)
    page = Page() if found.events else Page().line("No event matches.")
    for each in found.events:
        page.heading(f"Event {each.seq}: {each.type}").fields(
            {"When": each.at, "By": each.actor and f"{each.actor.name} ({each.actor.interface})"}
        )
        if each.actor and (signature := each.actor.signature):
            page.line(f'  Signed by {signature.name} at {cell(signature.at)}: "{signature.meaning}"')
        page.fields({"Data": json.dumps(each.data, ensure_ascii=False), "Hash": each.hash})
    return Answer(found, page.heading(f"For older events: --before {found.older}") if found.older else page)
