"""From a batch's roster and tallies to the participant-level data that a regression takes."""

import numpy as np

from equipoise.arrays import Integers
from equipoise.models.dataset import Dataset
from equipoise.simulation.cohort import Numbers
from equipoise.simulation.trials.roster import Roster
from equipoise.simulation.trials.tallies import Tally


def dataset(roster: Roster, tally: Tally, trials: Integers) -> Dataset:
    """Builds the data of some trials, with as many columns as the largest has participants.

    Duplicates and people who were turned away are left out.
    """
    design, cohort, known = roster.design, roster.cohort, tally.known()
    width = int(roster.enrolled[trials].max())
    places = np.arange(width)[:, None]
    if (roster.enrolled[trials] != roster.next_place[trials]).any():
        places = np.argsort(~roster.counts(roster.so_far())[:, trials], 0, stable=True)[:width]
    enrolled = np.arange(width) < roster.enrolled[trials, None]

    def rows(array: Numbers, kind: type = np.int64) -> Numbers:
        if places.shape[1] == 1:
            chosen = array[places[:, 0]] if array.shape[1] == 1 else array[places[:, 0]][:, trials]
        else:
            chosen = array[places, 0 if array.shape[1] == 1 else trials]
        return np.ascontiguousarray(chosen.T, kind)

    counted, shape = rows(known.counted, bool), enrolled.shape
    day = rows(roster.days, float)
    return Dataset(
        enrolled=enrolled,
        counted=counted,
        value=np.broadcast_to(rows(known.values, float), shape),
        days=None if known.days is None else np.broadcast_to(rows(known.days, float), shape),
        arm=np.maximum(rows(roster.arms), 0),
        group=rows(roster.groups) if len(roster.offered) > 1 else np.zeros((1, width), np.int64),
        strata={name: rows(levels) for name, levels in zip(design.strata, cohort.levels, strict=False)},
        covariates={name: rows(values, float) for name, values in cohort.covariates.items()},
        site=np.zeros((1, width), np.int64) if cohort.sites is None else rows(cohort.sites),
        day=np.where(np.isfinite(day), day - day.min(1, keepdims=True, initial=np.inf), 0.0),
        era=np.searchsorted(roster.arms_added, places.T, side="right"),
    )
