"""The participants of a finished trial as arrays, with the outcomes of one target that count."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

import numpy as np

from equipoise.analysis.aipw import WeightingSample, outcome_predictions
from equipoise.analysis.history import History
from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Target, Value
from equipoise.trial.state.arms import to_mask
from equipoise.trial.state.tallies import cutoff, time_at_risk


@dataclass(frozen=True)
class FinalData:
    """Each array has a row for each participant, in order of assignment."""

    target: Target
    arms: Integers
    available: Mask
    """[place, arm]: the arms that the participant could have had."""
    drawn: Mask
    subgroups: Integers
    factors: list[Integers]
    """What to adjust for: the period between changes of arms or ratio, each stratum, and the site if it is one."""
    covariates: Floats
    """[place, covariate]. One that is not known is at its centre."""
    due: Mask
    """Whether the participant counts and their follow-up has passed."""
    scores: Floats
    """NaN where no outcome counts. For a time to event, 1 if it happened."""
    days: Floats | None
    """For a time to event, the days at risk."""

    def among(self, subgroup: int | None) -> Mask:
        return np.ones(len(self.arms), bool) if subgroup is None else self.subgroups == subgroup


def final_data(history: History, target: Target, now: datetime) -> FinalData:
    """Collects the outcomes that count at `now`. Once the trial is closed, one that never came is missing."""
    design, everyone, days = history.state.design, history.participants, None
    counts = np.array([each.counts for each in everyone], bool)
    if target.time_to_event:
        counted, happened, days, _ = time_at_risk(target, everyone, now)
        due, scores = counts, np.where(counted, happened, np.nan)
    else:
        absent: dict[str, Value | None] = dict.fromkeys(target.components if history.state.closed else ())
        passed = cutoff(target, now)
        due = counts & np.array([each.since <= passed for each in everyone], bool)
        scores = scores_of(target, np.array([target.observe(absent | each.values) for each in everyone], float))
    available = [(drawn or each).available for each, drawn in zip(everyone, history.draws, strict=True)]
    factors = [_periods(history), *(numbered(each.strata[factor] for each in everyone) for factor in design.strata)]
    if design.allocation.stratify_by_site:
        factors.append(numbered(each.site for each in everyone))
    covariates = [[p.covariates.get(name, each.centre) for p in everyone] for name, each in design.covariates.items()]
    return FinalData(
        target=target,
        arms=np.array([each.arm for each in everyone], np.int64),
        available=to_mask(design, available),
        drawn=np.array([each is not None for each in history.draws], bool),
        subgroups=np.array([design.subgroup_of(each.strata) for each in everyone], np.int64),
        factors=factors,
        covariates=np.array(covariates, float).reshape(len(covariates), len(everyone)).T,
        due=due,
        scores=np.where(due, scores, np.nan),
        days=days,
    )


def weighting_sample(history: History, data: FinalData, subgroup: int | None) -> WeightingSample:
    """The drawn participants whose outcome is due. Only an adaptive draw gets outcome predictions."""
    kept = data.drawn & data.due & data.among(subgroup)
    places, arm_count = np.flatnonzero(kept), data.available.shape[1]
    draws = [each for each, keep in zip(history.draws, kept.tolist(), strict=True) if each and keep]
    # The logged weights of blocks and minimization depend on the arms before, and the last place of a block is
    # certain. No outcome has shaped those arms, and without knowing them everyone has the ratio's chance.
    logged = [each.ratio if each.method in ("blocks", "minimization") else each.weights for each in draws]
    shares = np.array([[*each, *[0] * (arm_count - len(each))] for each in logged], float).reshape(-1, arm_count)
    shares *= data.available[places]

    predictions = _predictions(history, data, kept)
    predictions[np.array([each.method != "adaptive" for each in draws], bool)] = np.nan
    return WeightingSample(data.arms[places], data.scores[places], shares / shares.sum(-1, keepdims=True), predictions)


def _predictions(history: History, data: FinalData, kept: Mask) -> Floats:
    """Returns predictions[participant, arm] from the outcomes that counted just before each kept participant's draw.

    Outcomes that were later corrected or retracted are left out.
    """
    places, arm_count = np.flatnonzero(kept), data.available.shape[1]
    just_before = np.array([each.seq - 1 for each in history.participants], np.int64)[places]
    counted = history.counted(data.target, just_before, history.since[places])
    scores = scores_of(data.target, counted.values)
    sound = (scores == data.scores[counted.places]) & kept[counted.places]
    arms, known = data.arms[counted.places[sound]], np.zeros((2, len(places) + 1, arm_count))
    for sums, amounts in zip(known, (np.ones(sound.sum()), scores[sound]), strict=True):
        np.add.at(sums, (counted.first[sound], arms), amounts)
        np.subtract.at(sums, (counted.last[sound], arms), amounts)
    return outcome_predictions(*known.cumsum(1)[:, :-1])


def scores_of(target: Target, values: Floats) -> Floats:
    """Turns the cells of a categorical target into their scores. NaN stays NaN."""
    if not target.categorical:
        return values
    return np.where(np.isnan(values), np.nan, np.take(target.scores, np.nan_to_num(values).astype(np.int64)))


def numbered(levels: Iterable[Hashable]) -> Integers:
    """Numbers the levels from 0, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(level, len(numbers)) for level in levels], np.int64)


def _periods(history: History) -> Integers:
    """Numbers the periods between amendments that closed arms or changed the ratio.

    Within a period, imported participants and each eligibility subset get numbers of their own.
    """
    pairs = pairwise(history.amendments)
    starts = [new.assigned for old, new in pairs if new.closed or new.design.ratio != old.design.ratio]
    periods = np.searchsorted(starts, np.arange(len(history.participants)), side="right").tolist()
    return numbered(
        (period, each.eligible, each.source == "imported")
        for period, each in zip(periods, history.participants, strict=True)
    )
