"""The mapping file, which says where a REDCap project keeps each thing that a trial needs."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import Field, StringConstraints, ValidationError

from equipoise.design.fields import Name, PositiveCount, Section
from equipoise.design.files import key_of, problems_of, read_toml, shown
from equipoise.errors import Refused

RedcapName = Annotated[str, StringConstraints(min_length=1, max_length=200)]
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Place(Section):
    """A field of a record. `instance` chooses among the complete instances of a form or event that repeats.

    `codes` replaces the values that REDCap stores by the design's own.
    """

    field: RedcapName
    event: RedcapName | None = None
    instance: RedcapName | PositiveCount | None = None
    codes: dict[str, str] = {}


class Answer(Section):
    """The fields that the connector writes."""

    assignment: RedcapName
    receipt: RedcapName
    message: RedcapName
    event: RedcapName | None = None

    def places(self) -> dict[str, Place]:
        fields = {"assignment": self.assignment, "receipt": self.receipt, "message": self.message}
        return {name: Place(field=field, event=self.event) for name, field in fields.items()}


class RedcapMapping(Section):
    """A record's site comes from `groups`, which is keyed by the data access group's id, or from the `site` field.

    `transfers` gives the present site of each participant who has moved since being randomized.
    """

    url: Annotated[str, StringConstraints(max_length=500)]
    token_variable: Annotated[str, StringConstraints(max_length=100)]
    project_id: Annotated[int, Field(strict=True, ge=1)]
    timezone: Name
    randomize: Place
    answer: Answer
    groups: dict[str, Name] = {}
    site: Place | None = None
    transfers: dict[RedcapName, Name] = {}
    eligible: Place | None = None
    strata: dict[Name, Place] = {}
    covariates: dict[Name, Place] = {}
    outcomes: dict[str, Place] = {}

    @classmethod
    def read(cls, source: str | Path | Mapping[str, Any]) -> Self:
        """From a TOML file, or from its content as a dict."""
        try:
            mapping = cls.model_validate(source if isinstance(source, Mapping) else read_toml(source))
        except ValidationError as error:
            raise refusal(problems_of(error, cls)) from None
        if problems := list(address_problems(mapping.url, mapping.token_variable, mapping.timezone)):
            raise refusal(problems)
        return mapping

    def document(self) -> dict[str, Any]:
        """The mapping as it is logged."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def inputs(self) -> dict[str, Place]:
        """Every field that people fill in, by its key in the file."""
        single = {"randomize": self.randomize, "site": self.site, "eligible": self.eligible}
        tables = {"strata": self.strata, "covariates": self.covariates, "outcomes": self.outcomes}
        return {key: place for key, place in single.items() if place} | {
            key_of(table, name): place for table, places in tables.items() for name, place in places.items()
        }

    def outputs(self) -> dict[str, Place]:
        return {f"answer.{name}": place for name, place in self.answer.places().items()}


def address_problems(url: str, token_variable: str, timezone: str) -> Iterator[str]:
    """The faults that must be mended before the token is sent anywhere."""
    try:
        parts = urlsplit(url)
        is_safe = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
        is_api = bool(parts.hostname) and parts.path.endswith("/api/") and not (parts.query or parts.username)
    except ValueError:
        is_safe = is_api = False
    if not (is_safe and is_api):
        yield "url: must begin with https:// and end in /api/, as in https://redcap.example.org/api/"
    # This rule keeps a mapping from sending one of the server's other secrets to a URL of its choosing.
    if not (token_variable.isidentifier() and "REDCAP" in token_variable.upper()):
        yield "token_variable: must be the name of an environment variable with REDCAP in it, and not the token itself"
    try:
        ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        yield f"timezone: must be a name like Europe/London, not {shown(timezone)}"


def refusal(problems: list[str]) -> Refused:
    count = "a problem" if len(problems) == 1 else f"{len(problems):,} problems"
    return Refused(f"The mapping has {count}.", problems, code="redcap_mapping", field="mapping")
