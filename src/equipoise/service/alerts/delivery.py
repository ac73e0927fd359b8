"""Sending the queued alerts, from any number of nodes at once.

A node claims one alert for one recipient, commits, and only then sends. If it dies before it has noted the
result, the claim runs out and the alert goes again: each arrives at least once, and ordinarily just once.
Each recipient is served by a thread of its own, so one that hangs delays no other.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from sqlalchemy import column, select, table

from equipoise.errors import Refused
from equipoise.ledger.chain import content_hash
from equipoise.service.alerts import Alert, alerts
from equipoise.service.alerts.channels import Raised, send
from equipoise.service.settings import Audience, Pharmacist, Recipient, Settings, load_settings
from equipoise.trial.text import folded

if TYPE_CHECKING:
    from equipoise.service.home import Home

CLAIM_SECONDS = 300
FIRST_WAIT_SECONDS = 60
LONGEST_WAIT_SECONDS = 3600
QUEUED_SECONDS = 14 * 86_400
FEWEST_ATTEMPTS = 24
"""An old alert is still tried this many times, in case it looks old only because the clock has jumped."""

deliveries = table("deliveries", column("alert"), column("recipient"), column("attempts"), column("due_at"))


class Delivery(msgspec.Struct, frozen=True):
    """One attempt. `recipient` is a key of settings.toml, and `failure` is None if the alert arrived.

    That there was an alert for anyone but the operators is unblinded data, unless it was a checkpoint.
    """

    audience: Audience
    recipient: str
    kind: str
    failure: str | None


class Route(msgspec.Struct):
    """The alerts that wait for one address, by id and oldest first.

    `key` is a hash of the address. It keeps the address out of the database, and stays the same if the settings are
    reordered. `name` is the recipient's key in settings.toml.
    """

    key: str
    name: str
    recipient: Recipient
    queue: dict[str, Raised]


class _Attempts(NamedTuple):
    """The attempts to send one alert to one recipient. `due_at` is the time of the next, or None once it is sent."""

    made: int = 0
    due_at: float | None = 0.0


class BackgroundSender:
    """The daemon's sender, which never waits for a recipient."""

    def __init__(self, serve: Callable[[Route], None]) -> None:
        self._serve = serve
        self._threads: dict[str, Thread] = {}

    def start(self, routes: list[Route]) -> None:
        """Begin on each route that is not still being served."""
        for route in routes:
            if route.key not in self._threads or not self._threads[route.key].is_alive():
                self._threads[route.key] = Thread(target=self._serve, args=[route], name="alerts", daemon=True)
                self._threads[route.key].start()

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in self._threads.values():
            thread.join(max(0, deadline - time.monotonic()))


def deliver_alerts(home: "Home", settings: Settings | None = None) -> list[Delivery]:
    """Send what is due, and wait for the results."""
    settings = settings or load_settings(home.path)
    if not (routes := due_routes(home, settings)):
        return []
    with ThreadPoolExecutor(len(routes)) as threads:
        done = list(threads.map(lambda route: list(serve(home, settings, route, Event())), routes))
    due_routes(home, settings)  # takes the alerts that were just sent out of the queue
    return [delivery for each in done for delivery in each]


def send_directly(home_path: Path, alert: Alert, now: datetime) -> None:
    """Try once to send an alert to each recipient, without the database. This returns at once and never raises."""
    raised = Raised(secrets.token_hex(16), now, alert)
    with suppress(Refused, OSError):
        settings = load_settings(home_path)
        for route in routes_of(settings, [raised]):
            Thread(target=send, args=[raised, route.recipient, settings.smtp], name="alerts").start()


def send_test_alerts(home: "Home") -> list[Delivery]:
    """Send a test alert to every recipient, without the queue."""
    settings, done = load_settings(home.path), []
    for audience, name, recipient in settings.alerts.recipients():
        alert = Alert("test", audience, f"This is a test. You get Equipoise's alerts for the audience {audience}.")
        failure = send(Raised(secrets.token_hex(16), home.clock(), alert), recipient, settings.smtp)
        done.append(Delivery(audience, name, alert.kind, failure))
    return done


def routes_of(settings: Settings, queue: list[Raised]) -> list[Route]:
    """Sort the queued alerts by the addresses that should get them."""
    routes: dict[str, Route] = {}
    for audience, name, recipient in settings.alerts.recipients():
        key = content_hash(f"{audience} {recipient.address}".encode())
        route = routes.setdefault(key, Route(key, name, recipient, {}))
        route.queue |= {r.id: r for r in queue if r.alert.audience == audience and _wants(recipient, r.alert)}
    return [route for route in routes.values() if route.queue]


