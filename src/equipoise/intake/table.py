"""Reading the wanted rows and columns of a text file or a workbook."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import TypeVar

from equipoise.design.files import read_bytes, shown
from equipoise.design.outcomes import label_of
from equipoise.errors import Refused, TooLarge
from equipoise.intake import delimited, workbook
from equipoise.intake.cells import Cell, text_of
from equipoise.intake.headers import Header, NumberedRow, Wanted
from equipoise.intake.reading import MAX_BYTES, MAX_ROWS, ProgressCallback, Source, bad_option
from equipoise.intake.selection import conditions

T = TypeVar("T")
PROGRESS_EVERY = 20_000
CHECKBOX = re.compile(r"\w+___\w+|.*\(choice=.*\)", re.DOTALL)
FORM_STATUS = re.compile(r"\w+_complete|complete\?", re.IGNORECASE)


@dataclass
class Table:
    """A file's cells, as `columns[field][row]`.

    `lines` and `row_hashes` give each row's line and a hash of all its cells, and `headers` gives each field's
    header. `beside` holds the unused columns that the reader asked to see, by header. `problems` has a line and a
    cause for everything that could not be read, and `notes` says what was left out.
    """

    separator: str | None = None
    lines: list[int] = field(default_factory=list)
    row_hashes: list[int] = field(default_factory=list)
    columns: dict[str, Sequence[Cell]] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    beside: dict[str, Sequence[Cell]] = field(default_factory=dict)
    problems: list[tuple[int, str]] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def convert(self, name: str, read: Callable[[Cell], T]) -> list[T | None]:
        """Call `read` once for each distinct cell. A cell that it refuses is None, and a problem on its line."""
        cells = self.columns[name]
        found: dict[Cell, T] = {}
        refused: dict[Cell, str] = {}
        for cell in set(cells):
            try:
                found[cell] = read(cell)
            except Refused as refusal:
                refused[cell] = f"{name}: {refusal.message}"
        if refused:
            numbered = zip(self.lines, cells, strict=True)
            self.problems += [(line, refused[cell]) for line, cell in numbered if cell in refused]
        return list(map(found.get, cells))


def read_table(
    source: Source,
    wanted: Wanted,
    progress: ProgressCallback | None,
    *,
    most: int = MAX_ROWS,
    beside: Callable[[int, str], bool] = lambda position, header: False,
    prepare: Callable[[list[str]], list[str]] | None = None,
) -> Table:
    """Read a file of at `most` so many rows.

    `beside` chooses unused columns to keep, by position and header. `prepare` may blank some of a text file's lines.
    """
    table = Table()
    header, rows, total = _open(source, wanted, table, most, prepare)
    positions = wanted.positions(header)
    filters = conditions(header, wanted.reading)
    used = {*positions.values(), *(each.position for each in filters)}
    unused = {at: name for at, name in enumerate(header.names) if at not in used}
    mixed = {each.position: header.names[each.position] for each in filters if each.keeps and len(each.values) > 1}
    watched = {at: name for at, name in (unused | mixed).items() if beside(at, name)}
    statuses = {
        name: _form_status(header, at) for name, at in positions.items() if CHECKBOX.fullmatch(header.names[at])
    }
    kept = [*positions.values(), *watched, *filter(None, statuses.values())]

    pick = itemgetter(*kept, 0)  # the extra 0 makes it give a tuple even for one column
    picked, count = [], 0
    for count, (line, row) in enumerate(_aligned(rows, header, table), 1):
        if count > most:
            raise _too_many(most)
        if not filters or False not in [each.passes(row) for each in filters]:  # a list, so each sees every row
            table.lines.append(line)
            table.row_hashes.append(hash(tuple(row)))
            picked.append(pick(row))
        if progress and count % PROGRESS_EVERY == 1:
            progress(line - 1, max(total, line))
    for each in filters:
        each.require_met()
    if count > len(picked):
        table.notes.append(f"Rows left out by --where: {count - len(picked):,}.")

    cells = {at: list(map(itemgetter(index), picked)) for index, at in enumerate(kept)}
    table.columns = {name: cells[at] for name, at in positions.items()}
    table.headers = {name: header.names[at] for name, at in positions.items()}
    table.beside = {name: cells[at] for at, name in watched.items()}
    table.ignored = list(filter(None, unused.values()))
    for name, status in statuses.items():
        _clear_unseen_checkboxes(table, name, cells[status] if status else None)
    for name, changes in wanted.reading.recode.items():
        _recode(table, wanted.field("recode", name), changes)
    if progress:
        progress(total, total)
    return table


def _open(
    source: Source, wanted: Wanted, table: Table, most: int, prepare: Callable[[list[str]], list[str]] | None
) -> tuple[Header, Iterator[NumberedRow], int]:
    """The header, the rows below it, and the number of lines."""
    content = source if isinstance(source, bytes) else read_bytes(source, MAX_BYTES)
    if len(content) > MAX_BYTES:
        raise TooLarge(f"the file is larger than the limit of {MAX_BYTES // 10**6} MB", field="file")
    if content.startswith((workbook.ZIP, workbook.OLD_EXCEL)):
        return workbook.find_sheet(content, wanted, most)
    lines = delimited.lines_of(content, wanted.reading.encoding)
    if prepare:
        lines = prepare(lines)
    header, table.separator = delimited.find_header(lines, wanted)
    if len(lines) - header.line > most and sum(1 for _ in delimited.filled(lines[header.line :])) > most:
        raise _too_many(most)
    if not wanted.lacking(header):
        delimited.refuse_row_names(header, lines, table.separator)
    return header, delimited.rows_below(header, lines, table.separator, table.problems), len(lines)


def _aligned(rows: Iterator[NumberedRow], header: Header, table: Table) -> Iterator[NumberedRow]:
    """The rows, padded to have a cell under every header. One with cells past the last header is a problem."""
    width = max(at for at, name in enumerate(header.names) if name) + 1
    first = header.names[0]
    has_usual_rows, overlong = False, []
    for line, row in rows:
        if len(row) < width:
            row = [*row, *[""] * (width - len(row))]
        elif len(row) > width and any(map(text_of, row[width:])):
            table.problems.append((line, _overrun(table.separator)))
            continue
        if len(row) <= len(header.names):
            has_usual_rows = True
        elif table.separator == "," and re.search(r"[0-9],[0-9]", ",".join(map(text_of, row[1:]))):
            overlong.append(line)
        # Files that were joined end to end repeat their header.
        if row[0] != first or list(map(text_of, row[:width])) != header.names[:width]:
            yield line, row
    if has_usual_rows:
        # The extra cell is empty, but only some rows have one: a decimal comma may have split a number.
        table.problems += [(line, _overrun(",")) for line in overlong]


def _overrun(separator: str | None) -> str:
    hint = "; a comma inside a cell, as in 1,5, needs quotes around the cell" if separator == "," else ""
    return f"the row has more cells than there are headings{hint}"


def _form_status(header: Header, checkbox: int) -> int | None:
    """The column with the status of a checkbox's form. REDCap puts it after that form's fields."""
    return next((at for at in range(checkbox + 1, len(header.names)) if FORM_STATUS.fullmatch(header.names[at])), None)


def _clear_unseen_checkboxes(table: Table, name: str, statuses: Sequence[Cell] | None) -> None:
    """Empty the unticked boxes of incomplete forms. REDCap exports 0 even for a form that nobody has opened."""
    cells = list(table.columns[name])
    unticked = [row for row, cell in enumerate(cells) if label_of(text_of(cell)) in ("0", "unchecked")]
    if unticked and statuses is None:
        raise bad_option(
            "column",
            f"{shown(table.headers[name])} is a REDCap checkbox, which is 0 even on a form that nobody has opened; "
            "export the form's status (FORM_complete) with it",
        )
    saved = ("1", "2", "unverified", "complete")
    unseen = [row for row in unticked if statuses and label_of(text_of(statuses[row])) not in saved]
    for row in unseen:
        cells[row] = ""
    table.columns[name] = cells
    if unseen:
        table.notes.append(f"Unticked boxes of {name} that were left out, on incomplete forms: {len(unseen):,}.")


def _recode(table: Table, name: str, changes: Mapping[str, str]) -> None:
    if name not in table.columns:
        raise bad_option("recode", f"--recode: the file has no column for {name}; name it with --column {name}=HEADER")
    by_label = {label_of(old): new for old, new in changes.items()}
    cells = table.columns[name]
    recoded = {cell: changes.get(text_of(cell), by_label.get(label_of(text_of(cell)), cell)) for cell in set(cells)}
    table.columns[name] = [recoded[cell] for cell in cells]


def _too_many(most: int) -> TooLarge:
    return TooLarge(f"the file has more than the limit of {most:,} rows", field="file")
