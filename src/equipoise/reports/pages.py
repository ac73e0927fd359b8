"""Filling the templates. Everything is escaped unless it is `Markup`."""

from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

NOTHING = "\N{EN DASH}"


def render(template: str, **context: object) -> str:
    """A template extends base.html, and fills its blocks `title`, `kind`, `subtitle` and `body`."""
    return _environment().get_template(template).render(context)


def number(value: float | None, decimals: int = 0) -> str:
    if isinstance(value, int) and not decimals:
        return f"{value:,}"
    return NOTHING if value is None or value != value else f"{value:z,.{decimals}f}"


def percent(share: float | None, decimals: int = 1) -> str:
    """Shows 0% and 100% only for shares of exactly 0 and 1."""
    if share is None or share != share:
        return NOTHING
    least = 10.0 ** -(decimals + 2)
    if 0 < share < least / 2:
        return f"<{least:.{decimals}%}"
    return f">{1 - least:.{decimals}%}" if 1 - least / 2 <= share < 1 else f"{share:z.{decimals}%}"


def logged_probability(probability: float | None, decimals: int) -> str:
    """Formats a percentage that is never 0% or 100%, since a logged probability is rounded to a part per billion."""
    return percent(None if probability is None else min(max(probability, 1e-12), 1 - 1e-12), decimals)


def moment(at: datetime | None) -> str:
    """Formats a time in UTC, to the second."""
    if at is None:
        return NOTHING
    try:
        return at.astimezone(UTC).isoformat(" ")[:19]
    except OverflowError:
        return at.isoformat(" ")


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("equipoise.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({each.__name__: each for each in (number, percent, logged_probability, moment, counted)})
    environment.globals["release"] = version("equipoise")
    return environment
