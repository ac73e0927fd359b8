"""Validating a design on this installation, before its trial opens."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from equipoise.cli.invocation import Report, check_output, write_report
from equipoise.cli.printing import BAD, GOOD, Answer, Page, counted, progress_bar

LISTED = 10


def validate(file: Annotated[Path, Argument(metavar="DESIGN", help="A design file.")], report: Report = None) -> Answer:
    """Rehearse a design in a scratch home, and compare each result with one that was worked out separately."""
    from equipoise import validation
    from equipoise.design import load_design

    check_output(report, file)
    design = load_design(file)
    with progress_bar("Validating"):
        found = validation.validate(design)
    if found.ok:
        page = Page().line(f"PASSED. All {counted(found.passed, 'check')} gave the expected result.", GOOD)
    else:
        page = Page().line(f"FAILED. {counted(found.failed, 'check')} did not give the expected result.", BAD)
    page.fields({"Design hash": found.design_hash})
    rows = ([part.title, len(part.checks), sum(not check.passed for check in part.checks)] for part in found.sections)
    page.line().table(["Section", "Checks", "Failed"], rows)
    for check in [check for part in found.sections for check in part.checks if not check.passed][:LISTED]:
        page.heading(check.what, BAD).fields({"Expected": check.expected, "Actual": check.actual})
    if report:
        write_report(report, validation.validation_report(design, found))
        page.heading(f"Wrote {report}.")
    return Answer(found, page, fault=not found.ok)
