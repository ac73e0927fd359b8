"""Reading CSV and Excel files, as people save them, into rows that a trial can check.

The readers are in `rows` and `draws`. They are not imported here, so that commands which read no file start sooner.
"""

from equipoise.intake.reading import MAX_BYTES, MAX_ROWS, ProgressCallback, Reading, Source

__all__ = ["MAX_BYTES", "MAX_ROWS", "ProgressCallback", "Reading", "Source"]
