"""Finding the header row, and which of its columns feeds each field."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from equipoise.design.files import nearest, shown
from equipoise.intake.cells import Cell, text_of
from equipoise.intake.reading import Reading, bad_file, bad_option

HEADER_WITHIN = 100
"""The header is among this many rows that are not blank."""

OTHER_HEADERS = {
    "expiry": ("expirydate", "expiration", "expirationdate", "expires", "exp", "expdate", "useby", "usebydate"),
    "lot": ("lotnumber", "lotno", "batch", "batchnumber", "batchno"),
}
"""Usual headers of the optional fields that it would be unsafe to overlook."""

NumberedRow = tuple[int, Sequence[Cell]]


@dataclass(frozen=True)
class Header:
    """A row's names, and the columns among them that could be each field."""

    line: int
    names: list[str]
    matches: dict[str, list[int]]

    def columns_named(self, header: str) -> list[int]:
        """The columns that a user means by a header, or by a position such as #3."""
        for spelling in (str.strip, _folded, loose_spelling):
            if found := [at for at, name in enumerate(self.names) if name and spelling(name) == spelling(header)]:
                return found
        return _at_position(header, self.names)


@dataclass(frozen=True)
class Wanted:
    """The fields to look for. A file must have every `required` field and, if there are any, one of `some`."""

    reading: Reading
    required: Sequence[str] = ()
    some: Sequence[str] = ()
    optional: Sequence[str] = ()

    @cached_property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*self.required, *self.some, *self.optional]))

    @cached_property
    def mapped(self) -> dict[str, str]:
        return {self.field("column", name): header for name, header in self.reading.columns.items() if header.strip()}

    @cached_property
    def omitted(self) -> set[str]:
        return {self.field("column", name) for name in self.reading.columns}.difference(self.mapped)

    def field(self, option: str, name: str) -> str:
        """The field that an option names, in the design's spelling."""
        for field in self.fields:
            if _folded(field) == _folded(name):
                return field
        raise bad_option(option, f"--{option}: {shown(name)} is not a field of this import{nearest(name, self.fields)}")

    def header(self, rows: Iterable[NumberedRow]) -> Header:
        """The first row that has all that is wanted, or else the one that comes closest."""
        best = Header(0, [], {})
        for line, row in rows:
            names = [text_of(cell) for cell in row]
            found = Header(line, names, self._matches(names))
            if not self.lacking(found):
                return found
            best = max(best, found, key=self.merit)
        return best

    def merit(self, header: Header) -> tuple[bool, int, int]:
        """A key by which the row that is most like the wanted header sorts last."""
        return not self.lacking(header), len(header.matches), sum(map(bool, header.names))

    def lacking(self, header: Header) -> list[str]:
        """What keeps a row from being the header."""
        problems = []
        for field in dict.fromkeys([*self.required, *self.mapped]):
            if field not in header.matches:
                if field in self.mapped:
                    problems.append(f"no column is headed {shown(self.mapped[field])}, as --column {field} says")
                else:
                    problems.append(f"no column is headed {field}; name it with --column {field}=HEADER")
        if self.some and not any(field in header.matches or field in self.mapped for field in self.some):
            choices = f"{' or '.join(self.some):.300}"
            problems.append(f"no column is headed {choices}; name one with --column {self.some[0]}=HEADER")
        return problems

    def positions(self, header: Header) -> dict[str, int]:
        """The one column of each field that the file has."""
        if not header.names:
            raise bad_file("the file is empty")
        problems = self.lacking(header)
        for field, columns in header.matches.items():
            if len(columns) > 1:
                numbers = " and ".join(str(column + 1) for column in columns[:5])
                problems.append(
                    f"columns {numbers} could each be {field}; choose one by its position, "
                    f'as in --column "{field}=#{columns[0] + 1}"'
                )
        if problems:
            seen = ", ".join(shown(name) for name in header.names[:40] if name)
            raise bad_option("column", f"the columns cannot be used; line {header.line} has {seen}", problems)
        return {field: columns[0] for field, columns in header.matches.items()}

    def _matches(self, names: list[str]) -> dict[str, list[int]]:
        """The columns that could be each field.

        Letter case never matters. Spaces and punctuation matter only if they tell two fields apart.
        """
        alike: dict[str, list[int]] = {}
        for column, name in enumerate(names):
            if name:
                alike.setdefault(loose_spelling(name), []).append(column)
        matches = {}
        for field, (header, loose, is_distinct) in self._sought.items():
            columns = alike.get(loose, [])
            exact = [c for c in columns if names[c] == header] if field in self.mapped else []
            same = [c for c in columns if _folded(names[c]) == _folded(header)]
            if field in self.mapped:
                otherwise = _at_position(header, names)
            else:
                otherwise = [c for other in OTHER_HEADERS.get(field, ()) for c in alike.get(other, [])]
            if found := exact or same or (columns if is_distinct else []) or otherwise:
                matches[field] = found
        return matches

    @cached_property
    def _sought(self) -> dict[str, tuple[str, str, bool]]:
        """For each field: its header, that header's loose spelling, and whether no other has that spelling."""
        headers = {field: self.mapped.get(field, field).strip() for field in self.fields if field not in self.omitted}
        loose = [loose_spelling(header) for header in set(headers.values())]
        return {field: (h, loose_spelling(h), loose.count(loose_spelling(h)) == 1) for field, h in headers.items()}


def _at_position(header: str, names: list[str]) -> list[int]:
    position = re.fullmatch(r"#([1-9][0-9]{0,4})", header.strip())
    return [int(position[1]) - 1] if position and any(names[int(position[1]) - 1 :]) else []


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def loose_spelling(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", _folded(name)).replace("randomis", "randomiz")
