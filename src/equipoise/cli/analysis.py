"""The final analysis."""

from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from equipoise.cli.invocation import Report, TrialId, check_output, trial_of, write_report
from equipoise.cli.printing import GOOD, HEADING, NOTE, Answer, Page, chance, counted, progress_bar
from equipoise.cli.simulation import Seed, Workers, add_provenance
from equipoise.cli.status import add_counts, add_verdicts

if TYPE_CHECKING:
    from equipoise.analysis.results import Analysis, RandomizationTest


def analyze(
    context: Context,
    trial: TrialId,
    target: Annotated[str | None, Option(metavar="NAME", help="An outcome. By default the design's target.")] = None,
    reps: Annotated[int | None, Option(metavar="N", help="Re-runs for the randomization test.")] = None,
    seed: Seed = None,
    workers: Workers = None,
    report: Report = None,
) -> Answer:
    """Give a finished trial's posteriors, estimates and p-values. Unblinded."""
    check_output(report)
    handle = trial_of(context, trial)
    with progress_bar("Re-running the trial") as progress:
        found = handle.analyze(target, reps, seed, workers=workers, progress=progress)
    page = _page(found)
    if report:
        from equipoise.reports.analysis import analysis_report

        write_report(report, analysis_report(found))
        page.line(f"Wrote {report}.", GOOD)
    return Answer(found, page)


def _page(found: "Analysis") -> Page:
    from equipoise.reports.analysis_tables import scopes, tables

    page = Page().line(f"{found.trial}: {found.title}", HEADING)
    if found.provisional:
        page.line("  Provisional: the trial is not closed.", NOTE)
    participants = f"{found.participants:,}, of whom {found.drawn:,} were drawn here"
    page.fields({"Participants": participants, "Events": found.events, "Head": found.head})
    page.heading(f"Target: {found.target} ({found.better} is better). Unblinded.")
    add_counts(page, {name: arm.posterior for name, arm in found.arms.items()})
    for subgroup, results in scopes(found):
        for table in tables(found, results):
            page.heading(f"{table.title}, where {subgroup}" if subgroup else table.title)
            if table.rows:
                page.table(table.headers, table.rows, table.left)
            for note in table.notes:
                page.paragraph(note)
    _add_test(page, found.randomization_test)
    if found.verdicts:
        add_verdicts(page.heading("Verdicts"), found.verdicts)
    if found.notes:
        page.heading("Notes")
    for note in found.notes:
        page.paragraph(note, indent="  - ")
    return add_provenance(page.line(), found.randomization_test.seed, found.versions)


def _add_test(page: Page, test: "RandomizationTest") -> None:
    page.heading("Randomization test of the null that no arm differs from another")
    if test.why_not:
        page.paragraph(test.why_not, NOTE)
        return
    side = ", on the trial's own side of the control" if test.doubled else ""
    page.fields(
        {
            "Two-sided p-value": chance(test.p_value),
            "Monte Carlo error": chance(test.monte_carlo_error),
            "As extreme": f"{test.as_extreme or 0:,} of {counted(test.reps, 're-run')}{side}",
            "Chi-square": test.statistic,
        }
    )
    for assumption in test.assumptions:
        page.paragraph(assumption, indent="  - ")
