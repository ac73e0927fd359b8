"""The rows of a text file whose cells are separated by commas, semicolons, tabs or bars."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

from equipoise.design.files import shown
from equipoise.errors import TooLarge
from equipoise.intake.headers import HEADER_WITHIN, Header, NumberedRow, Wanted
from equipoise.intake.reading import MAX_ROWS, bad_file, bad_option

SEPARATORS = ",;\t|"
BLANK = SEPARATORS + ' "\n'
LONGEST_LINE = 1_000_000


def lines_of(content: bytes, encoding: str) -> list[str]:
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise bad_option(
            "encoding",
            f"line {line} is not {error.encoding} text; save the file as CSV UTF-8 or xlsx, or give its "
            "encoding, such as --encoding cp1252 or --encoding utf-16",
        ) from None
    except (LookupError, ValueError):
        message = f"--encoding must be a text encoding such as cp1252, not {shown(encoding)}"
        raise bad_option("encoding", message) from None
    if max(text.count("\n"), text.count("\r")) > 3 * MAX_ROWS:
        raise TooLarge(f"the file has more lines than the limit of {MAX_ROWS:,} rows", field="file")
    lines = io.StringIO(text, newline=None).readlines()
    if max(map(len, lines), default=0) > LONGEST_LINE:
        raise TooLarge(
            f"the file has a line that is longer than the limit of {LONGEST_LINE:,} characters", field="file"
        )
    return lines


def find_header(lines: list[str], wanted: Wanted) -> tuple[Header, str]:
    """The header, and the separator under which it has the most of what is wanted."""
    top = list(itertools.islice(filled(lines), HEADER_WITHIN))
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', lines[top[0]], re.IGNORECASE) if top else None
    separators = declared[1] if declared and declared[1] != '"' else SEPARATORS
    found = [(wanted.header(_candidates(lines, top, each)), each) for each in separators]
    header, separator = max(found, key=lambda pair: wanted.merit(pair[0]))
    if wanted.lacking(header) and len(header.names) == 1:
        spaced = wanted.header(_candidates(lines, top, " "))
        if len(spaced.names) > 1 and (spaced.matches or len(spaced.names) > 2):
            raise bad_file(
                "the cells seem to be separated by spaces, which are not taken as separators; "
                "save the file with commas or tabs (in R, use write.csv)"
            )
    return header, separator


def refuse_row_names(header: Header, lines: list[str], separator: str) -> None:
    """Refuse a file from R's write.table, whose rows start with a name that has no header.

    That would shift every column by one. Rows that merely end in a separator are as long, so the first cells must
    also look like R's. They must be distinct, and be either quoted, or numbers that count the rows or are followed by
    what could be an id.
    """
    names, following = [], []
    for line, row in rows_below(header, lines, separator, []):
        if len(row) != len(header.names) + 1:
            return
        names.append((str(row[0]), lines[line - 1].startswith('"')))
        following.append(row[1])
    if not names or len(set(names)) < len(names):
        return
    counted = [name for name, _ in names] == [str(number + 1) for number in range(len(names))]
    numbered = all(re.fullmatch(r"[1-9][0-9]*", name) for name, _ in names) and len(set(following)) == len(names)
    if all(quoted for _, quoted in names) or (all(following) and (counted or numbered)):
        raise bad_file(
            "every row has one more cell than there are headings, so the first may be R's row names; "
            "write the file with row.names = FALSE, or add a heading for the extra column"
        )


def filled(lines: Sequence[str]) -> Iterator[int]:
    """The indexes of the lines that are not blank."""
    return (index for index, line in enumerate(lines) if line.strip(BLANK))


def rows_below(
    header: Header, lines: list[str], separator: str, problems: list[tuple[int, str]]
) -> Iterator[NumberedRow]:
    """Each row that is not blank, with the line on which it starts."""
    reader = csv.reader(lines[header.line :], delimiter=separator, skipinitialspace=True, strict=True)
    start = header.line + 1
    while True:
        try:
            for row in reader:
                end = header.line + reader.line_num
                if end > start and _look_like_rows(lines[start:end], separator, header):
                    problems.append((start, f"a quote is left open, and takes in the rows up to line {end}"))
                elif "".join(row).strip():
                    yield start, row
                start = end + 1
            return
        except csv.Error:
            problems.append((start, "a quote is not closed where its cell ends, or a cell is far too long"))
            start = header.line + reader.line_num + 1


def _candidates(lines: list[str], top: list[int], separator: str) -> Iterator[NumberedRow]:
    """The rows that could be the header, each numbered by its last line, since a heading may be wrapped.

    A row is parsed from each line separately, so that a stray quote in a title cannot hide the header.
    """
    for index in top:
        reader = csv.reader(lines[index : index + 20], delimiter=separator, skipinitialspace=True)
        try:
            row = next(reader)
        except csv.Error:
            continue
        yield index + reader.line_num, row


def _look_like_rows(lines: list[str], separator: str, header: Header) -> bool:
    """Whether the later lines of a quoted cell are rows that two stray quotes enclose, rather than prose.

    A row has a cell for each heading, and one word with a digit in it where the id belongs.
    """
    key = next(iter(header.matches.values()))[0]
    rows = [line.split(separator) for line in lines if line.strip(BLANK)]
    return bool(rows) and all(
        len(row) >= len(header.names) and re.fullmatch(r"\S*\d\S*", row[key].strip()[:64]) for row in rows
    )
