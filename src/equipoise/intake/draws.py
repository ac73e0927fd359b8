"""Joint posterior draws from a model that was fitted elsewhere."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from equipoise.allocation.ppb import Floats
from equipoise.design import Design
from equipoise.design.files import shown
from equipoise.errors import Refused
from equipoise.intake.headers import Wanted
from equipoise.intake.numbers import Decimals, decimals_of
from equipoise.intake.reading import Cell, Progress, Reading, Source, text_of
from equipoise.intake.rows import AS_IT_IS
from equipoise.intake.table import Table, read_table
from equipoise.trial.requests import DrawTable

MAX_DRAWS = 100_000


def read_draws(
    source: Source, design: Design, reading: Reading = AS_IT_IS, progress: Progress | None = None
) -> DrawTable:
    """The file's ARM.OUTCOME and ARM.utility columns. The trial checks that they are enough, and possible."""
    wanted = Wanted(reading, some=[f"{arm}.{name}" for arm in design.arms for name in design.targets])
    table = read_table(source, wanted, progress, most=MAX_DRAWS, comments=True)
    values = None if reading.decimal == "," else _as_written(table)
    if values is None:
        decimals = decimals_of(table.columns.values(), table.separator, reading.decimal)
        values = np.array([table.convert(name, partial(_draw, decimals)) for name in table.columns], float)
    if table.problems:
        problems = [f"line {line}: {cause}" for line, cause in sorted(table.problems)]
        raise Refused("the draws were refused, and nothing was stored", problems)
    if not table.lines:
        raise Refused("the file has no draws below its header")
    return DrawTable(list(table.columns), values.T, table.lines)


def _as_written(table: Table) -> Floats | None:
    """values[column, draw], if every cell is a finite number as a program writes it."""
    with suppress(ValueError):
        values = np.array([np.fromiter(map(float, cells), float, len(cells)) for cells in table.columns.values()])
        if np.isfinite(values).all():
            return values
    return None


def _draw(decimals: Decimals, cell: Cell) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(decimals.plain(cell))):
            return number
    raise Refused(f"{shown(text_of(cell))} is not a finite number")
