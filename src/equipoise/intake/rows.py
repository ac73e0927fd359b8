"""The imports that have a row for each participant or kit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from equipoise.design import Design
from equipoise.design.files import shown
from equipoise.errors import Refused
from equipoise.intake import columns
from equipoise.intake.columns import ByRow, by_row, names
from equipoise.intake.headers import Wanted, loose_spelling
from equipoise.intake.reading import DEFAULT_READING, ProgressCallback, Reading, Source, bad_option
from equipoise.intake.selection import may_name_visits, refuse_unnamed_visits, require_one_visit
from equipoise.intake.table import Table, read_table
from equipoise.trial.requests import HistoryRow, KitRow, OutcomeRow, Rows
from equipoise.trial.text import one_of

Row = TypeVar("Row", HistoryRow, OutcomeRow, KitRow)

LIKE_A_SITE = re.compile(r"(?:study|trial)?(?:site|cent(?:er|re)|hosp|clinic$)|(?:redcap)?dataaccessgroup")


@dataclass(frozen=True)
class FileRows(Rows[Row]):
    """The rows of a file. `notes` says what in it was left out or filled in."""

    notes: Sequence[str] = ()


def read_outcomes(
    source: Source, design: Design, reading: Reading = DEFAULT_READING, progress: ProgressCallback | None = None
) -> FileRows[OutcomeRow]:
    wanted = Wanted(reading, ["participant"], some=[*design.fields, *design.covariates])
    chosen = set(map(loose_spelling, reading.where))
    table = read_table(
        source,
        wanted,
        progress,
        beside=lambda at, name: may_name_visits(at, name) and loose_spelling(name) not in chosen,
    )
    ids = names(table, "participant")
    values, covariates = _reported(table, ids, design, reading)
    return _usable(
        table, map(OutcomeRow, table.lines, ids, values, covariates), {"participant": ids}, [values, covariates]
    )


def read_history(
    source: Source, design: Design, reading: Reading = DEFAULT_READING, progress: ProgressCallback | None = None
) -> FileRows[HistoryRow]:
    """Read earlier assignments. A participant may have several rows, with the assignment on only one of them."""
    extras = {"pharmacist": ["number"], "kit": ["kit"]}.get(design.masking, [])
    if design.eligibility:
        extras.append("eligible")
    taken = {name.casefold() for name in (*design.fields, *design.strata, *design.covariates)}
    extras = [name for name in extras if name not in taken]
    required = ["participant", *_site_field(design), "arm", *design.strata]
    wanted = Wanted(reading, required, optional=["site", "randomized_at", *extras, *design.fields, *design.covariates])
    table = read_table(source, wanted, progress, beside=may_name_visits)
    _fill_in_the_only_site(table, wanted, design)

    ids = names(table, "participant")
    known = {"site": design.sites, "arm": design.arms, **design.strata}
    given: dict[str, Sequence[Any]] = {name: names(table, name, known[name]) for name in known}
    columns.refuse_misspelt_sites(table, given["site"], design.sites)
    if "randomized_at" in table.columns:
        given["randomized_at"] = columns.moments(table, "randomized_at", reading)
    needed = {"participant": ids} | {name: _filled_from_other_rows(ids, column) for name, column in given.items()}
    nothing = [None] * len(ids)
    numbers, kits, subsets = (
        _filled_from_other_rows(ids, columns.optional_names(table, name)) if name in extras else nothing
        for name in ("number", "kit", "eligible")
    )
    strata = by_row({factor: needed[factor] for factor in design.strata}, len(ids))
    values, covariates = _reported(table, ids, design, reading)
    times = needed.get("randomized_at", nothing)
    eligible = (subset.split(",") if subset else None for subset in subsets)
    sites, arms = needed["site"], needed["arm"]
    rows = list(
        map(HistoryRow, table.lines, ids, sites, arms, strata, values, times, numbers, kits, eligible, covariates)
    )
    _refuse_shared_numbers(table, rows)
    return _usable(table, rows, needed, [values], _never_randomized(table, rows, design))


def read_kits(
    source: Source, design: Design, reading: Reading = DEFAULT_READING, progress: ProgressCallback | None = None
) -> FileRows[KitRow]:
    wanted = Wanted(reading, ["code", "arm", *_site_field(design)], optional=["site", "lot", "expiry"])
    table = read_table(source, wanted, progress)
    _fill_in_the_only_site(table, wanted, design)
    known: dict[str, Sequence[str]] = {"code": (), "arm": design.arms, "site": design.sites}
    needed: dict[str, Sequence[Any]] = {name: names(table, name, known[name]) for name in known}
    if "expiry" in table.columns:
        needed["expiry"] = columns.expiry_dates(table, reading)
    lots, expiry = columns.optional_names(table, "lot"), needed.get("expiry", [None] * len(table.lines))
    rows = map(KitRow, table.lines, needed["code"], needed["arm"], needed["site"], lots, expiry)
    return _usable(table, rows, needed, [])


def _reported(table: Table, ids: Sequence[str], design: Design, reading: Reading) -> tuple[ByRow, ByRow]:
    """Each row's outcomes and covariates. Mixed visits are refused, except for a time to event, which has its day."""
    values, covariates = columns.reported_values(table, design, reading)
    follow_up = {
        name: outcome.follow_up_days
        for name, outcome in design.outcomes.items()
        if name in table.columns and outcome.type != "time_to_event"
    }
    require_one_visit(table.beside, ids, values, follow_up)
    if not reading.where:
        refuse_unnamed_visits(table.row_hashes, ids, values, follow_up)
    return values, covariates