def due_routes(home: "Home", settings: Settings) -> list[Route]:
    """The alerts to send now, by address. Those that are sent or given up are first taken out of the queue."""
    with home.ledger.connected() as connection:
        waiting = select(alerts).where(alerts.c.delivery.is_(None)).order_by(alerts.c.raised_at)
        queue = [Raised.from_row(row) for row in connection.execute(waiting).all()]
        noted = {(alert, key): _Attempts(*rest) for alert, key, *rest in connection.execute(select(deliveries)).all()}
    routes, now = routes_of(settings, queue), home.clock().timestamp()
    finished: dict[str, str] = {}
    for raised in queue:
        owed = [noted.get((raised.id, route.key), _Attempts()) for route in routes if raised.id in route.queue]
        if outcome := _outcome(owed, is_old=raised.at.timestamp() < now - QUEUED_SECONDS):
            finished[raised.id] = outcome
    if finished:
        with home.ledger.writing("alerts") as transaction:
            for alert, outcome in finished.items():
                transaction.connection.execute(alerts.update().where(alerts.c.id == alert).values(delivery=outcome))
                transaction.connection.execute(deliveries.delete().where(deliveries.c.alert == alert))
    for route in routes:
        route.queue = {
            alert: raised
            for alert, raised in route.queue.items()
            if alert not in finished and _is_due(noted.get((alert, route.key), _Attempts()), now)
        }
    return [route for route in routes if route.queue]


def serve(home: "Home", settings: Settings, route: Route, stop: Event) -> Iterator[Delivery]:
    """Send a route's alerts until one fails. That one is not due again for a while, so it cannot block the rest."""
    for raised in route.queue.values():
        if stop.is_set():
            return
        if (attempts := _claim(home, raised.id, route.key)) is None:
            continue
        failure = send(raised, route.recipient, settings.smtp)
        wait = min(FIRST_WAIT_SECONDS * 2**attempts, LONGEST_WAIT_SECONDS)
        row = deliveries.update().where(deliveries.c.alert == raised.id, deliveries.c.recipient == route.key)
        with home.ledger.writing("alerts") as transaction:
            transaction.connection.execute(row.values(due_at=home.clock().timestamp() + wait if failure else None))
        yield Delivery(raised.alert.audience, route.name, raised.alert.kind, failure)
        if failure:
            return


def _wants(recipient: Recipient, alert: Alert) -> bool:
    """Whether the recipient gets this alert. One with no trial or site passes any limit on trials or sites."""
    limits = [(alert.trial, recipient.trials)]
    if isinstance(recipient, Pharmacist):
        limits.append((alert.site, recipient.sites))
    within = all(folded(name) in map(folded, names) for name, names in limits if name and names)
    return within and not (alert.checkpoint and recipient.email)


def _outcome(owed: list[_Attempts], *, is_old: bool) -> str | None:
    """How an alert's delivery ended, or None if it stays in the queue.

    An alert with no recipient waits as long as one that cannot be sent, in case a recipient is named meanwhile.
    """
    unsent = [attempts for attempts in owed if attempts.due_at is not None]
    if owed and not unsent:
        return "sent"
    if is_old and all(attempts.made >= FEWEST_ATTEMPTS for attempts in unsent):
        return "failed" if owed else "no recipient"
    return None


def _is_due(attempts: _Attempts, now: float) -> bool:
    """Whether the next attempt is due. So is one that is too far ahead, since the clock must have been put back."""
    return attempts.due_at is not None and not now < attempts.due_at <= now + LONGEST_WAIT_SECONDS + CLAIM_SECONDS


def _claim(home: "Home", alert: str, key: str) -> int | None:
    """Claim an alert for sending. Returns the number of earlier attempts, or None if another node has claimed it."""
    this = deliveries.c.alert == alert, deliveries.c.recipient == key
    with home.ledger.writing("alerts") as transaction:
        connection, now = transaction.connection, home.clock().timestamp()
        queued = connection.scalar(select(alerts.c.id).where(alerts.c.id == alert, alerts.c.delivery.is_(None)))
        found = connection.execute(select(deliveries.c.attempts, deliveries.c.due_at).where(*this)).first()
        before = _Attempts(*found or ())
        if not (queued and _is_due(before, now)):
            return None
        row = deliveries.update().where(*this) if found else deliveries.insert().values(alert=alert, recipient=key)
        connection.execute(row.values(attempts=before.made + 1, due_at=now + CLAIM_SECONDS))
    return before.made
