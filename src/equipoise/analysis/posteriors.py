"""The posterior of one target, on the outcomes that count at the end."""

from datetime import datetime

import numpy as np

from equipoise.design import Target
from equipoise.models.seam import Scope
from equipoise.trial.state.arms import to_mask
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.views.status import current_evidence, shown_scope
from equipoise.trial.views.summary import add_posterior, count_outcomes, numbers


class Posteriors:
    """An external posterior is the latest upload. It speaks only of the arms that are open."""

    def __init__(self, state: TrialState, target: Target, now: datetime) -> None:
        design, self._evidence = state.design, current_evidence(state, now)
        draws, self._scope = self._evidence.data.draws, shown_scope(state, target)
        self._target, self._open = target, to_mask(design, [state.looks.open])
        self.external = target is design.target and bool(design.allocation.posterior)
        self._known = self._open[0] & (draws is not None) if self.external else np.ones(len(design.arms), bool)
        self.summaries = count_outcomes(design, target, state.roster, now, final=state.closed)
        add_posterior(self.summaries, self._evidence, target)
        for summary, known in zip(self.summaries, self._known, strict=True):
            if not known:
                summary.posterior_mean = summary.interval = None

    def prob_best(self) -> list[float | None]:
        among = self._open & self._known
        if not among.any():
            return [None] * len(self._known)
        return numbers(
            np.where(among, self._evidence.posterior_in(self._target, np.array([0])).best(among, self._scope), np.nan)
        )

    def prob_better(self, arm: int, versus: int) -> float | None:
        """From the participants to whom both arms were available, as in a verdict."""
        if not self._known[[arm, versus]].all():
            return None
        pair = np.isin(np.arange(len(self._known)), [arm, versus])[None]
        return numbers(self._evidence.posterior_in(self._target, np.array([0])).best(pair, Scope(concurrent=True)))[arm]
