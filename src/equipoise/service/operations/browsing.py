"""Paging through a trial's events, and sampling its weights for a plot."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, get_args

import msgspec
from msgspec import Struct
from sqlalchemy import Text, cast, select

from equipoise.audit.timeline import Sample, Timeline
from equipoise.errors import Refused
from equipoise.ledger.envelope import Actor
from equipoise.ledger.statements import events as table
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.service.store.search import Condition, as_stored, holding
from equipoise.trial import events as ev
from equipoise.trial.text import folded

EVENT_TYPES: tuple[str, ...] = tuple(fact.__name__ for fact in get_args(ev.TrialFact))
MOST_EVENTS = 1000
MOST_POINTS = 2000
SEARCH_WINDOW = 10_000
"""Events searched at a time, so that a search never holds up a randomization for long."""


class LoggedEvent(Struct, frozen=True):
    """An event that cannot be read has the type "Unreadable", and its stored text as `data["body"]`."""

    seq: int
    at: datetime | None
    type: str
    actor: Actor | None
    participant: str | None
    data: dict[str, Any]
    hash: str


class EventPage(Struct, frozen=True):
    """A page of events. To get the next page, pass `older` as `before`. It is None on the last page."""

    events: list[LoggedEvent]
    older: int | None


def events(
    trial: TrialContext,
    type: str | None = None,
    participant: str | None = None,
    actor: str | None = None,
    before: int | None = None,
    limit: int = 50,
) -> EventPage:
    """A page of the events that pass every filter and precede the seq `before`, newest first. None is verified."""
    trial.require(Action.READ_UNBLINDED)
    if type and type not in EVENT_TYPES:
        raise Refused(f"Unknown event type {type!r:.70}; there are: {', '.join(EVENT_TYPES)}.", field="type")
    if not 1 <= limit <= MOST_EVENTS:
        raise Refused(f"A page holds from 1 to {MOST_EVENTS:,} events.", field="limit")
    with trial.log.current() as state:
        known = state.roster.find(participant) if participant else None
        last = state.seq if before is None else min(before - 1, state.seq)
    actor = actor.strip() if actor else None
    found: list[LoggedEvent] = []
    if (not participant or (known and folded(known.id) == folded(participant))) and (actor or "").isprintable():
        participant = known.id if known else None

        def fits(event: LoggedEvent) -> bool:
            by_actor = not actor or (event.actor is not None and folded(event.actor.name) == folded(actor))
            return by_actor and (type or event.type) == event.type and participant in (None, event.participant)

        members = {"participant": participant, "type": type}
        texts = [holding(**{name: value}) for name, value in members.items() if value]
        if actor and actor.isascii():  # SQLite ignores the case of ASCII letters only
            texts.append(table.c.body.icontains(as_stored(name=actor), autoescape=True))
        found = list(islice(_search(trial, known.seq if known else 1, last, texts, fits, limit + 1), limit + 1))
    trial.log_read("event log", known.id if known else None)
    return EventPage(found[:limit], found[limit - 1].seq if len(found) > limit else None)


def weights_over_time(trial: TrialContext, as_of: int | None = None, points: int = 200) -> Timeline:
    """A sample of the logged weights, for a plot."""
    trial.require(Action.READ_UNBLINDED)
    if not 2 <= points <= MOST_POINTS:
        raise Refused(f"A plot has from 2 to {MOST_POINTS:,} points.", field="points")
    last = None if as_of is None else trial.existing_seq(as_of)
    with trial.log.current() as state:
        sample = Sample(state, points, last)
    timeline = sample.timeline(reversed(_select(trial, table.c.seq.in_(sample.chosen))))
    trial.log_read("weights over time")
    return timeline


def _search(
    trial: TrialContext,
    first: int,
    last: int,
    conditions: list[Condition],
    fits: Callable[[LoggedEvent], bool],
    page: int,
) -> Iterator[LoggedEvent]:
    """The events from `last` back to `first` that meet the conditions in the database, and that `fits` accepts."""
    while last >= first:
        low = max(first, last - SEARCH_WINDOW + 1)
        rows = _select(trial, table.c.seq.between(low, last), *conditions, limit=page)
        yield from filter(fits, (_logged(*row) for row in rows))
        last = (rows[-1][0] if len(rows) == page else low) - 1


def _select(trial: TrialContext, *conditions: Condition, limit: int | None = None) -> list[Any]:
    """The trial's stored events that meet the conditions, newest first."""
    query = select(table.c.seq, cast(table.c.body, Text), cast(table.c.hash, Text))
    query = query.where(table.c.stream == trial.log.stream, *conditions).order_by(table.c.seq.desc()).limit(limit)
    with trial.log.ledger.connected() as connection:
        return list(connection.execute(query))


def _logged(seq: int, body: str, digest: str) -> LoggedEvent:
    try:
        event = ev.decode(body)
    except (msgspec.DecodeError, RecursionError):
        return LoggedEvent(seq, None, "Unreadable", None, None, {"body": body}, digest)
    data = msgspec.to_builtins(event.data)
    return LoggedEvent(seq, event.at, data.pop("type"), event.actor, data.get("participant"), data, digest)
