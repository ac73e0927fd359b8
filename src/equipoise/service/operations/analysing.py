"""The final analysis of a trial, as an unblinded read."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from equipoise.service.operations.context import TrialContext
from equipoise.service.operations.evidence import open_log

if TYPE_CHECKING:
    from equipoise.analysis import Analysis


def analyze(
    trial: TrialContext,
    target: str | None = None,
    reps: int | None = None,
    seed: int | None = None,
    *,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> "Analysis":
    """The final posteriors, estimates and p-values, once recruitment has ended. The p-values use `reps` re-runs."""
    from equipoise.analysis import DEFAULT_REPS
    from equipoise.analysis import analyze as analyze_log

    reps = DEFAULT_REPS if reps is None else reps
    log = open_log(trial, "analysis")
    return analyze_log(log, target, reps, seed, now=trial.log.clock(), workers=workers, progress=progress)
