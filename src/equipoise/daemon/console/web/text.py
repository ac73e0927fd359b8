"""Times, outcomes and names, in the words that the pages use."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

from markupsafe import Markup, escape

from equipoise.design import Value
from equipoise.design.outcomes import YES_NO, label_of
from equipoise.design.outcomes.time_to_event import days_field
from equipoise.reports.pages import NOTHING
from equipoise.service.blinded import OutcomeField
from equipoise.trial.text import LONGEST_NAME

LONGEST_LINE = 6000


def when(at: datetime | None, zone: str | None = None, *, seconds: bool = False) -> str:
    """The time in UTC, followed by the time in `zone` if one is given."""
    if at is None:
        return NOTHING
    clock, utc = "%H:%M:%S" if seconds else "%H:%M", at.astimezone(UTC)
    text = f"{day(utc)}, {utc:{clock}} UTC"
    if not zone:
        return text
    local = at.astimezone(ZoneInfo(zone))
    other_day = "" if local.date() == utc.date() else f"{day(local.date())}, "
    return f"{text} ({other_day}{local:{clock}} at the site)"


def day(at: date | None, zone: str | None = None) -> str:
    """Format a date. Given a time, it gives its date in `zone`, by default UTC."""
    if isinstance(at, datetime):
        at = at.astimezone(ZoneInfo(zone) if zone else UTC)
    return f"{at:%d\N{NO-BREAK SPACE}%b\N{NO-BREAK SPACE}%Y}".lstrip("0") if at else NOTHING


def figure(value: float) -> str:
    """An estimate to three significant figures, or to the nearest whole number if it is larger."""
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e9 else f"{value:z#.3g}"


def short_of_certain(probability: float | None) -> float | None:
    """Move a posterior probability off 0 and 1, which come only from rounding, so that it is not shown as certain."""
    return None if probability is None else min(max(probability, 1e-12), 1 - 1e-12)


def outcome_text(value: Value | None, outcome: OutcomeField | None) -> str:
    """A value of an outcome, or with no `outcome`, of a covariate."""
    if value is None:
        return "Declared missing"
    if outcome is None:
        return f"{value:.10g}"
    if outcome.type in ("binary", "time_to_event"):
        words = [code for code in codes_of(value, outcome) if _is_word(code)]
        return ("Yes" if value else "No") + (f" ({', '.join(words)})" if words else "")
    return f"{value:.10g} {outcome.unit}" if outcome.type == "continuous" else str(value)


def codes_of(value: Value, outcome: OutcomeField) -> list[str]:
    """The design's codes that stand for a binary value or a level."""
    labels = {code: label_of(meant) for code, meant in outcome.codes.items()}
    if outcome.levels:
        return [code for code, meant in labels.items() if meant == label_of(value)]
    return [code for code, meant in labels.items() if YES_NO[meant] == value]


def label(name: str) -> str:
    """The name with a capital, and the rest as the design spells it."""
    return name[:1].upper() + name[1:]


def days_fields(outcomes: Mapping[str, OutcomeField]) -> dict[str, str]:
    """A time to event is two fields: whether it happened, and the days. Maps each field of days to its outcome."""
    return {days_field(name): name for name, outcome in outcomes.items() if outcome.type == "time_to_event"}


def outcome_label(name: str, outcomes: Mapping[str, OutcomeField]) -> str:
    event = days_fields(outcomes).get(name)
    return f"{label(event)} (days observed)" if event else label(name)


def in_words(name: str) -> str:
    """Turn a name such as ParticipantRandomized or same_as into words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).capitalize()


def padded(arm: str) -> Markup:
    """Pad an arm's name to a fixed length, since proxies log the length of an answer."""
    text = escape(arm)
    return text + " " * (5 * LONGEST_NAME - len(text.encode()))


def key_lines(data: dict[str, object]) -> str:
    """An event's content, one key a line. A very long line, such as a list of kits, is cut short."""
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in data.items())
    return "\n".join(
        line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}… (whole in the bundle)" for line in lines
    )


def _is_word(code: str) -> bool:
    return any(map(str.isalpha, code)) and code.casefold() not in YES_NO
