"""Users' text, checked before it reaches the log."""

import unicodedata
from collections.abc import Iterable

from equipoise.errors import Refused

LONGEST_NAME = 64
LONGEST_REASON = 2000


def clean_name(what: str, text: object, field: str | None = None) -> str:
    """An id, a site or a code, without its surrounding space."""
    if not isinstance(text, str):
        raise Refused(f"The {what} must be text.", field=field)
    name = unicodedata.normalize("NFC", text.strip())
    if not name:
        raise Refused(f"The {what} is empty.", code="required", field=field)
    if len(name) > LONGEST_NAME:
        raise Refused(f"The {what} is longer than {LONGEST_NAME} characters.", code="too_long", field=field)
    if not name.isprintable():
        raise Refused(f"The {what} {name!r} has a character that cannot be printed.", code="unprintable", field=field)
    return name


def clean_reason(text: str | None, field: str = "reason") -> str:
    """Free text that must be given: a reason, unless `field` names something else."""
    reason = (text or "").strip()
    if not reason:
        raise Refused(f"A {field} is needed.", code="required", field=field)
    if len(reason) > LONGEST_REASON:
        raise Refused(f"The {field} is longer than {LONGEST_REASON:,} characters.", code="too_long", field=field)
    if any(unicodedata.category(character) in ("Cs", "Cc") for character in "".join(reason.split())):
        raise Refused(f"The {field} has a character that cannot be printed.", code="unprintable", field=field)
    return reason


def optional_text(text: str | None, field: str = "reason") -> str | None:
    return clean_reason(text, field) if text and text.strip() else None


def folded(text: object) -> str:
    """The text without surrounding space or letter case, for comparing names."""
    return unicodedata.normalize("NFC", str(text).strip()).casefold()


def one_of(what: str, given: object, names: Iterable[str], field: str | None = None) -> str:
    """The design's own spelling of a name, whatever its letter case."""
    if isinstance(given, str) and given in names:
        return given
    for name in names:
        if folded(name) == folded(given):
            return name
    known = ", ".join(names) or "none"
    raise Refused(f"Unknown {what} {str(given)!r:.70}; the design has: {known}.", code="unknown_name", field=field)
