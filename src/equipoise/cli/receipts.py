"""The answer to a command that adds to a trial's log."""

from typing import TYPE_CHECKING

from equipoise.cli.printing import GOOD, Answer, Page

if TYPE_CHECKING:
    from equipoise.service.store.pending_write import Stored

UNCHANGED = "Nothing changed: the trial had this already."


def acknowledged(stored: "Stored", done: str) -> Answer:
    if not stored.changes:
        return Answer(stored, Page().line(UNCHANGED))
    return Answer(stored, Page().line(done, GOOD).fields({"Receipt": stored.receipt}))
