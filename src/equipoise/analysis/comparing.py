"""The analysis of each arm and of each contrast, among everyone or in one subgroup."""

from datetime import datetime

import numpy as np
from scipy.special import ndtr

from equipoise.analysis import aipw
from equipoise.analysis.data import FinalData, weighting_sample
from equipoise.analysis.history import History
from equipoise.analysis.randomization import PValuesOf
from equipoise.analysis.repeated import repeated_p_value, stopping_sizes, widened_level
from equipoise.analysis.results import LEVEL, ArmAnalysis, Contrast, Estimate, PValues, Standard, SubgroupAnalysis
from equipoise.analysis.standard import compare_arms, describe_arm
from equipoise.models.seam import Scope
from equipoise.models.tallies import concurrent_groups
from equipoise.trial.state.arms import NO_ARMS, ArmSet, every_arm, to_mask
from equipoise.trial.views.contrasts import Contrast as PosteriorContrast
from equipoise.trial.views.contrasts import contrasts
from equipoise.trial.views.status import current_evidence
from equipoise.trial.views.summary import ArmSummary, add_posterior, count_outcomes, numbers

NO_AIPW = "AIPW needs an outcome that is not censored. The posterior and the randomization test allow for adaptation."


class Comparer:
    """Puts each arm's and contrast's results together. `p_values` are those of the randomization test."""

    def __init__(self, history: History, data: FinalData, now: datetime, p_values: PValuesOf) -> None:
        self.history, self.data, self.now, self.p_values = history, data, now, p_values
        self.state, self.design, self.target = history.state, history.state.design, data.target
        self.evidence = current_evidence(self.state, now)
        self.posteriors = contrasts(self.state, self.evidence, self.target)
        self.uploaded = not self.evidence.models[self.target.name].follows_outcomes
        self.sizes = stopping_sizes(self.design, (look.assigned for look in history.looks))

    def analyse(self, subgroup: int | None) -> SubgroupAnalysis:
        design, data, among = self.design, self.data, self.data.among(subgroup)
        status = self.state.looks.arms if subgroup is None else self.state.looks.arms.subgroups[subgroup]
        sample = weighting_sample(self.history, data, subgroup) if data.days is None else None
        cut_short, stricter = self.cut_short(subgroup), widened_level(self.sizes, LEVEL)

        def estimates(arm: int, versus: int | None = None) -> tuple[Estimate, Standard | None]:
            early = any(each in cut_short for each in (arm, versus) if each is not None)
            level = stricter if early else LEVEL
            weighted = aipw.estimate(sample, self.target.span, arm, versus, level) if sample else None
            if self.history.adapted:
                standard = None
            elif versus is None:
                standard = describe_arm(data, arm, among, level)
            else:
                standard = compare_arms(data, arm, versus, among, level)
            return weighted or Estimate(0, why_not=NO_AIPW), standard

        summaries = self._summaries(subgroup)
        tried = ArmSet(arm for arm, each in enumerate(summaries) if each.randomized) | status.open
        best, best_of_open = (self._prob_best(each, subgroup) for each in (tried, status.open))
        arms = {}
        for arm, name in enumerate(design.arms):
            weighted, standard = estimates(arm)
            arms[name] = ArmAnalysis(
                open=arm in status.open,
                won=arm in status.won,
                posterior=summaries[arm],
                prob_best=best[arm],
                prob_best_of_open=best_of_open[arm],
                aipw=weighted,
                standard=standard,
            )

        def contrast(posterior: PosteriorContrast) -> Contrast:
            arm, versus = design.arms.index(posterior.arm), design.arms.index(posterior.versus)
            weighted, standard = estimates(arm, versus)
            return Contrast(
                arm=posterior.arm,
                versus=posterior.versus,
                prob_better=posterior.prob_better,
                posterior=posterior,
                p_values=self._p_values(self.p_values.get((arm, versus, subgroup)), weighted, standard),
                aipw=weighted,
                standard=standard,
            )

        level = None if subgroup is None else design.subgroups[subgroup]
        return SubgroupAnalysis(arms, [contrast(each) for each in self.posteriors if each.subgroup == level])

    def cut_short(self, subgroup: int | None) -> ArmSet:
        """The arms whose recruitment a verdict ended early.

        If the trial ended short of its size while a verdict waited, that verdict is taken to be the reason.
        """
        state, design, arms = self.state, self.design, NO_ARMS
        early = {look.seq for look in self.history.looks}
        short = state.enrolled < design.max_participants
        for verdict in state.looks.verdicts:
            applies = subgroup is None or verdict.subgroup in (None, design.subgroups[subgroup])
            followed = verdict.took_effect or (short and verdict.fate in ("waiting", "lapsed"))
            if verdict.seq in early and applies and followed:
                arms |= verdict.arms if verdict.rule.closes_arms else every_arm(design)
        return every_arm(design) if arms and short and state.looks.concluded else arms

    def _summaries(self, subgroup: int | None) -> list[ArmSummary]:
        chosen = [self.history.participants[place] for place in np.flatnonzero(self.data.among(subgroup)).tolist()]
        summaries = count_outcomes(self.design, self.target, chosen, self.now, final=self.state.closed)
        add_posterior(summaries, self.evidence, self.target, subgroup)
        for arm, summary in enumerate(summaries):
            if self.uploaded and arm not in self.state.looks.open:  # an upload need not have a closed arm
                summary.posterior_mean = summary.interval = None
        return summaries

    def _prob_best(self, arms: ArmSet, subgroup: int | None) -> list[float | None]:
        """P(best) of some arms. Unless the model adjusts for time, it uses only those who could have had each."""
        among, posterior = to_mask(self.design, [arms]), self.evidence.posterior(self.target)
        concurrent = not (self.target.adjusts_for_time or self.uploaded)
        if self.uploaded:
            comparable = arms <= self.state.looks.open
        else:
            comparable = not concurrent or bool(concurrent_groups(self.evidence.data.groups, among).any())
        if not (posterior and comparable and len(arms) > 1):
            return [None] * len(self.design.arms)
        return numbers(np.where(among, posterior.best(among, Scope(subgroup, concurrent=concurrent)), np.nan))

    def _p_values(self, rerun: PValues | None, weighted: Estimate, standard: Standard | None) -> PValues | None:
        """Chooses a contrast's p-values.

        The standard test is used if the trial could neither adapt nor stop early, and otherwise the randomization test.
        Without that, a standard or AIPW test is adjusted for any interim looks.
        """
        test = standard.test if standard else None
        could_stop = len(self.sizes) > 1 and bool(self.history.looks)
        if rerun and (could_stop or not test):
            return rerun
        if test:
            method, tails = test.method, [test.higher, test.lower]
        elif weighted.estimate is not None and weighted.standard_error:
            z = weighted.estimate / weighted.standard_error
            method, tails = "AIPW z test", [float(ndtr(-z)), float(ndtr(z))]
        else:
            return None
        if could_stop:
            method, tails = f"{method}, repeated", [repeated_p_value(self.sizes, each) for each in tails]
        better, worse = tails if self.target.higher else tails[::-1]
        return PValues(better, worse, method)
