"""Whether a mapping fits the trial's design and the REDCap project. Each problem begins with its key."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

from equipoise.design import Design
from equipoise.design.files import key_of, nearest, shown
from equipoise.errors import Refused
from equipoise.service.connectors.redcap.mapping import Place, RedcapMapping
from equipoise.service.connectors.redcap.project import Project
from equipoise.trial.text import one_of


def structure_problems(
    mapping: RedcapMapping, project: Project, design: Design, sites: Collection[str]
) -> Iterator[str]:
    """The problems that keep the connector from running at all. They are checked at every poll."""
    yield from _design_problems(mapping, design)
    if mapping.groups and mapping.site:
        yield "site: give either [groups] or [site], and not both"
    if not (mapping.groups or mapping.site) and len(sites) != 1:
        yield "groups: is needed, or else [site], because the trial does not have exactly one site"
    inputs, outputs = mapping.inputs(), mapping.outputs()
    for key, place in (inputs | outputs).items():
        yield from _place_problems(key, place, project, may_repeat=key in inputs and key != "randomize")
    if len({place.field for place in outputs.values()}) < len(outputs):
        yield "answer: needs three different fields"
    filled_in = {project.fields[place.field].form for place in inputs.values() if place.field in project.fields}
    for key, place in outputs.items():
        if field := project.fields.get(place.field):
            if field.type not in ("text", "notes") or field.validation or place.field == project.id_field:
                yield f"{key}: must be a text field with no validation, and not the record id"
            if field.form in filled_in:
                yield f"{key}: must not be on {field.form}, because saving that form could erase it; use another form"


def value_problems(mapping: RedcapMapping, project: Project, design: Design, sites: Collection[str]) -> Iterator[str]:
    """The problems with groups, sites and codes.

    They are refused when connecting. If one arises later, it holds up only the records that it touches.
    """
    for group in mapping.groups:
        if group not in project.groups.values():
            known = ", ".join(f"{id_} ({name})" for name, id_ in project.groups.items()) or "none"
            yield f"{key_of('groups', group)}: is not the id of a data access group; the project has {known}"
    for table, named in (("groups", mapping.groups), ("transfers", mapping.transfers)):
        for name, site in named.items():
            try:
                one_of("site", site, sites)
            except Refused as refusal:
                yield f"{key_of(table, name)}: {refusal.message}"
    request = project.fields.get(mapping.randomize.field)
    if request and "1" not in [mapping.randomize.codes.get(code, code) for code in request.choices]:
        yield "randomize.field: must be a yes/no field, or another with a choice whose code is 1"
    readers: dict[str, Callable[[str], object]] = {
        "site": partial(one_of, "site", names=sites),
        "eligible": lambda arms: [one_of("arm", arm, design.arms) for arm in arms.split(",")],
    }
    readers |= {key_of("strata", name): partial(one_of, "level", names=each) for name, each in design.strata.items()}
    readers |= {key_of("outcomes", name): kind.parse for name, kind in design.fields.items()}
    for key, place in mapping.inputs().items():
        field = project.fields.get(place.field)
        if field is None or key not in readers:
            continue
        for code, label in field.choices.items():
            try:
                if value := place.codes.get(code, code):
                    readers[key](value)
            except Refused as refusal:
                yield f"{key}.codes: the choice {code} ({label:.60}) cannot be used: {refusal.message}"


def _design_problems(mapping: RedcapMapping, design: Design) -> Iterator[str]:
    for table, mapped, known in (
        ("strata", mapping.strata, design.strata),
        ("covariates", mapping.covariates, design.covariates),
        ("outcomes", mapping.outcomes, design.fields),
    ):
        yield from (f"{key_of(table, n)}: is not in the design{nearest(n, known)}" for n in mapped if n not in known)
        if table != "outcomes":
            yield from (f"{key_of(table, name)}: is required by the design" for name in known if name not in mapped)
    if bool(design.eligibility) != bool(mapping.eligible):
        yield "eligible: is needed if the design has `eligibility`, and only then"
    for name, outcome in design.outcomes.items():
        places = [mapping.outcomes.get(field) for field in outcome.fields(name)]
        if len({place and (place.event, place.instance) for place in places}) > 1:
            yield f"{key_of('outcomes', name)}: map {' and '.join(outcome.fields(name))} to the same event and instance"


def _place_problems(key: str, place: Place, project: Project, *, may_repeat: bool) -> Iterator[str]:
    field = project.fields.get(place.field)
    if field is None:
        yield f"{key}: the project has no field {shown(place.field)}{nearest(place.field, project.fields)}"
    if place.event is not None and place.event not in project.events:
        yield f"{key}: the project has no event {shown(place.event)}{nearest(place.event, project.events)}"
    elif place.event is None and project.events:
        yield f"{key}: needs an event, because the project is longitudinal"
    elif field and place.event and field.form not in project.events[place.event]:
        yield f"{key}: the form {field.form} is not part of the event {place.event}"
    elif field and project.repeats(place.event, field.form):
        if not may_repeat:
            yield f"{key}: must not be on a form or in an event that repeats"
        elif not (isinstance(place.instance, int) or place.instance in ("first", "last")):
            yield f'{key}: the form {field.form} repeats, so give instance = "first", "last" or a number'
    elif field and place.instance is not None:
        yield f"{key}: has an instance, but the form {field.form} does not repeat"
