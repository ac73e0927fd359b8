"""The daemon's background jobs: the nightly check, looks that fall due, alerts, snapshots and REDCap.

The scheduler only wakes each job. The job then asks the database whether there is anything to do. So the jobs need
no store of their own, any number of nodes can run them, and no work is lost while every node is down.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from threading import Event, Thread

import structlog
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from equipoise.errors import Unavailable
from equipoise.service.accounts import Accounts
from equipoise.service.alerts import delivery
from equipoise.service.connectors.redcap import worker as redcap
from equipoise.service.home import Home
from equipoise.service.nightly import check_node, run_nightly
from equipoise.service.nightly.checks import Interrupted
from equipoise.service.nightly.notices import Notice
from equipoise.service.nightly.runs import check_day, has_run
from equipoise.service.settings import Settings, require_secrets
from equipoise.service.upkeep import run_upkeep

UPKEEP_SECONDS = 5
SNAPSHOT_SECONDS = 60
DELIVERY_SECONDS = 5
LAST_SENDS_SECONDS = 3
CLOCK_CHECK_SECONDS = 1.0
CLOCK_STEP_SECONDS = 5

log = structlog.get_logger()


class Jobs:
    """The jobs of one node. Whatever they log is safe for a blinded operator to read."""

    def __init__(self, home: Home, settings: Settings, accounts: Accounts) -> None:
        self.home, self.settings, self.accounts = home, settings, accounts
        self.stop = Event()
        self.sender = delivery.BackgroundSender(self._send)
        self._checked: date | None = None
        """The last day on which this node did its own part of the check."""
        self._finished: date | None = None
        """The last day whose check is known to have ended, on any node."""

    def nightly(self) -> None:
        day = check_day(self.home.clock(), self.settings.nightly.at)
        if day == self._finished:
            return
        if run := run_nightly(self.home, settings=self.settings, stop=self.stop):
            self._checked = run.summary.day
            log.info("nightly check", day=run.summary.day.isoformat(), clean=run.ok)
            _log_notices(run.summary.notices)
        elif day != self._checked:
            _log_notices(check_node(self.home, self.stop))
            self._checked = day
        if has_run(self.home, day):  # if not, the node that claimed it may yet crash
            self._finished = day

    def upkeep(self) -> None:
        run_upkeep(self.home)

    def snapshots(self) -> None:
        """Save earlier states, so that a replay or a view of a past look need not start from the first event."""
        for trial_log in map(self.home.log, self.home.trial_ids()):
            trial_log.past.update()

    def alerts(self) -> None:
        self.sender.start(delivery.due_routes(self.home, self.settings))

    def _send(self, route: delivery.Route) -> None:
        with _logging_failure("alerts"):
            for done in delivery.serve(self.home, self.settings, route, self.stop):
                # Blinded operators read this log. Of the alerts to others, only a checkpoint reveals nothing.
                if done.failure and (done.audience == "operators" or done.kind == "checkpoint"):
                    log.warning("alert not sent", kind=done.kind, recipient=done.recipient, cause=done.failure)


class _FromNow(BaseTrigger):  # type: ignore[misc]
    """Fires at the next time after the present, so that a clock that jumps ahead leaves no backlog of runs."""

    def __init__(self, *triggers: BaseTrigger) -> None:
        self._triggers = triggers

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime:
        after = now + timedelta(milliseconds=1)
        following: datetime = min(trigger.get_next_fire_time(None, after) for trigger in self._triggers)
        return following


def scheduler_of(jobs: Jobs) -> BackgroundScheduler:
    """Schedule the jobs, each with a first run at once. A trigger ignores its scheduler's zone, so each gets UTC."""

    def every(seconds: float) -> _FromNow:
        return _FromNow(IntervalTrigger(seconds=seconds, start_date=datetime.fromtimestamp(0, UTC), timezone=UTC))

    at = jobs.settings.nightly.at
    on_time = CronTrigger(hour=at.hour, minute=at.minute, timezone=UTC)
    catching_up = CronTrigger(minute="*/5", timezone=UTC)
    scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
    for job, trigger in (
        (jobs.nightly, _FromNow(on_time, catching_up)),
        (jobs.upkeep, every(UPKEEP_SECONDS)),
        (jobs.accounts.catch_up, every(UPKEEP_SECONDS)),
        (jobs.snapshots, every(SNAPSHOT_SECONDS)),
        (jobs.alerts, every(DELIVERY_SECONDS)),
    ):
        scheduler.add_job(_run, trigger, [job], id=job.__name__, next_run_time=datetime.now(UTC))
    return scheduler


@contextmanager
def running(home: Home, settings: Settings, accounts: Accounts) -> Iterator[None]:
    """Run the jobs for as long as the block lasts. A check that is cut short is left to the next node that is up.

    `accounts` must be the object that the routes use, since it holds the sign-ins that could not be stored yet.
    """
    jobs = Jobs(home, settings, accounts)
    require_secrets(jobs.settings)
    if not jobs.settings.alerts.operators:
        log.warning("settings.toml names no operator, so nobody is told of a halt")
    logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it reports every run, and every run that overlaps
    scheduler = scheduler_of(jobs)
    scheduler.start()
    watcher = Thread(target=_follow_clock_steps, args=[scheduler, jobs.stop], name="clock")
    watcher.start()
    try:
        with redcap.running(home):
            yield
    finally:
        jobs.stop.set()
        watcher.join()
        scheduler.shutdown()
        jobs.sender.wait(LAST_SENDS_SECONDS)


def _follow_clock_steps(scheduler: BackgroundScheduler, stop: Event) -> None:
    """Run every job after the clock jumps. APScheduler keeps wall-clock times, so a jump back would stall them."""
    offset = datetime.now(UTC).timestamp() - time.monotonic()
    while not stop.wait(CLOCK_CHECK_SECONDS):
        now, before = datetime.now(UTC), offset
        offset = now.timestamp() - time.monotonic()
        if abs(offset - before) > CLOCK_STEP_SECONDS:
            log.warning("the clock jumped", seconds=round(offset - before))
            for job in scheduler.get_jobs():
                job.modify(next_run_time=now)


def _run(job: Callable[[], None]) -> None:
    with _logging_failure(job.__name__):
        job()


@contextmanager
def _logging_failure(job: str) -> Iterator[None]:
    """Log a job's failure; its next run tries again. An unexpected error's text could name an arm, and is omitted."""
    try:
        yield
    except Interrupted:
        pass
    except Exception as error:
        cause = str(error) if isinstance(error, Unavailable) else type(error).__name__
        log.error("job failed", job=job, cause=cause)


def _log_notices(notices: list[Notice]) -> None:
    for notice in notices:
        write = log.error if notice.is_fault else log.warning
        write("nightly finding", trial=notice.trial, kind=notice.kind, count=notice.count, meaning=notice.meaning)
