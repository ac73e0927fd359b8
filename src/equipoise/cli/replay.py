"""Explaining one decision, step by step."""

from itertools import accumulate
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from equipoise.cli.audit import add_findings
from equipoise.cli.invocation import ParticipantId, TrialId, trial_of
from equipoise.cli.printing import BAD, GOOD, NOTE, Answer, Page, cell, counted, share
from equipoise.cli.status import add_counts, add_model, add_posteriors, beats_label

if TYPE_CHECKING:
    from equipoise.audit.corrected import CorrectedReplay
    from equipoise.audit.replay import Known, Replay

METHODS = {
    "adaptive": "the adaptive rule",
    "blocks": "permuted blocks",
    "fixed": "a fixed ratio",
    "minimization": "minimization",
    "imported": "imported",
    "manual": "by hand",
}


def replay(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    corrected: Annotated[bool, Option("--corrected", help="Add what later corrections would have changed.")] = False,
) -> Answer:
    """Explain and verify one decision. Unblinded."""
    handle = trial_of(context, trial)
    if not corrected:
        found = handle.replay(participant)
        return Answer(found, replay_page(found), fault=bool(found.findings))
    from msgspec.structs import replace

    revised = handle.replay_corrected(participant)
    page = replay_page(replace(revised, notes=revised.notes[:-1]))  # the last note is about the corrections
    return Answer(revised, _add_corrected(page, revised), fault=bool(revised.findings))


def replay_page(found: "Replay") -> Page:
    given = f"{found.participant} was assigned to {found.arm}."
    if found.findings:
        page = add_findings(Page().line(f"NOT VERIFIED. {given}", BAD), found.findings)
    else:
        page = Page().line(f"Verified. {given}", GOOD) if found.verified else Page().line(given, NOTE)
    page.fields(
        {"Randomized": found.randomized_at, "Site": found.site, "Strata": found.strata or None}
        | {"Covariates": found.covariates or None}
        | {"Arms available": found.available, "Method": METHODS[found.method]}
        | {"Event": str(found.seq), "Receipt": found.receipt}
    )
    if found.known:
        _add_known(page, found, found.known)
    if found.steps:
        page.heading(f"From {'probabilities' if found.known else 'the design'} to weights")
        rows = (
            [step.description, *(share(value) if found.known else f"{value:g}" for value in step.values.values())]
            for step in found.steps
        )
        page.table(["Step", *found.weights], rows)
    for note in found.notes:
        page.paragraph(note, NOTE)
    return page if found.ticket is None else _add_draw(page, found, found.ticket)


def _add_known(page: Page, found: "Replay", known: "Known") -> None:
    page.heading("What was known")
    page.paragraph(
        f"The look at event {known.seq} ({cell(known.at)}), after {counted(known.participants, 'participant')}, "
        f"counted these outcomes of {known.target}, where {known.better} is better."
    )
    if known.subgroup:
        page.paragraph(f"The counts and probabilities are those of this participant's subgroup, {known.subgroup}.")
    add_counts(page, known.arms).heading("What followed from it")
    if known.draws:
        page.paragraph(f"The posterior is an uploaded one, of {counted(known.draws, 'draw')}.")
    add_posteriors(page, known.arms, {_label(found, known): [f"{p:.9f}" for p in found.probabilities.values()]})
    if known.model:
        add_model(page.heading("The model"), known.model)
    if known.fits:
        rows = ([fit.question, fit.digest[:16], fit.effort, f"{fit.error:.0%}"] for fit in known.fits)
        page.heading("The integrator's check")
        page.table(["Question", "Digest of the data", "Effort", "Error, of that allowed"], rows, left=2)


def _label(found: "Replay", known: "Known") -> str:
    return "P(best)" if found.probability_kind == "best" else beats_label(known.threshold, known.threshold_versus)


def _add_corrected(page: Page, found: "CorrectedReplay") -> Page:
    other = found.corrected
    page.heading("Had later corrections been known")
    if other and found.known:
        rows = (
            [arm, f"{p:.9f}", f"{other.probabilities[arm]:.9f}", found.weights[arm], other.weights[arm]]
            for arm, p in found.probabilities.items()
        )
        page.table(["Arm", _label(found, found.known), "corrected", "Weight, parts per 10^9", "corrected"], rows).line()
    return page.paragraph(found.notes[-1], NOTE if other and other.changed else "")


def _add_draw(page: Page, found: "Replay", ticket: int) -> Page:
    whole = sum(found.weights.values()) or 1
    rows = (
        [
            arm,
            share(weight / whole),
            weight,
            (end - weight, end - 1) if weight else None,
            "<- the ticket" if end - weight <= ticket < end else "",
        ]
        for (arm, weight), end in zip(found.weights.items(), accumulate(found.weights.values()), strict=True)
    )
    page.heading("The draw").fields({"Link": found.link, "Ticket": f"{ticket:,}"})
    page.line().table(["Arm", "Weight", "Parts per 10^9", "Its tickets", ""], rows).line()
    return page.paragraph(
        'The link was fixed before anyone was drawn: its SHA-256 is the link before it. The ticket is SHA-256("draw" '
        "+ link) modulo 10^9, and the arm is the one that holds it."
    )
