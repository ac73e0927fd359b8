"""Dates and times as people, spreadsheets and statistics packages write them.

dateutil does the parsing. It guesses where a date is ambiguous or incomplete, so those are refused first.
"""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from dateutil import parser

from equipoise.design.files import shown
from equipoise.errors import Refused

ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?|\d{8}(?:T\d{4}.*)?")
WEEKDAY = re.compile(r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\.?,? +")
DAY_AND_CLOCK = re.compile(r"(.*?)(?:(?:, ?|[ T:]| AT )(\d\d?:\d\d.*))?")
YEAR_FIRST = re.compile(r"(\d{4})[-/. ] ?(\d\d?)[-/. ] ?(\d\d?)\.?")
YEAR_LAST = re.compile(r"(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4}|\d\d)")
NAMED_MONTH = re.compile(r"(?=.*[A-Z]{3})\D*\d{1,4}\D+\d{1,4}\.?")
MONTH_ONLY = re.compile(r"\d{4}[-/.]\d\d?|(?:\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}")
SERIAL = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?")
"""Excel's day numbers for 1982 to 2091. Those of R, SAS and Stata are smaller, and are refused."""
EXCEL_EPOCH = datetime.combine(date(1899, 12, 30), time())


def moment_of(text: str, order: str | None, zone: tzinfo) -> datetime:
    """A date or time, in UTC. A time with no offset is in `zone`, and a date alone is the start of that day."""
    moment = _parsed(text, order)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if zone is not UTC and moment.time() != time() and moment.replace(fold=1).utcoffset() != moment.utcoffset():
            raise Refused(
                f"{shown(text)} falls in a change of the clocks in --timezone {zone}; "
                "write its offset after it, such as +01:00"
            )
    try:
        return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise _not_a_date(text, order) from None


def expiry_of(text: str, order: str | None) -> date:
    """The last day of use. A month with no day, as medicines are labelled, means the end of that month."""
    if MONTH_ONLY.fullmatch(text):
        with suppress(ValueError, OverflowError):
            first = parser.parse(re.sub(r"[/. ]", "-", text), default=EXCEL_EPOCH.replace(month=1, day=1))
            if first.day == 1:
                return first.date().replace(day=calendar.monthrange(first.year, first.month)[1])
    return _parsed(text, order).date()


def _parsed(text: str, order: str | None) -> datetime:
    if ISO.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if SERIAL.fullmatch(text):
        return EXCEL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    parts = DAY_AND_CLOCK.fullmatch(WEEKDAY.sub("", " ".join(text.upper().split()))) if len(text) <= 64 else None
    with suppress(ValueError, OverflowError):
        if parts:
            # dateutil reads GMT+1 as an hour behind, as POSIX does.
            clock = re.sub(r"(?:UTC|GMT)(?=[+-])", "", parts[2] or "00:00")
            return parser.parse(f"{_day(parts[1].rstrip(', '), order)} {clock}", tzinfos=_zone)
    raise _not_a_date(text, order)


def _day(text: str, order: str | None) -> date:
    if found := YEAR_FIRST.fullmatch(text):
        return date(*map(int, found.groups()))
    if found := YEAR_LAST.fullmatch(text):
        day, month, year = map(int, found.groups())
        if order is None and (year < 100 or (day != month and max(day, month) <= 12)):
            raise Refused(f"{shown(text)} can be read in more than one order; give --dates dmy or --dates mdy")
        if order == "mdy" or (order is None and month > 12):
            day, month = month, day
        return date(parser.parserinfo().convertyear(year), month, day)
    if NAMED_MONTH.fullmatch(text):
        spaced = re.sub(r"[-/.,]", " ", text)
        one, other = (parser.parse(spaced, default=EXCEL_EPOCH + timedelta(days=days)) for days in (0, 32))
        if one == other:  # so no part came from the default
            return one.date()
    raise ValueError


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    """The time zone that dateutil found. Only an offset, UTC or GMT is accepted."""
    if offset is None and name:
        raise Refused(
            f"{name} is not read as a time zone, since an abbreviation can name several; "
            "write the offset in its place, such as -06:00, or leave it out and give --timezone"
        )
    return None if offset is None else timezone(timedelta(seconds=offset))


def _not_a_date(text: str, order: str | None) -> Refused:
    under = f" under --dates {order}" if order else ""
    return Refused(f"{shown(text)} is not a date{under}; write it like 2027-03-04 or 2027-03-04 14:30")
