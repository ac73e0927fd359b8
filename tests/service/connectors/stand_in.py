"""A stand-in for a REDCap server, on loopback. It follows REDCap's documented behaviour, including the unhelpful parts:
an import creates a record that does not exist, and fields that the user may not export are silently left out.
"""

import csv
import gzip
import io
import json
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl
from zoneinfo import ZoneInfo

TOKEN = "0123456789ABCDEF0123456789ABCDEF"
METADATA_KEYS = (  # noqa: SIM905
    "field_name form_name section_header field_type field_label select_choices_or_calculations field_note "
    "text_validation_type_or_show_slider_number text_validation_min text_validation_max identifier branching_logic "
    "required_field custom_alignment question_number matrix_group_name matrix_ranking field_annotation"
).split()


def read_dictionary(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [dict(zip(METADATA_KEYS, row, strict=True)) for row in list(csv.reader(file))[1:]]


class ApiError(Exception):
    def __init__(self, message, status=400):
        self.message, self.status = message, status


@dataclass
class StoredRecord:
    """rows[event, repeating instrument, instance][column]. `changed` is the server's local time, as text."""

    group: str = ""
    rows: dict = field(default_factory=dict)
    changed: str = ""


class StandIn:
    """`events` gives each event's forms, `repeating` has (event, form) pairs, and `groups` gives a name's id.

    `locked` holds the names of records, and (record, form) pairs.
    """

    def __init__(self, metadata, events=None, repeating=(), groups=None, clock=lambda: datetime.now(UTC)):
        self.metadata, self.events, self.repeating, self.groups = metadata, events or {}, set(repeating), groups or {}
        self.clock, self.zone = clock, ZoneInfo("Europe/London")
        self.project_id, self.token, self.missing_codes = 12, TOKEN, "UNK, Unknown | NA, Not applicable"
        self.records, self.requests = {}, []
        self.is_down, self.hidden, self.locked = False, set(), set()
        self.before_request = lambda form: None
        self._lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def save(self, name, form, event="", *, status=2, instance="", group=None, **values):
        """As a user saves a form."""
        instrument = form if (event, form) in self.repeating else ""
        self._store(name, (event, instrument, instance), {**values, f"{form}_complete": status}, group)

    def value(self, name, column):
        with self._lock:
            return next((row[column] for row in self.records[name].rows.values() if column in row), "")

    def rename(self, old, new):
        with self._lock:
            self.records[new] = self.records.pop(old)

    def answer(self, form):
        self.requests.append(form)
        self.before_request(form)
        if self.is_down:
            raise ApiError("Service Unavailable", 503)
        if form.get("token") != self.token:
            raise ApiError("You do not have permissions to use the API", 403)
        with self._lock:
            if form["content"] != "record":
                return self._structure(form["content"])
            if form.get("action") == "delete":
                return sum(bool(self.records.pop(name)) for name in listed(form, "records"))
            return self._import(form) if "data" in form else self._export(form)

    def columns(self):
        """Each exported column, with its field and form. A form's status follows its fields."""
        found = {}
        for at, row in enumerate(self.metadata):
            name, form = row["field_name"], row["form_name"]
            if row["field_type"] == "checkbox":
                codes = [*choices(row["select_choices_or_calculations"]), *choices(self.missing_codes)]
                found |= {f"{name}___{code.lower().replace('-', '_')}": (name, form) for code in codes}
            elif row["field_type"] != "descriptive":
                found[name] = name, form
            if form not in [later["form_name"] for later in self.metadata[at + 1 : at + 2]]:
                found[f"{form}_complete"] = f"{form}_complete", form
        return found

    def _structure(self, content):
        if content == "project":
            return {
                "project_id": self.project_id,
                "project_title": "A stand-in",
                "is_longitudinal": int(bool(self.events)),
                "has_repeating_instruments_or_events": int(bool(self.repeating)),
                "missing_data_codes": self.missing_codes,
            }
        if content == "metadata":
            return self.metadata
        if content == "exportFieldNames":
            return [
                {"original_field_name": name, "choice_value": column.partition("___")[2], "export_field_name": column}
                for column, (name, _) in self.columns().items()
            ]
        if content == "dag":
            return [
                {"data_access_group_name": name.title(), "unique_group_name": name, "data_access_group_id": id_}
                for name, id_ in self.groups.items()
            ]
        if content == "repeatingFormsEvents":
            return [
                {**({"event_name": event} if self.events else {}), "form_name": form, "custom_form_label": ""}
                for event, form in sorted(self.repeating)
            ]
        if content != "formEventMapping":
            raise ApiError("The value of the parameter content is not valid")
        if not self.events:
            raise ApiError("You cannot export form/event mappings for classic projects")
        return [
            {"arm_num": int(event.rpartition("_")[2]), "unique_event_name": event, "form": form}
            for event, forms in self.events.items()
            for form in forms
        ]

    def _export(self, form):
        columns, asked = self.columns(), listed(form, "fields")
        id_field = next(iter(columns))
        if unknown := set(asked) - columns.keys() - {row["field_name"] for row in self.metadata}:
            raise ApiError(f'The following values in the parameter "fields" are not valid: {", ".join(unknown)}')
        chosen = {c: of for c, of in columns.items() if (not asked or of[0] in asked) and c not in self.hidden}
        gray = "" if form.get("exportBlankForGrayFormStatus", "").lower() == "true" else "0"
        with_group = self.groups and form.get("exportDataAccessGroups", "").lower() == "true"
        order, exported = {name: at for at, name in enumerate([*self.events, *(of[1] for of in columns.values())])}, []
        for name in listed(form, "records") or list(self.records):
            record = self.records.get(name)
            if record is None or record.changed <= form.get("dateRangeBegin", ""):
                continue
            for key in sorted(record.rows, key=lambda key: row_order(order, *key)):
                (event, instrument, instance), row = key, {}
                if id_field in chosen:
                    row[id_field] = name
                    row |= {"redcap_event_name": event} if self.events else {}
                    if self.repeating:
                        row |= {"redcap_repeat_instrument": instrument, "redcap_repeat_instance": instance}
                    if with_group and "redcap_data_access_group" not in self.hidden:
                        row["redcap_data_access_group"] = record.group
                for column, (field_name, owner) in chosen.items():
                    is_here = owner == instrument if instrument else self._is_plain(event, owner)
                    blank = gray if column == f"{owner}_complete" else "" if column == field_name else "0"
                    row.setdefault(column, record.rows[key].get(column, blank) if is_here else "")
                exported.append(row)
        return exported

    def _is_plain(self, event, form):
        return (event, form) not in self.repeating and (not self.events or form in self.events[event])

    def _import(self, form):
        columns, rows = self.columns(), json.loads(form["data"])
        id_field = next(iter(columns))
        for row in rows:
            if unknown := [name for name in row if name not in columns and not name.startswith("redcap_")]:
                raise ApiError(f"The following fields were not found in the project as real data fields: {unknown}")
            if self.events and row.get("redcap_event_name") not in self.events:
                raise ApiError("The following values of redcap_event_name are invalid")
            forms = {(row[id_field], columns[name][1]) for name in row if name in columns and name != id_field}
            if row[id_field] in self.locked or forms & self.locked:
                raise ApiError(f"This field is located on a form that is locked: {row}")
        for row in rows:
            instance = int(row.get("redcap_repeat_instance") or 0) or ""
            key = row.get("redcap_event_name", ""), row.get("redcap_repeat_instrument", ""), instance
            erases = form.get("overwriteBehavior") == "overwrite"
            values = {name: value for name, value in row.items() if name in columns and (erases or value != "")}
            self._store(row[id_field], key, values, row.get("redcap_data_access_group"))
        names = list(dict.fromkeys(row[id_field] for row in rows))
        return names if form.get("returnContent") == "ids" else {"count": len(names)}

    def _store(self, name, key, values, group):
        with self._lock:
            record = self.records.setdefault(name, StoredRecord())
            record.rows.setdefault(key, {}).update({column: str(value) for column, value in values.items()})
            record.group = record.group if group is None else group
            record.changed = f"{self.clock().astimezone(self.zone):%Y-%m-%d %H:%M:%S}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode(), keep_blank_values=True))
        stand_in = self.server.stand_in
        try:
            status, reply = 200, stand_in.answer(form)
        except ApiError as error:
            status, reply = error.status, {"error": error.message}
        is_csv = form.get("format") == "csv" and isinstance(reply, list)
        body = gzip.compress((as_csv(reply) if is_csv else json.dumps(reply)).encode(), 1)
        self.send_response_only(status)
        self.send_header("Date", format_datetime(stand_in.clock(), usegmt=True))
        self.send_header("Content-Type", f"{'text/csv' if is_csv else 'application/json'}; charset=utf-8")
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def row_order(order, event, instrument, instance):
    """As in recorded exports: what does not repeat, then repeating forms, then repeating events."""
    return bool(instance), not instrument, order.get(event, 0), order.get(instrument, 0), instance or 0


def listed(form, name):
    return [value for key, value in form.items() if key.startswith(f"{name}[")]


def choices(text):
    return [choice.partition(",")[0].strip() for choice in text.split("|") if choice.strip()]


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([list(rows[0]) if rows else [], *(row.values() for row in rows)])
    return text.getvalue()
