"""The daemon's background jobs: the nightly check, stopping analyses that fall due, alerts, and past states.

The scheduler only says when to ask. Whether there is anything to do is asked of the database, so the jobs
need no store of their own, any number of nodes can run them, and nothing is lost while none does.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from threading import Event

import structlog
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from equipoise.errors import Unavailable
from equipoise.service.alerts.delivery import deliver_alerts
from equipoise.service.home import Home
from equipoise.service.nightly import check_node, run_nightly
from equipoise.service.nightly.checks import Interrupted
from equipoise.service.nightly.runs import Notice, check_day, has_run
from equipoise.service.settings import Settings, load_settings, require_secrets
from equipoise.service.store.pending_write import SYSTEM
from equipoise.trial.commands.looks import due_analysis

ANALYSIS_SECONDS = 60
DELIVERY_SECONDS = 5

log = structlog.get_logger()


class Jobs:
    """One node's. Whatever they log is safe for a blinded operator to read."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home, self.settings = home, settings
        self.stop = Event()
        self._checked: date | None = None
        """The last day on which this node did its own part of the check."""
        self._finished: date | None = None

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

    def analyses(self) -> None:
        for trial in self.home.trial_ids():
            with _logging_failure("analyses", trial=trial):
                trial_log = self.home.log(trial)
                with trial_log.current() as state:
                    due = state.analysis_due(self.home.clock()) and not state.halts
                if due:
                    trial_log.write(SYSTEM, None, due_analysis)

    def marks(self) -> None:
        """So that a replay, or a view of a past look, finds an earlier state ready."""
        for trial_log in map(self.home.log, self.home.trial_ids()):
            trial_log.past.mark_up_to(self.home.ledger.head(trial_log.stream).seq)

    def alerts(self) -> None:
        for delivery in deliver_alerts(self.home, self.settings, self.stop):
            # That a checkpoint is sent tells nothing. That anything else goes past the operators does.
            if delivery.failure and (delivery.audience == "operators" or delivery.kind == "checkpoint"):
                log.warning("alert not sent", kind=delivery.kind, recipient=delivery.recipient, cause=delivery.failure)


def scheduler_of(jobs: Jobs) -> BackgroundScheduler:
    """Every job also runs at the start. A trigger ignores its scheduler's zone, so each is given its own."""
    at = jobs.settings.nightly.at
    on_time = CronTrigger(hour=at.hour, minute=at.minute, timezone=UTC)
    catching_up = CronTrigger(minute="*/5", timezone=UTC)
    scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
    for job, trigger in (
        (jobs.nightly, OrTrigger([on_time, catching_up])),
        (jobs.analyses, IntervalTrigger(seconds=ANALYSIS_SECONDS, timezone=UTC)),
        (jobs.marks, IntervalTrigger(seconds=ANALYSIS_SECONDS, timezone=UTC)),
        (jobs.alerts, IntervalTrigger(seconds=DELIVERY_SECONDS, timezone=UTC)),
    ):
        scheduler.add_job(_run, trigger, [job], id=job.__name__, next_run_time=datetime.now(UTC))
    return scheduler


@contextmanager
def running(home: Home, settings: Settings | None = None) -> Iterator[None]:
    """Run the jobs for as long as the block lasts. A check that is cut short is left to the next node that is up."""
    jobs = Jobs(home, settings or load_settings(home.path))
    require_secrets(jobs.settings)
    if not jobs.settings.alerts.operators:
        log.warning("settings.toml names no operator, so nobody is told of a halt")
    logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it reports every run, and every run that overlaps
    scheduler = scheduler_of(jobs)
    scheduler.start()
    try:
        yield
    finally:
        jobs.stop.set()
        scheduler.shutdown()


def _run(job: Callable[[], None]) -> None:
    with _logging_failure(job.__name__):
        job()


@contextmanager
def _logging_failure(job: str, **context: str) -> Iterator[None]:
    """The job's next turn tries again. An unforeseen error's message could be unblinded, so only its type is told."""
    try:
        yield
    except Interrupted:
        pass
    except Exception as error:
        cause = str(error) if isinstance(error, Unavailable) else type(error).__name__
        log.error("job failed", job=job, cause=cause, **context)


def _log_notices(notices: list[Notice]) -> None:
    for notice in notices:
        tell = log.error if notice.is_fault else log.warning
        tell("nightly finding", trial=notice.trial, kind=notice.kind, count=notice.count, meaning=notice.meaning)
