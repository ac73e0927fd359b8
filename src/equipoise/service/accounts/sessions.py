"""Console sessions. The database holds only the SHA-256 of each one's secret."""

import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import Connection, or_, select

from equipoise.errors import Unavailable
from equipoise.ledger.store import Ledger
from equipoise.service.accounts.tables import digest_of, sessions

IDLE = timedelta(minutes=15)
LIFETIME = timedelta(hours=12)
SAVED_EVERY = timedelta(seconds=20)
"""A session's use is stored no more often than this."""

Step = Literal["started", "used", "ended"]


@dataclass(frozen=True)
class Session:
    """One console session.

    `verified` says that a second factor has been given in it. `enrolment` is the encrypted secret of an enrolment
    that is under way. It is valid only while `epoch` is the account's epoch in the directory.
    """

    digest: str
    account: str
    epoch: str
    started_at: float
    seen_at: float
    verified: bool = False
    enrolment: str | None = None


class Sessions:
    """Stores the sessions. A step that the database cannot store is kept in memory, so that doctors can sign in."""

    def __init__(self, ledger: Ledger, clock: Callable[[], datetime], idle: timedelta) -> None:
        self._ledger, self._clock, self._idle = ledger, clock, idle
        self._unstored: dict[str, tuple[Step, Session]] = {}

    def start(self, account: str, epoch: str) -> str:
        """Start a session, and return its secret."""
        secret, now = secrets.token_urlsafe(32), self._clock().timestamp()
        self._save("started", Session(digest_of(secret), account, epoch, now, now))
        return secret

    def use(self, secret: str) -> Session | None:
        """Return the session unless it has ended or timed out, and restart its idle time-out."""
        step, session = self._find(secret)
        started_after, seen_after = self._limits()
        if session is None or step == "ended" or session.started_at <= started_after or session.seen_at <= seen_after:
            return None
        if session.seen_at <= (now := self._clock().timestamp()) - SAVED_EVERY.total_seconds():
            self._save(step, replace(session, seen_at=now))
        return session

    def end(self, secret: str) -> None:
        if session := self._find(secret)[1]:
            self._save("ended", session)

    def update(self, session: Session, *, verified: bool, enrolment: str | None) -> None:
        """Store the state of the session's second factor. This is refused if the database cannot be written."""
        self.flush()
        with self._ledger.writing("sessions") as transaction:
            this = sessions.update().where(sessions.c.digest == session.digest)
            transaction.connection.execute(this.values(verified=verified, enrolment=enrolment))

    def flush(self) -> None:
        """Store the steps that were kept in this process, if that is now possible."""
        for step, session in list(self._unstored.values()):
            if not self._save(step, session):
                return

    def _find(self, secret: str) -> tuple[Step, Session | None]:
        digest = digest_of(secret)
        step, kept = self._unstored.get(digest) or (None, None)
        if step == "started" or step == "ended":
            return step, kept
        with self._ledger.connected() as connection:
            row = connection.execute(select(sessions).where(sessions.c.digest == digest)).first()
        if row is None:
            return "used", None
        return "used", replace(Session(**row._asdict()), seen_at=max(row.seen_at, kept.seen_at if kept else 0))

    def _save(self, step: Step, session: Session) -> bool:
        """Store the step, or else keep it in memory and return False.

        It waits only briefly for the write lock, since the next page may be an emergency unblinding.
        """
        try:
            with self._ledger.emergency(), self._ledger.writing("sessions") as transaction:
                self._write(transaction.connection, step, session)
        except Unavailable:
            if not self._awaits_ending(session):
                self._unstored[session.digest] = step, session
            return False
        if step == "ended" or not self._awaits_ending(session):
            self._unstored.pop(session.digest, None)
        return True

    def _awaits_ending(self, session: Session) -> bool:
        """Whether the session was ended, and that is not stored yet. No later step may replace that one."""
        step, _ = self._unstored.get(session.digest) or (None, None)
        return step == "ended"

    def _write(self, connection: Connection, step: Step, session: Session) -> None:
        this = sessions.c.digest == session.digest
        if step == "used":
            connection.execute(sessions.update().where(this).values(seen_at=session.seen_at))
            return
        started_after, seen_after = self._limits()
        timed_out = or_(sessions.c.started_at <= started_after, sessions.c.seen_at <= seen_after)
        connection.execute(sessions.delete().where(this | timed_out))
        if step == "started":
            connection.execute(sessions.insert().values(asdict(session)))

    def _limits(self) -> tuple[float, float]:
        """A live session started after the first of these times, and was used after the second."""
        now = self._clock()
        return (now - LIFETIME).timestamp(), (now - self._idle).timestamp()
