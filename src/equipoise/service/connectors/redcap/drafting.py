"""A first draft of a mapping, from the project's metadata."""

from collections.abc import Collection
from typing import Any

import tomli_w

from equipoise.design import Design
from equipoise.intake.headers import loose_spelling
from equipoise.service.connectors.redcap.project import Project

UNKNOWN = "FILL IN"


def draft_mapping(
    project: Project, design: Design, sites: Collection[str], url: str, token_variable: str, timezone: str
) -> str:
    """The draft as TOML.

    A field is filled in only if it has the design's own name, and an event only if the field's form is in no other.
    """
    by_spelling = {loose_spelling(name): name for name in project.fields}

    def place(name: str, meanings: Collection[str] = ()) -> dict[str, Any]:
        found = by_spelling.get(loose_spelling(name), UNKNOWN)
        field = project.fields.get(found)
        drafted: dict[str, Any] = {"field": found}
        events = [event for event, forms in project.events.items() if field and field.form in forms]
        if project.events:
            drafted["event"] = events[0] if len(events) == 1 else UNKNOWN
        if field and project.repeats(drafted.get("event"), field.form):
            drafted["instance"] = UNKNOWN
        if field and field.choices and meanings:
            drafted["codes"] = {code: _like(label, meanings) for code, label in field.choices.items()}
        return drafted

    document: dict[str, Any] = {
        "url": url,
        "token_variable": token_variable,
        "project_id": project.id,
        "timezone": timezone,
        "randomize": place("randomize"),
        "answer": {name: place(f"equipoise_{name}")["field"] for name in ("assignment", "receipt", "message")},
    }
    if project.events:
        document["answer"]["event"] = place("equipoise_receipt")["event"]
    if project.groups:
        document["groups"] = {id_: _like(name, sites) for name, id_ in project.groups.items()}
    elif len(sites) != 1:
        document["site"] = place("site", sites)
    if design.eligibility:
        document["eligible"] = place("eligible", [",".join(arms) for arms in design.eligibility])
    tables = {
        "strata": {factor: place(factor, levels) for factor, levels in design.strata.items()},
        "covariates": {name: place(name) for name in design.covariates},
        "outcomes": {
            name: place(name, kind.levels if kind.type == "ordinal" else ()) for name, kind in design.fields.items()
        },
    }
    document |= {name: table for name, table in tables.items() if table}
    return f'# A draft. Check every line, and replace each "{UNKNOWN}".\n\n{tomli_w.dumps(document)}'


def _like(label: str, names: Collection[str]) -> str:
    return next((name for name in names if loose_spelling(name) == loose_spelling(label)), UNKNOWN)
