"""Building a `Reading` from options as they are typed on the command line or in a query."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from equipoise.errors import Refused
from equipoise.intake.reading import Reading, bad_option


def pairs(given: Iterable[str] | None, form: str, field: str | None = None) -> dict[str, str]:
    """Split each NAME=VALUE. A refusal shows `form` as the right way to write one. A name may hold >= or <=."""
    found: dict[str, str] = {}
    for text in given or ():
        name, value = _pair(text, form, field)
        if found.setdefault(name, value) != value:
            raise Refused(f"{name!r:.70} is given twice, with different values.", field=field)
    return found


def reading_from(
    column: Iterable[str] = (), recode: Iterable[str] = (), where: Iterable[str] = (), **others: Any
) -> Reading:
    """`column` holds FIELD=HEADER, `recode` FIELD:OLD=NEW, and `where` HEADER=VALUE or HEADER!=VALUE."""
    recodes = defaultdict(list)
    for text in recode:
        field, _, change = text.partition(":")
        if "=" not in change:
            raise bad_option("recode", f"Write --recode FIELD:OLD=NEW, not {text!r:.70}.")
        recodes[field.strip()].append(change)
    changes = {field: pairs(given, "--recode FIELD:OLD=NEW", "recode") for field, given in recodes.items()}
    kept: dict[str, list[str]] = {}
    excluded: dict[str, list[str]] = {}
    for text in where:
        header, value = _pair(text, "--where HEADER=VALUE", "where")
        (excluded if header.endswith("!") else kept).setdefault(header.removesuffix("!"), []).append(value)
    return Reading(pairs(column, "--column FIELD=HEADER", "column"), changes, where=kept, exclude=excluded, **others)


def _pair(text: str, form: str, field: str | None) -> tuple[str, str]:
    parts = re.split(r"(?<![<>])=", text, maxsplit=1)
    name, *rest = parts if len(parts) == 2 else text.split("=", 1)
    if not rest or not name.strip():
        raise Refused(f"Write {form}, not {text!r:.70}.", field=field)
    return name.strip(), rest[0]
