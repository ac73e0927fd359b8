"""Joint posterior draws from a model that was fitted elsewhere."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from equipoise.arrays import Floats
from equipoise.design import Design
from equipoise.design.files import shown
from equipoise.errors import Refused
from equipoise.intake.cells import Cell, text_of
from equipoise.intake.headers import Wanted, loose_spelling
from equipoise.intake.numbers import Decimals, decimals_of
from equipoise.intake.reading import DEFAULT_READING, ProgressCallback, Reading, Source, bad_file
from equipoise.intake.table import Table, read_table
from equipoise.models.uploaded import MOST_DRAWS, draws_needed
from equipoise.trial.requests import DrawTable

SUMMARY = re.compile(r"mean|median|mode|sd|std|stddev|se|mcse|estimate|lower|upper|min|max|q\d+(?:\.\d+)?|[\d.]+ ?%")
SAMPLER_HEADERS = {"chain", "draw", "iter", "iteration", "lp"}
LONGEST_SUMMARY = 25
"""The most rows that a table of summaries is expected to have."""


@dataclass(frozen=True)
class FileDraws(DrawTable):
    """Draws from a file. `from_sampler` says that it also has a column that samplers write, such as `chain`."""

    from_sampler: bool = False


def read_draws(
    source: Source, design: Design, reading: Reading = DEFAULT_READING, progress: ProgressCallback | None = None
) -> FileDraws:
    """The file's ARM.OUTCOME and ARM.utility columns. The trial then checks their arms and their range."""
    wanted = Wanted(reading, some=[f"{arm}.{name}" for arm in design.arms for name in design.targets])
    table = read_table(source, wanted, progress, most=MOST_DRAWS, beside=lambda at, _: at == 0, prepare=_only_draws)
    for labels in table.beside.values():
        if label := next(filter(SUMMARY.fullmatch, (text_of(cell).casefold() for cell in labels[:100])), None):
            raise _not_draws(f"the file is a table of summaries, with a row for {shown(label)}")
    values = None if reading.decimal == "," else _as_written(table)
    if values is None:
        decimals = decimals_of(table.columns.values(), table.separator, reading.decimal)
        values = np.array([table.convert(name, partial(_draw, decimals)) for name in table.columns], float)
    if table.problems:
        problems = [f"line {line}: {cause}" for line, cause in sorted(table.problems)]
        raise bad_file("the draws were refused, and nothing was stored", problems)
    if not table.lines:
        raise bad_file("the file has no draws below its header")
    unused = set(map(loose_spelling, table.ignored))
    if "logweight" in unused:
        raise bad_file("the draws have weights (.log_weight); resample them, so that each row counts equally")
    return FileDraws(list(table.columns), values.T, table.lines, from_sampler=bool(unused & SAMPLER_HEADERS))


def require_enough_draws(design: Design, table: FileDraws) -> None:
    """Refuse too few distinct rows to test the design's most extreme bound, and a few rows that look like summaries."""
    (needed, bound), distinct = draws_needed(design), table.distinct
    if distinct < needed:
        need = f", and the design's bound of {bound:g} needs at least {needed:,}" if bound else ""
        rows = "one distinct row" if distinct == 1 else f"{distinct:,} distinct rows"
        raise _not_draws(f"the file has only {rows}{need}")
    if len(table.values) <= LONGEST_SUMMARY and not table.from_sampler and _look_like_summaries(table):
        raise _not_draws(
            f"the file has only {len(table.values)} rows, and they rise and fall together in every arm, "
            "as a mean, a standard deviation and the limits of an interval do"
        )


def _look_like_summaries(table: DrawTable) -> bool:
    """Whether every column puts the rows in the same order, as rows of summary statistics do and draws seldom do.

    Rows that are small in every column may be standard deviations, whose place in that order can differ by arm.
    """
    values = table.values
    if values.shape[1] < 2:
        return False
    rest = values[((values < 0) | (values > np.ptp(values, axis=0) / 2)).any(axis=1)]
    return _in_one_order(values) or (len(rest) >= 3 and _in_one_order(rest))


def _in_one_order(values: Floats) -> bool:
    """Whether all columns order the rows alike. A difference of under a tenth of a column's range is a tie."""
    ranges = np.ptp(values, axis=0)
    if not ranges.all():
        return False
    steps = (values[:, None] - values[None, :]) / ranges
    return not ((steps.max(axis=2) > 0.1) & (steps.min(axis=2) < -0.1)).any()


def _only_draws(lines: list[str]) -> list[str]:
    """Blank CmdStan's comments, each chain's warm-up, and the mean that comes first in variational output."""
    kept = list(lines)
    header, saves_warmup, awaits_mean = None, False, False
    for at, line in enumerate(lines):
        if not line.startswith("#"):
            if "lp__" in line:
                header, awaits_mean = at, "log_g__" in line
            elif awaits_mean and line.strip():
                awaits_mean = False
                if re.match(r"(?:0(?:\.0*)?[,;\t]){3}", line):
                    kept[at] = "\n"
            continue
        kept[at] = "\n"
        if re.match(r"#\s*method\s*=\s*optimi[sz]e", line):
            raise _not_draws("the file is the output of an optimizer (method = optimize)")
        if re.match(r"#\s*save_warmup\s*=\s*(?:1|true)", line, re.IGNORECASE):
            saves_warmup = True
        elif re.match(r"#\s*Adaptation terminated", line) and header is not None:
            kept[header + 1 : at] = ["\n"] * (at - header - 1)
            header, saves_warmup = None, False
    if saves_warmup:
        raise bad_file("the file has warm-up rows, and does not show where they end; run it without save_warmup")
    return kept


def _not_draws(cause: str) -> Refused:
    advice = "Upload a sample from the posterior, with a row for each draw, and not an estimate or a summary."
    return Refused(f"{cause}. {advice}", code="not_draws", field="file")


def _as_written(table: Table) -> Floats | None:
    """values[column, draw], if every cell is a finite number as a program writes it."""
    with suppress(ValueError, TypeError):
        values = np.array([np.array(cells, float) for cells in table.columns.values()])
        if np.isfinite(values).all():
            return values
    return None


def _draw(decimals: Decimals, cell: Cell) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(decimals.plain(cell))):
            return number
    raise Refused(f"{shown(text_of(cell))} is not a finite number")
