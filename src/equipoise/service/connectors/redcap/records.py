"""Reading and writing the mapped fields of REDCap's records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from equipoise.service.connectors.redcap.client import Client, RedcapFault, Rejected, Row
from equipoise.service.connectors.redcap.mapping import Place, RedcapMapping
from equipoise.service.connectors.redcap.project import Project

EVENT, GROUP = "redcap_event_name", "redcap_data_access_group"
INSTRUMENT, INSTANCE = "redcap_repeat_instrument", "redcap_repeat_instance"


class SomeRowRejected(Exception):
    """REDCap refused a write of several records, and any one of them may be the cause."""


class Entry(NamedTuple):
    """What a field holds, after the mapping's `codes`. `is_missing` means that `text` is a missing-data code."""

    text: str = ""
    is_complete: bool = False
    is_missing: bool = False
    instance: int | None = None


@dataclass(frozen=True)
class Record:
    name: str
    rows: list[Row]
    project: Project

    @property
    def group(self) -> str:
        """The unique name of its data access group, if any."""
        return next((str(row[GROUP]) for row in self.rows if row.get(GROUP)), "")

    def entry(self, place: Place) -> Entry:
        field, row = self.project.fields[place.field], self._row(place)
        if row is None:
            return Entry()
        text, is_complete = str(row[place.field]).strip(), str(row[f"{field.form}_complete"]) == "2"
        instance = int(row.get(INSTANCE) or 0) or None
        for code in self.project.missing_codes if field.takes_missing_codes else ():
            if field.type == "checkbox":
                is_missing = row.get(f"{field.name}___{code.lower().replace('-', '_').replace('.', '_')}") == "1"
            else:
                is_missing = text == code
            if is_missing:
                return Entry(code, is_complete, True, instance)
        return Entry(text and place.codes.get(text, text), is_complete, False, instance)

    def origin(self, place: Place) -> str:
        """Where a value came from, as the log records it."""
        instance = self.entry(place).instance
        parts = {"record": self.name, "event": place.event, "instance": instance, "field": place.field}
        return ", ".join([f"REDCap project {self.project.id}", *(f"{k} {v}" for k, v in parts.items() if v)])

    def _row(self, place: Place) -> Row | None:
        form = self.project.fields[place.field].form
        instrument = form if (place.event or "", form) in self.project.repeating else ""
        rows = [r for r in self.rows if r.get(EVENT) == place.event and (r.get(INSTRUMENT) or "") == instrument]
        if place.instance is None:
            return rows[0] if rows else None
        if isinstance(place.instance, int):
            return next((row for row in rows if str(row.get(INSTANCE)) == str(place.instance)), None)
        rows.sort(key=lambda row: int(row.get(INSTANCE) or 0), reverse=place.instance == "last")
        return next((row for row in rows if str(row[f"{form}_complete"]) == "2"), rows[0] if rows else None)


class Records:
    """The records of one project, seen through one mapping. Only the mapped fields ever leave REDCap."""

    def __init__(self, client: Client, project: Project, mapping: RedcapMapping) -> None:
        self.project, self.mapping, self._client = project, mapping, client
        places = [*mapping.inputs().values(), *mapping.outputs().values()]
        always = {project.id_field, *(f"{project.fields[place.field].form}_complete" for place in places)}
        self._asked = sorted(always | {project.fields[place.field].name for place in places})
        self._expected = always | {place.field for place in places}
        self._expected |= {GROUP} if mapping.groups else set()
        self._expected |= {EVENT} if project.events else set()

    def names(self, changed_since: datetime | None = None) -> list[str]:
        """The names of all records, or of those that were changed after a time."""
        since = {}
        if changed_since:
            since["dateRangeBegin"] = f"{changed_since.astimezone(ZoneInfo(self.mapping.timezone)):%Y-%m-%d %H:%M:%S}"
        rows = self._client.export("record", fields=[self.project.id_field], **since)
        _require_columns(rows, {self.project.id_field})
        return list(dict.fromkeys(str(row[self.project.id_field]) for row in rows))

    def read(self, names: Sequence[str]) -> dict[str, Record]:
        """Those of the named records that exist."""
        if not names:  # REDCap would take an empty list to mean every record
            return {}
        rows = self._client.export(
            "record",
            type="flat",
            records=names,
            fields=self._asked,
            rawOrLabel="raw",
            decimalCharacter=".",
            exportBlankForGrayFormStatus="true",
            exportDataAccessGroups="true",
        )
        _require_columns(rows, self._expected)
        records: dict[str, Record] = {}
        for row in rows:
            name = str(row[self.project.id_field])
            records.setdefault(name, Record(name, [], self.project)).rows.append(row)
        return {name: records[name] for name in names if name in records}  # REDCap ignores letter case

    def write(self, event: str | None, values: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
        """Write each record's values, which must name the same fields.

        If REDCap refuses a single record, its message is returned under that record's name. If it refuses several,
        this raises SomeRowRejected.
        """
        place = {EVENT: event} if event else {}
        rows = [{self.project.id_field: name, **place, **fields} for name, fields in values.items()]
        try:
            if rows:
                self._client.import_records(rows)
        except Rejected as refusal:
            if len(rows) > 1:
                raise SomeRowRejected from None
            return dict.fromkeys(values, refusal.message)
        return {}


def _require_columns(rows: Sequence[Row], expected: set[str]) -> None:
    """Refuse an export that lacks a column. REDCap silently leaves out what the token's user may not export."""
    if absent := sorted({name for row in rows for name in expected - row.keys()}):
        raise RedcapFault(
            f"REDCap left {', '.join(absent)} out of its export. Give the token's user the Full Data Set export right "
            "for those forms, and take that user out of any data access group.",
            code="redcap_rights",
        )
