"""What a regression needs of each participant, and the cells of participants who are alike in all of it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Design, Target
from equipoise.design.regression import TimeTrend
from equipoise.models.dataset import Dataset


@dataclass(frozen=True)
class Participants:
    """Arrays are [B, participant], or have one row if it is the same for all. A term that the model lacks is None."""

    counted: Mask
    value: Floats
    """0 or 1, the place of an ordinal level, or a measurement or score."""
    days: Floats | None
    arm: Integers
    site: Integers | None
    period: Integers | None
    adjusted: dict[str, Integers | Floats]
    """For each name in `adjust`: the place of a factor's level, or a covariate's (value - centre) / scale."""

    @classmethod
    def of(cls, design: Design, target: Target, dataset: Dataset, rows: int) -> "Participants":
        model = target.regression
        assert model is not None
        counted = np.broadcast_to(dataset.counted & dataset.enrolled, (rows, dataset.counted.shape[1]))
        value = np.where(counted, dataset.value, 0.0)
        if target.categorical and target.name == "utility":
            value = np.array(target.scores)[value.astype(np.intp)] * counted
        adjusted: dict[str, Integers | Floats] = {}
        for name in sorted(model.adjust):
            if covariate := design.covariates.get(name):
                adjusted[name] = (dataset.covariates[name] - covariate.centre) / covariate.scale
            else:
                adjusted[name] = dataset.strata[name]
        return cls(
            counted=counted,
            value=value,
            days=None if dataset.days is None else np.where(counted, dataset.days, 0.0),
            arm=dataset.arm,
            site=dataset.site if model.site else None,
            period=periods(model.time, dataset) if model.time else None,
            adjusted=adjusted,
        )

    def take(self, rows: Integers, include: Mask | bool = True) -> "Participants":
        """Some rows of the batch. A participant is no longer counted where include[row, participant] is false."""

        def some(array: Any) -> Any:
            return array if array is None or len(array) == 1 else array[rows]

        return Participants(
            counted=self.counted[rows] & include,
            value=self.value[rows],
            days=some(self.days),
            arm=some(self.arm),
            site=some(self.site),
            period=some(self.period),
            adjusted={name: some(values) for name, values in self.adjusted.items()},
        )

    def digest(self) -> str:
        """SHA-256 of the first row's counted participants: each array in turn, as little-endian doubles."""
        arrays = self.value, self.days, self.arm, self.site, self.period, *self.adjusted.values()
        columns = [array[0][self.counted[0]] + 0.0 for array in arrays if array is not None]
        return hashlib.sha256(np.array(columns, "<f8").tobytes()).hexdigest()


def periods(time: TimeTrend, dataset: Dataset) -> Integers:
    """Each participant's period, from 0. Adding an arm splits the period in which it happens."""
    if time.participants:
        period = _places_in_time(dataset) // time.participants
    else:
        assert time.days is not None
        period = (np.where(dataset.enrolled, np.maximum(dataset.day, 0), 0) // time.days).astype(np.int64)
    if not dataset.era.any():
        return period
    latest = np.maximum.accumulate(period, axis=1)
    splits = (np.diff(dataset.era, prepend=dataset.era[:, :1]) > 0) & (np.diff(latest, prepend=0) == 0)
    return np.asarray(period + splits.cumsum(1))


def _places_in_time(dataset: Dataset) -> Integers:
    """Each participant's place in order of randomization. Those with the same time keep the order of the log.

    The two orders differ when history comes in several files, or an assignment by hand is entered late.
    """
    if (np.diff(dataset.day) >= 0).all():
        return np.arange(dataset.counted.shape[1])[None]
    return np.argsort(np.where(dataset.enrolled, dataset.day, np.inf), stable=True).argsort()


class Cells:
    """Groups the counted participants of each row by some of their arrays. Rows are padded with empty cells."""

    def __init__(self, counted: Mask, arrays: Sequence[NDArray[Any] | None]) -> None:
        rows, width = counted.shape
        key: Integers = np.zeros((1, width), np.int64)
        keys = 1
        for array in (*arrays, np.arange(rows)[:, None]):
            if array is not None and array.size:
                code, codes = _numbered(array) if array.dtype.kind == "f" else (array, int(array.max()) + 1)
                key, keys = key + keys * code.astype(np.int64, copy=False), keys * codes
                if keys > 4 * counted.size:
                    key, keys = _numbered(key)
        key = np.where(counted, key, keys).ravel()
        members = np.full(keys + 1, -1)
        members[key] = np.arange(key.size)
        used = np.flatnonzero(members[:-1] >= 0)
        row, member = np.divmod(members[used], max(width, 1))
        place = np.arange(len(used)) - np.searchsorted(row, row)
        self.shape = rows, int(place.max(initial=0)) + 1
        self.occupied = np.zeros(self.shape, bool)
        self.occupied[row, place] = True
        self._members = row, member
        cell_of_key = np.full(keys + 1, self.occupied.size)
        cell_of_key[used] = row * self.shape[1] + place
        self._cell = cell_of_key.take(key)

    def shared(self, array: NDArray[Any]) -> NDArray[Any]:
        """[B, cell]: the value that a cell's participants share, or 0 in an empty cell."""
        row, member = self._members
        values = np.zeros(self.shape, array.dtype)
        values[self.occupied] = array[row if len(array) > 1 else 0, member]
        return values

    def sum(self, values: NDArray[Any] | None = None) -> Floats:
        """[B, cell]: the sum of its participants' values, or else their number."""
        sums = np.bincount(self._cell, None if values is None else values.ravel(), self.occupied.size + 1)
        return sums[:-1].reshape(self.shape).astype(np.float64)

    def count_by(self, level: Integers, levels: int) -> Floats:
        """[B, cell, level]: how many of a cell's participants are at each level."""
        counts = np.bincount(self._cell * levels + level.ravel(), minlength=(self.occupied.size + 1) * levels)
        return counts[:-levels].reshape(*self.shape, levels).astype(np.float64)

    def by_participant(self, values: Floats) -> Floats:
        """From [B, cell] to [B, participant], with 0 for whoever is not counted."""
        return np.append(values, 0.0).take(self._cell).reshape(self.shape[0], -1)


def _numbered(array: NDArray[Any]) -> tuple[Integers, int]:
    distinct, codes = np.unique(array, return_inverse=True)
    return codes.reshape(array.shape), len(distinct)
