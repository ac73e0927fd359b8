"""The types and base models that requests are made of."""

from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field

from equipoise.design import Design, checked_design, parse_design


def _name(given: object) -> object:
    return str(given) if type(given) in (int, float) else given


def _id(given: object) -> object:
    """Read the number 1001.0 as the id 1001. Refuse any other fraction, since 1.10 cannot be told from 1.1."""
    if isinstance(given, float):
        if not given.is_integer() or abs(given) >= 1e15:
            raise ValueError("an id that is not a whole number must be sent as a string")
        return str(int(given))
    return _name(given)


def _text_only(given: object) -> object:
    """Accept only ISO 8601 text. Pydantic would read a number, even in quotes, as seconds since 1970."""
    if not isinstance(given, str) or given[4:5] != "-":
        raise ValueError("must be written as in ISO 8601, such as 2027-01-04T10:00:00+01:00")
    return given


Instant = Annotated[AwareDatetime, BeforeValidator(_text_only)]
Name = Annotated[str, BeforeValidator(_name, json_schema_input_type=str | int | float)]
Id = Annotated[str, BeforeValidator(_id, json_schema_input_type=str | int)]
Seq = Annotated[int, Field(ge=1, lt=2**53)]
Values = dict[str, bool | int | float | str]
DesignSource = Annotated[str | dict[str, Any], Field(description="The design file's TOML text, or the same as JSON.")]
Documents = Annotated[dict[str, str], Field(description="The SHA-256 in hex of each document, by its name.")]


class Input(BaseModel):
    """An unknown field is refused: a misspelled `eligible` or `dry_run` must not pass unnoticed."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Signed(Input):
    password: str | None = Field(None, repr=False, description="The caller's own password, which signs the request.")


class Reasoned(Input):
    reason: str


class SignedReason(Signed):
    reason: str


def design_of(source: DesignSource) -> Design:
    return parse_design(source) if isinstance(source, str) else checked_design(source)
