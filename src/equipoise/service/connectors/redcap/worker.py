"""The daemon's job for REDCap: it serves each connected trial's triggers at once, and polls every minute.

Each trial runs on a thread of its own, so that a server which hangs holds up no other trial. Intervals are measured on
the monotonic clock, so that a change of the system's time stalls nothing.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

import structlog

from equipoise.errors import Unavailable
from equipoise.service.connectors.redcap.connector import Connector, Scope
from equipoise.service.connectors.redcap.store import Store, connected_trials
from equipoise.service.home import Home

TICK_SECONDS = 0.25
POLL_SECONDS = 60
SHUTDOWN_SECONDS = 2

log = structlog.get_logger()


class _Stopped(Exception):
    pass


class Worker:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._stop = Event()
        self._connectors: dict[str, Connector] = {}
        self._threads: dict[str, Thread] = {}
        self._next_poll: dict[str, float] = {}

    def work(self) -> None:
        while not self._stop.wait(TICK_SECONDS):
            with suppress(Unavailable):  # the database is down, which the daemon's other jobs report
                for trial, is_triggered in connected_trials(self._home).items():
                    self._start_if_due(trial, is_triggered)
        for thread in self._threads.values():
            thread.join(SHUTDOWN_SECONDS)

    def stop(self) -> None:
        self._stop.set()

    def _start_if_due(self, trial: str, is_triggered: bool) -> None:
        is_poll_due = time.monotonic() >= self._next_poll.get(trial, 0)
        if (is_poll_due or is_triggered) and not (trial in self._threads and self._threads[trial].is_alive()):
            if is_poll_due:
                self._next_poll[trial] = time.monotonic() + POLL_SECONDS
            scope = "changes" if is_poll_due else "triggers"
            self._threads[trial] = Thread(target=self._run, args=(trial, scope), name="redcap", daemon=True)
            self._threads[trial].start()

    def _run(self, trial: str, scope: Scope) -> None:
        """Run the connector once. Only the type of an unforeseen error is logged, since its text may be unblinded."""
        try:
            if trial not in self._connectors:
                self._connectors[trial] = Connector(self._home, trial, self._raise_if_stopped)
            self._connectors[trial].run(scope)
        except _Stopped:
            pass
        except Unavailable as error:
            log.error("job failed", job="redcap", trial=trial, cause=error.message)
        except Exception as error:
            log.error("job failed", job="redcap", trial=trial, cause=type(error).__name__)
            fault = "It met an unforeseen error. Ask the statistician to run `equipoise redcap sync` to see it."
            with suppress(Unavailable):
                Store(self._home, trial).note(fault=fault)

    def _raise_if_stopped(self) -> None:
        if self._stop.is_set():
            raise _Stopped


@contextmanager
def running(home: Home) -> Iterator[None]:
    """Run the job for as long as the block lasts."""
    worker = Worker(home)
    thread = Thread(target=worker.work, name="redcap", daemon=True)
    thread.start()
    try:
        yield
    finally:
        worker.stop()
        thread.join()
