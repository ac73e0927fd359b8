"""The options that say how to read a file, and the limits on any file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from equipoise.design.files import shown
from equipoise.errors import Refused

MAX_BYTES = 100_000_000
MAX_ROWS = 1_000_000

Source = str | Path | bytes
"""A file's path, or its content."""
ProgressCallback = Callable[[int, int], object]
"""Called with the lines done and their total."""


@dataclass(frozen=True)
class Reading:
    """How to read a file.

    `columns` gives a field's header, or its position such as "#3"; an empty header leaves the field out.
    `recode` replaces a field's cells, and "" empties them.
    A row is read if it has one of the `where` values under each of those headers, and none of the `exclude` values.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    recode: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    dates: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    timezone: str = "UTC"
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    where: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    exclude: Mapping[str, str | Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.dates not in (None, "dmy", "mdy"):
            raise bad_option("dates", f"--dates must be dmy or mdy, not {shown(self.dates)}")
        if self.decimal not in (None, ".", ","):
            raise bad_option("decimal", f'--decimal must be "." or ",", not {shown(self.decimal)}')
        self.zone()

    def zone(self) -> tzinfo:
        try:
            return UTC if self.timezone.upper() == "UTC" else ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            message = f"--timezone must be a name like Europe/London, not {shown(self.timezone)}"
            raise bad_option("timezone", message) from None


DEFAULT_READING = Reading()


def bad_option(option: str, message: str, problems: Sequence[str] = ()) -> Refused:
    """A refusal that the user can mend by giving or changing this option."""
    return Refused(message, problems, code="reading_option", field=option)


def bad_file(message: str, problems: Sequence[str] = ()) -> Refused:
    """A refusal that the user can mend only by changing the file."""
    return Refused(message, problems, code="unreadable_file", field="file")
