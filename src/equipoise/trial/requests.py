"""What callers bring to a trial, before any of it is checked. Text is as the user gave it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Generic, TypeVar

import numpy as np
from msgspec import Struct

from equipoise.arrays import Floats

Row = TypeVar("Row")


class Enrolment(Struct, frozen=True):
    """A participant to be randomized. `eligible` restricts them to some of the arms.

    A covariate that is not known yet is left out. `origin` says where in another system the request came from.
    """

    participant: str
    site: str
    strata: Mapping[str, str] = {}
    eligible: Sequence[str] | None = None
    covariates: Mapping[str, object] = {}
    origin: str | None = None


class HistoryRow(Struct, frozen=True, gc=False):
    """An assignment that was made elsewhere, with any outcomes that the same row gives."""

    line: int
    participant: str
    site: str
    arm: str
    strata: Mapping[str, str] = {}
    values: Mapping[str, str] = {}
    randomized_at: datetime | None = None
    number: str | None = None
    kit: str | None = None
    eligible: Sequence[str] | None = None
    covariates: Mapping[str, object] = {}


class OutcomeRow(Struct, frozen=True, gc=False):
    """One row of a file of outcomes. `values` leaves out the empty cells, so they never erase anything."""

    line: int
    participant: str
    values: Mapping[str, str]
    covariates: Mapping[str, object] = {}


class KitRow(Struct, frozen=True, gc=False):
    line: int
    code: str
    arm: str
    site: str
    lot: str | None = None
    expiry: date | None = None


@dataclass(frozen=True)
class Rows(Generic[Row]):
    """A file's readable rows, a (line, cause) for each of the others, and the columns that were not used."""

    rows: Sequence[Row]
    problems: Sequence[tuple[int, str]] = ()
    ignored: Sequence[str] = ()


@dataclass(frozen=True)
class DrawTable:
    """values[draw, column] of a joint posterior, with columns named `ARM.OUTCOME` in the design's spelling."""

    columns: Sequence[str]
    values: Floats
    lines: Sequence[int] = field(default=(), repr=False)

    @property
    def distinct(self) -> int:
        """The number of different draws."""
        return len(np.unique(self.values, axis=0))
