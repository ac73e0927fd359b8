"""The fields that describe a participant, which randomizing, an assignment by hand and corrections share."""

import json
from contextlib import suppress

from equipoise.daemon.console.web.fields import Field, Values, choice
from equipoise.daemon.console.web.routing import PageRequest
from equipoise.daemon.console.web.text import label
from equipoise.errors import Refused


def enrolment_fields(request: PageRequest, action: str) -> list[Field]:
    trial = request.about
    fields = [
        Field("participant", "Participant id", "code", "The id that the trial gave them. Never their name."),
        site_field(request, action),
        *(choice(f"strata.{factor}", label(factor), levels) for factor, levels in trial.strata.items()),
        *(
            measurement(f"covariates.{name}", name, asked.range, asked.unit, "It can be entered later.")
            for name, asked in trial.covariates.items()
        ),
    ]
    if trial.eligibility:
        subsets = {json.dumps(arms): "Only " + ", ".join(arms) for arms in trial.eligibility}
        fields.append(Field("eligible", "Eligible for", "choice", choices={"null": "Every arm", **subsets}))
    return fields


def site_field(request: PageRequest, action: str) -> Field:
    return choice("site", "Site", [site for site in request.about.sites if request.may(action, site)])


def eligible_of(values: Values) -> list[str] | None:
    eligible: list[str] | None = json.loads(values.get("eligible", "null"))
    return eligible


def measurement(key: str, name: str, limits: tuple[float, float], unit: str | None, hint: str) -> Field:
    """An optional number, with its range and its unit in the hint."""
    hint = f"From {limits[0]:g} to {limits[1]:g} {unit or ''}".rstrip() + f". {hint}"
    return Field(key, label(name), "decimal", hint, required=False, signed=limits[0] < 0)


def participant_field(request: PageRequest) -> Field:
    """Finds a participant by anything that the site has: their id, or what they were given."""
    masking = request.overview.masking if request.overview else "open"
    other = {"kit": " or kit code", "pharmacist": " or randomization number"}.get(masking, "")
    return Field("participant", f"Participant id{other}", "code", initial=request.query("id"))


def participant_fields(request: PageRequest) -> list[Field]:
    """`participant_field`, and a further question if what was typed is one person's id and another's kit or number."""
    asked, named = participant_field(request), []
    if typed := request.sent(asked.name).strip():
        with suppress(Refused):  # the form's own action gives the refusal
            find = request.trial.find_for_unblinding if request.may("UNBLIND") else request.trial.find_participants
            named = [found.participant for found in find(typed)]
    if len(named) < 2:
        return [asked]
    hint = f"{typed} is the id, the number or the kit of each of these. Check the participant's own id."
    return [asked, choice("meant", "Which participant", named, hint=hint)]


def participant_of(values: Values) -> str:
    return values.get("meant") or values["participant"]
