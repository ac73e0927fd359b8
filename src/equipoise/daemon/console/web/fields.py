"""A form's fields: what each asks for, and how its answer is read and checked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from starlette.datastructures import ImmutableMultiDict

from equipoise.errors import Refused

Values = Mapping[str, str]
Kind = Literal[
    "text", "code", "decimal", "integer", "lines", "password", "choice", "checkboxes", "file", "date",
    "datetime-local",
]  # fmt: skip
MOST_RADIO_BUTTONS = 7
DECIMAL_COMMA = re.compile(r"[+-]?[0-9]*,[0-9]+")
GROUPED_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


@dataclass(frozen=True)
class Field:
    """One question. It is named for the service's parameter, so a refusal's `field` says where to show the refusal.

    `choices` maps values to labels. The value of `checkboxes` has one ticked choice on each line.
    A `folded` field is kept under "More options".
    """

    name: str
    label: str
    kind: Kind = "text"
    hint: str = ""
    choices: Mapping[str, str] = field(default_factory=dict)
    required: bool = True
    initial: str = ""
    autocomplete: str = "off"
    folded: bool = False
    accept: str = ""
    signed: bool = False
    """Whether a decimal can be negative. A phone's number pad has no minus sign."""

    @property
    def as_buttons(self) -> bool:
        return self.kind == "checkboxes" or (self.kind == "choice" and len(self.choices) <= MOST_RADIO_BUTTONS)


def reason(hint: str = "It is kept in the trial's log.", *, required: bool = True) -> Field:
    return Field("reason", "Reason", "lines", hint, required=required)


def choice(name: str, label: str, options: Iterable[str], **more: Any) -> Field:
    """A choice among names. If there is only one, it is selected."""
    choices = {option: option for option in options}
    if len(choices) == 1:
        more["initial"] = next(iter(choices))
    return Field(name, label, "choice", choices=choices, **more)


def checkboxes(name: str, label: str, options: Iterable[str], hint: str = "", *, required: bool = False) -> Field:
    return Field(name, label, "checkboxes", hint, {option: option for option in options}, required)


def confirmation(name: str, label: str, statement: str, *, required: bool = True) -> Field:
    """A single box to tick."""
    return Field(name, label, "checkboxes", choices={"yes": statement}, required=required)


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def under(prefix: str, values: Values) -> dict[str, str]:
    """The answers given to the fields named PREFIX.NAME, by NAME."""
    start = prefix + "."
    return {name.removeprefix(start): value for name, value in values.items() if name.startswith(start) and value}


def read(fields: Sequence[Field], sent: ImmutableMultiDict[str, Any]) -> dict[str, str]:
    """Read each field's answer as text. For a file, the answer is its name."""
    values = {}
    for asked in fields:
        given = [each if isinstance(each, str) else each.filename or "" for each in sent.getlist(asked.name)]
        value = "\n".join(given if asked.kind == "checkboxes" else given[-1:])
        if asked.kind != "password":
            value = value.strip().replace("\r\n", "\n")
        if asked.kind == "decimal" and DECIMAL_COMMA.fullmatch(value) and not GROUPED_THOUSANDS.fullmatch(value):
            value = value.replace(",", ".")
        values[asked.name] = value
    return values


def errors_in(fields: Sequence[Field], values: Values) -> dict[str, str]:
    return {asked.name: error for asked in fields if (error := _error(asked, values[asked.name]))}


def is_whole_number(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,9}|[0-9]{1,3}(,[0-9]{3}){1,2}", text))


def _error(asked: Field, value: str) -> str | None:
    if not value:
        missing = {"choice": "Choose one.", "checkboxes": "Tick a box.", "file": "Choose a file."}
        return missing.get(asked.kind, "Fill this in.") if asked.required else None
    if asked.kind in ("choice", "checkboxes") and not all(each in asked.choices for each in value.split("\n")):
        return "Choose from the list."
    if asked.kind == "integer" and not is_whole_number(value):
        return "Give a whole number."
    if asked.kind == "decimal" and GROUPED_THOUSANDS.fullmatch(value):
        return f"That can be read in two ways. Write {value.replace(',', '')} or {value.replace(',', '.')}."
    return None


def instant(values: Values, name: str) -> datetime:
    """The time in the field `name`, read in the form's zone, or else in UTC."""
    try:
        local = datetime.strptime(values[name], "%Y-%m-%dT%H:%M").replace(tzinfo=ZoneInfo(values.get("zone", "UTC")))
        at = local.astimezone(UTC)
    except (ValueError, OverflowError):
        raise Refused("Give the time as 2027-01-31T14:05.", field=name) from None
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        raise Refused("The clocks changed at that time, so it is ambiguous. Give it in UTC.", field=name)
    return at
