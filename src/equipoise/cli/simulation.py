"""Simulating a design's operating characteristics, and calibrating its stopping thresholds."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from equipoise.cli.invocation import Report, check_output, write_report
from equipoise.cli.printing import BAD, GOOD, NOTE, Answer, Page, cell, counted, progress_bar
from equipoise.errors import Refused

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from equipoise.design import Design
    from equipoise.simulation import Calibration, Result
    from equipoise.simulation.results import SubgroupArm

Scenarios = Annotated[Path, Option("--scenarios", metavar="FILE", help="The true values to try.")]
Reps = Annotated[int, Option("--reps", metavar="N", help="Trials for each design and scenario.")]
Seed = Annotated[int | None, Option("--seed", metavar="S", help="By default a new one, which is printed.")]
Workers = Annotated[int | None, Option("--workers", metavar="W", help="Processes. By default, one for each core.")]
Exact = Annotated[bool, Option("--exact", help="Find every probability to a live trial's accuracy.")]
Scheduler = Annotated[str | None, Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")]


def simulate(
    context: Context,
    files: Annotated[list[Path], Argument(metavar="DESIGN...", help="Design files, to compare side by side.")],
    scenarios: Scenarios,
    reps: Reps = 10_000,
    seed: Seed = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    equal: Annotated[bool, Option("--equal", help="Compare with equal randomization, as a report does.")] = False,
    exact: Exact = False,
    report: Report = None,
    alpha: Annotated[float, Option(metavar="P", help="The type I error at which a report compares power.")] = 0.025,
) -> Answer:
    """Run many made-up trials through a design's own rules."""
    from equipoise import simulation
    from equipoise.design.loading import design_hash

    check_output(report, scenarios, *files)
    designs = [_named_design(file) for file in files]
    if equal or report:
        from equipoise.reports.simulation import comparators

        designs += comparators(designs)
    truths = simulation.load_scenarios(scenarios, designs[0])
    if not 0 < alpha <= 0.5:
        raise Refused(f"alpha must be above 0 and at most 0.5, not {alpha}")
    executor = _cluster(context, scheduler)
    with progress_bar("Simulating") as progress:
        found = simulation.simulate(designs, truths, reps, seed, workers, executor, progress, exact=exact)
    page = Page()
    by_hash = {design_hash(design): design for design in designs}
    for result in found.results:
        _add_result(page, result, by_hash[result.design_hash].target.parameter_in_words)
    page.line().line("Monte Carlo standard errors are in brackets.").line(simulation.accuracy_in_words(exact))
    add_provenance(page, found.seed, found.versions)
    if report:
        from equipoise.reports.simulation import simulation_report

        with progress_bar("Calibrating") as progress:
            options = {"seed": found.seed, "workers": workers, "executor": executor, "progress": progress}
            calibrations = simulation.at_equal_error(designs, truths, alpha, reps, exact=exact, **options)
        write_report(report, simulation_report(found, designs, truths, calibrations))
        page.line(f"Wrote {report}.", GOOD)
    return Answer(found, page)


def calibrate(
    context: Context,
    file: Annotated[Path, Argument(metavar="DESIGN", help="A design file with a rule that declares a win.")],
    scenarios: Scenarios,
    alpha: Annotated[float, Option(metavar="P", help="The family-wise type I error to aim at, such as 0.025.")],
    reps: Reps = 10_000,
    seed: Seed = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    rule: Annotated[
        list[int] | None,
        Option(metavar="N", help="The stopping rule, by default the last win. Repeat to tune several."),
    ] = None,
    null: Annotated[
        list[str] | None, Option(metavar="SCENARIO", help="A scenario in which any win is an error.")
    ] = None,
    power: Annotated[float | None, Option(metavar="P", help="Also find the sample size that has this power.")] = None,
    exact: Exact = False,
) -> Answer:
    """Find the stopping threshold that gives a type I error. The exit status is 1 if it does not hold."""
    from equipoise import simulation

    design, executor = _named_design(file), _cluster(context, scheduler)
    with progress_bar("Calibrating") as progress:
        found = simulation.calibrate(
            design,
            scenarios,
            alpha,
            reps,
            seed,
            workers,
            executor,
            progress,
            rule=rule,
            null=null or None,
            power=power,
            exact=exact,
        )
    page = _calibration_page(found).line().line(simulation.accuracy_in_words(exact))
    return Answer(found, add_provenance(page, found.seed, found.versions), fault=not found.holds)


def _named_design(file: Path) -> "Design":
    """Load a design. A refusal names the file, since there may be several."""
    from equipoise.design import load_design

    try:
        return load_design(file)
    except Refused as refusal:
        if not refusal.problems:
            raise
        raise Refused(f"{file}: {refusal.message}", refusal.problems) from None


