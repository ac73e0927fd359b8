"""Loads a design file and checks it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from equipoise.design.checks import checks
from equipoise.design.fields import Section
from equipoise.design.files import parse_toml, problems_of, read_toml
from equipoise.design.model import Allocation, Design, StoppingRule
from equipoise.design.outcomes import Binary, Continuous, Ordinal, TimeToEvent
from equipoise.design.utility import Utility
from equipoise.errors import Refused

OUTCOME_TYPES: dict[str, type[Section]] = {
    "binary": Binary,
    "continuous": Continuous,
    "ordinal": Ordinal,
    "time_to_event": TimeToEvent,
}


def load_design(path: str | Path) -> Design:
    return checked_design(read_toml(path))


def parse_design(text: str) -> Design:
    return checked_design(parse_toml(text, "the design"))


def checked_design(document: Mapping[str, Any]) -> Design:
    """The design, or a refusal that lists every problem with its key.

    A design that is already in a log is opened with `Design.model_validate` instead, so that the trial still opens
    if its design fails a check.
    """
    try:
        design = Design.model_validate(document)
    except ValidationError as error:
        raise _refusal(problems_of(error, Design) + _problems_in_valid_keys(document)) from None
    if problems := [problem for check in checks(design) for problem in check]:
        raise _refusal(problems)
    return design


def design_hash(design: Design) -> str:
    """SHA-256 of the logged document. Keys are not sorted, since their order numbers a utility's cells."""
    return sha256(json.dumps(design.document(), separators=(",", ":")).encode()).hexdigest()


def _refusal(problems: list[str]) -> Refused:
    distinct = list(dict.fromkeys(problems))
    count = "a problem" if len(distinct) == 1 else f"{len(distinct):,} problems"
    return Refused(f"the design has {count}", distinct)


def _problems_in_valid_keys(document: object) -> list[str]:
    """The problems among the valid keys of a design that also has invalid ones.

    An invalid key is left out, so a check that needs it stops with an AttributeError, which is ignored.
    """
    design = _readable(Design, document)
    if isinstance(document, Mapping):
        outcomes, rules = document.get("outcomes"), document.get("stopping", [])
        parts = vars(design)
        parts["allocation"] = _readable(Allocation, document.get("allocation"))
        parts["stopping"] = [_readable(StoppingRule, rule) for rule in rules] if isinstance(rules, list) else []
        if "utility" in document:
            parts["utility"] = _readable(Utility, document["utility"])
        if isinstance(outcomes, Mapping) and outcomes:
            parts["outcomes"] = {str(name): _readable_outcome(table) for name, table in outcomes.items()}
    problems = []
    with suppress(AttributeError):
        for check in checks(design):
            with suppress(AttributeError):
                for problem in check:
                    problems.append(problem)
    return problems


def _readable_outcome(table: object) -> Any:
    kind = table.get("type") if isinstance(table, Mapping) else None
    return _readable(OUTCOME_TYPES.get(kind, Section) if isinstance(kind, str) else Section, table)


def _readable(model: type[Section], table: object) -> Any:
    """An instance that lacks each attribute whose key is wrong, or is required and absent."""
    section = model.model_construct()
    if not isinstance(table, Mapping):
        vars(section).clear()
        return section
    for name in model.model_fields.keys() & table.keys():
        try:
            vars(section)[name] = _reader(model, name).validate_python([table[name]])[0]
        except ValidationError:
            vars(section).pop(name, None)
    return section


@cache
def _reader(model: type[Section], name: str) -> TypeAdapter[Any]:
    annotation: Any = model.model_fields[name].rebuild_annotation()
    return TypeAdapter(list[annotation], config=Section.model_config)
