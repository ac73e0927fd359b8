"""The final analysis of a trial, as an unblinded read."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from equipoise.service.operations.unblinded import Unblinded

if TYPE_CHECKING:
    from equipoise.analysis import Analysis


class Analysing(Unblinded):
    def analyze(
        self,
        target: str | None = None,
        reps: int | None = None,
        seed: int | None = None,
        *,
        workers: int | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> "Analysis":
        """Posteriors, a randomization test from `reps` re-runs, and AIPW estimates, once recruitment has ended."""
        from equipoise.analysis import DEFAULT_REPS, analyze

        reps = DEFAULT_REPS if reps is None else reps
        log = self.open_log("analysis")
        return analyze(log, target, reps, seed, now=self._log.clock(), workers=workers, progress=progress)
