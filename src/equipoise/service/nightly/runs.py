"""The record of the nightly checks, and the claim that keeps two nodes from running the same one.

A run's record holds kinds and counts. It never holds the message of a finding, which may be unblinded.
"""

import secrets
from datetime import UTC, date, datetime, time, timedelta

import msgspec
from sqlalchemy import Connection, column, func, select, table

from equipoise.ledger.envelope import EventData
from equipoise.service.alerts import Alert, enqueue
from equipoise.service.home import Home
from equipoise.service.nightly.notices import Notice
from equipoise.service.permissions import Action, Caller
from equipoise.service.store import system_log
from equipoise.service.store.pending_write import SYSTEM

CLAIM_SECONDS = 300
RENEWAL_SECONDS = 60
CLOCK_SKEW = timedelta(minutes=10)

claims = table("nightly_claims", column("day"), column("holder"), column("renewed_at"))
runs = table("nightly_runs", column("seq"), column("day"), column("clean_at"), column("body"))


class PastRun(EventData, frozen=True):
    """All that a blinded reader may know of a run."""

    day: date
    node: str
    started_at: datetime
    finished_at: datetime
    notices: list[Notice]

    @property
    def clean(self) -> bool:
        return not any(notice.is_fault for notice in self.notices)


class NightlyChecked(PastRun, frozen=True):
    """A run as it is logged. `audited` has the length of each log, which is unblinded: it counts decided verdicts."""

    audited: dict[str, int]


def check_day(now: datetime, at: time) -> date:
    """The day whose check is due. It lasts from one check's time to the next, and has the UTC date of its start."""
    return (now.astimezone(UTC) - timedelta(hours=at.hour, minutes=at.minute)).date()


def recent_runs(
    home: Home, limit: int = 14, *, trial: str | None = None, caller: Caller | None = None
) -> list[PastRun]:
    """The latest runs, newest first. With a `trial`, they show only what concerns it. A `caller` must give one."""
    if caller:
        caller.require(Action.OVERSEE, trial)
    shown = []
    for run in logged_runs(home, limit):
        if trial is None or trial in run.audited:
            notices = [notice for notice in run.notices if trial is None or notice.trial in (None, trial)]
            shown.append(PastRun(run.day, run.node, run.started_at, run.finished_at, notices))
    return shown


def logged_runs(home: Home, limit: int) -> list[NightlyChecked]:
    with home.ledger.connected() as connection:
        bodies = connection.scalars(select(runs.c.body).order_by(runs.c.seq.desc()).limit(limit)).all()
    return [msgspec.json.decode(body, type=NightlyChecked) for body in bodies]


def last_clean_at(home: Home) -> datetime | None:
    """When the latest run that found no fault ended. One that is dated in the future does not count."""
    past = runs.c.clean_at <= (home.clock() + CLOCK_SKEW).timestamp()
    latest = select(func.max(runs.c.seq)).where(past).scalar_subquery()
    with home.ledger.connected() as connection:
        at = connection.scalar(select(runs.c.clean_at).where(runs.c.seq == latest))
    return None if at is None else datetime.fromtimestamp(at, UTC)


def has_run(home: Home, day: date) -> bool:
    with home.ledger.connected() as connection:
        return _has_run(connection, day, home.clock())


class Claim:
    """A lease on one day's check. It expires unless it is renewed, so another node can take over after a crash."""

    def __init__(self, home: Home, day: date) -> None:
        self._home, self._day = home, day
        self._holder = secrets.token_hex(16)
        self._renewed_at = 0.0

    def take(self, *, force: bool) -> bool:
        day, now = self._day.isoformat(), self._home.clock().timestamp()
        with self._home.ledger.writing(system_log.STREAM) as transaction:
            connection = transaction.connection
            held_at = connection.scalar(select(claims.c.renewed_at).where(claims.c.day == day))
            held = held_at is not None and abs(now - held_at) < CLAIM_SECONDS
            if not force and (held or _has_run(connection, self._day, self._home.clock())):
                return False
            connection.execute(claims.delete().where(claims.c.day <= day))
            connection.execute(claims.insert().values(day=day, holder=self._holder, renewed_at=now))
        self._renewed_at = now
        return True

    def renew(self) -> None:
        now = self._home.clock().timestamp()
        if abs(now - self._renewed_at) >= RENEWAL_SECONDS:
            with self._home.ledger.writing(system_log.STREAM) as transaction:
                transaction.connection.execute(
                    claims.update().where(claims.c.holder == self._holder), {"renewed_at": now}
                )
            self._renewed_at = now

    def release(self) -> None:
        with self._home.ledger.writing(system_log.STREAM) as transaction:
            transaction.connection.execute(claims.delete().where(claims.c.holder == self._holder))

    def complete(self, run: NightlyChecked, raised: list[Alert], *, force: bool) -> bool:
        """Record the run and queue its alerts, unless another node took over and finished first."""
        with self._home.ledger.writing(system_log.STREAM) as transaction:
            connection = transaction.connection
            connection.execute(claims.delete().where(claims.c.holder == self._holder))
            if not force and _has_run(connection, self._day, self._home.clock()):
                return False
            head = system_log.append(transaction, SYSTEM, run.finished_at, run)
            clean_at = run.finished_at.timestamp() if run.clean else None
            body = msgspec.json.encode(run).decode()
            connection.execute(runs.delete().where(runs.c.seq >= head.seq))  # left by a stream that was cut short
            connection.execute(
                runs.insert().values(seq=head.seq, day=run.day.isoformat(), clean_at=clean_at, body=body)
            )
            enqueue(connection, raised, run.finished_at)
        return True


def lost_runs(home: Home) -> bool:
    """Whether the `system` stream has lost its tail, as far as the index of runs can tell."""
    with home.ledger.connected() as connection:
        last: int = connection.scalar(select(func.max(runs.c.seq))) or 0
    return last > home.ledger.head(system_log.STREAM).seq


def _has_run(connection: Connection, day: date, now: datetime) -> bool:
    """Whether the latest run was for this day or a later one. A run that is dated in the future does not count."""
    body = connection.scalar(select(runs.c.body).order_by(runs.c.seq.desc()).limit(1))
    latest = body and msgspec.json.decode(body, type=NightlyChecked)
    return bool(latest and latest.day >= day and latest.started_at <= now + CLOCK_SKEW)