def _site_field(design: Design) -> list[str]:
    return [] if len(design.sites) == 1 else ["site"]


def _fill_in_the_only_site(table: Table, wanted: Wanted, design: Design) -> None:
    if "site" in table.columns:
        return
    for header in table.ignored if "site" not in wanted.omitted else ():
        if LIKE_A_SITE.match(loose_spelling(header)):
            raise bad_option(
                "column",
                f"no column is headed site; if {shown(header)} holds it, give --column site=HEADER, "
                f"or else give --column site= to put every row at {design.sites[0]}",
            )
    table.notes.append(f"No column gives the site, so every row is at {design.sites[0]}.")
    table.columns["site"] = [design.sites[0]] * len(table.lines)


def _filled_from_other_rows(ids: list[str], column: Sequence[Any]) -> Sequence[Any]:
    """Fill each empty cell from another row of the same participant."""
    if all(column) or not any(column):
        return column
    given = {id_.casefold(): cell for id_, cell in zip(ids, column, strict=True) if id_ and cell}
    return [cell or given.get(id_.casefold(), cell) for id_, cell in zip(ids, column, strict=True)]


def _never_randomized(table: Table, rows: Sequence[HistoryRow], design: Design) -> set[int]:
    """The lines of people who were only screened: the file has dates, and they have no date, arm or anything later.

    Any other row without one of the design's arms is a problem, which says how to leave it out.
    """
    unknown_arms = set()
    for arm in {row.arm for row in rows}:
        try:
            one_of("arm", arm, design.arms)
        except Refused:
            unknown_arms.add(arm)
    screened = set()
    for row in (row for row in rows if row.arm in unknown_arms and row.participant):
        if "randomized_at" in table.columns and not any((row.arm, row.randomized_at, row.values, row.number, row.kit)):
            screened.add(row.line)
            continue
        cause = f"the arm {shown(row.arm)} is not one of {', '.join(design.arms)}, and no --recode changes it"
        advice = f'to leave out people who were never randomized, give --where "{table.headers["arm"]}!={row.arm:.70}"'
        table.problems.append((row.line, f"{cause if row.arm else 'there is no value for arm'}; {advice}"))
    if screened:
        table.notes.append(f"Rows left out because they have no arm and no date of randomization: {len(screened):,}.")
    return screened


def _refuse_shared_numbers(table: Table, rows: Sequence[HistoryRow]) -> None:
    """Refuse a number that two participants have, even at two sites. A pharmacist looks an arm up by number alone."""
    holders: dict[str, HistoryRow] = {}
    for row in rows:
        first = holders.setdefault(row.number.casefold(), row) if row.number else row
        if first.participant.casefold() != row.participant.casefold():
            cause = f"number: {shown(row.number)} is also on line {first.line}, and must be unique in the whole trial"
            if first.site != row.site:
                cause += (
                    f"; put the site before each number, as in {row.site}-{row.number}, "
                    "or give --column number= to have new numbers issued"
                )
            table.problems.append((row.line, cause))


def _usable(
    table: Table,
    rows: Iterable[Row],
    needed: Mapping[str, Sequence[object]],
    others: list[Sequence[object]],
    left_out: Iterable[int] = (),
) -> FileRows[Row]:
    """The rows that can be used. Empty rows are skipped, and one that lacks a `needed` cell becomes a problem."""
    unusable = {*left_out, *(line for line, _ in table.problems)}
    if not all(map(all, needed.values())):
        from_file = [name in table.headers for name in needed] + [True] * len(others)
        for line, *cells in zip(table.lines, *needed.values(), *others, strict=True):
            empty = [name for name, cell in zip(needed, cells, strict=False) if not cell]
            if empty and line not in unusable:
                unusable.add(line)
                if any(cell and is_read for cell, is_read in zip(cells, from_file, strict=True)):
                    table.problems.append((line, f"there is no value for {', '.join(empty)}"))
    usable = [row for row in rows if row.line not in unusable]
    return FileRows(usable, sorted(table.problems), table.ignored, table.notes)
