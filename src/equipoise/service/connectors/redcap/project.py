"""The structure of a REDCap project: its fields, events, repeating forms and groups."""

import re
from dataclasses import dataclass

from equipoise.service.connectors.redcap.client import Client, RedcapFault, Row

FIXED_CHOICES = {"yesno": {"1": "Yes", "0": "No"}, "truefalse": {"1": "True", "0": "False"}}


@dataclass(frozen=True)
class ProjectField:
    """One exported column. Each choice of a checkbox is a column, and `name` is then that of the whole checkbox."""

    name: str
    form: str
    type: str
    choices: dict[str, str]
    validation: str
    takes_missing_codes: bool


@dataclass(frozen=True)
class Project:
    """A project's structure. `groups` gives the id of each data access group by its unique name.

    `events` gives each event's forms, and is empty in a classic project. `repeating` has (event, form) pairs. The
    event is "" in a classic project, and the form is "" if the whole event repeats.
    """

    id: int
    id_field: str
    fields: dict[str, ProjectField]
    events: dict[str, set[str]]
    repeating: set[tuple[str, str]]
    groups: dict[str, str]
    missing_codes: set[str]

    def repeats(self, event: str | None, form: str) -> bool:
        return bool({(event or "", form), (event or "", "")} & self.repeating)


def read_project(client: Client, expected_id: int | None, *, with_groups: bool) -> Project:
    """Read the project's structure. If it is not the expected project, refuse before asking anything more."""
    try:
        info = client.project()
        if expected_id not in (None, int(info["project_id"])):
            raise RedcapFault(
                f"The token belongs to REDCap project {info['project_id']}, and the mapping names project "
                f"{expected_id}. Put that project's token in place, and restart the daemon.",
                code="redcap_other_project",
            )
        return _structure(client, info, with_groups)
    except (KeyError, IndexError, ValueError):
        raise RedcapFault("REDCap's description of the project is incomplete. Check the token's rights.") from None


def _structure(client: Client, info: Row, with_groups: bool) -> Project:
    metadata = {row["field_name"]: row for row in client.export("metadata")}
    fields = {
        row["export_field_name"]: _field(metadata[row["original_field_name"]])
        for row in client.export("exportFieldNames")
        if row["original_field_name"] in metadata
    }
    # That list may leave out calculated fields, which are exported all the same.
    fields |= {name: _field(row) for name, row in metadata.items() if row["field_type"] == "calc"}
    events: dict[str, set[str]] = {}
    for row in client.export("formEventMapping") if int(info["is_longitudinal"]) else ():
        events.setdefault(row["unique_event_name"], set()).add(row["form"])
    repeating = client.export("repeatingFormsEvents") if int(info["has_repeating_instruments_or_events"]) else []
    groups = client.export("dag") if with_groups else []
    return Project(
        id=int(info["project_id"]),
        id_field=list(metadata)[0],  # noqa: RUF015 - an empty list must raise IndexError
        fields=fields,
        events=events,
        repeating={(row.get("event_name") or "", row["form_name"] or "") for row in repeating},
        groups={row["unique_group_name"]: str(row["data_access_group_id"]) for row in groups},
        missing_codes=set(_choices(info.get("missing_data_codes") or "")),
    )


def _field(row: Row) -> ProjectField:
    kind = row["field_type"]
    listed = _choices(row["select_choices_or_calculations"]) if kind in ("radio", "dropdown") else {}
    return ProjectField(
        name=row["field_name"],
        form=row["form_name"],
        type=kind,
        choices=FIXED_CHOICES.get("yesno" if kind == "checkbox" else kind, listed),
        validation=row["text_validation_type_or_show_slider_number"],
        takes_missing_codes="@NOMISSING" not in row["field_annotation"],
    )


def _choices(text: str) -> dict[str, str]:
    """The labels by their codes, from text in the form `code, label | code, label`."""
    pairs = (part.partition(",") for part in re.split(r"\||\n|\\n", text) if part.strip())
    return {code.strip(): label.strip() for code, _, label in pairs}
