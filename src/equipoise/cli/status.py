"""The unblinded state of a trial."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from equipoise.cli.invocation import AsOf, TrialId, trial_of
from equipoise.cli.printing import BAD, HEADING, NOTE, Answer, Page, cell, chance, counted

if TYPE_CHECKING:
    from equipoise.trial.views.status import Status, VerdictReport
    from equipoise.trial.views.summary import ArmSummary

WITHOUT_WEIGHTS = {
    "blocks": "The next participant gets a place in a permuted block, so the weights depend on who comes.",
    "minimization": "The next participant is allocated by minimization, so the weights depend on who comes.",
    "none": "Nobody else will be randomized, so there are no next weights.",
}


def status(
    context: Context,
    trial: TrialId,
    as_of: AsOf = None,
    what_if: Annotated[
        Path | None, Option(metavar="FILE", help="A design with another utility, prior or threshold to try.")
    ] = None,
) -> Answer:
    """Each arm's outcomes, posterior and next weight. Unblinded."""
    from equipoise.design import load_design

    found = trial_of(context, trial).status(as_of, load_design(what_if) if what_if else None)
    return Answer(found, status_page(found))


def status_page(found: "Status") -> Page:
    page = Page().line(f"{found.trial}: {found.title}", HEADING)
    if found.hypothetical:
        page.line("  What if: these are not the trial's own figures, and the trial is unchanged.", NOTE)
    page.fields(
        {
            "State": found.phase,
            "Participants": f"{found.participants:,} of {found.max_participants:,}",
            "As of": f"event {found.seq}, {cell(found.at)}; {counted(found.looks, 'look')} so far",
        }
    )
    if found.halted:
        page.paragraph(f"Halted. {found.halted}", BAD)
    page.heading(f"Target: {found.target} ({found.better} is better), on the outcomes that count. Unblinded.")
    add_counts(page, found.arms).line()
    arms = found.arms.values()
    columns = {
        "P(best)": [chance(arm.prob_best) for arm in arms],
        beats_label(found.threshold, found.threshold_versus): [chance(arm.prob_beats_threshold) for arm in arms],
        "Monte Carlo error": [chance(arm.monte_carlo_error) for arm in arms],
        "Next weight": [chance(arm.next_weight) for arm in arms],
        "State": ["won" if arm.won else None if arm.open else "closed" for arm in arms],
    }
    add_posteriors(page, found.arms, {name: column for name, column in columns.items() if any(column)})
    if found.next_method in WITHOUT_WEIGHTS:
        page.paragraph(WITHOUT_WEIGHTS[found.next_method])
    elif found.next_method == "adaptive" and not found.hypothetical:
        page.paragraph("The next weights rest on the look that the next draw will use, which may have fewer outcomes.")
    for name, summaries in found.others.items():
        add_counts(page.heading(f"Outcome: {name}"), summaries)
        add_posteriors(page.line(), summaries, {})
    return add_verdicts(page.heading("Verdicts"), found.verdicts) if found.verdicts else page


def beats_label(threshold: float | None, versus: str | None) -> str:
    return f"P(beats the threshold {threshold or 0:g}{' over control' if versus else ''})"


def add_counts(page: Page, arms: "Mapping[str, ArmSummary]") -> Page:
    rows = ([name, a.randomized, a.observed, a.not_yet_counted, a.pending, a.missing] for name, a in arms.items())
    return page.table(["Arm", "Randomized", "Counted", "Not yet counted", "Pending", "Missing"], rows)


def add_posteriors(page: Page, arms: "Mapping[str, ArmSummary]", columns: Mapping[str, Sequence[object]]) -> Page:
    rows = (
        [name, arm.posterior_mean, arm.interval, *(column[index] for column in columns.values())]
        for index, (name, arm) in enumerate(arms.items())
    )
    return page.table(["Arm", "Posterior mean", "95% interval", *columns], rows)


def add_verdicts(page: Page, verdicts: "Sequence[VerdictReport]") -> Page:
    for each in verdicts:
        look = f"{'the final look, ' if each.final else ''}event {each.seq}"
        what = " ".join([each.then, ", ".join(each.arms)]).strip()
        page.line(f"  {each.id}. {what}: {each.fate} ({look})", NOTE if each.fate == "waiting" else "")
        page.paragraph(f"Rule {each.rule}: {each.rule_in_words}", indent="     ")
    return page
