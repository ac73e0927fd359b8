"""Reading each kind of column as clean text. Damage that spreadsheets do to it is undone, or else refused."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date, datetime
from functools import partial

from equipoise.design import Design
from equipoise.design.files import shown
from equipoise.design.outcomes import label_of
from equipoise.intake.cells import Cell, Formatted, text_of
from equipoise.intake.dates import expiry_of, moment_of
from equipoise.intake.numbers import Decimals, decimals_of
from equipoise.intake.reading import Reading
from equipoise.intake.table import Table
from equipoise.trial.text import folded

ByRow = list[dict[str, str]]

NOT_AVAILABLE = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "."})
"""These leave a cell empty. "none" and "-" do not, because in an outcome's column they can mean "no" or zero."""

MANGLED = re.compile(
    r"^(?:\d(?:[.,]\d+)?[eE]\+\d\d+|\d\d?-(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
    r"|#(?:REF!|NAME\?|VALUE!|DIV/0!|NUM!|N/A|#+))$",
    re.MULTILINE,
)
"""What a spreadsheet makes of an id or a code: a number with an exponent, a date such as 3-Mar, or an error."""
AS_DATE = re.compile(r"^(?:19|20)\d\d-\d\d-\d\d(?: \d\d:.*)?$", re.MULTILINE)
AS_FORMULA = re.compile(r'="(.*)"')
LEADING_ZEROS = re.compile(r"(?<![0-9])(?<![0-9][.,])0+(?=[0-9])")
AS_FLOAT = re.compile(r"\d+\.0")


def names(table: Table, field: str, known: Collection[str] = ()) -> list[str]:
    """A column of ids, codes, sites, arms or levels. Any of the design's `known` names is taken as it stands."""
    texts = list(map(text_of, table.columns[field]))
    if '="' in "".join(texts):
        texts = [found[1].strip() if (found := AS_FORMULA.fullmatch(text)) else text for text in texts]
    if all(AS_FLOAT.fullmatch(text) for text in texts if text):
        texts = [text if text in known else text.removesuffix(".0") for text in texts]
    patterns = [MANGLED] if table.separator else [MANGLED, AS_DATE]
    mangled = {text for each in patterns for text in each.findall("\n".join(texts))}
    mangled |= {cell.text for cell in table.columns[field] if isinstance(cell, Formatted) and not cell.is_exact}
    if mangled := mangled.difference(known):
        cause = "looks like what a spreadsheet made of it; format the column as text, and fill it in again"
        numbered = zip(table.lines, texts, strict=True)
        table.problems += [(line, f"{field}: {shown(text)} {cause}") for line, text in numbered if text in mangled]
    return texts


def refuse_misspelt_sites(table: Table, sites: Sequence[str], known: Collection[str]) -> None:
    """Refuse a site that is spelt almost as another is. History may add sites, so it would become a new one."""
    usual: dict[str, str] = {}
    misspelt = {}
    for site in (*known, *(site for site, _ in Counter(sites).most_common())):
        plain = " ".join(unicodedata.normalize("NFKC", site).casefold().split()).rstrip(".,;:")
        first = usual.setdefault(LEADING_ZEROS.sub("", plain), site)
        if site not in known and folded(first) != folded(site):
            misspelt[site] = f"site: {shown(site)} is very like {shown(first)}; correct it, or use --recode"
    if misspelt:
        table.problems += [
            (line, misspelt[site]) for line, site in zip(table.lines, sites, strict=True) if site in misspelt
        ]


def optional_names(table: Table, field: str) -> list[str | None]:
    if field not in table.columns:
        return [None] * len(table.lines)
    return [None if _is_absent(text) else text for text in names(table, field)]


def moments(table: Table, field: str, reading: Reading) -> list[datetime | None]:
    if field not in table.columns:
        return [None] * len(table.lines)
    zone = reading.zone()
    return table.convert(
        field,
        lambda cell: None if _is_absent(text := text_of(cell)) else moment_of(text, reading.dates, zone),
    )


def expiry_dates(table: Table, reading: Reading) -> list[date | None]:
    return table.convert("expiry", lambda cell: expiry_of(text, reading.dates) if (text := text_of(cell)) else None)


def reported_values(table: Table, design: Design, reading: Reading) -> tuple[ByRow, ByRow]:
    """Each row's outcomes and each row's covariates, without those that are empty."""
    outcomes = {name: outcome for name, outcome in design.fields.items() if name in table.columns}
    measured = [table.columns[name] for name, outcome in outcomes.items() if outcome.type == "continuous"]
    covariates = {name: each for name, each in design.covariates.items() if name in table.columns}
    measured += [table.columns[name] for name in covariates]
    decimals = decimals_of(measured, table.separator, reading.decimal)
    columns = {}
    for name, outcome in outcomes.items():
        levels = outcome.levels if outcome.type == "ordinal" else ()
        labels = {label_of(label) for label in (*outcome.codes, *outcome.missing, *levels)}
        spell = partial(_measurement, decimals, outcome.unit) if outcome.type == "continuous" else text_of
        columns[name] = table.convert(name, partial(_value, labels, spell))
    numbers = {
        name: table.convert(name, partial(_value, set(), partial(_measurement, decimals, covariate.unit)))
        for name, covariate in covariates.items()
    }
    return by_row(columns, len(table.lines)), by_row(numbers, len(table.lines))


def by_row(columns: Mapping[str, Sequence[str | None]], count: int) -> ByRow:
    rows: list[dict[str, str]] = [{} for _ in range(count)]
    for name, column in columns.items():
        for row, text in zip(rows, column, strict=True):
            if text:
                row[name] = text
    return rows


def _measurement(decimals: Decimals, unit: str, cell: Cell) -> str:
    """A number as plain text. 55% is 55 if the unit is a percentage. Otherwise it keeps its sign, and is refused."""
    text = text_of(cell)
    if text.endswith("%") and unit.strip().casefold().startswith(("%", "percent", "per cent")):
        return decimals.plain(text[:-1]) if isinstance(cell, str) else text[:-1]
    return decimals.plain(cell)


def _value(labels: set[str], spell: Callable[[Cell], str], cell: Cell) -> str | None:
    """An outcome or covariate as text, or None if it is empty. One of the design's own `labels` is never empty."""
    text = text_of(cell)
    if labels and label_of(text) in labels:
        return text
    return None if text.casefold() in NOT_AVAILABLE else spell(cell)


def _is_absent(text: str) -> bool:
    return text.casefold() in NOT_AVAILABLE or text.casefold() == "none"
