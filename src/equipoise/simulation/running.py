"""Running many trials of some designs and scenarios, in batches that the workers share."""

import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import TypeVar

from equipoise.design import Design
from equipoise.models.choice import models_of
from equipoise.simulation.batches import Batch, batches
from equipoise.simulation.population import draw_cohort
from equipoise.simulation.screening import screened
from equipoise.simulation.trials import SourceOfLook, Trials, run_to_end
from equipoise.simulation.variants import binding
from equipoise.simulation.workers import in_order
from equipoise.simulation.world import Scenario

T = TypeVar("T")

ProgressCallback = Callable[[int, int], None]
"""It is called in the caller's thread, with the number of trials that are done and the number in all."""


@dataclass
class Runner:
    """Runs batches and reports progress. `planned` is the number of trials expected, and grows if more are needed."""

    reps: int
    seed: int
    workers: int | None
    executor: Executor | None
    progress: ProgressCallback | None
    exact: bool
    planned: int = 0
    done: int = 0

    def run(self, tasks: Sequence[tuple[Design, str, Callable[[Batch], T]]]) -> Iterator[tuple[int, T]]:
        """Runs `reps` trials of each task, which is a design, a name, and a job that takes a batch.

        Yields the index of the task with each batch's answer. Tasks of the same name get the same random numbers.
        """
        work = [
            (place, job, batch)
            for place, (design, name, job) in enumerate(tasks)
            for batch in batches(design, self.reps, self.seed, name)
        ]
        self.planned = max(self.planned, self.done + len(tasks) * self.reps)
        with closing(in_order((partial(job, batch) for _, job, batch in work), self.workers, self.executor)) as answers:
            for (place, _, batch), answer in zip(work, answers, strict=True):
                self.done += batch.trials
                if self.progress:
                    self.progress(self.done, self.planned)
                yield place, answer


def run_batch(
    design: Design, scenario: Scenario, batch: Batch, exact: bool, source_of_look: SourceOfLook | None = None
) -> Trials:
    """Runs a batch of trials to their ends. Every verdict is binding unless the scenario has `committee_days`."""
    design = binding(design) if scenario.committee_days is None else design
    cohort = draw_cohort(design, scenario, batch.trials, batch.rng())
    models = models_of(design, exact=exact)
    interim = models
    if not exact and source_of_look is None:  # calibration tries other bounds than the design's
        interim, models = (
            {name: screened(design, each, at) for name, each in models.items()} for at in ("interim", "final")
        )
    trials = Trials(
        design, cohort, models=models, interim_models=interim, late_arms=scenario.joins, source_of_look=source_of_look
    )
    return run_to_end(trials, scenario.joins, scenario.committee_days or 0.0)


def versions() -> dict[str, str]:
    """The versions that a seed's results depend on. NumPy's random streams change between releases."""
    return {"python": platform.python_version()} | {name: version(name) for name in ("equipoise", "numpy", "scipy")}
