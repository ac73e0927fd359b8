"""The unblinded state of a trial."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from equipoise.cli.invocation import AsOf, TrialId, trial_of
from equipoise.cli.printing import BAD, HEADING, NOTE, Answer, Page, cell, chance, counted, share

if TYPE_CHECKING:
    from equipoise.models.report import RegressionReport
    from equipoise.trial.views.contrasts import Contrast
    from equipoise.trial.views.rules import RuleReport, VerdictReport
    from equipoise.trial.views.status import ArmReport, Status
    from equipoise.trial.views.summary import ArmSummary

WITHOUT_WEIGHTS = {
    "blocks": "The next participant gets a place in a permuted block, so the weights depend on who comes.",
    "minimization": "The next participant is allocated by minimization, so the weights depend on who comes.",
    "hold": "Nobody can be randomized while a verdict waits, so there are no next weights.",
    "none": "Nobody else will be randomized, so there are no next weights.",
}


def status(
    context: Context,
    trial: TrialId,
    as_of: AsOf = None,
    what_if: Annotated[
        Path | None, Option(metavar="FILE", help="A design with another model, utility, prior or threshold to try.")
    ] = None,
) -> Answer:
    """Show each arm's outcomes, posterior and next weight. Unblinded."""
    from equipoise.design import load_design

    found = trial_of(context, trial).status(as_of, load_design(what_if) if what_if else None)
    return Answer(found, status_page(found))


def status_page(found: "Status") -> Page:
    page = Page().line(f"{found.trial}: {found.title}", HEADING)
    if found.hypothetical:
        page.line("  What if: these are not the trial's own figures, and the trial is unchanged.", NOTE)
    page.fields(
        {
            "State": "halted" if found.halted else found.phase,
            "Participants": f"{found.participants:,} of {found.max_participants:,}",
            "Control": found.control,
            "As of": f"event {found.seq}, {cell(found.at)}; {counted(found.looks, 'look')} so far",
        }
    )
    if found.halted:
        page.paragraph(f"Halted. {found.halted}", BAD)
    page.heading(f"Target: {found.target} ({found.better} is better), on the outcomes that count. Unblinded.")
    _add_unit(page, found, found.target)
    _add_arms(page, found, found.arms)
    for level, arms in (found.subgroups or {}).items():
        _add_arms(page.heading(f"Where {found.subgroup_factor} is {level}"), found, arms)
    for note in found.notes:
        page.paragraph(note, NOTE)
    if found.next_method in WITHOUT_WEIGHTS:
        page.paragraph(WITHOUT_WEIGHTS[found.next_method])
    elif found.next_method == "adaptive" and not found.hypothetical:
        page.paragraph("The next weights rest on the look that the next draw will use, which may have fewer outcomes.")
    if found.draws:
        stale = " Outcomes have changed since." if found.draws.stale else ""
        page.paragraph(
            f"The posterior is {counted(found.draws.rows, 'draw')}, uploaded at {cell(found.draws.uploaded_at)} and "
            f"fitted to the data as of event {found.draws.data_as_of}.{stale}"
        )
    if found.contrasts:
        _add_contrasts(page.heading("Contrasts"), found.contrasts)
    if found.model:
        add_model(page.heading("The model"), found.model)
    for name, summaries in found.others.items():
        _add_unit(page.heading(f"Outcome: {name}"), found, name)
        add_counts(page, summaries)
        add_posteriors(page.line(), summaries, {})
    if found.rules:
        _add_rules(page.heading("Stopping rules, on the outcomes that count"), found.rules)
    return add_verdicts(page.heading("Verdicts"), found.verdicts) if found.verdicts else page


def _add_unit(page: Page, found: "Status", name: str) -> None:
    if (target := found.targets[name]).unit:
        page.paragraph(f"The posterior is of the {target.in_words}, in {target.unit}.")


def _add_arms(page: Page, found: "Status", by_name: "Mapping[str, ArmReport]") -> None:
    arms = by_name.values()
    columns = {
        "P(best)": [chance(arm.prob_best) for arm in arms],
        beats_label(found.threshold, found.threshold_versus): [chance(arm.prob_beats_threshold) for arm in arms],
        "Monte Carlo error": [chance(arm.monte_carlo_error) for arm in arms],
        "Next weight": [share(arm.next_weight) for arm in arms],
        "State": [_state(arm) for arm in arms],
    }
    add_counts(page, by_name).line()
    add_posteriors(page, by_name, {name: column for name, column in columns.items() if any(column)})


def _state(arm: "ArmReport") -> str | None:
    if arm.won:
        return "won"
    if not arm.open:
        return "closed"
    return "full" if arm.full else None


def _add_rules(page: Page, rules: "Sequence[RuleReport]") -> None:
    for place, rule in enumerate(rules):
        if not place or rules[place - 1].rule != rule.rule:
            page.paragraph(f"Rule {rule.rule}: {rule.in_words}")
        tested = ", ".join(f"{arm} {cell(chance(p))}" for arm, p in rule.probabilities.items())
        where = f"{rule.subgroup}: " if rule.subgroup else ""
        page.line(f"     {where}{tested or 'no arm is judged'} (acts {rule.side} {rule.bound:g})")


def _add_contrasts(page: Page, contrasts: "Sequence[Contrast]") -> Page:
    rows = []
    for each in contrasts:
        name = f"{each.arm} against {each.versus}" + (f", {each.subgroup}" if each.subgroup else "")
        for place, measure in enumerate(each.measures):
            better = "" if place else chance(each.prob_better)
            rows.append(["" if place else name, measure.name, measure.median, measure.interval, better])
    page.table(["Contrast", "Measure", "Posterior median", "95% interval", "P(better)"], rows, left=2)
    if any(each.concurrent_only for each in contrasts):
        page.paragraph("A contrast uses only the participants who could have had either of its arms.")
    return page


def add_model(page: Page, model: "RegressionReport") -> Page:
    sites = f" at {counted(model.sites, 'site')}" if model.sites else ""
    is_ratio = model.measure.endswith("ratio")
    scale = f"the logarithm of the {model.measure}" if is_ratio else "a difference in means"
    page.paragraph(
        f"It is fitted to {counted(model.participants, 'participant')}{sites}. An effect is {scale}, and a "
        f"{model.benefit} one is better."
    )
    effects = {
        f"effect of {each.arm}" + (f", {each.subgroup}" if each.subgroup else ""): each.effect
        for each in model.effects
        if each.effect
    }
    rows = []
    for name, each in (effects | model.terms).items():
        row = [name, each.mean, each.sd, each.interval]
        if is_ratio:
            row.append(math.exp(each.mean) if name in effects else "")
        rows.append(row)
    headers = ["Term", "Mean", "SD", "95% interval"]
    return page.table([*headers, model.measure.capitalize()] if is_ratio else headers, rows)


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
        what += f" in {each.subgroup}" if each.subgroup else ""
        page.line(f"  {each.id}. {what}: {each.fate} ({look})", NOTE if each.fate == "waiting" else "")
        page.paragraph(f"Rule {each.rule}: {each.rule_in_words}", indent="     ")
        tested = ", ".join(f"{arm} {chance(p)}" for arm, p in each.probabilities.items())
        page.paragraph(f"It tested {tested} against {each.bound:g}.", indent="     ")
        if each.why_waiting and each.fate == "waiting":
            page.paragraph(each.why_waiting, NOTE, indent="     ")
        if decided := each.decision:
            page.paragraph(f"Decided by {decided.by} at {cell(decided.at)}: {decided.reason}", indent="     ")
    return page
