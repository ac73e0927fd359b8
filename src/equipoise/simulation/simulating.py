"""Every design under every scenario."""

import platform
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from importlib.metadata import version

from equipoise.allocation.ppb import Floats
from equipoise.design import Design
from equipoise.errors import Refused
from equipoise.simulation.batches import Batch, batches, checked_seed, refuse_external
from equipoise.simulation.engine import run_trials
from equipoise.simulation.population import draw_cohort, true_values
from equipoise.simulation.results import Result, Simulation
from equipoise.simulation.scenarios import Scenario, Scenarios, fitting
from equipoise.simulation.summary import Sums, result_of, summed
from equipoise.simulation.variants import binding
from equipoise.simulation.workers import in_order

Progress = Callable[[int, int], None]
"""(trials done, trials in all), called in the caller's thread."""


def simulate(
    designs: Design | Sequence[Design],
    scenarios: Scenarios,
    reps: int,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Simulation:
    """Run `reps` trials of each design under each scenario, taking every verdict as binding.

    A result depends on its design, its scenario, `reps` and the seed, and on nothing else in the call.
    """
    seed = checked_seed(reps, seed)
    chosen = [designs] if isinstance(designs, Design) else list(designs)
    if not chosen:
        raise Refused("give one or more designs to simulate")
    for design in chosen:
        refuse_external(design)
    cases = [(design, scenario) for design in chosen for scenario in fitting(scenarios, design)]
    return Simulation(seed, versions(), results_of(cases, int(reps), seed, workers, executor, progress))


def results_of(
    cases: Sequence[tuple[Design, Scenario]],
    reps: int,
    seed: int,
    workers: int | None,
    executor: Executor | None,
    progress: Progress | None,
) -> list[Result]:
    truths = [true_values(design, scenario, design.target) for design, scenario in cases]
    jobs = (
        partial(_run_batch, design, scenario, truth, batch)
        for (design, scenario), truth in zip(cases, truths, strict=True)
        for batch in batches(design, reps, seed, f"simulate {scenario.name}")
    )
    results: list[Result] = []
    sums: Sums | None = None
    with closing(in_order(jobs, workers, executor)) as answers:
        for more in answers:
            sums = more if sums is None else sums + more
            if progress:
                progress(len(results) * reps + sums.trials, len(cases) * reps)
            if sums.trials == reps:
                design, scenario = cases[len(results)]
                results.append(result_of(design, scenario.name, truths[len(results)], sums))
                sums = None
    return results


def versions() -> dict[str, str]:
    """What a seed's results depend on: NumPy's random streams change between releases."""
    return {"python": platform.python_version()} | {name: version(name) for name in ("equipoise", "numpy", "scipy")}


def _run_batch(design: Design, scenario: Scenario, truth: Floats, batch: Batch) -> Sums:
    return summed(run_trials(binding(design), draw_cohort(design, scenario, batch.trials, batch.rng())), truth)
