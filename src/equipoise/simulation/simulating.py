"""Simulates each of some designs under each of some scenarios."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

from equipoise.design import Design
from equipoise.errors import Refused
from equipoise.simulation.batches import Batch, checked_seed, refuse_external
from equipoise.simulation.results import Simulation
from equipoise.simulation.running import ProgressCallback, Runner, run_batch, versions
from equipoise.simulation.scenarios import Scenarios, checked_scenarios
from equipoise.simulation.summary import Case, Sums, result_of, summed


def simulate(
    designs: Design | Sequence[Design],
    scenarios: Scenarios,
    reps: int,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: ProgressCallback | None = None,
    *,
    exact: bool = False,
) -> Simulation:
    """Run `reps` trials of each design under each scenario, with every verdict followed.

    A result depends on its design, its scenario, `reps`, the seed and `exact`, and on nothing else in the call.
    With `exact`, every probability is found to a live trial's accuracy.
    """
    seed = checked_seed(reps, seed)
    chosen = [designs] if isinstance(designs, Design) else list(designs)
    if not chosen:
        raise Refused("give one or more designs to simulate")
    for design in chosen:
        refuse_external(design)
    cases = [Case.of(design, scenario) for design in chosen for scenario in checked_scenarios(scenarios, design)]
    tasks = [(case.design, f"simulate {case.scenario.name}", partial(_summed, case, exact)) for case in cases]
    sums: dict[int, Sums] = {}
    for place, more in Runner(int(reps), seed, workers, executor, progress, exact).run(tasks):
        sums[place] = sums[place] + more if place in sums else more
    return Simulation(seed, versions(), [result_of(case, sums[place]) for place, case in enumerate(cases)], exact)


def _summed(case: Case, exact: bool, batch: Batch) -> Sums:
    return summed(case, run_batch(case.design, case.scenario, batch, exact))