def _cluster(context: Context, address: str | None) -> "Executor | None":
    from equipoise.simulation import cluster_executor

    return None if address is None else context.with_resource(cluster_executor(address))


def _estimate(value: float | None, error: float | None, decimals: int = 4) -> str | None:
    return None if value is None else f"{value:,.{decimals}f} ({error or 0:.{decimals}f})"


def _add_result(page: Page, result: "Result", parameter: str) -> None:
    has_power = result.power is not None
    page.heading(f"{result.design} under {result.scenario}: {counted(result.reps, 'trial')}")
    page.fields(
        {
            "Mean participants": _estimate(result.mean_participants, result.mean_participants_se, 1),
            "Mean days of recruitment": _estimate(result.mean_days, result.mean_days_se, 1),
            "P(any arm wins)": _estimate(result.prob_win, result.prob_win_se),
            "P(an arm that works wins)": _estimate(result.power, result.power_se),
            "P(another arm wins)": _estimate(result.prob_false_win, result.prob_false_win_se) if has_power else None,
            "P(stops early)": _estimate(result.prob_stopped_early, result.prob_stopped_early_se),
            "P(no verdict)": _estimate(result.prob_no_verdict, result.prob_no_verdict_se),
            "P(imbalance toward a worse arm)": _estimate(result.prob_imbalance, result.prob_imbalance_se),
        }
        | {f"P(rule {n}: {r.when}, {r.then})": _estimate(r.prob, r.prob_se) for n, r in enumerate(result.rules, 1)}
        | {f"Mean total of {name}": _estimate(t.mean, t.mean_se, 1) for name, t in result.outcomes.items()}
    )
    _add_arms(page.line(), "Arm", parameter, result.arms)
    for level, arms in result.subgroups.items():
        _add_arms(page.line(), f"Arm in {level}", parameter, arms)
    if any((rule.when, rule.then) == ("best", "drop") for rule in result.rules):
        page.paragraph("An arm also wins when a `best` rule drops its last rival.")
    if result.failed_looks:
        page.paragraph(f"{counted(result.failed_looks, 'look')} could not be integrated.", NOTE)


def _add_arms(page: Page, heading: str, parameter: str, arms: Mapping[str, "SubgroupArm"]) -> None:
    rows = (
        [
            name,
            f"{arm.truth:.4g}",
            _estimate(arm.mean_participants, arm.mean_participants_se, 1),
            _estimate(arm.prob_win, arm.prob_win_se),
            _estimate(arm.prob_dropped, arm.prob_dropped_se),
            _estimate(arm.bias, arm.bias_se),
            _estimate(arm.rmse, arm.rmse_se),
        ]
        for name, arm in arms.items()
    )
    page.table([heading, f"True {parameter}", "Participants", "P(wins)", "P(dropped)", "Bias", "RMSE"], rows)


def _calibration_page(found: "Calibration") -> Page:
    page = Page()
    for bound in found.bounds:
        page.line(f"For a type I error of {found.alpha:g}, give stopping rule {bound.rule} of {found.design}:")
        page.line(f"  {bound.key} = {bound.threshold}", GOOD).line(f"It has {bound.key} = {bound.original} now.")
    if found.power:
        page.line(f"For a power of {found.power:g}, give the design:")
        page.line(f"  max_participants = {found.max_participants}", GOOD)
    if found.ignored_rules:
        page.line(f"Rules that are not binding were tried both followed and overruled: {cell(found.ignored_rules)}.")
    rows = (
        [
            each.scenario,
            "; ".join(_drift_in_words(*drift) for drift in each.drift.items()) or None,
            "overruled" if each.overruled else "followed",
            _estimate(each.prob_win, each.prob_win_se) if each.null else None,
            _estimate(each.power, each.power_se),
            each.holds,
        ]
        for each in found.confirmations
    )
    page.heading(f"With that design, on {counted(found.reps, 'fresh trial')} each")
    page.table(["Scenario", "Drift", "Drops and stops", "Type I error", "Power", "Holds"], rows, left=3)
    failing = {"type I error" if each.null else "power" for each in found.confirmations if each.holds is False}
    for what in sorted(failing):
        page.paragraph(f"The {what} does not hold in every case.", BAD)
    return page


def _drift_in_words(outcome: str, drift: object) -> str:
    keys = drift if isinstance(drift, dict) else {"change": drift}
    return f"{outcome} {keys['change']:+.4g} ({keys.get('shape', 'line')})"


def add_provenance(page: Page, seed: int, versions: dict[str, str]) -> Page:
    return page.line(f"Seed {seed}; {', '.join(f'{name} {version}' for name, version in versions.items())}.")
