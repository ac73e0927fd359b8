"""The rows of an Excel workbook, with each cell as the sheet shows it."""

import io
import itertools
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from typing import IO, Any

from equipoise.design.files import nearest, shown
from equipoise.errors import Refused, TooLarge
from equipoise.intake.cells import Cell, formatted
from equipoise.intake.headers import HEADER_WITHIN, Header, NumberedRow, Wanted
from equipoise.intake.reading import bad_file, bad_option

ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
MAX_UNPACKED = 500_000_000
MAX_CELLS = 25_000_000
EXCEL_ROWS = 1_048_576
CHUNK = 1 << 22
FORMULA = re.compile(rb"<(?:\w{1,20}:)?f[ />]")
NO_RESULT = re.compile(rb'<c (?![^<>]*t="str")[^<>]*><f(?: [^<>]*)?(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')
NEVER_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")


def find_sheet(content: bytes, wanted: Wanted, most_rows: int) -> tuple[Header, Iterator[NumberedRow], int]:
    """The header, the rows below it and the last row's number, from the one sheet that has what is wanted."""
    from openpyxl import load_workbook

    # Its warnings are about features that it would lose in saving, which is never done.
    warnings.filterwarnings("ignore", module="openpyxl")
    if content.startswith(OLD_EXCEL):
        raise bad_file("the file is an old .xls workbook or has a password; save it as plain xlsx or CSV")
    with _refusing_damage():
        _check_archive(content, most_rows)
        book: Any = load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if (asked := wanted.reading.sheet) is not None:
        sheets = [sheet for sheet in book.worksheets if sheet.title.strip().casefold() == asked.strip().casefold()]
        if not sheets:
            known = nearest(asked, book.sheetnames)
            raise bad_option("sheet", f"--sheet: the workbook has no sheet {shown(asked)}{known}")
    if not sheets:
        return Header(0, [], {}), iter(()), 0
    heights = {sheet: sheet.max_row or 0 for sheet in sheets}
    headers = {sheet: wanted.header(itertools.islice(_rows(sheet), HEADER_WITHIN)) for sheet in sheets}
    if len(fitting := [sheet.title for sheet in sheets if not wanted.lacking(headers[sheet])]) > 1:
        raise bad_option("sheet", f"the sheets {', '.join(map(shown, fitting))} all fit; choose one with --sheet")
    best, header = max(headers.items(), key=lambda pair: wanted.merit(pair[1]))
    return header, (row for row in _rows(best) if row[0] > header.line), heights[best]


def _rows(sheet: Any) -> Iterator[NumberedRow]:
    sheet.reset_dimensions()  # some programs understate them, and the rows beyond would be lost
    cells = characters = 0
    with _refusing_damage():
        for line, stored in enumerate(sheet.iter_rows(), 1):
            cells += len(stored)
            if cells > MAX_CELLS or line > EXCEL_ROWS:
                raise _too_many_cells()
            row = list(map(_cell, stored))
            # A workbook stores a text once, however many cells show it.
            characters += sum(len(cell) for cell in row if isinstance(cell, str))
            if characters > MAX_UNPACKED:
                raise TooLarge(f"a sheet has more than the limit of {MAX_UNPACKED // 10**6} MB of text", field="file")
            if row.count("") < len(row):
                yield line, row


def _cell(cell: Any) -> Cell:
    """A cell's value. Dates, truth values and errors such as #DIV/0! are spelt as a CSV file would have them."""
    value = cell.value
    if value is None:
        return ""
    if type(value) in (int, float):
        number_format = cell.number_format
        return float(value) if number_format == "General" else formatted(float(value), number_format)
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)


def _check_archive(content: bytes, most_rows: int) -> None:
    """Refuse a workbook that is too large, or whose formulas have no true result, before any of it is parsed."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        methods = {member.compress_type for member in archive.infolist()}
        if "xl/workbook.xml" not in archive.namelist() or methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise bad_file("the file is not an xlsx workbook; save it as xlsx or CSV")
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise TooLarge(f"the workbook unpacks to more than the limit of {MAX_UNPACKED // 10**6} MB", field="file")
        # A program that cannot calculate sets this flag, and stores 0 or nothing as each formula's result.
        doubtful = FORMULA if NEVER_CALCULATED.search(archive.read("xl/workbook.xml")) else NO_RESULT
        for name in archive.namelist():
            if "worksheets/" in name:
                with archive.open(name) as part:
                    _check_sheet(part, doubtful, most_rows)


def _check_sheet(part: IO[bytes], doubtful: re.Pattern[bytes], most_rows: int) -> None:
    """Refuse a sheet that is too large, or has a `doubtful` formula.

    Its XML is searched as bytes, which is many times quicker than parsing it. A row's width is that of its last cell.
    """
    from openpyxl.utils import column_index_from_string

    stored = spanned = filled = 0
    tail = b""
    while chunk := part.read(CHUNK):
        text = tail + chunk
        if doubtful.search(text):
            raise bad_file("the workbook has formulas with no result yet; open it in Excel and save it")
        whole_rows, _, tail = text.rpartition(b"</row>")
        rows, tail = whole_rows.replace(b"<v></v>", b"").split(b"</row>"), tail[-CHUNK:]
        filled += sum(b"</v>" in row or b"</t>" in row for row in rows)
        if filled > most_rows + 1:
            raise TooLarge(f"a sheet has more than the limit of {most_rows:,} rows", field="file")
        last_columns = Counter(row.rpartition(b'<c r="')[2][:3].rstrip(b'0123456789"') for row in rows)
        spanned += sum(column_index_from_string(c.decode()) * count for c, count in last_columns.items() if c.isalpha())
        stored += chunk.count(b"<c ")
        if max(stored, spanned) > MAX_CELLS:
            raise _too_many_cells()


def _too_many_cells() -> TooLarge:
    return TooLarge(
        f"a sheet has more than the limit of {MAX_CELLS:,} cells; delete any stray cells far from the table, "
        "or save it as CSV",
        field="file",
    )


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """Refuse the workbook as damaged on any error, since openpyxl has no error class for a damaged file."""
    try:
        yield
    except (Refused, MemoryError):
        raise
    except Exception:
        raise bad_file("the workbook is damaged or incomplete; save it again as xlsx or CSV") from None
