"""CSV and Excel files, as people save them, to rows that a trial can check."""

from equipoise.intake.draws import read_draws
from equipoise.intake.reading import MAX_BYTES, MAX_ROWS, ProgressCallback, Reading, Source
from equipoise.intake.rows import read_history, read_kits, read_outcomes

__all__ = [
    "MAX_BYTES",
    "MAX_ROWS",
    "ProgressCallback",
    "Reading",
    "Source",
    "read_draws",
    "read_history",
    "read_kits",
    "read_outcomes",
]
