"""Printing what a step would cause."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from equipoise.cli.printing import NOTE, Answer, Page
from equipoise.cli.status import add_verdicts
from equipoise.errors import Refused

if TYPE_CHECKING:
    from equipoise.trial.views.consequences import Consequences

Preview = Annotated[bool, Option("--dry-run", help="Say what would follow, and store nothing.")]
ReasonUnlessPreview = Annotated[
    str | None, Option("--reason", metavar="TEXT", help="Why. It is kept in the log. A dry run needs none.")
]


def required(reason: str | None) -> str:
    if reason is None:
        raise Refused("Give --reason, or else --dry-run to see what would follow.", field="reason")
    return reason


def previewed(consequences: "Consequences", notes: Sequence[str] = ()) -> Answer:
    page = Page().line("Dry run. Nothing was stored.", NOTE)
    for note in notes:
        page.paragraph(note, indent="  - ")
    return Answer({"consequences": consequences, "notes": notes}, add_consequences(page, consequences))


def add_consequences(page: Page, consequences: "Consequences") -> Page:
    page.heading("What follows").fields(
        {
            "Arms that win": consequences.wins or None,
            "Arms that close": consequences.closes or None,
            "Arms that open": consequences.opens or None,
            "New control": consequences.new_control,
            "Subgroups that end": consequences.ends_subgroups or None,
            "Recruitment ends": consequences.ends_recruitment,
        }
    )
    for heading, verdicts in (("New verdicts", consequences.verdicts), ("Verdicts that lapse", consequences.lapses)):
        if verdicts:
            add_verdicts(page.heading(heading, NOTE), verdicts)
    return page
