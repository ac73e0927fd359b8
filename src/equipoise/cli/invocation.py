"""What all commands share: the home, and the arguments that many of them take."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from equipoise.errors import Refused

if TYPE_CHECKING:
    from equipoise.service.home import Home
    from equipoise.service.trial import Trial

TrialId = Annotated[str, Argument(metavar="TRIAL", help="The trial's id.")]
ParticipantId = Annotated[str, Argument(metavar="PARTICIPANT", help="The participant's id.")]
Reason = Annotated[str, Option("--reason", metavar="TEXT", help="Why. It is kept in the log.")]
Strata = Annotated[list[str] | None, Option("--stratum", metavar="FACTOR=LEVEL", help="Once for each factor.")]
Timezone = Annotated[str, Option(metavar="ZONE", help="The zone of a time that has no offset.")]
Report = Annotated[Path | None, Option("--report", metavar="FILE", help="Also write a report in HTML.")]
AsOf = Annotated[int | None, Option("--as-of", metavar="SEQ", help="As things stood just after this event.")]

HOME_FILES = ("key", "ledger.db", "ledger.db-journal", "settings.toml", "accounts.jsonl")
HOME_FOLDERS = ("heads", "checkpoints", "snapshots", "unblindings", "look-ups")


@dataclass
class Invocation:
    """The options that may stand before or after any command's name, and what stays open until it ends."""

    home: Path | None = None
    json: bool = False
    opened: "Home | None" = None
    resources: ExitStack = field(default_factory=ExitStack)


def invocation_of(context: Context) -> Invocation:
    invocation: Invocation = context.obj
    return invocation


def home_of(context: Context, *, create: bool = False) -> "Home":
    from equipoise.service.home import open_home

    invocation = invocation_of(context)
    if invocation.opened is None:
        invocation.opened = invocation.resources.enter_context(
            open_home(invocation.home, create=create, interface="cli")
        )
    return invocation.opened


def trial_of(context: Context, trial: str) -> "Trial":
    return home_of(context).trial(trial)


def parse_time(text: str, timezone: str) -> datetime:
    from equipoise.intake import Reading
    from equipoise.intake.dates import moment_of

    zone = Reading(timezone=timezone).zone()
    try:
        return moment_of(text.strip(), None, zone)
    except Refused:
        moment_of(text.strip(), "dmy", zone)  # raises again, unless the trouble was the order of day and month
        raise Refused(f"{text!r:.70} can be read in two orders; write it like 2027-03-04 14:30.", field="at") from None


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse an output that cannot be written, or that would replace one of the inputs or one of a home's files."""
    if output is None:
        return
    target = output.resolve()
    if target.is_dir() or not (output.exists() or target.parent.is_dir()):
        raise Refused(f"Cannot write {output}: {'it is a folder' if target.is_dir() else 'there is no such folder'}.")
    if _belongs_to_a_home(target) or any(path and path.resolve() == target for path in inputs):
        raise Refused(f"{output} is in use, and is left as it is. Choose another name.")


def _belongs_to_a_home(target: Path) -> bool:
    """Whether it is one of a home's own files, or lies in one of its own folders. Every home has a folder `heads`."""
    return any(
        path.name in HOME_FILES + HOME_FOLDERS and (path.parent / "heads").is_dir()
        for path in (target, *target.parents)
    )


def write_report(path: Path, html: str) -> None:
    from equipoise.files import output_file

    with output_file(path) as file:
        file.write(html.encode())
