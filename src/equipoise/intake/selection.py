"""Which rows of a file are read: the `--where` conditions, and the refusal of a file that mixes visits."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from equipoise.design.files import nearest, shown
from equipoise.design.outcomes import label_of
from equipoise.intake.cells import Cell, text_of
from equipoise.intake.headers import Header, loose_spelling
from equipoise.intake.reading import Reading, bad_option

VISIT = re.compile(r"(?:redcap)?(?:eventname|repeatinstance)|a?visit(?:n|no|num|number|name|id|code)?|timepoint")
PERHAPS_VISIT = re.compile(r"event|day|week|month|year|time|period|cycle|assessment|followup|session|instance")
"""These headers are taken to name visits only in a file that has several rows for one participant."""
REDCAP_ARM = re.compile(r"_arm_\d+[a-z]?$| \(Arm \d+:.*\)$")
NAMED_TIME = re.compile(r"(day|week|wk|month|year|^d|^w)[ _-]*(\d{1,4})|(\d{1,4})[ _-]*(day|week|wk|month|year)")
DAYS_IN = {"day": 1, "d": 1, "week": 7, "wk": 7, "w": 7, "month": 30, "year": 365}
FIRST_VISIT = re.compile(r"(?:baseline|screening|enroll?ment|randomi[sz]ation)(?:[ _-]visit)?")


@dataclass
class Condition:
    """One header's `--where` values. With `keeps`, a row needs one of them; otherwise it must have none."""

    header: str
    position: int
    values: set[str]
    keeps: bool
    _labels: dict[Cell, str] = field(default_factory=dict)

    def passes(self, row: Sequence[Cell]) -> bool:
        cell = row[self.position]
        if cell not in self._labels:
            self._labels[cell] = label_of(text_of(cell))
        return (self._labels[cell] in self.values) == self.keeps

    def require_met(self) -> None:
        """Refuse a value to keep that no row has, since it is probably mistyped."""
        if self.keeps and (unmet := self.values.difference(self._labels.values())):
            seen = sorted(filter(None, set(self._labels.values())))
            choices = f"; it has {', '.join(map(shown, seen[:20]))}" if seen else ""
            raise bad_option("where", f"--where: no row has {shown(min(unmet))} under {shown(self.header)}{choices}")


def conditions(header: Header, reading: Reading) -> list[Condition]:
    found = []
    for keeps, given in ((True, reading.where), (False, reading.exclude)):
        for name, values in given.items():
            columns = header.columns_named(name)
            if not columns:
                hint = nearest(name, filter(None, header.names))
                raise bad_option("where", f"--where: no column is headed {shown(name)}{hint}")
            if len(columns) > 1:
                message = f"--where: several columns are headed {shown(name)}; give a position: #{columns[0] + 1}"
                raise bad_option("where", message)
            labels = set(map(label_of, [values] if isinstance(values, str | int) else values))
            found.append(Condition(name, columns[0], labels, keeps))
    return found


def may_name_visits(_: int, header: str) -> bool:
    return any(pattern.fullmatch(loose_spelling(header)) for pattern in (VISIT, PERHAPS_VISIT))


def require_one_visit(
    visit_columns: Mapping[str, Sequence[Cell]],
    ids: Sequence[str],
    values: Sequence[Mapping[str, str]],
    follow_up_days: Mapping[str, float],
) -> None:
    """Refuse a file in which it is not plain which visit holds an outcome.

    It is plain if the file has one visit, or an enrolment visit and then one more with the outcome.
    Even then, the visit's name must not put it far from the end of the outcome's follow-up.
    """
    for header, cells in visit_columns.items():
        if not VISIT.fullmatch(loose_spelling(header)) and len(set(ids)) == len(ids):
            continue
        visit_of = {cell: REDCAP_ARM.sub("", text_of(cell)) for cell in dict.fromkeys(cells)}
        visits = list(dict.fromkeys(filter(None, visit_of.values())))
        for outcome, days in follow_up_days.items():
            holding = {visit_of[cell] for cell, row in zip(cells, values, strict=True) if outcome in row} - {""}
            if holding and (len(visits) > 2 or holding != {visits[-1]} or _is_mistimed(visits[-1], days)):
                names = ", ".join(map(shown, list(filter(None, map(text_of, visit_of)))[:12]))
                raise bad_option(
                    "where",
                    f"the file has rows for visits or events ({names}); say which of them holds {outcome}, "
                    f'with --where "{header}=VALUE"',
                )


def refuse_unnamed_visits(
    row_hashes: Sequence[int], ids: Sequence[str], values: Sequence[Mapping[str, str]], outcomes: Iterable[str]
) -> None:
    """Refuse a file that seems to hold several visits, although no header says so.

    It seems so if someone has an outcome on two different rows, and someone has it on only some of their rows.
    """
    if len(set(ids)) == len(ids):
        return
    for outcome in outcomes:
        filled = {(id_, row) for id_, row, given in zip(ids, row_hashes, values, strict=True) if outcome in given}
        reported = {id_ for id_, _ in filled}
        blank = {id_ for id_, given in zip(ids, values, strict=True) if outcome not in given}
        if len(filled) > len(reported) and reported & blank:
            raise bad_option(
                "where",
                f"the file seems to have {outcome} at several visits; say which rows hold the trial's outcome, "
                "with --where HEADER=VALUE",
            )


def _is_mistimed(visit: str, follow_up_days: float) -> bool:
    """Whether a visit's name puts it well before or well after the end of follow-up."""
    if not follow_up_days:
        return False
    if found := NAMED_TIME.search(visit.casefold()):
        day = DAYS_IN[found[1] or found[4]] * int(found[2] or found[3])
        return not 0.8 * follow_up_days <= day <= 1.5 * follow_up_days
    return bool(FIRST_VISIT.fullmatch(visit.casefold()))
